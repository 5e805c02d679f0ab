"""Saves every open `Online` when a signal asks the program to stop, and then lets the signal do what it would have."""

import contextlib
import functools
import os
import signal
import threading
import time
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any, Protocol, TypeVar

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
_STUCK_SECONDS = 10  # after which another Ctrl-C waits no longer
Result = TypeVar("Result")


class Guarded(Protocol):
    """An agent that must save when a signal comes."""

    lock: threading.RLock

    def rescue(self) -> None:
        """Saves. It is called with the lock held."""


class _Handler:
    """Stands in front of the program's own handler."""

    def __init__(self, previous: Any) -> None:
        self.previous = previous

    def __call__(self, number: int, frame: FrameType | None) -> None:
        # A later handler that passes the signal on to this one has replaced the system's default.
        previous = self.previous if callable(self.previous) or signal.getsignal(number) is self else None
        GUARD.receive(number, frame, previous)


class _Guard:
    """Python runs handlers in the main thread between any two instructions, so they wait while it is in an agent."""

    def __init__(self) -> None:
        self._runs: weakref.WeakSet[Guarded] = weakref.WeakSet()
        self._is_busy = False
        self._pending: list[tuple[int, FrameType | None, Any, float]] = []
        self._calls: list[Callable[[], object]] = []

    def add(self, run: Guarded) -> None:
        self._runs.add(run)
        self.install()

    def remove(self, run: Guarded) -> None:
        self._runs.discard(run)
        for number in _SIGNALS if _is_main_thread() and not self._runs else ():
            if isinstance(handler := signal.getsignal(number), _Handler):
                signal.signal(number, handler.previous)

    def install(self) -> None:
        """Sets the handlers, also in front of any that the program has set since."""
        for number in _SIGNALS if _is_main_thread() else ():
            handler = signal.getsignal(number)  # None was set outside Python, and cannot be called from it
            if not (isinstance(handler, _Handler) or handler is None or handler is signal.SIG_IGN):
                signal.signal(number, _Handler(handler))

    def uninterrupted(self, work: Callable[..., Result], *arguments: Any) -> Result:
        if self._is_busy or not _is_main_thread():
            return work(*arguments)
        try:
            self._is_busy = True
            return work(*arguments)
        finally:
            self._is_busy = False
            if self._pending:
                self._deliver()

    def receive(self, number: int, frame: FrameType | None, previous: Any) -> None:
        now = time.monotonic()
        if self._is_busy and number == signal.SIGINT and self._pending and now - self._pending[0][3] > _STUCK_SECONDS:
            raise KeyboardInterrupt
        self._pending.append((number, frame, previous, now))
        if not self._is_busy:
            self._deliver()

    def _deliver(self) -> None:
        self.uninterrupted(self._save)
        self._call_handlers()

    def _save(self) -> None:
        with contextlib.ExitStack() as locks:
            for run in list(self._runs):
                locks.enter_context(run.lock)
                run.rescue()
            while self._pending:
                number, frame, previous, _ = self._pending.pop(0)
                if previous is signal.SIG_DFL:  # with the locks held, so that no thread completes another step
                    signal.signal(number, signal.SIG_DFL)
                    signal.raise_signal(number)
                    raise SystemExit(128 + number)  # the first process of a container outlives the signal
                if previous:
                    self._calls.append(functools.partial(previous, number, frame))

    def _call_handlers(self) -> None:
        """Calls the program's handlers, which are free to use an agent. Each runs, even if another raises."""
        if self._calls:
            try:
                self._calls.pop(0)()
            finally:
                self._call_handlers()


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


GUARD = _Guard()
if hasattr(os, "register_at_fork"):  # a child must not write its parent's runs
    os.register_at_fork(after_in_child=GUARD.__init__)  # type: ignore[misc]
