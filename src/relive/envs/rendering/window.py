"""A window that shows rendered frames, each at a given time."""

import contextlib
import importlib.util
import json
import os
import queue
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO

from relive.core.errors import ReliveError, missing_extra
from relive.core.types import Array

_MOST_UNSENT = 100  # frames; a window that falls further behind misses some


class Window:
    """A pygame window in its own process, so it stays responsive and no environment's pygame.quit() closes it."""

    def __init__(self, without_screen: str) -> None:
        """`without_screen` is the remedy to offer if no window can be opened."""
        if importlib.util.find_spec("pygame") is None:
            raise missing_extra("A window", "render")
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("window_process.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYGAME_HIDE_SUPPORT_PROMPT": "1"},
        )
        assert self._process.stdin and self._process.stdout
        self._unsent: queue.SimpleQueue[tuple[Array, str, float] | None] = queue.SimpleQueue()
        threading.Thread(target=self._send, args=(self._process.stdin,), daemon=True).start()
        with self._process.stdout as answers:
            answer = answers.readline().decode(errors="replace").strip()
        if answer != "ready":
            self.close()
            raise ReliveError(f"No window can be opened, as {answer or 'pygame did not start'}. {without_screen}")

    @property
    def is_open(self) -> bool:
        """False once the user has closed it."""
        return self._process.poll() is None

    def show(self, picture: Array, title: str, at: float) -> None:
        """Queues a uint8 frame, [height, width, 3], to be shown at the time `at`, and returns at once.

        `at` is by time.time(), the only clock that processes share on every system.
        """
        if self._unsent.qsize() < _MOST_UNSENT:
            self._unsent.put((picture, title, at))

    def _send(self, pipe: IO[bytes]) -> None:
        """Writes queued frames to the pipe. It runs in a thread, as a frame is larger than the pipe's buffer."""
        with contextlib.suppress(OSError), pipe:  # the window was closed
            while frame := self._unsent.get():
                picture, title, at = frame
                pipe.write(json.dumps({"size": picture.shape[1::-1], "title": title, "at": at}).encode() + b"\n")
                pipe.write(picture.data)
                pipe.flush()

    def close(self) -> None:
        """Closes the window and waits for its process, which is killed if it takes over 5 seconds."""
        self._unsent.put(None)
        try:
            self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
