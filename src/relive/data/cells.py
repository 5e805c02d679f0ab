"""Reads a column of text as numbers, lists of numbers or labels, and refuses to guess between two readings."""

import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from relive.core.errors import ReliveError, as_setting
from relive.core.types import Array
from relive.envs.table import TRUTH_WORDS, label_key

NULL_WORDS = ["na", "n/a", "#n/a", "n.a.", "nan", "null", "\\n", "<na>"]  # what programs write for an empty cell
_MISSING = ["", *NULL_WORDS, "none", "-", "--", "–", "—", "?", "missing", "#div/0!", "#value!", "#ref!", "#num!"]
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_GROUPED = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # which may be thousands, or a decimal
_OTHER = {".": ",", ",": "."}
_SAMPLE = 2000
_SPACES = " \u00a0\u202f\u2009"
# What spreadsheets add to a number, and what takes its place.
_DRESSINGS = (
    ("\N{MINUS SIGN}", "-"),
    (rf"[{_SPACES}]*\p{{Sc}}[{_SPACES}]*|^'", ""),
    (r"^-$", "0"),  # an accountant's "$ -"
    (r"^\((.*)\)$", r"-\1"),
    (r"^(\d.*)-$", r"-\1"),
    (rf"(\d)[{_SPACES}'’](\d{{3}})", r"\1\2"),
    (rf"(\d)[{_SPACES}'’](\d{{3}})", r"\1\2"),  # again, as matches do not overlap
    (r"^\+", ""),
)
_UNIT = rf"^(?P<number>[-+]?[\d.,]*\d)[{_SPACES}]*(?P<unit>[^\d\s.,][^\d]{{0,9}})$"
# Brackets also mark a negative amount, as in (1,5), (1,234.50) and (12,50 €).
_LIST = re.compile(r"\[.*\]|(?!\([^\d-]?\d{1,3}(,\d{3})+\.\d\d\)$)\(.*,(?!\d+\s?[^\d,.]?\)$).*\)", re.DOTALL)


class Cells(NamedTuple):
    """A column's numbers, [rows] or [rows, width], or the codes of its `labels`. An empty cell is NaN."""

    values: Array
    labels: tuple[str, ...] = ()


@dataclass
class _Doubt:
    """A column whose only marks stand before exactly three digits."""

    mark: str
    example: str
    as_thousands: Array
    has_hundreds: bool  # beside the marked cells, whole numbers of three digits
    has_padding: bool  # beside whole numbers, a marked cell that ends in 0. No program writes decimals so


