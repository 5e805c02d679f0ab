"""`relive tune`."""

import argparse
import dataclasses
import sys
from collections import Counter
from typing import TYPE_CHECKING, Any

from relive.cli.output import Output
from relive.cli.sweep import count
from relive.cli.train import add_training_flags, given_settings

if TYPE_CHECKING:
    from relive.experiments.tune.search import TuneResult

_FEWEST_TO_CONFIRM = 3  # by luck alone, three runs all beat three others one time in twenty
_DESCRIPTION = """\
Searches for better settings with Optuna, and stops the trials that fall behind. It then tries the winner
against the settings as given, on fresh seeds, writes the better to best.toml, and measures it on more.
--steps is each trial's length (default: 30,000), --out the search's folder, and --max-minutes bounds the whole.
The same command again resumes it, and a higher --trials extends it."""


def add_commands(commands: Any) -> None:
    """Adds `relive tune`."""
    tune = commands.add_parser("tune", help="search for better hyperparameters", description=_DESCRIPTION)
    tune.add_argument("--trials", default="20", metavar="N", help="how many settings to try in all (default: 20)")
    tune.add_argument(
        "--over",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="choices, or a range such as tau=0.001..0.1; repeat for more (default: the usual settings)",
    )
    tune.add_argument("--seeds", default="3", metavar="N", help="fresh seeds for the winner (default: 3)")
    tune.add_argument("--jobs", metavar="N", help="runs at a time (default: one for each allotted core)")
    add_training_flags(tune)
    tune.add_argument("--resume", action="store_true", help="as for train; a search resumes without it too")
    tune.set_defaults(command=_tune)


def _tune(arguments: argparse.Namespace, output: Output) -> int:
    from relive.experiments.tune.run import tune

    result = tune(
        given_settings(arguments),
        arguments.over,
        count("--trials", arguments.trials),
        count("--seeds", arguments.seeds),
        config=arguments.config,
        jobs=None if arguments.jobs is None else count("--jobs", arguments.jobs),
        notify=lambda line: print(line, file=sys.stderr, flush=True),
    )
    output.data = {name: value for name, value in dataclasses.asdict(result).items() if name != "signal"}
    statuses = Counter(trial.status for trial in result.trials)
    output.lines = [f"Trials: {', '.join(f'{total:,} {status}' for status, total in statuses.items()) or 'none'}."]
    output.lines += _verdict(result) if result.config else _stop_lines(result)
    return 0 if result.config else 128 + result.signal if result.signal else int(result.stopped == "failed")


def _verdict(result: "TuneResult") -> list[str]:
    from relive.core.run_dir import RunFolder
    from relive.experiments.tune.search import described
    from relive.reporting.statistics import estimate

    assert result.start and result.winner and result.measured and result.config
    lines = ["Compared on fresh seeds:" if result.winner.trial else "On fresh seeds:"]
    for one in {0: result.start, result.winner.trial: result.winner}.values():
        lines.append(f"  Trial {one.trial}, {described(result.trials[one.trial])}")
        lines.append(f"    score {estimate(one.scores)}, final return {estimate(one.returns)}")
    if not result.chosen:
        cause = "The winner did not beat them again" if result.winner.trial else "No trial beat them"
        lines.append(f"Keeping the settings as given. {cause}.")
    elif len(result.winner.scores) < _FEWEST_TO_CONFIRM:
        lines.append(f"Trial {result.chosen} did better again, but that may be luck. Give --seeds 3 or more to tell.")
    elif min(result.winner.scores) > max(result.start.scores):
        lines.append(f"Trial {result.chosen} is confirmed: each of its runs beat each of the others.")
    else:
        lines.append(
            f"Trial {result.chosen} did better on average, but the runs overlap. More --seeds would settle it."
        )
    if result.winner.trial:
        returns = estimate(result.measured.returns)
        lines.append(f"Expect a final return of {returns}, from seeds that took no part in that choice.")
    lines.append(f"The report is {result.report}")
    return [*lines, f"Train with: relive train --config {RunFolder(result.config).quoted}"]


def _stop_lines(result: "TuneResult") -> list[str]:
    if result.stopped == "failed":
        return [f"No settings ran to their end. See {result.folder / 'runs' / 'logs'}, and then run the command again."]
    why = " at --max-minutes" if result.stopped == "max_minutes" else ""
    return [f"Stopped and saved{why}. To resume {result.folder}, run the same command again."]
