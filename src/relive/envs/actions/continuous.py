"""Continuous actions. Agents see them as one flat vector of numbers from -1 to 1."""

from typing import Any

import numpy as np

from relive.core.errors import ReliveError, as_setting
from relive.core.types import Array, Arrays, Field

_AS_GOOD_AS_INFINITE = 1e30  # some environments write the largest float

_BOUNDING = """gymnasium.wrappers.TransformAction(env, lambda action: action, gymnasium.spaces.Box(-2, 2, {shape}))"""
_ONE_BOX = """
import gymnasium as gym

class OneBox(gym.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        flat = gym.spaces.flatten_space(env.action_space)
        self.action_space = gym.spaces.Box(flat.low, flat.high, dtype=float)

    def action(self, action):
        flat = action.copy()
        for start, end in {choices}:  # a score for each choice, of which the highest wins
            flat[start:end] = [i == action[start:end].argmax() for i in range(end - start)]
        flat[{whole}] = action[{whole}].round()
        return gym.spaces.unflatten(self.env.action_space, flat)
"""


class ContinuousActions:
    """The part of an action that holds all its Boxes. `low` and `high` are flat, in the order of `fields`."""

    def __init__(self, fields: tuple[Field, ...], low: Array, high: Array) -> None:
        self.fields = fields
        self.low = low
        self.high = high
        ends = np.cumsum([field.size for field in fields]).tolist()
        self.size: int = ends[-1]
        self.columns = self.size  # in a stored action
        self.spans = {field.name: slice(end - field.size, end) for field, end in zip(fields, ends, strict=True)}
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


def refusal_of_parts(space: Any, fields: tuple[Field, ...]) -> ReliveError:
    """For a Dict or Tuple that is not all Boxes. The wrapper follows the layout of gymnasium.spaces.flatten."""
    choices = []
    whole = list[int]()
    end = 0
    for field in fields:
        for count in field.counts:
            choices.append((end, end + count))
            end += count
        if not field.counts:
            whole += range(end, end + field.size) if is_whole(field) else ()
            end += field.size
    is_mixed = not all(field.counts or field.binary for field in fields)
    what = "mixes discrete and continuous parts" if is_mixed else "has its discrete parts in a Dict or Tuple"
    other = "" if is_mixed else "Make it one MultiDiscrete, or else make it continuous. "
    code = [line for line in _ONE_BOX.format(choices=choices, whole=whole).splitlines() if "flat[[]]" not in line]
    return ReliveError(
        f"The action space {space} {what}, which no agent takes. {other}"
        f"Paste this into one_box.py, and add {as_setting('wrappers', 'one_box.py:OneBox')}\n" + "\n".join(code)
    )
