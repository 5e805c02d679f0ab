"""Epsilon-greedy exploration of discrete actions."""

import bisect
from collections.abc import Callable, Sequence

import numpy as np

from relive.core.schedules import Counters, Schedule
from relive.core.types import Array, Arrays, State
from relive.exploration.base import Choice, Epsilons, ExplorationLevel, Explorer


class EpsilonGreedy(Explorer):
    """With probability ε, picks a random action and holds it for a random time: εz-greedy (Dabney et al., 2021).

    Single random steps cancel out, and so seldom get far from the start. Held ones do.
    An agent's outputs may have an `acceptance` for each action: the probability that it is taken once picked.
    """

    def __init__(
        self,
        epsilons: Schedule,
        warmup_steps: int,
        hold_weights: list[float],
        actions: int,
        streams: int,
        seed: int,
        temperature: Callable[[], float] = float,  # of an agent that draws its own actions
    ) -> None:
        super().__init__(seed, temperature)
        self._epsilons = Epsilons(epsilons, warmup_steps)
        self._warmup_steps = warmup_steps
        self._actions = actions
        self._hold_cdf = (np.cumsum(hold_weights) / sum(hold_weights)).tolist()[:-1]
        self._held = [0] * streams
        self._steps_left = [0] * streams

    def assign(self, epsilons: Sequence[Schedule]) -> None:
        self._epsilons.schedules = list(epsilons)

    def level(self, counters: Counters, stream: int | None = None) -> ExplorationLevel:
        return ExplorationLevel(self._epsilons.mean(counters, stream), self.learned_parameter())

    def choose(
        self, streams: list[int], counters: Counters, act: Callable[[], Arrays], masks: Array | None
    ) -> list[Choice]:
        random = self.rng.random
        # During the warm-up the network knows nothing, so no action counts as greedy.
        outputs = act() if counters.steps >= self._warmup_steps else None
        greedy = outputs["action"].tolist() if outputs else [-1] * len(self._held)
        choices = []
        for stream, epsilon in zip(streams, self._epsilons.each(counters, streams, outputs), strict=True):
            action = greedy[stream]
            if masks is not None and not masks[stream, self._held[stream]]:
                self._steps_left[stream] = 0
            if not self._steps_left[stream] and random() < epsilon:
                legal = range(self._actions) if masks is None else np.flatnonzero(masks[stream]).tolist()
                self._held[stream] = legal[int(random() * len(legal))]
                self._steps_left[stream] = 1 + bisect.bisect(self._hold_cdf, random())
                if (
                    outputs
                    and "acceptance" in outputs
                    and random() >= outputs["acceptance"][stream, self._held[stream]]
                ):
                    self._steps_left[stream] = 0
            if self._steps_left[stream]:
                self._steps_left[stream] -= 1
                action = self._held[stream]
            choices.append((stream, action, action != greedy[stream]))
        return choices

    def end_episode(self, stream: int) -> None:
        self._steps_left[stream] = 0

    def episode_state(self, stream: int) -> list[float]:
        return [self._held[stream], self._steps_left[stream]]

    def load_episode_state(self, stream: int, state: list[float]) -> None:
        self._held[stream], self._steps_left[stream] = map(int, state)

    def state_dict(self) -> State:
        return super().state_dict() | {"held": self._held, "steps_left": self._steps_left}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._held = state["held"]
        self._steps_left = state["steps_left"]
