"""`relive report`: charts a run, or compares several."""

import argparse
from typing import TYPE_CHECKING, Any

from relive.cli.output import Output

if TYPE_CHECKING:
    from relive.reporting.write import Report


def add_commands(commands: Any) -> None:
    """Adds the command and its flags to the parser."""
    parser = commands.add_parser("report", help="chart a run or compare several, and say what looks wrong")
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run's folder, a sweep's, or a folder of runs")
    parser.add_argument(
        "--out",
        metavar="FILE.html",
        help="the page, with PNG files beside it (default: report.html in RUN, or here if there are several)",
    )
    parser.set_defaults(command=_report)


def _report(arguments: argparse.Namespace, output: Output) -> None:
    from relive.api.report import report

    result = report(arguments.runs, out=arguments.out)
    output.data = {"runs": result.runs} | report_data(result)
    output.lines = report_lines(result)
    output.lines += [f"{name} failed: {cause}" for name, cause in result.failures.items()]


def report_data(report: "Report") -> dict[str, Any]:
    """Returns what --json says of a report."""
    return {
        "report": report.page,
        "pictures": report.pictures,
        "groups": report.groups,
        "warnings": report.warnings,
        "notes": report.notes,
    }


def report_lines(report: "Report") -> list[str]:
    """Returns what a command prints of a report: its table, its warnings and where it is."""
    return str(report).split("\n")
