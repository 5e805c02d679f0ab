"""The settings of random actions: how likely they are as a run goes on, and how long they are held."""

import itertools
from typing import Any, Literal, Self

from relive.agents.settings import AgentSettings, Budget
from relive.errors import ReliveError
from relive.schedules import Schedule
from relive.settings.base import setting
from relive.settings.values import Points

_STATED = ("epsilon", "epsilon_by_episode")
_EPSILON = {"exploration": ("epsilon",)}
_FALLING_EPSILON: dict[str, Any] = {"only_with": _EPSILON, "without": _STATED}


class EpsilonSettings(AgentSettings):
    epsilon_start: float = setting(
        1.0, "The chance of starting a random action, at first.", at_least=0, at_most=1, **_FALLING_EPSILON
    )
    epsilon_end: float = setting(0.02, "Its floor.", at_least=0, at_most=1, **_FALLING_EPSILON)
    epsilon_decay: Literal["linear", "exponential"] = setting("linear", "How it falls.", **_FALLING_EPSILON)
    epsilon_decay_steps: int | None = setting(
        None, "How long it falls.",
        unit="steps", auto="the warm-up and a fifth of the run", at_least=1,
        only_with=_EPSILON, without=(*_STATED, "epsilon_decay_episodes"),
    )  # fmt: skip
    epsilon_decay_episodes: int | None = setting(
        None, "The same, in episodes.", unit="episodes", at_least=1, **_FALLING_EPSILON
    )
    epsilon: float | Points | None = setting(
        None, "A constant chance instead, or [step, chance] points to join with lines. With noisy layers, 0.",
        at_least=0, at_most=1, only_with=_EPSILON,
    )  # fmt: skip
    epsilon_by_episode: Points | None = setting(
        None, "The same with [episode, chance] points.", only_with=_EPSILON, without=("epsilon",)
    )
    hold_max_steps: int = setting(
        100, "The longest that a random action is held. 1 gives plain epsilon-greedy.",
        unit="steps", at_least=1, at_most=1_000_000, only_with=_EPSILON,
    )  # fmt: skip
    hold_exponent: float = setting(
        2.0, "A hold of n steps has a chance in proportion to 1 / n^this.", at_least=0, only_with=_EPSILON
    )

    def check(self) -> None:
        super().check()
        if self.epsilon_decay == "exponential" and 0 in (self.epsilon_start, self.epsilon_end):
            raise ReliveError("An exponential fall never reaches 0. Set epsilon_start and epsilon_end above 0.")
        if self.epsilon_end > self.epsilon_start:
            raise ReliveError(f"epsilon_end, {self.epsilon_end}, is above epsilon_start. Lower it, or set epsilon.")
        if self.hold_max_steps == 1 and "hold_exponent" in self.changed():
            raise ReliveError("hold_exponent cannot apply: hold_max_steps is 1. Remove one of the two.")
        for name in _STATED:
            points = getattr(self, name)
            if isinstance(points, tuple):
                is_rising = all(first[0] < second[0] for first, second in itertools.pairwise(points))
                if not (points and is_rising and all(count >= 0 and 0 <= chance <= 1 for count, chance in points)):
                    raise ReliveError(
                        f"{name} needs points with rising counts and chances from 0 to 1, "
                        "such as [[0, 1.0], [5000, 0.1], [50000, 0.01]]."
                    )

    def resolved(self, budget: Budget) -> Self:
        settings = super().resolved(budget)
        if self.length("epsilon_decay"):
            return settings
        automatic = budget.share(0.2, "epsilon_decay")
        if budget.steps:  # or in a short run the fall would be over before learning began
            automatic["epsilon_decay_steps"] += settings.warmup_steps or 0
        return settings.filled(**automatic)

    def hold_weights(self) -> list[float]:
        return [steps**-self.hold_exponent for steps in range(1, self.hold_max_steps + 1)]

    def epsilons(self) -> Schedule:
        if self.epsilon_by_episode:
            return Schedule(self.epsilon_by_episode, unit="episodes")
        if self.epsilon is not None:
            return Schedule(self.epsilon) if isinstance(self.epsilon, tuple) else Schedule.constant(self.epsilon)
        return self.schedule("epsilon_decay", self.epsilon_start, self.epsilon_end, self.epsilon_decay)
