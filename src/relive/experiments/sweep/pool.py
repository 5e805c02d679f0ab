"""Keeps a number of a sweep's runs going at once, each in a new process so that none can affect another."""

import os
import re
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Literal, Protocol

from relive.actors.remote.processes import describe_end
from relive.core.files import writing
from relive.core.hardware import THREAD_LIMITS
from relive.experiments.sweep.worker import GRACE_SECONDS, MISTAKE_STATUS
from relive.reporting.sweep_index import FORMAT, SweepFolder

_POLL_SECONDS = 0.05
_TAIL_BYTES = 20_000


@dataclass(frozen=True)
class Change:
    name: str
    kind: Literal["started", "resumed", "finished", "failed", "stopped"]
    cause: str = ""  # of a failure, in a line or so
    traceback: str = ""


class Run(Protocol):
    name: str

    def has_ended(self) -> bool: ...

    def ask_to_stop(self) -> None: ...

    def kill(self) -> None: ...

    def ending(self, was_asked_to_stop: bool) -> Change: ...


class LocalRun:
    def __init__(self, folder: SweepFolder, name: str, threads: int) -> None:
        self.name, self._folder, self._log = name, folder, folder.log(name)
        folder.forget_end(name)
        with writing(self._log):
            self._log.parent.mkdir(exist_ok=True)
            with self._log.open("ab") as log:
                log.write(f"# relive sweep log, format {FORMAT}: started {time.strftime('%F %T')}\n".encode())
                log.flush()
                self._log_start = log.tell()
                # -P: a file in the working folder must not stand in for a module, as it does not for `relive`.
                self.process = subprocess.Popen(
                    [sys.executable, "-P", "-u", "-m", "relive.experiments.sweep.worker", str(folder.shown), name],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    env=os.environ | dict.fromkeys(THREAD_LIMITS, str(threads)) | {"PYTHONIOENCODING": "utf-8"},
                )

    def ask_to_stop(self) -> None:
        assert self.process.stdin is not None
        self.process.stdin.close()

    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def ending(self, was_asked_to_stop: bool) -> Change:
        if self._folder.is_finished(self.name):
            return Change(self.name, "finished")
        status, output = self.process.returncode, self._output()
        _, heading, frames = output.rpartition("Traceback (most recent call last):\n")
        # The exception is on the first line that is not indented as the frames are.
        raised = re.search(r"^\S.*", frames, re.MULTILINE) if heading and status == 1 else None
        if raised:
            change = Change(self.name, "failed", raised[0], heading + frames)
        elif status == MISTAKE_STATUS and "Error: " in output:
            change = Change(self.name, "failed", f"\n{output}".rpartition("\nError: ")[2].strip())
        elif was_asked_to_stop:
            return Change(self.name, "stopped")
        else:
            change = Change(self.name, "failed", _sudden_end(status))
        self._folder.note_end(self.name, change.cause)
        return change

    def _output(self) -> str:
        try:
            with self._log.open("rb") as log:
                log.seek(max(self._log_start, self._log.stat().st_size - _TAIL_BYTES))
                return log.read().decode(errors="replace").replace("\r\n", "\n").rstrip()
        except OSError:
            return ""


def _sudden_end(status: int) -> str:
    if status >= 0:
        return f"Its process ended with status {status} before the run was over."
    end = describe_end(status)
    return f"Its process {end}." + " If memory ran out, lower --jobs." * end.endswith("SIGKILL")


def run_all(
    folder: SweepFolder,
    threads: dict[str, int],
    jobs: int,
    must_stop: Callable[[], bool],
    start: Callable[[SweepFolder, str, int], Run],
) -> Generator[Change, None, None]:
    """Runs each name in `threads`, on that many. No child is left when this ends, however it does."""
    waiting, running = deque(threads), list[Run]()
    try:
        while (waiting or running) and not must_stop():
            while waiting and len(running) < jobs:
                name = waiting.popleft()
                kind: Literal["started", "resumed"] = "resumed" if folder.run(name).is_run else "started"
                running.append(start(folder, name, threads[name]))
                yield Change(name, kind)
            time.sleep(_POLL_SECONDS)
            for child in [child for child in running if child.has_ended()]:
                running.remove(child)
                child.ask_to_stop()  # only to close the pipe
                yield child.ending(must_stop())
    finally:
        _stop(running)
    yield from (child.ending(was_asked_to_stop=True) for child in running)


def _stop(children: list[Run]) -> None:
    try:
        for child in children:
            child.ask_to_stop()
        deadline = time.monotonic() + GRACE_SECONDS
        while [child for child in children if not child.has_ended()] and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    finally:  # also on a second Ctrl-C; the last checkpoints still serve
        for child in children:
            child.kill()
