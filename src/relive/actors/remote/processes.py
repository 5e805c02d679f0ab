"""Workers as child processes: python -m relive.actors.remote.processes GRACE_SECONDS.

Each is a fresh Python that never imports the user's script, so the script needs no `if __name__` guard, as it would
with `multiprocessing`. Standard input and output carry the messages. The input closes when the parent asks the worker
to close or itself ends, however it does, and the worker then has GRACE_SECONDS to close.
"""

import atexit
import contextlib
import io
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Mapping
from typing import IO, cast

import psutil

from relive.actors.remote.connection import WorkerHost, WorkerLost
from relive.core.hardware import THREAD_LIMITS

_PIPE_ERRORS = (OSError, ValueError, EOFError, pickle.UnpicklingError)  # broken, closed, at its end, or cut short
_CHILDREN: "weakref.WeakSet[ChildProcess]" = weakref.WeakSet()


class ChildProcess:
    """The transport to a worker on this machine."""

    def __init__(
        self, *, grace_seconds: int = 2, variables: Mapping[str, str] | None = None, output: IO[bytes] | None = None
    ) -> None:
        """`variables` are added to its environment. What it prints goes to `output`, or to our standard error."""
        env = dict.fromkeys(THREAD_LIMITS, "1") | os.environ | dict(variables or {})
        self.process = subprocess.Popen(
            # -P: a file in the working folder replaces a module only if it does so in this process.
            [sys.executable, "-P", "-m", __name__, str(grace_seconds)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            env=env | {"PYTHONPATH": python_path()},
            start_new_session=True,  # Ctrl-C is for the parent, which decides when its workers end
        )
        self._requests = cast(io.BufferedWriter, self.process.stdin)
        self._replies = cast(io.BufferedReader, self.process.stdout)
        _CHILDREN.add(self)

    def call(self, message: bytes) -> bytes:
        """Returns the worker's reply, or raises `WorkerLost` once its process has ended."""
        try:
            _send(self._requests, message)
            reply: bytes = pickle.load(self._replies)
        except _PIPE_ERRORS:
            raise WorkerLost(_describe_exit(self.process.wait())) from None
        return reply

    def ask_to_close(self) -> None:
        """Closes the worker's input."""
        with contextlib.suppress(OSError):
            self._requests.raw.close()  # the buffer's own `close` would wait for a blocked write

    def close(self, grace_seconds: float) -> None:
        """Waits that long for the worker to end, and then kills it and every process that it started."""
        if self._replies.closed:
            return
        descendants = _descendants(self.process.pid) if self.process.poll() is None else []
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(grace_seconds)
        finally:
            self.process.kill()
            self.process.wait()
            _kill(descendants)
            if hasattr(os, "killpg"):  # the children of a worker that died are no longer its descendants
                with contextlib.suppress(OSError):
                    os.killpg(self.process.pid, signal.SIGKILL)
            self._replies.raw.close()


def python_path() -> str:
    """Returns the PYTHONPATH with which another process imports what this one does."""
    return os.pathsep.join(path or os.getcwd() for path in sys.path)


def _close_inputs_in_fork() -> None:
    """A fork of the parent would otherwise hold its workers' inputs open."""
    for child in _CHILDREN:
        child.ask_to_close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inputs_in_fork)


def _send(pipe: IO[bytes], message: bytes) -> None:
    pickle.dump(message, pipe)  # a pickle marks its own end
    pipe.flush()


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"ended with status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"


def _descendants(pid: int) -> list[psutil.Process]:
    try:
        return list(psutil.Process(pid).children(recursive=True))
    except psutil.Error:
        return []


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _take_streams_and_signals() -> tuple[IO[bytes], IO[bytes]]:
    """Returns the pipes from and to the parent, moved off the standard streams, which the user's code may use."""
    # A scheduler signals every process, but it is the parent that ends this one, once it has saved.
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]
    usual_handlers = {number: signal.signal(number, lambda *_: None) for number in numbers}
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr

    def undo_in_fork() -> None:
        """An environment's own processes must neither hold the pipes open nor ignore `terminate`."""
        requests.raw.close()
        replies.raw.close()
        for number, handler in usual_handlers.items():
            signal.signal(number, handler)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=undo_in_fork)
    return requests, replies


def _start_watchdog(grace_seconds: int) -> None:
    """Starts a shell that kills this process group once the worker has ended, or has outlived its parent too long.

    No thread could do that while an extension hangs with the GIL held.
    """
    if os.name == "posix" and os.getpgrp() == os.getpid():
        script = (
            f"left={grace_seconds + 2}; while kill -0 {os.getpid()} && [ $left -gt 0 ]; "
            f"do sleep 1; kill -0 {os.getppid()} || left=$((left - 1)); done; kill -9 0"
        )
        with contextlib.suppress(OSError):  # in the background, where it is not among our descendants
            subprocess.run(["sh", "-c", f"({script}) &"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _serve(grace_seconds: int) -> None:
    """The child's main function: answers messages until its input closes."""
    requests, replies = _take_streams_and_signals()
    _start_watchdog(grace_seconds)
    atexit.register(lambda: _kill(_descendants(os.getpid())))  # runs after the user's own exit functions
    host = WorkerHost()
    messages = queue.SimpleQueue[bytes | None]()

    def listen() -> None:
        """In a thread, so that the parent's end is noticed even while an environment hangs."""
        with contextlib.suppress(*_PIPE_ERRORS):
            while True:
                messages.put(pickle.load(requests))
        messages.put(None)
        host.worker.interrupt()
        time.sleep(grace_seconds)
        _kill(_descendants(os.getpid()))
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    while (message := messages.get()) is not None:
        reply = host.answer(message)
        try:
            _send(replies, reply)
        except OSError:  # the parent is gone
            break
    with contextlib.suppress(OSError):
        replies.close()
    host.worker.close()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
