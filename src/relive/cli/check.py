"""`relive check`: finds faults in an environment."""

import argparse
import dataclasses
from typing import Any

from relive.cli.output import Output
from relive.cli.train import ENV_HELP, add_set_flag, given_settings


def add_commands(commands: Any) -> None:
    """Adds the command and its flags to the parser."""
    parser = commands.add_parser("check", help="play an environment briefly, and list what would hurt learning")
    parser.add_argument("env", nargs="?", metavar="ENV", help=ENV_HELP)
    parser.add_argument("--data", metavar="LOG", help="show how this log is understood, without training")
    parser.add_argument("--seed", metavar="N", help="chooses the episodes and actions (default: 0)")
    parser.add_argument("--config", metavar="FILE.toml", help="a training's settings, which may name the environment")
    add_set_flag(parser, "change the environment, as in --set env_kwargs.year=2023")
    parser.set_defaults(command=_check)


def _check(arguments: argparse.Namespace, output: Output) -> int:
    from relive.api.check import check

    result = check(config=arguments.config, **given_settings(arguments))
    output.data = dataclasses.asdict(result)
    output.lines = [str(result)]
    return 0 if result.ok else 1
