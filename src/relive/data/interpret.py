"""Reads a source's cells by their roles, and looks among its other columns for the time and for whose rows they are."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from relive.core.errors import ReliveError, as_setting
from relive.core.types import Array
from relive.data.cells import NULL_WORDS, CellReader, Cells, read_labels
from relive.data.columns import ID_ROLES, Column, named_columns, quote_names
from relive.data.episodes import StepColumns
from relive.data.sheets import cell_text
from relive.data.source import Source
from relive.data.times import are_stamps, looks_like_times, read_stamps, read_times, seconds_of
from relive.envs.table import TRUTH_WORDS, label_key, normalize_name
from relive.settings.convert import Mismatch, convert

MOST_LABELS = 1000
_MOST_DRESSED_ACTIONS = 32  # such as "10 mg", which are labels while they are few
_MAY_BE_LABELS = ("observation", "next_observation", "action")
_ENDS = ("terminated", "truncated", "done")
_TIME_NAME = re.compile(
    r"((event|log|decision|created|recorded|logged)_)?(date|time|date_?time|time_?stamp|at)(_utc)?"
    r"|when|ts|day|week|month|period|datum|zeit|fecha|дата|время"
)
_HAS_TIME_WORD = re.compile(r"(.+_)?(date|time|datetime|timestamp|day|at)(_(?!step).+)?")
_ENTITIES = (
    "machine|customer|client|patient|visitor|account|device|unit|asset|vehicle|store|shop|site|product|sku|session"
)
_ID_NAME = re.compile(rf"(?P<entity>{_ENTITIES})(_?(id|no|nr|number|name))?|(.+_)?(id|uuid|serial)")
_JUDGED_ROWS = 50_000
_CLEARLY = 0.8  # a ratio of the mean changes of the observation, under two ways of following the rows


class Interpreter:
    """Turns a Source into StepColumns. `options` is the setting `data_columns`."""

    def __init__(self, source: Source, options: Mapping[str, Any]) -> None:
        self._source = source
        self._roles = dict(source.roles)
        self._reader = CellReader(source.place, source.delimiter, options.get("decimal"))
        self._categories = {
            one.name for one in named_columns("categories", options.get("categories", []), list(source.columns))
        }
        try:
            self._day_first = convert(options.get("day_first"), bool | None)
        except Mismatch:
            raise ReliveError("data_columns.day_first must be true or false.") from None
        self._notes = list(source.notes)
        self._refused = {
            role for role in ("stream", "step") if options.get(role) == []
        }  # as the user says there is none
        self._is_timed = False

    def step_columns(self) -> StepColumns:
        """Returns the table, with every column that has a role as numbers or as codes."""
        for own, following in zip(self._roles["observation"], self._roles.get("next_observation", ()), strict=False):
            self._categories |= {following.name} if own.name in self._categories else set()
        cells = {one.name: self._read(one.name, role) for role, columns in self._roles.items() for one in columns}
        cells |= {name: Cells(values) for name, values in self._reader.settle().items()}
        for own, following in zip(self._roles["observation"], self._roles.get("next_observation", ()), strict=False):
            cells[own.name], cells[following.name] = _with_common_labels(cells[own.name], cells[following.name])
        table = StepColumns(
            columns={name: one.values for name, one in cells.items()},
            labels={name: one.labels for name, one in cells.items() if one.labels},
            roles=self._roles,
            names=list(self._source.columns),
            place=self._source.place,
            notes=self._notes,
        )
        table.check_lengths()
        if "step" in self._roles and not self._is_timed:
            name = self._roles["step"][0].name
            is_named = any(one.fullmatch(normalize_name(name)) for one in (_TIME_NAME, _HAS_TIME_WORD))
            if is_named and are_stamps(table.columns[name]):
                table.columns[name], self._is_timed = read_stamps(table.columns[name]), True
        time = self._guessed_time(table)
        stated = table.columns[self._roles["step"][0].name] if self._is_timed else None
        self._guess_stream(table, time[1] if time and (time[2] or _is_monotone(time[1])) else stated)
        if time:
            self._take_time(table, *time)
        table.is_timed = self._is_timed
        return table

    def _raw(self, name: str) -> Any:
        """Returns a column as an array, or as Arrow text."""
        try:
            column = self._source.columns[name]
            if isinstance(column, pa.Array):
                return column
            if isinstance(column, pd.Series) and not isinstance(column.dtype, np.dtype):
                return _from_pandas(column)
            values = np.asarray(column)
            if values.dtype == object and values.ndim == 1 and all(np.ndim(one) == 0 for one in values[:20]):
                return _from_objects(values)
            values = np.array(values.tolist()) if values.dtype == object else values
        except ValueError:
            raise ReliveError(
                f"{name!r} holds Python objects or rows of different lengths, and relive never unpickles. "
                "Save it as one array of numbers, with a row for each step."
            ) from None
        if not values.ndim or (len(values) and not values.size):
            raise ReliveError(f"{name!r} has shape {values.shape}, not a row for each step.")
        return _from_objects(values.astype(str)) if values.dtype.kind in "SU" and values.ndim == 1 else values

    def _read(self, name: str, role: str) -> Cells:
        raw = self._raw(name)
        is_text = isinstance(raw, pa.Array)
        is_time = looks_like_times(raw) if is_text else raw.dtype.kind in "Mm"
        if role in ID_ROLES:
            return Cells(self._ids(name, raw))
        if role == "step" and is_time:
            self._is_timed = True
            return Cells(self._times(name, raw))
        if name in self._categories:
            return self._checked(name, read_labels(raw if is_text else _from_objects(raw.astype(object), True)))
        if is_time and role in _MAY_BE_LABELS and (not is_text or len(pc.unique(raw)) > _MOST_DRESSED_ACTIONS):
            raise ReliveError(
                f"column {name!r} holds dates, which never come again, so a policy can learn nothing from them. "
                "Use what matters about them, such as the weekday or an age in days."
            )
        if not is_text:
            return Cells(raw)
        if role == "action" and _is_worded(raw):
            return read_labels(raw)
        return self._checked(name, self._reader.read(name, raw, may_be_labels=role in _MAY_BE_LABELS))

    def _ids(self, name: str, raw: Any) -> Array:
        """Returns a number for each identifier, with NaN for an empty one."""
        if isinstance(raw, pa.Array):
            return read_labels(raw, is_exact=True).values
        column = self._source.columns[name]  # as floats, long ids would run together
        codes = pd.factorize(column if isinstance(column, pd.Series) else raw.reshape(len(raw), -1)[:, 0])[0]
        return np.where(codes < 0, np.nan, codes)

    def _checked(self, name: str, cells: Cells) -> Cells:
        if len(cells.labels) > MOST_LABELS:
            raise ReliveError(
                f"column {name!r} has {len(cells.labels):,} different texts, such as {cells.labels[0][:40]!r}, and "
                f"categories may have {MOST_LABELS:,}. Group them, or leave the column out."
            )
        return cells

    def _times(self, name: str, raw: Any) -> Array:
        is_text = isinstance(raw, pa.Array)
        return read_times(name, raw, self._source.place, self._day_first) if is_text else seconds_of(raw)

    def _both_readings(self, name: str, raw: Any) -> list[Array]:
        """Returns the times with the day first, and with the month first."""
        return [read_times(name, raw, self._source.place, first) for first in (True, False)]

    def _unused(self, table: StepColumns) -> dict[str, Any]:
        """Returns the columns with no role that have one value in each row."""
        found: dict[str, Any] = {}
        for name in (name for name in table.names if name not in table.columns):
            with contextlib.suppress(ReliveError):  # nobody asked for it
                if len(getattr(self._source.columns[name], "shape", "1")) == 1:
                    raw = self._raw(name)
                    found |= {name: raw} if len(raw) == len(table) and getattr(raw, "ndim", 1) == 1 else {}
        return found

    def _guessed_time(self, table: StepColumns) -> tuple[str, Array, bool] | None:
        """Returns the name and values of a column that may be the time, and whether it surely is."""
        if "step" in {*self._roles, *self._refused}:
            return None
        unused = self._unused(table)
        dates = [
            name
            for name, raw in unused.items()
            if (looks_like_times(raw) if isinstance(raw, pa.Array) else raw.dtype.kind == "M")
        ]
        named = [name for name in unused if _TIME_NAME.fullmatch(normalize_name(name))]
        clocks = [
            name
            for name in dates
            if isinstance(unused[name], pa.Array) and re.match(r"\d{1,2}:", unused[name][0].as_py())
        ]
        for name in [one for one in dates if one in named and one not in clocks][:1]:
            try:
                times = self._times(name, unused[name])
                if clocks and clocks[0] in named:  # the day and the time of day are in two columns
                    times = times + self._times(clocks[0], unused[clocks[0]]) % 86_400
            except ReliveError as doubt:
                if "next_observation" in self._roles:
                    self._pass_over(table, name, unused[name], doubt)
                    return None
                # If the rows are in order whether the day or the month comes first, the doubt does not matter.
                readings = self._both_readings(name, unused[name])
                if all(_is_in_order(table, one) for one in readings):
                    return name, readings[0], False
                raise
            can_do_without = "next_observation" in self._roles or _is_in_order(table, times)
            return None if np.isnan(times).any() and can_do_without else (name, times, True)
        for name in [one for one in dates if one not in clocks] or named:
            raw = unused[name]
            if name in dates:
                try:
                    return name, self._times(name, raw), False
                except ReliveError as doubt:
                    self._pass_over(table, name, raw, doubt)
                    continue
            with contextlib.suppress(ReliveError):
                values = CellReader(str, "", ".").read(name, raw, False).values if isinstance(raw, pa.Array) else raw
                is_stamp = are_stamps(values) and bool(re.search("date|stamp|when|datum", name.lower()))
                return name, read_stamps(values) if is_stamp else values.astype(float), is_stamp
        return None

    def _pass_over(self, table: StepColumns, name: str, raw: Any, doubt: ReliveError) -> None:
        """Leaves out dates that are in doubt. Raises if they may show that neighbouring rows run backwards."""
        readings = list[Array]()
        with contextlib.suppress(ReliveError):
            readings = self._both_readings(name, raw)
        if readings and all(_is_in_order(table, one) for one in readings):
            return
        if "next_observation" not in self._roles and any(_runs_backwards(table, one) for one in readings):
            raise doubt
        self._notes.append(f"Its rows are not sorted by {name!r}: {doubt}")

    def _take_time(self, table: StepColumns, name: str, times: Array, is_sure: bool) -> None:
        """A column that only may be the time counts if it shows that the newest rows come first."""
        strides = _strides(table, times)
        if self._roles.keys() & {"next_observation", "episode", *_ENDS, "start"} and _is_in_order(table, times):
            return  # a pause in a program's clock is no missing row
        if not is_sure and (ends := _ends(table))[-1] and not ends[0]:
            return  # the file finishes with an episode's end, so it counts down
        if is_sure or ((strides <= 0).all() and (strides < 0).mean() > 0.5 if len(strides) else False):
            self._roles["step"], table.columns[name], self._is_timed = [Column(name)], times, True

    def _guess_stream(self, table: StepColumns, times: Array | None) -> None:
        """Finds the column that tells machines or users apart, where rows would otherwise run together."""
        if {*self._roles, *self._refused} & set(ID_ROLES) or table.ends_every_step():
            return
        rows = slice(_JUDGED_ROWS)
        has_ties = times is not None and len(np.unique(times)) < 0.75 * len(times)
        sure, doubtful, ends = dict[str, Array](), [], _ends(table)
        for name, raw in self._unused(table).items():
            match = _ID_NAME.fullmatch(normalize_name(name))
            if not (match or has_ties):
                continue
            ids = self._ids(name, raw)
            count = len(np.unique(ids))
            if count == 1 or np.isnan(ids).any():
                continue
            if count == len(ids):  # a key of the rows, unless it names people or things
                sure |= {name: ids} if match and match["entity"] and not ends.any() else {}
            elif ends[:-1][np.diff(ids) != 0].all():  # it changes only between episodes
                continue
            elif has_ties and times is not None:
                is_key = count < len(ids) / 2 and not pd.MultiIndex.from_arrays([ids[rows], times[rows]]).has_duplicates
                is_in_blocks = np.count_nonzero(np.diff(ids)) < count and not _is_monotone(times)
                if is_key and (match or is_in_blocks or _change_ratio(table, ids[rows]) < _CLEARLY):
                    sure[name] = ids
                elif match:
                    doubtful.append(name)
            elif np.count_nonzero(np.diff(ids)) < count or (ratio := _change_ratio(table, ids[rows])) < _CLEARLY:
                sure[name] = ids
            elif ratio < 1 / _CLEARLY:
                doubtful.append(name)
        if len(sure) > 1 and len({len(np.unique(ids)) for ids in sure.values()}) == 1:  # an id, and a name for it
            sure = dict(list(sure.items())[:1])
        if len(sure) == 1:
            ((name, table.columns[name]),) = sure.items()
            self._roles["stream"] = [Column(name)]
        elif (candidates := [*sure, *doubtful]) and "next_observation" not in self._roles:
            raise ReliveError(
                f"its rows may be of several machines or users, told apart by {quote_names(candidates)}. Say so with "
                f"{as_setting('data_columns.stream', candidates[0])}, or with stream=[] that they follow one another."
            )


def _ends(table: StepColumns) -> Array:
    """Returns whether a flag ends an episode in each row."""
    flags = [table.columns[table.roles[role][0].name] for role in _ENDS if role in table.roles]
    ends = np.zeros(len(table), bool)
    for values in flags:
        ends |= values.reshape(len(table), -1)[:, 0] == 1
    return ends


def _is_in_order(table: StepColumns, times: Array) -> bool:
    """Returns whether the times that are given never go back within an episode."""
    groups = table.groups()
    order = np.argsort(groups, kind="stable")
    order = order[~np.isnan(times[order])]
    is_back = (np.diff(times[order]) < 0) & (np.diff(groups[order]) == 0)
    return not (is_back & ~_ends(table)[order[:-1]]).any()


def _strides(table: StepColumns, times: Array) -> Array:
    """Returns the time from each row to the next of its group."""
    groups = table.groups()
    order = np.argsort(groups, kind="stable")
    return np.asarray(np.diff(times[order])[np.diff(groups[order]) == 0])


def _runs_backwards(table: StepColumns, times: Array) -> bool:
    strides = _strides(table, times)
    return bool(np.count_nonzero(strides < 0) > 2 * np.count_nonzero(strides > 0))


def _is_monotone(values: Array) -> bool:
    return bool((np.diff(values) >= 0).all() or (np.diff(values) <= 0).all())


def _change_ratio(table: StepColumns, ids: Array) -> float:
    """Returns the observation's mean change from a row to the next of its id, over that to the next in the file."""
    columns = (table.columns[one.name][: len(ids)].reshape(len(ids), -1)[:, :64] for one in table.roles["observation"])
    values = np.nan_to_num(np.concatenate(list(columns), 1, dtype=float))
    order = np.argsort(ids, kind="stable")
    within = np.abs(np.diff(values[order], axis=0))[np.diff(ids[order]) == 0]
    across = np.abs(np.diff(values, axis=0)).mean(0)
    if not (len(within) and across.any()):
        return 1.0
    ratios = within.mean(0)[across > 0] / across[across > 0]
    return float(ratios[np.abs(np.log(ratios + 1e-9)).argmax()])  # the input that tells most


