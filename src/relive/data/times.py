"""Reads a column of dates and times, in any usual spelling, as seconds."""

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
_SAMPLE = 20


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
    cells = pd.Series(distinct.to_pandas())
    is_iso = bool(pc.all(pc.match_substring_regex(distinct, r"^\d{4}\D")).as_py())
    with warnings.catch_warnings(action="ignore"):  # that it found no one format, and reads each cell by itself
        times = pd.to_datetime(cells, dayfirst=day_first and not is_iso, utc=True, errors="coerce")
        if (is_odd := times.isna() & cells.notna()).any():
            times[is_odd] = pd.to_datetime(cells[is_odd], dayfirst=day_first, utc=True, errors="coerce", format="mixed")
    if (is_odd := (times.isna() & cells.notna()).to_numpy()).any():
        row = int(np.argmax(is_odd[codes]))
        raise ReliveError(
            f"in {place(row)}, column {name!r} holds {texts[row].as_py()[:40]!r}, which is not a date. "
            "Write dates as 2024-12-31 or 2024-12-31 23:59."
        )
    return seconds_of(times.dt.tz_localize(None).to_numpy())[codes]


def seconds_of(times: Array) -> Array:
    """Returns datetime64 or timedelta64 values as seconds, with NaN for an empty one."""
    since = times - np.datetime64(0, "s") if times.dtype.kind == "M" else times
    return np.asarray(since / np.timedelta64(1, "s"))


def _is_day_first(name: str, distinct: Any) -> bool:
    parts = pc.extract_regex(distinct, _DAY_AND_MONTH).drop_null()
    if not len(parts):
        return False
    first, second = (np.asarray(pc.cast(parts.field(key), pa.int64())) for key in ("first", "second"))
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
