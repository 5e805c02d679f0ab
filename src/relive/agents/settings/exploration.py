"""The settings of ε-greedy exploration: ε's schedule, and how long a random action is repeated."""

import itertools
import random
from typing import Any, ClassVar, Literal

from relive.agents.settings.base import AgentSettings
from relive.core.errors import ReliveError
from relive.core.schedules import Schedule
from relive.core.seeds import derive_seed
from relive.settings.base import Settings, setting
from relive.settings.convert import Points

_STATED = ("epsilon", "epsilon_by_episode")
_OWN = ("epsilon_ladder", "epsilon_schedules")
LADDER_EXPONENT = 7  # Horgan et al. (2018)
_EPSILON = {"exploration": ("epsilon",)}
_DECAYING: dict[str, Any] = {"only_with": _EPSILON, "without": (*_STATED, *_OWN)}


class _Entry(Settings):
    """One of epsilon_schedules."""

    start: float = setting(1.0, "", at_least=0, at_most=1)
    end: float | None = setting(None, "", at_least=0, at_most=1)
    steps: int | None = setting(None, "", at_least=1)
    weight: float = setting(1.0, "", above=0, without=("actors",))
    actors: int | None = setting(None, "", at_least=1)


def _entry(table: dict[str, Any]) -> _Entry:
    try:
        if "end" not in table or table.keys() - _Entry.describe().keys():
            raise ReliveError("It needs end, and may have start, steps, and weight or actors.")
        return _Entry(**table)
    except ReliveError as error:
        raise ReliveError(f"In epsilon_schedules, {table} cannot be used. {error}") from None


