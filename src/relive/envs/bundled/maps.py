"""Maps that are drawn as text, and moves on them."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.types import Array

WALL, FLOOR = "#", "."
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left
ARROWS = "↑→↓←"
Cell = tuple[int, int]
Colour = tuple[int, int, int]

_MOST_CELLS = 100_000


def read_map(given: Any, legend: dict[str, str]) -> list[str]:
    """From a list of rows, text with a line or a slash between rows, or a file's path. `legend` names each sign.

    Spaces, commas and empty lines mean nothing, and nor does a letter's case.
    """
    origin, lines, may_be_path = "The map", given, False
    if isinstance(given, os.PathLike) or (isinstance(given, str) and _is_path(given, legend)):
        origin, lines = f"The map {given}", _read_file(Path(os.path.expanduser(given))).splitlines()
    elif isinstance(given, str):
        lines, may_be_path = given.replace("/", "\n").splitlines(), "\n" not in given
    if not isinstance(lines, list | tuple) or not all(isinstance(line, str) for line in lines):
        raise ReliveError(f"map must be text, a list of rows or a file's path, not {given!r}.")
    cleaned = ("".join(line.replace(",", " ").split()).upper() for line in lines)
    rows = {number: row for number, row in enumerate(cleaned, 1) if row}
    if not rows or sum(map(len, rows.values())) > _MOST_CELLS:
        raise ReliveError(f"{origin} must have from 1 to {_MOST_CELLS:,} cells.")
    signs, (first, top) = ", ".join(f"{sign} for {name}" for sign, name in legend.items()), next(iter(rows.items()))
    for number, row in rows.items():
        if unknown := [place for place, sign in enumerate(row) if sign not in legend]:
            place = f"{row[unknown[0]]!r} in line {number}, cell {unknown[0] + 1}"
            raise ReliveError(f"{origin} has {place}{', and there is no such file' * may_be_path}. Use {signs}.")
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


def cells_with(rows: list[str], signs: str) -> list[Cell]:
    return [(y, x) for y, row in enumerate(rows) for x, sign in enumerate(row) if sign in signs]


def moved(rows: list[str], cell: Cell, action: int) -> Cell:
    y, x = cell[0] + MOVES[action][0], cell[1] + MOVES[action][1]
    return (y, x) if 0 <= y < len(rows) and 0 <= x < len(rows[0]) and rows[y][x] != WALL else cell


def painted(rows: list[str], colours: dict[str, Colour], agent: Cell, side: int) -> Array:
    """[height × side, width × side, 3], with the agent in blue."""
    cells = np.array([[colours[sign] for sign in row] for row in rows], np.uint8)
    picture = cells.repeat(side, 0).repeat(side, 1)
    (top, left), margin = np.multiply(agent, side), side // 4
    picture[top + margin : top + side - margin, left + margin : left + side - margin] = (30, 90, 255)
    return picture
