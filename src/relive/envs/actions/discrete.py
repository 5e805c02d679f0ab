"""Discrete actions: the choices of one Discrete, MultiDiscrete or MultiBinary, numbered as one joint action."""

import itertools
import math
from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.types import Array, Arrays, Field

MOST_JOINT_ACTIONS = 4096
MOST_CATEGORIES = 100_000


class DiscreteActions:
    """The part of an action that is one index, from 0 to `count`. The last element of the space changes fastest."""

    columns = 1  # in a stored action

    def __init__(self, field: Field) -> None:
        self.field = field
        self.fields = (field,)
        self.counts = field.counts or (2,) * field.size
        self.count = math.prod(self.counts)
        if self.count > (MOST_JOINT_ACTIONS if field.shape else MOST_CATEGORIES):
            count = f"{self.count:,}" if self.count < 10**12 else f"about 10^{math.log10(self.count):.0f}"
            raise ReliveError(
                f"The action space has {count} combinations, and the limit is {MOST_JOINT_ACTIONS:,}. "
                "Wrap the environment so that it offers fewer, or takes one element per step."
            )
        starts = field.starts or (0,) * field.size
        ranges = [range(start, start + count) for start, count in zip(starts, self.counts, strict=True)]
        self.table = np.array(list(itertools.product(*ranges)), field.dtype).reshape(self.count, *field.shape)
        self.stored_field = Field("action", (), (), "int64", (self.count,), (0,))

    def decode(self, index: Any) -> dict[str, Any]:
        """Returns the value of its field. An array is a copy, which the environment may change."""
        return {self.field.name: self.table[index].copy() if self.field.shape else self.table[index]}

    def encode(self, leaves: Arrays) -> Array:
        """Returns the indices, [batch], of a batch of actions."""
        values = leaves[self.field.name]
        offsets = values.reshape(len(values), -1).astype(np.int64) - (self.field.starts or 0)
        return np.asarray(np.ravel_multi_index(tuple(offsets.T), self.counts), np.int64)

    def sample(self, legal: Array | None, rng: np.random.Generator) -> int:
        """Returns a uniformly random legal index."""
        return sample_index(self.count, legal, rng)


def sample_index(count: int, legal: Array | None, rng: np.random.Generator) -> int:
    """Returns a uniformly random index below `count`, among the `legal` ones if a mask is given."""
    return int(rng.integers(count) if legal is None else rng.choice(np.flatnonzero(legal)))
