"""`relive eval`, and the arguments of every command that plays a policy."""

import argparse
import math
import statistics
from typing import TYPE_CHECKING, Any

from relive.cli.output import Output
from relive.cli.train import ENV_HELP, add_set_flag
from relive.core.errors import ReliveError

if TYPE_CHECKING:
    from relive.evaluation.evaluate import Evaluation

_FLAGS = {"episodes", "steps", "seed", "max_steps", "which", "epsilon", "noise", "baseline", "csv", "fps", "video"}


def add_commands(commands: Any) -> None:
    """Adds the command and its flags to the parser."""
    parser = commands.add_parser("eval", help="score a run's policy on fresh episodes")
    add_playing_arguments(parser, "100", "play it to its end")
    parser.add_argument("--epsilon", metavar="P", default=0.0, help="the probability of a random action (default: 0)")
    parser.add_argument(
        "--baseline",
        metavar="RULE",
        action="append",
        help="random, your own as file.py:Name, or another run, to compare on the same episodes; repeat as needed",
    )
    parser.add_argument("--csv", metavar="FILE", help="write every step to this file")
    parser.set_defaults(command=_evaluate, episodes=100)


def add_policy_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds RUN and --which, which choose a saved policy."""
    parser.add_argument("run", metavar="RUN", help="a run's folder, or a policy file")
    parser.add_argument(
        "--which", metavar="WEIGHTS", default="best", help="best (the default), last, or the step of kept weights"
    )


def add_playing_arguments(
    parser: argparse.ArgumentParser,
    default_episodes: str | None,
    default_cap: str = "the environment's time limit, or 10,000",
) -> None:
    """Adds the arguments that choose a policy, an environment and the episodes to play."""
    add_policy_arguments(parser)
    parser.add_argument("env", nargs="?", metavar="ENV", help=f"another environment: {ENV_HELP}")
    parser.add_argument("--env", dest="env_flag", metavar="ENV", help="the same, as a flag")
    if default_episodes:
        parser.add_argument("--episodes", metavar="N", help=f"how many to play (default: {default_episodes})")
    parser.add_argument("--seed", metavar="N", default=0, help="chooses the episodes (default: 0)")
    parser.add_argument("--max-steps", metavar="N", help=f"cut an episode off here (default: {default_cap})")
    add_set_flag(parser, "change the environment, as in --set env_kwargs.year=2024")


def env_and_settings(arguments: argparse.Namespace) -> tuple[str | None, dict[str, Any]]:
    """Returns the environment that the command line names, if any, and the settings given by --set."""
    from relive.builder.config import parse_assignments

    given = parse_assignments(arguments.set)
    for name in given.keys() & _FLAGS:
        if hasattr(arguments, name):
            raise ReliveError(f"{name} is a flag here, not a setting for --set. Use --{name.replace('_', '-')}.")
    envs = [env for env in (arguments.env, arguments.env_flag, given.pop("env", None)) if env is not None]
    if len(envs) > 1:
        raise ReliveError(f"The environment is given twice, as {envs[0]} and {envs[1]}. Keep one.")
    return next(iter(envs), None), given


def _evaluate(arguments: argparse.Namespace, output: Output) -> None:
    from relive.evaluation.evaluate import EvaluationSettings, run_evaluation
    from relive.reporting.formatting import counted

    env, given = env_and_settings(arguments)
    options = EvaluationSettings(**{name: getattr(arguments, name) for name in EvaluationSettings.describe()})
    result, notices = run_evaluation(
        arguments.run, env, options, which=arguments.which, baseline=arguments.baseline, csv=arguments.csv, given=given
    )

    output.data = _data(result) | {"step": result.step, "max_steps": result.max_steps, "epsilon": options.epsilon}
    output.data["warnings"] = notices
    is_cut = any(one.capped for one in (result, *result.baselines.values()))
    count = counted(options.episodes, "episode")
    length = f"of at most {result.max_steps:,} steps"
    exploration = f", with epsilon {options.epsilon:g}" if options.epsilon else ""
    span = f" over the first {result.max_steps:,} steps" if is_cut else ""
    output.lines = [f"The policy from step {result.step:,} played {count} {length}{exploration}."]
    output.lines += _lines(f"Mean return{span}", result)
    for name, baseline in result.baselines.items():
        comparison = dict(zip(("difference", "difference_interval"), result.compare(baseline), strict=True))
        output.data = {"baseline": _data(baseline), "baselines": {}} | comparison | output.data
        output.data["baselines"][name] = _data(baseline) | comparison
        output.lines += [*_lines(f"Baseline {name}: mean return{span}", baseline), _verdict(result, baseline)]
    if arguments.csv:
        output.lines.append(f"Every step is in {arguments.csv}.")
    output.lines += [f"Warning: {notice}" for notice in notices]


def _data(result: "Evaluation") -> dict[str, Any]:
    names = (
        "mean_return",
        "interval",
        "returns",
        "lengths",
        "capped",
        "is_whole",
        "distinct_episodes",
        "info",
        "success_rate",
    )
    return {name: getattr(result, name) for name in names} | {"mean_info": _mean_info(result)}


def _mean_info(result: "Evaluation") -> dict[str, float]:
    """Returns each info key's mean over the episodes that reported it."""
    known = {key: [value for value in values if math.isfinite(value)] for key, values in result.info.items()}
    return {key: statistics.fmean(values or [math.nan]) for key, values in known.items()}


def _lines(title: str, result: "Evaluation") -> list[str]:
    extremes = f"returns from {_number(min(result.returns))} to {_number(max(result.returns))}"
    return [
        f"{title} {_number(result.mean_return)}{_interval(result.interval)}",
        f"  {extremes}, mean length {_number(statistics.fmean(result.lengths))}",
        *_distinct_episode_lines(result),
        *_cut_off_lines(result),
        *([] if result.success_rate is None else [f"  success rate {result.success_rate:.1%}, at the last step"]),
        *(f"  mean {key} {_number(mean)}" for key, mean in _mean_info(result).items()),
    ]


def _distinct_episode_lines(result: "Evaluation") -> list[str]:
    if result.distinct_episodes == len(result.returns):
        return []
    if result.distinct_episodes > 1:
        return [f"  {result.distinct_episodes:,} distinct episodes"]
    return ["  There was one distinct episode, whatever the seed, so there is no interval."]


def _cut_off_lines(result: "Evaluation") -> list[str]:
    if result.capped in (0, len(result.returns)):
        return []
    pairs = list(zip(result.returns, result.is_whole, strict=True))
    groups = {"ended": [one for one, whole in pairs if whole], "went on": [one for one, whole in pairs if not whole]}
    return [f"  {len(ones):,} {what}, with mean {_number(statistics.fmean(ones))}" for what, ones in groups.items()]


def _verdict(result: "Evaluation", baseline: "Evaluation") -> str:
    difference, interval = result.compare(baseline)
    if interval is None:
        episode = "distinct episode" if len(result.returns) > 1 else "episode"
        words = f"One {episode} cannot show which is better."
    elif interval[0] > 0 or interval[1] < 0:
        words = f"The {'policy' if interval[0] > 0 else 'baseline'} is better."
    else:
        words = "These episodes do not show that either is better."
    return f"Policy less baseline: {_number(difference)}{_interval(interval)}. {words}"


def _interval(interval: tuple[float, float] | None) -> str:
    return f" (95% interval {_number(interval[0])} to {_number(interval[1])})" if interval else ""


def _number(value: float) -> str:
    return f"{value:,.1f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
