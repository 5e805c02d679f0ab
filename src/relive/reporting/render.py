"""Renders the Jinja2 templates in templates/, which escape every value that they are given.

A new page extends base.html, and takes its parts from the macros in charts.html and components.html.
"""

import functools
from typing import TYPE_CHECKING

import numpy as np

from relive.reporting.charts.chart import Series, legend_of
from relive.reporting.charts.layout import layout_chart
from relive.reporting.formatting import setting_text

if TYPE_CHECKING:
    import jinja2


def render(template: str, /, **values: object) -> str:
    """Returns the HTML of the template with that file name."""
    html = _environment().get_template(template).render(values)
    return html.encode(errors="replace").decode()  # a path may hold bytes that are not UTF-8


@functools.cache
def _environment() -> "jinja2.Environment":
    import jinja2  # here, so that only a command that makes a page waits for it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("relive.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(layout_chart=layout_chart, legend_of=legend_of, styled_series=_styled_series)
    environment.filters.update(setting_text=setting_text)
    return environment


def _styled_series(style: int) -> Series:
    return Series("", np.empty(0), np.empty(0), style=style)
