"""Lets a run go on while another program holds one of its files, as Excel does on Windows."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

_PATIENCE = 20 if os.name == "nt" else 0  # tries: a virus scanner or a reader lets go within moments


@dataclass
class _Backlog:
    notify: Callable[[str], None]
    retries: dict[Path, Callable[[], None]] = field(default_factory=dict)


_RUNS: dict[Path, _Backlog] = {}  # by the folder of each run that is open


@contextlib.contextmanager
def deferring(folder: Path, notify: Callable[[str], None]) -> Iterator[None]:
    """Meanwhile, a write to a held file in `folder` is put off. Each is tried once more at the end."""
    _RUNS[folder] = backlog = _Backlog(notify)
    try:
        yield
    finally:
        for retry in list(backlog.retries.values()):
            with contextlib.suppress(OSError, ValueError):  # the checkpoint has it, for the next start
                retry()
        _RUNS.pop(folder, None)


def notify(path: Path, notice: str) -> None:
    if backlog := _backlog(path):
        backlog.notify(notice)


def defer(path: Path, retry: Callable[[], None], meanwhile: str) -> None:
    if backlog := _backlog(path):
        backlog.retries[path] = retry
        backlog.notify(
            f"{path.name} is open in another program, or is read-only. Training goes on, and {meanwhile}. "
            "It is brought up to date once it is free; after the run's end, `relive resume` does that."
        )


def waiting(path: Path) -> Path:
    """Where the newer content of a held file waits."""
    return path.with_suffix(f".waiting{path.suffix}")


def newest(path: Path) -> Path:
    return waiting(path) if path.name and waiting(path).is_file() else path


def replace(source: Path, target: Path) -> None:
    """`os.replace`, except that a run's held file is replaced later."""
    backlog = _backlog(target)
    if backlog:
        backlog.retries.pop(target, None)
        with contextlib.suppress(OSError):
            waiting(target).unlink()
    for _ in range(_PATIENCE):
        with contextlib.suppress(PermissionError):
            os.replace(source, target)
            return
        time.sleep(0.05)
    try:
        os.replace(source, target)
    except PermissionError:
        if not (backlog and target.is_file()):
            raise
        os.replace(source, aside := waiting(target))
        defer(target, lambda: os.replace(aside, target), f"the newer content is in {aside.name}")


def _backlog(path: Path) -> _Backlog | None:
    return next((_RUNS[folder] for folder in path.parents if folder in _RUNS), None)
