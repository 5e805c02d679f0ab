"""Merges the top three layers of settings: the call or flags, a config file, and a preset.

They are merged before any environment is made, so that a mistake in them is reported at once.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from relive.agents.default_rules import RULES, RULES_BY_SOURCE
from relive.agents.dqn.presets import PRESETS, READ_BY
from relive.agents.settings.base import AgentSettings
from relive.agents.settings.weights import SHAPING
from relive.core import import_paths
from relive.core.errors import ReliveError
from relive.core.migrations import guessed_sources
from relive.settings.base import Settings
from relive.settings.resolve import CONFIG_FILE, DEFAULT, GIVEN, Dropped, Layers, Sources, is_from_rule, preset_source

Given = dict[str, Any]  # settings by name, not yet checked
S = TypeVar("S", bound=Settings)
# A setting, the value of it that turns some rules on, and those rules.
_ADAPTATIONS = (
    ("gamma", "auto", ("gamma_trials", "n_step_trials")),
    (
        "adapt",
        True,
        ("gamma_trials", "n_step_trials", "memory_detection", "adaptive_regularization", "adaptive_regularization_dqn"),
    ),
    ("adaptive_regularization", True, ("adaptive_regularization", "adaptive_regularization_dqn")),
)


class Entries(dict[str, Any]):
    """Entries to add to a table, from `--set table.key=value`."""


def run_layers(kind: type[S], file: Given, given: Given, saved: Mapping[str, str]) -> Layers[S]:
    """Returns `given` over `file`. `saved` has the sources of the file's values, if they are known."""
    settings = layered(kind, file, given)
    sources = {name: GIVEN if name in given else saved.get(name, CONFIG_FILE) for name in (*file, *given)}
    return Layers(settings, Sources({name: sources[name] for name in settings.stated() if sources[name] != DEFAULT}))


def agent_layers(
    kind: type[AgentSettings],
    preset: str,
    file: Given,
    given: Given,
    file_preset: str | None,
    saved: Mapping[str, str] | None,
) -> Layers[AgentSettings]:
    """Returns `given` over `file` over the preset. `file_preset` is None if the file names no agent."""
    dropped: list[Dropped] = []
    if file_preset is not None:
        saved = _guessed(kind, file, file_preset) if saved is None else saved
        file, dropped = _still_inherited(kind, file, saved, file_preset, preset, given)
    under, displaced = _from_preset(kind, preset, file | given)
    with _blaming(preset, under):
        layers = run_layers(kind, under | file, given, {**(saved or {}), **dict.fromkeys(under, preset_source(preset))})
    return Layers(layers.settings, layers.sources | Sources(dropped=(*dropped, *displaced)))


def layered(kind: type[S], base: Given, given: Given) -> S:
    """Returns settings of that class, from those of its names in `given` and, below them, in `base`."""
    values = {}
    unnamed = [name for name in kind.describe() if is_unnamed(base.get(name))]
    if lacking := [name for name in unnamed if name not in given or isinstance(given[name], Entries)]:
        raise import_paths.passed_in_python(*lacking)
    for name, description in kind.describe().items():
        if name in given:
            is_merged = isinstance(given[name], Entries)
            values[name] = _merged(_as_table(kind, name, base), given[name]) if is_merged else given[name]
        elif name in base:
            values[name] = kind.converted(name, base[name])
            # A saved config lists defaults too, and those give way to an override that takes their place.
            if (values[name] == description.default or description.auto) and is_displaced(kind, name, given):
                del values[name]
    return kind(**values)


def is_unnamed(stored: Any) -> bool:
    """Returns whether a stored value stands for a Python object, wholly or in part."""
    if isinstance(stored, dict | list):
        return any(map(is_unnamed, stored.values() if isinstance(stored, dict) else stored))
    return isinstance(stored, str) and stored == import_paths.UNNAMED


def is_displaced(kind: type[Settings], name: str, given: Given) -> bool:
    """Returns whether something in `given` takes the setting's place, or leaves it with no effect."""
    description = kind.describe()[name]
    others = _converted(kind, given)
    return any(others.get(other) is not None for other in description.without) or any(
        others.get(other, values[0]) not in values for other, values in description.only_with.items()
    )


def _as_table(kind: type[Settings], name: str, base: Given) -> Given:
    table = kind.converted(name, base[name]) if name in base else {}
    return table if isinstance(table, dict) else {}


def _merged(table: Mapping[str, Any], entries: Mapping[str, Any]) -> Given:
    merged = dict(table)
    for key, value in entries.items():
        old = table.get(key)
        merged[key] = _merged(old if isinstance(old, dict) else {}, value) if isinstance(value, Entries) else value
    return merged


def _from_preset(kind: type[AgentSettings], preset: str, stated: Given) -> tuple[Given, list[Dropped]]:
    """Returns the preset's values, less those that `stated` replaces or leaves inactive; and those."""
    values = _preset_values(preset)
    if not values:
        return {}, []
    own = _converted(kind, stated)
    why = _rivals(kind, own)
    for name, other in READ_BY.items():
        if other in own and own[other] != values.get(other):
            why[name] = f"it was chosen for another {other}"
    kept = {name: value for name, value in values.items() if name not in own and name not in why}
    switched = {name: value for name, value in _switched_on(kept | own).items() if name not in why}
    why |= _inactive(kind, kept, switched | own)
    why |= {name: "it is set above the preset" for name in values.keys() & own if own[name] != values[name]}
    dropped = [Dropped(name, value, preset_source(preset), why[name]) for name, value in values.items() if name in why]
    return {name: value for name, value in kept.items() if name not in why}, dropped


