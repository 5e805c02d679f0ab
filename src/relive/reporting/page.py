"""Lays a report out as one HTML page that has no scripts and fetches nothing. All text passes through `escape`."""

from collections.abc import Sequence
from html import escape
from importlib import resources

from relive.reporting.charts.chart import Section, Series
from relive.reporting.charts.svg import chart_svg, legend_svg
from relive.reporting.contents import Contents, Rows, table_caption
from relive.reporting.csv_logs import Columns
from relive.reporting.diagnosis import Finding
from relive.reporting.figures.load import ReportFigure
from relive.reporting.formatting import counted, setting_text
from relive.reporting.load_runs import Record

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_CHART_SIZES = {2: (520, 290), 3: (340, 200)}


def page_html(contents: Contents) -> str:
    is_lone = len(contents.records) == 1
    parts = [
        f"<header>{_tag('h1', contents.title)}{_tag('p', contents.subtitle)}</header>",
        _headline(contents) if is_lone else _comparison(contents),
        _alerts(contents),
        *map(_section, contents.sections[:1]),
        *map(_exhibit, contents.exhibits),
        *map(_section, contents.sections[1:]),
        "" if is_lone else _runs(contents),
        _settings(contents),
    ]
    style = resources.files("relive.reporting").joinpath("page.css").read_text(encoding="utf-8")
    body = "\n".join(parts)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<link rel="icon" href="data:,">
{_tag("title", f"{contents.title} · relive report")}
<style>
{style}</style>
</head>
<body><main>
{body}
</main></body>
</html>
"""


def _tag(name: str, text: str, kind: str = "") -> str:
    attribute = f' class="{kind}"' if kind else ""
    return f"<{name}{attribute}>{escape(text)}</{name}>"


def _headline(contents: Contents) -> str:
    cards = (
        f"<div>{_tag('dt', name)}{_tag('dd', value)}{_tag('dd', remark, 'remark')}</div>"
        for name, value, remark in contents.headline()
    )
    return f'<dl class="headline">{"".join(cards)}</dl>'


def _comparison(contents: Contents) -> str:
    table = _table(contents.group_table(), range(len(contents.groups)))
    return f"<section>{table}{_tag('p', table_caption(contents.groups), 'caption')}</section>"


def _runs(contents: Contents) -> str:
    styles = [style for style, group in enumerate(contents.groups) for _ in group.records]
    return f"<section><h2>Runs</h2>{_table(contents.run_table(), styles)}</section>"


def _table(rows: Rows, styles: Sequence[int]) -> str:
    """Each row starts with its group's line, as the charts draw it."""
    nothing = Columns()["step"]
    lines = [f"<tr>{''.join(_tag('th', heading) for heading in rows[0])}</tr>"]
    for (name, *cells), style in zip(rows[1:], styles, strict=True):
        swatch = legend_svg(Series("", nothing, nothing, style))
        lines.append(f"<tr><td>{swatch}{escape(name)}</td>{''.join(_tag('td', cell) for cell in cells)}</tr>")
    return f'<div class="table"><table>{"".join(lines)}</table></div>'


def _alerts(contents: Contents) -> str:
    by_kind: dict[str, list[tuple[Record, Finding]]] = {}
    for record, finding in contents.findings:
        by_kind.setdefault(finding.kind, []).append((record, finding))
    parts = []
    if contents.failures:
        causes = "".join(f"<p>{_tag('strong', name)}: {escape(cause)}</p>" for name, cause in contents.failures.items())
        parts.append(
            f'<div class="alert failure"><h3>{counted(len(contents.failures), "run")} failed</h3>{causes}</div>'
        )
    for found in by_kind.values():
        lines = [_tag("h3", found[0][1].title)]
        for record, finding in found:
            name = f"{_tag('strong', record.name)}: " if len(contents.records) > 1 else ""
            lines.append(f"<p>{name}{escape(finding.evidence)}</p>")
        lines += [_tag("p", remedy) for remedy in dict.fromkeys(finding.remedy for _, finding in found)]
        parts.append(f'<div class="alert">{"".join(lines)}</div>')
    if not parts:
        parts.append(_tag("p", "No warnings." if contents.sections else "Nothing is logged yet.", "calm"))
    return f"<section>{''.join(parts)}{''.join(_tag('p', note, 'caption') for note in contents.notes)}</section>"


def _section(section: Section) -> str:
    legend = "".join(f"<li>{legend_svg(series)}{escape(series.label)}</li>" for series in section.legend)
    figures = "\n".join(
        f"<figure>{_tag('figcaption', chart.title)}{chart_svg(chart, *_CHART_SIZES[section.columns])}</figure>"
        for chart in section.charts
    )
    legend = f'<ul class="legend">{legend}</ul>' if legend else ""
    caption = _tag("p", section.caption, "caption") if section.caption else ""
    charts = f'<div class="charts of-{section.columns}">{figures}</div>'
    return f"<section>{_tag('h2', section.title)}{legend}{charts}{caption}</section>"


def _exhibit(exhibit: ReportFigure) -> str:
    figure = f'<figure class="exhibit">{exhibit.html}</figure>'
    return f"<section>{_tag('h2', exhibit.title)}{figure}{_tag('p', exhibit.caption, 'caption')}</section>"


def _settings(contents: Contents) -> str:
    records, groups = contents.records, contents.groups
    first = records[0].settings
    shared = {name: value for name, value in first.items() if all(one.settings.get(name) == value for one in records)}
    lists = {group.label: group.settings for group in groups if len(groups) > 1}
    lists["Of this run" if len(records) == 1 else "Shared by all runs"] = shared
    parts = []
    for heading, settings in lists.items():
        items = "".join(
            f"<li>{escape(name)} = {_tag('code', setting_text(value))}</li>" for name, value in settings.items()
        )
        parts.append(f'<details>{_tag("summary", heading)}<ul class="settings">{items}</ul></details>')
    return f"<section><h2>Settings</h2>{''.join(parts)}</section>"
