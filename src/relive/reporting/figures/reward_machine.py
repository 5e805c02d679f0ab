"""Lays out a reward machine. templates/reward_machine.html draws it.

The states stand in a row. Edges that skip ahead arch above it, and those that go back or fail arch below.
"""

import textwrap
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from relive.core.types import State
from relive.reporting.formatting import Rows, number

_MAX_STATES = 24
_MAX_EDGES = 60

# In pixels.
_BOX_WIDTH = 104
_BOX_HEIGHT = 46
_STRIDE = 206  # from one box to the next
_MARGIN = 34
_ARCH_SPACING = 26


class _Edge(NamedTuple):
    """An edge and its label. Its ends are states, or once placed, their positions in the row."""

    source: int
    target: int
    text: str


@dataclass(frozen=True)
class Box:
    """A state. It is filled from the left to the share of episodes that `reached` it."""

    x: float
    y: float
    kind: str  # "accept", "fail" or ""
    reached: float
    width: int = _BOX_WIDTH
    height: int = _BOX_HEIGHT


@dataclass(frozen=True)
class Label:
    """Text centred on `x`, whose last line is at `y`. All of it shows as a tooltip."""

    x: float
    y: float
    text: str
    max_characters: int = 26
    max_lines: int = 1
    kind: str = ""

    @property
    def lines(self) -> list[str]:
        """As much of the text as fits."""
        return textwrap.wrap(self.text, self.max_characters, max_lines=self.max_lines, placeholder="…")


@dataclass(frozen=True)
class Diagram:
    """The shapes of a reward machine, in pixels."""

    width: float
    height: float
    boxes: list[Box] = field(default_factory=list)
    arrows: list[str] = field(default_factory=list)  # SVG path data
    labels: list[Label] = field(default_factory=list)


class MachineDrawing(NamedTuple):
    """The diagram, unless it would be too large to read, and a table of how often each state was visited."""

    diagram: Diagram | None
    table: Rows


def machine_drawing(machine: State) -> MachineDrawing:
    """Returns the drawing for what a run with machine states saved."""
    edges = _edges(machine)
    is_readable = len(machine["states"]) <= _MAX_STATES and len(edges) <= _MAX_EDGES
    return MachineDrawing(_diagram(machine, edges) if is_readable else None, _visits(machine))


def _visits(machine: State) -> Rows:
    episodes = max(1, int(machine["episodes"]))
    epsilons = machine["epsilons"]
    rows = [["state", "episodes that reached it", "share", "steps taken in it"]]
    if epsilons is not None:
        rows[0].append("ε")
    for state, name in enumerate(machine["states"]):
        reached = int(machine["reached"][state])
        steps = int(machine["visits"][state])
        rows.append([str(name), f"{reached:,}", f"{reached / episodes:.1%}", f"{steps:,}"])
        if epsilons is not None:
            rows[-1].append(f"{epsilons[state]:.3g}" if steps else "")
    return rows


def _diagram(machine: State, edges: list[_Edge]) -> Diagram:
    positions = {state: position for position, state in enumerate(_order(machine, edges))}
    failures = set(machine.get("fail", ()))
    straight: list[_Edge] = []
    above: list[_Edge] = []
    below: list[_Edge] = []
    for edge in edges:
        placed = _Edge(positions[edge.source], positions[edge.target], edge.text)
        if placed.target == placed.source + 1:
            straight.append(placed)
        elif placed.target < placed.source or edge.target in failures:
            below.append(placed)
        else:
            above.append(placed)

    y = 14 + _ARCH_SPACING * len(above) + _BOX_HEIGHT / 2  # of the boxes' centres
    diagram = Diagram(
        width=_centre(len(positions) - 1) + _BOX_WIDTH / 2 + 8,
        height=y + _BOX_HEIGHT / 2 + _ARCH_SPACING * len(below) + 10,
    )
    gap = _STRIDE - _BOX_WIDTH
    for edge in straight:
        x = _centre(edge.source) + _BOX_WIDTH / 2
        diagram.arrows.append(f"M{x} {y}h{gap - 2}")
        diagram.labels.append(Label(x + gap / 2, y - 7, edge.text, max_characters=17, max_lines=2))
    _add_arches(diagram, above, y, direction=-1)
    _add_arches(diagram, below, y, direction=1)
    if "start" in machine:
        diagram.arrows.append(f"M4 {y}H{_MARGIN - 2}")

    for state, position in positions.items():
        kind = "fail" if state in failures else "accept" if state in machine.get("accept", ()) else ""
        reached = float(machine["reached"][state] / max(1, machine["episodes"]))
        x = _centre(position)
        diagram.boxes.append(Box(x - _BOX_WIDTH / 2, y - _BOX_HEIGHT / 2, kind=kind, reached=reached))
        diagram.labels.append(Label(x, y - 3, str(machine["states"][state]), max_characters=14, kind="name"))
        diagram.labels.append(Label(x, y + 14, f"{reached:.1%}"))
    return diagram


def _add_arches(diagram: Diagram, edges: list[_Edge], y: float, direction: int) -> None:
    """Adds edges above the row (direction -1) or below it (1), with the shortest nearest to it."""
    foot = y + direction * _BOX_HEIGHT / 2
    for level, edge in enumerate(sorted(edges, key=lambda edge: abs(edge.target - edge.source)), 1):
        top = foot + direction * _ARCH_SPACING * level
        if edge.source == edge.target:
            label_x = _centre(edge.source)
            start = label_x - 30
            end = label_x + 30
        else:  # each level is shifted a little, so that the arches' legs do not overlap
            start = _centre(edge.source) + 20 - 4 * (level % 8)
            end = _centre(edge.target) - 24 + 7 * (level % 8)
            label_x = start + (85 if end > start else -85)
        diagram.arrows.append(f"M{start} {foot}V{top}H{end}V{foot + 2 * direction}")
        diagram.labels.append(Label(label_x, top - 5, edge.text))


def _centre(position: int) -> float:
    return _MARGIN + _BOX_WIDTH / 2 + position * _STRIDE


def _edges(machine: State) -> list[_Edge]:
    """Returns at most one edge from each state to each other: the declared ones, or else those that were taken."""
    if "edges" not in machine:
        counts = machine["moves"]
        taken = [(source, target) for source, target in np.argwhere(counts).tolist() if source != target]
        return [_Edge(source, target, f"{counts[source, target]:,}") for source, target in taken]
    texts: dict[tuple[int, int], list[str]] = {}
    for source, target, formula, reward in machine["edges"]:
        sign = "+" if reward > 0 else ""
        text = f"{formula} / {sign}{number(reward)}" if reward else str(formula)
        texts.setdefault((int(source), int(target)), []).append(text)
    return [_Edge(source, target, "; ".join(parts)) for (source, target), parts in texts.items()]


def _order(machine: State, edges: list[_Edge]) -> list[int]:
    """Returns the states breadth first from the start, with the terminal ones last."""
    order = [int(machine.get("start", np.argmax(machine["reached"])))]
    for state in order:
        order += [edge.target for edge in edges if edge.source == state and edge.target not in order]
    order += [state for state in range(len(machine["states"])) if state not in order]
    return sorted(order, key=lambda state: (state in machine.get("fail", ()), state in machine.get("accept", ())))
