"""`relive eval`, and the arguments of every command that plays a policy."""

import argparse
import dataclasses
import statistics
from typing import TYPE_CHECKING, Any

from relive.cli.output import Output
from relive.cli.train import ENV_HELP, add_baseline_flag, add_limit_flag, add_set_flag, assigned_settings
from relive.core.errors import ReliveError

if TYPE_CHECKING:
    from relive.evaluation.result import Evaluation

_FLAGS = {
    "episode",
    "episodes",
    "steps",
    "seed",
    "max_steps",
    "which",
    "epsilon",
    "noise",
    "baseline",
    "csv",
    "data",
    "fps",
    "video",
}
_FEWEST_FOR_A_TAIL = 20


def add_commands(commands: Any) -> None:
    """Adds the command and its flags to the parser."""
    parser = commands.add_parser("eval", help="score a run's policy on fresh episodes, or from a log")
    add_playing_arguments(parser, "100", "play it to its end")
    parser.add_argument("--data", metavar="LOG", help="judge it from this log, with no environment")
    parser.add_argument("--epsilon", metavar="P", default=0.0, help="the probability of a random action (default: 0)")
    parser.add_argument("--episode", metavar="N", help="play only the episode of this number, from 1")
    add_baseline_flag(parser, "what to compare with on the same episodes")
    add_limit_flag(parser)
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
    given = assigned_settings(arguments)
    for name in given.keys() & _FLAGS:
        if hasattr(arguments, name):
            raise ReliveError(f"{name} is a flag here, not a setting for --set. Use --{name.replace('_', '-')}.")
    envs = [env for env in (arguments.env, arguments.env_flag, given.pop("env", None)) if env is not None]
    if len(envs) > 1:
        raise ReliveError(f"The environment is given twice, as {envs[0]} and {envs[1]}. Keep one.")
    return next(iter(envs), None), given


def _evaluate(arguments: argparse.Namespace, output: Output) -> None:
    from relive.evaluation.evaluate import EvaluationSettings, playing_arguments, run_evaluation
    from relive.reporting.formatting import counted
    from relive.reporting.verdicts import limit_words

    env, given = env_and_settings(arguments)
    options = EvaluationSettings(**{name: getattr(arguments, name) for name in EvaluationSettings.describe()})
    if arguments.data is not None:
        from relive.evaluation.from_log import open_log

        given |= playing_arguments(env, options, baseline=arguments.baseline, csv=arguments.csv)
        log = open_log(arguments.run, arguments.data, arguments.which, given)
        estimate = log.estimate()
        output.data, output.lines = estimate.to_dict() | {"step": log.policy.step}, [log.reading, repr(estimate)]
        return
    result, notices = run_evaluation(
        arguments.run, env, options, which=arguments.which, baseline=arguments.baseline, csv=arguments.csv, given=given
    )

    output.data = _data(result) | {"step": result.step, "max_steps": result.max_steps, "epsilon": options.epsilon}
    output.data["warnings"] = notices
    is_cut = any(one.capped for one in (result, *result.baselines.values()))
    count = f"episode {options.episode}" if options.episode else counted(options.episodes, "episode")
    length = f"of {result.lengths[0]:,} steps" if options.episode else f"of at most {result.max_steps:,} steps"
    exploration = f", with epsilon {options.epsilon:g}" if options.epsilon else ""
    span = f" over the first {result.max_steps:,} steps" if is_cut else ""
    output.lines = [f"The policy from step {result.step:,} played {count} {length}{exploration}."]
    output.lines += _lines(f"Mean return{span}", result)
    for name, baseline in result.baselines.items():
        comparison: dict[str, Any] = dict(
            zip(("difference", "difference_interval"), result.compare(baseline), strict=True)
        )
        comparison |= {
            "share_won": result.share_won(baseline),
            "worst_difference": _estimate(*result.compare_worst(baseline)),
            "info_differences": {key: _estimate(*result.compare(baseline, key)) for key in result.info},
        }
        output.data = {"baseline": _data(baseline), "baselines": {}} | comparison | output.data
        output.data["baselines"][name] = _data(baseline) | comparison
        output.lines += [*_lines(f"Baseline {name}: mean return{span}", baseline), _verdict(result, baseline)]
        output.lines += _difference_lines(result, baseline)
    output.lines += map(limit_words, result.limits)
    if arguments.csv:
        output.lines.append(f"Every step is in {arguments.csv}.")
    output.lines += [f"Warning: {notice}" for notice in notices]


def _data(result: "Evaluation") -> dict[str, Any]:
    names = (
        "mean_return",
        "interval",
        "worst_return",
        "returns",
        "lengths",
        "capped",
        "is_whole",
        "distinct_episodes",
        "info",
        "success_rate",
    )
    return {name: getattr(result, name) for name in names} | {
        "mean_info": {key: result.mean_of(key)[0] for key in result.info},
        "info_intervals": {key: result.mean_of(key)[1] for key in result.info},
        "limits": list(map(dataclasses.asdict, result.limits)),
    }


def _estimate(mean: float, interval: tuple[float, float] | None) -> dict[str, Any]:
    return {"mean": mean, "interval": interval}


def _difference_lines(result: "Evaluation", baseline: "Evaluation") -> list[str]:
    differences = {"worst 5%": result.compare_worst(baseline)} if len(result.returns) >= _FEWEST_FOR_A_TAIL else {}
    differences |= {key: result.compare(baseline, key) for key in result.info}
    lines = [f"  {key}: {_number(mean)}{_interval(interval)}" for key, (mean, interval) in differences.items()]
    return [f"  the policy won {result.share_won(baseline):.0%} of the episodes", *lines]


def _lines(title: str, result: "Evaluation") -> list[str]:
    extremes = f"returns from {_number(min(result.returns))} to {_number(max(result.returns))}"
    has_tail = len(result.returns) >= _FEWEST_FOR_A_TAIL
    means = {key: result.mean_of(key) for key in result.info}
    return [
        f"{title} {_number(result.mean_return)}{_interval(result.interval)}",
        f"  {extremes}, mean length {_number(statistics.fmean(result.lengths))}",
        *([f"  mean of the worst 5% {_number(result.worst_return)}"] if has_tail else []),
        *_distinct_episode_lines(result),
        *_cut_off_lines(result),
        *([] if result.success_rate is None else [f"  success rate {result.success_rate:.1%}, at the last step"]),
        *(f"  mean {key} {_number(mean)}{_interval(interval)}" for key, (mean, interval) in means.items()),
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
