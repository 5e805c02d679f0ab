"""Plots a dynamics model's predictions against the real values."""

import io
from typing import NamedTuple

from relive.core.types import Array
from relive.reporting.charts.chart import COLOURS
from relive.reporting.formatting import counted


class PredictionPlot(NamedTuple):
    """One scatter plot. `real` and `predicted` are [transitions]."""

    title: str
    steps: int  # ahead
    real: Array
    predicted: Array


def predictions_png(plots: list[PredictionPlot], title: str) -> bytes:
    """Returns the plots as a PNG file's bytes, with a row for each number of steps ahead."""
    import matplotlib.style
    from matplotlib.figure import Figure

    from relive.reporting.charts.png import STYLE

    rows = [[one for one in plots if one.steps == steps] for steps in dict.fromkeys(one.steps for one in plots)]
    columns = max(map(len, rows))
    with matplotlib.style.context(["default", STYLE]):
        figure = Figure(figsize=(max(6, 2.5 * columns), 0.5 + 2.7 * len(rows)), layout="constrained")
        figure.suptitle(
            f"{title}: predicted against real, on held-out steps", x=0.01, ha="left", size=12, weight="bold"
        )
        for row_index, row in enumerate(rows):
            for column, one in enumerate(row):
                axes = figure.add_subplot(len(rows), columns, row_index * columns + column + 1)
                axes.axline((one.real[0], one.real[0]), slope=1, color=COLOURS[-1], linewidth=0.8)
                axes.plot(one.real, one.predicted, ".", color=COLOURS[row_index], markersize=2.5, alpha=0.5)
                axes.set_title(one.title, loc="left", size=9.5)
                axes.set_xlabel("real")
                axes.set_ylabel("" if column else f"predicted, {counted(one.steps, 'step')} ahead")
                axes.locator_params(nbins=4)
        content = io.BytesIO()
        figure.savefig(content, format="png", dpi=110)
    return content.getvalue()
