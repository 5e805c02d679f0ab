"""The settings of a resumed run: its own, with the few that may change."""

import dataclasses
import json
from pathlib import PurePath
from typing import Any

from relive.agents.registry import agent_name, find_agent
from relive.agents.settings.base import AgentSettings
from relive.builder.config import (
    FOR_ONE_START,
    Config,
    ConfigFile,
    Given,
    check_names,
    configure,
    read_config,
    spread_agent,
    stored_form,
)
from relive.builder.layers import is_displaced, is_unnamed
from relive.core import import_paths
from relive.core.errors import ReliveError, as_option, as_setting
from relive.core.run_dir import RunFolder
from relive.core.types import State
from relive.envs.names import NAME_SETTINGS
from relive.settings.convert import Code, File
from relive.settings.resolve import Sources, is_from_rule
from relive.training.settings import RunSettings

_LIMITS = ("steps", "episodes", "stop_at")
# These do not change what is learned, or only how it is rounded.
CHANGEABLE = (
    *_LIMITS, "extend_to_steps",
    *FOR_ONE_START, "executor", "device", "precision", "threads", "checkpoint_every_seconds",
    "checkpoint_every_steps", "replay_on_resume", "log_every_steps", "histogram_every_steps", "tensorboard", "report",
    "video_every_steps", "video_episodes", "keep_validation_weights", "validation_every_steps", "validation_share",
    "validation_episodes", "validation_max_steps", "actor_restarts", "actor_timeout_seconds", "actor_devices",
    "ray_address", "baseline", *NAME_SETTINGS,
)  # fmt: skip
# Left automatic, each of these gets a value at the start, unless one of the others is stated.
_FILLED_UNLESS = {
    "steps": ("episodes",),
    "stop_at": ("steps", "episodes"),
    "extend_to_steps": ("steps", "episodes"),
    "validation_every_steps": (),
    "validation_share": ("validation_every_steps",),
    "threads": (),
}


def resumed_config(folder: RunFolder, base: Given, given: Given) -> tuple[Config, State | None]:
    """Returns the run's own settings, and the state of its actor if it has saved one.

    Settings that are asked for must agree with the run's, but for the changeable and the user's code.
    """
    stored = read_config(folder.config)
    if not stored.keys() >= {"agent", "seed", "envs"}:
        raise ReliveError(
            f"{folder.config} is cut short, or is not a run's own. Restore it from a backup; "
            f"or, if it is a file of your settings, give it as {as_option('config')} with another {as_option('out')}."
        )
    asked = {name: value for name, value in spread_agent(base).items() if not is_unnamed(value)} | spread_agent(given)
    agent = asked.pop("agent", None) or stored["agent"]
    kind = find_agent(agent)
    check_names(asked, kind)
    if not _is_same_code(agent_name(agent), stored["agent"]):
        raise _conflict(folder, "agent", stored["agent"], agent_name(agent))
    for name in ("probe_states", "data"):
        if is_unnamed(stored.get(name)) and name not in asked and folder.has_progress:
            asked[name] = []  # the checkpoint has them
    asked = _without_automatic(asked, kind)

    displaced = {name for name in CHANGEABLE if is_displaced(RunSettings, name, asked)}
    kept = ConfigFile({name: stored[name] for name in stored if name not in displaced}, stored.sources)
    config = configure(kept, asked | {"agent": agent})
    for part in (config.run, config.agent):
        settings = type(part)
        for name, description in part.describe().items():
            if name in asked and name not in CHANGEABLE and not is_unnamed(stored.get(name)):
                old = stored_form(settings, name, settings.converted(name, stored.get(name, description.default)))
                new = stored_form(settings, name, getattr(part, name))
                if not _is_same(part.kinds()[name], new, old):
                    raise _conflict(folder, name, old, new)
    for dropped in config.sources.dropped:
        if is_from_rule(dropped.source):
            raise _conflict(folder, dropped.name, dropped.value, f"another, as {dropped.why}")
    config = _with_saved_sources(config, stored.sources, asked)
    if not folder.has_progress:
        return config, None

    from relive.training.storage.checkpoints import Checkpoints  # loads Numba, so mistakes above are reported at once

    state = Checkpoints(folder.checkpoints).load(None)[0]
    _check_unedited(folder, config, state["settings"])
    run = config.run if "ledger" in state["actor"] else _extended(config.run, state, asked)  # a live run has no end
    return dataclasses.replace(config, run=run), state["actor"]


