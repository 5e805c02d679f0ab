"""Gymnasium's spaces as named arrays, and back."""

import contextlib
import dataclasses
import decimal
import fractions
import functools
import math
import numbers
import operator
import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from relive.core.errors import ReliveError
from relive.core.observation_spec import ObservationSpec
from relive.core.types import Array, Arrays, Field, Latent, nest
from relive.envs.actions.continuous import ContinuousActions, is_whole
from relive.envs.actions.discrete import MOST_CATEGORIES, DiscreteActions
from relive.envs.actions.spec import ActionSpec
from relive.envs.names import Naming, categories
from relive.envs.observations.sets import item_rows, set_field, write_set

_EXACT = (decimal.Decimal, fractions.Fraction)  # which NumPy leaves as objects
_NUMBERS = (numbers.Real, np.bool_, *_EXACT)
_UNNAMED = Naming()


def fields_of(space: Any, name: str = "observation") -> tuple[Field, ...]:
    """Returns the leaves of a space. Those of a Dict or Tuple are named by their keys, joined with dots."""
    fields = tuple(_leaves(space, (), name))
    if not fields:
        raise ReliveError(f"The {name} space {space} is empty. Give it at least one element.")
    if len({field.name for field in fields}) < len(fields):
        raise ReliveError(f"Two parts of the {name} space have the same dotted name. Rename one of its keys.")
    return fields


def _leaves(space: Any, path: tuple[str | int, ...], whole: str) -> Iterator[Field]:
    name = ".".join(map(str, path)) or whole
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _leaves(child, (*path, key), whole)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        if sum(counts) > MOST_CATEGORIES:
            raise ReliveError(
                f"{name} has {sum(counts):,} categories, and the limit is {MOST_CATEGORIES:,}. "
                "Describe it as a MultiDiscrete of its parts, or as a Box."
            )
        starts = np.ravel(space.start).tolist()
        yield Field(name, path, _shape(space), str(space.dtype), tuple(counts), tuple(starts))
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        is_binary = isinstance(space, spaces.MultiBinary) or space.dtype == bool
        if math.prod(_shape(space)):
            yield Field(name, path, _shape(space), str(space.dtype), binary=is_binary)
    elif isinstance(space, spaces.Sequence):
        yield set_field(name, path, fields_of(space.feature_space, "item"), bool(space.stack))
    elif type(space).__module__.startswith("gym."):
        raise ReliveError("This environment uses the old Gym package. Change its imports to `import gymnasium as gym`.")
    else:
        remedy = "gymnasium.wrappers.FilterObservation" if path else "gymnasium.wrappers.TransformObservation"
        raise ReliveError(
            f"{name} is a {type(space).__name__} space, which relive cannot read. It reads Box, Discrete, "
            f"MultiDiscrete, MultiBinary, Sequence, Tuple and Dict. Remove or convert it, for example with {remedy}."
        )


def _shape(space: Any) -> tuple[int, ...]:
    return tuple(map(int, space.shape))


def space_of(fields: tuple[Field, ...], bounds: Mapping[str, tuple[float, float]] | None = None) -> Any:
    """Returns the space that these fields came from. A Box that is not in `bounds` has none."""

    def leaf(field: Field) -> Any:
        dtype: Any = np.dtype(field.dtype)
        if field.items:
            return spaces.Sequence(space_of(field.items), stack=field.is_stacked)
        if field.counts and not field.shape:
            return spaces.Discrete(field.counts[0], start=field.starts[0], dtype=dtype)
        if field.counts:
            counts, starts = (np.reshape(values, field.shape) for values in (field.counts, field.starts))
            return spaces.MultiDiscrete(counts, dtype, start=starts)
        if field.binary:
            size = field.shape[0] if len(field.shape) == 1 else field.shape
            return spaces.MultiBinary(size) if dtype == np.int8 else spaces.Box(0, 1, field.shape, dtype)
        low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        low, high = (bounds or {}).get(field.name, (low, high))
        return spaces.Box(low, high, field.shape, dtype)

    return _joined(nest(fields, {field.name: leaf(field) for field in fields}))


