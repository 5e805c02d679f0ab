"""The one error that relive raises for bad input, and helpers that word it."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class ReliveError(ValueError):
    """Something the user can put right. The message names the cause and the remedy."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence, with a space before it, naming the nearest known name; empty if none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def missing_extra(purpose: str, extra: str) -> ReliveError:
    return ReliveError(f'{purpose} needs the "{extra}" extra. Install it with: pip install "relive[{extra}]"')


def import_extra(module: str, purpose: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(purpose, extra) from error
