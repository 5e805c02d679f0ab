"""`relive record`: writes a policy's episodes as an offline dataset."""

import argparse
import dataclasses
from typing import Any

from relive.cli.evaluate import add_playing_arguments, env_and_settings
from relive.cli.output import Output


def add_commands(commands: Any) -> None:
    """Adds the command and its flags to the parser."""
    parser = commands.add_parser("record", help="write a policy's play as a Minari data set")
    add_playing_arguments(parser, None)
    parser.add_argument("--steps", metavar="N", required=True, help="how many to record")
    parser.add_argument("--out", metavar="PATH", required=True, help="the new folder to write")
    parser.add_argument("--epsilon", metavar="P", help="the probability of a random action (default: 0)")
    parser.add_argument(
        "--noise", metavar="SIGMA", help="the standard deviation of action noise, for actions in -1 to 1"
    )
    parser.add_argument("--explore", action="store_true", help="explore as at the end of training, instead")
    parser.set_defaults(command=_record)


def _record(arguments: argparse.Namespace, output: Output) -> None:
    from relive.core.run_dir import RunFolder
    from relive.evaluation.record import RecordingSettings, write_recording
    from relive.reporting.formatting import counted

    env, given = env_and_settings(arguments)
    options = RecordingSettings(**{name: getattr(arguments, name) for name in RecordingSettings.describe()})
    recording = write_recording(arguments.run, env, options, which=arguments.which, out=arguments.out, given=given)
    output.data = dataclasses.asdict(recording)
    output.lines = [
        f"Recorded {counted(recording.steps, 'step')} in {counted(recording.episodes, 'episode')}, "
        f"with a mean return of {recording.mean_return:.4g}.",
        f"Learn from them with: relive train --data {RunFolder(recording.path).quoted}",
    ]
