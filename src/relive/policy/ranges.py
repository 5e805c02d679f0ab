"""The inputs that training saw. Outside them, a policy's action is a guess."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from relive.core.errors import ReliveError, as_command
from relive.core.observation_spec import ObservationSpec
from relive.core.types import Array, Arrays, Field, State
from relive.envs.names import element_names, indexed_names, label_of, whole_name


@dataclass(frozen=True)
class Ranges:
    """By field: each element's lowest and highest value, [2, elements], or whether each of its categories was seen.

    A set has the ranges of its items' numbers. Images have none.
    """

    fields: tuple[Field, ...]  # as they are stored
    arrays: Arrays

    @classmethod
    def empty(cls, obs_spec: ObservationSpec) -> "Ranges":
        """Returns the ranges before anything has been seen."""
        fields = tuple(field for field in obs_spec.frames if not field.is_image)
        nothing = np.array([[np.inf], [-np.inf]])
        arrays = {
            one.name: np.zeros(sum(one.counts), bool) if one.counts else nothing.repeat(cls.width(one), 1)
            for one in fields
        }
        return cls(fields, arrays)

    @classmethod
    def read(cls, saved: State | None, obs_spec: ObservationSpec) -> "Ranges | None":
        """Returns the ranges whose `arrays` were saved, if any were. Raises ValueError if they do not fit."""
        if saved is None:
            return None
        empty = cls.empty(obs_spec)
        if any((saved[name].shape, saved[name].dtype) != (one.shape, one.dtype) for name, one in empty.arrays.items()):
            raise ValueError("its ranges do not fit its observations")
        return cls(empty.fields, {name: saved[name] for name in empty.arrays})

    @property
    def has_seen_any(self) -> bool:
        """Whether it has had any observation, as far as its fields can tell."""
        return all((one if one.dtype == bool else np.isfinite(one)).any() for one in self.arrays.values())

    def widened(self, rows: Arrays) -> "Ranges":
        """Returns the ranges that also hold these stored observations, [rows, ...] for each field."""
        arrays = {}
        for field in self.fields:
            own, values = self.arrays[field.name].copy(), _rows_of(field, rows[field.name])
            if field.counts:
                own[category_indices(field) + values] = True
            elif len(values):
                own = np.stack([np.minimum(own[0], values.min(0)), np.maximum(own[1], values.max(0))])
            arrays[field.name] = own
        return Ranges(self.fields, arrays)

    def joined(self, other: "Ranges") -> "Ranges":
        """Returns the ranges that hold both."""
        pairs = {name: (own, other.arrays[name]) for name, own in self.arrays.items()}
        arrays = {
            name: a | b if a.dtype == bool else np.stack([np.minimum(a[0], b[0]), np.maximum(a[1], b[1])])
            for name, (a, b) in pairs.items()
        }
        return Ranges(self.fields, arrays)

    @staticmethod
    def width(field: Field) -> int:
        """Returns how many of a stored field's elements have a range."""
        return field.shape[-1] - 1 if field.items else field.size

    @property
    def names(self) -> list[str]:
        """The elements' names, in the order of `outside`."""
        return [name for field in self.fields for name in _names(field)]

    def outside(self, rows: Arrays) -> Array:
        """Returns whether each element of each stored observation is unlike all that were seen, [rows, elements]."""
        columns = [np.zeros((len(next(iter(rows.values()))), 0), bool)]
        for field in self.fields:
            own, values = self.arrays[field.name], rows[field.name]
            if field.items:
                numbers = values[..., :-1]
                columns.append((((numbers < own[0]) | (numbers > own[1])) & (values[..., -1:] > 0)).any(1))
            else:
                values = _rows_of(field, values)
                is_new = (
                    ~own[category_indices(field) + values] if field.counts else (values < own[0]) | (values > own[1])
                )
                columns.append(is_new)
        return np.concatenate(columns, 1)

    def describe(self) -> dict[str, Any]:
        """Returns, by name, each number's (lowest, highest), and a list of each categorical element's values."""
        return dict(zip(self.names, (one for field in self.fields for one in self._described(field)), strict=True))

    def _described(self, field: Field) -> Iterator[Any]:
        own = self.arrays[field.name]
        if not field.counts:
            yield from map(tuple, own.T.tolist())
            return
        for i, seen in enumerate(np.split(own, np.cumsum(field.counts)[:-1])):
            yield [label_of(field, i, value) or value for value in (np.flatnonzero(seen) + field.starts[i]).tolist()]


def checked_ranges(ranges: Ranges | None) -> Ranges:
    """Returns the ranges, or raises ReliveError if there are none to judge an input by."""
    if ranges is None:
        raise ReliveError(
            "This policy was saved before relive recorded the ranges of its inputs. "
            f"`{as_command('resume')}` on its run takes them from the replay buffer."
        )
    if not ranges.fields:
        raise ReliveError("This policy sees only images, which have no ranges to lie outside.")
    return ranges


def category_indices(field: Field) -> Array:
    """Returns what to add to each element's value to get its place among all the field's categories."""
    return np.asarray(np.cumsum([0, *field.counts[:-1]]) - field.starts, np.int64)


def _rows_of(field: Field, values: Array) -> Array:
    """Returns [rows, elements], where each item of a set is a row."""
    if field.items:
        return np.asarray(values[values[..., -1] > 0][:, :-1])
    return values.reshape(len(values), field.size).astype(np.int64 if field.counts else np.float64)


def _names(field: Field) -> list[str]:
    if not field.items:
        return element_names("observation", field)
    parts = (".".join(map(str, (whole_name("observation", field), *item.path))) for item in field.items)
    return [name for part, item in zip(parts, field.items, strict=True) for name in indexed_names(part, item.shape)]
