"""A sweep's runs as Ray actors. Each trains in a folder on its node, which is copied back at every checkpoint."""

import contextlib
import functools
import shutil
import tempfile
import time
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from relive.actors.remote.connection import Failure, Ready, RemoteWorker, WorkerConnection, WorkerLost, close_all
from relive.actors.remote.launcher import Launcher
from relive.core.files import PARTIAL, reporting_save_errors, write_atomically
from relive.core.run_dir import LOCK
from relive.experiments.sweep.pool import Change, WorkerRun
from relive.reporting.sweep_index import SweepFolder

_REPORT_SECONDS = 1.0  # the worker can be told to stop only between its reports
_MAX_RESTARTS = 3

Files = dict[str, bytes | None]  # contents, by their paths in a run's folder; None for a deleted file


@dataclass(frozen=True)
class _Progress:
    """A worker's report: the files that changed, and how the run ended if it has."""

    files: Files
    end: Literal["finished", "stopped"] | None = None


class _FolderMirror:
    """One of two copies of a run's folder, which are kept the same by sending their changes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._stamps: dict[str, tuple[int, int]] = {}

    def changes(self) -> Files:
        """Returns the files that were written or deleted since the last call."""
        paths = [path for path in self.folder.rglob("*") if path.is_file() and not path.name.startswith(LOCK)]
        stats = {path.relative_to(self.folder).as_posix(): path.stat() for path in paths if path.suffix != PARTIAL}
        before = self._stamps
        self._stamps = {name: (stat.st_mtime_ns, stat.st_size) for name, stat in stats.items()}
        changed = [name for name, stamp in self._stamps.items() if before.get(name) != stamp]
        files: Files = {name: (self.folder / name).read_bytes() for name in changed}
        return files | dict.fromkeys(before.keys() - self._stamps.keys())

    def apply(self, files: Files) -> None:
        """Writes and deletes `files`, in an order that leaves a whole checkpoint wherever it is cut off."""

        def order(name: str) -> tuple[bool, bool, bool]:
            is_policy = "/" not in name and name.endswith("tensors")
            return files[name] is None, is_policy, name.startswith("checkpoint/state")

        for name in sorted(files, key=order):
            if (content := files[name]) is not None:
                write_atomically(self.folder / name, content)
            else:
                with reporting_save_errors(self.folder / name):
                    (self.folder / name).unlink(missing_ok=True)


class _RayTrainer(RemoteWorker):
    """Trains a run in a temporary folder: the one in `files`, or without any a new one with `settings`."""

    def __init__(self, settings: dict[str, Any], files: Files) -> None:
        from relive.api.train import Training

        self._mirror = _FolderMirror(Path(tempfile.mkdtemp(prefix="relive_"), "run"))
        self._mirror.apply(files)
        self._mirror.changes()
        self._events = iter(Training(out=self._mirror.folder, resume=True, **{} if files else settings))

    def work(self, must_stop: bool) -> Generator[None, None, _Progress]:
        """Trains until the next checkpoint or report is due, or with `must_stop` saves and stops."""
        yield
        if must_stop:
            self._events.close()
            return _Progress(self._mirror.changes(), "stopped")
        due = time.monotonic() + _REPORT_SECONDS
        for event in self._events:
            if event.kind == "checkpoint":
                return _Progress(self._mirror.changes())
            if time.monotonic() > due:
                return _Progress({})
        return _Progress(self._mirror.changes(), "finished")

    def close(self) -> None:
        """Ends the training, and deletes its folder on this node."""
        self._events.close()
        shutil.rmtree(self._mirror.folder.parent, ignore_errors=True)


class RayRun(WorkerRun):
    """A run on a Ray cluster. If its node is lost, it resumes on another from its last checkpoint."""

    def __init__(self, launcher: Launcher, folder: SweepFolder, name: str, threads: int) -> None:
        self._launcher = launcher
        self._mirror = _FolderMirror(folder.run(name).path)
        self._must_stop = False
        self._restarts = 0
        super().__init__(folder, name, threads)

    def _start_worker(self) -> WorkerConnection:
        files = _FolderMirror(self._mirror.folder).changes() if self._folder.run(self.name).is_run else {}
        make_worker = functools.partial(_RayTrainer, self._folder.settings(self.name), files)
        return self._launcher.start(self._launcher.serialize(make_worker), cpus=self._threads)

    def _receive(self, reply: Ready | _Progress) -> None:
        progress = _Progress({}) if isinstance(reply, Ready) else reply
        self._mirror.apply(progress.files)
        if progress.end:
            self._end(Change(self.name, progress.end))
        else:
            self._connection.submit(self._must_stop)

    def _end(self, outcome: Change | Failure | WorkerLost) -> None:
        if isinstance(outcome, WorkerLost) and self._restarts < _MAX_RESTARTS and not self._must_stop:
            self._restarts += 1
            self.kill()
            self._connection = self._start_worker()
        else:
            super()._end(outcome)
            close_all([self._connection])

    def ask_to_stop(self) -> None:
        """Asks the run to save and stop, after its next report."""
        self._must_stop = True

    def kill(self) -> None:
        """Ends the worker at once."""
        with contextlib.suppress(Exception):  # the cluster itself may be gone
            super().kill()

    def ending(self, was_asked_to_stop: bool) -> Change:
        """Returns how the run ended, and writes that in its log."""
        change = super().ending(was_asked_to_stop)
        path = self._folder.log(self.name)
        with reporting_save_errors(path):
            path.parent.mkdir(exist_ok=True)
            with path.open("a", encoding="utf-8") as log:
                print(f"{time.strftime('%F %T')} {change.kind} on Ray. {change.traceback or change.cause}", file=log)
        return change
