"""Text maps for grid worlds: parsing, moving and rendering."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.types import Array

WALL = "#"
FLOOR = "."
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left
ARROWS = "↑→↓←"
Cell = tuple[int, int]
Colour = tuple[int, int, int]

_MOST_CELLS = 100_000


def read_map(given: Any, legend: dict[str, str]) -> list[str]:
    """Returns a map's rows, from a list of rows, text with newlines or slashes between rows, or a file's path.

    `legend` names each allowed symbol. Spaces, commas, empty lines and case are ignored.
    """
    origin = "The map"
    lines = given
    may_be_path = False
    if isinstance(given, os.PathLike) or (isinstance(given, str) and _is_path(given, legend)):
        origin = f"The map {given}"
        lines = _read_file(Path(os.path.expanduser(given))).splitlines()
    elif isinstance(given, str):
        lines = given.replace("/", "\n").splitlines()
        may_be_path = "\n" not in given
    if not isinstance(lines, list | tuple) or not all(isinstance(line, str) for line in lines):
        raise ReliveError(f"map must be text, a list of rows or a file's path, not {given!r}.")
    cleaned = ("".join(line.replace(",", " ").split()).upper() for line in lines)
    rows = {number: row for number, row in enumerate(cleaned, 1) if row}
    if not rows or sum(map(len, rows.values())) > _MOST_CELLS:
        raise ReliveError(f"{origin} must have from 1 to {_MOST_CELLS:,} cells.")
    symbols = ", ".join(f"{symbol} for {name}" for symbol, name in legend.items())
    first, top = next(iter(rows.items()))
    for number, row in rows.items():
        if unknown := [place for place, symbol in enumerate(row) if symbol not in legend]:
            place = f"{row[unknown[0]]!r} in line {number}, cell {unknown[0] + 1}"
            no_file = ", and there is no such file" if may_be_path else ""
            raise ReliveError(f"{origin} has {place}{no_file}. Use {symbols}.")
        if len(row) != len(top):
            raise ReliveError(
                f"{origin} is ragged: line {number} has {len(row)} cells, and line {first} has {len(top)}. "
                f"Make all equally long. A space is no cell, so use {FLOOR} for the floor."
            )
    return list(rows.values())


def _is_path(text: str, legend: dict[str, str]) -> bool:
    if "\n" in text or set(text.upper()) <= {*legend, *"/, "}:
        return False
    return os.path.exists(os.path.expanduser(text)) or Path(text).suffix.lower() in (".txt", ".map", ".csv")


def _read_file(path: Path) -> str:
    try:
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise ReliveError(f"Could not read the map {path}: {error.strerror}. Check its path.") from None
    except UnicodeError:
        raise ReliveError(f"The map {path} is not UTF-8 or UTF-16 text. Save it again as UTF-8.") from None


def cells_with(rows: list[str], symbols: str) -> list[Cell]:
    """Returns the (row, column) of every cell that holds one of `symbols`."""
    return [(y, x) for y, row in enumerate(rows) for x, symbol in enumerate(row) if symbol in symbols]


def next_cell(rows: list[str], cell: Cell, action: int) -> Cell:
    """Returns the cell that `action` leads to, which is `cell` itself at a wall or the map's edge."""
    y = cell[0] + MOVES[action][0]
    x = cell[1] + MOVES[action][1]
    return (y, x) if 0 <= y < len(rows) and 0 <= x < len(rows[0]) and rows[y][x] != WALL else cell


def render_map(rows: list[str], colours: dict[str, Colour], agent: Cell, side: int) -> Array:
    """Returns the map as a uint8 image, [height × side, width × side, 3], with the agent in blue."""
    cells = np.array([[colours[symbol] for symbol in row] for row in rows], np.uint8)
    picture = cells.repeat(side, 0).repeat(side, 1)
    top, left = np.multiply(agent, side)
    margin = side // 4
    picture[top + margin : top + side - margin, left + margin : left + side - margin] = (30, 90, 255)
    return picture
