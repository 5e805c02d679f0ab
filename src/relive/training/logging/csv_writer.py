"""CSV logs that a checkpoint can wind back."""

import contextlib
import csv
import io
import itertools
import os
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from relive.core import locked_files
from relive.core.files import reporting_save_errors, write_atomically
from relive.core.types import State


class CsvWriter:
    """Rows wait in memory until `flush`, so the file grows by whole rows.

    While another program holds the file they wait longer, and checkpoints keep them.
    """

    def __init__(self, path: Path, columns: list[str]) -> None:
        self.path = path
        self._columns = columns
        self._pending: list[list[Any]] = []
        self._size = self._crc = self._rows = 0  # of what has been written
        self._is_checked = False  # whether the file is known to hold just that

    def start(self, state: State | None = None) -> str:
        """Drops all that was written after `state` was taken. Returns a notice if the rest has changed since."""
        if state:
            self._size = state["size"]
            self._crc = state["crc32"]
            self._rows = state["rows"]
            for row in csv.DictReader(io.StringIO(state.get("pending", ""))):
                self.add(row)
        return self._write(durably=False)

    def add(self, row: Mapping[str, Any]) -> None:
        self._pending.append(self._cells(row))

    def flush(self, durably: bool = False) -> None:
        if self._pending or durably or not self._is_checked:
            locked_files.notify(self.path, self._write(durably))

    def state_dict(self) -> State:
        self.flush(durably=True)
        pending = {"pending": _as_csv([self._columns, *self._pending]).decode()} if self._pending else {}
        return {"size": self._size, "crc32": self._crc, "rows": self._rows} | pending

    def _write(self, durably: bool) -> str:
        notice = ""
        with reporting_save_errors(self.path):
            try:
                if not self._is_checked:
                    notice = self._wind_back()
                self._append(durably)
            except PermissionError:
                if not self.path.is_file():
                    raise
                self._is_checked = False  # that program may save it, too
                locked_files.defer(self.path, self.flush, "its new rows are kept in the checkpoints")
        return notice

    def _append(self, durably: bool) -> None:
        with self.path.open("ab") as file:
            file.write(content := _as_csv(self._pending))
            file.flush()
            if durably:
                os.fsync(file.fileno())
        self._size, self._crc = self._size + len(content), zlib.crc32(content, self._crc)
        self._rows += len(self._pending)
        self._pending.clear()

    def _wind_back(self) -> str:
        content = b""
        notice = ""
        if self.path.exists():
            self.path.open("ab").close()  # fails at once if it is held
            content = self.path.read_bytes()
        kept = content[: self._size]
        is_intact = (len(kept), zlib.crc32(kept)) == (self._size, self._crc)
        if is_intact and kept.startswith(_as_csv([self._columns])):
            os.truncate(self.path, self._size)
        else:
            copy = self._keep_copy(content) if content and not is_intact else None
            rows = self._rows
            self._write_again(content)
            if not is_intact:
                notice = f"{self.path.name} was edited or removed, and {self._rows:,} of its {rows:,} rows were found."
                notice += f" The edited file is kept as {copy.name}." if copy else ""
        self._is_checked = True
        return notice

    def _keep_copy(self, content: bytes) -> Path:
        names = (self.path.with_suffix(f".edited{number}.csv") for number in itertools.count(1))
        write_atomically(copy := next(name for name in names if not name.exists()), content)
        return copy

    def _write_again(self, content: bytes) -> None:
        """Rewrites the file by column name, as a spreadsheet or a version with other columns has saved it."""
        whole = content[: max(content.rfind(b"\n"), content.rfind(b"\r")) + 1]
        lines = whole.decode("utf-8-sig", "replace").splitlines()
        found: list[list[Any]] = []
        with contextlib.suppress(csv.Error):  # the notice counts the rows that were found
            delimiter = csv.Sniffer().sniff("".join(lines[:1]), ",;\t").delimiter
            lines = lines if delimiter == "," else [line.replace(",", ".") for line in lines]  # decimal commas
            rows = (row for row in csv.DictReader(lines, delimiter=delimiter) if (row.get("step") or "").strip())
            found += map(self._cells, itertools.islice(rows, self._rows))
        write_atomically(self.path, content := _as_csv([self._columns, *found]))
        if locked_files.latest_content(self.path) != self.path:
            raise PermissionError  # it has been opened again since the check
        self._size, self._crc, self._rows = len(content), zlib.crc32(content), len(found)

    def _cells(self, row: Mapping[str, Any]) -> list[Any]:
        return [row.get(column, "") for column in self._columns]


def _as_csv(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
