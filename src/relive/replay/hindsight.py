"""Hindsight experience replay (Andrychowicz et al., 2017): learns as if what was achieved had been the goal.

Nothing more is stored. Goals are chosen, and rewards and episode ends worked out again, as each batch is drawn.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from relive.core.errors import as_setting
from relive.core.jit import kernel
from relive.core.types import ACHIEVED, DESIRED, NO_TRANSITION, SUCCESS_KEYS, TERMINATED, Array, State, Steps
from relive.replay.buffer import ReplayBuffer
from relive.replay.kernels import NO_ROW, unfold_windows
from relive.replay.n_step import NStepReader
from relive.replay.rng import random_below, random_fraction
from relive.replay.transforms import Transform

GoalFunction = Callable[[Array, Array, Array], Array]  # achieved goals, desired goals and infos to a number for each

STRATEGIES = ("future", "final", "episode")
FARTHEST_GOAL_STEPS = 2000  # so that a draw stays quick in an episode that never ends
_CHECKED_ROWS = 64


@dataclass(frozen=True)
class GoalRules:
    """A goal environment's reward and termination, as functions of the achieved and desired goals."""

    reward: GoalFunction  # that is learned from
    terminated: GoalFunction | None = None
    own_reward: GoalFunction | None = None  # the environment's
    achieved: str = ACHIEVED  # the field


class Hindsight(Transform):
    """Relabels transitions with goals that were achieved. With `reads_rewards`, the agent learns from its rewards."""

    state_key = "hindsight"

    def __init__(
        self, buffer: ReplayBuffer, rules: GoalRules, strategy: str, ratio: float, *, reads_rewards: bool = True
    ) -> None:
        """`ratio` is the number of relabelled transitions to each real one."""
        self._buffer = buffer
        self._rules = rules
        self._strategy = STRATEGIES.index(strategy)
        self._share = ratio / (ratio + 1)
        self._achieved = buffer.observation[rules.achieved]
        self._desired = buffer.observation[DESIRED]
        self._keeps_real_rewards = rules.reward is rules.own_reward
        self._reads_rewards = reads_rewards
        self._new_goals = (np.zeros(0, bool), self._achieved[:0])  # of the batch in hand: which rows, and their goals
        self._successes = [0, 0]  # real ones after which the episode went on, and ended

    def relabel(self, reader: NStepReader, generator: Array) -> None:
        """Draws new goals, and works out the n-step returns again under them."""
        buffer = self._buffer
        starts = reader.starts
        n_step_spec = reader.spec
        batch = reader.batch
        sources = np.empty_like(starts)
        steps = np.empty((len(starts), n_step_spec.n_step), np.int64)
        _draw_goals(
            generator, starts, buffer.oldest, buffer.previous_ids, buffer.next_ids, self._strategy, self._share, sources
        )
        unfold_windows(starts, buffer.flags, buffer.next_ids, n_step_spec.stop_before_explored, steps)
        is_new = sources != NO_ROW

        rewards = buffer.reward[steps].astype(float)
        ends = buffer.flags[steps] & TERMINATED > 0
        rows, places = np.nonzero((steps != NO_ROW) & (is_new[:, None] | (not self._keeps_real_rewards)))
        if len(rows):
            after = steps[rows, places]
            new = is_new[rows]
            goals = self._real_goals(after)
            infos = buffer.infos.read(after)
            goals[new] = self._achieved[sources[rows[new]]]
            rewards[rows, places] = self._rules.reward(self._achieved[after], goals, infos)
            ends[rows[new], places[new]] = self._ends(after[new], goals[new], infos[new])
        _fold(
            steps, rewards, ends, float(n_step_spec.gamma), n_step_spec.clip, reader.ends, batch.reward, batch.discount
        )
        self._new_goals = is_new, self._achieved[sources[is_new]]

    def apply(self, reader: NStepReader, generator: Array) -> None:
        is_new, goals = self._new_goals
        for side in (reader.batch.observation, reader.batch.next_observation):
            side[DESIRED][is_new] = goals if reader.obs_spec.history == 1 else _repeated(goals, side[DESIRED])

    def _real_goals(self, slots: Array) -> Array:
        """Returns the goals that the actions before these rows aimed at. A row may already show the next."""
        goals: Array = self._desired[self._buffer.previous_ids[slots] % self._buffer.capacity]
        return goals

    def _ends(self, slots: Array, goals: Array, infos: Array) -> Array:
        """Returns which steps terminate under new goals.

        A real success would have gone on; a failure ends under any.
        """
        buffer = self._buffer
        achieved = self._achieved[slots]
        ends = self._ends_by_goal(achieved, goals, infos)
        ended = np.flatnonzero(buffer.flags[slots] & TERMINATED)
        if len(ended):
            was_success = self._ends_by_goal(achieved[ended], self._real_goals(slots[ended]), infos[ended])
            was_success |= [any(np.all(info.get(key, False)) for key in SUCCESS_KEYS) for info in infos[ended]]
            ends[ended] |= ~was_success
        return ends

    def _ends_by_goal(self, achieved: Array, goals: Array, infos: Array) -> Array:
        went_on, ended = self._successes
        if len(achieved) and self._rules.terminated:
            return self._rules.terminated(achieved, goals, infos).astype(bool)
        return self._is_reached(achieved, goals, infos) if ended > went_on else np.zeros(len(achieved), bool)

    def _is_reached(self, achieved: Array, goals: Array, infos: Array) -> Array:
        """Returns whether each step earned as much as if the goal were just what it achieved."""
        reward = self._rules.own_reward
        if reward is None or not len(achieved):
            return np.zeros(len(achieved), bool)
        return reward(achieved, goals, infos) >= reward(achieved, achieved, infos)

    def on_add(self, steps: Steps) -> Steps:
        """Returns each row, and after it a relabelled copy whose goal is what it achieved.

        Without compute_terminated, this also learns whether the environment ends an episode at its goal.
        """
        if not self._reads_rewards:
            return steps
        buffer = self._buffer
        count = len(steps.flags)
        twice = np.arange(2 * count) // 2
        observation = {name: column[twice] for name, column in steps.observation.items()}
        observation[DESIRED][1::2] = observation[ACHIEVED][1::2]
        streams = 2 * steps.stream[twice] + np.arange(2 * count) % 2
        both = Steps(streams, steps.flags[twice], steps.action[twice], steps.reward[twice], observation)
        both.extras = {name: column[twice] for name, column in steps.extras.items()}

        rows = np.flatnonzero(steps.flags & NO_TRANSITION == 0)
        if len(rows):
            slots = (buffer.end - count + rows) % buffer.capacity
            achieved = self._achieved[slots]
            goals = self._real_goals(slots)
            infos = buffer.infos.read(slots)
            both.reward[2 * rows + 1] = self._rules.reward(achieved, achieved, infos)
            if not self._keeps_real_rewards:
                both.reward[2 * rows] = self._rules.reward(achieved, goals, infos)
            if not self._rules.terminated:
                for flags in steps.flags[rows][self._is_reached(achieved, goals, infos)]:
                    self._successes[bool(flags & TERMINATED)] += 1
        return both

    def warning(self) -> str:
        """Returns a warning if the rule that relabels rewards does not give the real ones."""
        buffer = self._buffer
        slots = np.arange(max(buffer.oldest, buffer.end - _CHECKED_ROWS), buffer.end) % buffer.capacity
        slots = slots[(buffer.previous_ids[slots] >= buffer.oldest) & (buffer.flags[slots] & NO_TRANSITION == 0)]
        if not (self._keeps_real_rewards and len(slots)):
            return ""
        rewards = self._rules.reward(self._achieved[slots], self._real_goals(slots), buffer.infos.read(slots))
        if np.isclose(rewards, buffer.reward[slots], rtol=1e-3, atol=1e-4 * np.abs(rewards).max()).mean() > 0.9:
            return ""
        return (
            "The environment's compute_reward does not give the rewards that its step does, so hindsight replay "
            "learns from two different rewards. If a wrapper changes rewards or goals, give it a compute_reward "
            f"to match. Or use {as_setting('goal_reward', 'distance')}, or {as_setting('hindsight', False)}."
        )

    def state_dict(self) -> State:
        return {"successes": self._successes}

    def load_state_dict(self, state: State) -> None:
        self._successes = list(state["successes"])


