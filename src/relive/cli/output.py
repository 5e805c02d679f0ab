"""What a command prints."""

import contextlib
import json
import math
import os
import sys
from collections.abc import Iterator
from typing import Any


class Output:
    """A command's outcome as `lines` of text and as JSON `data`. It fills in both."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.data: dict[str, Any] = {}

    def show(self, as_json: bool) -> None:
        """Prints the lines; or, with `as_json`, the data, with the lines on standard error."""
        try:
            if as_json and self.data:
                print(json.dumps(_json_safe(self.data)), flush=True)
            for line in self.lines:
                print(line, file=sys.stderr if as_json else sys.stdout, flush=True)
        except BrokenPipeError:  # the reader, such as `head`, has enough; Python's last flush must not fail too
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _json_safe(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _json_safe(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return [_json_safe(child) for child in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keeps the prints of the user's code, and of C libraries, out of the JSON."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def seal_stdout() -> None:
    """Sends all later output to stderr: exit handlers print, and C libraries empty their buffers, after the JSON."""
    sys.stdout.flush()
    os.dup2(2, 1)
