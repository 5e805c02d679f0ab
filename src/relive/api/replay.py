"""A replay buffer for people who write their own training loop."""

import copy
import dataclasses
from collections.abc import Hashable
from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.types import EXPLORED, FIRST, TERMINATED, TRUNCATED, Batch, Steps, nest
from relive.envs.episode_stats import checked_reward
from relive.envs.observations.sets import refuse_sets
from relive.envs.spaces import SpaceWriter, fields_of
from relive.replay.buffer import ReplayBuffer
from relive.replay.n_step import NStepReader, NStepSpec
from relive.replay.prioritized import PrioritizedSelector
from relive.replay.rng import new_generator
from relive.replay.sampler import Sampler
from relive.settings.base import Settings, setting

ALPHA = 0.6
BETA = 0.4
PRIORITY_FLOOR = 1e-6


class _Arguments(Settings):
    """The valid range of each of Replay's arguments."""

    capacity: int = setting(2, "", at_least=2)
    seed: int | None = setting(None, "", at_least=0)
    prioritized: bool = setting(False, "")
    alpha: float | None = setting(None, "", at_least=0, at_most=2, only_with={"prioritized": (True,)})
    beta: float = setting(1.0, "", at_least=0, at_most=1)
    batch_size: int = setting(1, "", at_least=1)
    gamma: float = setting(1.0, "", at_least=0, at_most=1)
    n_step: int = setting(1, "", at_least=1)


