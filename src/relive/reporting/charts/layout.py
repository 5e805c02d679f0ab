"""Where a chart's ticks and points fall in an SVG image. templates/charts.html draws them."""

from dataclasses import dataclass

import numpy as np

from relive.reporting.charts.chart import Axis, Chart, Series
from relive.reporting.csv_logs import Numbers

_TOP_MARGIN = 8
_RIGHT_MARGIN = 14
_BOTTOM_MARGIN = 38
_DIGIT_WIDTH = 7
_SHORT = 180  # a chart of less height has fewer ticks


@dataclass(frozen=True)
class Curve:
    """A series in pixels. Each point is "x y", as a path takes it."""

    series: Series
    points: list[str]
    band: list[str]  # the outline of its confidence band, if it has one


@dataclass(frozen=True)
class ChartLayout:
    """The plotting area's edges, the ticks as (position, label), and the curves, all in pixels from the top left."""

    left: int
    right: int
    bottom: int
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    curves: list[Curve]


def layout_chart(chart: Chart, width: int, height: int) -> ChartLayout:
    """Returns the chart's layout in an image of this size."""
    x_axis, y_axis = chart.axes() if height >= _SHORT else chart.axes(rows=5)
    left = 10 + _DIGIT_WIDTH * max(4, *map(len, y_axis.ticks.values()))
    right = width - _RIGHT_MARGIN
    bottom = height - _BOTTOM_MARGIN
    x_range = (left, right)
    y_range = (bottom, _TOP_MARGIN)

    def points(x: Numbers, y: Numbers) -> list[str]:
        return list(map("{} {}".format, _pixels(x, x_axis, x_range), _pixels(y, y_axis, y_range)))

    curves = []
    for series in chart.series:
        band = points(series.x, series.band[0]) + points(series.x, series.band[1])[::-1] if series.band else []
        curves.append(Curve(series, points(series.x, series.y), band))
    return ChartLayout(
        left=left,
        right=right,
        bottom=bottom,
        x_ticks=_ticks(x_axis, x_range),
        y_ticks=_ticks(y_axis, y_range),
        curves=curves,
    )


def _ticks(axis: Axis, pixel_range: tuple[int, int]) -> list[tuple[float, str]]:
    return list(zip(_pixels(np.array([*axis.ticks]), axis, pixel_range), axis.ticks.values(), strict=True))


def _pixels(values: Numbers, axis: Axis, pixel_range: tuple[int, int]) -> list[float]:
    start, end = pixel_range
    pixels: list[float] = (start + (values - axis.low) / (axis.high - axis.low) * (end - start)).round(1).tolist()
    return pixels
