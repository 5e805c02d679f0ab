"""Help on settings, made from their declarations. It is imported only when such help is asked for."""

import re
import textwrap
import typing
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from relive.agents.dqn.presets import PRESETS
from relive.agents.registry import AGENTS
from relive.settings.base import Description, Settings
from relive.settings.foreign_names import STABLE_BASELINES3, SYNONYMS, TERMS
from relive.training.settings import RunSettings

WIDTH = 100
# The settings that `relive train --help` shows, in a few words each.
COMMON = {
    "env_kwargs": "the environment's arguments, as in env_kwargs.year=2023",
    "gamma": "discount factor",
    "learning_rate": "initial learning rate",
    "batch_size": "minibatch size",
    "hidden": "widths of the hidden layers",
    "n_step": "length of the n-step return",
    "replay_capacity": "size of the replay buffer",
    "updates_per_step": "gradient updates for each environment step",
    "epsilon_end": "final epsilon of epsilon-greedy exploration",
    "history": "frame stacking: observations that the network sees",
    "envs": "parallel environments",
    "device": "cpu, cuda or cuda:N",
}
_SPELLINGS = {"ε": " epsilon ", "α": " alpha ", "β": " beta ", "τ": " tau ", "σ": " sigma ", "iz": "is", "grey": "gray"}


@dataclass(frozen=True)
class Entry:
    """One meaning of a setting, with the classes that have it by agent name. The run's has the empty name."""

    name: str
    owners: dict[str, type[Settings]]

    @property
    def kind(self) -> type[Settings]:
        """The first owner, whose default is the one shown."""
        return next(iter(self.owners.values()))

    @property
    def description(self) -> Description:
        """What the first owner declares."""
        return self.kind.describe()[self.name]

    @property
    def title(self) -> str:
        """The heading of its group."""
        return self.kind.title_of(self.name)

    @property
    def default(self) -> str:
        """The first owner's default, as it would be typed."""
        return shown_default(self.description)

    def explanation(self, among: Iterable[str] = ()) -> str:
        """Returns its help, choices and conditions, other agents' defaults, and which of `among` have it."""
        description = self.description
        declared = self.kind.kinds()[self.name]
        words = [description.help]
        if typing.get_origin(declared) is typing.Literal:
            words.append(f"One of {', '.join(typing.get_args(declared))}.")
        for other, values in description.only_with.items():
            if None not in values:  # which would mean that the other follows by itself
                words.append(f"Only with {other} = {' or '.join(map(shown, values))}.")
        if description.auto:
            words.append(f"Auto: {description.auto}.")
        defaults = {agent: shown_default(kind.describe()[self.name]) for agent, kind in self.owners.items()}
        if others := [f"{agent} {text}" for agent, text in defaults.items() if text != self.default]:
            words.append(f"Other defaults: {', '.join(others)}.")
        lacking = [agent for agent in among if agent not in self.owners]
        if lacking and "" not in self.owners:
            is_rare = len(self.owners) <= len(lacking)
            words.append(f"For {', '.join(self.owners)}." if is_rare else f"Not for {', '.join(lacking)}.")
        return " ".join(words)


def shown(value: Any) -> str:
    """Returns a value as it would be typed after `--set NAME=`."""
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(shown, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}={shown(child)}" for key, child in value.items()) + "}"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def shown_default(description: Description) -> str:
    """Returns a setting's default as it would be typed."""
    return "auto" if description.auto else shown(description.default)


def plain_agents() -> dict[str, type[Settings]]:
    """Returns the agents that are not presets, by name."""
    return {name: kind for name, kind in AGENTS.items() if name not in PRESETS}


def entries(agents: dict[str, type[Settings]]) -> list[Entry]:
    """Returns the settings of the run and of these agents, group by group."""
    found = {(name, ""): Entry(name, {"": RunSettings}) for name in RunSettings.describe()}
    for agent, kind in agents.items():
        for name, description in kind.describe().items():
            if name not in kind.idle:
                found.setdefault((name, description.help), Entry(name, {})).owners[agent] = kind
    titles = list(dict.fromkeys(entry.title for entry in found.values()))
    return sorted(found.values(), key=lambda entry: titles.index(entry.title))


def search(text: str, among: list[Entry]) -> list[Entry]:
    """Returns the entries that `text` finds by a name, a usual synonym, a group's title or the help; best first."""
    words = _words(text)
    key = "_".join(re.findall(r"\w+", text.lower()))
    meant = [key, SYNONYMS.get(key), *re.findall(r"\w+", STABLE_BASELINES3.get(key, ""))]
    meant += [name for term, names in TERMS.items() if _words(term) == words for name in names]

    def rank(entry: Entry) -> float | None:
        if entry.name in meant:
            return meant.index(entry.name)
        if _holds(entry.title, words) and _holds(f"{entry.name} {entry.description.help}", words):
            return len(meant) - _holds(entry.name, words) / 2 - 0.25  # the subject's own settings come first
        places = (entry.name, f"{entry.name} {entry.description.help}", entry.title)
        return next((len(meant) + order for order, place in enumerate(places) if _holds(place, words)), None)

    ranked = [(order, entry) for entry in among if (order := rank(entry)) is not None]
    return [entry for _, entry in sorted(ranked, key=lambda pair: pair[0])]


def _words(text: str) -> list[str]:
    text = text.lower()
    for spelling, usual in _SPELLINGS.items():
        text = text.replace(spelling, usual)
    return re.findall(r"[^\W_]+", text)


def _holds(text: str, words: list[str]) -> bool:
    """A short word must be whole, or "her" would find "here"."""
    own = _words(text)
    return bool(words) and all(
        word in own or (len(word) > 3 and any(one.startswith(word.removesuffix("s")) for one in own)) for word in words
    )


def entry_lines(entry: Entry, among: Iterable[str] = ()) -> list[str]:
    """Returns a setting's name, default and unit, and under them its explanation."""
    unit = f"  ({entry.description.unit})" if entry.description.unit else ""
    explanation = textwrap.wrap(entry.explanation(among), WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return [f"  {entry.name} = {entry.default}{unit}", *explanation]


def presets_lines() -> list[str]:
    """Returns the list of presets."""
    lines = ["Presets of dqn, for --agent. Whatever you set overrides them:"]
    return lines + [f"  {name:<15}{preset.help}" for name, preset in PRESETS.items()]


def common_settings_help() -> str:
    """Returns the settings that most people need, for `relive train --help`."""
    described = RunSettings.describe() | AGENTS["dqn"].describe()
    lines = ["common settings, for --set, with dqn's plain defaults:"]
    lines += [f"  {f'{name} = {shown_default(described[name])}':<26}{text}" for name, text in COMMON.items()]
    return "\n".join([*lines, "", "`relive settings WORD` finds the rest, and --dry-run shows what a run would use."])


def own_settings_help(kind: type[Settings]) -> str:
    """Returns all the settings of one class."""
    lines = [line for name in kind.describe() for line in entry_lines(Entry(name, {"": kind}))]
    return "\n".join(["settings, for --set or Python:", *lines])