class Replay:
    """A replay buffer that stores the latest `capacity` observations, each once, and samples n-step transitions.

    Each `stream`, such as one of several environments, has its own episode: `start` it, then `add` each step.
    If `prioritized`, a transition is drawn in proportion to its priority to the power `alpha`, by default 0.6
    (Schaul et al., 2016).
    """

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        capacity: int,
        *,
        seed: int | None = None,
        prioritized: bool = False,
        alpha: float | None = None,
    ) -> None:
        fields = fields_of(observation_space)
        action_fields = fields_of(action_space, "action")
        refuse_sets((*fields, *action_fields), "Replay")
        if action_fields[0].path:
            raise ReliveError("Replay stores an action as one array. Flatten it with gymnasium.spaces.flatten.")
        checked = _Arguments(capacity=capacity, seed=seed, prioritized=prioritized, alpha=alpha)
        self._buffer = ReplayBuffer(fields, action_fields[0], checked.capacity)
        alpha = ALPHA if checked.alpha is None else checked.alpha
        self._priorities = (
            PrioritizedSelector(self._buffer, alpha=alpha, floor=PRIORITY_FLOOR) if checked.prioritized else None
        )
        self._sampler: Sampler | None = None  # the latest
        self._generator = new_generator(checked.seed)
        self._row = Steps.empty(1, fields, action_fields[0])
        self._observations = SpaceWriter(fields)
        self._actions = SpaceWriter(action_fields, "action")
        self._open: dict[Hashable, int] = {}
        self._free: list[int] = []  # the buffer's stream indices are reused, so that memory stays flat

    @property
    def capacity(self) -> int:
        """The most observations that the buffer holds."""
        return self._buffer.capacity

    def __len__(self) -> int:
        """The number of transitions that can be sampled."""
        return self._buffer.transitions

    def start(self, observation: Any, *, stream: Hashable = 0) -> None:
        """Opens an episode. If the stream had one open, that ends as if truncated."""
        self._observations.write(observation, self._row.observation, 0)
        if stream not in self._open:
            self._open[stream] = self._free.pop() if self._free else len(self._open)
            self._buffer.allow_streams(len(self._open))
        self._row.reward[0] = 0
        self._row.action[0] = 0
        self._append(stream, FIRST)

    def add(
        self,
        action: Any,
        reward: Any,
        next_observation: Any,
        terminated: Any = False,
        truncated: Any = False,
        *,
        stream: Hashable = 0,
        explored: bool = False,
    ) -> None:
        """Records one step. An n-step return ends before an action marked `explored`."""
        if stream not in self._open:
            raise ReliveError(f"Stream {stream!r} has no open episode. Call start(observation) after each reset.")
        self._observations.write(next_observation, self._row.observation, 0)
        self._actions.write(action, {"action": self._row.action}, 0)
        self._row.reward[0] = checked_reward(reward)
        end = TERMINATED if terminated else TRUNCATED if truncated else 0
        self._append(stream, end | (EXPLORED if explored else 0))
        if end:
            self._free.append(self._open.pop(stream))

    def sample(self, batch_size: int, *, gamma: float = 0.99, n_step: int = 1, beta: float | None = None) -> Batch:
        """Returns transitions drawn with replacement, as new NumPy arrays in the shape of their spaces.

        A prioritised replay draws one from each equal share of the total priority, and also gives `ids` and `weight`.
        The importance weights are the sampling probabilities to the power -`beta`, over the batch's largest. Raise
        `beta` from its default of 0.4 to 1 as you train.
        """
        size = _Arguments.converted("batch_size", batch_size)
        n_step_spec = NStepSpec(_Arguments.converted("gamma", gamma), _Arguments.converted("n_step", n_step), True)
        if beta is not None and not self._priorities:
            raise ReliveError("beta cannot apply: this replay draws uniformly. Make it with prioritized=True.")
        if not len(self):
            raise ReliveError("The replay holds no transition yet. Add a step before sampling.")
        if self._priorities:
            self._priorities.beta[0] = BETA if beta is None else _Arguments.converted("beta", beta)
        sampler = self._sampler
        if not sampler or (len(sampler.ids), sampler.reader.spec) != (size, n_step_spec):
            reader = NStepReader(self._buffer, size, n_step_spec)
            sampler = self._sampler = Sampler(reader, self._generator, self._priorities)
        batch = copy.deepcopy(sampler.sample())
        fields = self._buffer.fields
        return dataclasses.replace(
            batch,
            observation=nest(fields, batch.observation),
            next_observation=nest(fields, batch.next_observation),
            ids=sampler.ids.copy() if self._priorities else None,
            extras=None,
        )

    def update_priorities(self, ids: Any, errors: Any) -> None:
        """Sets the priority of each of a batch's `ids` to the size of its error, plus 1e-6.

        A transition that has been overwritten since it was drawn is passed over.
        """
        if not self._priorities:
            raise ReliveError("This replay has no priorities. Make it with prioritized=True.")
        errors = errors.detach().cpu().double() if hasattr(errors, "detach") else errors
        try:
            ids = np.asarray(ids)
            errors = np.asarray(errors, float)
        except (TypeError, ValueError):
            raise ReliveError("update_priorities takes a batch's ids, and an array with an error for each.") from None
        if ids.ndim != 1 or errors.shape not in (ids.shape, (*ids.shape, 1)):
            raise ReliveError(f"There are ids of shape {ids.shape}, but errors of {errors.shape}. Give one for each.")
        if len(ids) and (ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= self._buffer.end):
            raise ReliveError("This replay never gave out some of these ids. Pass a batch's own.")
        if not np.abs(errors).max(initial=0) < 1e100:
            raise ReliveError(
                "An error is NaN, infinite or absurdly large, so no priority was changed. Check the loss."
            )
        self._priorities.update_priorities(ids.astype(np.int64), errors.ravel())

    def clear(self) -> None:
        """Forgets every transition. Open episodes continue from their latest observations."""
        self._buffer.clear()
        if self._priorities:
            self._priorities.on_refill()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sampler": None}  # which is bound to this one's memory

    def _append(self, stream: Hashable, flags: int) -> None:
        self._row.stream[0] = self._open[stream]
        self._row.flags[0] = flags
        self._buffer.add(self._row)
        if self._priorities:
            self._priorities.on_add(self._row)
