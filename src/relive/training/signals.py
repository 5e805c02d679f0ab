"""Puts Ctrl-C and SIGTERM off until the run is at a point where it can be saved."""

import signal
import threading
from types import FrameType
from typing import Any, Self


class Interrupts:
    """While open, the first signal only sets `received`. A second acts at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # only it may handle signals
            for name in ("SIGINT", "SIGTERM", "SIGBREAK"):
                number = getattr(signal, name, None)
                if number and signal.getsignal(number) is not None:  # None: set outside Python, so not ours to restore
                    self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *exception: object) -> None:
        if threading.current_thread() is threading.main_thread():
            for number, handler in self._previous.items():
                signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        # Job schedulers repeat SIGTERM, and a second must not spoil the save that the first began.
        if self.received and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = self.received or number

    def pass_on(self) -> None:
        """Does what the signal would have done."""
        if self.received == signal.SIGINT:
            raise KeyboardInterrupt
        if self.received:
            if callable(handler := self._previous.get(self.received)):
                handler(self.received, None)
            raise SystemExit(128 + self.received)
