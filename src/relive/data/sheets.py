"""Finds the table in a CSV file or a workbook: its header among title rows, and its rows among totals and notes."""

import codecs
import collections
import contextlib
import csv
import datetime
import decimal
import io
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import python_calamine

from relive.core.errors import ReliveError, as_setting, suggestion
from relive.core.types import Array
from relive.data.columns import REQUIRED_ROLES, Roles, check_roles, find_roles, quote_names
from relive.data.dataset import count_noun
from relive.data.source import Source
from relive.envs.table import TRUTH_WORDS, normalize_name

_DELIMITERS = ",;\t|"
# Without cp1250, which the library takes most Western files for. Latin-1 fits any bytes.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "cp1252", "cp1251", "cp932", "gbk", "latin_1"]
_TITLE_ROWS = 50
_FOOTER_ROWS = 8
_TOTAL = (
    r"(?i)^((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|suma|somme|gesamt\w*|итого|всего|average|mean)\b.{0,20}$"
    r"|^.{1,40} (total|ergebnis|итог)$"  # as Excel labels a group's subtotal
)


class _Header(NamedTuple):
    row: int  # from 1
    names: list[str]
    roles: Roles


def read_csv(path: Path, data_columns: Mapping[str, Any]) -> Source:
    """Returns the table in a CSV file. `data_columns` names columns by role."""
    content, encoding = _decoded(path, data_columns.get("encoding"))
    lines = list(itertools.islice(io.StringIO(content[: 2**22].decode(errors="ignore"), newline=""), 2 * _TITLE_ROWS))
    tops = {}
    for delimiter in _DELIMITERS:
        with contextlib.suppress(csv.Error):
            tops[delimiter] = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    delimiter, header = _find_header(tops, data_columns)[0]
    width = collections.Counter(map(len, tops[delimiter][header.row :])).most_common(1)
    columns, rows = _cells(content, delimiter, header, max(len(header.names), width[0][0] if width else 0))
    source = _table(columns, rows, header, delimiter)
    if not (encoding.startswith(("ascii", "utf")) or "encoding" in data_columns):
        source.notes.append(
            f"Its text was read as {encoding}. If letters look wrong, save it as UTF-8, or name its encoding, as in "
            f"{as_setting('data_columns.encoding', 'cp1252')}."
        )
    return source


def _decoded(path: Path, encoding: Any) -> tuple[bytes, str]:
    """Returns a file's text as UTF-8, and the encoding that it had."""
    raw = path.read_bytes().removeprefix(codecs.BOM_UTF8)  # in any other reading it would join the first name
    readings = charset_normalizer.from_bytes(raw, cp_isolation=[str(encoding)] if encoding else _ENCODINGS, threshold=1)
    if not readings:
        raise ReliveError(f"it is not text{f' in {encoding}' * bool(encoding)}. Save it as CSV in UTF-8.")
    # The library ranks by likeness to prose, and so puts GBK above UTF-8 for a table with "5 µm".
    best = max(readings, key=lambda one: one.encoding == "utf_8")
    return best.output().removeprefix(codecs.BOM_UTF8), best.encoding


def _cells(content: bytes, delimiter: str, header: _Header, width: int) -> tuple[list[Any], Array]:
    """Returns the columns below the header as text, and each row's number."""
    ragged: dict[int, list[str]] = {}

    def keep(row: Any) -> str:
        # The limit is passed where a quote is never closed, which the row's start is enough to show.
        text = row.text[: csv.field_size_limit()]
        ragged[row.number] = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
        return "skip"

    names = list(map(str, range(width)))
    # One block, so that a quote which is never closed swallows whole rows, and is found below.
    reading = pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=min(len(content) + 1, 2**30))
    parsing = pyarrow.csv.ParseOptions(
        delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=keep
    )
    converting = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()))
    try:
        table = pyarrow.csv.read_csv(pa.BufferReader(content), reading, parsing, converting)
    except (pa.ArrowInvalid, csv.Error) as error:
        raise ReliveError(
            f"it is not a CSV table ({str(error)[:100]}). Look for a quote that is never closed."
        ) from None
    rows = np.setdiff1d(np.arange(1, 1 + len(table) + len(ragged)), list(ragged), assume_unique=True)
    if ragged := {number: cells for number, cells in ragged.items() if number > header.row}:
        padded = [(cells + [""] * width)[:width] for cells in ragged.values()]
        extra = pa.table([pa.array(one, pa.large_string()) for one in zip(*padded, strict=True)], names)
        rows = np.append(rows, list(ragged))
        table, rows = pa.concat_tables([table, extra]).take(np.argsort(rows)), np.sort(rows)
    first = int(np.searchsorted(rows, header.row, "right"))
    columns, rows = [one.combine_chunks() for one in table.slice(first).columns], rows[first:]
    if b'"' in content:
        _refuse_swallowed_rows(columns, rows, delimiter, len(header.names))
    _refuse_ragged_rows(columns, rows, ragged, header)
    return columns[: len(header.names)], rows


