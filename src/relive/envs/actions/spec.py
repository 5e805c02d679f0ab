"""The action specification: how an environment's actions are stored, masked, sampled and described in files."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relive.core.types import Array, Arrays, Field, State, check_fields, describe_field, nest, read_field
from relive.envs.actions.continuous import ContinuousActions
from relive.envs.actions.discrete import DiscreteActions

ActionPart = DiscreteActions | ContinuousActions


class ActionSpec:
    """An action space as ordered parts: any number of discrete ones, and then at most one that is continuous.

    An action of one part is stored as that part stores it: an index, or a vector from -1 to 1. One of several is a
    vector of all their columns, of floats if a part is continuous. A mask is the discrete parts' masks, end to end.
    `fields` are the leaves of the space, in its own order.
    """

    def __init__(self, parts: Sequence[ActionPart], fields: tuple[Field, ...]) -> None:
        self.parts = tuple(parts)
        self.fields = fields
        self.discrete = tuple(part for part in parts if isinstance(part, DiscreteActions))
        self.continuous = next((part for part in parts if isinstance(part, ContinuousActions)), None)
        self.is_discrete = self.continuous is None
        self.is_continuous = not self.discrete
        self.count = sum(part.count for part in self.discrete)  # discrete choices, which is a mask's length
        self.size = self.continuous.size if self.continuous else 0  # continuous dimensions
        self.width = self.count + self.size  # of a one-hot action, or of a head with an output for each of both
        self.column_spans = _spans([part.columns for part in parts])
        self.mask_spans = _spans([part.count if isinstance(part, DiscreteActions) else 0 for part in parts])
        self.stored_field = parts[0].stored_field if len(parts) == 1 else self._joined_field()

    def _joined_field(self) -> Field:
        shape = (self.column_spans[-1].stop,)
        if self.continuous:
            return Field("action", (), shape, "float32")
        return Field("action", (), shape, "int64", tuple(part.count for part in self.discrete), (0,) * shape[0])

    def decode(self, stored: Any) -> Any:
        """Returns one stored action as the environment takes it."""
        if len(self.parts) == 1:
            leaves = self.parts[0].decode(stored)
        else:
            leaves = {}
            for part, span in zip(self.parts, self.column_spans, strict=True):
                leaves |= part.decode(int(stored[span.start]) if isinstance(part, DiscreteActions) else stored[span])
        return nest(self.fields, leaves) if self.fields[0].path else leaves[self.fields[0].name]

    def encode(self, leaves: Arrays) -> Array:
        """Returns a batch of actions as they are stored. `leaves` has a [batch, ...] array for each field."""
        columns = [part.encode(leaves) for part in self.parts]
        return columns[0] if len(columns) == 1 else np.column_stack(columns).astype(self.stored_field.dtype)

    def sample(self, legal: Array | None, rng: np.random.Generator) -> Any:
        """Returns a uniformly random legal action, as it is stored."""
        draws = [
            part.sample(None if legal is None else legal[span], rng)
            for part, span in zip(self.parts, self.mask_spans, strict=True)
        ]
        return draws[0] if len(draws) == 1 else np.hstack(draws).astype(self.stored_field.dtype)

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
        parts: list[ActionPart] = []
        for field in fields:
            if field not in boxes:
                check_fields((field,), largest=64)
                parts.append(DiscreteActions(field))
        if boxes:
            parts.append(ContinuousActions(boxes, box["low"], box["high"]))
        return cls(parts, fields)


def _spans(lengths: list[int]) -> list[slice]:
    ends = np.cumsum(lengths).tolist()
    return [slice(end - length, end) for length, end in zip(lengths, ends, strict=True)]
