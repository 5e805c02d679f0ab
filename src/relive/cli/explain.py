"""`relive explain`: writes one page on what a policy does."""

import argparse
from typing import Any

from relive.cli.evaluate import add_playing_arguments, env_and_settings
from relive.cli.output import Output
from relive.cli.train import add_baseline_flag, add_limit_flag


def add_commands(commands: Any) -> None:
    """Adds the command and its flags to the parser."""
    parser = commands.add_parser("explain", help="write a page on what a policy does, against a baseline")
    add_playing_arguments(parser, "100, or fewer if they are long", "play it to its end")
    add_baseline_flag(parser, "what to compare with (default: the run's)")
    add_limit_flag(parser)
    parser.add_argument("--data", metavar="LOG", help="explain it by this log (default: the run's, if it has no ENV)")
    parser.add_argument(
        "--scenario",
        metavar="NAME:KEY=VALUE,...",
        action="append",
        help="also play with these arguments for the environment, as in cold:year=2024; repeat as needed",
    )
    parser.add_argument("--out", metavar="FILE.html", help="the page (default: explain.html in the run's folder)")
    parser.set_defaults(command=_explain)


def _explain(arguments: argparse.Namespace, output: Output) -> None:
    from relive.api.explain import explain

    env, given = env_and_settings(arguments)
    names = ("data", "baseline", "out", "episodes", "seed", "which", "max_steps")
    flags = {name: getattr(arguments, name) for name in names}
    result = explain(arguments.run, env, scenarios=arguments.scenario, **flags, **given)
    output.data = result.to_dict()
    output.lines = [str(result)]
