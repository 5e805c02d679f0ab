"""Turns a grid of settings into a list of runs, and refuses it if any of them could not start."""

import contextlib
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from relive.builder.config import FOR_ONE_START, Config, Given, configure, parse_assignments
from relive.builder.environments import ENV_SETTINGS, Environments
from relive.builder.layers import is_unnamed
from relive.core import import_paths
from relive.core.errors import ReliveError
from relive.data.load import resolve_minari_id
from relive.envs.spaces import Spaces
from relive.reporting.formatting import safe_name
from relive.reporting.sweep_index import Plan
from relive.settings.convert import Code, File
from relive.settings.toml import setting_name

_MOST_RUNS = 100_000
_NOT_VARIED = {
    "seed": "Use --seeds N, with --seed for the first.",
    **dict.fromkeys(("out", "ray_address", *FOR_ONE_START), "It holds for the whole sweep."),
}
_CLOSERS = {"[": "]", "(": ")", "{": "}"}


def parse_grid(options: Sequence[str]) -> dict[str, list[str]]:
    """Reads each `--over KEY=A,B`. Values stay text, as those of --set do."""
    grid: dict[str, list[str]] = {}
    for option in options:
        key, is_assignment, text = option.partition("=")
        name, *path = key.split(".")
        key = ".".join([setting_name(name), *map(str.strip, path)])
        if not (is_assignment and name.strip()):
            raise ReliveError(f"--over takes KEY=A,B, as in --over gamma=0.9,0.99, not {option!r}.")
        if key in _NOT_VARIED:
            raise ReliveError(f"--over cannot vary {key}. {_NOT_VARIED[key]}")
        if key in grid:
            raise ReliveError(f"--over names {key} twice. List all its values in one, as in {key}=A,B.")
        grid[key] = list(_split_values(text, option))
        if "" in grid[key]:
            raise ReliveError(f"--over {option} has an empty value. List them as {key}=A,B, with no comma to spare.")
    return grid


def _split_values(text: str, option: str) -> Iterator[str]:
    """At the commas that are outside brackets and quotes."""
    awaited: list[str] = []
    start, is_escaped = 0, False
    for index, character in enumerate(text):
        if awaited and awaited[-1] in "'\"":
            if character == awaited[-1] and not is_escaped:
                awaited.pop()
            is_escaped = character == "\\" and awaited[-1:] == ['"'] and not is_escaped
        elif character in _CLOSERS:
            awaited.append(_CLOSERS[character])
        elif character in "'\"" and (awaited or not text[start:index].strip()):  # not an apostrophe in a word
            awaited.append(character)
        elif awaited[-1:] == [character]:
            awaited.pop()
        elif character == "," and not awaited:
            yield text[start:index].strip()
            start = index + 1
    if awaited:
        raise ReliveError(f"--over {option} lacks a closing {awaited[-1]}. Add it, and quote the whole for your shell.")
    yield text[start:].strip()


