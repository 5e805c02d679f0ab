"""Epsilon-greedy exploration of an action with several branches."""

from collections.abc import Callable, Sequence

import numpy as np

from relive.core.schedules import Counters, Schedule
from relive.core.types import Array, Arrays, State
from relive.envs.actions.discrete import DiscreteActions
from relive.exploration.base import Choice, Epsilons, ExplorationLevel, Explorer
from relive.exploration.epsilon_greedy import EpsilonGreedy


class BranchingEpsilonGreedy(Explorer):
    """Each branch is random with probability ε, apart from the others, and holds its choice as in `EpsilonGreedy`.

    A wholly random action would be far from any good one, and say little about a single change to it.
    """

    def __init__(
        self,
        epsilons: Schedule,
        warmup_steps: int,
        hold_weights: list[float],
        actions: DiscreteActions,
        streams: int,
        seed: int,
        temperature: Callable[[], float] = float,
    ) -> None:
        super().__init__(seed, temperature)
        self._epsilons = Epsilons(epsilons, warmup_steps)
        self._actions = actions
        self._hold_cdf = (np.cumsum(hold_weights) / sum(hold_weights))[:-1]
        self._state = np.zeros((streams, 2, actions.columns), np.int64)  # each branch's held choice, and its steps left

    def assign(self, epsilons: Sequence[Schedule]) -> None:
        self._epsilons.schedules = list(epsilons)

    def level(self, counters: Counters, stream: int | None = None) -> ExplorationLevel:
        return ExplorationLevel(self._epsilons.mean(counters, stream), self.learned_parameter())

    def choose(
        self, streams: list[int], counters: Counters, act: Callable[[], Arrays], masks: Array | None
    ) -> list[Choice]:
        outputs = act() if counters.steps >= self._epsilons.warmup_steps else {}
        offsets = self._actions.offsets
        choices = list[Choice]()
        for stream, epsilon in zip(streams, self._epsilons.each(counters, streams, outputs), strict=True):
            held, steps_left = self._state[stream]
            legal = None if masks is None else masks[stream]
            if legal is not None:
                steps_left *= legal[held + offsets]
            is_new = (steps_left == 0) & (self.rng.random(len(held)) < epsilon)
            if is_new.any():
                drawn = self._actions.sample(legal, self.rng)
                if "acceptance" in outputs:
                    is_new &= self.rng.random(len(held)) < outputs["acceptance"][stream, drawn + offsets]
                held[is_new] = drawn[is_new]
                steps_left[is_new] = 1 + self._hold_cdf.searchsorted(self.rng.random(is_new.sum()), "right")
            greedy = outputs["action"][stream] if outputs else -1  # in the warm-up, every branch is held
            action = np.where(steps_left > 0, held, greedy)
            steps_left -= steps_left > 0
            choices.append((stream, action, bool((action != greedy).any())))
        return choices

    def end_episode(self, stream: int) -> None:
        self._state[stream, 1] = 0

    def episode_state(self, stream: int) -> list[float]:
        state: list[float] = self._state[stream].ravel().tolist()
        return state

    def load_episode_state(self, stream: int, state: list[float]) -> None:
        self._state[stream].flat = state

    def state_dict(self) -> State:
        return super().state_dict() | {"held": self._state}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._state[:] = state["held"]


def epsilon_greedy(
    epsilons: Schedule,
    warmup_steps: int,
    hold_weights: list[float],
    actions: DiscreteActions,
    streams: int,
    seed: int,
    temperature: Callable[[], float] = float,
) -> Explorer:
    """Returns the ε-greedy rule for one joint branch, or for several."""
    if actions.is_joint:
        return EpsilonGreedy(epsilons, warmup_steps, hold_weights, actions.count, streams, seed, temperature)
    return BranchingEpsilonGreedy(epsilons, warmup_steps, hold_weights, actions, streams, seed, temperature)