def _with_saved_sources(config: Config, saved: Sources | None, asked: Given) -> Config:
    """Saying a fixed setting again does not change where it came from."""
    if saved is None:
        return config
    kept = {name: source for name, source in saved.by_name.items() if not (name in asked and name in CHANGEABLE)}
    return dataclasses.replace(config, sources=Sources({**config.sources.by_name, **kept}, saved.dropped))


def fixed_settings(config: Config) -> State:
    """Returns the settings that a run keeps for life. Any that may hold a path are left out, since files move."""
    kinds = config.run.kinds() | config.agent.kinds()
    with_paths = (Code | None, File | None, tuple[Code, ...], dict[str, Any])
    stored = config.stored()
    names = ["limits", *(name for name, kind in kinds.items() if kind not in with_paths and name not in CHANGEABLE)]
    fixed: State = json.loads(json.dumps({name: stored[name] for name in names}))  # as a checkpoint gives them back
    return fixed


def _check_unedited(folder: RunFolder, config: Config, saved: State) -> None:
    now = fixed_settings(config)
    if edited := [f"{name} = {json.dumps(old)}" for name, old in saved.items() if now.get(name, old) != old]:
        raise ReliveError(
            f"{folder.config} has been changed since the run was saved. Put back {', '.join(edited)}. "
            f"To train on with other settings, start a new run with {as_setting('warm_start', folder.given_path)}."
        )


def _without_automatic(asked: Given, kind: type[AgentSettings]) -> Given:
    """A setting that is left automatic keeps the value that it got at the start, so that one command serves twice."""
    owners = {name: part for part in (RunSettings, kind) for name in part.describe() if name in asked}
    automatic = {
        name
        for name, part in owners.items()
        if (part.describe()[name].auto and part.converted(name, asked[name]) is None)
        or (name in ("gamma", "memory") and part.converted(name, asked[name]) == "auto")
    }

    def is_kept(name: str) -> bool:
        if name not in _FILLED_UNLESS:
            return name not in CHANGEABLE
        return not any(other in asked and RunSettings.converted(other, asked[other]) for other in _FILLED_UNLESS[name])

    return {name: value for name, value in asked.items() if not (name in automatic and is_kept(name))}


def _is_same(declared: Any, new: Any, old: Any) -> bool:
    if declared == Code | None:
        return _is_same_code(new, old)
    if declared == tuple[Code, ...]:
        return len(new) == len(old) and all(map(_is_same_code, new, old))
    if declared == File | None and isinstance(new, dict) and isinstance(old, dict):  # a task
        nothing = {"detector": ""}
        return _is_same_code(new.get("detector"), old.get("detector")) and new | nothing == old | nothing
    if declared == File | None and isinstance(new, str) and isinstance(old, str):  # it may have moved with the run
        is_code = import_paths.UNNAMED in (new, old) or import_paths.is_reference(old)
        return _is_same_code(new, old) if is_code else PurePath(new).name == PurePath(old).name
    return bool(new == old)


def _is_same_code(new: Any, old: Any) -> bool:
    """Code may have moved to another file, or be passed as an object this time."""
    if isinstance(new, dict) and isinstance(old, dict):  # a wrapper with its arguments
        return _is_same_code(new["name"], old["name"]) and new | {"name": ""} == old | {"name": ""}
    if not (isinstance(new, str) and isinstance(old, str)):
        return bool(new == old)
    return import_paths.UNNAMED in (new, old) or import_paths.split(new)[1] == import_paths.split(old)[1]


def _conflict(folder: RunFolder, name: str, old: Any, new: Any) -> ReliveError:
    return ReliveError(
        f"{folder.given_path} was trained with {name} = {old}, and cannot resume with {new}. "
        f"Leave {name} out, or start a new run from it with {as_setting('warm_start', folder.given_path)}."
    )


def _extended(settings: RunSettings, state: State, asked: Given) -> RunSettings:
    """A run that is given a new length no longer stops for the limits that it has already met."""
    is_met = {"stop_at": state["reached"] is not None}
    for name in ("steps", "episodes"):
        limit, done = getattr(settings, name), state["clock"][name]
        if name in asked and limit is not None and limit < done:
            raise ReliveError(f"The run has already taken {done:,} {name}. Give the new total, which is at least that.")
        is_met[name] = limit is not None and done >= limit
    if not any(name in asked and not is_met[name] and getattr(settings, name) for name in ("steps", "episodes")):
        return settings
    return settings.replace(**{name: None for name in _LIMITS if is_met[name] and name not in asked})
