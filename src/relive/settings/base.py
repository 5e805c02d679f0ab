"""Settings are frozen dataclasses that describe and check themselves."""

import dataclasses
import functools
import operator
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, dataclass_transform

from relive.core.errors import ReliveError, for_interface, suggestion
from relive.settings.convert import Mismatch, convert
from relive.settings.foreign_names import OF_THE_RUN, STABLE_BASELINES3, SYNONYMS

_BOUNDS = {"at_least": operator.ge, "above": operator.gt, "at_most": operator.le, "below": operator.lt}


@dataclass(frozen=True)
class Description:
    """What a setting declares beside its type: its default, help, bounds and dependence on other settings."""

    default: Any
    help: str
    unit: str = ""
    auto: str = ""  # what None becomes when the run starts
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None
    only_with: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)  # values that others must have
    without: tuple[str, ...] = ()  # settings that take its place
    why: str = ""  # why they take its place, where that is not obvious
    actions: str = ""  # "discrete" or "continuous", if it needs that kind of action


def setting(default: Any, help: str, **details: Any) -> Any:
    """Declares a field of a Settings class. `details` are those of Description."""
    metadata = {"description": Description(default, help, **details)}
    if isinstance(default, dict):
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


def unknown_setting(name: str, known: Iterable[str]) -> ReliveError:
    """Returns the error for a name that is no setting, with the nearest one."""
    if name in STABLE_BASELINES3:
        return ReliveError(f"{name} is Stable-Baselines3's name. Use {STABLE_BASELINES3[name]}.")
    nearest = suggestion(SYNONYMS.get(name.lower(), name.lower()), known)
    search = for_interface(python="In a shell, `relive settings WORD`", command_line="`relive settings WORD`")
    return ReliveError(f"There is no setting {name}.{nearest} {search} searches them all.")


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _Checked(type):
    """Makes each subclass a dataclass, and sees which settings were given, as a dataclass cannot."""

    def __init__(cls, *arguments: Any) -> None:
        super().__init__(*arguments)
        dataclass(frozen=True, kw_only=True, repr=False)(cls)  # type: ignore[arg-type]

    def __call__(cls: Any, **given: Any) -> Any:
        made = super().__call__(**{name: cls.converted(name, value) for name, value in given.items()})
        # dataclasses.replace passes every field, needed or not; only its changes can be mistakes.
        object.__setattr__(made, "_stated", tuple(made.changed() if len(given) == len(cls.describe()) else given))
        for name in made.stated():
            if getattr(made, name) is not None and (reason := made.why_inapplicable(name)):
                raise ReliveError(f"{name} cannot apply: {reason}. {_remedy(made, name)}.")
        for name, reason in cls.idle.items():
            if getattr(made, name) not in (None, cls.describe()[name].default):
                raise ReliveError(f"{name} cannot apply: {reason}. Remove it.")
        made.check()
        return made


def _remedy(settings: "Settings", name: str) -> str:
    if name in settings.idle:
        return "Remove it"
    for other, allowed in settings.describe()[name].only_with.items():
        if getattr(settings, other) not in allowed and other not in settings.stated():
            return f"State {other} too, even where a rule would choose it, or remove {name}"
    return "Remove one of the two"


