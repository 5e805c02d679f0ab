"""`relive train` and `relive resume`."""

import argparse
import dataclasses
from typing import Any

from relive.agents.registry import AGENTS
from relive.cli.help import settings_help
from relive.cli.output import Output
from relive.core.errors import ReliveError

ENV_HELP = "a Gymnasium id, module:Id, or file.py:Name for your own class or function"
_FLAGS = ("env", "agent", "steps", "episodes", "seed", "stop_at", "max_minutes", "out", "data")


def add_commands(commands: Any) -> None:
    train = commands.add_parser("train", help="train an agent", epilog=settings_help)
    add_training_flags(train)
    train.add_argument(
        "--resume", action="store_true", help="go on with the run in --out, or start it if there is none"
    )
    train.set_defaults(command=_train)

    resume = commands.add_parser("resume", help="go on with a run, or extend a finished one")
    resume.add_argument("run", metavar="RUN", help="the run's folder")
    _add_limits(resume, "the new total")
    add_set_flag(resume, "change how the run is logged or saved, or name code that has moved")
    resume.set_defaults(command=_resume)


def add_training_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("env", nargs="?", metavar="ENV", help=ENV_HELP)
    parser.add_argument(
        "--agent", metavar="NAME", help=f"{', '.join(AGENTS)}, or file.py:Name (default: by the actions)"
    )
    _add_limits(parser, "the run's length")
    parser.add_argument("--seed", metavar="N", help="the same seed gives the same run (default: 0)")
    parser.add_argument("--out", metavar="DIR", help="the folder to write (default: the next free one in runs/)")
    parser.add_argument("--data", metavar="PATH", help="logged steps to learn from: Minari, HDF5, NPZ or CSV")
    parser.add_argument("--config", metavar="FILE.toml", help="a file of settings, which flags override")
    add_set_flag(parser, "any setting, as in --set gamma=0.9 or --set env_kwargs.year=2023")


def add_set_flag(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=f"{help}; repeat as needed")


def _add_limits(parser: argparse.ArgumentParser, length: str) -> None:
    parser.add_argument("--steps", metavar="N", help=f"{length} in steps")
    parser.add_argument("--episodes", metavar="N", help=f"{length} in episodes")
    parser.add_argument("--stop-at", metavar="RETURN", help="stop once the mean return is confirmed to reach this")
    parser.add_argument("--max-minutes", metavar="M", help="save and stop after this long")


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """What the flags and --set say, as arguments for Training."""
    from relive.builder.config import parse_assignments

    given = parse_assignments(arguments.set)
    for name in ("config", "resume", "progress", "on_event", "self"):
        if name in given:
            raise ReliveError(f"{name} is not a setting for --set. `relive train --help` lists the flags and settings.")
    for name in _FLAGS:
        if (value := getattr(arguments, name, None)) is not None:
            if name in given:
                raise ReliveError(f"{name} is given both by itself and by --set. Keep one.")
            given[name] = value
    return given


def _train(arguments: argparse.Namespace, output: Output) -> None:
    _run(output, config=arguments.config, resume=arguments.resume, **given_settings(arguments))


def _resume(arguments: argparse.Namespace, output: Output) -> None:
    from relive.core.run_dir import RunFolder

    given = given_settings(arguments)
    if "out" in given:
        raise ReliveError("out cannot apply: a run resumes in its own folder. Move or copy the folder instead.")
    _run(output, out=RunFolder.existing(arguments.run).shown, resume=True, **given)


def _run(output: Output, /, **arguments: Any) -> None:
    from relive.api.train import Training, follow
    from relive.core.run_dir import RunFolder

    training = Training(**arguments)
    for event in follow(training, progress=True):
        if event.kind == "end":
            result, folder = training.result, RunFolder(training.run)
            names = [field.name for field in dataclasses.fields(result) if not field.name.startswith("_")]
            output.data = {name: getattr(result, name) for name in names}
            where = " ENV" * (training._loop.settings.env is None)
            output.lines = [event.message, f"Score it with: relive eval {folder.quoted}{where}"]
            if folder.report.is_file():
                output.lines.append(f"Its report is {folder.shown / folder.report.name}")
