"""A window that shows pictures, each at its own time."""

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

_MOST_UNSENT = 100  # pictures; a window that falls further behind misses some


class Window:
    """It has its own process, so it answers while this one computes, and no environment's pygame.quit() closes it."""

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
        """Returns at once. `at` is by time.time(), the one clock that every system shares among processes."""
        if self._unsent.qsize() < _MOST_UNSENT:
            self._unsent.put((picture, title, at))

    def _send(self, pipe: IO[bytes]) -> None:
        """In a thread, as a picture is larger than a pipe, and writing one waits for the reader."""
        with contextlib.suppress(OSError), pipe:  # the window was closed
            while frame := self._unsent.get():
                picture, title, at = frame
                pipe.write(json.dumps({"size": picture.shape[1::-1], "title": title, "at": at}).encode() + b"\n")
                pipe.write(picture.data)
                pipe.flush()

    def close(self) -> None:
        self._unsent.put(None)
        try:
            self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
