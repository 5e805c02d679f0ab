"""A count-based novelty bonus (Tang et al., 2017). It is added when a transition is sampled, so it never goes stale."""

from collections.abc import Callable

import numpy as np

from relive.core.calls import Stage, bind
from relive.core.jit import kernel
from relive.core.observation_spec import MASK
from relive.core.types import Array, State
from relive.replay.buffer import ReplayBuffer
from relive.replay.n_step import NStepReader
from relive.replay.transforms import Transform

_CELLS = 2**16 - 15  # a prime
_CELL_WIDTH = 0.5  # in standard deviations of the first observations


class NoveltyBonus(Transform):
    """Hashes each observation to a cell of a grid, and adds `size()` / sqrt(the cell's visits) to its reward."""

    state_key = "novelty"

    def __init__(self, buffer: ReplayBuffer, size: Callable[[], float]) -> None:
        self._buffer = buffer
        self._size = size
        self._bonus = np.zeros(1)  # its size, for the next batches
        self._visits = np.zeros(_CELLS, np.int32)
        self._cells = np.zeros(buffer.capacity, np.int32)  # by the buffer's index
        self._widths = np.zeros(0)
        self._counted = self._hashed = 0  # the ids below these have been

    def before_batches(self) -> None:
        self._bonus[0] = size = self._size()
        if size and (first := max(self._hashed, self._buffer.oldest)) < self._buffer.end:
            self._catch_up(first)

    def relabeling(self, reader: NStepReader, generator: Array) -> list[Stage]:
        links = (reader.starts, reader.ends, self._buffer.next_ids)
        return [bind(_add_bonuses, *links, self._cells, self._visits, reader.gamma, self._bonus, reader.batch.reward)]

    def _catch_up(self, first: int) -> None:
        buffer = self._buffer
        slots = np.arange(first, buffer.end) % buffer.capacity
        columns = [
            one.take(slots, 0).reshape(len(slots), -1) for name, one in buffer.observation.items() if name != MASK
        ]
        values = np.concatenate(columns, 1, dtype=float)
        if not len(self._widths):
            self._widths = _CELL_WIDTH * np.where(values.std(0) > 0, values.std(0), 1)
        _visit(values / self._widths, slots, max(0, self._counted - first), self._cells, self._visits)
        self._counted = self._hashed = buffer.end

    def state_dict(self) -> State:
        return {"visits": self._visits, "widths": self._widths, "counted": self._counted}

    def load_state_dict(self, state: State) -> None:
        self._visits[:] = state["visits"]
        self._widths = state["widths"].copy()
        self._counted = state["counted"]
        self._hashed = 0


@kernel
def _visit(places: Array, slots: Array, first_new: int, cells: Array, visits: Array) -> None:
    for row in range(len(slots)):
        cell = 0
        for place in places[row]:
            cell = (cell * 40503 + int(np.floor(place) % len(visits))) % len(visits)
        cells[slots[row]] = cell
        visits[cell] += row >= first_new


@kernel
def _add_bonuses(
    starts: Array, ends: Array, next_ids: Array, cells: Array, visits: Array, gamma: Array, size: Array, reward: Array
) -> None:
    """Adds the discounted bonus of each step of each n-step return."""
    for i in range(len(starts) if size[0] else 0):
        slot = starts[i]
        weight = size[0]
        while slot != ends[i]:
            slot = next_ids[slot] % len(next_ids)
            reward[i] += weight / np.sqrt(visits[cells[slot]])
            weight *= gamma[0]
