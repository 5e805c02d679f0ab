"""`relive model` and `relive vae`."""

import argparse
import dataclasses
import functools
from typing import Any

from relive.cli.output import Output
from relive.cli.train import ENV_HELP, add_set_flag
from relive.core.errors import ReliveError

_FLAGS = ("env", "steps", "seed", "policy", "data")


def add_commands(commands: Any) -> None:
    """Adds `relive model` and `relive vae`."""
    purposes = {
        "model": "pretrain a dynamics model of an environment",
        "vae": "pretrain a VAE on an environment's images",
    }
    for name, purpose in purposes.items():
        parser = commands.add_parser(name, help=purpose, epilog=functools.partial(_settings_help, name))
        parser.add_argument("env", nargs="?", metavar="ENV", help=ENV_HELP)
        parser.add_argument(
            "--out", metavar="FILE.safetensors", required=True, help="the new file; a .png goes beside it"
        )
        parser.add_argument("--steps", metavar="N", help="environment steps to collect (default: 20,000)")
        parser.add_argument("--policy", metavar="RUN", help="play this run's policy, in place of random actions")
        parser.add_argument("--data", metavar="PATH", help="learn from an offline dataset, in place of rollouts")
        parser.add_argument("--seed", metavar="N", help="the same seed gives the same result (default: 0)")
        add_set_flag(parser, "a setting below, or of the environment, as in --set env_kwargs.year=2023")
        parser.set_defaults(command=functools.partial(_pretrain, name))


def _settings_help(name: str) -> str:
    from relive.agents.auxiliary.pretrain_settings import ModelTraining, VaeTraining
    from relive.cli.help import own_settings_help

    return own_settings_help(ModelTraining if name == "model" else VaeTraining)


def _pretrain(name: str, arguments: argparse.Namespace, output: Output) -> None:
    from relive.api.pretrain.train import train_model, train_vae
    from relive.builder.config import parse_assignments
    from relive.core.run_dir import RunFolder

    given = parse_assignments(arguments.set)
    flags = {flag: value for flag in _FLAGS if (value := getattr(arguments, flag)) is not None}
    if twice := given.keys() & {*flags, "out", "progress"}:
        raise ReliveError(f"{min(twice)} is given both by itself and by --set. Keep one.")
    result = (train_model if name == "model" else train_vae)(out=arguments.out, **given | flags)
    output.data, errors, path = dataclasses.asdict(result), result.errors, RunFolder(arguments.out).quoted
    output.lines = [f"Learned from {result.steps:,} real steps, less a tenth. On those held out:"]
    if name == "vae":
        missed = {"missed_changes": "what changes between frames", "missed_small_objects": "the small objects"}
        output.lines += [f"  it misses {min(1, errors[key]):.1%} of {missed[key]}" for key in missed if key in errors]
        picture = f"Its picture, with frames above their reconstructions, is {result.picture}"
        advice = "" if result.warning else f"Use it with: relive train ENV --set vae=true --set vae_file={path}"
    else:
        output.lines += _model_lines(errors)
        picture = f"Its picture is {result.picture}"
        advice = f"Train in it with: relive train relive/Simulated-v0 --set env_kwargs.model={path}"
    output.lines += filter(None, [picture, advice])


def _model_lines(errors: dict[str, float]) -> list[str]:
    lines = []
    for key, title in (("step_1", "1 step ahead"), ("step_10", "10 steps ahead")):
        if key in errors:
            share, worst = _share(errors[key], errors[f"{key}_no_change"]), _share(errors[f"{key}_worst_share"], 1)
            lines.append(f"  {title}: error {errors[key]:.3g}, {share} of predicting no change; {worst} at worst")
        else:
            lines.append(f"  {title}: no episode was that long")
    ends = f"  termination: wrong in {errors['ending']:.2%} of steps, where {errors['ending_never']:.2%} terminate"
    return [*lines, f"  reward: squared error {errors['reward']:.3g}", ends]


def _share(part: float, whole: float) -> str:
    return f"{100 * part / whole:.3g}%" if whole else "all"
