"""What a chart shows, apart from how it is drawn, so that the page and the PNG files agree."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from relive.reporting.csv_logs import Numbers

# Each reads on white and on near-black. Further series repeat them with dashes.
COLOURS = ("#2f7ed8", "#e8790c", "#1a9e74", "#d6453f", "#9467d6", "#b39200", "#d860a8", "#17a2b8", "#9c6b4e", "#7f8a99")
DASHES: tuple[tuple[int, ...], ...] = ((), (4, 2), (1, 2), (6, 2, 1, 2))

_FEW_POINTS = 30


@dataclass(frozen=True)
class Series:
    """One curve or cloud of points, with an optional confidence band. `x` and `y` are [points]."""

    label: str
    x: Numbers
    y: Numbers
    style: int = 0  # picks the colour and dashes
    kind: Literal["line", "dots", "rule"] = "line"
    band: tuple[Numbers, Numbers] | None = None

    @property
    def colour(self) -> str:
        """Its colour, as #rrggbb."""
        return COLOURS[-1 if self.kind == "rule" else self.style % len(COLOURS)]

    @property
    def dashes(self) -> tuple[int, ...]:
        """The lengths of its dashes and gaps; empty for a solid line."""
        return DASHES[1 if self.kind == "rule" else self.style // len(COLOURS) % len(DASHES)]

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

    def axes(self) -> tuple[Axis, Axis]:
        """Returns the x and y axes, which span all the series."""
        values = np.concatenate([part for series in self.series for part in (series.y, *(series.band or ()))])
        low = float(values.min())
        high = float(values.max())
        padding = 0.05 * (high - low) if high - low > 1e-6 * abs(high) else 0.1 * abs(high) or 1
        end = max(float(series.x.max()) for series in self.series) or 1
        return _axis(0, 1.01 * end), _axis(low - padding, high + padding)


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
        return list({series.label: series for chart in self.charts for series in chart.series if series.label}.values())


def _axis(low: float, high: float) -> Axis:
    rough = (high - low) / 7
    power = 10.0 ** math.floor(math.log10(rough))
    gap = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    ticks = [index * gap for index in range(math.ceil(low / gap), math.floor(high / gap) + 1)]
    return Axis(low, high, {tick: _tick_text(tick, max(-low, high)) for tick in ticks})


def _tick_text(value: float, largest: float) -> str:
    for suffix, size, start in (("M", 1e6, 1e6), ("k", 1e3, 1e4)):
        if value and start <= largest < 1e10:
            return f"{value / size:.7g}{suffix}"
    return f"{value:.7g}"
