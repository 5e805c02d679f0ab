"""CSV logs that a checkpoint can wind back."""

import csv
import io
import itertools
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from relive.experience import State
from relive.run.files import write_atomically, writing


class Table:
    """Rows wait in memory until `flush`, so the file grows by whole rows."""

    def __init__(self, path: Path, columns: list[str]) -> None:
        self.path, self._columns = path, columns
        self._pending = io.StringIO()
        self._writer = csv.writer(self._pending, lineterminator="\n")
        self._writer.writerow(columns)
        self._size = self._crc = self._rows = 0

    def start(self, state: State | None = None) -> str:
        """Drops all that was written after `state` was taken. Returns a notice if the rest has changed since."""
        with writing(self.path):
            content = self.path.read_bytes() if state and self.path.exists() else b""
            kept = content[: state["size"]] if state else b""
            is_intact = not state or (len(kept), zlib.crc32(kept)) == (state["size"], state["crc32"])
            if state and is_intact and kept.startswith(self._pending.getvalue().encode()):
                self._take_pending()
                self._size, self._crc, self._rows = state["size"], state["crc32"], state["rows"]
                os.truncate(self.path, self._size)
                return ""
            copy = self._keep_copy(content) if content and not is_intact else None
        self._write_again(content, state["rows"] if state else 0)
        if not state or is_intact:
            return ""
        notice = f"{self.path.name} was edited or removed, and {self._rows:,} of its {state['rows']:,} rows were found."
        return f"{notice} The edited file is kept as {copy.name}." if copy else notice

    def _keep_copy(self, content: bytes) -> Path:
        names = (self.path.with_suffix(f".edited{number}.csv") for number in itertools.count(1))
        write_atomically(copy := next(name for name in names if not name.exists()), content)
        return copy

    def _write_again(self, content: bytes, rows: int) -> None:
        """By column name, for a file that a spreadsheet saved or that a version with other columns wrote."""
        lines = content[: content.rfind(b"\n") + 1].decode("utf-8-sig", "replace").splitlines()
        try:
            for row in itertools.islice(csv.DictReader(lines), rows):
                if row.get("step"):
                    self.add(row)
        except csv.Error:
            pass  # the notice counts the rows that were found
        content = self._take_pending()
        write_atomically(self.path, content)
        self._size, self._crc = len(content), zlib.crc32(content)

    def add(self, row: Mapping[str, Any]) -> None:
        self._writer.writerow([row.get(column, "") for column in self._columns])
        self._rows += 1

    def flush(self, durably: bool = False) -> None:
        content = self._take_pending()
        if not content and not durably:
            return
        with writing(self.path), self.path.open("ab") as file:
            file.write(content)
            file.flush()
            if durably:
                os.fsync(file.fileno())
        self._size, self._crc = self._size + len(content), zlib.crc32(content, self._crc)

    def state(self) -> State:
        self.flush(durably=True)
        return {"size": self._size, "crc32": self._crc, "rows": self._rows}

    def _take_pending(self) -> bytes:
        content = self._pending.getvalue().encode()
        self._pending.seek(0)
        self._pending.truncate()
        return content