def _joined(tree: Any) -> Any:
    if isinstance(tree, dict):
        return spaces.Dict([(key, _joined(child)) for key, child in tree.items()])
    return spaces.Tuple(map(_joined, tree)) if isinstance(tree, tuple) else tree


def example_observation(fields: tuple[Field, ...], make: Callable[[Field], Any]) -> Any:
    """Returns a raw observation with a value from `make` for each field. Its sets are empty."""
    return nest(fields, {field.name: () if field.items else make(field) for field in fields})


def as_numbers(value: Any) -> Array | None:
    """Returns an array, or None unless it holds only numbers. They may be objects, as in a data frame's row."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError):
        return None
    if array.dtype == object and all(isinstance(one, _NUMBERS) for one in array.flat):
        array = np.array([float(one) if isinstance(one, _EXACT) else one for one in array.flat]).reshape(array.shape)
    return array if array.dtype.kind in "biuf" else None


def _not_numbers(value: Any, field: Field) -> str:
    """Says what is wrong, by the first element that is no number, and the remedy."""
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], dict):
        return "is a pair, like the (observation, info) that reset returns. Give its first part alone."
    with contextlib.suppress(ValueError, TypeError):
        elements = np.asarray(value, object)
        labels = list(value.keys()) if elements.ndim == 1 and hasattr(value, "keys") else range(elements.size)
        for label, one in zip(labels, elements.flat, strict=True) if elements.ndim else ():
            if not isinstance(one, _NUMBERS):
                return (
                    f"holds {reprlib.repr(one)} at {label!r}, which is not a number. "
                    "Leave that element out, or fill it with a number."
                )
    return (
        f"is a {type(value).__name__}, not numbers of shape {field.shape}. "
        "Return what the space declares, such as a NumPy array."
    )


class SpaceWriter:
    """Copies values of a space into arrays, refusing those that would quietly spoil learning.

    Of a set it writes the items, or only their means and count, as its array has room for.
    """

    def __init__(self, fields: tuple[Field, ...], what: str = "observation") -> None:
        self.fields = fields
        self.what = what
        self._parts = [(field, np.dtype(field.dtype), _validity_test(field)) for field in fields if not field.items]
        self._sets = [field for field in fields if field.items]

    def write(self, value: Any, arrays: Arrays, row: int) -> None:
        for field, dtype, is_valid in self._parts:
            leaf = self._find(value, field) if field.path else value
            if type(leaf) is not np.ndarray or leaf.dtype != dtype or leaf.shape != field.shape:
                leaf = self._conform(leaf, field)
            if not is_valid(leaf):
                problem = f"{leaf.tolist()}, outside its space" if field.counts else "NaN or infinity"
                raise ReliveError(f"{self._title(field)} holds {problem}{_culprit(leaf, field)}.")
            arrays[field.name][row] = leaf
        for field in self._sets:
            items = item_rows(self._find(value, field), field, self._title(field), as_numbers)
            write_set(items, arrays[field.name][row], self._title(field))

    def _find(self, value: Any, field: Field) -> Any:
        try:
            for key in field.path:
                value = value[key]
        except (KeyError, IndexError, TypeError):
            raise ReliveError(f"The {self.what} has no part {field.name!r}, though its space has.") from None
        return value

    def _conform(self, leaf: Any, field: Field) -> Array:
        if (array := as_numbers(leaf)) is None:
            raise ReliveError(f"{self._title(field)} {_not_numbers(leaf, field)}")
        if hasattr(leaf, "columns") and array.shape == (1, *field.shape):  # a data frame of one row
            array = array[0]
        if array.shape != field.shape and not array.size == field.size == 1:
            remedy = " Transpose it." if sorted(array.shape) == sorted(field.shape) else ""
            raise ReliveError(
                f"{self._title(field)} has shape {array.shape}, but its space says {field.shape}.{remedy}"
            )
        if array.dtype == field.dtype:
            return array.reshape(field.shape)
        with np.errstate(all="ignore"):
            converted = array.astype(field.dtype)
        if converted.dtype.kind != "f" and not np.array_equal(converted, array):
            raise ReliveError(
                f"{self._title(field)} holds values such as {array[converted != array].flat[0]:g}, which its space's "
                f"type, {field.dtype}, cannot hold. Give it in the space's own units, with no scaling."
            )
        return converted.reshape(field.shape)

    def _title(self, field: Field) -> str:
        return f"The {self.what}'s field {field.name!r}" if field.path else f"The {self.what}"


def _culprit(leaf: Array, field: Field) -> str:
    """Returns words that name the first invalid element, if the user has named it."""
    values = leaf.ravel().tolist()
    are_valid = map(range.__contains__, categories(field), values) if field.counts else map(math.isfinite, values)
    return next((f", in {name}" for name, is_valid in zip(field.names, are_valid, strict=False) if not is_valid), "")


def _validity_test(field: Field) -> Callable[[Array], Any]:
    if field.counts:
        ranges = categories(field)
        return lambda leaf: all(map(range.__contains__, ranges, leaf.ravel().tolist()))
    if np.dtype(field.dtype).kind != "f":
        return lambda leaf: True
    if field.size <= 64:  # Python's own sum beats NumPy's overhead here
        return lambda leaf: math.isfinite(sum(leaf.ravel().tolist()))
    return lambda leaf: np.isfinite(leaf).all()


def action_spec_of(space: Any, naming: Naming = _UNNAMED) -> ActionSpec:
    """Returns a space's specification: one part for all its discrete leaves, and one for all its Boxes."""
    fields = naming.applied("action", fields_of(space, "action"))
    if any(field.items for field in fields):
        raise ReliveError(f"An action cannot be a Sequence, as in {space}. Give it a fixed number of elements.")
    leaves = {field: functools.reduce(operator.getitem, field.path, space) for field in fields}
    boxes = {field: leaf for field, leaf in leaves.items() if isinstance(leaf, spaces.Box)}
    others = tuple(field for field in fields if field not in boxes)
    if (choices := sum(sum(field.counts) or 2 * field.size for field in others)) > MOST_CATEGORIES:
        raise ReliveError(
            f"The action's elements have {choices:,} choices in all, and the limit is {MOST_CATEGORIES:,}. "
            "Describe an element with many as several elements, or as a Box."
        )
    continuous = None
    if boxes:
        low = np.concatenate([box.low.ravel() for box in boxes.values()], dtype=float)
        high = np.concatenate([box.high.ravel() for box in boxes.values()], dtype=float)
        continuous = ContinuousActions(tuple(boxes), low, high)
    return ActionSpec(fields, DiscreteActions(others) if others else None, continuous)


