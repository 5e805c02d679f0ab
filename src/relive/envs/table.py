"""The columns of a log that a policy learned from: how a row by name becomes an observation, and an action a label."""

import dataclasses
import math
import numbers
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from relive.core.errors import ReliveError, suggestion
from relive.core.types import Array, Arrays, Field, State, nest

NUMBERS, CATEGORIES = "numbers", "categories"  # the parts of an observation, or of an action, that has both
BLANK = "(blank)"  # the label of an empty cell among categories
TRUTH_WORDS = dict.fromkeys(("true", "yes", "wahr", "vrai", "verdadero", "vero"), 1.0)
TRUTH_WORDS |= dict.fromkeys(("false", "no", "falsch", "faux", "falso"), 0.0)

Label = str | int


def normalize_name(name: str) -> str:
    """Returns `name` in snake case, so that names compare regardless of case, spaces and hyphens."""
    name = unicodedata.normalize("NFC", name.strip())
    return re.sub(r"[\s-]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name)).lower()


def column_key(name: str) -> str:
    """Returns what two names of one column share. A log that relive writes puts "observation." or "action." first."""
    return re.sub(r"^(observation|action)\.", "", normalize_name(name))


def is_blank(value: Any) -> bool:
    """Returns whether a cell is empty, in any of Python's and pandas' ways."""
    if isinstance(value, str):
        return not value.strip()
    return (
        value is None
        or type(value).__name__ in ("NAType", "NaTType")
        or (isinstance(value, numbers.Real) and value != value)
    )


def label_key(value: Any) -> str:
    """Returns what two spellings of one label share. Letter case and spaces do not count, and 12.0 is 12."""
    if is_blank(value):
        return BLANK
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and float(value).is_integer():
        return str(int(float(value)))
    return " ".join(unicodedata.normalize("NFC", str(value)).split()).casefold()


@dataclass(frozen=True)
class TableColumn:
    """One input or one element of the action. It has `labels` if it is categorical."""

    name: str
    labels: tuple[Label, ...] = ()
    usual: float = 0.0  # the code that stands in for an unknown label, or the number that does for a blank
    has_blanks: bool = False  # of numbers; it then has a second element, which says whether the cell was blank

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {label_key(label): code for code, label in enumerate(self.labels)}

    def codes(self, cells: Iterable[Any]) -> Array:
        """Returns each label's code as a float, or NaN for an unknown one."""
        return np.array([self._codes.get(label_key(cell), math.nan) for cell in cells], float)

    def numbers(self, cells: Sequence[Any] | Array) -> Array:
        """Returns cells as floats, with NaN for a blank. Raises ReliveError for text that is no number."""
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
            return cells.astype(float)
        return np.array(list(map(self._number, cells)), float)

    def _number(self, cell: Any) -> float:
        try:
            return math.nan if is_blank(cell) else float(TRUTH_WORDS.get(label_key(cell), cell))
        except (TypeError, ValueError):
            raise ReliveError(f"The input {self.name} holds {cell!r}, which is not a number. Give a number.") from None


@dataclass(frozen=True)
class Table:
    """A log's observation and action columns. An observation is its numbers, their blank flags, and its categories."""

    inputs: tuple[TableColumn, ...]
    actions: tuple[TableColumn, ...]

    @classmethod
    def of_names(cls, fields: tuple[Field, ...]) -> "Table | None":
        """Returns the table of an observation that is one vector with named elements, so that rows go by name."""
        first, *others = fields
        is_plain = first.names and len(first.shape) == 1 and not (others or first.path or first.counts)
        return cls(tuple(map(TableColumn, first.names)), ()) if is_plain else None

    @cached_property
    def recodes_inputs(self) -> bool:
        """Whether an observation is anything other than the row's numbers, in order."""
        return any(one.labels or one.has_blanks for one in self.inputs)

    @cached_property
    def recodes_actions(self) -> bool:
        """Whether an action is anything other than its number."""
        return any(one.labels for one in self.actions)

    def places(self, side: str, part: str) -> list[int]:
        """Returns the indices of the "observation" or "action" columns that are NUMBERS, or CATEGORIES."""
        columns = self.inputs if side == "observation" else self.actions
        return [i for i, one in enumerate(columns) if bool(one.labels) == (part == CATEGORIES)]

    @cached_property
    def flagged(self) -> list[int]:
        """The indices of the inputs that have a blank flag."""
        return [i for i, one in enumerate(self.inputs) if one.has_blanks]

    def names(self, side: str) -> tuple[str, ...]:
        """Returns the names of the elements of the "observation" or the "action", in order."""
        columns = self.inputs if side == "observation" else self.actions
        names = [columns[i].name for part in (CATEGORIES, NUMBERS) for i in self.places(side, part)]
        return (*names, *(f"{one.name} is blank" for one in columns if one.has_blanks))

    def labels(self, side: str) -> dict[str, list[str]]:
        """Returns each categorical element's labels as text."""
        columns = self.inputs if side == "observation" else self.actions
        return {one.name: list(map(str, one.labels)) for one in columns if one.labels}

    def columns_of(self, rows: Any, fields: tuple[Field, ...], is_one: bool) -> list[Any] | None:
        """Returns the cells of each input, given a row or a frame by name, or else in order.

        None means that it is an observation with these `fields` already.
        """
        if not self.inputs or (isinstance(rows, np.ndarray) and not self.recodes_inputs):
            return None
        if isinstance(rows, Mapping) and all(field.path and field.path[0] in rows for field in fields):
            return None
        rows = rows._asdict() if hasattr(rows, "_asdict") else rows  # as from itertuples
        keys = list(rows.keys()) if hasattr(rows, "keys") else getattr(rows, "columns", None)
        if keys is not None and (found := self._keys(keys)):
            cells = [rows[key] for key in found]
            return [np.ravel(np.array(one, object)) if is_one else np.asarray(one) for one in cells]
        if isinstance(rows, dict) and keys is not None:
            raise self._missing(self.inputs[0].name, keys)
        if not self.recodes_inputs:
            return None
        table = np.asarray(rows, object).reshape(1, -1) if is_one else np.asarray(rows, object)
        if table.shape[1:] == (len(self.inputs),):
            return list(table.T)
        if not self.places("observation", CATEGORIES) and table.shape[1:] == (len(self.names("observation")),):
            return None
        names = ", ".join(one.name for one in self.inputs)
        raise ReliveError(f"The observation must have the inputs {names}. Give them by name, or in that order.")

    def _keys(self, keys: list[Any]) -> list[Any]:
        """Returns each input's key, or nothing if none of the keys names an input."""
        if all(one.name in keys for one in self.inputs):
            return [one.name for one in self.inputs]
        by_name = {column_key(str(key)): key for key in keys}
        absent = [one.name for one in self.inputs if column_key(one.name) not in by_name]
        if 0 < len(absent) < len(self.inputs):
            raise self._missing(absent[0], keys)
        return [] if absent else [by_name[column_key(one.name)] for one in self.inputs]

    def _missing(self, name: str, keys: list[Any]) -> ReliveError:
        nearest = suggestion(name, map(str, keys)).replace("Did you mean", "Is it")
        names = ", ".join(one.name for one in self.inputs)
        return ReliveError(f"The observation has no {name}.{nearest} It needs each of: {names}.")

    def coded(self, columns: list[Any]) -> Array:
        """Returns cells as [rows, inputs]: numbers and labels' codes, with NaN for a blank or an unknown label."""
        pairs = zip(self.inputs, columns, strict=True)
        return np.column_stack([one.codes(cells) if one.labels else one.numbers(cells) for one, cells in pairs])

    def unknown(self, coded: Array) -> list[str]:
        """Returns the names of the categorical inputs that have a label which the log did not."""
        return [
            one.name for one, values in zip(self.inputs, coded.T, strict=True) if one.labels and np.isnan(values).any()
        ]

    def refuse_blanks(self, coded: Array) -> None:
        """Raises ReliveError for an infinite number, or a blank where the log never had one."""
        for column, values in zip(self.inputs, coded.T, strict=True):
            is_bad = np.isinf(values) if column.labels or column.has_blanks else ~np.isfinite(values)
            if is_bad.any():
                place = f" in the row at index {is_bad.argmax():,}" if len(values) > 1 else ""
                raise ReliveError(
                    f"The input {column.name} is blank, NaN or infinite{place}, unlike in training. Fill it in."
                )

    def parts(self, coded: Array) -> Arrays:
        """Returns the observations, by part; a lone one has the name "". A blank that the log never had stays NaN."""
        is_empty = np.isnan(coded)
        stands_in = is_empty & [bool(one.labels) or one.has_blanks for one in self.inputs]
        filled = np.where(stands_in, [one.usual for one in self.inputs], coded)
        numbers = np.column_stack([filled[:, self.places("observation", NUMBERS)], is_empty[:, self.flagged]])
        if not (places := self.places("observation", CATEGORIES)):
            return {"": numbers}
        return {CATEGORIES: filled[:, places].astype(np.int64)} | ({NUMBERS: numbers} if numbers.size else {})

    def by_field(self, coded: Array, fields: tuple[Field, ...]) -> Arrays:
        """Returns the observations as [rows, ...] for each field."""
        parts = self.parts(coded)
        split = np.split(parts[""], np.cumsum([one.size for one in fields])[:-1], 1) if "" in parts else None
        return {
            one.name: (split[i] if split else parts[one.name]).reshape(len(coded), *one.shape)
            for i, one in enumerate(fields)
        }

    def observation(self, row: Any, fields: tuple[Field, ...], fills_blanks: bool = False) -> tuple[Any, list[str]]:
        """Returns one row as an observation, and the names of the inputs for which a usual value stands in.

        Those are the unknown labels, and with `fills_blanks` the blanks where the log had none.
        """
        if (columns := self.columns_of(row, fields, is_one=True)) is None:
            return row, []
        if len(columns[0]) != 1:
            raise ReliveError(f"The observation has {len(columns[0]):,} rows. Give one, or use act_batch.")
        unknown = self.unknown(coded := self.coded(columns))
        for i, column in enumerate(self.inputs if fills_blanks else ()):
            if np.isnan(coded[0, i]) and not (column.labels or column.has_blanks):
                coded[0, i] = column.usual
                unknown.append(column.name)
        self.refuse_blanks(coded)
        return nest(fields, {name: values[0] for name, values in self.by_field(coded, fields).items()}), unknown

    def row(self, observation: Any) -> list[Any]:
        """Returns the cells that an observation, by part as `parts` gives it for one row, came from."""
        cells: list[Any] = [None] * len(self.inputs)
        numbers = np.ravel(observation.get(NUMBERS, observation.get("", []))).tolist()
        places = self.places("observation", NUMBERS)
        for i, value in zip(places, numbers, strict=False):
            cells[i] = value
        for i, flag in zip(self.flagged, numbers[len(places) :], strict=True):
            cells[i] = None if flag else cells[i]
        for i, code in zip(
            self.places("observation", CATEGORIES), np.ravel(observation.get(CATEGORIES, [])), strict=True
        ):
            cells[i] = None if (label := self.inputs[i].labels[code]) == BLANK else label
        return cells

    def label(self, action: Any) -> Any:
        """Returns an action as the log had it: its label, or for several columns a dict by name."""
        if not self.recodes_actions:
            return action
        values = np.hstack([action[CATEGORIES], action[NUMBERS]]) if isinstance(action, dict) else np.ravel(action)
        order = [*self.places("action", CATEGORIES), *self.places("action", NUMBERS)]
        by_place = dict(zip(order, values.tolist(), strict=True))
        cells = {
            one.name: one.labels[int(by_place[i])] if one.labels else by_place[i] for i, one in enumerate(self.actions)
        }
        return cells if len(cells) > 1 else cells[self.actions[0].name]

    def has_new_label(self, label: Any) -> bool:
        """Returns whether an action has a label, of the log's kind, that the log never had."""
        cells = label if hasattr(label, "keys") else {one.name: label for one in self.actions[:1]}
        return any(
            isinstance(cell, str) == isinstance(one.labels[0], str)
            and not is_blank(cell)
            and np.isnan(one.codes([cell])[0])
            for one in self.actions
            for cell in list[Any]([cells.get(one.name)])
            if one.labels and np.size(cell) == 1 and not isinstance(cell, np.ndarray | list)
        )

    def action(self, label: Any) -> Any:
        """Returns the action that `label` gave this for. Raises ReliveError for what the log never had."""
        if not self.recodes_actions:
            return label
        cells = label if hasattr(label, "keys") else {self.actions[0].name: label}
        values = []
        for column in self.actions:
            (value,) = (column.codes if column.labels else column.numbers)([cells.get(column.name)])
            if math.isnan(value):
                known = f"one of {', '.join(map(str, column.labels))}" if column.labels else "a number"
                raise ReliveError(f"The action's {column.name} must be {known}, not {cells.get(column.name)!r}.")
            values.append(value)
        parts = {part: np.array(values)[self.places("action", part)] for part in (CATEGORIES, NUMBERS)}
        return parts if parts[NUMBERS].size else parts[CATEGORIES].astype(np.int64)

    def describe(self) -> State:
        """Returns it as data, for a file."""
        return dataclasses.asdict(self)

    @classmethod
    def read(cls, saved: State | None) -> "Table | None":
        """Returns the table that `describe` described, if there is one."""

        def columns(side: str) -> tuple[TableColumn, ...]:
            assert saved
            return tuple(
                TableColumn(str(one["name"]), tuple(one["labels"]), float(one["usual"]), bool(one["has_blanks"]))
                for one in saved[side]
            )

        return cls(columns("inputs"), columns("actions")) if saved else None
