"""Formulas over events, such as `key and not (lava or door)`. They are parsed here, and never run as code."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from relive.core.errors import ReliveError, suggestion

NAME = r"[^\W\d]\w*"
_TOKEN = re.compile(rf"\s*({NAME}|&&|\|\||\S)")
_SPELLINGS = {"&": "and", "&&": "and", "∧": "and", "|": "or", "||": "or", "∨": "or", "!": "not", "~": "not", "¬": "not"}
WORDS = ("and", "or", "not", "true", "false")
_DEEPEST = 50


@dataclass(frozen=True)
class Formula:
    word: str  # one of WORDS, or an event
    parts: tuple["Formula", ...] = ()

    @property
    def events(self) -> set[str]:
        return {name for part in self.parts for name in part.events} if self.word in WORDS else {self.word}

    def holds(self, happened: Mapping[str, Any]) -> Any:
        """`happened` has a truth value, or an array of them, for each event."""
        values = [part.holds(happened) for part in self.parts]
        if self.word in ("and", "or"):
            return (np.logical_and if self.word == "and" else np.logical_or).reduce(np.broadcast_arrays(*values))
        if self.word == "not":
            return np.logical_not(values[0])
        return self.word == "true" if self.word in WORDS else happened[self.word]


def parse(text: str, events: Collection[str]) -> Formula:
    """`not` binds most tightly, and `or` least."""
    return _Parser(text, events).whole()


class _Parser:
    def __init__(self, text: str, events: Collection[str]) -> None:
        self._events, self._tokens = events, [(match[1], match.start(1)) for match in _TOKEN.finditer(text)][::-1]

    def whole(self) -> Formula:
        formula = self._joined("or", 0)
        if self._tokens:
            raise self._unexpected("and, or, or the end")
        return formula

    def _takes(self, word: str) -> bool:
        token = self._tokens[-1][0] if self._tokens else ""
        is_next = _SPELLINGS.get(token, token.lower()) == word
        if is_next:
            self._tokens.pop()
        return is_next

    def _joined(self, word: str, depth: int) -> Formula:
        parts: list[Formula] = []
        while not parts or self._takes(word):
            parts.append(self._joined("and", depth) if word == "or" else self._single(depth))
        return Formula(word, tuple(parts)) if len(parts) > 1 else parts[0]

    def _single(self, depth: int) -> Formula:
        if depth > _DEEPEST:
            raise ReliveError(f"it is nested more than {_DEEPEST} deep. Simplify it.")
        if self._takes("not"):
            return Formula("not", (self._single(depth + 1),))
        if self._takes("("):
            inner = self._joined("or", depth + 1)
            if not self._takes(")"):
                raise self._unexpected("a closing bracket")
            return inner
        for word in ("true", "false"):
            if self._takes(word):
                return Formula(word)
        if not self._tokens or not re.fullmatch(NAME, name := self._tokens[-1][0]) or name.lower() in WORDS:
            raise self._unexpected("an event")
        if name not in self._events:
            raise ReliveError(
                f"there is no event {name}.{suggestion(name, self._events)} The events are {', '.join(self._events)}."
            )
        return Formula(self._tokens.pop()[0])

    def _unexpected(self, wanted: str) -> ReliveError:
        found = f"{self._tokens[-1][0]!r} at character {self._tokens[-1][1] + 1}" if self._tokens else "its end"
        return ReliveError(f"expected {wanted}, but found {found}. Join events with and, or, not and brackets.")
