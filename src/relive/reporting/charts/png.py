"""Draws a section's charts as one PNG file. Importing this loads matplotlib, which takes seconds."""

import io
import math
import textwrap
import warnings

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from relive.reporting.charts.chart import Chart, Section, Series

_WIDTH_INCHES = 11
_DPI = 130
_LEGEND_CHARACTERS = 130
STYLE = {
    "text.parse_math": False,  # a $ in a user's name is a dollar sign
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": "#9aa3af",
    "axes.labelcolor": "#566070",
    "axes.axisbelow": True,
    "xtick.color": "#566070",
    "ytick.color": "#566070",
    "ytick.left": False,
    "grid.color": "#e6e9ee",
}


def section_png(section: Section, title: str) -> bytes:
    """Returns the section as a PNG file's bytes, headed by the report's `title`."""
    columns = min(section.columns, len(section.charts))
    rows = math.ceil(len(section.charts) / columns)
    labels = [textwrap.fill(series.label, _LEGEND_CHARACTERS) for series in section.legend]
    legend_columns = max(1, min(5, _LEGEND_CHARACTERS // (8 + max(map(len, labels), default=0))))
    legend_rows = math.ceil(sum(label.count("\n") + 1 for label in labels) / legend_columns)
    height = 0.8 + rows * (3.3 if section.columns == 2 else 2.4) + 0.22 * legend_rows

    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the picture shows a box, and the page the name
        figure = Figure(figsize=(_WIDTH_INCHES, height), layout=ConstrainedLayoutEngine(h_pad=0.1, w_pad=0.12))
        figure.suptitle(textwrap.fill(f"{title}: {section.title}", 100), x=0.01, ha="left", size=12, weight="bold")
        for index, chart in enumerate(section.charts):
            _draw(figure.add_subplot(rows, columns, index + 1), chart)
        if labels:
            handles = [_line(series) for series in section.legend]
            legend = figure.legend(
                handles, ["-"] * len(labels), loc="outside lower center", ncols=legend_columns, frameon=False
            )
            for text, label in zip(legend.get_texts(), labels, strict=True):
                text.set_text(label)  # given to legend(), one that starts with _ would be dropped
        content = io.BytesIO()
        figure.savefig(content, format="png", dpi=_DPI)
    return content.getvalue()


def _draw(axes: Axes, chart: Chart) -> None:
    for series in chart.series:
        if series.band:
            width = 6 if len(series.x) == 1 else 0
            axes.fill_between(series.x, *series.band, color=series.colour, alpha=0.16, linewidth=width)
        axes.add_line(_line(series))
    x_axis, y_axis = chart.axes()
    axes.set_xticks(list(x_axis.ticks), list(x_axis.ticks.values()))
    axes.set_yticks(list(y_axis.ticks), list(y_axis.ticks.values()))
    axes.set(xlim=(x_axis.low, x_axis.high), ylim=(y_axis.low, y_axis.high), xlabel=chart.x_label)
    axes.set_title(chart.title, loc="left", size=10)
    axes.grid(axis="y")


def _line(series: Series) -> Line2D:
    return Line2D(
        series.x,
        series.y,
        color=series.colour,
        alpha=series.opacity,
        linewidth=1 if series.kind == "rule" else 1.6,
        linestyle="none" if series.kind == "dots" else (0, series.dashes) if series.dashes else "-",
        marker="o" if series.kind == "dots" or series.has_markers else "none",
        markersize=3 if series.kind == "dots" else 4,
        markeredgewidth=0,
    )
