"""Sequence observations, which are read as sets: the order of their items is ignored."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.types import Array, Field, spans_of


def set_field(name: str, path: tuple[str | int, ...], items: tuple[Field, ...], is_stacked: bool) -> Field:
    """Returns a Sequence's field. Its shape is that of one item's numbers, and one more."""
    if any(item.items for item in items):
        raise ReliveError(f"{name} is a Sequence within a Sequence. Flatten them, with a number for each item's group.")
    shape = (sum(item.size for item in items) + 1,)
    return Field(name, path, shape, "float32", items=items, is_stacked=is_stacked)


def item_rows(value: Any, field: Field, title: str, as_numbers: Callable[[Any], Array | None]) -> Array:
    """Returns a set's items, checked, as float32 [items, numbers]. `title` names it in an error."""
    if isinstance(value, str) or not hasattr(value, "__len__"):
        raise ReliveError(f"{title} is a {type(value).__name__}, not a sequence. Give a tuple of items.")
    if not len(value):
        return np.zeros((0, field.size - 1), np.float32)
    is_stacked = field.is_stacked or isinstance(value, Mapping)
    columns = []
    for item in field.items:
        what = f"{item.name!r} of an item" if item.path else "an item"
        try:
            leaves = _leaf(value, item) if is_stacked or not item.path else [_leaf(one, item) for one in value]
        except (LookupError, TypeError):
            raise ReliveError(f"{title} has an item with no part {item.name!r}, though its space has.") from None
        array = as_numbers(leaves)
        if (
            array is None
            or not array.ndim
            or (array.shape[1:] != item.shape and not array.size == len(array) * item.size == len(array))
        ):
            raise ReliveError(f"{title} has {what} that is not numbers of shape {item.shape}, as its space says.")
        columns.append(array.reshape(len(array), item.size))
    if len({len(column) for column in columns}) > 1:
        raise ReliveError(f"{title} has parts with different numbers of items. Give each part one row for each item.")
    with np.errstate(over="ignore"):
        rows: Array = np.concatenate(columns, 1, dtype=np.float32)
    if not np.isfinite(rows).all():
        raise ReliveError(f"{title} holds NaN or infinity.")
    for item, span in zip(field.items, spans_of([item.size for item in field.items]), strict=True):
        if item.counts:
            choices = rows[:, span] - item.starts
            if ((choices < 0) | (choices >= item.counts) | (choices != choices.round())).any():
                raise ReliveError(f"{title} has an item with a category outside its space.")
    return rows


def _leaf(value: Any, item: Field) -> Any:
    for key in item.path:
        value = value[key]
    return value


def write_set(rows: Array, out: Array, title: str) -> None:
    """Writes items as a set is stored, [max_items, numbers + 1], or as their means and count, [numbers + 1]."""
    if out.ndim == 1:
        out[:-1] = rows.mean(0) if len(rows) else 0
        out[-1] = len(rows)
        return
    if len(rows) > len(out):
        raise ReliveError(
            f"{title} has {len(rows):,} items, but max_items is {len(out):,}. Give fewer, or start a run with a higher "
            "max_items; warm_start takes a trained policy over to it."
        )
    out[: len(rows), :-1] = rows
    out[: len(rows), -1] = 1
    out[len(rows) :] = 0


def refuse_sets(fields: tuple[Field, ...], what: str) -> None:
    """Raises ReliveError if an observation has a Sequence, which `what` cannot take."""
    if field := next((field for field in fields if field.items), None):
        raise ReliveError(
            f"{what} cannot apply: {field.name} is a Sequence. Pad it to a Box of fixed length in a wrapper."
        )
