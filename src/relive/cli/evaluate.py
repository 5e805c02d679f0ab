"""`relive eval`."""

import argparse
from typing import Any

from relive.cli.output import Output
from relive.cli.train import ENV_HELP, add_set_flag


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("eval", help="score a run's policy on fresh episodes")
    parser.add_argument("run", metavar="RUN", help="a run's folder, or a policy file")
    parser.add_argument("env", nargs="?", metavar="ENV", help=f"another environment: {ENV_HELP}")
    parser.add_argument("--episodes", metavar="N", default=100, help="how many to play (default: 100)")
    parser.add_argument("--seed", metavar="N", default=0, help="chooses the episodes (default: 0)")
    add_set_flag(parser, "change the environment, as in --set env_kwargs.year=2024")
    parser.set_defaults(command=_evaluate)


def _evaluate(arguments: argparse.Namespace, output: Output) -> None:
    from relive.api.config import parse_assignments
    from relive.api.evaluation import evaluate

    given = parse_assignments(arguments.set)
    env = given.pop("env", arguments.env)
    result = evaluate(arguments.run, env, episodes=arguments.episodes, seed=arguments.seed, **given)
    output.data = {"mean_return": result.mean_return, "returns": result.returns}
    output.lines = [f"Mean return {result.mean_return:.4g} over {len(result.returns)} episodes."]
