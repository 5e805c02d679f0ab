"""N-step returns: the stage of a sampler that reads transitions from the replay buffer."""

import math
from dataclasses import dataclass

import numpy as np

from relive.core.calls import Stage, bind, sequence, take
from relive.core.observation_spec import MASK, NEXT_MEMORY, ObservationSpec
from relive.core.types import COSTS, LOST_LIFE, TERMINATED, Array, Arrays, Batch
from relive.replay.buffer import ReplayBuffer
from relive.replay.frame_stack import FrameStacker
from relive.replay.kernels import fold_windows


@dataclass
class NStepSpec:
    """How the steps after a sampled row are folded into one reward and one discount."""

    gamma: float
    n_step: int = 1
    stop_before_explored: bool = False
    reward_clip: float | None = None
    end_on_life_loss: bool = False

    @property
    def clip(self) -> float:
        return math.inf if self.reward_clip is None else float(self.reward_clip)


class NStepReader:
    """Fills `batch` with the n-step transitions that begin at `starts`.

    `indices`, [3, batch], holds the buffer's index of each one's observation, next observation and action.
    """

    def __init__(
        self, buffer: ReplayBuffer, size: int, spec: NStepSpec, obs_spec: ObservationSpec | None = None
    ) -> None:
        self.buffer = buffer
        self.spec = spec
        self.obs_spec = obs_spec or ObservationSpec(buffer.fields)
        self.indices = np.zeros((3, size), np.int64)
        self.starts, self.ends, self.actions = self.indices
        observation, next_observation = self._observations(size)
        self.batch = Batch(
            observation=observation,
            action=buffer.action_field.zeros(size),
            reward=np.zeros(size, np.float32),
            discount=np.zeros(size, np.float32),
            next_observation=next_observation,
            extras={one.name: one.zeros(size) for one in buffer.extra_fields if one.name not in (NEXT_MEMORY, COSTS)},
        )
        self._extras = [(buffer.extras[name], out) for name, out in self.batch.extras.items()]
        self._both_ends: Array = self.indices[:2].reshape(-1)
        ending_flags = TERMINATED | LOST_LIFE if spec.end_on_life_loss else TERMINATED
        self._steps = np.full((2, size), spec.n_step)  # the most that each return may take, and what it took
        self.gamma = np.array([spec.gamma], float)  # where bound calls can read it
        self._folding = (self.gamma, self._steps, spec.stop_before_explored, spec.clip, ending_flags)

    def _observations(self, size: int) -> tuple[Arrays, Arrays]:
        self.stacker = FrameStacker(self.buffer, self.obs_spec, 2 * size)
        pairs = self.stacker.seen.items()
        return {name: pair[:size] for name, pair in pairs}, {name: pair[size:] for name, pair in pairs}

    def set_gamma(self, gamma: float) -> None:
        self.spec.gamma = self.gamma[0] = gamma

    def set_n_step(self, n_step: float) -> None:
        self.spec.n_step = self._steps[0] = int(n_step)

    def reading_returns(self) -> Stage:
        """Returns the stage that fills the actions, extras, rewards and discounts, and finds each transition's end."""
        buffer, batch = self.buffer, self.batch
        columns = (buffer.flags, buffer.reward, buffer.next_ids)
        fold = bind(fold_windows, self.indices, *columns, *self._folding, batch.reward, batch.discount)
        taken = [(buffer.action, batch.action), *self._extras]
        return sequence([fold, *(take(column, self.actions, out) for column, out in taken)])

    def reading_observations(self) -> Stage:
        """Returns the stage that fills the observations and next observations, each with its frame stack."""
        return self.stacker.reading(self._both_ends)

    def fill_with_examples(self, rng: np.random.Generator) -> None:
        """Makes transitions up, for tracing an update before there is experience."""
        batch = self.batch
        size = len(self.starts)
        for field in self.obs_spec.seen:
            batch.observation[field.name][:] = field.examples(size, rng)
            batch.next_observation[field.name][:] = field.examples(size, rng)
        batch.action[:] = self.buffer.action_field.examples(size, rng)
        batch.reward[:] = rng.normal(size=size)
        batch.discount[:] = rng.random(size)
        branches = self.obs_spec.branches
        if branches and not self.buffer.action_field.counts:  # the choices of a mixed action are floats
            batch.action[:, : len(branches)] = rng.integers(branches, size=(size, len(branches)))
        if self.obs_spec.masked:
            choices = batch.action.reshape(size, -1)[:, : len(branches)].astype(int) + np.cumsum([0, *branches[:-1]])
            for side in (batch.observation, batch.next_observation):
                np.put_along_axis(side[MASK], choices, True, 1)
