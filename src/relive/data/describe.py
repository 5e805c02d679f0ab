"""Says how a dataset was understood, so that a misreading shows before any training."""

from typing import Any

import numpy as np

from relive.core.types import Array
from relive.data.columns import quote_names
from relive.data.dataset import Dataset
from relive.data.load import data_name
from relive.data.recode import flatten
from relive.envs.names import element_names
from relive.envs.table import TableColumn

_LISTED = 12


def describe_dataset(data: Any, dataset: Dataset) -> str:
    """Returns a summary, a line for each column, and the notes. The dataset has been converted to its spaces."""
    spaces = dataset.spaces
    assert spaces
    table = spaces.naming.table
    lines = [f"observation: {spaces.observation_space}", f"action: {spaces.action_space}"]
    if table and table.inputs:
        names = [name for field in spaces.fields for name in element_names("observation", field)]
        values = dict(zip(names, flatten(dataset.observation).T, strict=True))
        lines[:1] = [_input_line(one, values) for one in table.inputs[:_LISTED]]
        if len(table.inputs) > _LISTED:
            lines.insert(-1, f"observation: and {quote_names(one.name for one in table.inputs[_LISTED:])}")
    if table and table.actions:
        lines[-1:] = [f"action: {one.name!r}, {_labels(one) or spaces.action_space}" for one in table.actions]
    details = "".join(f"\n  {line}" for line in (*lines, *dataset.reading, *dataset.notes))
    return f"Read {data_name(data)}: {dataset.summary()}.{details}"


def _labels(column: TableColumn) -> str:
    return f"one of {quote_names(map(str, column.labels), 8)}" if column.labels else ""


def _input_line(column: TableColumn, values: dict[str, Array]) -> str:
    own = values.get(column.name, np.zeros(1))
    words = _labels(column) or f"numbers from {own.min():.6g} to {own.max():.6g}"
    if column.has_blanks:
        words += f", blank in {values.get(f'{column.name} is blank', own).mean():.1%} of the rows"
    return f"observation: {column.name!r}, {words}"