def _repeated(goals: Array, stacks: Array) -> Array:
    """Returns the goals for every step of a frame stack. An image's are stacked along its channels."""
    return goals[:, None] if stacks.ndim > goals.ndim else np.tile(goals, stacks.shape[3] // goals.shape[3])


@kernel
def _walk(slot: int, links: Array, oldest: int, most: int) -> tuple[int, int]:
    """Follows up to `most` links. Returns where that ends, and how many it took."""
    capacity = len(links)
    taken = 0
    lap = oldest - oldest % capacity  # a subtraction is many times quicker than a remainder
    while taken < most and links[slot] >= oldest:
        slot = links[slot] - lap
        slot -= capacity * (slot >= capacity)
        taken += 1
    return slot, taken


@kernel
def _earliest(slot: int, previous_ids: Array, next_ids: Array, oldest: int) -> int:
    """Returns the earliest row from which transitions lead to `slot` without a gap."""
    for _ in range(FARTHEST_GOAL_STEPS):
        if previous_ids[slot] < oldest or next_ids[previous_ids[slot] % len(previous_ids)] == NO_ROW:
            break
        slot = previous_ids[slot] % len(previous_ids)
    return slot


@kernel
def _draw_goals(
    generator: Array,
    starts: Array,
    oldest: int,
    previous_ids: Array,
    next_ids: Array,
    strategy: int,
    share: float,
    sources: Array,
) -> None:
    """Fills `sources` with the row whose achieved goal becomes each start's goal, or NO_ROW to keep its own."""
    for i in range(len(starts)):
        sources[i] = NO_ROW
        if random_fraction(generator) < share:
            start = _earliest(starts[i], previous_ids, next_ids, oldest) if strategy == 2 else starts[i]
            sources[i], ahead = _walk(start, next_ids, oldest, FARTHEST_GOAL_STEPS * (1 + (strategy == 2)))
            if strategy != 1:
                sources[i] = _walk(start, next_ids, oldest, 1 + int(random_below(generator, ahead)))[0]


@kernel
def _fold(
    steps: Array, rewards: Array, ends: Array, gamma: float, clip: float, lasts: Array, reward: Array, discount: Array
) -> None:
    for i in range(len(steps)):
        total = 0.0
        weight = 1.0
        for place in range(steps.shape[1]):
            if steps[i, place] == NO_ROW or weight == 0:
                break
            total += weight * min(max(rewards[i, place], -clip), clip)
            weight *= 0.0 if ends[i, place] else gamma
            lasts[i] = steps[i, place]
        reward[i] = total
        discount[i] = weight
