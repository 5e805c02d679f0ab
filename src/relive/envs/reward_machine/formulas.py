"""Boolean formulas over events, such as `key and not (lava or door)`. They are parsed, and never run as code."""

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
_MAX_DEPTH = 50


@dataclass(frozen=True)
class Formula:
    """A node of a parsed formula: an operator with its operands, a constant, or an event."""

    word: str  # one of WORDS, or an event
    parts: tuple["Formula", ...] = ()

    @property
    def events(self) -> set[str]:
        """The names of the events that it mentions."""
        return {name for part in self.parts for name in part.events} if self.word in WORDS else {self.word}

    def holds(self, happened: Mapping[str, Any]) -> Any:
        """Returns the formula's truth value. `happened` has a boolean, or an array of them, for each event."""
        values = [part.holds(happened) for part in self.parts]
        if self.word in ("and", "or"):
            return (np.logical_and if self.word == "and" else np.logical_or).reduce(np.broadcast_arrays(*values))
        if self.word == "not":
            return np.logical_not(values[0])
        return self.word == "true" if self.word in WORDS else happened[self.word]


def parse(text: str, events: Collection[str]) -> Formula:
    """Returns the formula in `text`, which may name only `events`. `not` binds most tightly, and `or` least."""
    return _Parser(text, events).whole()


class _Parser:
    """A recursive-descent parser. Its tokens are kept in reverse, each with its position in the text."""

    def __init__(self, text: str, events: Collection[str]) -> None:
        self._events = events
        self._tokens = [(match[1], match.start(1)) for match in _TOKEN.finditer(text)][::-1]

    def whole(self) -> Formula:
        """Returns the formula, or raises if text is left over after it."""
        formula = self._chain("or", 0)
        if self._tokens:
            raise self._unexpected("and, or, or the end")
        return formula

    def _accept(self, word: str) -> bool:
        token = self._tokens[-1][0] if self._tokens else ""
        is_next = _SPELLINGS.get(token, token.lower()) == word
        if is_next:
            self._tokens.pop()
        return is_next

    def _chain(self, word: str, depth: int) -> Formula:
        parts: list[Formula] = []
        while not parts or self._accept(word):
            parts.append(self._chain("and", depth) if word == "or" else self._operand(depth))
        return Formula(word, tuple(parts)) if len(parts) > 1 else parts[0]

    def _operand(self, depth: int) -> Formula:
        if depth > _MAX_DEPTH:
            raise ReliveError(f"it is nested more than {_MAX_DEPTH} deep. Simplify it.")
        if self._accept("not"):
            return Formula("not", (self._operand(depth + 1),))
        if self._accept("("):
            inner = self._chain("or", depth + 1)
            if not self._accept(")"):
                raise self._unexpected("a closing bracket")
            return inner
        for word in ("true", "false"):
            if self._accept(word):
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