def action_space_of(actions: ActionSpec) -> Any:
    """Returns the Gymnasium space that a specification stands for."""
    leaves = {field.name: space_of((dataclasses.replace(field, path=()),)) for field in actions.fields}
    if continuous := actions.continuous:
        for field in continuous.fields:
            dtype: Any = np.dtype(field.dtype)
            low = continuous.low[continuous.spans[field.name]].reshape(field.shape).astype(dtype)
            high = continuous.high[continuous.spans[field.name]].reshape(field.shape).astype(dtype)
            leaves[field.name] = spaces.Box(low, high, field.shape, dtype)
    return _joined(nest(actions.fields, leaves))


class Spaces:
    """An environment's observation and action spaces, as the rest of relive sees them."""

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        obs_spec: ObservationSpec | None = None,
        naming: Naming = _UNNAMED,
    ) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self.naming = naming
        self.fields = naming.applied("observation", fields_of(observation_space))
        self.actions = action_spec_of(action_space, naming)
        self.obs_spec = obs_spec or ObservationSpec(self.fields, self.actions.branches, action_size=self.actions.size)

    def seen_through(self, obs_spec: ObservationSpec) -> "Spaces":
        """Returns the same spaces with another observation specification."""
        return Spaces(self.observation_space, self.action_space, obs_spec, self.naming)

    def named(self, naming: Naming) -> "Spaces":
        """Returns the same spaces with these names for their elements."""
        return Spaces(self.observation_space, self.action_space, naming=naming)

    def narrowed(self, low: tuple[float, ...], high: tuple[float, ...]) -> "Spaces":
        """Returns the spaces with tighter bounds on the action's continuous part. An empty side keeps its own."""
        box = self.actions.continuous
        assert box
        ends = [np.array(given or own, float) for given, own in ((low, box.low), (high, box.high))]
        if any(len(end) != box.size for end in ends):
            raise ReliveError(f"action_low and action_high need {box.size} numbers each, for {self.action_space}.")
        margin = 1e-6 * box.reach
        if (ends[0] > ends[1]).any() or (ends[0] < box.low - margin).any() or (ends[1] > box.high + margin).any():
            raise ReliveError(
                f"action_low and action_high must be a range within the bounds of {self.action_space}. Change them."
            )
        whole = np.repeat([is_whole(field) for field in box.fields], [field.size for field in box.fields])
        ends = [np.where(whole, rounded(end), end) for rounded, end in zip((np.floor, np.ceil), ends, strict=True)]
        inner = ContinuousActions(box.fields, *(end.clip(box.low, box.high) for end in ends))
        action_space = action_space_of(ActionSpec(self.actions.fields, self.actions.discrete, inner))
        return Spaces(self.observation_space, action_space, self.obs_spec, self.naming)

    def of_latents(self, obs_spec: ObservationSpec) -> "Spaces":
        """Returns the spaces of the agent behind a VAE. A latent's bounds are only where a table's bins end."""
        parts = {
            field.name: spaces.Box(-2.5, 2.5, field.shape) if isinstance(field, Latent) else self.part(field)
            for field in obs_spec.given
        }
        return Spaces(_joined(nest(obs_spec.given, parts)), self.action_space, obs_spec)

    def part(self, field: Field) -> Any:
        """Returns the space of one of `fields`."""
        return functools.reduce(operator.getitem, field.path, self.observation_space)


