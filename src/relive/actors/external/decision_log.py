"""The CSV file of a live system's decisions, in a form that `data` reads back."""

import csv
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.output_paths import reporting_write_errors
from relive.core.spreadsheets import inert
from relive.core.types import Array, Arrays, Field, State
from relive.envs.names import element_names, indexed_names, whole_name
from relive.envs.spaces import Spaces, SpaceWriter
from relive.envs.table import is_blank

_LONGEST_LINE = 2**20


class DecisionLog:
    """Appends a row for each step once its reward has come, and one for an episode's last observation."""

    def __init__(self, spaces: Spaces) -> None:
        if spaces.obs_spec.images or any(field.items for field in spaces.fields):
            raise ReliveError("log cannot apply to images or sets, which do not fit in a table. Remove it.")
        self._spaces, self._table = spaces, spaces.naming.table
        table = self._table
        inputs = [f"observation.{one.name}" for one in table.inputs] if table else []
        actions = [f"action.{one.name}" for one in table.actions] if table and table.recodes_actions else []
        inputs = [name.replace("observation.observation.", "observation.") for name in inputs]
        inputs = inputs or [name for field in spaces.fields for name in _names("observation", field)]
        actions = actions or [name for field in spaces.actions.fields for name in _names("action", field)]
        actions = ["action"] if len(actions) == 1 else [name.replace("action.action.", "action.") for name in actions]
        masks = indexed_names("action_mask", (spaces.actions.count,)) if self._has_masks else []
        self._outcome = [*actions, "action_prob", "reward", "terminated", "truncated", "decided_by"]
        self._outcome += [f"policy_{name}" for name in actions]
        self._header = ["ticket", "time", "user", "episode", "step", *inputs, *masks, *self._outcome]
        self._writer = SpaceWriter(spaces.actions.fields)
        self._lines = io.StringIO()
        self._path: Path | None = None
        self.named_path: str | None = None  # unless it is in the run's folder
        self.written: set[str] = set()  # the tickets of steps that may still wait, but have their rows
        self.size = 0  # in bytes, as far as it has been written

    @property
    def _has_masks(self) -> bool:
        return self._spaces.obs_spec.masked and not self._spaces.obs_spec.mask_fields

    def open(self, path: Path, is_resumed: bool) -> None:
        """Starts the file, or goes on with the run's own. A line that a kill cut short is removed."""
        header = _line(self._header)
        with reporting_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a+b") as file:
                file.seek(0)
                if (first := file.readline(_LONGEST_LINE)) and not (is_resumed and first == header):
                    raise ReliveError(f"{path} holds another log, or other columns. Give log a new file.")
                file.write(b"" if first else header)
                file.seek(start := min(self.size, file.seek(0, os.SEEK_END)))
                tail = file.read()
                self.size = file.truncate(start + tail.rfind(b"\n") + 1)
        self.written |= {line.partition(b",")[0].decode(errors="replace") for line in tail.split(b"\n")[:-1]}
        self._path = path

    def observation_cells(self, given: Any, row: Arrays, mask: Array | None) -> list[Any]:
        """Returns an observation's cells. A table's are as they were `given`, so that an unknown label is kept."""
        table, fields = self._table, self._spaces.fields
        cells = [cell for field in fields for cell in _numbers(row[field.name])]
        if table and (columns := table.columns_of(given, fields, is_one=True)):
            pairs = zip(table.inputs, columns, strict=True)
            cells = [_cell(own[0] if one.labels else one.numbers(own)[0]) for one, own in pairs]
        elif table and table.recodes_inputs:
            cells = list(map(_cell, table.row({one.name if one.path else "": row[one.name][0] for one in fields})))
        legal = np.ones(self._spaces.actions.count, bool) if mask is None else mask
        return cells + _numbers(legal) if self._has_masks else cells

    def action_cells(self, stored: Any) -> list[Any]:
        """Returns a stored action's cells."""
        action = self._spaces.actions.decode(stored)
        return self.given_cells(self._table.label(action) if self._table else action)

    def given_cells(self, action: Any) -> list[Any]:
        """Returns the cells of an action as the caller's program has it."""
        if self._table and self._table.recodes_actions:
            return [_cell(action[one.name] if hasattr(action, "keys") else action) for one in self._table.actions]
        leaves = {field.name: field.zeros(1) for field in self._spaces.actions.fields}
        self._writer.write(action, leaves, 0)
        return [cell for values in leaves.values() for cell in _numbers(values)]

    def add(self, ticket: str, start: list[Any], outcome: list[Any] | None = None, ends: Sequence[int] = ()) -> None:
        """Adds a row. `start` is its cells up to the observation's. With no `outcome` it may still have end flags."""
        if ticket in self.written:
            self.written.remove(ticket)
            return
        flags = dict(zip(("terminated", "truncated"), ends, strict=False))
        csv.writer(self._lines).writerow([ticket, *start, *(outcome or map(flags.get, self._outcome))])

    def state_dict(self) -> State:
        return {"size": self.size, "written": sorted(self.written), "path": self.named_path}

    def load_state_dict(self, state: State) -> None:
        self.size, self.written = state["size"], set(state["written"])

    def flush(self) -> None:
        """Writes the rows so far. If that fails they are kept, and nothing of them stays in the file."""
        if self._path and (text := self._lines.getvalue()):
            with reporting_write_errors(self._path), self._path.open("ab") as file:
                if (end := file.seek(0, os.SEEK_END)) > self.size:
                    file.truncate(self.size)
                elif not end:  # it was moved away, as logs are
                    file.write(_line(self._header))
                file.write(text.encode(errors="backslashreplace"))
                file.flush()
                self.size = os.fstat(file.fileno()).st_size
            self._lines = io.StringIO()


def _names(side: str, field: Field) -> list[str]:
    if not field.names:
        return element_names(side, field)
    return [name if name.startswith(whole_name(side, field)) else f"{side}.{name}" for name in field.names]


def _cell(value: Any) -> str | None:
    return None if is_blank(value) else inert(value) if isinstance(value, str) else str(np.ravel(value)[0])


def _numbers(values: Array) -> list[Any]:
    flat = np.ravel(values)
    return list(map(str, flat.astype(np.uint8) if flat.dtype == bool else flat))


def _line(cells: list[str]) -> bytes:
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue().encode()