class Settings(metaclass=_Checked):
    """A frozen, flat set of settings. A subclass lists its groups as bases, and declares its own with `setting`."""

    title: ClassVar[str] = ""  # the heading under which help lists the settings that this class declares
    idle: ClassVar[Mapping[str, str]] = {}  # the inherited settings that it has no use for, and why
    lists_idle: ClassVar[bool] = False  # its config files list those too, so they are accepted at their defaults

    @classmethod
    @functools.cache
    def describe(cls) -> dict[str, Description]:
        """Returns each setting's description, by name."""
        fields = dataclasses.fields(cls)
        described = {one.name: one.metadata.get("description") or Description(one.default, "") for one in fields}
        # A shared setting may depend on one that only some of its classes have.
        return {
            name: dataclasses.replace(
                one,
                only_with={other: values for other, values in one.only_with.items() if other in described},
                without=tuple(other for other in one.without if other in described),
            )
            for name, one in described.items()
        }

    @classmethod
    def override(cls, name: str, *default: Any, **details: Any) -> Any:
        """Declares one of this class's settings again in a subclass, with another default or other details."""
        description = vars(cls.describe()[name]) | details
        return setting(**description | {"default": default[0]} if default else description)

    @classmethod
    @functools.cache
    def kinds(cls) -> dict[str, Any]:
        """Returns each setting's declared type, by name."""
        hints = typing.get_type_hints(cls, include_extras=True)
        return {name: hints[name] for name in cls.describe()}

    @classmethod
    def title_of(cls, name: str) -> str:
        """Returns the title of the group that first declares the setting."""
        groups = [base for base in reversed(cls.__mro__) if issubclass(base, Settings) and name in base.describe()]
        return groups[0].title

    @classmethod
    def converted(cls, name: str, given: Any) -> Any:
        """Returns `given` as the type of the setting `name`, and within its bounds."""
        if name not in cls.describe():
            if name in OF_THE_RUN:
                raise ReliveError(f"{cls.__name__} has no setting {name}. It is the run's: give it to relive.train.")
            raise unknown_setting(name, cls.describe())
        try:
            value = convert(given, cls.kinds()[name])
        except Mismatch as wanted:
            raise ReliveError(f"{name} must be {wanted}, not {given!r}.") from None
        if value is None and str(given).strip().lower() == "auto" and not cls.describe()[name].auto:
            raise ReliveError(f"{name} has no automatic value. Give one, or none. {cls.describe()[name].help}")
        numbers = [one for one in (value if isinstance(value, tuple) else [value]) if isinstance(one, int | float)]
        for bound, holds in _BOUNDS.items():
            limit = getattr(cls.describe()[name], bound)
            if limit is not None and not all(holds(number, limit) for number in numbers):
                raise ReliveError(f"{name} must be {bound.replace('_', ' ')} {limit}, not {given!r}.")
        return value

    @classmethod
    def accepts(cls, name: str) -> bool:
        """Returns whether `name` may be given to this class."""
        return name in cls.describe() and (cls.lists_idle or name not in cls.idle)

    def check(self) -> None:
        """Raises ReliveError for values that do not fit together."""

    def why_inapplicable(self, name: str) -> str:
        """Returns why the setting `name` is inactive here; empty if it is active."""
        return self.inapplicable_among(vars(self), name)

    @classmethod
    def inapplicable_among(cls, values: Mapping[str, Any], name: str) -> str:
        """Returns `obstacle(name)` for settings that have these converted values, and otherwise their defaults."""
        described = cls.describe()
        if not cls.accepts(name):
            return cls.idle[name]
        for other, allowed in described[name].only_with.items():
            if (value := values.get(other, described[other].default)) not in allowed:
                # None stands for "not resolved yet", which is no value to ask the user for.
                wanted = " or ".join(str(one).lower() for one in allowed if one is not None or len(allowed) == 1)
                return f"it needs {other} = {wanted}, but {other} is {str(value).lower()}"
        for other in described[name].without:
            if values.get(other, described[other].default) is not None:
                return ", as ".join(filter(None, (f"{other} takes its place", described[name].why)))
        return ""

    def changed(self) -> dict[str, Any]:
        """Returns the settings that are not at their defaults."""
        values = {name: getattr(self, name) for name in self.describe()}
        return {name: value for name, value in values.items() if not _same(value, self.describe()[name].default)}

    def stated(self) -> dict[str, Any]:
        """Returns the settings that were given, even if at their defaults."""
        return {name: getattr(self, name) for name in vars(self)["_stated"]}

    def in_effect(self) -> dict[str, Any]:
        """Returns the settings that are active."""
        return {name: getattr(self, name) for name in self.describe() if not self.why_inapplicable(name)}

    def replace(self, **changes: Any) -> Self:
        """Returns a copy with these changes."""
        return type(self)(**self.changed() | changes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.changed().items())})"


def _same(value: Any, default: Any) -> bool:
    # The user's objects, such as arrays, are only ever compared with None.
    return value is None if default is None else bool(value == default)
