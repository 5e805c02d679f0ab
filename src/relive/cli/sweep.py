"""`relive sweep`."""

import argparse
import sys
from collections import Counter
from typing import TYPE_CHECKING, Any

from relive.cli.output import Output
from relive.cli.report import report_data, report_lines
from relive.cli.train import add_training_flags, given_settings
from relive.core.errors import ReliveError
from relive.settings.convert import Mismatch, convert

if TYPE_CHECKING:
    from relive.experiments.sweep.run import SweepResult

_DESCRIPTION = """\
Trains each combination of settings with each seed, on all allotted cores, and writes one report.
--seed is the first seed, --out the sweep's folder, and --max-minutes bounds the whole sweep.
The same command again resumes the sweep. `relive settings` lists the settings."""


def add_commands(commands: Any) -> None:
    """Adds `relive sweep`."""
    sweep = commands.add_parser("sweep", help="train over seeds and a grid of settings", description=_DESCRIPTION)
    sweep.add_argument("--seeds", default="3", metavar="N", help="runs of each combination (default: 3)")
    sweep.add_argument(
        "--over",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="values to try, as in gamma=0.9,0.99 or 'hidden=[64,64],[128]'; repeat for a grid",
    )
    sweep.add_argument("--jobs", metavar="N", help="runs at a time (default: one for each allotted core)")
    add_training_flags(sweep)
    sweep.add_argument("--resume", action="store_true", help="as for train; a sweep resumes without it too")
    sweep.set_defaults(command=_sweep)


def count(flag: str, text: str) -> int:
    """Returns a flag's value as a whole number of at least 1."""
    try:
        number: int = convert(text, int)
    except Mismatch:
        number = 0
    if number < 1:
        raise ReliveError(f"{flag} must be a whole number of at least 1, not {text!r}.")
    return number


def _sweep(arguments: argparse.Namespace, output: Output) -> int:
    from relive.experiments.sweep.run import sweep

    result = sweep(
        given_settings(arguments),
        arguments.over,
        count("--seeds", arguments.seeds),
        config=arguments.config,
        jobs=None if arguments.jobs is None else count("--jobs", arguments.jobs),
        notify=lambda line: print(line, file=sys.stderr, flush=True),
    )
    runs = [
        {
            "run": result.folder.run(name).given_path,
            "settings": settings,
            "status": result.statuses[name],
            "skipped": name in result.skipped,
            "error": result.failures.get(name),
            "log": result.folder.log(name),
        }
        for name, settings in result.plan.runs.items()
    ]
    no_report: dict[str, Any] = dict(report=None, pictures=[], groups=[], warnings=[], notes=[])
    output.data = {"sweep": result.folder.given_path, "stopped": result.stopped, "runs": runs}
    output.data |= report_data(result.report) if result.report else no_report
    output.lines = (report_lines(result.report) if result.report else []) + _closing_lines(result)
    return 128 + result.signal if result.signal else 1 if result.failures else 0


def _closing_lines(result: "SweepResult") -> list[str]:
    counts = Counter(result.statuses.values())
    lines = [f"{name} failed: {cause} (see {result.folder.log(name)})" for name, cause in result.failures.items()]
    others = "".join(f", {counts[status]:,} {status}" for status in ("failed", "unfinished") if counts[status])
    lines.append(f"Runs: {counts['finished']:,} of {len(result.statuses):,} finished{others}.")
    if result.stopped != "done":
        why = " at --max-minutes" if result.stopped == "max_minutes" else ""
        lines.append(f"Stopped and saved{why}. To resume {result.folder.given_path}, run the same command again.")
    elif result.failures:
        lines.append("The same command again retries those that failed.")
    return lines
