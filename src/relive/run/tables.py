"""CSV logs that a checkpoint can wind back."""

import contextlib
import csv
import io
import os
from collections.abc import Mapping
from pathlib import Path

from relive.run.files import writing


class Table:
    """Rows wait in memory until `flush`, so the file grows by whole rows."""

    def __init__(self, path: Path, columns: list[str]) -> None:
        self.path, self._columns = path, columns
        self._pending = io.StringIO()
        self._writer = csv.writer(self._pending, lineterminator="\n")
        self.size = 0

    def start(self, size: int = 0) -> bool:
        """Drops all beyond the first `size` bytes. Returns whether the file really had that many."""
        with writing(self.path):
            kept = b""
            if size:
                with contextlib.suppress(FileNotFoundError), self.path.open("rb") as file:
                    kept = file.read(size)
            self.size = kept.rfind(b"\n") + 1
            with self.path.open("ab") as appending:
                appending.truncate(self.size)
        if not self.size:
            self._writer.writerow(self._columns)
        return self.size == size

    def add(self, row: Mapping[str, float]) -> None:
        self._writer.writerow([row.get(column, "") for column in self._columns])

    def flush(self, durably: bool = False) -> None:
        content = self._pending.getvalue().encode()
        if not content and not durably:
            return
        with writing(self.path), self.path.open("ab") as file:
            file.write(content)
            file.flush()
            if durably:
                os.fsync(file.fileno())
        self.size += len(content)
        self._pending.seek(0)
        self._pending.truncate()
