"""The CSV file of a live system's decisions, in a form that `data` reads back."""

import csv
import io
import os
from pathlib import Path
from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.output_paths import reporting_write_errors
from relive.core.spreadsheets import inert
from relive.core.types import Array, Arrays, Field
from relive.envs.names import element_names, indexed_names, whole_name
from relive.envs.spaces import Spaces, SpaceWriter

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
        self._written: set[str] = set()  # the tickets of rows that the checkpoint did not know of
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
        self._written = {line.partition(b",")[0].decode(errors="replace") for line in tail.split(b"\n")[:-1]}
        self._path = path

    def observation_cells(self, given: Any, row: Arrays, mask: Array | None) -> list[Any]:
        """Returns an observation's cells. A table's are as they were `given`, so that an unknown label is kept."""
        table = self._table if self._table and self._table.recodes_inputs else None
        cells = [cell for field in self._spaces.fields for cell in _numbers(row[field.name])]
        if table:
            cells = table.row({field.name if field.path else "": row[field.name][0] for field in self._spaces.fields})
            for index, (column, own) in enumerate(zip(table.inputs, table.columns_of(given, True) or (), strict=False)):
                is_unknown = column.labels and np.isnan(column.codes(own)[0])
                cells[index] = str(own[0] or "") if is_unknown else cells[index]
                cells[index] = cells[index] if column.labels or cells[index] is None else f"{cells[index]:.7g}"
        masks = _numbers(np.ones(self._spaces.actions.count, bool) if mask is None else mask) if self._has_masks else []
        labels = [bool(one.labels) for one in table.inputs] if table else [False] * len(cells)
        return [
            inert(str(one)) if is_label and one else one for one, is_label in zip(cells, labels, strict=True)
        ] + masks

    def action_cells(self, stored: Any) -> list[Any]:
        """Returns a stored action's cells."""
        actions = self._spaces.actions
        action = actions.decode(stored)
        if self._table and self._table.recodes_actions:
            label = self._table.label(action)
            labels = label.values() if isinstance(label, dict) else [label]
            return [inert(one) if isinstance(one, str) else one for one in labels]
        leaves = {field.name: field.zeros(1) for field in actions.fields}
        self._writer.write(action, leaves, 0)
        return [cell for values in leaves.values() for cell in _numbers(values)]

    def add(self, ticket: str, start: list[Any], outcome: list[Any] | None) -> None:
        """Adds a row. `start` is its cells up to the observation's; the last of an episode has no `outcome`."""
        if ticket not in self._written:
            csv.writer(self._lines).writerow([ticket, *start, *(outcome or [None] * len(self._outcome))])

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


def _numbers(values: Array) -> list[Any]:
    flat = np.ravel(values)
    return list(map(str, flat.astype(np.uint8) if flat.dtype == bool else flat))


def _line(cells: list[str]) -> bytes:
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue().encode()
