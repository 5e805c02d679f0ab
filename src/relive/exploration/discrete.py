"""Ways to depart from the greedy action."""

import bisect
from collections.abc import Callable, Sequence

import numpy as np

from relive.core.schedules import Counters, Schedule
from relive.core.types import Array, Arrays, State
from relive.exploration.base import GREEDY, Choice, Epsilons, ExplorationLevel, draw_by_value


class EpsilonGreedy:
    """With chance ε, picks a random action and holds it for a random time: εz-greedy (Dabney et al., 2021).

    Single random steps cancel out, and so seldom get far from the start. Held ones do.
    An agent's outputs may have an `acceptance` for each action: the chance that it is taken once picked.
    """

    log_probs: Array | None = None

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
        self.follows, self._epsilons = temperature, Epsilons(epsilons, warmup_steps)
        self._warmup_steps, self._actions = warmup_steps, actions
        self._hold_chances = (np.cumsum(hold_weights) / sum(hold_weights)).tolist()[:-1]
        self._rng = np.random.default_rng(seed)
        self._held, self._steps_left = [0] * streams, [0] * streams

    def assign(self, epsilons: Sequence[Schedule]) -> None:
        self._epsilons.schedules = list(epsilons)

    def level(self, counters: Counters, stream: int | None = None) -> ExplorationLevel:
        return ExplorationLevel(self._epsilons.mean(counters, stream), self.follows())

    def choose(
        self, streams: list[int], counters: Counters, act: Callable[[], Arrays], masks: Array | None
    ) -> list[Choice]:
        random = self._rng.random
        # During the warm-up the network knows nothing, so no action counts as greedy.
        outputs = act() if counters.steps >= self._warmup_steps else None
        greedy, choices = outputs["action"].tolist() if outputs else [-1] * len(self._held), []
        for stream, epsilon in zip(streams, self._epsilons.each(counters, streams, outputs), strict=True):
            action = greedy[stream]
            if masks is not None and not masks[stream, self._held[stream]]:
                self._steps_left[stream] = 0
            if not self._steps_left[stream] and random() < epsilon:
                legal = range(self._actions) if masks is None else np.flatnonzero(masks[stream]).tolist()
                self._held[stream] = legal[int(random() * len(legal))]
                self._steps_left[stream] = 1 + bisect.bisect(self._hold_chances, random())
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

    def exploration_state(self, stream: int) -> list[float]:
        return [self._held[stream], self._steps_left[stream]]

    def adopt(self, stream: int, exploration_state: list[float]) -> None:
        self._held[stream], self._steps_left[stream] = map(int, exploration_state)

    def state_dict(self) -> State:
        return {"rng": self._rng.bit_generator.state, "held": self._held, "steps_left": self._steps_left}

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._held, self._steps_left = state["held"], state["steps_left"]


class Boltzmann:
    """Draws each action with a chance in proportion to exp(value / temperature). `unit` scales the temperatures."""

    log_probs: Array | None = None

    def __init__(
        self, temperatures: Schedule, unit: Callable[[], float], warmup_steps: int, actions: int, seed: int
    ) -> None:
        self._temperatures, self.follows, self._warmup_steps = temperatures, unit, warmup_steps
        self._alike, self._rng = np.zeros(actions), np.random.default_rng(seed)

    def assign(self, epsilons: Sequence[Schedule]) -> None:
        raise AssertionError("its settings allow no epsilon")

    def level(self, counters: Counters, stream: int | None = None) -> ExplorationLevel:
        return ExplorationLevel(
            float(counters.steps < self._warmup_steps), self._temperatures(counters) * self.follows()
        )

    def choose(
        self, streams: list[int], counters: Counters, act: Callable[[], Arrays], masks: Array | None
    ) -> list[Choice]:
        is_warming_up, temperature, _ = self.level(counters)
        outputs = None if is_warming_up else act()
        choices = []
        for stream in streams:
            values = self._alike if outputs is None else outputs["values"][stream]
            action = draw_by_value(values, None if masks is None else masks[stream], temperature, self._rng)
            choices.append((stream, action, outputs is None or bool(action != outputs["action"][stream])))
        return choices

    def end_episode(self, stream: int) -> None:
        pass  # no choice depends on an earlier one

    def exploration_state(self, stream: int) -> list[float]:
        return []

    def adopt(self, stream: int, exploration_state: list[float]) -> None:
        pass

    def state_dict(self) -> State:
        return {"rng": self._rng.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]


class OnPolicy:
    """Takes the action that the agent drew, and notes how likely that was."""

    def __init__(self, streams: int) -> None:
        self.follows: Callable[[], float] = float
        self._latest = np.zeros(streams, np.float32)
        self.log_probs: Array | None = self._latest

    def choose(
        self, streams: list[int], counters: Counters, act: Callable[[], Arrays], masks: Array | None
    ) -> list[Choice]:
        outputs = act()
        self._latest[:], actions = outputs["log_chance"], outputs["action"].tolist()
        return [(stream, actions[stream], False) for stream in streams]

    def end_episode(self, stream: int) -> None:
        pass  # no choice depends on an earlier one

    def exploration_state(self, stream: int) -> list[float]:
        return []

    def adopt(self, stream: int, exploration_state: list[float]) -> None:
        pass

    def assign(self, epsilons: Sequence[Schedule]) -> None:
        raise AssertionError("its settings allow no epsilon")

    def level(self, counters: Counters, stream: int | None = None) -> ExplorationLevel:
        return GREEDY

    def state_dict(self) -> State:
        return {"log_chances": self._latest}

    def load_state_dict(self, state: State) -> None:
        self._latest[:] = state["log_chances"]
