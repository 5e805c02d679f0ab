"""A sweep's runs as Ray actors. Each trains in a folder of its node's, and sends it home at every checkpoint."""

import contextlib
import functools
import math
import shutil
import tempfile
import time
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relive.actors.remote.code_bundle import CodeBundle
from relive.actors.remote.connection import (
    Failure,
    RemoteWorker,
    WorkerConnection,
    WorkerLost,
    close_all,
    pickle_factory,
)
from relive.actors.remote.ray_cluster import RayActor
from relive.core.errors import ReliveError
from relive.core.files import PARTIAL, write_atomically, writing
from relive.core.run_dir import LOCK
from relive.experiments.sweep.pool import Change
from relive.reporting.sweep_index import SweepFolder

_SECONDS_BETWEEN_NEWS = 1.0
_MOST_RESTARTS = 3

Files = dict[str, bytes | None]  # by their paths in a run's folder; None for one that has gone


@dataclass(frozen=True)
class _News:
    files: Files
    end: str = ""  # "finished" or "stopped"


class _Mirror:
    def __init__(self, folder: Path) -> None:
        self.folder, self._stamps = folder, dict[str, tuple[int, int]]()

    def changes(self) -> Files:
        paths = [path for path in self.folder.rglob("*") if path.is_file() and not path.name.startswith(LOCK)]
        stats = {path.relative_to(self.folder).as_posix(): path.stat() for path in paths if path.suffix != PARTIAL}
        before, self._stamps = self._stamps, {name: (one.st_mtime_ns, one.st_size) for name, one in stats.items()}
        changed = [name for name, stamp in self._stamps.items() if before.get(name) != stamp]
        files: Files = {name: (self.folder / name).read_bytes() for name in changed}
        return files | dict.fromkeys(before.keys() - self._stamps.keys())

    def apply(self, files: Files) -> None:
        """In an order that leaves a whole checkpoint wherever it is cut off."""

        def turn(name: str) -> int:
            is_state, is_policy = name.startswith("checkpoint/state"), "/" not in name and name.endswith("tensors")
            return 3 if files[name] is None else 2 if is_policy else 1 if is_state else 0

        for name in sorted(files, key=turn):
            if (content := files[name]) is not None:
                write_atomically(self.folder / name, content)
            else:
                with writing(self.folder / name):
                    (self.folder / name).unlink(missing_ok=True)


class _Trainer(RemoteWorker):
    def __init__(self, settings: dict[str, Any], files: Files) -> None:
        from relive.api.train import Training

        self._mirror = _Mirror(Path(tempfile.mkdtemp(prefix="relive_"), "run"))
        self._mirror.apply(files)
        self._mirror.changes()
        self._events = iter(Training(out=self._mirror.folder, resume=True, **{} if files else settings))

    def work(self, must_stop: bool) -> Generator[None, None, _News]:
        yield
        if must_stop:
            self._events.close()
            return _News(self._mirror.changes(), "stopped")
        due = time.monotonic() + _SECONDS_BETWEEN_NEWS
        for event in self._events:
            if event.kind == "checkpoint":
                return _News(self._mirror.changes())
            if time.monotonic() > due:
                return _News({})
        return _News(self._mirror.changes(), "finished")

    def close(self) -> None:
        self._events.close()
        shutil.rmtree(self._mirror.folder.parent, ignore_errors=True)


class RayRun:
    """One that is lost with its node goes on elsewhere, from its last checkpoint."""

    def __init__(self, folder: SweepFolder, name: str, threads: int) -> None:
        self.name, self._folder, self._threads = name, folder, threads
        self._mirror, self._settings = _Mirror(folder.run(name).path), folder.read_plan().settings(name)
        self._must_stop, self._restarts = False, 0
        self._ending: Change | None = None
        folder.forget_end(name)
        self._start()

    def _start(self) -> None:
        files = _Mirror(self._mirror.folder).changes() if self._folder.run(self.name).is_run else {}
        start = pickle_factory(functools.partial(_Trainer, self._settings, files))
        self._link = WorkerConnection(RayActor(self._threads), pickle_factory(CodeBundle.around(start)), math.inf)

    def has_ended(self) -> bool:
        try:
            reply = None if self._ending else self._link.poll(0)
        except WorkerLost as lost:
            self._restarts += 1
            if self._restarts > _MOST_RESTARTS or self._must_stop:
                self._end(Change(self.name, "stopped" if self._must_stop else "failed", f"Its process {lost}."))
            else:
                close_all([self._link], grace_seconds=0)
                self._start()
            return self._ending is not None
        if isinstance(reply, Failure):
            error = reply.exception("its Ray worker")
            is_mistake = isinstance(error, ReliveError)
            cause = str(error) if is_mistake else f"{type(error).__name__}: {error}"
            self._end(Change(self.name, "failed", cause, "" if is_mistake else reply.traceback.rstrip()))
        elif reply is not None:
            news = reply if isinstance(reply, _News) else _News({})
            self._mirror.apply(news.files)
            if news.end:
                self._end(Change(self.name, "finished" if news.end == "finished" else "stopped"))
            else:
                self._link.submit(self._must_stop)
        return self._ending is not None

    def _end(self, change: Change) -> None:
        self._ending = change
        close_all([self._link])
        log = self._folder.log(self.name)
        with writing(log):
            log.parent.mkdir(exist_ok=True)
            with log.open("a", encoding="utf-8") as file:
                print(f"{time.strftime('%F %T')} {change.kind} on Ray. {change.traceback or change.cause}", file=file)
        if change.kind != "stopped":
            self._folder.note_end(self.name, change.cause)

    def ask_to_stop(self) -> None:
        self._must_stop = True

    def kill(self) -> None:
        with contextlib.suppress(Exception):  # the cluster itself may be gone
            close_all([self._link] * (self._ending is None), grace_seconds=0)

    def ending(self, was_asked_to_stop: bool) -> Change:
        return self._ending or Change(self.name, "stopped")
