"""Reads a run's CSV logs, however large they are and wherever their writer stopped."""

import csv
import math
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from relive.core.errors import ReliveError

Numbers = NDArray[np.float64]

_WHOLE_BYTES = 500_000  # a larger file is sampled, so that a report takes no longer for a long run
_SAMPLED_ROWS = 1500
_TAIL_BYTES = 65_536


@dataclass(frozen=True)
class Columns:
    """A log's numbers by column. An empty cell is NaN, and so is all of a column that the log lacks."""

    by_name: dict[str, Numbers] = field(default_factory=dict)
    is_sampled: bool = False  # evenly, with the first and last rows kept
    unreadable_rows: int = 0

    def __len__(self) -> int:
        return len(self.by_name.get("step", ()))

    def __getitem__(self, name: str) -> Numbers:
        return self.by_name[name] if name in self.by_name else np.full(len(self), np.nan)

    def points(self, name: str) -> tuple[Numbers, Numbers]:
        """Returns the steps at which the column has a value, and those values."""
        is_known = np.isfinite(self[name])
        return self["step"][is_known], self[name][is_known]

    def until(self, step: int) -> "Columns":
        """Returns the rows up to and including `step`."""
        is_kept = self["step"] <= step
        return replace(self, by_name={name: column[is_kept] for name, column in self.by_name.items()})

    def last(self, name: str) -> float:
        """Returns the column's latest value, or NaN if it has none."""
        values = self.points(name)[1]
        return float(values[-1]) if len(values) else math.nan


def read_columns(path: Path) -> Columns:
    """Returns a log's columns, in order of step. A missing file gives none, and a large one is sampled."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            header = _read_header(file)
            is_sampled = size > _WHOLE_BYTES
            # What follows the last line end is a row that was still being written.
            lines = _sample_lines(file, size) if is_sampled else file.read().split(b"\n")[:-1]
    except FileNotFoundError:
        return Columns()
    except OSError as error:
        raise ReliveError(f"Could not read {path}: {error.strerror}. Check its permissions.") from None
    if not header:
        return Columns()
    if "step" not in header:
        raise ReliveError(
            f"{path} has no column called step, so it is not as relive wrote it. "
            "Restore it, or save it again as comma-separated UTF-8."
        )
    lines = [line for line in map(bytes.strip, lines) if line]
    rows = [row for row in map(_numbers, lines) if len(row) == len(header)]
    cells = np.array(rows, dtype=np.float64).reshape(-1, len(header))
    cells = cells[np.isfinite(cells[:, header.index("step")])]
    cells = cells[np.argsort(cells[:, header.index("step")], kind="stable")]  # a spreadsheet may have sorted it
    return Columns(dict(zip(header, cells.T, strict=True)), is_sampled, len(lines) - len(cells))


def _read_header(file: BinaryIO) -> list[str]:
    line = file.readline()
    while line.count(b'"') % 2 and (more := file.readline()):  # an info key may hold a line break
        line += more
    try:
        return next(csv.reader([line.decode("utf-8-sig", "replace")])) if line.endswith(b"\n") else []
    except csv.Error:
        return ["unreadable"]


def _sample_lines(file: BinaryIO, size: int) -> list[bytes]:
    lines = [file.readline()]
    for offset in np.linspace(file.tell(), size, _SAMPLED_ROWS, endpoint=False).astype(int).tolist():
        if offset >= file.tell():
            file.seek(offset)
            file.readline()
            lines.append(file.readline())
    file.seek(max(0, size - _TAIL_BYTES))
    lines = [line for line in lines if line.endswith(b"\n")]
    return lines + [last for last in file.read().split(b"\n")[1:-1][-1:] if last + b"\n" not in lines[-1:]]


def _numbers(line: bytes) -> list[float]:
    try:
        return [float(cell) if cell else math.nan for cell in line.split(b",")]
    except ValueError:
        return []
