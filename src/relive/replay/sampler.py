"""A sampler draws batches from the replay buffer: a selector, then a reader, then any transforms."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from relive.core.calls import Stage, sequence
from relive.core.types import EXPLORED, Array, Batch, State
from relive.replay.n_step import NStepReader
from relive.replay.part import SamplerPart
from relive.replay.selectors import Selector, UniformSelector
from relive.replay.transforms import CallTransform, Transform


class Sampler:
    """Fills the same `batch` on every call, so that a compiled update can stay bound to its arrays.

    `generator` is the state of its random draws. The selector is uniform unless one is given.
    """

    def __init__(
        self,
        reader: NStepReader,
        generator: Array,
        selector: Selector | None = None,
        transforms: Sequence[Transform] = (),
    ) -> None:
        self.reader = reader
        self.generator = generator
        self.selector = selector or UniformSelector(reader.buffer, reader.obs_spec.history)
        self.transforms = list(transforms)
        self.ids = np.zeros(len(reader.starts), np.int64)  # of the rows that were drawn by priority
        self._weights = np.ones(len(reader.starts), np.float32)
        self.batch = dataclasses.replace(reader.batch, weight=self._weights if self.selector.gives_weights else None)
        self._greedy_actions: Callable[[], Array] | None = None
        self._bound: tuple[list[Transform], Stage] | None = None

    @property
    def parts(self) -> list[SamplerPart]:
        return [*self.selector.parts, *self.transforms]

    def append(self, call: Callable[[], object]) -> None:
        """Adds a last transform. One that fills new arrays also puts them in `batch`, for those that follow."""
        self.transforms.append(CallTransform(call))

    def rejudge_exploration(self, greedy_actions: Callable[[], Array]) -> None:
        """Makes n-step returns stop at actions that are not greedy now, whatever their actor marked.

        Each batch is then drawn twice, so the selector must choose the same rows again.
        """
        self._greedy_actions = greedy_actions
        self._bound = None

    def sample(self) -> Batch:
        """Returns the next batch. The buffer must hold a transition."""
        stage = self.stage()
        self.reserve(1)
        stage()
        return self.batch

    def reserve(self, count: int) -> int:
        """Gets ready for up to `count` uses of `stage`, and returns how many."""
        for transform in self.transforms:
            transform.before_batches()
        return self.selector.reserve(self.generator, len(self.ids), count)

    def stage(self) -> Stage:
        """Returns what draws a batch. It is one call of machine code, unless a part needs Python."""
        if not self._bound or self._bound[0] != self.transforms:
            reader, generator = self.reader, self.generator
            stages = [self.selector.selecting(generator, reader.starts, self.ids, self._weights)]
            stages.append(reader.reading_returns())
            stages += [stage for one in self.transforms for stage in one.relabeling(reader, generator)]
            stages.append(reader.reading_observations())
            stages += [stage for one in self.transforms for stage in one.applying(reader, generator)]
            self._bound = (
                list(self.transforms),
                sequence([*stages, self._rejudge, *stages] if self._greedy_actions else stages),
            )
        return self._bound[1]

    def _rejudge(self) -> None:
        assert self._greedy_actions
        flags, rows = self.reader.buffer.flags, self.reader.actions
        is_explored = (self.reader.batch.action != self._greedy_actions()).reshape(len(rows), -1).any(1)
        flags[rows] = flags[rows] & ~np.uint8(EXPLORED) | is_explored * np.uint8(EXPLORED)

    def state_dict(self) -> State:
        parts = {part.state_key: part.state_dict() for part in self.parts if part.state_key}
        return parts | {"sampler": self.generator}

    def load_state_dict(self, state: State) -> None:
        self.generator[:] = state["sampler"]
        for part in self.parts:
            if part.state_key:
                part.load_state_dict(state[part.state_key])
