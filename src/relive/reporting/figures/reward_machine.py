"""Draws logic states in a row, with the edges that skip ahead arched above it and those that go back below."""

import textwrap
from html import escape

import numpy as np

from relive.core.types import State
from relive.reporting.formatting import number

_MOST_STATES, _MOST_EDGES = 24, 60
_WIDTH, _HEIGHT, _STRIDE, _MARGIN, _RISE = 104, 46, 206, 34, 26

Edge = tuple[int, int, str]


def automaton_svg(logic: State) -> str:
    """Empty if it would be too large to read."""
    edges, names = _edges(logic), [str(name) for name in logic["states"]]
    if len(names) > _MOST_STATES or len(edges) > _MOST_EDGES:
        return ""
    place = {state: rank for rank, state in enumerate(_order(logic, edges))}
    fails = set(logic.get("fail", ()))
    spans = [(place[source], place[target], text, target in fails) for source, target, text in edges]
    below = [span for span in spans if span[1] < span[0] or (span[3] and span[1] != span[0] + 1)]
    above = [span for span in spans if span not in below and span[1] != span[0] + 1]
    top, parts = 14 + _RISE * len(above) + _HEIGHT / 2, []

    def middle(rank: int) -> float:
        return _MARGIN + _WIDTH / 2 + rank * _STRIDE

    for source, _, text, _ in (span for span in spans if span not in above + below):
        start = middle(source) + _WIDTH / 2
        parts += [
            _arrow(f"M{start} {top}h{_STRIDE - _WIDTH - 2}"),
            _text(start + (_STRIDE - _WIDTH) / 2, top - 7, text, 17),
        ]
    for side, group in ((-1, above), (1, below)):
        for level, (source, target, text, _) in enumerate(sorted(group, key=lambda span: abs(span[1] - span[0])), 1):
            edge, env_index = top + side * _HEIGHT / 2, top + side * (_HEIGHT / 2 + _RISE * level)
            out, back = middle(source) + 20 - 4 * (level % 8), middle(target) - 24 + 7 * (level % 8)
            out, back = (middle(source) - 30, middle(source) + 30) if source == target else (out, back)
            parts.append(_arrow(f"M{out} {edge}V{env_index}H{back}V{edge + 2 * side}"))
            parts.append(
                _text((out + back) / 2 if source == target else out + np.sign(back - out) * 85, env_index - 5, text, 26)
            )
    parts.append(_arrow(f"M4 {top}H{_MARGIN - 2}") if "start" in logic else "")
    for state, rank in place.items():
        kind = "fail" if state in fails else "accept" if state in logic.get("accept", ()) else ""
        share, left = logic["reached"][state] / max(1, logic["episodes"]), middle(rank) - _WIDTH / 2
        box = f'x="{left}" y="{top - _HEIGHT / 2}" height="{_HEIGHT}"'
        parts.append(f'<rect class="reached" {box} width="{share * _WIDTH:.1f}"/>')
        parts.append(f'<rect class="state {kind}" {box} width="{_WIDTH}" rx="3"/>')
        parts += [
            _text(middle(rank), top - 3, names[state], 14, "name"),
            _text(middle(rank), top + 14, f"{share:.1%}", 9),
        ]
    width, height = middle(len(names) - 1) + _WIDTH / 2 + 8, top + _HEIGHT / 2 + _RISE * len(below) + 10
    tip = '<marker id="tip" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" orient="auto">'
    tip += '<path class="tip" d="M0 0L8 4L0 8z"/></marker>'
    return (
        f'<svg class="automaton" viewBox="0 0 {width} {height}" width="{width}" role="img">{tip}{"".join(parts)}</svg>'
    )


def _edges(logic: State) -> list[Edge]:
    """At most one between two states."""
    if "edges" not in logic:
        moves = logic["moves"]
        return [(one, other, f"{moves[one, other]:,}") for one, other in np.argwhere(moves).tolist() if one != other]
    texts: dict[tuple[int, int], list[str]] = {}
    for source, target, formula, reward in logic["edges"]:
        pay = f" / {'+' * (reward > 0)}{number(reward)}" if reward else ""
        texts.setdefault((int(source), int(target)), []).append(f"{formula}{pay}")
    return [(*ends, "; ".join(parts)) for ends, parts in texts.items()]


def _order(logic: State, edges: list[Edge]) -> list[int]:
    """Breadth first from the start, and then the final states."""
    order = [int(logic.get("start", np.argmax(logic["reached"])))]
    for state in order:
        order += [target for source, target, _ in edges if source == state and target not in order]
    order += [state for state in range(len(logic["states"])) if state not in order]
    return sorted(order, key=lambda state: (state in logic.get("fail", ()), state in logic.get("accept", ())))


def _arrow(path: str) -> str:
    return f'<path class="edge" marker-end="url(#tip)" d="{path}"/>'


def _text(x: float, y: float, text: str, most: int, kind: str = "") -> str:
    """Upward from `y`, on up to two lines. The whole of it shows when it is pointed at."""
    lines = textwrap.wrap(text, most, max_lines=1 if kind or most > 20 else 2, placeholder="…")
    spans = "".join(f'<tspan x="{x}" y="{y - 13 * up}">{escape(line)}</tspan>' for up, line in enumerate(lines[::-1]))
    return f'<text class="{kind}"><title>{escape(text)}</title>{spans}</text>'
