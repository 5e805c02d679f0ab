"""What a chart shows, apart from how it is drawn, so that the page and the PNG files agree."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from relive.reporting.csv_logs import Numbers

# Each reads on white and on near-black. Further series repeat them with dashes.
COLOURS = ("#2f7ed8", "#e8790c", "#1a9e74", "#d6453f", "#9467d6", "#b39200", "#d860a8", "#17a2b8", "#9c6b4e", "#7f8a99")
DASHES: tuple[tuple[int, ...], ...] = ((), (4, 2), (1, 2), (6, 2, 1, 2))

_FEW_POINTS = 30
_TICKS = 7
_LONGEST_TICK = 12  # characters


@dataclass(frozen=True)
class Series:
    """One curve or cloud of points, with an optional confidence band. `x` and `y` are [points]."""

    label: str
    x: Numbers
    y: Numbers
    style: int = 0  # picks the colour and dashes
    kind: Literal["line", "dots", "rule", "reference"] = "line"  # the last two are dashed, and a rule is grey
    band: tuple[Numbers, Numbers] | None = None

    @property
    def colour(self) -> str:
        """Its colour, as #rrggbb."""
        return COLOURS[-1 if self.kind == "rule" else self.style % len(COLOURS)]

    @property
    def dashes(self) -> tuple[int, ...]:
        """The lengths of its dashes and gaps; empty for a solid line."""
        return DASHES[1 if self.kind in ("rule", "reference") else self.style // len(COLOURS) % len(DASHES)]

    @property
    def has_markers(self) -> bool:
        """Whether its points are marked too, as a line through very few would hardly show."""
        return self.kind == "line" and len(self.x) <= _FEW_POINTS

    @property
    def opacity(self) -> float:
        """How solid it is drawn. Dots are fainter the more there are."""
        return 1 if self.kind != "dots" else 0.5 if len(self.x) < 300 else 0.25


@dataclass(frozen=True)
class Axis:
    """An axis's range, and the label of each tick by its value."""

    low: float
    high: float
    ticks: dict[float, str]


@dataclass(frozen=True)
class Chart:
    """One plot. Its series are not empty, and hold finite numbers only."""

    title: str
    x_label: str
    series: list[Series]
    starts_at_zero: bool = True  # its x axis does
    x_ticks: dict[float, str] | None = None  # for categories, each one's label by its value
    y_ticks: dict[float, str] | None = None

    def axes(self, rows: int = _TICKS) -> tuple[Axis, Axis]:
        """Returns the x and y axes, which span all the series with at most about `rows` ticks on y."""
        values = np.concatenate([part for series in self.series for part in (series.y, *(series.band or ()))])
        x = np.concatenate([series.x for series in self.series])
        y_axis = _around(values, self.y_ticks, rows)
        if self.starts_at_zero:
            return _axis(0, 1.01 * (float(x.max()) or 1), _TICKS), y_axis
        return _around(x, self.x_ticks, _TICKS), y_axis


@dataclass(frozen=True)
class Section:
    """Charts under one heading and one legend. It is also one PNG file, named by `key`."""

    key: str
    title: str
    caption: str
    charts: list[Chart]
    columns: int = 2

    @property
    def legend(self) -> list[Series]:
        """One series for each distinct label."""
        return legend_of(self.charts)


def legend_of(charts: Sequence[Chart]) -> list[Series]:
    """Returns one series for each distinct label."""
    return list({series.label: series for chart in charts for series in chart.series if series.label}.values())


def _around(values: Numbers, labels: dict[float, str] | None, ticks: int) -> Axis:
    if labels:
        short = {
            value: text if len(text) <= _LONGEST_TICK else f"{text[: _LONGEST_TICK - 1]}…"
            for value, text in labels.items()
        }
        return Axis(min(labels) - 0.4, max(labels) + 0.4, short)
    low = float(values.min())
    high = float(values.max())
    padding = 0.05 * (high - low) if high - low > 1e-6 * abs(high) else 0.1 * abs(high) or 1
    return _axis(low - padding, high + padding, ticks)


def _axis(low: float, high: float, most_ticks: int) -> Axis:
    rough = (high - low) / most_ticks
    power = 10.0 ** math.floor(math.log10(rough))
    gap = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    ticks = [index * gap for index in range(math.ceil(low / gap), math.floor(high / gap) + 1)]
    return Axis(low, high, {tick: _tick_text(tick, max(-low, high)) for tick in ticks})


def _tick_text(value: float, largest: float) -> str:
    for suffix, size, start in (("M", 1e6, 1e6), ("k", 1e3, 1e4)):
        if value and start <= largest < 1e10:
            return f"{value / size:.7g}{suffix}"
    return f"{value:.7g}"
