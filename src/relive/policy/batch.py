"""A policy's outputs for many states at once."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from relive.core.types import Arrays

if TYPE_CHECKING:
    from relive.policy.policy import Policy

_BATCH_BYTES = 2**23


def count_of(states: Arrays) -> int:
    """Returns the number of rows."""
    return len(next(iter(states.values())))


class BatchPolicy:
    """Gives a policy's outputs for any number of states, as its network sees them."""

    def __init__(self, policy: "Policy") -> None:
        row_bytes = sum(field.nbytes for field in policy._signature.inputs)
        self._rows = max(1, min(256, _BATCH_BYTES // row_bytes))
        self._inputs, _, self._forward = policy._network(self._rows)

    def __call__(self, states: Arrays) -> Arrays:
        parts = list(self._parts(states))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _parts(self, states: Arrays) -> Iterator[Arrays]:
        for start in range(0, count_of(states), self._rows):
            count = min(self._rows, count_of(states) - start)
            for name, array in self._inputs.items():
                array[:count] = states[name][start : start + count]
            yield {name: array[:count].copy() for name, array in self._forward().items()}
