"""Reads a step table from a CSV file, with any usual delimiter, decimal mark, encoding and title rows."""

import codecs
import contextlib
import csv
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from relive.core.errors import ReliveError
from relive.core.types import Array
from relive.data.columns import ID_ROLES, REQUIRED_ROLES, Roles, check_roles, find_roles, normalize_name
from relive.data.episodes import StepColumns

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50
_CHUNK_ROWS = 400  # few enough to stay in the cache, and for the garbage collector to leave alone
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0, "": math.nan}
_WORDS |= dict.fromkeys(("wahr", "vrai", "verdadero", "vero"), 1.0) | dict.fromkeys(("falsch", "faux", "falso"), 0.0)
_LIST = re.compile(r"\[.*\]|\(.*,(?!\d+\)$).*\)", re.DOTALL)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # which may be thousands, or a decimal


def read_csv(path: Path, data_columns: Mapping[str, Any]) -> StepColumns:
    """Returns the table in a CSV file. `data_columns` names columns by role."""
    with path.open("rb") as start:
        is_utf16 = start.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    # Only numbers are used, so a title in an older encoding does no harm.
    with path.open(encoding="utf-16" if is_utf16 else "utf-8-sig", errors="replace", newline="") as file:
        try:
            return _read(file, data_columns)
        except csv.Error as error:
            raise ReliveError(f"it is not a CSV table ({error}). Look for a quote that is never closed.") from None


def _read(file: TextIO, data_columns: Mapping[str, Any]) -> StepColumns:
    delimiter, header_row, names, roles = _find_header(file, data_columns)
    file.seek(0)
    reader = itertools.islice(csv.reader(file, delimiter=delimiter, skipinitialspace=True), header_row, None)
    used = {column.name: role for role, columns in roles.items() for column in columns}
    if twice := [name for name in used if names.count(name) > 1]:
        raise ReliveError(f"two columns are named {twice[0]!r}. Rename or remove one.")
    positions = {name: names.index(name) for name in used}
    parser = _NumberParser(delimiter)
    episodes = dict[str, int]()
    pieces = {name: list[Array]() for name in used}
    row_numbers = list[Array]()

    for rows, numbered in _chunks(reader, first_row=header_row + 1, names=names, needed=max(positions.values()) + 1):
        cells = list(zip(*rows, strict=False))
        for name, position in positions.items():
            if used[name] in ID_ROLES:
                known = [episodes.setdefault(one.strip(), len(episodes)) for one in cells[position]]
                pieces[name].append(np.where(np.array(known) == episodes.get("", -1), math.nan, known))
            else:
                pieces[name].append(parser.read(cells[position], numbered, name))
        row_numbers.append(np.array(numbered))
    if not row_numbers:
        raise ReliveError("it has no rows below its column names.")
    parser.check_decimal_marks()
    all_rows = np.concatenate(row_numbers)
    columns = {name: parser.joined(name, parts) for name, parts in pieces.items()}
    return StepColumns(columns, roles, names, place=lambda row: f"row {all_rows[row]:,}")


def _find_header(file: TextIO, data_columns: Mapping[str, Any]) -> tuple[str, int, list[str], Roles]:
    """Returns the delimiter, row number, names and roles of the first row that names every required column.

    If no row does, it raises the error for the row that looks most like a header.
    """
    lines = list(itertools.islice(file, _TITLE_ROWS))
    candidates = list[tuple[int, str, list[str]]]()
    for delimiter in _DELIMITERS:
        with contextlib.suppress(csv.Error):
            for number, row in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1):
                candidates.append((number, delimiter, [cell.strip().lstrip("#").strip() for cell in row]))
    candidates.sort(key=lambda candidate: candidate[0])
    for number, delimiter, names in candidates:
        with contextlib.suppress(ReliveError):
            if (roles := find_roles(names, data_columns)).keys() >= set(REQUIRED_ROLES):
                return delimiter, number, names, roles

    def words(names: list[str]) -> int:
        return sum(bool(re.match(r"[^\W\d]", name)) and name.lower() not in _WORDS for name in names)

    names = max((names for *_, names in candidates), key=words, default=[])
    if words(names) < 2:
        raise ReliveError("no row names the columns. Add one, such as: obs_0,obs_1,action,reward,terminated,truncated")
    check_roles(find_roles(names, data_columns), filter(None, names))
    raise AssertionError("the likeliest header would have been taken")


