"""Reads a column of dates and times, in any usual spelling, as seconds."""

import contextlib
import itertools
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from relive.core.errors import ReliveError, as_setting
from relive.core.types import Array

_DATE = re.compile(
    r"\d{4}[-/.]\d{1,2}([-/.]\d{1,2}\b.*|-\d\dT.*)?|\d{1,2}([-/.])\d{1,2}\2\d{2,4}\b.*|\d{1,2}:\d\d.*"
    r"|.*(?i:\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b).*\d\d.*"
)
_DAY_AND_MONTH = r"^(?P<first>\d{1,2})(?P<mark>[-/.])(?P<second>\d{1,2})[-/.]\d{2}"
_YEAR_LAST = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4})"
_SAMPLE = 20
_FIRST_SERIAL = 25_000  # a spreadsheet's number for a day in 1968


def looks_like_times(texts: Any) -> bool:
    """Returns whether the first cells of a column of Arrow text are dates or times."""
    cells = [cell for cell in texts[:_SAMPLE].to_pylist() if cell]
    return bool(cells) and all(_DATE.fullmatch(cell) and not re.fullmatch(r"\d+\.\d+", cell) for cell in cells)


def read_times(name: str, texts: Any, place: Callable[[int], str], day_first: bool | None) -> Array:
    """Returns seconds, with NaN for an empty cell. `day_first` settles dates such as 01/02/2024."""
    coded = pc.dictionary_encode(texts)
    distinct, codes = pc.if_else(pc.equal(coded.dictionary, ""), None, coded.dictionary), np.asarray(coded.indices)
    if day_first is None:
        day_first = _is_day_first(name, distinct)
    # With the year in front, a date has one reading, and a quick one.
    order = r"\2-\1" if day_first else r"\1-\2"
    distinct = pc.replace_substring_regex(distinct, _YEAR_LAST, rf"\3-{order}")
    with contextlib.suppress(pa.ArrowInvalid):
        return seconds_of(pc.cast(distinct, pa.timestamp("us")).to_numpy(zero_copy_only=False)[codes])
    cells = pd.Series(distinct.to_pandas())
    is_year_first = cells.str.match(r"\d{4}\D", na=False).to_numpy(bool)
    times = pd.to_datetime(cells.where(is_year_first), utc=True, errors="coerce", format="ISO8601").dt.as_unit("us")
    with warnings.catch_warnings(action="ignore"):  # that it found no one format, and reads each cell by itself
        for form, year_first in itertools.product((None, "mixed"), (True, False)):
            if (is_odd := times.isna() & cells.notna() & (is_year_first == year_first)).any():
                options = dict(dayfirst=day_first and not year_first, format=form, utc=True, errors="coerce")
                times[is_odd] = pd.to_datetime(cells[is_odd], **options).dt.as_unit("us")
    if (is_odd := (times.isna() & cells.notna()).to_numpy()).any():
        row = int(np.argmax(is_odd[codes]))
        raise ReliveError(
            f"in {place(row)}, column {name!r} holds {texts[row].as_py()[:40]!r}, which is not a date. "
            "Write dates as 2024-12-31 or 2024-12-31 23:59."
        )
    return seconds_of(times.dt.tz_localize(None).to_numpy()[codes])


def are_stamps(values: Array) -> bool:
    """Returns whether numbers are large enough to be a spreadsheet's days, Unix times or dates such as 20240131."""
    return values.ndim == 1 and values.dtype.kind in "iuf" and bool(values.min() > _FIRST_SERIAL)


def read_stamps(values: Array) -> Array:
    """Returns numbers that stand for times, on a scale that has no jump at a month's end."""
    if values.min() > 19_000_000 and values.max() < 22_000_000 and (values % 1 == 0).all():
        distinct, codes = np.unique(values.astype(int), return_inverse=True)
        days = pd.to_datetime(distinct.astype(str), format="%Y%m%d", errors="coerce")
        if not days.hasnans:
            return seconds_of(days.to_numpy())[codes]
    return values.astype(float)


def seconds_of(times: Array) -> Array:
    """Returns datetime64 or timedelta64 values as seconds, with NaN for an empty one."""
    since = times - np.datetime64(0, "s") if times.dtype.kind == "M" else times
    return np.asarray(since / np.timedelta64(1, "s"))


def _is_day_first(name: str, distinct: Any) -> bool:
    parts = pc.extract_regex(distinct, _DAY_AND_MONTH).drop_null()
    if not len(parts):
        return False
    first, second = (np.asarray(pc.cast(parts.field(key), pa.int64())) for key in ("first", "second"))
    # A spreadsheet that expects the other order swaps the dates that it can, and leaves the others as text.
    typed = pc.extract_regex(distinct, r"^\d{4}-\d\d-(?P<day>\d\d)").drop_null().field("day")
    if len(typed) and pc.max(typed).as_py() <= "12" and np.maximum(first, second).min() > 12:
        raise ReliveError(
            f"column {name!r} has dates in two spellings, split at the 12th of the month, as when a spreadsheet has "
            f"swapped days and months. Import it again, or accept it with {as_setting('data_columns.day_first', True)} "
            "or false."
        )
    can_be = {True: second.max() <= 12, False: first.max() <= 12}
    if can_be[True] and (not can_be[False] or parts.field("mark")[0].as_py() == "." or (first == second).all()):
        return True  # nobody writes month.day.year
    if can_be[False] and not can_be[True]:
        return False
    example = distinct.drop_null()[int(np.argmax(first != second))].as_py()
    doubt = "could have its day first or its month" if can_be[True] else "has its day first in some rows, not in others"
    raise ReliveError(
        f"column {name!r}, with dates such as {example!r}, {doubt}. "
        f"Write dates as 2024-12-31, or say which with {as_setting('data_columns.day_first', True)} or false."
    )
