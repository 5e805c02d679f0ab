"""An evaluation's figures: means with their intervals, and paired comparisons with baselines."""

import dataclasses
import math
import statistics

import numpy as np

from relive.core.errors import ReliveError, suggestion
from relive.core.intervals import mean_interval, tail_gain_interval, tail_mean
from relive.core.verdicts import Interval, LimitCheck
from relive.reporting.charts.chart import Chart, Section, Series
from relive.reporting.contents import without_empty_columns
from relive.reporting.formatting import UNKNOWN, counted, number, with_interval
from relive.reporting.notebook import Summary
from relive.reporting.verdicts import limit_words

_MAX_CHART_POINTS = 101


@dataclasses.dataclass(frozen=True, repr=False)
class Evaluation:
    """A policy's returns on fresh episodes, and those of any baselines on the same ones.

    The lists have one entry for each episode. An interval is a 95% one, or None after one distinct episode.
    """

    returns: list[float]
    lengths: list[int]
    info: dict[str, list[float]]  # by the keys in info_sum and info_last, and as KEY_max and KEY_min
    is_whole: list[bool]  # whether it ended within `max_steps`
    max_steps: int  # every return, the baselines' too, counts the steps up to here
    distinct_episodes: int  # how many differ in their start or in a reward
    success_rate: float | None = None  # the share whose last info held a true is_success or success, if any held one
    step: int | None = None  # of training, when the policy's weights were taken; None for a baseline
    baselines: "dict[str, Evaluation]" = dataclasses.field(default_factory=dict)  # by name, on the same episodes
    limits: tuple[LimitCheck, ...] = ()  # the run's, on these episodes

    @property
    def mean_return(self) -> float:
        """The mean undiscounted return over the episodes."""
        return statistics.fmean(self.returns)

    @property
    def interval(self) -> Interval:
        """The 95% Student's t interval of `mean_return`."""
        return mean_interval(self.returns) if self.distinct_episodes > 1 else None

    @property
    def worst_return(self) -> float:
        """The mean return of the worst 5% of the episodes, and of at least one."""
        return float(tail_mean(self.returns))

    def mean_of(self, figure: str) -> tuple[float, Interval]:
        """Returns the mean of one of `info` over the episodes that reported it, and its 95% interval."""
        return self._estimate(self._values(figure), self)

    def _values(self, figure: str | None) -> list[float]:
        if figure is not None and figure not in self.info:
            raise ReliveError(f"There is no figure {figure!r}.{suggestion(figure, self.info)} Add it to info_sum.")
        return self.returns if figure is None else self.info[figure]

    def _estimate(self, values: list[float], other: "Evaluation") -> tuple[float, Interval]:
        known = [value for value in values if math.isfinite(value)]
        is_varied = max(self.distinct_episodes, other.distinct_episodes, len(set(known))) > 1
        return statistics.fmean(known or [math.nan]), mean_interval(known) if is_varied else None

    @property
    def capped(self) -> int:
        """How many episodes had not ended at `max_steps`."""
        return self.is_whole.count(False)

    @property
    def baseline(self) -> "Evaluation | None":
        """The first of `baselines`."""
        return next(iter(self.baselines.values()), None)

    @property
    def difference(self) -> float | None:
        """The mean return minus the first baseline's; None without a baseline."""
        return None if self.baseline is None else self.compare(self.baseline)[0]

    @property
    def difference_interval(self) -> Interval:
        """The paired 95% interval of `difference`."""
        return None if self.baseline is None else self.compare(self.baseline)[1]

    def compare(self, baseline: "Evaluation", figure: str | None = None) -> tuple[float, Interval]:
        """Returns the mean return, or that of one of `info`, minus a baseline's, and its paired 95% interval."""
        pairs = zip(self._values(figure), baseline._values(figure), strict=True)
        return self._estimate([ours - theirs for ours, theirs in pairs], baseline)

    def compare_worst(self, baseline: "Evaluation") -> tuple[float, Interval]:
        """Returns `worst_return` minus a baseline's, and its paired 95% bootstrap interval."""
        is_varied = max(self.distinct_episodes, baseline.distinct_episodes) > 1
        interval = tail_gain_interval(self.returns, baseline.returns) if is_varied else None
        return self.worst_return - baseline.worst_return, interval

    def share_won(self, baseline: "Evaluation") -> float:
        """Returns the share of episodes in which the return was higher than a baseline's."""
        return statistics.fmean(ours > theirs for ours, theirs in zip(self.returns, baseline.returns, strict=True))

    def __repr__(self) -> str:
        baseline = f", baseline {self.baseline.mean_return:.6g}" if self.baseline else ""
        return f"<relive.Evaluation of {len(self.returns)} episodes: mean return {self.mean_return:.6g}{baseline}>"

    def _repr_html_(self) -> str:
        players = [("policy", self), *((f"baseline {name}", one) for name, one in self.baselines.items())]
        rows = [
            ["", "mean return", "worst 5%", "lowest", "highest", "mean length", "success rate", "policy minus baseline"]
        ]
        series = []
        for style, (name, one) in enumerate(players):
            rows.append(
                [
                    name,
                    with_interval(one.mean_return, one.interval),
                    number(one.worst_return),
                    number(min(one.returns)),
                    number(max(one.returns)),
                    number(statistics.fmean(one.lengths)),
                    UNKNOWN if one.success_rate is None else f"{one.success_rate:.1%}",
                    UNKNOWN if one is self else with_interval(*self.compare(one)),
                ]
            )
            percentiles = np.linspace(0, 100, min(len(one.returns), _MAX_CHART_POINTS))
            series.append(Series(name, percentiles, np.percentile(one.returns, percentiles), style=style))
        notes = ["Brackets hold 95% intervals." if self.interval else "One distinct episode gives no interval."]
        notes += map(limit_words, self.limits)
        if any(one.capped for _, one in players):
            notes.append(f"Some episodes were cut off, so every return is of the first {self.max_steps:,} steps.")
        chart = Chart("Episodes from worst to best", "percentile", series)
        return Summary(
            f"Evaluation on {counted(len(self.returns), 'episode')}",
            "" if self.step is None else f"The policy from step {self.step:,}",
            table=without_empty_columns(rows),
            table_styles=range(len(players)),
            notes=notes,
            sections=[Section("returns", "Return", caption="", charts=[chart])],
        ).html()