def _is_worded(actions: Any) -> bool:
    """Returns whether actions are words, or a few numbers with units, which a policy should give back as they are."""
    if len(distinct := pc.unique(actions)) > _MOST_DRESSED_ACTIONS:
        return False
    words = {label_key(one) for one in distinct.to_pylist() if re.search(r"[^\W\de]|%", one, re.IGNORECASE)}
    words -= set(NULL_WORDS)
    is_truth = words <= TRUTH_WORDS.keys() - {"yes", "no"}
    return not is_truth and not any(word.startswith(("[", "(")) for word in words)


def _from_pandas(column: pd.Series) -> Any:
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.dt.tz_convert(None).to_numpy()
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    if isinstance(column.dtype, pd.StringDtype):
        texts = pa.table({"": column})[0].cast(pa.large_string()).combine_chunks()
        return pc.utf8_trim_whitespace(texts.fill_null(""))
    return _from_objects(column.to_numpy(object))


def _from_objects(values: Array, as_text: bool = False) -> Any:
    """Returns numbers as an array, and anything else as Arrow text."""
    codes, distinct = pd.factorize(values)
    if not as_text and pd.api.types.infer_dtype(distinct) in (
        "integer",
        "floating",
        "mixed-integer-float",
        "boolean",
        "decimal",
    ):
        return np.append(distinct.astype(float), np.nan)[codes]
    return pa.array([*(cell_text(one).strip() for one in distinct), ""], pa.large_string()).take(
        codes % (len(distinct) + 1)
    )


def _with_common_labels(first: Cells, second: Cells) -> tuple[Cells, Cells]:
    """Returns an input and its next value with one list of labels."""
    if not (first.labels and second.labels):
        return first, second
    spellings = {label_key(label): label for label in (*second.labels, *first.labels)}
    places = {key: place for place, key in enumerate(sorted(spellings))}
    labels = tuple(spellings[key] for key in places)

    def recoded(cells: Cells) -> Cells:
        table = np.array([*(places[label_key(label)] for label in cells.labels), np.nan])
        return Cells(table[np.nan_to_num(cells.values, nan=-1).astype(int)], labels)

    return recoded(first), recoded(second)
