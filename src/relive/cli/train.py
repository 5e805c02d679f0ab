"""`relive train` and `relive resume`."""

import argparse
import dataclasses
import itertools
from typing import Any

from relive.cli.output import Output
from relive.core.errors import ReliveError

ENV_HELP = "a Gymnasium id, module:Id, or file.py:Name for your own class or function"
# Spelled out, as importing the agents would slow every --help. A test holds it to the registry.
AGENT_HELP = (
    "dqn, sac, td3, ddpg, ppo, a3c, cql, iql, lookahead, tabular; a preset: rainbow, n-step-q, nature-dqn, "
    "rainbow-atari, der; or file.py:Name (default: dqn, or sac if an action is continuous)"
)
_FLAGS = ("env", "agent", "steps", "episodes", "seed", "stop_at", "max_minutes", "out", "data", "baseline")


def add_commands(commands: Any) -> None:
    """Adds `relive train` and `relive resume`."""
    train = commands.add_parser(
        "train", help="train an agent", usage="%(prog)s [ENV] [options]", epilog=_common_settings
    )
    add_training_flags(train)
    train.add_argument("--resume", action="store_true", help="resume the run in --out, or start it if there is none")
    train.add_argument(
        "--dry-run", action="store_true", help="show the settings that it would use, and why; train nothing"
    )
    train.set_defaults(command=_train)

    resume = commands.add_parser("resume", help="resume a run, or extend a finished one")
    resume.add_argument("run", metavar="RUN", help="the run's folder")
    _add_limits(resume, "the new total")
    add_set_flag(resume, "change how the run is logged or saved, or name code that has moved")
    resume.set_defaults(command=_resume)


def _common_settings() -> str:
    from relive.cli.help import common_settings_help

    return common_settings_help()


def add_training_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that train, sweep and tune share."""
    parser.add_argument("env", nargs="?", metavar="ENV", help=ENV_HELP)
    parser.add_argument("--agent", metavar="NAME", help=AGENT_HELP)
    _add_limits(parser, "the run's length")
    parser.add_argument("--seed", metavar="N", help="the same seed gives the same run (default: 0)")
    parser.add_argument("--out", metavar="DIR", help="the folder to write (default: the next free one in runs/)")
    parser.add_argument(
        "--data", metavar="PATH", help="a log of past decisions: CSV, Excel, Parquet, HDF5, NPZ or Minari"
    )
    add_baseline_flag(parser, "what the policy must beat (default: random)")
    add_limit_flag(parser)
    parser.add_argument("--config", metavar="FILE.toml", help="a file of settings, which flags override")
    add_set_flag(parser, "any setting, as in --set gamma=0.9 or --set env_kwargs.year=2023")


def add_baseline_flag(parser: argparse.ArgumentParser, purpose: str) -> None:
    """Adds `--baseline RULE`."""
    forms = "random, your own as file.py:Name, a constant action or another run"
    parser.add_argument("--baseline", metavar="RULE", action="append", help=f"{purpose}: {forms}; repeat as needed")


def add_limit_flag(parser: argparse.ArgumentParser) -> None:
    """Adds `--limit KEY=MOST`."""
    help = "the most that a key of info may add up to in the mean episode, as in cold_hours=2; repeat as needed"
    parser.add_argument("--limit", metavar="KEY=MOST", action="append", default=[], help=help)


def assigned_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns what --set and any --limit say."""
    from relive.builder.config import parse_assignments

    limits = getattr(arguments, "limit", [])
    if odd := [text for text in limits if "=" not in text or "<" in text or ">" in text]:
        raise ReliveError(f"--limit takes KEY=MOST or KEY.at_least=LEAST, as in --limit cold_hours=2, not {odd[0]!r}.")
    return parse_assignments([*arguments.set, *(f"limits.{text}" for text in limits)])


def add_set_flag(parser: argparse.ArgumentParser, help: str) -> None:
    """Adds `--set KEY=VALUE`."""
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=f"{help}; repeat as needed")


