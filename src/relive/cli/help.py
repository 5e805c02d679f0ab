"""The list of settings, made from their declarations."""

import textwrap
import typing
from typing import Any

from relive.agents.dqn.presets import PRESETS
from relive.agents.registry import AGENTS
from relive.settings.base import Description, Settings
from relive.training.settings import RunSettings


def shown_default(description: Description) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, tuple):
            return f"[{', '.join(map(shown, value))}]"
        return str(value).lower()

    return "auto" if description.auto else shown(description.default)


def explanation(kind: type[Settings], name: str) -> str:
    description, declared = kind.describe()[name], kind.kinds()[name]
    words = [description.help]
    if typing.get_origin(declared) is typing.Literal:
        words.append(f"One of {', '.join(typing.get_args(declared))}.")
    for other, values in description.only_with.items():
        if None not in values:  # which would mean that the other follows by itself
            words.append(f"Only with {other} = {' or '.join(str(one).lower() for one in values)}.")
    if description.auto:
        words.append(f"Auto: {description.auto}.")
    return " ".join(words)


def explained(owners: dict[str, type[Settings]], name: str) -> str:
    """The first owner's explanation, and the defaults of those that differ from it."""
    defaults = {agent: shown_default(kind.describe()[name]) for agent, kind in owners.items()}
    first = next(iter(owners))
    others = [f"{agent} {text}" for agent, text in defaults.items() if text != defaults[first]]
    return explanation(owners[first], name) + (f" Other defaults: {', '.join(others)}." if others else "")


def settings_help() -> str:
    lines = ["presets of dqn, for --agent; whatever you set overrides them, and docs/presets.md has their values:"]
    lines += [f"  {name:<15}{preset.help}" for name, preset in PRESETS.items()]
    for title, owners in setting_groups().items():
        lines += ["", f"settings of {title}, for --set, a config file or Python:"]
        for name, kinds in owners.items():
            first, *_ = kinds.values()
            description = first.describe()[name]
            unit = f"  ({description.unit})" if description.unit else ""
            lines.append(f"  {name} = {shown_default(description)}{unit}")
            lines += textwrap.wrap(explained(kinds, name), 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)


def own_settings_help(kind: type[Settings]) -> str:
    lines = ["settings, for --set or Python:"]
    for name, description in kind.describe().items():
        lines.append(f"  {name} = {shown_default(description)}")
        lines += textwrap.wrap(explanation(kind, name), 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)


def setting_groups() -> dict[str, dict[str, dict[str, type[Settings]]]]:
    """Each setting once, under those that have it."""
    agents = {name: kind for name, kind in AGENTS.items() if name not in PRESETS}
    groups: dict[str, Any] = {"the run": {name: {"": RunSettings} for name in RunSettings.describe()}}
    for name in dict.fromkeys(name for kind in agents.values() for name in kind.describe()):
        owners = {agent: kind for agent, kind in agents.items() if name in kind.describe() and name not in kind.idle}
        groups.setdefault("every agent" if owners == agents else ", ".join(owners), {})[name] = owners
    return groups
