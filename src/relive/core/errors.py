"""The one error that relive raises for bad input, and helpers that word it."""

import difflib
import importlib
import platform
import sys
from collections.abc import Iterable
from types import ModuleType

_HAS_BOX2D_WHEEL = sys.version_info < (3, 14) and (sys.platform != "linux" or platform.machine() == "x86_64")
# What pyproject.toml's extras install. Messages name these, since "relive" on PyPI is not this package.
EXTRAS = {
    "atari": ["ale-py>=0.12"],
    "box2d": ["box2d>=2.3.10" if _HAS_BOX2D_WHEEL else "box2d-py>=2.3.8", "pygame-ce>=2.5"],
    "data": ["minari[hdf5]>=0.5.4"],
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
    """Something the user can put right. The message names the cause and the remedy."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence, with a space before it, naming the nearest known name; empty if none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def missing_extra(purpose: str, extra: str) -> ReliveError:
    libraries = " ".join(f'"{requirement}"' for requirement in EXTRAS[extra])
    return ReliveError(f'{purpose} needs the "{extra}" extra. Install it with: pip install {libraries}')


def import_extra(module: str, purpose: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(purpose, extra) from error