def _refuse_swallowed_rows(columns: list[Any], rows: Array, delimiter: str, width: int) -> None:
    """A cell that holds a line's end and then most of a row's delimiters comes from a quote that was not closed."""
    for column in columns:
        if pc.any(has_break := pc.or_(pc.match_substring(column, "\n"), pc.match_substring(column, "\r"))).as_py():
            for index in np.flatnonzero(has_break.to_numpy(zero_copy_only=False)):
                text = column[index].as_py().lstrip()
                if not text.startswith(("[", "(", "{")) and any(
                    line.count(delimiter) >= width - 1 for line in text.splitlines()[1:3]
                ):
                    raise ReliveError(
                        f"in row {rows[index]:,}, a quote is never closed, so later rows became part of the cell that "
                        f"begins {text[:30]!r}. Close that quote, or remove it."
                    )


def _refuse_ragged_rows(columns: list[Any], rows: Array, ragged: dict[int, list[str]], header: _Header) -> None:
    names = header.names
    needed = 1 + max(names.index(column.name) for role in header.roles.values() for column in role)
    faults = {
        number: len(cells)
        for number, cells in ragged.items()
        if "".join(cells[len(names) :]).strip()
        or (sum(map(bool, cells)) > 1 and len(cells) < needed and not any(re.match(_TOTAL, one) for one in cells))
    }
    for column in columns[len(names) :]:
        faults |= dict.fromkeys(rows[_is_filled(pc.utf8_trim_whitespace(column))][:1].tolist(), len(columns))
    if faults:
        raise ReliveError(
            f"row {min(faults):,} has {faults[min(faults)]} cells, but there are {len(names)} column names. Fix or "
            "remove that row; a cell that holds the delimiter needs quotes."
        )


def read_workbook(path: Path, data_columns: Mapping[str, Any]) -> Source:
    """Returns the table in an Excel or OpenDocument workbook, from the one sheet that has it."""
    try:
        with path.open("rb") as file:
            book = python_calamine.CalamineWorkbook.from_filelike(file)
            wanted = [str(data_columns["sheet"])] if "sheet" in data_columns else book.sheet_names
            if wanted[0] not in book.sheet_names:
                nearest = suggestion(wanted[0], book.sheet_names)
                raise ReliveError(
                    f"it has no sheet {wanted[0]!r}.{nearest} There are: {quote_names(book.sheet_names)}."
                )
            sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in wanted}
    except python_calamine.CalamineError as error:
        raise ReliveError(f"it is cut short, damaged or locked by a password ({error}).") from None
    tops = {name: [list(map(cell_text, row)) for row in rows[:_TITLE_ROWS]] for name, rows in sheets.items()}
    (name, header), *others = _find_header(tops, data_columns)
    if others:
        raise ReliveError(
            f"the sheets {name!r} and {others[0][0]!r} could each be the log. "
            f"Join them, or choose one with {as_setting('data_columns.sheet', name)}."
        )
    body = sheets[name][header.row :]
    columns = [pa.array([cell_text(row[i]) for row in body], pa.large_string()) for i in range(len(header.names))]
    return _table(columns, header.row + 1 + np.arange(len(body)), header, delimiter="")


def cell_text(value: Any) -> str:
    """Returns a typed cell as text. A fraction is written as 25e-2, which has no decimal mark to be doubted."""
    if isinstance(value, float) and abs(value) < 1e15:
        sign, digits, exponent = decimal.Decimal(repr(float(value))).as_tuple()
        return str(int(value)) if value.is_integer() else f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
    return (
        value.isoformat() if isinstance(value, datetime.date | datetime.time) else "" if value is None else str(value)
    )


def _find_header(tops: dict[str, list[list[str]]], data_columns: Mapping[str, Any]) -> list[tuple[str, _Header]]:
    """Returns the first row that names every required column, for each delimiter or sheet that has one.

    If none has, it raises the error for the row that looks most like a header.
    """
    found, rows = [], []
    for key, top in tops.items():
        for number, row in enumerate(top[:_TITLE_ROWS], 1):
            rows.append(names := [" ".join(cell.strip().lstrip("#").split()) for cell in row])
            with contextlib.suppress(ReliveError):
                if (roles := find_roles(names, data_columns)).keys() >= set(REQUIRED_ROLES):
                    found.append((key, _Header(number, names, roles)))
                    break
    if found:
        return sorted(found, key=lambda entry: entry[1].row)

    def words(names: list[str]) -> int:
        return sum(bool(re.match(r"[^\W\d]", name)) and name.lower() not in TRUTH_WORDS for name in names)

    names = max(rows, key=words, default=[])
    if words(names) < 2:
        raise ReliveError("no row names the columns. Add one, such as: obs_0,obs_1,action,reward,terminated,truncated")
    check_roles(find_roles(names, data_columns), filter(None, names))
    raise AssertionError("the likeliest header would have been taken")