def check_same_spaces(found: Spaces, fields: tuple[Field, ...], actions: ActionSpec, who: str, whose: str) -> None:
    """Raises ReliveError unless the spaces are the same. Observation bounds may differ."""
    ours = {*fields, *actions.fields}
    theirs = {*found.fields, *found.actions.fields}
    if ours != theirs:
        raise ReliveError(
            f"{who} has {summarize(theirs - ours)}, where {whose} has {summarize(ours - theirs)}. "
            "Use an environment with the same observation and action spaces."
        )
    if actions.continuous and found.actions.continuous:
        both = (actions.continuous, found.actions.continuous)
        bounds = [(one.low.tolist(), one.high.tolist(), one.fields) for one in both]
        if bounds[0] != bounds[1]:
            raise ReliveError(
                f"{who} takes actions in {found.action_space}, where {whose} has {action_space_of(actions)}. "
                "Use the same bounds, for example through gymnasium.wrappers.RescaleAction."
            )


def check_playable(found: Spaces, fields: tuple[Field, ...], actions: ActionSpec, whose: str = "the policy") -> None:
    """Raises ReliveError unless a policy can act in these spaces. One from offline data may know a narrower range."""

    def loosely(parts: tuple[Field, ...]) -> set[Field]:
        return {dataclasses.replace(one, dtype="float") if one.dtype.startswith("float") else one for one in parts}

    ours = actions.continuous
    theirs = found.actions.continuous
    if loosely(fields) == loosely(found.fields):
        if ours and theirs:
            is_alike = loosely(actions.fields) == loosely(found.actions.fields)
            margin = 1e-6 * theirs.reach
            if is_alike and (ours.low >= theirs.low - margin).all() and (ours.high <= theirs.high + margin).all():
                return
        elif actions.fields == found.actions.fields:
            return
    check_same_spaces(found, fields, actions, "The environment", whose)


def summarize(fields: set[Field]) -> str:
    """Returns the fields' names, types and shapes, for a message."""

    def one(field: Field) -> str:
        values = f" with {list(field.counts)} values from {list(field.starts)}" if field.counts else ""
        return f"{field.name} {field.dtype}{list(field.shape)}{values}"

    return ", ".join(sorted(map(one, fields))) or "nothing more"
