"""The figures of an explanation: all that its page and its JSON hold."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from relive.core.verdicts import Comparison, Interval, LimitCheck
from relive.evaluation.result import Evaluation
from relive.explaining.effects import Effect
from relive.explaining.episodes import ShownEpisode
from relive.explaining.importance import Importance
from relive.explaining.scenarios import Novelty
from relive.explaining.tree import Node
from relive.explaining.visits import BadEpisodes, Span

RETURN, WORST_RETURN = "return", "return, worst 5%"


class Estimate(NamedTuple):
    """A mean, with its 95% interval."""

    mean: float
    interval: Interval = None


@dataclass(frozen=True)
class Figure:
    """One figure of an episode: the policy's mean, and by baseline its own and the policy's less that."""

    policy: Estimate
    baselines: dict[str, float]
    differences: dict[str, Estimate]  # with paired intervals


@dataclass(frozen=True)
class Verdict:
    """How the policy fares in one scenario."""

    name: str  # empty for the environment as it was given
    arguments: dict[str, Any]
    episodes: int
    mean_return: float
    interval: Interval
    baselines: list[Comparison]
    limits: list[LimitCheck]
    figures: dict[str, Figure]
    novelty: Novelty | None  # None if the policy has no ranges
    worst: ShownEpisode | None = None  # of a scenario

    @classmethod
    def of(cls, name: str, arguments: dict[str, Any], played: Evaluation, novelty: Novelty | None) -> Self:
        """Returns the verdict that an evaluation gives."""
        others = played.baselines

        def figure(own: Any, compare: Any, interval: Interval) -> Figure:
            differences = {key: Estimate(*compare(one)) for key, one in others.items()}
            return Figure(Estimate(own(played), interval), {key: own(one) for key, one in others.items()}, differences)

        figures = {
            RETURN: figure(lambda one: one.mean_return, played.compare, played.interval),
            WORST_RETURN: figure(lambda one: one.worst_return, played.compare_worst, None),
        }
        for key in played.info:
            figures[f"info {key}" if key in figures else key] = figure(
                lambda one, key=key: one.mean_of(key)[0],
                lambda one, key=key: played.compare(one, key),
                played.mean_of(key)[1],
            )
        return cls(
            name=name,
            arguments=arguments,
            episodes=len(played.returns),
            mean_return=played.mean_return,
            interval=played.interval,
            baselines=[Comparison.of(key, played.returns, one.returns, one.limits) for key, one in others.items()],
            limits=list(played.limits),
            figures=figures,
            novelty=novelty,
        )


@dataclass(frozen=True)
class Tree:
    """A decision tree that imitates the policy, and how it does when it is played in the policy's place."""

    root: Node
    text: str
    fidelity: float  # the share of the variance of the policy's actions that it accounts for
    agreement: float | None  # the share of steps in which it makes the policy's discrete choices
    mean_return: float
    interval: Interval
    difference: Estimate  # its return less the policy's, on the same episodes
    gain_share: float | None  # of the policy's gain over `reference`; None if that is not clear
    reference: str | None
    limits: list[LimitCheck]


@dataclass(frozen=True)
class Quantity:
    """The span of one number over all steps, for the policy and for each baseline."""

    side: str  # "observation", "action" or "info"
    name: str
    policy: Span
    baselines: dict[str, Span]


@dataclass(frozen=True)
class Figures:
    """All that is found out about a policy."""

    step: int  # of training, when its weights were taken
    verdict: Verdict
    quantities: list[Quantity]
    bad_episodes: BadEpisodes | None
    inputs: Importance
    effects: list[Effect]
    tree: Tree | None
    episodes: list[ShownEpisode]
    scenarios: list[Verdict]
    notes: list[str]


def as_json(value: Any) -> Any:
    """Returns figures as JSON values. Pictures are left out, and what is not finite is None."""
    if dataclasses.is_dataclass(value):
        return {one.name: as_json(getattr(value, one.name)) for one in dataclasses.fields(value) if one.repr}
    if isinstance(value, Estimate):
        return as_json(value._asdict())
    if isinstance(value, dict):
        return {str(key): as_json(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(child) for child in value]
    if isinstance(value, float):
        return value if abs(value) < float("inf") else None
    return value if isinstance(value, str | int | None) else repr(value)