class CellReader:
    """Reads the text columns of one table. A decimal mark that one leaves in doubt is settled by the others."""

    def __init__(self, place: Callable[[int], str], delimiter: str, decimal: Any) -> None:
        if decimal not in (None, *_OTHER):
            raise ReliveError(f'data_columns.decimal must be "." or ",", not {decimal!r}.')
        self._place = place
        self._delimiter = delimiter
        self._decimal = decimal
        self._sure_marks: set[str] = set()
        self._doubts: dict[str, _Doubt] = {}

    def read(self, name: str, texts: Any, may_be_labels: bool) -> Cells:
        """Returns a column of Arrow text as what it holds. Call `settle` once all have been read."""
        if (plain := self._plain(name, texts)) is not None:
            return Cells(plain)
        coded = pc.dictionary_encode(texts)
        distinct, codes = coded.dictionary, np.asarray(coded.indices)
        if _are_lists(distinct[:_SAMPLE].to_pylist(), may_be_labels):
            return Cells(self._lists(name, distinct.to_pylist(), codes)[codes])
        bare, factor = _undressed(distinct)
        fits = {mark: _as_floats(bare, mark) for mark in _OTHER if self._decimal in (None, mark)}
        is_filled = np.asarray(pc.is_valid(bare))
        mark = min(fits, key=lambda one: np.isnan(fits[one][is_filled]).sum())
        is_text = is_filled & np.isnan(fits[mark])
        if not is_text.any():
            is_either = all(not np.isnan(one[is_filled]).any() for one in fits.values())
            if is_either and len(fits) > 1 and not np.array_equal(fits["."], fits[","], equal_nan=True):
                mark = "." if pc.any(pc.match_substring(bare, ".")).as_py() else ","
                self._doubt(name, bare.take(codes), mark, (factor * fits[_OTHER[mark]])[codes])
            elif not is_either:
                self._sure_marks.add(mark)
            return Cells((factor * fits[mark])[codes])
        if may_be_labels and 2 * is_text.sum() >= is_filled.sum():
            return read_labels(texts)
        row = int(np.argmax(is_text[codes]))
        remedy = "Write plain numbers with one decimal mark."
        if may_be_labels:
            remedy += f" If it holds categories, say so with {as_setting('data_columns.categories', [name])}."
        raise ReliveError(
            f"in {self._place(row)}, column {name!r} holds {texts[row].as_py()[:40]!r}, which is not a number. {remedy}"
        )

    def _plain(self, name: str, texts: Any) -> Array | None:
        """Returns a column of plain numbers quickly, or None if it holds anything else."""
        sample = texts[:_SAMPLE]
        mark = self._decimal or ("," if pc.any(pc.match_substring(sample, ",")).as_py() else ".")
        if mark == "," and pc.any(pc.match_substring(texts, ".")).as_py():
            return None
        try:
            for part in (sample, texts):  # text fails on the sample
                pointed = pc.replace_substring(part, ",", ".") if mark == "," else part
                values = _floats(pc.if_else(pc.equal(pointed, ""), None, pointed))
        except pa.ArrowInvalid:
            return None
        for part in (sample, texts):
            if pc.any(pc.and_not(pc.match_substring(part, mark), pc.match_substring_regex(part, _GROUPED))).as_py():
                self._sure_marks.add(mark)
                return values
            if (values == values.round())[: len(part)].all() and not pc.any(pc.match_substring(texts, mark)).as_py():
                return values
        if self._decimal is None and (is_marked := np.asarray(pc.match_substring(texts, mark))).any():
            self._doubt(name, texts, mark, np.where(is_marked, (1000 * values).round(), values))
        return values

    def _doubt(self, name: str, texts: Any, mark: str, as_thousands: Array) -> None:
        def has(pattern: str) -> bool:
            return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())

        row = pc.index(pc.match_substring(texts, mark), True).as_py()
        example = f"{texts[row].as_py()!r} in {self._place(row)}, column {name!r},"
        has_padding = has(r"^-?[1-9]\d*$") and has(r"[.,]\d\d0$")
        self._doubts[name] = _Doubt(mark, example, as_thousands, has(r"^-?\d{3}$"), has_padding)

    def settle(self) -> dict[str, Array]:
        """Returns the columns whose marks turn out to separate thousands. Raises for one that stays in doubt."""
        thousands = {}
        for name, doubt in self._doubts.items():
            is_usual = doubt.mark == ("," if self._delimiter == ";" else ".") and not doubt.has_hundreds
            if self._sure_marks == {_OTHER[doubt.mark]}:
                thousands[name] = doubt.as_thousands
            elif doubt.has_padding or not (self._sure_marks == {doubt.mark} or is_usual):
                raise ReliveError(
                    f"{doubt.example} could be a decimal or a number of thousands. Say which mark is the decimal one, "
                    f"as in {as_setting('data_columns.decimal', doubt.mark)}."
                )
        return thousands

    def _lists(self, name: str, cells: list[str], codes: Array) -> Array:
        """Returns [cells, width] for cells that hold lists, as Python, NumPy and spreadsheets print them."""

        def fault(index: int, words: str) -> ReliveError:
            return ReliveError(f"in {self._place(int(np.argmax(codes == index)))}, column {name!r} {words}.")

        has_decimal_commas = any(
            re.search(r"\d,\d+(\s+[-\d]|\s*;)|(\d\s+|;\s*)-?\d+,\d", one) for one in cells[:_SAMPLE]
        )
        rows: list[list[float]] = []
        width = 0
        for index, cell in enumerate(cells):
            if cell and not _LIST.fullmatch(cell):
                raise fault(index, "holds one number, where other rows hold lists")
            text = cell.replace(",", ".") if has_decimal_commas else cell
            items = re.sub(r"np\.\w+|[\[\](),;]", " ", text.replace("\N{MINUS SIGN}", "-")).lower().split()
            if items and len(items) != (width := width or len(items)):
                raise fault(index, f"holds {len(items)} numbers, but earlier rows hold {width}")
            try:
                rows.append([float(TRUTH_WORDS.get(item, item.replace("_", "?"))) for item in items])
            except ValueError:
                raise fault(index, f"holds {cell[:40]!r}, which is not a list of numbers") from None
        return np.array([row or [math.nan] * max(1, width) for row in rows])


