"""Runs a saved run's environment in the folder that it was trained from, so a relative path means the same file."""

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from relive.core import import_paths

HOME: ContextVar[Path | None] = ContextVar("home", default=None)


@contextlib.contextmanager
def env_home(folder: Path | None) -> Iterator[None]:
    """A context in which each new EnvSource has `folder` as its working folder, and imports look there first."""
    token = HOME.set(folder)
    if folder:
        sys.path[:] = [str(folder), *sys.path, *{str(folder), os.getcwd()} - set(sys.path)]
    try:
        yield
    finally:
        HOME.reset(token)
        if folder:
            sys.path.remove(str(folder))


def is_other_folder(home: Path | None) -> bool:
    """Returns whether `home` is an existing folder other than the current working folder."""
    return home is not None and home.is_dir() and not home.samefile(os.curdir)


@contextlib.contextmanager
def working_in(home: Path | None) -> Iterator[None]:
    """A context that changes to the folder `home`, and imports from it, if that is not the working folder already."""
    with contextlib.ExitStack() as stack:
        if home and is_other_folder(home):
            stack.enter_context(env_home(home))
            stack.enter_context(contextlib.chdir(home))
        yield


def pin_working_dir(env: Any) -> None:
    """Makes `env` reset, step, render and close in the current working folder, wherever its caller is by then."""
    for name in ("reset", "step", "render", "close"):
        with contextlib.suppress(AttributeError):
            setattr(env, name, functools.partial(_call_in, os.getcwd(), getattr(env, name)))


def _call_in(folder: str, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with contextlib.chdir(folder):
        return method(*args, **kwargs)


def anchored(value: Any, folder: Path) -> Any:
    """Returns `value`, with each relative path in it to something in `folder` made absolute.

    A bare word is no path, since `split="test"` must stay text beside a folder of that name.
    """
    if type(value) in (list, tuple):
        return type(value)(anchored(item, folder) for item in value)
    if isinstance(value, dict):
        return type(value)({key: anchored(item, folder) for key, item in value.items()})
    if isinstance(value, str | Path) and str(value).strip(". ") and os.path.exists(folder / value):
        if isinstance(value, Path):
            return folder / value
        if any(sign in value for sign in (".", "/", os.sep)):
            return str(folder / value)
        warnings.warn(f"{value!r} is passed on as text. For the path in this folder, write ./{value}.", stacklevel=2)
    if isinstance(value, str) and import_paths.is_reference(value):
        return import_paths.anchored(value, folder)
    return value