def _add_limits(parser: argparse.ArgumentParser, length: str) -> None:
    parser.add_argument("--steps", metavar="N", help=f"{length} in steps")
    parser.add_argument("--episodes", metavar="N", help=f"{length} in episodes")
    parser.add_argument("--stop-at", metavar="RETURN", help="stop once the mean return is confirmed to reach this")
    parser.add_argument("--max-minutes", metavar="M", help="save and stop after this long")


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns what the flags and --set say, as arguments for Training."""
    given = assigned_settings(arguments)
    for name in ("config", "resume", "progress", "on_event", "self"):
        if name in given:
            raise ReliveError(f"{name} is not a setting for --set. `relive settings` lists those that are.")
    for name in _FLAGS:
        if (value := getattr(arguments, name, None)) is not None:
            if name in given:
                raise ReliveError(f"{name} is given both by itself and by --set. Keep one.")
            given[name] = value
    return given


def _train(arguments: argparse.Namespace, output: Output) -> None:
    if arguments.dry_run:
        _dry_run(arguments, output)
    else:
        _run(output, config=arguments.config, resume=arguments.resume, **given_settings(arguments))


def _dry_run(arguments: argparse.Namespace, output: Output) -> None:
    from relive.builder.dry_run import dry_run
    from relive.builder.open_run import Request
    from relive.cli.help import shown

    given = given_settings(arguments)
    out = given.pop("out", None)
    result = dry_run(Request.of(arguments.config, out, arguments.resume, given), arguments.resume)
    config = result.config
    output.data = {
        "agent": config.agent_name,
        "agent_source": config.sources.of("agent"),
        "settings": {
            one.name: {key: value for key, value in vars(one).items() if key != "name"} for one in result.choices
        },
        "dropped": [vars(one) for one in result.dropped],
        "notices": result.notices,
    }
    lines = [f"The agent is {config.agent_title}, from: {config.sources.of('agent')}. These differ from its defaults:"]
    sources = list(dict.fromkeys(one.source for one in result.choices))
    sources.sort(key=lambda source: source.startswith("rule "))  # the user's own come first
    notable = [one for one in result.choices if not one.is_left_off]
    ordered = sorted(notable, key=lambda one: sources.index(one.source))
    for (source, reason), choices in itertools.groupby(ordered, lambda one: (one.source, one.reason)):
        lines.append(f"{source}: {reason}" if reason else f"{source}:")
        for one in choices:
            plain = "" if one.default in (None, {}, ()) else f"  (default: {shown(one.default)})"
            lines.append(f"    {one.name} = {shown(one.value)}{plain}")
    if left_off := [one.name for one in result.choices if one.is_left_off]:
        lines.append(f"Off, as nothing here calls for them: {', '.join(left_off)}.")
    if result.dropped:
        lines.append("Not used:")
        lines += [f"    {one.name} = {shown(one.value)} from {one.source}: {one.why}" for one in result.dropped]
    output.lines = [
        *lines,
        *result.notices,
        "Nothing was trained or written. The thread count is chosen when a run starts.",
    ]


def _resume(arguments: argparse.Namespace, output: Output) -> None:
    from relive.core.run_dir import RunFolder

    given = given_settings(arguments)
    if "out" in given:
        raise ReliveError("out cannot apply: a run resumes in its own folder. Move or copy the folder instead.")
    _run(output, out=RunFolder.existing(arguments.run).given_path, resume=True, **given)


def _run(output: Output, /, **arguments: Any) -> None:
    from relive.api.train import Training, follow, verdict_lines
    from relive.core.run_dir import RunFolder

    training = Training(**arguments)
    for event in follow(training, progress=True):
        if event.kind == "end":
            result, folder = training.result, RunFolder(training.run)
            names = [field.name for field in dataclasses.fields(result) if not field.name.startswith("_")]
            output.data = {name: getattr(result, name) for name in names}
            output.data |= {name: list(map(dataclasses.asdict, output.data[name])) for name in ("baselines", "limits")}
            where = " --data LOG" if training._loop.settings.env is None else ""
            output.data["estimate"] = result.estimate and result.estimate.to_dict()
            verdicts = verdict_lines(result)
            output.lines = [
                event.message.removesuffix("".join(f"\n{line}" for line in verdicts)),
                f"Score it with: relive eval {folder.quoted}{where}",
            ]
            if folder.report.is_file():
                output.lines.append(f"Its report is {folder.given_path / folder.report.name}")
            output.lines += verdicts
