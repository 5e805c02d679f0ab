"""The protocol between a parent and a worker in another process: an actor, a validator or a sweep's run.

The parent sends a pickled factory, and then one job at a time. The worker answers the factory with `Ready`, and a job
with any number of heartbeats and then its result. It may answer either with a `Failure`. A `Transport` carries the
bytes: `ChildProcess` on this machine, or `RayActor`.
"""

import functools
import pickle
import queue
import sys
import threading
import traceback
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any, Literal, Protocol

import cloudpickle

from relive.core.errors import ReliveError
from relive.core.import_paths import LOADED_PREFIX, STAND_INS

_MIN_STARTUP_SECONDS = 180  # for a worker's imports on a busy machine
_CONTINUE = b""  # the parent's answer to a heartbeat


class WorkerLost(Exception):
    """A worker died or hangs. The message is a predicate, such as "was killed by SIGKILL"."""


class WorkerTimeout(WorkerLost):
    """A worker sent neither a heartbeat nor a reply in time."""


class RemoteTraceback(Exception):
    """A worker's traceback, shown as the cause of the exception that is raised again in the parent."""


class RemoteWorker:
    """The base class of what runs in another process. Only `work` must be written."""

    notice = ""  # for the user, sent with `Ready`

    def work(self, job: Any) -> Generator[None, None, Any]:
        """Does one job and returns its result, which is never None. Each `yield` sends a heartbeat."""
        raise NotImplementedError

    def interrupt(self) -> None:
        """Cuts a long job short. A child process calls it from another thread once it is asked to close."""

    def close(self) -> None:
        """Releases what the worker holds, such as its environments."""


class Transport(Protocol):
    """A process with a `WorkerHost` in it, and the means to exchange bytes with that."""

    def call(self, message: bytes) -> bytes:
        """Returns the reply of `WorkerHost.answer`, however long that takes, or raises `WorkerLost`."""

    def ask_to_close(self) -> None:
        """Asks the worker to close, without waiting."""

    def close(self, grace_seconds: float) -> None:
        """Waits that long for the worker to close, and then kills it. A blocked `call` then raises."""


@dataclass(frozen=True)
class Ready:
    """A worker's first reply, once it has been built."""

    notice: str


@dataclass(frozen=True)
class Failure:
    """An exception that was raised in a worker."""

    kind: Literal["mistake", "exception", "exit"]  # a ReliveError; any other Exception; SystemExit or Ctrl-C
    message: str  # led by the exception's type, unless it is a mistake
    traceback: str
    pickled: bytes = b""  # empty if it cannot be raised again as it is

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        """Returns `error` in a form that can always be pickled."""
        text = "".join(traceback.format_exception(error))
        message = f"{type(error).__name__}: {error}"
        if isinstance(error, ReliveError):
            return cls("mistake", str(error), text)
        if not isinstance(error, Exception):  # a worker's SystemExit must not end the parent
            return cls("exit", message, text)
        try:
            return cls("exception", message, text, pickled=cloudpickle.dumps(error))
        except Exception:
            return cls("exception", message, text)

    def exception(self, where: str) -> Exception:
        """Returns the exception to raise in the parent. `where` names the worker, such as "actor 2"."""
        if self.kind == "mistake":
            return ReliveError(f"In {where}: {self.message}")
        try:
            error: Exception = pickle.loads(self.pickled)
        except Exception:  # its class may need arguments that it did not keep
            error = RuntimeError(self.message)
        error.__cause__ = RemoteTraceback(f"in {where}\n{self.traceback}")
        return error


class WorkerHost:
    """The worker's end of a connection: builds the worker from the first message, and gives it the later ones."""

    def __init__(self) -> None:
        self.worker = RemoteWorker()  # does nothing, until the factory has come
        self._is_built = False
        self._job: Any = None

    def answer(self, message: bytes) -> bytes:
        """Returns the pickled reply: `Ready`, None for a heartbeat, a job's result, or a `Failure`."""
        try:
            if self._is_built:
                reply = self._advance(message)
            else:
                self.worker = pickle.loads(message)()
                self._is_built = True
                reply = Ready(self.worker.notice)
        except BaseException as error:
            reply = Failure.of(error)
        return pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)

    def _advance(self, message: bytes) -> Any:
        if message != _CONTINUE:
            self._job = self.worker.work(pickle.loads(message))
        try:
            return next(self._job)
        except StopIteration as done:
            return done.value


