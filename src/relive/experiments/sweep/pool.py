"""Schedules a sweep's runs, a few at a time, each in a new process so that none can affect another."""

import functools
import math
import time
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from relive.actors.remote.connection import Failure, Ready, WorkerConnection, WorkerLost, close_all, pickle_factory
from relive.actors.remote.processes import ChildProcess
from relive.core.files import reporting_save_errors
from relive.core.hardware import THREAD_LIMITS
from relive.experiments.sweep.worker import LocalTrainer
from relive.reporting.sweep_index import FORMAT, SweepFolder

_GRACE_SECONDS = 60  # for a run to save in; one that hangs is then killed
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Change:
    """A change in a run's status."""

    name: str
    kind: Literal["started", "resumed", "finished", "failed", "stopped"]
    cause: str = ""  # of a failure, in about a line
    traceback: str = ""


class Run(Protocol):
    """A run that has been started, as `run_all` sees it."""

    name: str

    def has_ended(self) -> bool:
        """Returns whether it has ended, without waiting."""

    def ask_to_stop(self) -> None:
        """Asks it to save and stop, without waiting."""

    def kill(self) -> None:
        """Ends it at once, if it has not ended."""

    def ending(self, was_asked_to_stop: bool) -> Change:
        """Returns how it ended, and records a failure in the sweep's folder."""


class WorkerRun:
    """The base class of a `Run` that is trained by a worker: reads the worker's replies, and says how it ended."""

    def __init__(self, folder: SweepFolder, name: str, threads: int) -> None:
        self.name = name
        self._folder = folder
        self._threads = threads
        self._outcome: Change | Failure | WorkerLost | None = None
        folder.forget_end(name)
        self._connection = self._start_worker()

    def _start_worker(self) -> WorkerConnection:
        raise NotImplementedError

    def _receive(self, reply: Any) -> None:
        """Handles `Ready`, or a job's result."""
        raise NotImplementedError

    def _end(self, outcome: Change | Failure | WorkerLost) -> None:
        self._outcome = outcome
        if isinstance(outcome, Change) and outcome.kind == "finished":
            self._folder.note_end(self.name)
        self._connection.ask_to_close()

    def has_ended(self) -> bool:
        """Handles the worker's next reply, if one has come. Returns whether the run has ended."""
        if self._outcome is None:
            try:
                reply = self._connection.poll(0)
            except WorkerLost as lost:
                reply = lost
            if isinstance(reply, Failure | WorkerLost):
                self._end(reply)
            elif reply is not None:
                self._receive(reply)
        return self._outcome is not None

    def kill(self) -> None:
        """Ends the worker at once, with every process that it started."""
        close_all([self._connection], grace_seconds=0)

    def ending(self, was_asked_to_stop: bool) -> Change:
        """Returns how the run ended, and records a failure. An exit that was not asked for is a failure."""
        outcome = self._outcome
        if isinstance(outcome, Change):
            return outcome
        if isinstance(outcome, Failure) and outcome.kind == "mistake":
            change = Change(self.name, "failed", outcome.message)
        elif isinstance(outcome, Failure) and (outcome.kind == "exception" or not was_asked_to_stop):
            change = Change(self.name, "failed", outcome.message.splitlines()[0], outcome.traceback.rstrip())
        elif was_asked_to_stop:
            return Change(self.name, "stopped")
        else:
            remedy = " If memory ran out, lower --jobs." if str(outcome).endswith("SIGKILL") else ""
            change = Change(self.name, "failed", f"The run was cut short: its process {outcome}.{remedy}")
        self._folder.note_end(self.name, change.cause)
        return change


class LocalRun(WorkerRun):
    """A run in a child process, whose output goes to the run's log."""

    def _start_worker(self) -> WorkerConnection:
        run = self._folder.run(self.name)
        settings = None if run.is_run else self._folder.settings(self.name)
        factory = pickle_factory(functools.partial(LocalTrainer, run.given_path, settings))
        variables = dict.fromkeys(THREAD_LIMITS, str(self._threads))
        variables |= {"PYTHONIOENCODING": "utf-8", "PYTHONUNBUFFERED": "1"}
        path = self._folder.log(self.name)
        with reporting_save_errors(path):
            path.parent.mkdir(exist_ok=True)
            with path.open("ab", buffering=0) as log:
                log.write(f"# relive sweep log, format {FORMAT}: started {time.strftime('%F %T')}\n".encode())
                self._child = ChildProcess(grace_seconds=_GRACE_SECONDS, variables=variables, output=log)
        connection = WorkerConnection(self._child, factory, math.inf)
        connection.submit(None)
        return connection

    def _receive(self, reply: Ready | bool) -> None:
        if not isinstance(reply, Ready):
            self._end(Change(self.name, "finished"))

    def has_ended(self) -> bool:
        """Returns whether the run has ended and its process has exited, so that its memory is free."""
        if not super().has_ended() or self._child.process.poll() is None:
            return False
        self.kill()  # whatever it left running
        return True

    def ask_to_stop(self) -> None:
        """Asks the run to save and stop. It does the same if this process is killed."""
        self._connection.ask_to_close()


def run_all(
    folder: SweepFolder,
    threads: dict[str, int],
    jobs: int,
    must_stop: Callable[[], bool],
    start: Callable[[SweepFolder, str, int], Run],
) -> Generator[Change, None, None]:
    """Trains the runs named in `threads`, each on that many threads and `jobs` at a time, and yields their changes.

    No process is left when the generator ends, however it does.
    """
    waiting = deque(threads)
    running: list[Run] = []
    try:
        while (waiting or running) and not must_stop():
            while waiting and len(running) < jobs:
                name = waiting.popleft()
                change = Change(name, "resumed" if folder.run(name).is_run else "started")
                running.append(start(folder, name, threads[name]))
                yield change
            time.sleep(_POLL_SECONDS)
            for run in [run for run in running if run.has_ended()]:
                running.remove(run)
                yield run.ending(must_stop())
    finally:
        _stop(running)
    yield from (run.ending(was_asked_to_stop=True) for run in running)


def _stop(runs: list[Run]) -> None:
    try:
        for run in runs:
            run.ask_to_stop()
        deadline = time.monotonic() + _GRACE_SECONDS
        while [run for run in runs if not run.has_ended()] and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    finally:  # also on a second Ctrl-C, after which the runs resume from their last checkpoints
        for run in runs:
            run.kill()
