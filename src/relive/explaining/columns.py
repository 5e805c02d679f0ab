"""Observations and actions as rows of numbers, with a name for each column."""

import functools
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from relive.core.observation_spec import ObservationSpec
from relive.core.types import Array, Arrays, Field
from relive.envs.actions.spec import ActionSpec
from relive.envs.names import categories, element_names, indexed_names, label_of
from relive.envs.spaces import Spaces, SpaceWriter
from relive.reporting.formatting import number

_LARGEST_INFO_ARRAY = 8


@dataclass(frozen=True)
class Column:
    """One element of an observation or an action. A set has a column for each of its items' means, and its count."""

    name: str
    field: Field
    element: int
    values: range | None  # those that it can take, if it is categorical

    def text(self, value: float) -> str:
        """Returns a value's label, or else the number."""
        if self.values is None:
            return number(value)
        return label_of(self.field, self.element, value) or str(int(value))


class Columns:
    """The columns of a policy's observations, images aside, and of its actions. `spaces` has their names."""

    def __init__(self, spaces: Spaces, obs_spec: ObservationSpec, actions: ActionSpec) -> None:
        self.obs_spec = obs_spec
        self.action_spec = actions
        self.image_fields = [field for field in obs_spec.frames if field.is_image]
        images = {field.name for field in self.image_fields}
        self._fields = tuple(field for field in spaces.fields if field.name not in images)
        self._writer = SpaceWriter(self._fields)
        self._row = {field.name: field.zeros(1) for field in self._fields}
        self.inputs = _columns("observation", self._fields)
        self.actions = _columns("action", spaces.actions.fields)

    def of_observation(self, observation: Any) -> Array:
        """Returns the `inputs` of an observation as the environment gives it."""
        self._writer.write(observation, self._row, 0)
        return np.concatenate([np.zeros(0), *(values.ravel() for values in self._row.values())], dtype=float)

    def of_seen(self, seen: Arrays) -> Array:
        """Returns the `inputs` of the latest observation in each row of a network's inputs, [rows, columns]."""
        latest = self.obs_spec.latest(seen)
        rows = len(next(iter(seen.values())))
        parts = [np.zeros((rows, 0))]
        for field in self._fields:
            values = latest[field.name]
            if field.items:
                totals = values.sum(1, dtype=float)
                values = np.column_stack([totals[:, :-1] / totals[:, -1:].clip(1), totals[:, -1]])
            parts.append(values.reshape(rows, -1))
        return np.concatenate(parts, 1, dtype=float)

    def of_action(self, action: Any) -> Array:
        """Returns the `actions` of an action as the environment takes it."""
        leaves = (functools.reduce(operator.getitem, field.path, action) for field in self.action_spec.fields)
        return np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=float)

    def of_stored_actions(self, stored: Array) -> Array:
        """Returns the `actions` of a batch of actions as a network gives them, [rows, columns]."""
        distinct, places = np.unique(stored, axis=0, return_inverse=True)
        return np.array([self.of_action(self.action_spec.decode(one)) for one in distinct])[places.ravel()]


def _columns(side: str, fields: tuple[Field, ...]) -> list[Column]:
    return [
        Column(name, field, i, values[i] if values else None)
        for field in fields
        for values in [[] if field.items else categories(field)]
        for i, name in enumerate(element_names(side, field))
    ]


def numbers_in(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yields the finite numbers in a step's info by name, those of nested dicts and of short arrays too."""
    for key, value in info.items():
        if isinstance(value, Mapping):
            yield from numbers_in(value, f"{prefix}{key}.")
        elif isinstance(value, int | float | np.number | np.bool_):
            if np.isfinite(value):
                yield f"{prefix}{key}", float(value)
        elif isinstance(value, np.ndarray) and value.size <= _LARGEST_INFO_ARRAY and key != "action_mask":
            yield from numbers_in(dict(zip(indexed_names(f"{key}", value.shape), value.flat, strict=True)), prefix)
