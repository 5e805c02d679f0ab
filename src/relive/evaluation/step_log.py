"""Writes every step of an evaluation to a CSV file."""

import csv
import functools
import json
import operator
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from relive.core.output_paths import atomic_output, reporting_write_errors
from relive.core.spreadsheets import inert
from relive.core.types import Field
from relive.envs.names import element_names, indexed_names, label_of
from relive.envs.spaces import Spaces, SpaceWriter
from relive.policy.rollout import Consequence, Move


class StepLog(Protocol):
    """Is told of every step of an evaluation, one player after another."""

    def begin(self, player: str, cap: int) -> None:
        """Marks the steps that follow as this player's."""

    def discard(self) -> None:
        """Drops the steps since `begin`."""

    def add(self, record: Move | Consequence) -> None:
        """Takes an action or its outcome."""


class StepTable:
    """A CSV file of steps, written by `save`.

    Until then rows wait in a temporary file, since a new `info` key, and so a new column, may come at any step.
    """

    def __init__(self, path: Path, spaces: Spaces) -> None:
        self._path = path
        self._player = ""
        self._cap = 0
        self._begun_at = 0
        self._writer = SpaceWriter(spaces.fields)
        self._observation = {field.name: field.zeros(1) for field in spaces.fields}
        self._action_fields = spaces.actions.fields
        self._columns = ["player", "episode", "step"]
        outcome = ["reward", "terminated", "truncated", "capped"]
        for side, fields in (("observation", spaces.fields), ("action", self._action_fields)):
            taken = {*self._columns, *outcome}
            names = (name for field in fields for name in element_names(side, field))
            self._columns += [
                f"{side}.{one}" if one in taken or one.startswith("info_") else inert(one) for one in names
            ]
        self._columns += outcome
        self._info_columns: dict[str, None] = {}
        self._moves: dict[int, tuple[int, list[str]]] = {}  # by episode, until their consequences come
        with reporting_write_errors(path):
            self._rows = tempfile.TemporaryFile("w+", encoding="ascii", dir=path.parent)  # noqa: SIM115

    def begin(self, player: str, cap: int) -> None:
        """Marks the steps that follow as this player's."""
        with reporting_write_errors(self._path):
            self._player = inert(player)
            self._cap = cap
            self._begun_at = self._rows.tell()

    def discard(self) -> None:
        """Drops the steps since `begin`."""
        with reporting_write_errors(self._path):
            self._rows.seek(self._begun_at)
            self._rows.truncate()

    def add(self, record: Move | Consequence) -> None:
        """Takes an action or its outcome. A row is written once both have come."""
        if isinstance(record, Move):
            self._writer.write(record.observation, self._observation, 0)
            parts = (functools.reduce(operator.getitem, one.path, record.action) for one in self._action_fields)
            pairs = zip(
                (*self._writer.fields, *self._action_fields), (*self._observation.values(), *parts), strict=True
            )
            self._moves[record.episode] = record.step + 1, [cell for pair in pairs for cell in _shown(*pair)]
            return
        step, cells = self._moves.pop(record.episode)
        ends = [record.terminated, record.truncated]
        ends.append(step == self._cap and not any(ends))
        info = {name: cell for key, value in record.info.items() for name, cell in _cells(f"info_{key}", value)}
        self._info_columns |= dict.fromkeys(info)
        row = [self._player, record.episode + 1, step, *cells, record.reward, *map(int, ends)]
        with reporting_write_errors(self._path):
            print(json.dumps([row, info]), file=self._rows)

    def save(self) -> None:
        """Writes the CSV file, atomically."""
        with (
            atomic_output(self._path) as partial,
            reporting_write_errors(self._path),
            partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
        ):
            table = csv.writer(file)
            table.writerow([*self._columns, *self._info_columns])
            self._rows.seek(0)
            for row, info in map(json.loads, self._rows):
                table.writerow([*row, *(info.get(column, "") for column in self._info_columns)])

    def close(self) -> None:
        """Deletes the temporary file."""
        with reporting_write_errors(self._path):
            self._rows.close()


def _shown(field: Field, values: Any) -> list[str]:
    """Returns a field's cells: the label of each element's value, or else its number."""
    numbers = _numbers(values)
    if not field.labels:
        return numbers
    return [inert(label) if (label := label_of(field, i, cell)) else cell for i, cell in enumerate(numbers)]


def _numbers(values: Any) -> list[str]:
    """Returns each element with the fewest digits that give it back in its own dtype."""
    flat = np.ravel(values)
    return list(map(str, flat.astype(np.uint8) if flat.dtype == bool else flat))


def _cells(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, child in value.items():
            yield from _cells(f"{name}.{key}", child)
    elif isinstance(value, list | tuple):
        for i, child in enumerate(value):
            yield from _cells(f"{name}[{i}]", child)
    elif isinstance(value, int | float | np.generic | np.ndarray) and np.asarray(value).dtype.kind in "biuf":
        yield from zip(indexed_names(name, np.shape(value)), _numbers(value), strict=True)
    elif isinstance(value, np.ndarray):
        yield from _cells(name, value.tolist())
    elif value is not None:
        yield name, inert(str(value))
