"""Infers spaces from a dataset that came with none."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces

from relive.core.errors import ReliveError
from relive.core.types import Array
from relive.data.dataset import Dataset
from relive.data.recode import coded_inputs, flatten
from relive.envs.names import Naming
from relive.envs.spaces import Spaces
from relive.envs.table import BLANK, CATEGORIES, NUMBERS, Table, TableColumn

MOST_CHOICES = 256  # whole-numbered actions with a wider range are taken as continuous
_MOST_LEVELS = 32  # of a whole-numbered action whose values are labels
_FLOAT32_EXACT = 2**20


def infer_spaces(dataset: Dataset, wants_continuous: bool) -> Spaces:
    """Returns spaces inferred from the data, with a `Table` if it has a column for each element.

    Actions are discrete if they are labels, or integers with at most MOST_CHOICES combinations unless
    `wants_continuous`.
    """
    action_space, actions = _action_space(dataset, wants_continuous)
    parts = dataset.observation
    inputs = tuple(map(_input_column, dataset.inputs, flatten(parts).T)) if dataset.inputs else ()
    table = Table(inputs, actions) if inputs or any(one.labels for one in actions) else None
    if table and table.recodes_inputs:
        parts = table.parts(coded_inputs(dataset, table))
        boxes = {part: _box(values) for part, values in parts.items() if part != CATEGORIES}
        counts = [len(one.labels) for one in inputs if one.labels]
        observation_space = (
            gym_spaces.Dict(boxes | {CATEGORIES: gym_spaces.MultiDiscrete(counts)}) if counts else boxes[""]
        )
    elif all(values[0].size == 1 or not part for part, values in parts.items()):
        observation_space = _box(parts[""] if list(parts) == [""] else flatten(parts))
    else:
        observation_space = gym_spaces.Dict([(part, _box(values)) for part, values in parts.items()])
    return Spaces(observation_space, action_space, naming=Naming(table=table))


def _box(values: Array) -> Any:
    shape = values.shape[1:]
    if values.dtype in (np.uint8, bool):
        return gym_spaces.Box(0, 1 if values.dtype == bool else 255, shape, dtype=values.dtype)
    needs_float64 = values.dtype != np.float32 and np.abs(values).max() > _FLOAT32_EXACT
    return gym_spaces.Box(-np.inf, np.inf, shape or (1,), dtype=np.float64 if needs_float64 else np.float32)


def _input_column(column: TableColumn, values: Array) -> TableColumn:
    """Returns an input with what stands in for its blank cells, and for labels that the log does not have."""
    is_blank = values != values
    if is_blank.all():
        raise ReliveError(f"column {column.name!r} is empty in every row. Leave it out of the observation.")
    if not column.labels:
        usual = float(np.median(values[~is_blank][:: 1 + len(values) // 100_000]))
        return TableColumn(column.name, usual=usual, has_blanks=bool(is_blank.any()))
    if is_blank.any():
        return TableColumn(column.name, (*column.labels, BLANK), usual=len(column.labels))
    return TableColumn(column.name, column.labels, usual=int(np.bincount(values.astype(int)).argmax()))


def _action_space(dataset: Dataset, wants_continuous: bool) -> tuple[Any, tuple[TableColumn, ...]]:
    actions = flatten(dataset.action)[dataset.is_step].astype(float)
    columns = dataset.actions
    is_whole = (actions == actions.round()).all(0) & (not wants_continuous)
    has_text = any(one.labels for one in columns)
    if columns and dataset.mask is None and (has_text or is_whole.all()):
        values = [np.unique(one) for one in actions.T]
        # A few whole numbers far apart, as 0, 50 and 200, are choices. Small gaps are choices that were never made.
        is_few = [whole and len(one) <= _MOST_LEVELS for whole, one in zip(is_whole, values, strict=True)]
        is_sparse = any(np.ptp(one) >= 2 * len(one) for one in values) and math.prod(map(len, values)) <= MOST_CHOICES
        is_wide = math.prod(np.ptp(one) + 1 for one in values) > MOST_CHOICES
        if has_text or (is_sparse and all(is_few) and not (is_wide and len(actions) < 10 * max(map(len, values)))):
            columns = tuple(
                TableColumn(one.name, one.labels or (tuple(map(int, own)) if few else ()))
                for one, own, few in zip(columns, values, is_few, strict=True)
            )
    if any(one.labels for one in columns):
        counts = [len(one.labels) for one in columns if one.labels]
        choices = gym_spaces.MultiDiscrete(counts) if len(columns) > 1 else gym_spaces.Discrete(counts[0])
        numbers = actions[:, [not one.labels for one in columns]]
        return gym_spaces.Dict({CATEGORIES: choices, NUMBERS: _bounds(numbers)}) if numbers.size else choices, columns

    low = actions.min(0)
    starts = low if dataset.mask is None else np.minimum(low, 0)
    sizes = actions.max(0) - starts + 1
    if not is_whole.all() or math.prod(sizes.tolist()) > MOST_CHOICES:
        return _bounds(actions), columns
    if len(sizes) > 1:
        return gym_spaces.MultiDiscrete(sizes.astype(int), start=starts.astype(int)), columns
    count = max(int(sizes[0]), 0 if dataset.mask is None else dataset.mask.shape[1])
    return gym_spaces.Discrete(count, start=int(starts[0])), columns


def _bounds(actions: Array) -> Any:
    return gym_spaces.Box(actions.min(0).astype(np.float32), actions.max(0).astype(np.float32))
