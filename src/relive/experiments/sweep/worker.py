"""The worker that trains one of a sweep's runs in a child process."""

import signal
import sys
import traceback
from collections.abc import Generator
from pathlib import Path
from typing import Any

from relive.actors.remote.connection import RemoteWorker
from relive.core.errors import ReliveError


class LocalTrainer(RemoteWorker):
    """Trains a run in the folder `out`: a new one with `settings`, or with None the one that is there."""

    def __init__(self, out: Path, settings: dict[str, Any] | None) -> None:
        self._out = out
        self._settings = settings
        self._is_interrupted = False

    def work(self, job: None) -> Generator[None, None, bool]:
        """Trains to the end, and returns True. An error is also printed, for the run's log."""
        yield
        # Until training takes over the signal there is nothing to save, so it may end the process at once.
        handler = signal.signal(signal.SIGTERM, signal.SIG_DFL)
        try:
            if self._is_interrupted:
                raise KeyboardInterrupt
            from relive.api.train import resume, train

            if self._settings is None:
                resume(self._out)
            else:
                train(out=self._out, **self._settings)
        except Exception as error:
            print(f"Error: {error}" if isinstance(error, ReliveError) else traceback.format_exc(), file=sys.stderr)
            raise
        finally:
            signal.signal(signal.SIGTERM, handler)
        return True

    def interrupt(self) -> None:
        """Makes the training save and stop after its current step."""
        self._is_interrupted = True
        signal.raise_signal(signal.SIGTERM)
