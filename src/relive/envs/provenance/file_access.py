"""Reports which environments are made, and which files they open, through an audit hook that leaves them unchanged."""

import contextlib
import functools
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any, Protocol

_NOT_THE_ENVIRONMENT = (
    "relive.envs.reward_machine.machine",
    "relive.envs.provenance.fingerprints",
    "relive.envs.provenance.definitions",
)


class Listener(Protocol):
    """Receives the reports, inside `listening`."""

    def made(self, setting: str, makers: list[Any], env: Any) -> None:
        """Called with each new environment, and the classes or functions that made it and its wrappers."""

    def opened(self, path: str, is_written: bool) -> None:
        """Called when an environment opens a file, other than Python source."""


_LISTENERS: list[Listener] = []


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """A context in which `listener` receives the reports."""
    _install_hook()
    _LISTENERS.append(listener)
    try:
        yield
    finally:
        _LISTENERS.remove(listener)


def report_env_made(setting: str, makers: list[Any], env: Any) -> None:
    """Tells every listener that an environment was made."""
    for listener in _LISTENERS:
        listener.made(setting, makers, env)


def is_installed(path: str) -> bool:
    """Returns whether `path` belongs to Python or to an installed library."""
    return os.path.realpath(path).startswith(_installed_folders())


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages(), str(Path(__file__).parents[2])]
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders if folder != sys.prefix)


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_audit_hook)


def _audit_hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _LISTENERS or not isinstance(arguments[0], str | os.PathLike):
        return
    path = os.fsdecode(arguments[0])
    if not path.endswith(".py") and "__pycache__" not in path and _is_called_by_env(sys._getframe()):
        for listener in tuple(_LISTENERS):
            with contextlib.suppress(OSError, ValueError):  # an error here would fail the environment's own call
                listener.opened(path, bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))


def _is_called_by_env(frame: FrameType) -> bool:
    """Returns whether an environment is on the stack. Every call of one passes through `relive.envs`."""
    while caller := frame.f_back:
        frame = caller
        module = str(caller.f_globals.get("__name__"))
        if module.startswith("relive.envs."):
            return module not in _NOT_THE_ENVIRONMENT
    return False
