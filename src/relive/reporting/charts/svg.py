"""Draws a chart as inline SVG. The page's style sheet colours the axes, so they follow light and dark."""

from html import escape

import numpy as np

from relive.reporting.charts.chart import Axis, Chart, Series
from relive.reporting.csv_logs import Numbers

_TOP, _RIGHT, _BOTTOM = 8, 14, 38
_DIGIT_WIDTH = 7


def chart_svg(chart: Chart, width: int, height: int) -> str:
    x_axis, y_axis = chart.axes()
    left = 10 + _DIGIT_WIDTH * max(4, *map(len, y_axis.ticks.values()))
    right, bottom = width - _RIGHT, height - _BOTTOM

    def points(x: Numbers, y: Numbers) -> list[str]:
        across, down = _scaled(x, x_axis, left, right), _scaled(y, y_axis, bottom, _TOP)
        return list(map("{:.1f} {:.1f}".format, across, down))

    parts = []
    for y, text in zip(_scaled(np.array([*y_axis.ticks]), y_axis, bottom, _TOP), y_axis.ticks.values(), strict=True):
        parts.append(f'<path class="grid" d="M{left} {y:.1f}H{right}"/>')
        parts.append(f'<text x="{left - 7}" y="{y + 4:.1f}" text-anchor="end">{text}</text>')
    for x, text in zip(_scaled(np.array([*x_axis.ticks]), x_axis, left, right), x_axis.ticks.values(), strict=True):
        parts.append(f'<path class="axis" d="M{x:.1f} {bottom}v4"/>')
        parts.append(f'<text x="{x:.1f}" y="{bottom + 17}" text-anchor="middle">{text}</text>')
    parts.append(f'<path class="axis" d="M{left} {bottom}H{right}"/>')
    parts.append(f'<text x="{(left + right) / 2}" y="{height - 4}" text-anchor="middle">{escape(chart.x_label)}</text>')
    for series in chart.series:  # bands first, so that none covers a line
        if series.band:
            outline = points(series.x, series.band[0]) + points(series.x, series.band[1])[::-1]
            stroke = f' stroke="{series.colour}" stroke-width="8"' if len(series.x) == 1 else ""
            parts.append(f'<path class="band" fill="{series.colour}"{stroke} d="M{"L".join(outline)}"/>')
    parts += [_marks(series, points(series.x, series.y)) for series in chart.series]
    return f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{escape(chart.title)}">{"".join(parts)}</svg>'


def legend_svg(series: Series) -> str:
    points = ["4 6", "12 6", "20 6"] if series.kind == "dots" else ["2 6", "22 6"]
    return f'<svg viewBox="0 0 24 12" aria-hidden="true">{_marks(series, points, is_legend=True)}</svg>'


def _marks(series: Series, points: list[str], is_legend: bool = False) -> str:
    parts = [f"<title>{escape(series.label)}</title>"] if series.label and not is_legend else []
    if series.kind != "dots":
        dashes = f' stroke-dasharray="{" ".join(str(2 * dash) for dash in series.dashes)}"' if series.dashes else ""
        parts.append(f'<path class="{series.kind}"{dashes} d="M{"L".join(points)}"/>')
    if series.kind == "dots" or (series.has_markers and not is_legend):
        # A stroke of no length with round ends is a dot, and far shorter to write than a circle.
        kind = "dots" if series.kind == "dots" else "markers"
        parts.append(f'<path class="{kind}" opacity="{series.opacity}" d="M{"h0M".join(points)}h0"/>')
    return f'<g stroke="{series.colour}">{"".join(parts)}</g>'


def _scaled(values: Numbers, axis: Axis, start: float, end: float) -> list[float]:
    scaled: list[float] = (start + (values - axis.low) / (axis.high - axis.low) * (end - start)).tolist()
    return scaled
