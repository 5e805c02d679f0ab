"""Workers as child processes: python -m relive.actors.remote.processes.

Each is a fresh Python that never imports the user's script, so that needs no `if __name__` guard. Its standard input
and output carry the messages. That pipe closes when the learner ends, however it does, and the worker then ends too.
"""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
import time
import weakref
from typing import IO, NoReturn

import psutil

from relive.actors.remote.connection import WorkerHost, WorkerLost
from relive.core.hardware import THREAD_LIMITS

_CLOSING_SECONDS = 2.0


class ChildProcess:
    def __init__(self) -> None:
        paths = os.pathsep.join(path or os.getcwd() for path in sys.path)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=dict.fromkeys(THREAD_LIMITS, "1") | os.environ | {"PYTHONPATH": paths},
            start_new_session=True,  # Ctrl-C is for the learner, which saves first
        )
        _CHILDREN.add(self)

    def call(self, message: bytes) -> bytes:
        assert self.process.stdin and self.process.stdout
        try:
            _write(self.process.stdin, message)
            return _read(self.process.stdout)
        except (OSError, ValueError, EOFError):
            raise WorkerLost(describe_end(self.process.wait())) from None

    def ask_to_close(self) -> None:
        assert self.process.stdin
        with contextlib.suppress(OSError):
            self.process.stdin.close()

    def close(self, grace_seconds: float) -> None:
        family = _descendants(self.process.pid)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(grace_seconds)
        self.process.kill()
        self.process.wait()
        _kill(family)
        if hasattr(os, "killpg"):  # a killed worker's own children are no longer its descendants
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        assert self.process.stdout
        self.process.stdout.close()


def _let_go_in_fork() -> None:
    """A process that the learner forks would otherwise hold the pipes open."""
    for child in _CHILDREN:
        child.ask_to_close()


_CHILDREN: "weakref.WeakSet[ChildProcess]" = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_in_fork)


def describe_end(status: int) -> str:
    if status >= 0:
        return f"ended with status {status}"
    return f"was killed by {next((one.name for one in signal.Signals if one == -status), f'signal {-status}')}"


def _descendants(pid: int) -> list[psutil.Process]:
    try:
        return list(psutil.Process(pid).children(recursive=True))
    except psutil.Error:
        return []


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _write(pipe: IO[bytes], message: bytes) -> None:
    left = memoryview(len(message).to_bytes(8, "little") + message)
    while left:
        left = left[pipe.write(left) :]


def _read(pipe: IO[bytes]) -> bytes:
    def exactly(count: int) -> bytes:
        parts = []
        while count:
            if not (part := pipe.read(count)):
                raise EOFError
            parts.append(part)
            count -= len(part)
        return b"".join(parts)

    return exactly(int.from_bytes(exactly(8), "little"))


def _end() -> NoReturn:
    _kill(_descendants(os.getpid()))
    sys.stderr.flush()
    os._exit(0)


def _listen(pipe: IO[bytes], messages: "queue.SimpleQueue[bytes | None]") -> None:
    """Apart from the work, so that the learner's end is heard even while an environment hangs."""
    with contextlib.suppress(OSError, EOFError):
        while True:
            messages.put(_read(pipe))
    messages.put(None)
    time.sleep(_CLOSING_SECONDS)
    _end()


def _start_watchdog() -> None:
    """Code that hangs while it holds Python's lock stops `_listen` too. Then this ends the worker's whole group."""
    if os.name == "posix" and os.getpgrp() == os.getpid():
        script = f"while kill -0 {os.getppid()}; do sleep 1; done; sleep {2 * _CLOSING_SECONDS:.0f}; kill -9 0"
        with contextlib.suppress(OSError):
            subprocess.Popen(["sh", "-c", script], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def main() -> None:
    # A scheduler signals every process, and it is the learner that ends us, once it has saved.
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]
    usual = {number: signal.signal(number, lambda *_: None) for number in numbers}
    incoming, outgoing = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr

    def leave_in_fork() -> None:
        """An environment's own processes must neither hold the pipes open nor ignore `terminate`."""
        incoming.close()
        outgoing.close()
        for number, handler in usual.items():
            signal.signal(number, handler)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=leave_in_fork)
    _start_watchdog()
    host, messages = WorkerHost(), queue.SimpleQueue[bytes | None]()
    threading.Thread(target=_listen, args=(incoming, messages), daemon=True).start()
    while (message := messages.get()) is not None:
        reply = host.answer(message)
        with contextlib.suppress(OSError):
            _write(outgoing, reply)
    try:
        host.worker.close()
    finally:
        _end()


if __name__ == "__main__":
    main()
