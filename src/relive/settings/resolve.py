"""Resolves settings from layers and named default rules, and records where each value came from.

A layer or rule only offers values. One that is already set, or that clashes with a higher layer, is dropped.
"""

import dataclasses
import enum
import fnmatch
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from relive.core.errors import ReliveError, suggestion
from relive.settings.base import Settings

S = TypeVar("S", bound=Settings)

# The sources of a value. They are stored with a run, as are those of `preset_source` and `Rule.source`.
GIVEN = "call or flag"
CONFIG_FILE = "config file"
WARM_START = "warm start"
MODEL_FILE = "loaded model"
VAE_FILE = "loaded VAE"
DEFAULT = "default"

SKIP: Any = object()  # what a `Computed` value returns to leave its setting alone


def preset_source(name: str) -> str:
    """Returns the source of a value that the preset sets."""
    return f"preset {name}"


def is_from_rule(source: str) -> bool:
    """Returns whether the source is a default rule."""
    return source.startswith("rule ")


class RuleError(Exception):
    """A default rule names an unknown setting or gives an invalid value: a bug in the rule, not the user's mistake."""


@dataclass(frozen=True)
class Dropped:
    """A value that a layer or rule offered and that was not used."""

    name: str
    value: Any
    source: str
    why: str


@dataclass(frozen=True)
class Sources:
    """Where each setting's value came from, and which offers were dropped."""

    by_name: Mapping[str, str] = field(default_factory=dict)  # a setting that is absent has its class default
    dropped: tuple[Dropped, ...] = ()
    notices: tuple[str, ...] = ()  # what the rules have to tell the user

    def of(self, name: str) -> str:
        """Returns the source of one setting."""
        return self.by_name.get(name, DEFAULT)

    def __or__(self, later: "Sources") -> "Sources":
        return Sources({**self.by_name, **later.by_name}, self.dropped + later.dropped, self.notices + later.notices)


class Mode(enum.Enum):
    """Which settings an offer may change."""

    DEFAULT = enum.auto()  # those that nothing has set yet
    AUTOMATIC = enum.auto()  # those that are active and still None
    REVISE = enum.auto()  # any, as the offer is derived from the value that it replaces


@dataclass(frozen=True)
class Computed:
    """A rule's value that depends on the settings so far and on the facts. `text` describes it for the manual."""

    text: str
    function: Callable[[Any, Any], Any]


@dataclass(frozen=True)
class Rule:
    """A named default: where `when(settings, facts)` holds, it offers `values`. `condition` says that in words."""

    name: str
    condition: str
    reason: str
    values: Mapping[str, Any]  # constants, or Computed
    when: Callable[[Any, Any], object] = lambda settings, facts: True
    mode: Mode = Mode.DEFAULT
    agents: tuple[type[Settings], ...] = ()  # it is only for these classes and their subclasses
    for_run: bool = False  # its settings are the run's, not the agent's
    after: str = ""  # it applies only if that earlier rule did
    unless_set: str = ""  # it does not apply if a layer sets a name that matches this glob pattern
    switch: str = ""  # it applies while this boolean setting is on, and a saved config loses its values with it
    notice: Callable[[Any, Any], Iterable[str]] = lambda settings, facts: ()

    @property
    def source(self) -> str:
        """The source of the values that it sets."""
        return f"rule {self.name}"


@dataclass(frozen=True)
class Layers(Generic[S]):
    """The settings that the layers so far add up to, and their sources."""

    settings: S
    sources: Sources = Sources()

    def over(self, source: str, values: Mapping[str, Any], mode: Mode = Mode.DEFAULT) -> "Layers[S]":
        """Returns these layers with a lower one added. Names that belong to other agents are passed over."""
        layers = self
        for name, value in values.items():
            if name in self.settings.describe():
                layers = layers._offered(source, name, value, mode)
        return layers

    def _offered(self, source: str, name: str, value: Any, mode: Mode) -> "Layers[S]":
        settings = self.settings
        described = settings.describe()
        stated = {key: old for key, old in settings.stated().items() if old is not None or not described[key].auto}
        if mode is Mode.AUTOMATIC and (getattr(settings, name) is not None or settings.why_inapplicable(name)):
            return self
        if mode is Mode.DEFAULT and name in stated:
            return self._without(Dropped(name, value, source, f"it is already set by {self.sources.of(name)}"))
        if mode is Mode.REVISE:  # what is only stated at its default does not stand in the way
            values = vars(settings) | {name: value}
            changed = settings.changed()
            stated = {
                key: old
                for key, old in stated.items()
                if key in changed or not settings.inapplicable_among(values, key)
            }
            if name in stated and self.sources.of(name) != DEFAULT and not is_from_rule(self.sources.of(name)):
                source = self.sources.of(name)
        try:
            settings = type(settings)(**stated | {name: value})
        except ReliveError as clash:
            cause = str(clash).partition(". ")[0].rstrip(".")  # without the remedy, which is not the user's to take
            return self._without(Dropped(name, value, source, cause.removeprefix(f"{name} cannot apply: ")))
        return Layers(settings, self.sources | Sources({name: source}))

    def _without(self, dropped: Dropped) -> "Layers[S]":
        if getattr(self.settings, dropped.name) == dropped.value:
            return self
        return dataclasses.replace(self, sources=self.sources | Sources(dropped=(dropped,)))


def apply_rules(
    rules: Iterable[Rule], layers: Layers[S], facts: Any, kinds: Sequence[type[Settings]] = ()
) -> tuple[S, Sources]:
    """Returns the settings after each rule in turn, and their sources.

    `kinds` are the other settings classes that the rules serve, whose names a rule may also use.
    """
    kinds = (type(layers.settings), *kinds)
    stated = list(layers.settings.stated())
    applied = {""}
    for rule in rules:
        settings = layers.settings
        _check_names(rule, kinds)
        is_ruled_out = (
            rule.after not in applied
            or (rule.agents and not isinstance(settings, rule.agents))
            or (rule.switch and not getattr(settings, rule.switch))
            or fnmatch.filter(stated, rule.unless_set)
        )
        if is_ruled_out or not rule.when(settings, facts):
            continue
        applied.add(rule.name)
        values = {}
        for name, offered in rule.values.items():
            value = offered.function(settings, facts) if isinstance(offered, Computed) else offered
            if value is not SKIP:
                _check_value(rule, name, value, kinds)
                values[name] = value
        notices = Sources(notices=tuple(rule.notice(settings, facts)))
        layers = Layers(settings, layers.sources | notices).over(rule.source, values, rule.mode)
    return layers.settings, layers.sources


def _check_names(rule: Rule, kinds: Sequence[type[Settings]]) -> None:
    for name in rule.values:
        if not any(name in kind.describe() for kind in kinds):
            known = [other for kind in kinds for other in kind.describe()]
            raise RuleError(f"The rule {rule.name} names {name}, which is no setting.{suggestion(name, known)}")


def _check_value(rule: Rule, name: str, value: Any, kinds: Sequence[type[Settings]]) -> None:
    """One class may have tighter bounds than the others. That is a clash, not a bug."""
    refusal = None
    for kind in kinds:
        if name in kind.describe():
            try:
                kind.converted(name, value)
            except ReliveError as error:
                refusal = error
            else:
                return
    raise RuleError(f"In the rule {rule.name}, {refusal}")
