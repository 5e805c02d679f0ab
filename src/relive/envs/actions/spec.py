"""The action specification: how an environment's actions are stored, masked, sampled and described in files."""

from collections.abc import Callable
from typing import Any

import numpy as np

from relive.core.types import Array, Arrays, Field, State, check_fields, describe_field, nest, read_field
from relive.envs.actions.continuous import ContinuousActions
from relive.envs.actions.discrete import MOST_CATEGORIES, DiscreteActions

ActionPart = DiscreteActions | ContinuousActions


class ActionSpec:
    """An action space as parts: the discrete one, the continuous one, or both in that order.

    An action of one part is stored as that part stores it: an index, an index for each branch, or a vector from -1
    to 1. A mixed action is one vector of floats, with the columns of both. `fields` are the leaves of the space.
    """

    def __init__(
        self, fields: tuple[Field, ...], discrete: DiscreteActions | None, continuous: ContinuousActions | None
    ) -> None:
        self.fields = fields
        self.discrete = discrete
        self.continuous = continuous
        self.parts: tuple[ActionPart, ...] = tuple(part for part in (discrete, continuous) if part)
        self.is_discrete = continuous is None
        self.is_continuous = discrete is None
        self.is_mixed = len(self.parts) > 1
        self.branches = discrete.branches if discrete else ()
        self.is_index = self.is_discrete and len(self.branches) == 1  # one number stands for the whole action
        self.count = sum(self.branches)  # discrete choices, which is a mask's length
        self.size = continuous.size if continuous else 0  # continuous dimensions
        self.width = self.count + self.size  # of a one-hot action, or of a head with an output for each of both
        self.columns = len(self.branches) + self.size
        self.stored_field = (
            Field("action", (), (self.columns,), "float32") if self.is_mixed else self.parts[0].stored_field
        )

    def decode(self, stored: Any) -> Any:
        """Returns one stored action as the environment takes it."""
        if self.discrete and self.continuous:
            choice = int(stored[0]) if self.discrete.is_joint else stored[: self.discrete.columns]
            leaves = self.discrete.decode(choice) | self.continuous.decode(stored[self.discrete.columns :])
        else:
            leaves = self.parts[0].decode(stored)
        return nest(self.fields, leaves) if self.fields[0].path else leaves[self.fields[0].name]

    def decoder(self) -> Callable[[Any], Any]:
        """Returns `decode`, or for a plain Discrete a quicker lookup."""
        field = self.fields[0]
        is_plain = not (field.path or field.shape)
        return list(self.discrete.tables[field.name]).__getitem__ if self.discrete and is_plain else self.decode

    def encode(self, leaves: Arrays) -> Array:
        """Returns a batch of actions as they are stored. `leaves` has a [batch, ...] array for each field."""
        columns = [part.encode(leaves) for part in self.parts]
        return np.column_stack(columns).astype(np.float32) if self.is_mixed else columns[0]

    def sample(self, legal: Array | None, rng: np.random.Generator) -> Any:
        """Returns a uniformly random legal action, as it is stored."""
        draws = [part.sample(legal, rng) for part in self.parts]
        return np.hstack(draws).astype(np.float32) if self.is_mixed else draws[0]

    def first(self, legal: Array | None = None) -> Any:
        """Returns some action as the environment takes it: the first legal choices, and the middle of any bounds."""
        stored = np.zeros(self.columns, self.stored_field.dtype)
        if self.discrete:
            stored[: self.discrete.columns] = self.discrete.argmax(np.zeros(self.count), legal)
        return self.decode(stored.reshape(self.stored_field.shape)[()])

    def is_legal(self, stored: Any, legal: Array) -> bool:
        """Returns whether a mask allows one stored action."""
        return self.discrete is None or bool(legal[self.discrete.mask_indices(np.array([stored]))].all())

    def allows_any(self, legal: Array) -> bool:
        """Returns whether a mask leaves any action."""
        return self.discrete is None or bool(self.discrete.allows_any(legal))

    def describe(self) -> State:
        """Returns it as data, for a file."""
        box = self.continuous
        return {
            "fields": [describe_field(field) for field in self.fields],
            "continuous": box and {"names": list(box.spans), "low": box.low, "high": box.high},
        }

    @classmethod
    def read(cls, description: State) -> "ActionSpec":
        """Returns the specification that `describe` described. Raises ValueError for an impossible one."""
        fields = tuple(map(read_field, description["fields"]))
        box = description["continuous"]
        check_fields(fields)
        boxes = tuple(field for field in fields if box and field.name in box["names"])
        others = tuple(field for field in fields if field not in boxes)
        if sum(sum(field.counts) or 2 * field.size for field in others) > MOST_CATEGORIES:
            raise ValueError("it declares absurdly many actions")
        return cls(
            fields,
            DiscreteActions(others) if others else None,
            ContinuousActions(boxes, box["low"], box["high"]) if boxes else None,
        )
