"""Lines a dataset's columns up with a space's elements, and turns their labels into its codes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.types import Array, Arrays, Field, spans_of
from relive.data.columns import quote_names
from relive.data.dataset import Dataset
from relive.envs.table import (
    CATEGORIES,
    NUMBERS,
    TRUTH_WORDS,
    Table,
    TableColumn,
    column_key,
    label_key,
    normalize_name,
)


def flatten(parts: Mapping[Any, Array]) -> Array:
    """Returns the parts side by side, [rows, elements]."""
    return np.concatenate([values.reshape(len(values), -1) for values in parts.values()], axis=1)


def by_field(parts: Arrays, fields: tuple[Field, ...], what: str) -> Arrays:
    """Returns the parts keyed by field: matched by name, or else in order if either side is one plain array."""
    named = {normalize_name(part): values for part, values in parts.items()}
    if named.keys() == {normalize_name(field.name) for field in fields} or len(parts) == len(fields) == 1:
        chosen = [named.get(normalize_name(field.name), next(iter(named.values()))) for field in fields]
    elif "" in parts or not fields[0].path:
        chosen = np.split(flatten(parts), np.cumsum([field.size for field in fields])[:-1], axis=1)
    else:
        raise ReliveError(
            f"its {what} has the parts {quote_names(parts)}, but the environment's has "
            f"{quote_names(field.name for field in fields)}. Use the same names."
        )
    for field, values in zip(fields, chosen, strict=True):
        shape = values.shape[1:]
        is_same = [n for n in shape if n > 1] == [n for n in field.shape if n > 1] or shape == (field.size,)
        if not is_same:
            ours = f"{sum(one[0].size for one in parts.values()):,} numbers" if len(shape) < 2 else f"shape {shape}"
            theirs = ", ".join(f"{one.name} has shape {one.shape}" for one in fields)
            raise ReliveError(f"its {what} has {ours}, but the environment's {theirs}. Use data from that environment.")
    return {field.name: values.reshape(len(values), *field.shape) for field, values in zip(fields, chosen, strict=True)}


def _in_order(own: tuple[TableColumn, ...], wanted: tuple[TableColumn, ...], side: str) -> list[int]:
    """Returns the place among a dataset's `own` columns of each that is `wanted`: by name, or else in order."""
    places = {column_key(one.name): i for i, one in enumerate(own)}
    absent = [one.name for one in wanted if column_key(one.name) not in places]
    if not absent:
        return [places[column_key(one.name)] for one in wanted]
    if len(absent) == len(own) == len(wanted):
        return list(range(len(own)))
    raise ReliveError(f"its {side} lacks {quote_names(absent)}, which the policy has. Use the same columns.")


def _recoded(values: Array, own: TableColumn, wanted: TableColumn) -> Array:
    """Returns one column in the codes of `wanted`, with NaN for a label that it lacks."""
    if not (own.labels or wanted.labels):
        return values
    distinct, places = np.unique(values, return_inverse=True)
    cells = [None if one != one else own.labels[int(one)] if own.labels else one for one in distinct.tolist()]
    return (wanted.codes(cells) if wanted.labels else wanted.numbers(cells))[places]


def coded_inputs(dataset: Dataset, table: Table) -> Array:
    """Returns the observations as `Table.coded` would, [rows, inputs]."""
    flat = flatten(dataset.observation).astype(float)
    pairs = zip(_in_order(dataset.inputs, table.inputs, "observation"), table.inputs, strict=True)
    return np.column_stack([_recoded(flat[:, i], dataset.inputs[i], wanted) for i, wanted in pairs])


def through_table(dataset: Dataset, table: Table) -> Dataset:
    """Returns the dataset with its columns turned into observations and actions as a policy's table has it."""
    if table.inputs and dataset.inputs:
        coded = coded_inputs(dataset, table)
        if unknown := table.unknown(coded):
            dataset.notes.append(f"The policy does not know some labels of {quote_names(unknown)}.")
        for column, values in zip(table.inputs, coded.T, strict=True):
            if not (column.labels or column.has_blanks):
                dataset.refuse(np.isnan(values), values, column.name, "is empty, as it never was for the policy")
        dataset = dataclasses.replace(dataset, observation=table.parts(coded), inputs=())
    if not (table.actions and dataset.actions):
        return dataset
    flat = flatten(dataset.action).astype(float)
    columns = []
    for i, wanted in zip(_in_order(dataset.actions, table.actions, "action"), table.actions, strict=True):
        columns.append(values := _recoded(flat[:, i], dataset.actions[i], wanted))
        _refuse_unknown(dataset, values, flat[:, i], dataset.actions[i], wanted)
    parts = {part: np.column_stack(columns)[:, table.places("action", part)] for part in (CATEGORIES, NUMBERS)}
    is_mixed = all(one.size for one in parts.values())
    return dataclasses.replace(dataset, action=parts if is_mixed else {"": np.column_stack(columns)}, actions=())


def _refuse_unknown(dataset: Dataset, recoded: Array, values: Array, own: TableColumn, wanted: TableColumn) -> None:
    if (is_bad := np.isnan(recoded)).any():
        value = values[is_bad.argmax()]
        cell = "empty" if value != value else repr(own.labels[int(value)]) if own.labels else f"{value:g}"
        known = f", and must be one of {quote_names(map(str, wanted.labels))}" if wanted.labels else ""
        raise ReliveError(f"in {dataset.place(int(is_bad.argmax()))}, column {own.name!r} is {cell}{known}.")


def without_labels(dataset: Dataset, side: str, fields: tuple[Field, ...]) -> Arrays:
    """Returns one side by field, with text turned into the values that the environment's labels give it."""
    parts, columns = (
        (dataset.observation, dataset.inputs) if side == "observation" else (dataset.action, dataset.actions)
    )
    found = by_field(parts, fields, side)
    if not columns:
        return found
    spans = spans_of([values[0].size for values in parts.values()])
    indices = {
        part: np.arange(span.start, span.stop).reshape(1, *parts[part].shape[1:])
        for part, span in zip(parts, spans, strict=True)
    }
    for field, places in zip(fields, by_field(indices, fields, side).values(), strict=True):
        values = found[field.name].reshape(dataset.rows, -1)
        for element, own in enumerate(columns[i] for i in places.ravel()):
            wanted = TableColumn(own.name, field.labels[element] if field.labels and own.labels else ())
            if own.labels and not wanted.labels and not set(map(label_key, own.labels)) <= TRUTH_WORDS.keys():
                raise ReliveError(
                    f"column {own.name!r} holds text, such as {own.labels[0]!r}. Say which of the environment's "
                    f"values each stands for, by listing them in that order in {side}_labels."
                )
            recoded = _recoded(values[:, element], own, wanted)
            _refuse_unknown(dataset, recoded, values[:, element], own, wanted)
            if own.labels:
                values[:, element] = recoded + (field.starts[element] if wanted.labels and field.starts else 0)
        found[field.name] = values.reshape(dataset.rows, *field.shape)
    return found
