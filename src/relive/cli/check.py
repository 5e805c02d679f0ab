"""`relive check`."""

import argparse
import dataclasses
import textwrap
from typing import Any

from relive.cli.output import Output
from relive.cli.train import ENV_HELP, add_set_flag, given_settings


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("check", help="play an environment briefly, and list what would hurt learning")
    parser.add_argument("env", nargs="?", metavar="ENV", help=ENV_HELP)
    parser.add_argument("--seed", metavar="N", help="chooses the episodes and actions (default: 0)")
    parser.add_argument("--config", metavar="FILE.toml", help="a training's settings, which may name the environment")
    add_set_flag(parser, "change the environment, as in --set env_kwargs.year=2023")
    parser.set_defaults(command=_check)


def _check(arguments: argparse.Namespace, output: Output) -> int:
    from relive.api.check import check

    checkup = check(arguments.config, given_settings(arguments))
    output.data, lines = dataclasses.asdict(checkup), output.lines
    for title, space in (("Observations", checkup.observation_space), ("Actions", checkup.action_space)):
        if space:
            lines.append(f"{title}: {textwrap.shorten(space, 200, placeholder=' ...')}")
    lines += [f"Image: {image}." for image in checkup.images]
    if checkup.action_masks:
        lines.append(f"Action masks: from {checkup.action_masks}. Only legal actions were played.")
    lines.append(f"Agent: {checkup.agent or 'none, as it stands'}")
    if checkup.step_seconds is not None:
        pace = f"{1000 * checkup.step_seconds:.2g} ms a step"
        lines.append(f"Played {checkup.steps:,} random steps, at {pace}. Episodes ended: {checkup.episodes:,}.")

    count = len(checkup.problems)
    lines += ["", f"Found {count} problem{'s' * (count > 1)}:" if count else "No problems found."]
    for number, problem in enumerate(checkup.problems, 1):
        lines += [f"{number}. {problem.message}", f"   Remedy: {problem.remedy}"]
    lines += [f"Note: {note}" for note in checkup.notes]
    return 1 if count else 0
