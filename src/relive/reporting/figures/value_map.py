"""Lays out a grid world's state values and greedy actions. templates/value_map.html draws them."""

from dataclasses import dataclass

import numpy as np

from relive.core.types import State
from relive.reporting.formatting import number

_FIXED_CELLS = {"#": ("#4a515c", ""), "G": ("#1a9e74", "goal"), "X": ("#d6453f", "pit")}  # colour and label
_LOWEST_RGB = np.array([247, 249, 252])
_HIGHEST_RGB = np.array([110, 170, 240])


@dataclass(frozen=True)
class Cell:
    """One square of the map."""

    row: int
    column: int
    colour: str
    texts: dict[str, str]  # by their class in the style sheet
    tooltip: str = ""


@dataclass(frozen=True)
class ValueMap:
    """The map's size, and its squares."""

    rows: int
    columns: int
    cells: list[Cell]


def value_map(grid: State) -> ValueMap:
    """Returns the map for what a run in a grid world saved."""
    rows = grid["rows"]
    cells = []
    for row, signs in enumerate(rows):
        for column, sign in enumerate(signs):
            if sign in _FIXED_CELLS:
                colour, label = _FIXED_CELLS[sign]
                cells.append(Cell(row, column, colour=colour, texts={"sign": label}))

    values = np.nan_to_num(grid["values"].astype(float))
    levels = (values - values.min()) / (np.ptp(values) or 1)
    states = zip(grid["cells"].tolist(), values, levels, grid["actions"], strict=True)
    for (row, column), value, level, action in states:
        rgb = _LOWEST_RGB + level * (_HIGHEST_RGB - _LOWEST_RGB)
        texts = {"arrow": grid["arrows"][action], "value": f"{value:.3g}"}
        if rows[row][column] == "S":
            texts["corner"] = "start"
        colour = "#" + bytes(rgb.astype(int).tolist()).hex()
        tooltip = f"row {row}, column {column}: {number(value)}"
        cells.append(Cell(row, column, colour=colour, texts=texts, tooltip=tooltip))
    return ValueMap(len(rows), len(rows[0]), cells)
