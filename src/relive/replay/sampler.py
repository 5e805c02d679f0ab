"""Draws batches of n-step transitions from a ring."""

import numpy as np

from relive.core.errors import ReliveError
from relive.core.observation_spec import MASK, ObservationSpec
from relive.core.types import DESIRED, EXPLORED, LOGIC_STATE, LOST_LIFE, TERMINATED, Array, Batch, RolloutBatch
from relive.replay.buffer import ReplayBuffer
from relive.replay.counterfactual import Counterfactuals
from relive.replay.dyna_q import DynaQPlanner
from relive.replay.frame_stack import FrameStacker
from relive.replay.hindsight import Hindsight
from relive.replay.kernels import NStepSpec, draw_starts, fold_windows, latest_starts, link_within
from relive.replay.prioritized import Priorities


class Sampler:
    """Fills the same `batch` on every call, so that a compiled update can stay bound to its arrays."""

    def __init__(
        self,
        buffer: ReplayBuffer,
        size: int,
        n_step_spec: NStepSpec,
        generator: Array,
        obs_spec: ObservationSpec | None = None,
        priorities: Priorities | None = None,
        shift_pixels: int = 0,
        hindsight: Hindsight | None = None,
        is_fresh: bool = False,
        counterfactuals: Counterfactuals | None = None,
        planner: DynaQPlanner | None = None,
    ) -> None:
        self.is_fresh, self._counterfactuals, self._planner = is_fresh, counterfactuals, planner
        self.buffer, self.generator, self.obs_spec = buffer, generator, obs_spec or ObservationSpec(buffer.fields)
        self._priorities, self._shift_pixels, self._hindsight = priorities, shift_pixels, hindsight
        ends = TERMINATED | LOST_LIFE * n_step_spec.end_on_life_loss
        self._n_step_spec = n_step_spec
        self._folding = (
            float(n_step_spec.gamma),
            n_step_spec.n_step,
            n_step_spec.stop_before_explored,
            n_step_spec.clip,
            ends,
        )
        self._slots = np.zeros((3, size), np.int64)  # of each window's start, its end and its first action
        self._starts, self._both_ends, self._actions = self._slots[0], self._slots[:2].reshape(-1), self._slots[2]
        self._stacker = FrameStacker(buffer, self.obs_spec, 2 * size)
        self.ids = np.zeros(size, np.int64)  # of the rows drawn by priority
        self.batch = Batch(
            observation={name: pair[:size] for name, pair in self._stacker.seen.items()},
            action=buffer.action_field.zeros(size),
            reward=np.zeros(size, np.float32),
            discount=np.zeros(size, np.float32),
            next_observation={name: pair[size:] for name, pair in self._stacker.seen.items()},
            weight=np.ones(size, np.float32) if priorities or planner else None,
        )
        if buffer.log_prob is not None:
            links = {"successor": np.zeros(size, np.int64), "is_followed": np.zeros(size, np.float32)}
            self.batch = RolloutBatch(**vars(self.batch), log_prob=np.zeros(size, np.float32), **links)

    def sample(self, beta: float = 1.0) -> Batch:
        """The ring must hold a transition. `beta` is the importance weights' exponent."""
        buffer, batch, history = self.buffer, self.batch, self.obs_spec.history
        if self._priorities:
            is_drawn = self._priorities.draw(self.generator, history, beta, self._starts, self.ids, batch.weight)
        elif self._planner:
            is_drawn = self._planner.choose(self.generator, self._starts, batch.weight)
        elif self.is_fresh:
            is_drawn = latest_starts(
                buffer.oldest, buffer.end, buffer.previous_ids, buffer.next_ids, history, self._starts
            )
        else:
            links = (buffer.previous_ids, buffer.next_ids)
            is_drawn = draw_starts(self.generator, buffer.oldest, buffer.end, *links, history, self._starts)
        if not is_drawn:
            raise ReliveError(
                f"The replay holds no transition with its {history} steps of history. Raise its capacity."
            )
        fold_windows(
            self._slots, buffer.flags, buffer.reward, buffer.next_ids, *self._folding, batch.reward, batch.discount
        )
        buffer.action.take(self._actions, 0, batch.action, "clip")
        if isinstance(batch, RolloutBatch) and buffer.log_prob is not None:
            batch.log_prob[:] = buffer.log_prob[self._actions]
            link_within(self._starts, self._slots[1], batch.successor, batch.is_followed)
        relabelled = self._hindsight and self._hindsight.relabel(self._slots, self.generator, self._n_step_spec, batch)
        if self._counterfactuals:
            real = self._n_step_spec.n_step if self._planner else 0  # a table learns each real step only once
            rows, state, next_state = self._counterfactuals.relabel(
                self._slots, self.generator, self._n_step_spec, batch, real
            )
        self._stacker.read(self._both_ends)
        if self._counterfactuals:
            for side in (batch.observation, batch.next_observation):
                side[LOGIC_STATE][rows] = state[:, None] if history > 1 else state
            self.obs_spec.latest(batch.next_observation)[LOGIC_STATE][rows] = next_state
        if relabelled:
            is_new, goals = relabelled
            for side in (batch.observation, batch.next_observation):
                side[DESIRED][is_new] = goals if history == 1 else _repeated(goals, side[DESIRED])
        if self._shift_pixels:
            self._stacker.shift(self.generator, self._shift_pixels)
        return batch

    def mark_explored(self, greedy: Array) -> None:
        """Marks the batch's actions anew, by whether they differ from these."""
        flags = self.buffer.flags[self._actions] & ~np.uint8(EXPLORED)
        self.buffer.flags[self._actions] = flags | (self.batch.action != greedy) * np.uint8(EXPLORED)

    def fill_with_examples(self, rng: np.random.Generator) -> Batch:
        """Made-up transitions, for tracing an update before there is experience."""
        batch, size = self.batch, len(self._actions)
        for field in self.obs_spec.seen:
            batch.observation[field.name][:] = field.examples(size, rng)
            batch.next_observation[field.name][:] = field.examples(size, rng)
        batch.action[:] = self.buffer.action_field.examples(size, rng)
        batch.reward[:], batch.discount[:] = rng.normal(size=size), rng.random(size)
        for side in (batch.observation, batch.next_observation) if self.obs_spec.masked else ():
            side[MASK][np.arange(size), batch.action] = True
        return batch


def _repeated(goals: Array, stacks: Array) -> Array:
    """For every step of a history. An image's are stacked along its channels."""
    return goals[:, None] if stacks.ndim > goals.ndim else np.tile(goals, stacks.shape[3] // goals.shape[3])
