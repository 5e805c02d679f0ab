"""The names of the elements of observations and actions, and the labels of their categories."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from relive.core.errors import ReliveError, suggestion
from relive.core.types import Field
from relive.envs.table import Table
from relive.settings.convert import Mismatch, convert, flattened

Names = tuple[str, ...] | dict[str, Any]  # for all the elements in order, or by part or element
NAME_SETTINGS = ("observation_names", "observation_labels", "action_names", "action_labels")


def whole_name(side: str, field: Field) -> str:
    """Returns a field's name with its side, which is "observation" or "action"."""
    return ".".join(map(str, (side, *field.path)))


def indexed_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """Returns names such as name[0][1] for the elements of an array."""
    return [name + "".join(f"[{i}]" for i in index) for index in np.ndindex(shape)]


def element_names(side: str, field: Field) -> list[str]:
    """Returns the user's names for a field's elements, or else their places. A set has its items' means and count."""
    name = whole_name(side, field)
    if field.items:
        means = (indexed_names(".".join(map(str, (name, "mean", *item.path))), item.shape) for item in field.items)
        return [*(column for part in means for column in part), f"{name}.count"]
    return list(field.names) or indexed_names(name, field.shape)


def categories(field: Field) -> list[range]:
    """Returns the values that each element can take; empty unless the field is categorical."""
    if field.binary and not field.is_image:
        return [range(2)] * field.size
    return [range(start, start + count) for start, count in zip(field.starts, field.counts, strict=True)]


def label_of(field: Field, element: int, value: Any) -> str | None:
    """Returns the user's label for one value of an element, if there is one."""
    labels = field.labels[element] if field.labels else ()
    return labels[int(value) - (field.starts[element] if field.starts else 0)] if labels else None


@dataclass(frozen=True)
class Naming:
    """The settings that name elements and label categories."""

    observation_names: Names = ()
    observation_labels: Names = ()
    action_names: Names = ()
    action_labels: Names = ()
    table: Table | None = None  # the columns of the log that the spaces were inferred from, which name what is left

    @classmethod
    def of(cls, observation: tuple[Field, ...], action: tuple[Field, ...], table: Table | None = None) -> "Naming":
        """Returns the naming that these fields have."""
        tables: dict[str, Any] = {}
        for side, fields in (("observation", observation), ("action", action)):
            tables[f"{side}_names"] = {whole_name(side, one): one.names for one in fields if one.names}
            tables[f"{side}_labels"] = {
                place: labels
                for one in fields
                for place, labels in zip(indexed_names(whole_name(side, one), one.shape), one.labels, strict=False)
                if one.labels and labels
            }
        return cls(**tables, table=table)

    def applied(self, side: str, fields: tuple[Field, ...]) -> tuple[Field, ...]:
        """Returns the fields of one side with their names and labels."""
        names, labels = getattr(self, f"{side}_names"), getattr(self, f"{side}_labels")
        if self.table and (columns := self.table.names(side)):
            fields = _named(side, fields, columns)
            fields = _labelled(side, fields, known) if (known := self.table.labels(side)) else fields
        fields = _named(side, fields, names) if names else fields
        return _labelled(side, fields, labels) if labels else fields


def _named(side: str, fields: tuple[Field, ...], given: Names) -> tuple[Field, ...]:
    setting = f"{side}_names"
    names = {one: element_names(side, one) for one in fields if not one.items}
    if isinstance(given, Mapping):
        targets = _targets(side, fields)
        groups = [(_find(setting, key, targets), key, value) for key, value in flattened(given).items()]
    else:
        groups = [([(one, i) for one in names for i in range(one.size)], f"the {side}", given)]
    named = set()
    for elements, what, value in groups:
        texts = _texts(setting, value)
        if len(texts) != len(elements):
            raise ReliveError(
                f"{setting} has {len(texts):,} for {what}, which has {len(elements):,} elements. Give a name to each, "
                f'or name only some, as in {{"{next(iter(names.values()), [side])[0]}" = "speed"}}.'
            )
        for (field, i), text in zip(elements, texts, strict=True):
            names[field][i] = text
            named.add(field)
    _refuse_repeats(setting, [name for own in names.values() for name in own])
    return tuple(dataclasses.replace(one, names=tuple(names[one])) if one in named else one for one in fields)


def _labelled(side: str, fields: tuple[Field, ...], given: Names) -> tuple[Field, ...]:
    setting = f"{side}_labels"
    values = {(one, i): own for one in fields for i, own in enumerate(categories(one))}
    if not values:
        raise ReliveError(f"{setting} cannot apply: the {side} has no categories. {side}_names names its elements.")
    targets = _targets(side, tuple(one for one in fields if categories(one)))
    groups = [(list(values), given)]
    if isinstance(given, Mapping):
        groups = [(_find(setting, key, targets), value) for key, value in flattened(given).items()]
    labels: dict[Field, list[tuple[str, ...]]] = {}
    for elements, value in groups:
        texts = _texts(setting, value)
        _refuse_repeats(setting, texts)
        for field, i in elements:
            if len(texts) != len(values[field, i]):
                name = element_names(side, field)[i]
                by_element = f' For one element, write {{"{name}" = [...]}}.' if len(values) > 1 else ""
                raise ReliveError(
                    f"{setting} has {len(texts):,} for {name}, which has {len(values[field, i]):,} categories. "
                    f"Give a label to each.{by_element}"
                )
            labels.setdefault(field, [()] * field.size)[i] = texts
    return tuple(dataclasses.replace(one, labels=tuple(labels[one])) if one in labels else one for one in fields)


def _targets(side: str, fields: tuple[Field, ...]) -> dict[str, list[tuple[Field, int]]]:
    """Returns the elements that each possible key means. Where two spellings meet, the full one wins."""

    def spellings(field: Field) -> Iterator[tuple[str, list[tuple[Field, int]]]]:
        elements = [(field, i) for i in range(field.size)]
        short = indexed_names(field.name, field.shape) if field.path else map(str, range(field.size))
        yield field.name, elements
        for names in (short, field.names):
            yield from zip(names, ([one] for one in elements), strict=False)

    usable = [field for field in fields if not field.items]
    targets = {key: elements for field in usable for key, elements in spellings(field)}
    for field in usable:
        targets[whole := whole_name(side, field)] = [(field, i) for i in range(field.size)]
        targets |= {name: [(field, i)] for i, name in enumerate(indexed_names(whole, field.shape))}
    return targets


def _find(setting: str, key: str, targets: dict[str, list[tuple[Field, int]]]) -> list[tuple[Field, int]]:
    if key not in targets:
        advice = suggestion(key, targets) or f" Use a part or an element, such as {next(iter(targets), 'none')}."
        raise ReliveError(f"{setting} has an entry for {key!r}, which is not in the space.{advice}")
    return targets[key]


def _texts(setting: str, value: Any) -> tuple[str, ...]:
    try:
        texts = tuple(str(one).strip() for one in convert(value, tuple[Any, ...]))
    except Mismatch:
        texts = ("",)
    if not all(texts):
        raise ReliveError(f"{setting} holds an empty text, in {value!r}. Fill it in.")
    return texts


def _refuse_repeats(setting: str, texts: list[str] | tuple[str, ...]) -> None:
    if repeated := [text for text, count in Counter(texts).items() if count > 1]:
        raise ReliveError(f"{setting} has {repeated[0]!r} twice. Make them differ.")
