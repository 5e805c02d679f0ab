"""`relive report`."""

import argparse
import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from relive.cli.output import Output

if TYPE_CHECKING:
    from relive.reporting.write import Report


def add_commands(commands: Any) -> None:
    report = commands.add_parser("report", help="chart a run or compare several, and say what looks wrong")
    report.add_argument("runs", nargs="+", metavar="RUN", help="a run's folder, a sweep's, or a folder of runs")
    report.add_argument(
        "--out",
        metavar="FILE.html",
        help="the page, with PNG files beside it (default: report.html in RUN, or here if there are several)",
    )
    report.set_defaults(command=_report)


def _report(arguments: argparse.Namespace, output: Output) -> None:
    from relive.reporting.write import write_report

    report = write_report(arguments.runs, arguments.out)
    output.data = {"runs": [record.folder.shown for record in report.contents.records]} | report_data(report)
    output.lines = report_lines(report)
    output.lines += [f"{name} failed: {cause}" for name, cause in report.contents.failures.items()]


def report_data(report: "Report") -> dict[str, Any]:
    from relive.reporting.charts.curves import all_scores

    contents = report.contents
    scores = all_scores(contents.groups)
    groups = [
        {
            "label": group.label,
            "settings": group.settings,
            "runs": [record.folder.shown for record in group.records],
            "validation": {score: asdict(group.validated(score)) for score in scores},
            "training": {score: asdict(group.final(score)) for score in scores},
        }
        for group in contents.groups
    ]
    warnings = [
        {"run": record.folder.shown, "kind": finding.kind, "message": str(finding)}
        for record, finding in contents.findings
    ]
    return dict(report=report.page, pictures=report.pictures, groups=groups, warnings=warnings, notes=contents.notes)


def report_lines(report: "Report") -> list[str]:
    from relive.reporting.contents import table_caption

    contents, is_lone = report.contents, len(report.contents.records) == 1
    rows = contents.run_table() if is_lone else contents.group_table()
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    lines += [] if is_lone else textwrap.wrap(table_caption(contents.groups), 100)
    lines += contents.notes
    told: set[str] = set()
    for record, finding in contents.findings:  # the page has them all in full
        lines.append(f"Warning for {record.name}: {f'{finding.title}.' if finding.kind in told else finding}")
        told.add(finding.kind)
    pictures = f", with {', '.join(picture.name for picture in report.pictures)} beside it" if report.pictures else ""
    return [*lines, f"The report is {report.page}{pictures}"]
