"""The learner's line to a worker in another process. One job is outstanding at a time, and nothing waits for ever."""

import contextlib
import functools
import pickle
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any, Protocol

import cloudpickle

from relive.core.errors import ReliveError
from relive.core.import_paths import LOADED_PREFIX, STAND_INS

STARTING_SECONDS = 180  # at least, for the imports of a worker on a busy machine


class WorkerLost(Exception):
    """A worker died or hangs. The message goes on from "it"."""


class RemoteTraceback(Exception):
    """Shown as the cause of an exception that was raised in a worker."""


class Transport(Protocol):
    def open(self) -> None: ...

    def call(self, message: bytes) -> bytes:
        """Blocks until `Host.answer` has replied, or raises Lost."""

    def ask_to_close(self) -> None: ...

    def close(self, grace_seconds: float) -> None:
        """Ends the worker, whatever it is doing. A blocked `call` then raises."""


@dataclass(frozen=True)
class Failure:
    pickled: bytes
    text: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        text, plain = "".join(traceback.format_exception(error)), RuntimeError(f"{type(error).__name__}: {error}")
        with contextlib.suppress(Exception):
            if isinstance(error, Exception):  # a SystemExit there must not pass for one of ours
                return cls(cloudpickle.dumps(error), text)
        return cls(pickle.dumps(plain), text)

    def exception(self, who: str) -> Exception:
        try:
            error: Exception = pickle.loads(self.pickled)
        except Exception:  # its class may need arguments that it did not keep
            error = RuntimeError(self.text.strip().rpartition("\n")[2])
        if isinstance(error, ReliveError):
            return ReliveError(f"In {who}: {error}")
        error.__cause__ = RemoteTraceback(f"in {who}\n{self.text}")
        return error


class Host:
    """The worker's side. Its first message makes a worker, whose `work` turns each later one into a generator.

    That yields now and then, to show that it is alive, and returns its result.
    """

    def __init__(self) -> None:
        self._worker: Any = None
        self._job: Any = None

    def answer(self, message: bytes) -> bytes:
        reply: Any = None
        try:
            if self._worker is None:
                self._worker = pickle.loads(message)()
                return pickle.dumps(self._worker.notice)
            self._job = self._worker.work(pickle.loads(message)) if message else self._job
            next(self._job)
        except StopIteration as done:
            reply = done.value
        except BaseException as error:
            reply = Failure.of(error)
        return pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)

    def close(self) -> None:
        if self._worker:
            self._worker.close()


class WorkerConnection:
    """A thread does the talking, since a write to a stuck process blocks too."""

    def __init__(self, transport: Transport, start: bytes, timeout_seconds: float) -> None:
        """`start` is the pickled function that makes the worker. The first reply is that worker's `notice`."""
        self.transport, self._timeout = transport, timeout_seconds
        self._jobs, self._replies = queue.SimpleQueue[bytes | None](), queue.SimpleQueue[Any]()
        self._heard_at, self._is_starting = monotonic(), True
        self._first_timeout, self._is_first_call = timeout_seconds, True
        self._jobs.put(start)
        threading.Thread(target=self._talk, name="relive link", daemon=True).start()

    def submit(self, job: Any, silent_steps: int = 0) -> None:
        """The job may begin with `silent_steps`, during which the worker gives no sign of life."""
        self._first_timeout = self._timeout * (1 + silent_steps)
        self._jobs.put(pickle.dumps(job, pickle.HIGHEST_PROTOCOL))

    def poll(self, seconds: float) -> Any:
        """The next reply, a Failure, or None if there is none yet. Raises Lost."""
        try:
            reply = self._replies.get(timeout=seconds)
        except queue.Empty:
            limit = self._first_timeout if self._is_first_call else self._timeout
            limit = max(limit, STARTING_SECONDS) if self._is_starting else limit
            if monotonic() - self._heard_at > limit:
                raise WorkerLost(f"gave no sign of life for {limit:g} seconds") from None
            return None
        if isinstance(reply, WorkerLost):
            raise reply
        return reply

    def _talk(self) -> None:
        try:
            self.transport.open()
            while (message := self._jobs.get()) is not None:
                reply = None
                while reply is None:
                    self._heard_at, self._is_first_call = monotonic(), bool(message)
                    reply, message = pickle.loads(self.transport.call(message)), b""
                self._heard_at, self._is_starting = monotonic(), False
                self._replies.put(reply)
        except Exception as error:
            self._replies.put(error if isinstance(error, WorkerLost) else WorkerLost(f"could not be reached ({error})"))

    def ask_to_close(self) -> None:
        self._jobs.put(None)
        self.transport.ask_to_close()


def close_all(links: list[WorkerConnection], grace_seconds: float = 3.0) -> None:
    """Workers get a moment, together, to close their environments."""
    try:
        for link in links:
            link.ask_to_close()
    finally:
        deadline = monotonic() + grace_seconds
        for link in links:
            link.transport.close(max(0.0, deadline - monotonic()))


def pickled_start(make_worker: Callable[[], Any]) -> bytes:
    """By value where need be, so that lambdas and a notebook's classes travel."""
    for name in [name for name in sys.modules if name.startswith(LOADED_PREFIX)]:
        cloudpickle.register_pickle_by_value(sys.modules[name])  # no other process could import it by that name
    try:
        message = cloudpickle.dumps(make_worker)
    except Exception as error:
        raise ReliveError(
            f"The environment cannot be sent to another process ({type(error).__name__}: {error}). "
            "Name it as file.py:Name, or let its function refer to no open file, lock or connection."
        ) from error
    return pickle.dumps(functools.partial(_start, dict(STAND_INS), message))


def _start(stand_ins: dict[Path, Path], message: bytes) -> Any:
    STAND_INS.update(stand_ins)  # where the learner is itself on another machine
    return pickle.loads(message)()