def _guessed(kind: type[AgentSettings], file: Given, preset: str) -> dict[str, str]:
    described = kind.describe()
    return guessed_sources(
        _converted(kind, file),
        defaults={name: description.default for name, description in described.items()},
        automatic={name for name, description in described.items() if description.auto},
        preset=preset,
        preset_values=_preset_values(preset),
    )


def _still_inherited(
    kind: type[AgentSettings], file: Given, saved: Mapping[str, str], file_preset: str, preset: str, given: Given
) -> tuple[Given, list[Dropped]]:
    """Returns a run's config less what it only inherited and now gives way; and the rules' values among those.

    All else stays as it is, so that the file repeats its run.
    """
    own = _converted(kind, given)
    values = _converted(kind, {name: value for name, value in file.items() if name not in given})
    sources = {name: saved.get(name, CONFIG_FILE) for name in values}
    offered = _preset_values(preset)
    why: dict[str, str] = {}
    for name, source in sources.items():
        is_the_presets = source == preset_source(file_preset) and (
            preset != file_preset or values[name] == offered.get(name)
        )
        if is_the_presets or (source == DEFAULT and preset != file_preset and name in offered):
            why[name] = "the preset decides it"
    values = {name: value for name, value in values.items() if name not in why}
    if preset != file_preset:
        inherited = {name: value for name, value in values.items() if sources[name] not in (GIVEN, CONFIG_FILE)}
        why |= _inactive(kind, inherited, offered | values | own)

    now = offered | values | own
    rivals = _rivals(kind, own)
    for name in filter(lambda name: is_from_rule(sources[name]), values):
        rule = RULES_BY_SOURCE.get(sources[name])
        if rule and rule.switch and not now.get(rule.switch):
            why[name] = f"{rule.switch} is off"
        elif name in rivals and values[name] is not None:
            why[name] = rivals[name]
        elif is_displaced(kind, name, own):
            why[name] = kind.inapplicable_among(now, name)
    why |= _adaptations_changed(kind, file, sources, own)
    dropped = [Dropped(name, values[name], sources[name], why[name]) for name in why if is_from_rule(sources[name])]
    return {name: value for name, value in file.items() if name not in why}, dropped


def _adaptations_changed(kind: type[Settings], file: Given, sources: Mapping[str, str], own: Given) -> dict[str, str]:
    """Returns what a run's config must give up, as `own` turns gamma=auto or adaptive_regularization on or off."""
    why: dict[str, str] = {}
    for name, on, rules in _ADAPTATIONS:
        ours = [rule for rule in RULES if rule.name in rules]
        if name not in own:
            continue
        if own[name] != on:
            theirs = {rule.source for rule in ours}
            # What shapes the network stays, so that a warm start still fits.
            found = [one for one, source in sources.items() if source in theirs and one not in SHAPING]
            why |= dict.fromkeys(found, f"{name} is set to {str(own[name]).lower()}")
        elif file.get(name) != on:
            found = [one for rule in ours for one in rule.values if sources.get(one) == DEFAULT]
            why |= dict.fromkeys(found, f"{name} decides it")
    return why


def _rivals(kind: type[Settings], values: Given) -> dict[str, str]:
    """Returns the settings that would take the place of one of `values`, each with the reason it must go."""
    stated = [name for name, value in values.items() if value is not None]
    return {rival: f"{name} is set in its place" for name in stated for rival in kind.describe()[name].without}


def _switched_on(values: Given) -> Given:
    """Returns what the rules will set because of the switches that are on in `values`."""
    rules = [rule for rule in RULES if rule.switch and values.get(rule.switch)]
    return {name: value for rule in rules for name, value in rule.values.items()}


def _inactive(kind: type[Settings], values: Given, others: Given) -> dict[str, str]:
    """Returns why each of `values` is inactive. One that goes may take others along, as Huber loss does its delta."""
    why: dict[str, str] = {}
    while True:
        left = {name: value for name, value in values.items() if name not in why}
        found = {name: reason for name in left if (reason := kind.inapplicable_among(left | others, name))}
        if not found:
            return why
        why |= found


@contextlib.contextmanager
def _blaming(preset: str, under: Given) -> Iterator[None]:
    """Says where a value came from, if an error names one that the user never gave."""
    try:
        yield
    except ReliveError as error:
        if named := [name for name in under if re.search(rf"\b{name}\b", str(error))]:
            values = " and ".join(f"{name} = {str(under[name]).lower()}" for name in named)
            raise ReliveError(f"{error} The preset {preset} sets {values}, which you can override.") from None
        raise


def _preset_values(preset: str) -> Given:
    return PRESETS[preset].settings if preset else {}


def _converted(kind: type[Settings], values: Given) -> Given:
    return {name: kind.converted(name, value) for name, value in values.items() if name in kind.describe()}
