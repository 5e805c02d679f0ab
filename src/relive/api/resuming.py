"""Which settings a resumed run goes on with."""

from typing import TYPE_CHECKING, Any

from relive import references
from relive.agents.registry import agent_name, find_agent
from relive.api.config import (
    FOR_ONE_START,
    Config,
    Given,
    check_names,
    configure,
    is_unnamed,
    read_config,
    spread_agent,
    stored_form,
)
from relive.errors import ReliveError
from relive.run.folder import RunFolder
from relive.run.settings import RunSettings
from relive.settings.values import Code

if TYPE_CHECKING:
    from relive.run.loop import Loop

_LIMITS = ("steps", "episodes", "stop_at")
# These do not change what is learned, or only how it is rounded.
CHANGEABLE = (
    *_LIMITS, *FOR_ONE_START, "executor", "threads", "checkpoint_every_seconds", "checkpoint_every_steps",
    "replay_on_resume", "log_every_steps", "histogram_every_steps", "tensorboard", "report", "video_every_steps",
    "video_episodes", "keep_validation_weights", "validation_every_steps", "validation_share", "validation_episodes",
    "validation_max_steps",
)  # fmt: skip


def resumed_config(folder: RunFolder, base: Given, given: Given) -> Config:
    """The run's own settings. Those asked for must agree with them, but for the changeable and the user's code."""
    stored = read_config(folder.config)
    asked = {name: value for name, value in spread_agent(base).items() if not is_unnamed(value)} | spread_agent(given)
    kind = find_agent(asked.pop("agent", None) or stored["agent"])
    check_names(asked, kind)
    if not _is_same_code(agent_name(kind), stored["agent"]):
        raise _conflict(folder, "agent", stored["agent"], agent_name(kind))
    if is_unnamed(stored.get("probe_states")) and "probe_states" not in asked:
        asked["probe_states"] = []  # the checkpoint has them

    def is_automatic(name: str) -> bool:
        owner: Any = RunSettings if name in RunSettings.describe() else kind
        return bool(owner.describe()[name].auto) and owner.converted(name, asked[name]) is None

    asked = {name: asked[name] for name in asked if name in CHANGEABLE or not is_automatic(name)}
    config = configure(stored, asked | {"agent": kind})
    for part in (config.run, config.agent):
        settings = type(part)
        for name in (asked.keys() & part.describe().keys()) - set(CHANGEABLE):
            old, new = stored.get(name), stored_form(settings, name, getattr(part, name))
            if is_unnamed(old):
                continue
            old = stored_form(settings, name, settings.converted(name, stored.get(name, part.describe()[name].default)))
            if not (_is_same_code(new, old) if part.kinds()[name] == Code | None else new == old):
                raise _conflict(folder, name, old, new)
    return config


def _is_same_code(new: str | None, old: str | None) -> bool:
    """Code may have moved to another file, or be passed as an object this time."""
    if new is None or old is None:
        return new == old
    return references.UNNAMED in (new, old) or references.split(new)[1] == references.split(old)[1]


def _conflict(folder: RunFolder, name: str, old: Any, new: Any) -> ReliveError:
    return ReliveError(
        f"{folder.shown} was trained with {name} = {old}, and cannot resume with {new}. "
        f"Leave {name} out, or start a new run from it with --set warm_start={folder.quoted}."
    )


def extended_limits(loop: "Loop", asked: Given) -> RunSettings:
    """A run that is given a new length no longer stops for the limits that it has already met."""
    settings, clock = loop.settings, loop.clock
    for name, done in (("steps", clock.steps), ("episodes", clock.episodes)):
        limit = getattr(settings, name)
        if name in asked and limit is not None and limit < done:
            raise ReliveError(f"The run has already taken {done:,} {name}. Give the new total, which is at least that.")
    is_met = {
        "steps": settings.steps is not None and clock.steps >= settings.steps,
        "episodes": settings.episodes is not None and clock.episodes >= settings.episodes,
        "stop_at": loop.reached is not None,
    }
    if not any(name in asked and not is_met[name] and getattr(settings, name) for name in ("steps", "episodes")):
        return settings
    return settings.replace(**{name: None for name in _LIMITS if is_met[name] and name not in asked})
