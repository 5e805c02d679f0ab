"""Turns what people type into the type that a setting declares."""

import ast
import contextlib
import math
import numbers
import os
import tomllib
import types
import typing
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Any, Literal

Code = Annotated[Any, "code"]  # an object of the user's, or its name as file.py:Name
File = Annotated[Any, "file"]  # a path
Points = tuple[tuple[float, float], ...]

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


class Mismatch(Exception):
    """A value is not of its type. The argument describes the type."""


def parse_literal(text: str) -> Any:
    """Returns text as a TOML or Python literal, or as itself if it is neither."""
    with contextlib.suppress(tomllib.TOMLDecodeError):
        value = tomllib.loads(f"value = {text}")["value"]
        if isinstance(value, bool | int | float | str | list | dict):  # not a date: that stays text
            return value
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(text)
    return text


def flattened(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns a nested table's values by their keys, joined with dots."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def convert(value: Any, kind: Any) -> Any:
    """Returns `value` as the type `kind`, or raises Mismatch."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return _convert_union(value, arguments)
    if kind == File and isinstance(value, os.PathLike):
        return os.fspath(value)
    if origin is Annotated or kind is Any:
        return value
    if origin is Literal:
        word = "none" if value is None else str(value).strip().lower().replace("-", "_")
        if word not in arguments:
            raise Mismatch(f"one of {', '.join(arguments)}")
        return word
    if origin is tuple:
        return _convert_tuple(value, arguments)
    if origin is dict:
        table = parse_literal(value) if isinstance(value, str) else value
        if not isinstance(table, Mapping) or not all(isinstance(key, str) for key in table):
            raise Mismatch("a table of names and values")
        return dict(table)
    return {bool: _convert_bool, int: _convert_int, float: _convert_float, str: _convert_str}[kind](value)


def _convert_union(value: Any, kinds: tuple[Any, ...]) -> Any:
    is_nothing = value is None or (isinstance(value, str) and value.strip().lower() in ("none", "auto"))
    if is_nothing and type(None) in kinds:
        return None
    wanted = []
    for kind in kinds:
        if kind is not type(None):
            try:
                return convert(value, kind)
            except Mismatch as mismatch:
                wanted.append(str(mismatch))
    raise Mismatch(" or ".join(wanted))


def _convert_tuple(value: Any, kinds: tuple[Any, ...]) -> tuple[Any, ...]:
    if isinstance(value, str):
        value = parse_literal(value)
    if isinstance(value, str):
        value = [part.strip() for part in value.strip("[]").split(",") if part.strip()]
    if hasattr(value, "tolist"):
        value = value.tolist()
    items = list(value) if isinstance(value, list | tuple) else [value]
    if kinds[-1] is not Ellipsis:
        if len(items) != len(kinds):
            raise Mismatch(f"a list of {len(kinds)} numbers")
        return tuple(map(convert, items, kinds))
    try:
        return tuple(convert(item, kinds[0]) for item in items)
    except Mismatch as mismatch:
        raise Mismatch(f"a list, each item {mismatch}") from None


def _convert_bool(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in _BOOLEANS:
        raise Mismatch("true or false")
    return _BOOLEANS[word]


def _convert_float(value: Any) -> float:
    number = math.nan
    with contextlib.suppress(ValueError, ArithmeticError):
        if isinstance(value, numbers.Real) and not isinstance(value, bool):
            number = float(value)
        elif isinstance(value, str):
            number = float(Fraction(value) if "/" in value else value)
    if not math.isfinite(number):
        raise Mismatch("a number such as 0.5, 1e-3 or 1/4")
    return number


def _convert_int(value: Any) -> int:
    number = _whole_number(value)
    if abs(number) >= 2**63:  # NumPy and Numba hold no larger
        raise Mismatch("a whole number below 2^63")
    return number


def _whole_number(value: Any) -> int:
    with contextlib.suppress(ValueError):
        if isinstance(value, numbers.Integral | str) and not isinstance(value, bool):
            return int(value)
    with contextlib.suppress(Mismatch):
        number = _convert_float(value)
        if number.is_integer():
            return int(number)
    raise Mismatch("a whole number such as 100000, 100_000 or 1e5")


def _convert_str(value: Any) -> str:
    if not isinstance(value, str):
        raise Mismatch("text")
    return value
