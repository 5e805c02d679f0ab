"""Deferred writes, so that a run continues while another program locks one of its files, as Excel does on Windows."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from relive.core.errors import as_command

_REPLACE_ATTEMPTS = 20 if os.name == "nt" else 0  # a virus scanner or a reader lets go within moments


@dataclass
class _Backlog:
    """One run's deferred writes, by path, and the callback that tells the user of them."""

    notify: Callable[[str], None]
    retries: dict[Path, Callable[[], None]] = field(default_factory=dict)


_BACKLOGS: dict[Path, _Backlog] = {}  # by the folder of each run that is open


@contextlib.contextmanager
def deferring_writes(folder: Path, notify: Callable[[str], None]) -> Iterator[None]:
    """A context in which writes to locked files in `folder` are deferred. Each is retried once on exit."""
    backlog = _Backlog(notify)
    _BACKLOGS[folder] = backlog
    try:
        yield
    finally:
        for retry in list(backlog.retries.values()):
            with contextlib.suppress(OSError, ValueError):  # the checkpoint has it, for the next start
                retry()
        _BACKLOGS.pop(folder, None)


def notify(path: Path, notice: str) -> None:
    """Sends `notice` to the user of the open run that `path` belongs to, if there is one."""
    if backlog := _backlog(path):
        backlog.notify(notice)


def defer(path: Path, retry: Callable[[], None], meanwhile: str) -> None:
    """Schedules `retry` for a locked file of an open run, and tells the user what happens `meanwhile`."""
    if backlog := _backlog(path):
        backlog.retries[path] = retry
        backlog.notify(
            f"{path.name} is open in another program, or is read-only. Training goes on, and {meanwhile}. "
            f"It is brought up to date once it is free; after the run's end, `{as_command('resume')}` does that."
        )


def side_file(path: Path) -> Path:
    """Returns the side file that holds newer content while `path` is locked."""
    return path.with_suffix(f".waiting{path.suffix}")


def latest_content(path: Path) -> Path:
    """Returns the file with the latest content for `path`: its side file if there is one, or else itself."""
    return side_file(path) if path.name and side_file(path).is_file() else path


def replace(source: Path, target: Path) -> None:
    """Does `os.replace`, deferring it if `target` is a locked file of an open run."""
    backlog = _backlog(target)
    if backlog:
        backlog.retries.pop(target, None)
        with contextlib.suppress(OSError):
            side_file(target).unlink()
    for _ in range(_REPLACE_ATTEMPTS):
        with contextlib.suppress(PermissionError):
            os.replace(source, target)
            return
        time.sleep(0.05)
    try:
        os.replace(source, target)
    except PermissionError:
        if not (backlog and target.is_file()):
            raise
        os.replace(source, aside := side_file(target))
        defer(target, lambda: os.replace(aside, target), f"the newer content is in {aside.name}")


def _backlog(path: Path) -> _Backlog | None:
    return next((_BACKLOGS[folder] for folder in path.parents if folder in _BACKLOGS), None)