def _are_lists(cells: list[str], may_be_labels: bool) -> bool:
    """Returns whether cells hold lists, and not a few labels or negative amounts in brackets."""
    cells = [one for one in cells if one]
    lists = [one for one in cells if _LIST.fullmatch(one)]
    if any(one[0] == "[" for one in lists):
        return not may_be_labels or any(re.search(r"(?i)\d|true|false", one) for one in lists)
    return len(lists) == len(cells) > 0


def _as_shown(label: str) -> str:
    """Returns a label as its author sees it."""
    if re.fullmatch(r"-?\d+e-\d+", label):  # a typed fraction, from `cell_text`
        return repr(float(label))
    # An apostrophe keeps a spreadsheet from running a label as a formula.
    return unicodedata.normalize("NFC", re.sub(r"^'(?=[-+=@])", "", label))


def read_labels(texts: Any, is_exact: bool = False) -> Cells:
    """Returns text as sorted labels and their codes. Spellings that differ in case or spaces are one, unless exact."""
    coded = pc.dictionary_encode(texts)
    codes = np.asarray(coded.indices)
    if is_exact:
        return Cells(np.where(np.asarray(pc.equal(texts, "")), math.nan, codes))
    distinct = list(map(_as_shown, coded.dictionary.to_pylist()))
    spellings: dict[str, str] = {}
    for index in np.argsort(-np.bincount(codes), kind="stable"):  # the commonest spelling stands for all
        if distinct[index]:
            spellings.setdefault(label_key(distinct[index]), distinct[index])
    places = {key: place for place, key in enumerate(sorted(spellings))}
    values = np.array([places[label_key(one)] if one else math.nan for one in distinct], float)
    return Cells(values[codes], tuple(spellings[key] for key in places))


def _undressed(texts: Any) -> tuple[Any, Array]:
    """Returns cells without currency, units and grouping spaces, or null if missing; and a factor for each."""
    if pc.any(pc.match_substring_regex(texts, "[\uff01-\uff5e]")).as_py():
        texts = pa.array([one.translate(_FULL_WIDTH) for one in texts.to_pylist()], texts.type)
    lower = pc.utf8_lower(texts)
    bare = pc.if_else(pc.is_in(lower, pa.array(_MISSING, lower.type)), None, lower)
    truths = pc.index_in(lower, pa.array(list(TRUTH_WORDS), lower.type))
    bare = pc.coalesce(pa.array([f"{one:g}" for one in TRUTH_WORDS.values()], lower.type).take(truths), bare)
    for pattern, replacement in _DRESSINGS:
        bare = pc.replace_substring_regex(bare, pattern, replacement)
    is_percent = pc.fill_null(pc.ends_with(bare, "%"), False)
    bare = pc.replace_substring_regex(bare, rf"[{_SPACES}]*%$", "")
    split = pc.extract_regex(bare, _UNIT)
    if split.null_count == bare.null_count and len(pc.unique(split.drop_null().field("unit"))) == 1:
        bare = pc.if_else(pc.is_valid(split), split.field("number"), None)
    return bare, np.where(np.asarray(is_percent), 0.01, 1.0)


def _as_floats(bare: Any, mark: str) -> Array:
    """Returns the cells' values if `mark` is the decimal one, and NaN for those that are then no numbers."""
    point, group = re.escape(mark), re.escape(_OTHER[mark])
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})"
    is_number = pc.match_substring_regex(bare, rf"^-?({whole}({point}\d*)?|{point}\d+)(e[-+]?\d+)?$|^-?inf$")
    numbers = pc.replace_substring(pc.if_else(is_number, bare, None), _OTHER[mark], "")
    return _floats(pc.replace_substring(numbers, mark, "."))


def _floats(texts: Any) -> Array:
    return np.array(pc.cast(texts, pa.float64()).to_numpy(zero_copy_only=False))