def _table(columns: list[Any], rows: Array, header: _Header, delimiter: str) -> Source:
    names = header.names
    if twice := [one.name for role in header.roles.values() for one in role if names.count(one.name) > 1]:
        raise ReliveError(f"two columns are named {twice[0]!r}. Rename or remove one.")
    columns = [_trimmed(column) for column in columns]
    is_blank, is_other = _rows_that_are_not_steps(columns, header)
    notes = []
    if is_other.any():
        places = ", ".join(f"{number:,}" for number in rows[is_other][:5])
        notes.append(f"Left out {count_noun(int(is_other.sum()), 'row')} of totals, units or notes, such as {places}.")
    if (is_dropped := is_blank | is_other).any():
        columns, rows = [column.filter(~is_dropped) for column in columns], rows[~is_dropped]
    if not len(rows):
        raise ReliveError("it has no rows below its column names.")
    by_name = {name: column for name, column in zip(names, columns, strict=True) if name and names.count(name) == 1}
    return Source(by_name, header.roles, lambda row: f"row {rows[row]:,}", delimiter, notes)


def _trimmed(column: Any) -> Any:
    """Returns cells without spaces around them, or the quotes that a space before them kept from being read."""
    trimmed = pc.utf8_trim_whitespace(column)
    is_quoted = pc.any(pc.starts_with(trimmed, '"')).as_py()
    return pc.replace_substring_regex(trimmed, r'^"(.*)"$', r"\1") if is_quoted else trimmed


def _is_filled(column: Any) -> Array:
    return np.asarray(pc.binary_length(column)) > 0


def _rows_that_are_not_steps(columns: list[Any], header: _Header) -> tuple[Array, Array]:
    """Returns which rows are empty or repeat the header, and which hold totals, units or notes."""
    names, count = header.names, len(columns[0])
    filled = sum((_is_filled(column).astype(np.int32) for column in columns), np.zeros(count, np.int32))
    reward, action = (names.index(header.roles[role][0].name) for role in ("reward", "action"))
    is_blank, is_other = filled == 0, np.zeros(count, bool)

    def cells(row: int | np.integer[Any]) -> list[str]:
        return [column[row].as_py() for column in columns]

    for row in np.flatnonzero(np.asarray(pc.equal(columns[reward], names[reward]))):
        is_blank[row] = list(map(normalize_name, cells(row))) == list(map(normalize_name, names))
    kept = np.flatnonzero(~is_blank)
    if len(kept) > 1 and not any(re.fullmatch(r"[-+(]?[\d.,]*\d.*", cell) for cell in cells(kept[0])):
        is_other[kept[0]] = not _looks_like(columns[reward], kept[0], kept[1])  # a row of units
    for row in np.flatnonzero(~is_blank & ~(_is_filled(columns[action]) & _is_filled(columns[reward]))):
        own = cells(row)
        is_note = (
            filled[row] == 1
            and not own[reward]
            and not any(own[names.index(one.name)] for one in header.roles["observation"])
        )
        is_other[row] |= is_note or any(re.match(_TOTAL, cell) for cell in own)
    body, footer = slice(0, max(count // 2, count - 2 * _FOOTER_ROWS)), kept[-_FOOTER_ROWS:][::-1]
    for row in footer[: max(0, len(kept) - 1)]:
        own = cells(row)
        labels = [(column, cell) for column, cell in zip(columns, own, strict=True) if cell]
        # In a row with an action, "total failure" or "average" further to the right is a remark or a category.
        labels = [pair for pair in labels[: 1 if own[action] else None] if re.match(_TOTAL, pair[1])]
        is_labelled = any(not pc.any(pc.equal(column[body], cell)).as_py() for column, cell in labels)
        is_note = filled[row] == 1 and re.search(r"[^\W\d]\S* +\S", "".join(own)) is not None
        is_sum = not own[action] and filled[row] > 0 and bool(own[reward]) and len(kept) > _FOOTER_ROWS
        if not (is_labelled or is_note or is_sum or is_other[row]):
            break
        is_other[row] = True
    return is_blank, is_other & ~is_blank


def _looks_like(column: Any, row: int, other: int) -> bool:
    """Returns whether both cells have digits, or neither has."""
    texts: Sequence[str] = column[row].as_py(), column[other].as_py()
    return len({bool(re.search(r"\d", text)) for text in texts}) == 1
