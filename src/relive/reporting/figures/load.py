"""The parts of a run's page that are no curves: a map's values, a VAE's frames and a task's automaton."""

import base64
from html import escape
from typing import NamedTuple

import numpy as np

from relive.core.errors import ReliveError
from relive.core.files import MALFORMED, load_state
from relive.core.run_dir import RunFolder
from relive.core.types import State
from relive.reporting.figures.reward_machine import automaton_svg
from relive.reporting.formatting import counted, number

_CELL = 56
_FIXED = {"#": ("#4a515c", ""), "G": ("#1a9e74", "goal"), "X": ("#d6453f", "pit")}
_LOWEST, _HIGHEST = np.array([247, 249, 252]), np.array([110, 170, 240])


class ReportFigure(NamedTuple):
    title: str
    caption: str
    html: str  # in which all text has been escaped


def read_figures(folder: RunFolder) -> tuple[list[ReportFigure], list[str]]:
    """And notes on what could not be shown."""
    if not folder.exhibits.is_file():
        return [], []
    try:
        saved = load_state(folder.exhibits, "exhibits")
        drawings = {"grid": _grid, "frames": _frames, "logic": _logic}
        return [draw(saved[name]) for name, draw in drawings.items() if name in saved], []
    except (ReliveError, *MALFORMED) as error:
        return [], [f"The pictures in {folder.exhibits.name} are left out. {error}"]


def _grid(grid: State) -> ReportFigure:
    rows, values, parts = grid["rows"], np.nan_to_num(grid["values"].astype(float)), []

    def cell(y: int, x: int, colour: str, texts: dict[str, str], note: str = "") -> str:
        inside = "".join(
            f'<text class="{kind}" x="{_CELL / 2}" y="{down}">{escape(texts[kind])}</text>'
            for kind, down in (("arrow", 29), ("worth", 47), ("sign", 32), ("corner", 12))
            if kind in texts
        )
        box = f'<rect width="{_CELL - 1}" height="{_CELL - 1}" fill="{colour}"/>'
        return f'<g transform="translate({x * _CELL} {y * _CELL})"><title>{escape(note)}</title>{box}{inside}</g>'

    for y, row in enumerate(rows):
        parts += [
            cell(y, x, _FIXED[sign][0], {"sign": _FIXED[sign][1]}) for x, sign in enumerate(row) if sign in _FIXED
        ]
    shares = (values - values.min()) / (np.ptp(values) or 1)
    for (y, x), value, share, action in zip(grid["cells"].tolist(), values, shares, grid["actions"], strict=True):
        colour = "#" + bytes((_LOWEST + share * (_HIGHEST - _LOWEST)).astype(int).tolist()).hex()
        texts = {"arrow": grid["arrows"][action], "worth": f"{value:.3g}"} | (
            {"corner": "start"} if rows[y][x] == "S" else {}
        )
        parts.append(cell(int(y), int(x), colour, texts, f"row {y}, column {x}: {number(value)}"))
    width, height = _CELL * len(rows[0]), _CELL * len(rows)
    svg = f'<svg class="map" viewBox="0 0 {width} {height}" width="{width}" role="img">{"".join(parts)}</svg>'
    return ReportFigure(
        "Values and policy", "Each cell's best action and its value, by the last weights. Bluer is higher.", svg
    )


def _frames(frames: State) -> ReportFigure:
    from relive.reporting.figures.reconstructions import frames_png

    data = base64.b64encode(frames_png(frames["real"], frames["decoded"])).decode()
    caption = (
        "Above, frames from the run. Below, what the VAE draws from their latents: the agent sees no more than that."
    )
    return ReportFigure(
        "What the VAE keeps", caption, f'<img alt="Frames and reconstructions" src="data:image/png;base64,{data}">'
    )


def _logic(logic: State) -> ReportFigure:
    episodes, epsilons = int(logic["episodes"]), logic["epsilons"]
    rows = [["state", "episodes that reached it", "share", "steps taken in it", *["ε"] * (epsilons is not None)]]
    for state, name in enumerate(logic["states"]):
        reached, steps = int(logic["reached"][state]), int(logic["visits"][state])
        own = [] if epsilons is None else [f"{epsilons[state]:.3g}" if steps else ""]
        rows.append([str(name), f"{reached:,}", f"{reached / max(1, episodes):.1%}", f"{steps:,}", *own])
    lines = [
        "".join(f"<{tag}>{escape(text)}</{tag}>" for text in row)
        for tag, row in zip(["th", *["td"] * len(rows)], rows, strict=False)
    ]
    table = f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"
    edges = "Each edge has its formula and reward" if "edges" in logic else "The edges are the changes that were seen"
    caption = f"Each state has the share of {counted(episodes, 'training episode')} that reached it. {edges}."
    return ReportFigure("Task logic", caption, automaton_svg(logic) + table)
