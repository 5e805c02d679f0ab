"""Proportional prioritised replay (Schaul et al., 2016), on a sum tree.

A node has eight children, which share a cache line, so a larger replay is hardly slower. A node is always summed
afresh from its children, so rounding never builds up and the leaves alone are the whole state.
"""

from typing import Any

import numpy as np

from relive.core.calls import Stage, bind
from relive.core.jit import kernel
from relive.core.schedules import Counters, Schedule
from relive.core.types import Array, State, Steps
from relive.replay.buffer import ReplayBuffer
from relive.replay.kernels import NO_ROW, OLDEST, has_history
from relive.replay.rng import random_fraction
from relive.replay.selectors import Selector

_FAN = 8


class PrioritizedSelector(Selector):
    """Draws rows in proportion to their priorities to the power `alpha`, with importance weights to the power `beta`.

    A row's leaf holds that power once the row has a successor, and 0 until then.
    """

    gives_weights = needs_priorities = True
    state_key = "priorities"

    def __init__(
        self, buffer: ReplayBuffer, history: int = 1, *, alpha: float, floor: float, betas: Schedule | None = None
    ) -> None:
        super().__init__(buffer, history)
        self._alpha = float(alpha)
        self._floor = float(floor)
        self._betas = betas or Schedule.constant(1.0)
        self.beta = np.ones(1)
        widths = [-(-buffer.capacity // _FAN) * _FAN]
        while widths[-1] > _FAN:
            widths.append(-(-widths[-1] // _FAN**2) * _FAN)
        self._levels = np.cumsum([0, *widths])  # where each starts, from the leaves up; the root comes last
        memory = np.zeros(self._levels[-1] + 1 + _FAN)
        self._tree = memory[-memory.ctypes.data // 8 % _FAN :][: self._levels[-1] + 1]
        self.leaves = self._tree[: buffer.capacity]
        self._highest = np.ones(1)  # the largest leaf so far

    def on_add(self, steps: Steps) -> Steps:
        """Gives the highest priority so far to each row that a new one has made a transition."""
        buffer = self.buffer
        rows = (max(buffer.end - len(steps.flags), buffer.oldest), buffer.oldest, buffer.end)
        _admit(self._tree, self._levels, *rows, buffer.previous_ids, buffer.next_ids, self._highest[0])
        return steps

    def begin_updates(self, counters: Counters, due: int) -> None:
        self.beta[0] = self._betas(counters)

    def selecting(self, generator: Array, starts: Array, ids: Array, weights: Array) -> Stage:
        """Stratified sampling: one row from each equal share of the total priority."""
        held = (self._tree, self._levels, generator, self.buffer.span, self.buffer.previous_ids, self.history)
        return bind(_draw, *held, self.beta, starts, ids, weights, failure=self.nothing_to_choose)

    def reprioritizing(self, ids: Array, errors: Array) -> Stage:
        return bind(_update, *self._updating(ids, errors))

    def update_priorities(self, ids: Array, errors: Array) -> None:
        """Sets priorities from TD errors. A row that has been overwritten since it was drawn is left alone."""
        _update(*self._updating(ids, errors))

    def _updating(self, ids: Array, errors: Array) -> tuple[Any, ...]:
        held = (self.buffer.span, self.buffer.capacity)
        return self._tree, self._levels, *held, ids, errors, self._alpha, self._floor, self._highest

    def diagnostics(self, counters: Counters) -> dict[str, float]:
        return {"priority_beta": self._betas(counters)}

    def state_dict(self) -> State:
        return {"leaves": self.leaves[: self.buffer.end], "highest": float(self._highest[0])}

    def load_state_dict(self, state: State) -> None:
        self._highest[0] = state["highest"]
        self._rebuild(state["leaves"])

    def on_refill(self) -> None:
        """Gives all the buffer's transitions the highest priority so far."""
        self._rebuild(np.broadcast_to(self._highest, self.buffer.capacity))

    def _rebuild(self, leaves: Array) -> None:
        buffer = self.buffer
        slots = np.arange(buffer.oldest, buffer.end) % buffer.capacity
        slots = slots[buffer.next_ids[slots] != NO_ROW]
        self._tree[:] = 0
        self.leaves[slots] = leaves[slots]
        _sum_all(self._tree, self._levels)


@kernel
def _family_sum(tree: Array, first: int) -> float:
    total = 0.0
    for child in range(first, first + _FAN):
        total += tree[child]
    return total


@kernel
def _sum_all(tree: Array, levels: Array) -> None:
    for level in range(len(levels) - 1):
        for node in range((levels[level + 1] - levels[level]) // _FAN):
            tree[levels[level + 1] + node] = _family_sum(tree, levels[level] + node * _FAN)


@kernel
def _set(tree: Array, levels: Array, slot: int, value: float) -> None:
    tree[slot], node = value, slot
    for level in range(len(levels) - 1):
        node //= _FAN
        tree[levels[level + 1] + node] = _family_sum(tree, levels[level] + node * _FAN)


@kernel
def find_leaf(tree: Array, levels: Array, mass: float) -> int:
    """Returns the leaf in which the running sum passes `mass`, or the last that is not 0 if rounding runs past."""
    node = 0
    within = mass
    for level in range(len(levels) - 2, -1, -1):
        first = node * _FAN
        for child in range(first, first + _FAN):
            share = tree[levels[level] + child]
            if share > 0:
                node = child
                within = mass
                if mass < share:
                    break
                mass -= share
        mass = within
    return node


@kernel
def _admit(
    tree: Array, levels: Array, first: int, oldest: int, end: int, previous_ids: Array, next_ids: Array, highest: float
) -> None:
    capacity = len(previous_ids)
    for row in range(first, end):
        _set(tree, levels, row % capacity, 0.0)
        before = previous_ids[row % capacity]
        if before >= oldest and next_ids[before % capacity] == row:
            _set(tree, levels, before % capacity, highest)


@kernel
def _draw(
    tree: Array,
    levels: Array,
    generator: Array,
    span: Array,
    previous_ids: Array,
    history: int,
    beta: Array,
    slots: Array,
    ids: Array,
    weights: Array,
) -> bool:
    oldest = span[OLDEST]
    filled = 0
    count = len(slots)
    least = np.inf
    while filled < count:
        if tree[-1] == 0:
            return False
        slot = find_leaf(tree, levels, (filled + random_fraction(generator)) / count * tree[-1])
        slots[filled] = slot
        filled += 1
        if not has_history(slot, history, oldest, previous_ids):  # it never will again, and the shares have moved
            _set(tree, levels, slot, 0.0)
            filled = 0
    for slot in slots:
        least = min(least, tree[slot])
    for i in range(count):
        ids[i] = oldest + (slots[i] - oldest) % len(previous_ids)
        weights[i] = (least / tree[slots[i]]) ** beta[0]
    return True


@kernel
def _update(
    tree: Array,
    levels: Array,
    span: Array,
    capacity: int,
    ids: Array,
    errors: Array,
    alpha: float,
    floor: float,
    highest: Array,
) -> None:
    for i in range(len(ids)):
        if ids[i] >= span[OLDEST] and tree[ids[i] % capacity] > 0:
            leaf = (abs(errors[i]) + floor) ** alpha
            highest[0] = max(highest[0], leaf)
            _set(tree, levels, ids[i] % capacity, leaf)
