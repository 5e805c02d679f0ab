"""Continuous actions. Agents see them as one flat vector of numbers from -1 to 1."""

from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.types import Array, Arrays, Field, spans_of

_AS_GOOD_AS_INFINITE = 1e30  # some environments write the largest float

_BOUNDING = """gymnasium.wrappers.TransformAction(env, lambda action: action, gymnasium.spaces.Box(-2, 2, {shape}))"""


class ContinuousActions:
    """The part of an action that holds all its Boxes. `low` and `high` are flat, in the order of `fields`."""

    def __init__(self, fields: tuple[Field, ...], low: Array, high: Array) -> None:
        self.fields = fields
        self.low = low
        self.high = high
        self.size = sum(field.size for field in fields)
        self.columns = self.size  # in a stored action
        self.spans = dict(
            zip((field.name for field in fields), spans_of([field.size for field in fields]), strict=True)
        )
        if not low.shape == high.shape == (self.size,) or (low > high).any():
            raise ValueError("its action bounds do not fit its actions")
        for field in fields:
            if not np.abs([low[self.spans[field.name]], high[self.spans[field.name]]]).max() < _AS_GOOD_AS_INFINITE:
                raise ReliveError(
                    f"The action space's {field.name if field.path else 'Box'} has an infinite bound, so there is no "
                    "range to explore. Give its Box the largest sizes that make sense, or wrap the environment, as in "
                    + _BOUNDING.format(shape=field.shape)
                )
        self.middle = (low + high) / 2
        self.reach = (high - low) / 2
        # Whole numbers are rounded to, and the two ends get as large a share as the others.
        self.reach += np.repeat([0.5 * is_whole(field) for field in fields], [field.size for field in fields])
        self.stored_field = Field("action", (), (self.size,), "float32")

    def decode(self, unit: Any) -> dict[str, Any]:
        """Returns the value of each of its fields, in new arrays."""
        flat = np.minimum(np.maximum(self.middle + self.reach * unit, self.low), self.high)
        leaves = {}
        for field in self.fields:
            part = flat[self.spans[field.name]]
            leaves[field.name] = (part.round() if is_whole(field) else part).astype(field.dtype).reshape(field.shape)
        return leaves

    def rescale(self, leaves: Arrays) -> Array:
        """Returns a batch of actions, [batch, size], in the units in which the bounds are -1 and 1."""
        flat = np.concatenate([leaves[field.name].reshape(-1, field.size) for field in self.fields], 1, dtype=float)
        unit: Array = (flat - self.middle) / np.where(self.reach > 0, self.reach, 1)
        return unit

    def encode(self, leaves: Arrays) -> Array:
        """Returns a batch of actions as they are stored, [batch, size], clipped to the bounds."""
        return self.rescale(leaves).clip(-1, 1).astype(np.float32)

    def sample(self, legal: Array | None, rng: np.random.Generator) -> Array:
        """Returns a uniformly random action, as it is stored."""
        return rng.uniform(-1, 1, self.size).astype(np.float32)


def is_whole(field: Field) -> bool:
    """Returns whether a Box holds whole numbers."""
    return np.dtype(field.dtype).kind != "f"