class EpsilonSettings(AgentSettings):
    """An agent that explores with random actions."""

    title: ClassVar[str] = "ε-greedy exploration"

    epsilon_start: float = setting(
        1.0,
        "Initial ε of ε-greedy exploration: the probability of starting a random action.",
        at_least=0,
        at_most=1,
        **_DECAYING,
    )
    epsilon_end: float = setting(0.02, "Final ε of ε-greedy exploration.", at_least=0, at_most=1, **_DECAYING)
    epsilon_decay: Literal["linear", "exponential"] = setting("linear", "Shape of ε's decay.", **_DECAYING)
    epsilon_decay_steps: int | None = setting(
        None,
        "Steps over which ε decays.",
        unit="steps",
        auto="the warm-up and a fifth of the run",
        at_least=1,
        only_with=_EPSILON,
        without=(*_STATED, *_OWN, "epsilon_decay_episodes"),
    )
    epsilon_decay_episodes: int | None = setting(
        None, "Episodes over which ε decays.", unit="episodes", at_least=1, **_DECAYING
    )
    epsilon: float | Points | None = setting(
        None,
        "A constant ε, or [step, ε] points of a piecewise-linear schedule. With noisy networks, 0.",
        at_least=0,
        at_most=1,
        only_with=_EPSILON,
        without=_OWN,
    )
    epsilon_by_episode: Points | None = setting(
        None, "[episode, ε] points of a piecewise-linear schedule.", only_with=_EPSILON, without=("epsilon", *_OWN)
    )
    epsilon_ladder: float | None = setting(
        None,
        "Ape-X's constant ε for each actor or environment: this (theirs is 0.4) for the first, down to its eighth "
        "power for the last.",
        above=0,
        at_most=1,
        only_with=_EPSILON,
        without=("epsilon_schedules",),
    )
    epsilon_schedules: tuple[dict[str, Any], ...] | None = setting(
        None,
        "An ε schedule for each actor or environment: tables of end, and optionally start, steps, and a sampling "
        "weight or a number of actors, as in [{end=0.1, weight=2}, {end=0.5, steps=9000, weight=1}].",
        only_with=_EPSILON,
    )
    hold_max_steps: int = setting(
        100,
        "Temporally extended ε-greedy (εz-greedy): the most steps for which a random action is repeated. 1 gives "
        "plain ε-greedy.",
        unit="steps",
        at_least=1,
        at_most=1_000_000,
        only_with=_EPSILON,
    )
    hold_exponent: float = setting(
        2.0,
        "A random action is repeated for n steps with probability proportional to 1 / n^this.",
        at_least=0,
        only_with=_EPSILON,
    )

    def check(self) -> None:
        super().check()
        if self.epsilon_decay == "exponential" and 0 in (self.epsilon_start, self.epsilon_end):
            raise ReliveError("An exponential decay never reaches 0. Set epsilon_start and epsilon_end above 0.")
        if self.epsilon_end > self.epsilon_start:
            raise ReliveError(f"epsilon_end, {self.epsilon_end}, is above epsilon_start. Lower it, or set epsilon.")
        if self.logic_epsilon and (reason := self.why_inapplicable("epsilon_start")):
            raise ReliveError(f"logic_epsilon decays from epsilon_start, which cannot apply: {reason}. Remove one.")
        if self.hold_max_steps == 1 and "hold_exponent" in self.changed():
            raise ReliveError("hold_exponent cannot apply: hold_max_steps is 1. Remove one of the two.")
        if self.epsilon_schedules is not None:
            if not self.epsilon_schedules:
                raise ReliveError("epsilon_schedules is empty. Give it a table, such as {end=0.1}, or remove it.")
            tables = tuple(_entry(table).stated() for table in self.epsilon_schedules)
            object.__setattr__(self, "epsilon_schedules", tables)
        for name in _STATED:
            points = getattr(self, name)
            if isinstance(points, tuple):
                is_rising = all(first[0] < second[0] for first, second in itertools.pairwise(points))
                if not (
                    points and is_rising and all(count >= 0 and 0 <= probability <= 1 for count, probability in points)
                ):
                    raise ReliveError(
                        f"{name} needs points with rising counts and probabilities from 0 to 1, "
                        "such as [[0, 1.0], [5000, 0.1], [50000, 0.01]]."
                    )

    def own_epsilons(self, count: int, seed: int) -> list[Schedule]:
        if self.epsilon_ladder:
            if count < 2:
                raise ReliveError("epsilon_ladder needs several actors, or several environments. Set actors or envs.")
            powers = (1 + LADDER_EXPONENT * rung / (count - 1) for rung in range(count))
            return [Schedule.constant(self.epsilon_ladder**power) for power in powers]
        if not self.epsilon_schedules:
            return []
        entries = list(map(_entry, self.epsilon_schedules))
        chosen = [entry for entry in entries for _ in range(entry.actors or 0)]
        sampled = [entry for entry in entries if not entry.actors]
        if len(chosen) > count or (len(chosen) < count and not sampled):
            raise ReliveError(
                f"epsilon_schedules are given to {len(chosen)} actors, but there are {count} actors, or environments "
                "if there are no more actors than one. Make the two agree."
            )
        if len(chosen) < count:
            rng = random.Random(derive_seed(seed, "epsilon schedules"))
            chosen += rng.choices(sampled, [entry.weight for entry in sampled], k=count - len(chosen))
        return [Schedule([(0, entry.start), (entry.steps or 1, entry.end or 0.0)]) for entry in chosen]

    def hold_weights(self) -> list[float]:
        """Returns the unnormalised probability of repeating a random action for 1, 2, ... steps."""
        return [steps**-self.hold_exponent for steps in range(1, self.hold_max_steps + 1)]

    def epsilons(self) -> Schedule:
        """Returns ε's schedule."""
        if self.epsilon_by_episode:
            return Schedule(self.epsilon_by_episode, unit="episodes")
        if self.epsilon is not None:
            return Schedule(self.epsilon) if isinstance(self.epsilon, tuple) else Schedule.constant(self.epsilon)
        return self.schedule("epsilon_decay", self.epsilon_start, self.epsilon_end, self.epsilon_decay)
