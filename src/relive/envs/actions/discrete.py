"""Discrete actions: one joint index where the combinations are few, and else a branch for each element."""

import math
from typing import Any

import numpy as np

from relive.core.types import Array, Arrays, Field, spans_of

MOST_JOINT_ACTIONS = 4096
MOST_CATEGORIES = 100_000


class DiscreteActions:
    """The part of an action that holds all its Discrete, MultiDiscrete and MultiBinary leaves.

    `counts` has each element's number of choices. Up to MOST_JOINT_ACTIONS combinations are numbered as one branch,
    the last element changing fastest, so that a mask can forbid a combination. Beyond that each element is a branch.
    """

    def __init__(self, fields: tuple[Field, ...]) -> None:
        self.fields = fields
        self.counts = tuple(count for field in fields for count in field.counts or (2,) * field.size)
        self.starts = np.array([start for field in fields for start in field.starts or (0,) * field.size])
        self.spans = dict(
            zip((field.name for field in fields), spans_of([field.size for field in fields]), strict=True)
        )
        self.is_joint = len(self.counts) == 1 or math.prod(self.counts) <= MOST_JOINT_ACTIONS
        self.branches = (math.prod(self.counts),) if self.is_joint else self.counts
        self.columns = len(self.branches)  # in a stored action
        self.count = sum(self.branches)  # the length of a mask
        self.offsets = np.cumsum([0, *self.branches[:-1]])  # of each branch in a mask
        shape = () if self.is_joint else (self.columns,)
        self.stored_field = Field("action", (), shape, "int64", self.branches, (0,) * self.columns)
        self.tables: Arrays = {}  # if joint: each field's value in each combination
        if self.is_joint:
            self.tables = self._leaves(np.stack(np.unravel_index(np.arange(self.count), self.counts), 1))

    def _leaves(self, choices: Array) -> Arrays:
        values = choices + self.starts
        return {
            field.name: values[:, self.spans[field.name]].astype(field.dtype).reshape(-1, *field.shape)
            for field in self.fields
        }

    def decode(self, stored: Any) -> dict[str, Any]:
        """Returns the value of each of its fields. An array is a copy, which the environment may change."""
        if not self.is_joint:
            return {name: values[0] for name, values in self._leaves(np.array([stored], np.int64)).items()}
        return {name: table[stored].copy() if table.ndim > 1 else table[stored] for name, table in self.tables.items()}

    def encode(self, leaves: Arrays) -> Array:
        """Returns a batch of actions as they are stored: [batch] if joint, and else [batch, branches]."""
        columns = [leaves[field.name].reshape(-1, field.size).astype(np.int64) for field in self.fields]
        choices: Array = np.concatenate(columns, 1) - self.starts
        return np.asarray(np.ravel_multi_index(tuple(choices.T), self.counts), np.int64) if self.is_joint else choices

    def sample(self, legal: Array | None, rng: np.random.Generator) -> Any:
        """Returns a uniformly random legal action, as it is stored."""
        return sample_index(self.count, legal, rng) if self.is_joint else self.argmax(rng.random(self.count), legal)

    def argmax(self, scores: Array, legal: Array | None) -> Any:
        """Returns the stored action that has the highest legal score, [count], in each branch."""
        scores = scores if legal is None else np.where(legal, scores, -np.inf)
        if self.is_joint:
            return int(scores.argmax())
        is_best = scores == np.repeat(np.maximum.reduceat(scores, self.offsets), self.branches)
        firsts = np.minimum.reduceat(np.where(is_best, np.arange(self.count), self.count), self.offsets)
        return firsts - self.offsets

    def allows_any(self, legal: Array) -> Any:
        """Returns whether a mask, or each of a batch of them, leaves a choice in every branch."""
        return legal.any(-1) if self.is_joint else np.logical_or.reduceat(legal, self.offsets, -1).all(-1)

    def mask_indices(self, stored: Array) -> Array:
        """Returns where in a mask the choices of a batch of whole stored actions are, [batch, branches]."""
        indices: Array = stored.reshape(len(stored), -1)[:, : self.columns].astype(np.int64) + self.offsets
        return indices


def sample_index(count: int, legal: Array | None, rng: np.random.Generator) -> int:
    """Returns a uniformly random index below `count`, among the `legal` ones if a mask is given."""
    return int(rng.integers(count) if legal is None else rng.choice(np.flatnonzero(legal)))
