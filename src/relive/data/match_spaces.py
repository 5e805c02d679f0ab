"""Converts an offline dataset to an environment's or a policy's spaces."""

import dataclasses
import math

import numpy as np

from relive.core.errors import ReliveError
from relive.core.observation_spec import MASK_KEY
from relive.core.types import Array, Field
from relive.data.dataset import Dataset, count_noun
from relive.data.recode import flatten, through_table, without_labels
from relive.envs.actions.masks import legal_actions
from relive.envs.observations.sets import refuse_sets
from relive.envs.spaces import Spaces


def convert_to_spaces(dataset: Dataset, spaces: Spaces) -> Dataset:
    """Returns the dataset checked against `spaces` and converted to the replay buffer's format.

    Observations are keyed by field, and the encoded actions are one array with the name "".
    """
    refuse_sets(spaces.fields, "A dataset")
    dataset = dataclasses.replace(dataset, notes=list(dataset.notes))
    dataset = through_table(dataset, spaces.naming.table) if spaces.naming.table else dataset
    observation = without_labels(dataset, "observation", spaces.fields)
    observation = {
        one.name: _cast_checked(dataset, observation[one.name], one, what="observation") for one in spaces.fields
    }
    too_large = ~(np.abs(dataset.reward) <= np.finfo(np.float32).max)
    dataset.refuse(too_large, dataset.reward, what="reward", fault="is NaN, infinite or too large")
    action = _stored_actions(dataset, spaces)
    observed = [observation[field.name] for field in spaces.fields if field.path[:1] == (MASK_KEY,)]
    mask = dataset.mask
    if observed and spaces.actions.discrete:
        mask = (observed[0] if len(observed) == 1 else flatten(dict(enumerate(observed)))) != 0
    discrete = spaces.actions.discrete
    if discrete and (unseen := discrete.count - len(np.unique(discrete.mask_indices(action[dataset.is_step])))):
        what = "actions" if spaces.actions.is_index else "choices of the action's discrete parts"
        dataset.notes.append(f"It never shows {unseen:,} of the {discrete.count:,} {what}.")
    if mask is not None:
        mask = _usable_mask(dataset, mask, action, spaces=spaces, is_observed=bool(observed))
    return dataclasses.replace(
        dataset, observation=observation, action={"": action}, mask=mask, spaces=spaces, inputs=(), actions=()
    )


def _cast_checked(dataset: Dataset, values: Array, field: Field, what: str, is_needed: Array | bool = True) -> Array:
    """Returns `values` in the field's dtype. Raises for a row that is needed and is outside the field's space."""
    with np.errstate(all="ignore"):
        converted = values.astype(field.dtype, copy=False)
    flat = converted.reshape(dataset.rows, -1)
    what = f"{what}'s {field.name}" if field.path else what
    if converted.dtype.kind == "f":
        is_bad = ~np.isfinite(flat)
        fault = "is NaN, infinite or too large"
    else:
        is_bad = flat != values.reshape(flat.shape)
        fault = f"does not fit its space's type, {field.dtype}"
    if field.counts:
        lowest = np.array(field.starts)
        is_bad |= (flat < lowest) | (flat >= lowest + field.counts)
        ranges = (f"{start} to {start + count - 1}" for start, count in zip(field.starts, field.counts, strict=True))
        fault = f"is outside its space, of whole numbers from {', '.join(dict.fromkeys(ranges))}"
    elif field.binary:
        is_bad = is_bad | (flat < 0) | (flat > 1)
        fault = "is neither 0 nor 1"
    dataset.refuse(is_bad.any(1) & is_needed, values, what=what, fault=fault)
    return converted


def _stored_actions(dataset: Dataset, spaces: Spaces) -> Array:
    actions = spaces.actions
    is_step = dataset.is_step
    parts = without_labels(dataset, "action", actions.fields)
    for field in actions.discrete.fields if actions.discrete else ():
        choices = _cast_checked(dataset, parts[field.name], field, what="action", is_needed=is_step)
        choices = choices.reshape(dataset.rows, -1)
        parts[field.name] = np.where(is_step[:, None], choices, field.starts or 0)
    if actions.continuous:
        flat = flatten(parts).astype(float)
        dataset.refuse(~np.isfinite(flat), flat, what="action", fault="is NaN or infinite")
        if outside := int((np.abs(actions.continuous.rescale(parts)[is_step]) > 1.001).any(1).sum()):
            dataset.notes.append(f"Clipped {count_noun(outside, 'action')} to the bounds of {spaces.action_space}.")
    stored = actions.encode(parts)
    stored[~is_step] = 0  # no action leads to an episode's first row
    return stored


def _usable_mask(dataset: Dataset, mask: Array, action: Array, spaces: Spaces, is_observed: bool) -> Array | None:
    """Returns the action mask as [rows, actions], with every logged action legal, or None if it cannot be used."""
    actions = spaces.actions
    if not actions.discrete:
        dataset.notes.append(f"Its masks are not used, as the actions, {spaces.action_space}, are continuous.")
        return None
    counts = actions.discrete.counts
    rows = (len(counts), max(counts))
    if mask.shape[1:] == (math.prod(rows),) != (actions.count,):  # a file flattens padded rows
        mask = mask.reshape(-1, *rows)
    if mask.shape[1:] != (actions.count,):
        distinct, inverse = np.unique(mask, axis=0, return_inverse=True)
        try:
            mask = np.array([legal_actions(one, actions, "each action mask") for one in distinct])[inverse.ravel()]
        except ReliveError as error:
            if is_observed:  # it is refused with the observation, unless masks are turned off
                return None
            raise ReliveError(f"{error} Fix the masks, or leave them out of the data.") from None
    mask = np.logical_or(mask, ~actions.discrete.allows_any(mask)[:, None])
    steps = np.flatnonzero(dataset.is_step)
    taken = (steps[:, None] - 1, actions.discrete.mask_indices(action[steps]))
    if illegal := int((~mask[taken]).any(1).sum()):
        dataset.notes.append(
            f"In {count_noun(illegal, 'step')} the mask forbids the action taken, which counts as legal."
        )
        mask[taken] = True
    return np.asarray(mask)
