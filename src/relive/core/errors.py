"""The one error that relive raises for bad input, and helpers that word its remedy.

A remedy is worded for the interface in use, which is Python unless `using_command_line` is active:

    helper                                 from Python                     from the command line
    as_setting("actors", 4)                actors=4                        --set actors=4
    as_option("out")                       out                             --out
    as_option("agent", "sac")              agent="sac"                     --agent sac
    as_command("resume", "run", steps=9)   relive.resume("run", steps=9)   relive resume run --steps 9

Call them when the message is made, not when its module is imported.
"""

import contextlib
import difflib
import importlib
import json
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType

# An environment variable, so that the worker processes of a command word their errors as it does.
_INTERFACE_VARIABLE, _COMMAND_LINE = "RELIVE_INTERFACE", "command line"
_PYTHON_FUNCTIONS = {"eval": "evaluate", "model": "train_model", "vae": "train_vae"}  # where the names differ

_HAS_BOX2D_WHEEL = sys.version_info < (3, 14) and (sys.platform != "linux" or platform.machine() == "x86_64")
# What pyproject.toml's extras install. Messages name these, since "relive" on PyPI is not this package.
EXTRAS = {
    "atari": ["ale-py>=0.12"],
    "box2d": ["box2d>=2.3.10" if _HAS_BOX2D_WHEEL else "box2d-py>=2.3.8", "pygame-ce>=2.5"],
    "data": ["minari[hdf5]>=0.5.4"],
    "explain": ["scikit-learn>=1.4"],
    "lightning": ["lightning>=2.6"],
    "minatar": ["minatar>=1.0.15"],
    "mujoco": ["gymnasium[mujoco]"],
    "pettingzoo": ["pettingzoo>=1.27", "pygame-ce>=2.5"],
    "ray": ["ray>=2.61"],
    "render": ["pygame-ce>=2.5", "imageio-ffmpeg>=0.5"],
    "robotics": ["gymnasium[mujoco]", "gymnasium-robotics>=1.4", "mujoco<3.12"],
    "tune": ["optuna>=4"],
}


class ReliveError(ValueError):
    """An error that the user can fix. The message names the cause and the remedy."""


class Placeholder(str):
    """Text in a remedy that is shown without quotes, such as NEW_TOTAL."""


@contextlib.contextmanager
def using_command_line() -> Iterator[None]:
    """Words remedies for the command line while active, in this process and in those that it starts."""
    previous = os.environ.get(_INTERFACE_VARIABLE)
    os.environ[_INTERFACE_VARIABLE] = _COMMAND_LINE
    try:
        yield
    finally:
        os.environ.pop(_INTERFACE_VARIABLE, None)
        if previous is not None:
            os.environ[_INTERFACE_VARIABLE] = previous


def for_interface(*, python: str, command_line: str) -> str:
    """Returns whichever of two wordings suits the interface in use."""
    return command_line if os.environ.get(_INTERFACE_VARIABLE) == _COMMAND_LINE else python


def as_setting(name: str, value: object) -> str:
    """Returns how to give a setting: `name=value` or `--set name=value`. `name` may be `table.key`."""
    table, _, key = name.partition(".")
    return for_interface(
        python=f"{table}={_python_text({key: value} if key else value)}",
        command_line=f"--set {_shell_word(f'{name}={_flag_text(value)}')}",
    )


def as_option(name: str, value: object = None) -> str:
    """Returns an argument that has a flag of its own, with its value if one is given: `out` or `--out`."""
    flag = f"--{name.replace('_', '-')}"
    if value is None:
        return for_interface(python=name, command_line=flag)
    return for_interface(
        python=f"{name}={_python_text(value)}",
        command_line=flag if value is True else f"{flag} {_shell_word(_flag_text(value))}",
    )


def as_command(command: str, /, *arguments: object, **options: object) -> str:
    """Returns a call to paste, or with no arguments only its name: `relive.evaluate` or `relive eval`."""
    flags = [as_option(name, value) for name, value in options.items()]
    call = f"({', '.join([*map(_python_text, arguments), *flags])})" if arguments or options else ""
    # A path that starts with a dash would be read as a flag.
    words = [_shell_word(f"./{text}" if text.startswith("-") else text) for text in map(_flag_text, arguments)]
    return for_interface(
        python=f"relive.{_PYTHON_FUNCTIONS.get(command, command)}{call}",
        command_line=" ".join(["relive", command, *words, *flags]),
    )


def _python_text(value: object) -> str:
    if isinstance(value, Placeholder):
        return str(value)
    if isinstance(value, str | os.PathLike):
        return json.dumps(os.fspath(value), ensure_ascii=False)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_python_text(key)}: {_python_text(child)}" for key, child in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_python_text, value))}]"
    return repr(value)


def _flag_text(value: object, *, is_nested: bool = False) -> str:
    """Returns a value as the command line reads it: TOML, but with no quotes around a lone string."""
    if isinstance(value, str | os.PathLike) and not is_nested:
        return os.fspath(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}={_flag_text(child, is_nested=True)}" for key, child in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(_flag_text(child, is_nested=True) for child in value)}]"
    return str(value).lower() if value is None or isinstance(value, bool) else _python_text(value)


def _shell_word(text: str) -> str:
    return subprocess.list2cmdline([text]) if os.name == "nt" else shlex.quote(text)


def suggestion(name: str, known: Iterable[str]) -> str:
    """Returns " Did you mean ...?" with the nearest known name, or "" if none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def missing_extra(purpose: str, extra: str) -> ReliveError:
    """Returns the error for an optional dependency that is not installed."""
    libraries = " ".join(f'"{requirement}"' for requirement in EXTRAS[extra])
    return ReliveError(f'{purpose} needs the "{extra}" extra. Install it with: pip install {libraries}')


def import_extra(module: str, purpose: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or raises an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(purpose, extra) from error
