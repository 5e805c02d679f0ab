"""The potential function for reward shaping (Ng et al., 1999), from the user's `heuristic`: a function or a table."""

import functools
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from relive.core import import_paths
from relive.core.errors import ReliveError
from relive.core.types import Array, Arrays, Field, nest

MOST_LISTED_STATES = 1_000_000
_CACHE_BYTES = 2**26
_BYTES_PER_ENTRY = 120
_USAGE = "a function of the observation, as file.py:name, or a table: a list, a dict, an array or an .npy file"


class StateIndex:
    """An index for every observation of a discrete space, in row-major order."""

    def __init__(self, fields: tuple[Field, ...]) -> None:
        self.names = [field.name for field in fields]
        self.counts = [count for field in fields for count in field.counts or (2,) * field.size]
        self.starts = np.array([start for field in fields for start in field.starts or (0,) * field.size])
        self.strides = np.array([math.prod(self.counts[axis + 1 :]) for axis in range(len(self.counts))])
        self.size = math.prod(self.counts)

    @classmethod
    def of(cls, fields: tuple[Field, ...], most: int = MOST_LISTED_STATES) -> "StateIndex | None":
        """Returns the index for these fields, or None unless they are discrete with at most `most` observations."""
        if not all(field.counts or (field.binary and field.size < 64) for field in fields):
            return None
        size = math.prod(math.prod(one.counts) * (2**one.size if one.binary else 1) for one in fields)
        return cls(fields) if size <= most else None

    def indices(self, observation: Arrays) -> Array:
        """Returns the index of each observation, [batch]."""
        parts = [observation[name].reshape(len(observation[name]), -1) for name in self.names]
        numbers: Array = (np.concatenate(parts, 1, dtype=np.int64, casting="unsafe") - self.starts) @ self.strides
        return numbers


class Heuristic:
    """A callable that returns the weighted potential of each observation in a batch, [batch].

    The user's code is imported when it is first needed. Its results are cached as far as memory allows, so it may be
    slow but must be deterministic.
    """

    def __init__(self, given: Any, weight: float, fields: tuple[Field, ...]) -> None:
        self._given = given
        self._weight = weight
        self._fields = fields
        self.state_index = StateIndex.of(fields)
        self.table = np.full(
            self.state_index.size if self.state_index else 0, np.nan, np.float32
        )  # NaN until evaluated
        self.has_new_values = False  # whether `table` has gained values
        self._cache: dict[bytes, float] = {}
        self._most_cached = _CACHE_BYTES // (_BYTES_PER_ENTRY + sum(field.nbytes for field in fields))

    def check(self) -> None:
        """Validates the heuristic before the run starts, and loads it if it is a table."""
        if callable(self._source) and not import_paths.takes(self._source, 1):
            raise ReliveError("heuristic must take one argument, the observation.")
        if (table := self._table) is not None:
            self.table[:] = self._weight * table.ravel()
            self.has_new_values = True

    def __call__(self, observation: Arrays) -> Array:
        if self.state_index:
            numbers = self.state_index.indices(observation)
            for row in np.flatnonzero(np.isnan(self.table[numbers])).tolist():
                if math.isnan(self.table[numbers[row]]):
                    self.table[numbers[row]] = self._evaluate(observation, row)
                    self.has_new_values = True
            potentials: Array = self.table[numbers]
            return potentials
        parts = [np.ascontiguousarray(observation[field.name]) for field in self._fields]
        rows = np.concatenate([part.reshape(len(part), -1).view(np.uint8) for part in parts], 1)
        keys = rows.view(f"V{rows.shape[1]}").ravel().tolist()
        if len(self._cache) > self._most_cached:
            self._cache.clear()
        for row, key in enumerate(keys):
            if key not in self._cache:
                self._cache[key] = self._evaluate(observation, row)
        return np.array([self._cache[key] for key in keys], np.float32)

    def _evaluate(self, observation: Arrays, row: int) -> float:
        leaves = {one.name: observation[one.name][row].copy() for one in self._fields}
        raw = nest(self._fields, {name: leaf if leaf.ndim else leaf.item() for name, leaf in leaves.items()})
        answer = self._function(raw)
        try:
            potential = self._weight * float(np.asarray(answer, float).item())
        except (TypeError, ValueError):
            potential = math.nan
        if not abs(potential) <= np.finfo(np.float32).max:
            raise ReliveError(
                f"heuristic gave {answer!r} for the observation {repr(raw)[:300]}. It must give one finite number for "
                "any observation, an episode's last too."
            )
        return potential

    @functools.cached_property
    def _source(self) -> Any:
        given = self._given
        if not isinstance(given, str):
            return given
        if given == import_paths.UNNAMED or import_paths.is_reference(given):
            return import_paths.load(given, "heuristic")
        try:
            return np.load(Path(given).expanduser(), mmap_mode="r", allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            cause = "it is not there" if isinstance(error, FileNotFoundError) else "it is no .npy file of numbers"
            raise ReliveError(f"Cannot use the heuristic {given}: {cause}. Give {_USAGE}.") from None

    @functools.cached_property
    def _function(self) -> Callable[[Any], Any]:
        source = self._source
        return source if callable(source) else functools.partial(_look_up, source)

    @property
    def _table(self) -> Array | None:
        source = self._source
        if callable(source):
            return None
        if not self.state_index:
            raise ReliveError(
                f"A table as heuristic needs a discrete observation of at most {MOST_LISTED_STATES:,} states. "
                "Give a function instead."
            )
        if isinstance(source, Mapping) and not hasattr(source, "files"):
            return None
        try:
            table = np.asarray(source, float)
        except (TypeError, ValueError):
            raise ReliveError(f"heuristic must be {_USAGE}, whose rows are numbers and equally long.") from None
        counts = self.state_index.counts
        if list(table.shape) != counts and not (table.size == self.state_index.size and 1 in (len(counts), table.ndim)):
            raise ReliveError(f"heuristic has shape {list(table.shape)}, but the observation has {counts} values.")
        if len(faults := np.argwhere(~(np.abs(self._weight * table) <= np.finfo(np.float32).max))):
            raise ReliveError(f"heuristic is not finite at {faults[0].tolist()}. Give a number there, even for a wall.")
        return table


def _look_up(table: Mapping[Any, Any], observation: Any) -> Any:
    key = _hashable(observation)
    if key not in table:
        raise ReliveError(f"heuristic has no entry for the observation {key!r}. Add it, even if it ends an episode.")
    return table[key]


def _hashable(value: Any) -> Any:
    value = list(value.values()) if isinstance(value, dict) else value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value
