"""Lays a preset under what the user states, so that the two never clash."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from relive.agents.dqn.presets import PRESETS, READ_BY
from relive.agents.settings.base import AgentSettings
from relive.core.errors import ReliveError

Values = dict[str, Any]


def preset_under(kind: type[AgentSettings], preset: str, stated: Values) -> Values:
    """The preset's settings, less those that `stated` replaces or leaves with no effect."""
    own, described, settings = _converted(kind, stated), kind.describe(), _settings(preset)
    rivals = {rival for name, value in own.items() if value is not None for rival in described[name].without}
    rivals |= {name for name, other in READ_BY.items() if other in own and own[other] != settings.get(other)}
    kept = {name: value for name, value in settings.items() if name not in own and name not in rivals}
    implied = {name: value for name, value in kind.implied_by(kept | own).items() if name not in rivals}
    return _in_effect(kind, kept, implied | own)


def without_inherited(kind: type[AgentSettings], file: Values, its_preset: str, preset: str, given: Values) -> Values:
    """A saved config also lists what its run only inherited, which gives way to a flag as it would have then."""
    inherited = {name: kind.describe()[name].default for name in _settings(preset)} | _settings(its_preset)
    kept = {name: value for name, value in file.items() if not _holds(kind, name, value, inherited, given)}
    if preset != its_preset:
        values = _converted(kind, {name: value for name, value in kept.items() if name not in given})
        described = kind.describe()
        loose = {name: one for name, one in values.items() if one == described[name].default or described[name].auto}
        idle = loose.keys() - _in_effect(kind, loose, _settings(preset) | values | _converted(kind, given)).keys()
        kept = {name: value for name, value in kept.items() if name not in idle}
    # The epsilon of 0 that came with noisy layers must go with them, or nothing would explore.
    then, now = (kind.implied_by(_switches(kind, one)) for one in (file, _settings(preset) | kept | given))
    stale = {name: value for name, value in then.items() if name not in now}
    return {name: value for name, value in kept.items() if not _holds(kind, name, value, stale, given)}


@contextlib.contextmanager
def blaming(preset: str, under: Values) -> Iterator[None]:
    """Says where a value came from, if an error names one that the user never gave."""
    try:
        yield
    except ReliveError as error:
        if named := [name for name in under if re.search(rf"\b{name}\b", str(error))]:
            values = " and ".join(f"{name} = {str(under[name]).lower()}" for name in named)
            raise ReliveError(f"{error} The preset {preset} sets {values}, which you can override.") from None
        raise


def _settings(preset: str) -> Values:
    return PRESETS[preset].settings if preset else {}


def _in_effect(kind: type[AgentSettings], values: Values, others: Values) -> Values:
    """In rounds, since one that goes may take others with it, as the Huber loss does its delta."""
    while idle := [name for name in values if kind.obstacle_among(values | others, name)]:
        values = {name: value for name, value in values.items() if name not in idle}
    return values


def _holds(kind: type[AgentSettings], name: str, value: Any, values: Values, given: Values) -> bool:
    return name in values and name not in given and kind.converted(name, value) == values[name]


def _switches(kind: type[AgentSettings], values: Values) -> Values:
    return _converted(kind, {name: value for name, value in values.items() if kind.kinds().get(name) is bool})


def _converted(kind: type[AgentSettings], values: Values) -> Values:
    return {name: kind.converted(name, value) for name, value in values.items() if name in kind.describe()}
