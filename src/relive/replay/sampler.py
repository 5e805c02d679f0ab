"""A sampler draws batches from the replay buffer: a selector, then a reader, then any transforms."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from relive.core.errors import ReliveError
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

    def sample(self) -> Batch:
        """Returns the next batch. The buffer must hold a transition."""
        if self._greedy_actions:
            self._draw()
            flags = self.reader.buffer.flags
            rows = self.reader.actions
            is_explored = (self.reader.batch.action != self._greedy_actions()).reshape(len(rows), -1).any(1)
            flags[rows] = flags[rows] & ~np.uint8(EXPLORED) | is_explored * np.uint8(EXPLORED)
        self._draw()
        return self.batch

    def _draw(self) -> None:
        reader = self.reader
        generator = self.generator
        if not self.selector.select(generator, reader.starts, self.ids, self._weights):
            raise ReliveError(
                f"The replay buffer holds no transition with its {reader.obs_spec.history} steps of history. "
                "Raise its capacity."
            )
        reader.read_returns()
        for transform in self.transforms:
            transform.relabel(reader, generator)
        reader.read_observations()
        for transform in self.transforms:
            transform.apply(reader, generator)

    def state_dict(self) -> State:
        parts = {part.state_key: part.state_dict() for part in self.parts if part.state_key}
        return parts | {"sampler": self.generator}

    def load_state_dict(self, state: State) -> None:
        self.generator[:] = state["sampler"]
        for part in self.parts:
            if part.state_key:
                part.load_state_dict(state[part.state_key])