def _chunks(
    reader: Iterator[list[str]], first_row: int, names: list[str], needed: int
) -> Iterator[tuple[list[list[str]], Sequence[int]]]:
    """Yields chunks of rows with their row numbers, skipping empty rows and repeats of the header."""
    width = len(names)
    header = list(map(normalize_name, names))
    for start in itertools.count(first_row, _CHUNK_ROWS):
        rows = list(itertools.islice(reader, _CHUNK_ROWS))
        if not rows:
            return
        last_cells = {row[needed - 1].strip() if len(row) == width else "" for row in rows}
        if not last_cells & {"", names[needed - 1]}:
            yield rows, range(start, start + len(rows))
            continue
        kept = {number: row for number, row in enumerate(rows, start) if "".join(row).strip()}
        kept = {
            n: row for n, row in kept.items() if row[0].strip() != names[0] or list(map(normalize_name, row)) != header
        }
        for number, row in kept.items():
            if len(row) < needed or "".join(row[width:]).strip():
                raise ReliveError(
                    f"row {number:,} has {len(row)} cells, but there are {width} column names. Fix or remove that "
                    "row; a cell that holds the delimiter needs quotes."
                )
        if kept:
            yield list(kept.values()), list(kept)


class _NumberParser:
    """Parses cells as numbers, and checks that the whole file uses one decimal mark."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self._known = dict(_WORDS)
        self._examples: dict[tuple[str, bool], str] = {}  # by mark, and whether it surely is a decimal one
        self._widths: dict[str, int] = {}  # of the columns whose cells are lists

    def read(self, cells: Sequence[str], rows: Sequence[int], column: str) -> Array:
        """Returns one column's cells as floats: [rows], or [rows, width] if they hold lists. Empty cells are NaN."""
        text = "\n".join(cells)
        if "[" in text or "(" in text:
            return self._lists(cells, rows, column)
        for mark in ".,":
            if mark in text and (mark, True) not in self._examples:
                for cell, row in ((cell.strip(), row) for cell, row in zip(cells, rows, strict=True) if mark in cell):
                    example = f"{cell!r} in row {row:,}, column {column!r}"
                    self._examples.setdefault((mark, not _GROUPED.fullmatch(cell)), example)
        normalized = text.replace(",", ".").replace("\N{MINUS SIGN}", "-").split("\n") if "," in text else cells
        if "_" not in text and len(normalized) == len(cells):
            for convert in (float, self._known.__getitem__):
                with contextlib.suppress(ValueError, KeyError):
                    return np.fromiter(map(convert, normalized), float, len(cells))
        return np.array([self._number(cell, row, column) for cell, row in zip(cells, rows, strict=True)])

    def _number(self, cell: str, row: int, column: str) -> float:
        word = cell.strip().lower()
        if word in _WORDS:
            return self._known.setdefault(cell, _WORDS[word])
        with contextlib.suppress(ValueError):
            return float(word.replace(",", ".").replace("\N{MINUS SIGN}", "-").replace("_", "?"))
        raise ReliveError(
            f"in row {row:,}, column {column!r} holds {cell[:40]!r}, which is not a number. "
            "Write plain numbers, with no units or thousands separators, and number any categories from 0."
        )

    def _lists(self, cells: Sequence[str], rows: Sequence[int], column: str) -> Array:
        """Parses cells that hold lists, as Python and NumPy print them."""
        lists = []
        marked = next(pair for pair in zip(cells, rows, strict=True) if "[" in pair[0] or "(" in pair[0])
        for cell, row in zip(cells, rows, strict=True):
            if cell.strip() and not _LIST.fullmatch(cell.strip()):  # as (1.5) is not, which may be a negative number
                self._number(*(marked if not _LIST.fullmatch(marked[0].strip()) else (cell, row)), column)
                raise ReliveError(f"in row {row:,}, column {column!r} holds one number, where other rows hold lists.")
            items = re.sub(r"np\.\w+|[\[\](),]", " ", cell).split()
            if items and self._widths.setdefault(column, len(items)) != len(items):
                raise ReliveError(
                    f"in row {row:,}, column {column!r} holds {len(items)} numbers, "
                    f"but earlier rows hold {self._widths[column]}."
                )
            lists.append([self._number(item, row, column) for item in items])
        return np.array([items or [math.nan] * self._widths.get(column, 1) for items in lists])

    def joined(self, column: str, pieces: list[Array]) -> Array:
        """Returns the chunks that `read` gave for one column as one array."""
        if width := self._widths.get(column):
            if any(piece.ndim == 1 and not np.isnan(piece).all() for piece in pieces):
                raise ReliveError(f"column {column!r} holds lists in some rows and single numbers in others.")
            pieces = [piece if piece.ndim > 1 else np.full((len(piece), width), math.nan) for piece in pieces]
        return np.concatenate(pieces)

    def check_decimal_marks(self) -> None:
        """Raises if the file mixes decimal marks, or if a mark could be a thousands separator."""
        examples = self._examples
        point, comma = (examples.get((mark, True)) or examples.get((mark, False)) for mark in ".,")
        if point and comma:
            raise ReliveError(
                f"it has both {point}, and {comma}. Use one decimal mark throughout, and no thousands separators."
            )
        mark = {",": ",", ";": "."}.get(self._delimiter, ",")  # which would separate thousands in such a file
        if (mark, False) in examples and (mark, True) not in examples:
            raise ReliveError(
                f"{examples[mark, False]} could be a decimal or a number of thousands. "
                "Save the table without thousands separators, or with more decimal places."
            )
