"""A window that shows pictures, each at its own time."""

import contextlib
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

from relive.errors import ReliveError, missing_extra
from relive.experience import Array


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
        self._pipe = self._process.stdin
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
        header = {"size": picture.shape[1::-1], "title": title, "at": at}
        with contextlib.suppress(OSError):  # it was closed
            self._pipe.write(json.dumps(header).encode() + b"\n")
            self._pipe.write(picture.data)
            self._pipe.flush()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._pipe.close()
        try:
            self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
