"""Keeps the numbers in each step's `info` beside the replay buffer's rows.

What an info holds is known only once it comes, so a column is made for each new key, type and shape. Its name is
those three as JSON, and its last element says whether the row had it.
"""

import functools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from relive.core.types import Array, Arrays

PREFIX = "info/"
_LARGEST_ARRAY = 256
_MOST_COLUMNS = 64

Packed = dict[str, list[float]]  # one row, by column


def packed(info: dict[Any, Any]) -> Packed:
    """Returns a copy of the numbers in an `info` dict, by column."""
    return dict(_leaves(info, ()))


def _leaves(info: dict[Any, Any], path: tuple[str, ...]) -> Iterator[tuple[str, list[float]]]:
    for key, value in info.items():
        if isinstance(key, str) and isinstance(value, dict):
            yield from _leaves(value, (*path, key))
        elif isinstance(key, str) and isinstance(value, int | float | np.generic | np.ndarray | list | tuple):
            try:
                array = np.asarray(value)
            except ValueError:  # a ragged list
                continue
            if array.dtype.kind in "biuf" and array.size <= _LARGEST_ARRAY:
                yield _name((*path, key), array.dtype.str, array.shape), [*array.ravel().tolist(), 1.0]


def column_name(key: str, example: Array) -> str:
    """Returns the name of the column for a top-level key with values like `example`."""
    return _name((key,), example.dtype.str, example.shape)


@functools.lru_cache(1024)
def _name(path: tuple[str, ...], dtype: str, shape: tuple[int, ...]) -> str:
    return PREFIX + json.dumps([path, dtype, shape])


_described = functools.lru_cache(1024)(lambda name: json.loads(name.removeprefix(PREFIX)))


class InfoStore:
    """The columns of numbers from `info`, which HER and counterfactual relabelling read."""

    def __init__(self, capacity: int) -> None:
        self.columns: Arrays = {}
        self._capacity = capacity

    def column(self, name: str, width: int) -> Array:
        if name not in self.columns:
            self.columns[name] = np.zeros((self._capacity, width))
        return self.columns[name]

    def put(self, slot: int, row: Packed) -> None:
        for name, column in self.columns.items():
            column[slot] = row.get(name, 0.0)
        for name, values in row.items():
            if name not in self.columns and len(self.columns) < _MOST_COLUMNS:
                self.column(name, len(values))[slot] = values

    def read(self, slots: Array) -> Array:
        """Returns an array of `info` dicts, as environments that take batches expect."""
        infos: list[dict[str, Any]] = [{} for _ in range(len(slots))]
        for name, column in self.columns.items():
            (*parents, key), dtype, shape = _described(name)
            rows = column[slots]
            holders = np.flatnonzero(rows[:, -1])
            values = rows[holders, :-1].astype(dtype).reshape(len(holders), *shape)
            for holder, value in zip(holders.tolist(), values if shape else values.tolist(), strict=True):
                info = infos[holder]
                for parent in parents:
                    info = info.setdefault(parent, {})
                info[key] = value
        return np.fromiter(infos, object, len(infos))