def make_plan(base: Given, given: Given, grid: dict[str, list[str]], seeds: int) -> Plan:
    """Returns the runs of a sweep. Seeds are the outer loop, so one cut short has tried every combination alike."""
    count = math.prod(map(len, grid.values()))
    if count * seeds > _MOST_RUNS:
        raise ReliveError(
            f"That is {count * seeds:,} runs, and a sweep takes {_MOST_RUNS:,}. Give fewer seeds or values."
        )
    combinations: dict[str, Given] = {}
    labels: dict[str, str] = {}
    checked_environments: dict[str, Spaces | None] = {}
    for number, values in enumerate(itertools.product(*grid.values()), 1):
        assignments = [f"{key}={value}" for key, value in zip(grid, values, strict=True)]
        label, asked = ", ".join(assignments), _joined(given, parse_assignments(assignments))
        try:
            config = configure(base, asked)
            _settings_to_pass(config)
            config.run.converted("seed", config.run.seed + seeds - 1)
            _check_what_is_named(config)
            settings = _settings_to_pass(_fitted(config, checked_environments))
        except ReliveError as error:
            raise ReliveError(f"With {label}: {error}" if label else str(error)) from None
        if (identity := json.dumps(settings, sort_keys=True)) in labels:
            raise ReliveError(f"{labels[identity]} and {label} are the same settings. Remove one from --over.")
        labels[identity] = label
        # The number keeps apart values that differ only in what a folder's name cannot hold.
        words = "_".join(
            f"{safe_name(key.rpartition('.')[2], 30)}={_short(value)}" for key, value in zip(grid, values, strict=True)
        )
        combinations[f"{number}_{words[:80]}_" if grid else ""] = settings
    runs = {
        f"{prefix}seed={settings['seed'] + offset}": settings | {"seed": settings["seed"] + offset}
        for offset in range(seeds)
        for prefix, settings in combinations.items()
    }
    return Plan(list(grid), runs)


def _short(value: str) -> str:
    return safe_name(value.strip("[](){}\"'"), 24)


def _joined(given: Given, varied: Given, prefix: str = "") -> Given:
    joined = type(given)(given)  # a table of entries stays one, and so still adds to the config file's
    for name, value in varied.items():
        if name not in given:
            joined[name] = value
        elif type(value) is type(given[name]) is not dict and isinstance(value, dict):
            joined[name] = _joined(given[name], value, f"{prefix}{name}.")
        else:
            raise ReliveError(f"{prefix}{name} is both fixed and varied by --over. Keep one.")
    return joined


def _settings_to_pass(config: Config) -> Given:
    """As plain data, so that a config file edited during the sweep changes none of its runs."""
    if config.run.watch:
        raise ReliveError("watch cannot apply to a sweep. Use video_every_steps, or `relive play` on one of its runs.")
    stored = config.with_run(data=resolve_minari_id(config.run.data)).stored()
    # An agent's setting that is stated at its default still overrides a preset, or a default for images.
    settings = {name: stored[name] for name in ("agent", "seed", *config.run.changed(), *config.agent.stated())}
    if config.unsettled:  # its environment could not be made here
        del settings["agent"]
    for name, value in settings.items():
        if is_unnamed(value):
            raise ReliveError(f"{name} cannot be passed to another process. Use numbers, text, lists and tables in it.")
    return settings | {"threads": config.run.threads or 1}


def _check_what_is_named(config: Config) -> None:
    for part in (config.run, config.agent):
        for name, value in part.changed().items():
            value = resolve_minari_id(value) if name == "data" else value
            if part.kinds()[name] == File | None and isinstance(value, str) and not Path(value).expanduser().exists():
                raise ReliveError(f"{name} names {value}, which does not exist. Check its path.")
            if part is config.agent and part.kinds()[name] == Code | None:
                with _only_mistakes():
                    import_paths.resolve(value, name)


def _fitted(config: Config, checked_environments: dict[str, Spaces | None]) -> Config:
    """Returns the config with the agent that the spaces choose."""
    names = (*ENV_SETTINGS, "validation", "validation_env", "validation_env_kwargs", "data", "data_columns")
    environment = repr([getattr(config.run, name) for name in names] + [config.is_offline])
    if environment not in checked_environments:
        checked_environments[environment] = None
        with _only_mistakes(), contextlib.ExitStack() as closing:
            checked_environments[environment] = Environments(config, closing).training.spaces
    if spaces := checked_environments[environment]:
        config = config.for_actions(not spaces.actions.is_discrete, config.is_offline)
        config.agent.check_actions(spaces)
    return config


@contextlib.contextmanager
def _only_mistakes() -> Iterator[None]:
    """An exception in the user's own code is left to fail its run, which shows it, while the others go on."""
    try:
        yield
    except ReliveError:
        raise
    except (Exception, SystemExit):
        pass