class WorkerConnection:
    """The parent's end of a connection. A thread does the sending, since a write to a hung process blocks."""

    def __init__(self, transport: Transport, factory: bytes, timeout_seconds: float) -> None:
        """`factory` is from `pickle_factory`. A worker that is silent for `timeout_seconds` counts as lost."""
        self.transport = transport
        self._timeout_seconds = timeout_seconds
        self._outbox = queue.SimpleQueue[tuple[bytes, float] | None]()  # messages, each with its first timeout
        self._replies = queue.SimpleQueue[Any]()
        self._waiting: tuple[float, float] | None = None  # since when, and for at most how long
        self._outbox.put((factory, max(timeout_seconds, _MIN_STARTUP_SECONDS)))
        threading.Thread(target=self._exchange, name="relive worker connection", daemon=True).start()

    def submit(self, job: Any, silent_steps: int = 0) -> None:
        """Queues a job. It may begin with `silent_steps` that send no heartbeat, and gets a timeout for each."""
        self._outbox.put((pickle.dumps(job, pickle.HIGHEST_PROTOCOL), self._timeout_seconds * (1 + silent_steps)))

    def poll(self, seconds: float) -> Any:
        """Returns `Ready`, a job's result or a `Failure`, or None if none comes in `seconds`. Raises `WorkerLost`."""
        try:
            reply = self._replies.get(timeout=seconds)
        except queue.Empty:
            if waiting := self._waiting:
                since, limit = waiting
                if monotonic() - since > limit:
                    raise WorkerTimeout(f"gave no sign of life for {limit:g} seconds") from None
            return None
        if isinstance(reply, WorkerLost):
            raise reply
        return reply

    def ask_to_close(self) -> None:
        """Asks the worker to close, without waiting. The reply to a job in progress can still be polled."""
        self._outbox.put(None)
        self.transport.ask_to_close()

    def _exchange(self) -> None:
        try:
            while outgoing := self._outbox.get():
                reply = self._call(*outgoing)
                while reply is None:
                    reply = self._call(_CONTINUE, self._timeout_seconds)
                self._waiting = None
                self._replies.put(reply)
        except WorkerLost as lost:
            self._replies.put(lost)
        except Exception as error:
            self._replies.put(WorkerLost(f"could not be reached ({error})"))

    def _call(self, message: bytes, timeout_seconds: float) -> Any:
        self._waiting = monotonic(), timeout_seconds
        return pickle.loads(self.transport.call(message))


def close_all(connections: list[WorkerConnection], grace_seconds: float = 3.0) -> None:
    """Ends the workers. They get `grace_seconds`, all at once, to close their environments."""
    try:
        for connection in connections:
            connection.ask_to_close()
    finally:
        deadline = monotonic() + grace_seconds
        for connection in connections:
            connection.transport.close(max(0.0, deadline - monotonic()))


def pickle_factory(make_worker: Callable[[], RemoteWorker]) -> bytes:
    """Returns `make_worker` pickled, by value where need be, so that lambdas and a notebook's classes can be sent."""
    for name in [name for name in sys.modules if name.startswith(LOADED_PREFIX)]:
        cloudpickle.register_pickle_by_value(sys.modules[name])  # no other process could import it by that name
    try:
        factory = cloudpickle.dumps(make_worker)
    except Exception as error:
        raise ReliveError(
            f"The environment cannot be sent to another process ({type(error).__name__}: {error}). "
            "Name it as file.py:Name, or let its function refer to no open file, lock or connection."
        ) from error
    return pickle.dumps(functools.partial(_build_worker, dict(STAND_INS), factory))


def _build_worker(moved_files: dict[Path, Path], factory: bytes) -> Any:
    STAND_INS.update(moved_files)  # the parent may itself be a worker on another machine
    return pickle.loads(factory)()
