"""Notes on disk which ticket numbers a live run may have used since its checkpoint, so that a crash reuses none."""

import contextlib
from pathlib import Path

from relive.actors.external.pending_steps import PendingSteps
from relive.core.errors import ReliveError
from relive.core.files import DamagedFile, load_state, save_state
from relive.core.schedules import Counters

_RESERVED = 10**10  # more than are given between two checkpoints. JSON's whole numbers last for 900,000 crashes


class TicketFile:
    """The file of ticket numbers that may have been given since the last checkpoint."""

    def __init__(self, checkpoints: Path, pending: PendingSteps) -> None:
        self._path = checkpoints / "tickets.safetensors"
        self._pending = pending
        self._outran = -1  # the count of actions in the latest checkpoint that calls have gone beyond

    def open(self, is_resumed: bool, counters: Counters) -> None:
        pending = self._pending
        if is_resumed:
            try:
                saved = load_state(self._path, "tickets")
            except DamagedFile:  # or missing, as in an older run
                saved = {"unused_from": pending.next_number + _RESERVED, "outran": -1}
            pending.skip_to(saved["unused_from"])
            self._outran = saved["outran"]
            if self._outran >= pending.counts.given:
                pending.cut_episodes(counters)
        self._write(_RESERVED)

    def outrun(self) -> None:
        """Notes that calls follow which the latest checkpoint does not know of."""
        self._outran = self._pending.counts.given
        with contextlib.suppress(ReliveError):  # a full disk must not stop the acting, and numbers are still reserved
            self._write(_RESERVED)

    def close(self) -> None:
        """Notes that the last checkpoint knows of every ticket."""
        self._outran = self._pending.counts.given - 1
        self._write(0)

    def _write(self, reserved: int) -> None:
        save_state(self._path, "tickets", {"unused_from": self._pending.next_number + reserved, "outran": self._outran})
