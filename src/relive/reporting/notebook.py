"""Results as a notebook shows them."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from relive.core.errors import ReliveError
from relive.core.run_dir import RunFolder
from relive.reporting.charts.chart import Section
from relive.reporting.charts.curves import score_sections
from relive.reporting.contents import Alert, Card, Contents, finding_alerts, runs_subtitle
from relive.reporting.diagnosis import diagnose
from relive.reporting.formatting import Rows
from relive.reporting.load_runs import read_record
from relive.reporting.render import render


@dataclass(frozen=True)
class Summary:
    """What a cell's output holds, from top to bottom. An empty part is left out."""

    title: str
    subtitle: str = ""
    headline: Sequence[Card] = ()
    table: Rows | None = None
    table_styles: Sequence[int] | None = None  # for each row but the headings, the style of its series
    alerts: Sequence[Alert] = ()
    no_alerts_text: str = ""
    notes: Sequence[str] = ()
    sections: Sequence[Section] = ()

    def html(self) -> str:
        """Returns an HTML fragment whose styles apply to nothing outside it."""
        return render("notebook.html", summary=self)


def run_summary(folder: RunFolder, steps: int, headline: Sequence[Card]) -> Summary:
    """Returns a run's learning curves and warnings up to `steps`, even if it has been resumed since."""
    summary = Summary(str(folder.given_path), headline=headline)
    try:
        record = read_record(folder).until(steps)
    except ReliveError as error:  # showing a result must not fail because its folder is gone
        return dataclasses.replace(summary, notes=[f"There is no learning curve to show. {error}"])
    return dataclasses.replace(
        summary,
        subtitle=runs_subtitle([record]),
        alerts=finding_alerts([(record, finding) for finding in diagnose(record)], with_names=False),
        sections=score_sections(record),
    )


def report_summary(contents: Contents, last_note: str) -> Summary:
    """Returns the top of a report's page: its scores, its warnings and its first charts."""
    summary = Summary(
        contents.title,
        contents.subtitle,
        alerts=contents.alerts(),
        no_alerts_text=contents.no_alerts_text,
        notes=[*contents.notes, last_note],
        sections=contents.sections[:1],
    )
    if contents.is_single_run:
        return dataclasses.replace(summary, headline=contents.headline())
    return dataclasses.replace(
        summary,
        table=contents.group_table(),
        table_styles=range(len(contents.groups)),
        notes=[contents.table_caption, *summary.notes],
    )
