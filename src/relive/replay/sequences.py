"""Sequences of steps, for a recurrent memory.

A batch is strips of `steps` rows, each filled with pieces of episodes, end to end, so short episodes waste no room.
A piece that starts within its episode goes on from the memory that was stored there (Kapturowski et al., 2019).
Every row is a transition, but for a piece's last, which only ends others and has a weight of 0.
"""

import functools

import numpy as np

from relive.core.calls import Stage, bind, sequence
from relive.core.jit import kernel
from relive.core.observation_spec import HEADS, MASK, MEMORY, ROWS, ObservationSpec
from relive.core.schedules import Counters
from relive.core.types import Array, Arrays
from relive.replay.buffer import ReplayBuffer
from relive.replay.frame_stack import FrameStacker
from relive.replay.kernels import NO_ROW, OLDEST, has_history
from relive.replay.n_step import NStepReader, NStepSpec
from relive.replay.part import SamplerPart
from relive.replay.rng import random_below
from relive.replay.selectors import Selector

_ANCHORS = 128


class SequenceSelector(Selector):
    """Fills strips with the pieces around rows that another selector chooses."""

    gives_weights = True

    def __init__(self, anchors: Selector, steps: int) -> None:
        super().__init__(anchors.buffer, anchors.history)
        self.needs_priorities = anchors.needs_priorities
        self._selector = anchors
        self._steps = steps
        self._anchors, self._anchor_ids = np.zeros((2, _ANCHORS), np.int64)
        self._anchor_weights = np.ones(_ANCHORS, np.float32)

    @property
    def parts(self) -> list[SamplerPart]:
        return self._selector.parts

    def begin_updates(self, counters: Counters, due: int) -> None:
        self._selector.begin_updates(counters, due)

    def selecting(self, generator: Array, starts: Array, ids: Array, weights: Array) -> Stage:
        choose = self._selector.selecting(generator, self._anchors, self._anchor_ids, self._anchor_weights)
        links = (self.buffer.span, self.buffer.previous_ids, self.buffer.next_ids)
        anchors = (generator, self._anchors, self._anchor_weights)
        return sequence([choose, bind(_fill_strips, *anchors, *links, self.history, self._steps, starts, ids, weights)])

    def reprioritizing(self, ids: Array, errors: Array) -> Stage:
        return self._selector.reprioritizing(ids, errors)


class SequenceReader(NStepReader):
    """Reads `starts` as strips. A row continues the one before it if it follows that one in its episode.

    The next observation is the same rows, with ROWS to say which ends each transition. No return runs past its piece.
    """

    def __init__(self, buffer: ReplayBuffer, size: int, spec: NStepSpec, obs_spec: ObservationSpec, steps: int) -> None:
        self._heads = np.zeros((size // steps, steps), np.int64)
        self._rows = np.arange(size)
        super().__init__(buffer, size, spec, obs_spec)

    def _observations(self, size: int) -> tuple[Arrays, Arrays]:
        self.stacker = FrameStacker(self.buffer, self.obs_spec, size)
        observation = self.stacker.seen | {HEADS: self._heads}
        own = {ROWS: self._rows.copy()} | ({MASK: observation[MASK].copy()} if self.obs_spec.masked else {})
        return observation, observation | own

    def reading_returns(self) -> Stage:
        def find_pieces() -> None:
            _find_pieces(self.starts, self.buffer.next_ids, self.spec.n_step, self._heads, self._steps[0])

        next_rows = functools.partial(np.add, self._rows, self._steps[1], self.batch.next_observation[ROWS])
        return sequence([find_pieces, super().reading_returns(), next_rows])

    def reading_observations(self) -> Stage:
        return self._read_observations

    def _read_observations(self) -> None:
        batch = self.batch
        self.stacker.read(self.starts)
        is_continued = (self._heads != np.arange(self._heads.shape[1])).ravel()
        batch.observation[MEMORY][is_continued, : self.obs_spec.memory_size] = 0
        if self.obs_spec.masked:
            batch.next_observation[MASK][:] = batch.observation[MASK][batch.next_observation[ROWS]]
            # A last row has another row's action. If that is illegal, its loss is vast before its weight of 0.
            batch.observation[MASK][self._steps[0] == 0] = True


@kernel
def _fill_strips(
    generator: Array,
    anchors: Array,
    anchor_weights: Array,
    span: Array,
    previous_ids: Array,
    next_ids: Array,
    history: int,
    steps: int,
    slots: Array,
    ids: Array,
    weights: Array,
) -> None:
    """A piece starts at its episode's start if that is within a strip's length, and else at a random row before."""
    capacity, oldest = len(next_ids), span[OLDEST]
    row = 0
    while row < len(slots):
        anchor = random_below(generator, len(anchors))
        slot = start = anchors[anchor]
        lead = random_below(generator, steps - 1)
        for back in range(steps - 1):
            before = previous_ids[slot] % capacity
            is_held = previous_ids[slot] >= oldest and next_ids[before] != NO_ROW
            if not (is_held and has_history(before, history, oldest, previous_ids)):
                start = slot
                break
            slot = before
            if back < lead:
                start = slot
        slot = start
        while True:
            is_last = next_ids[slot] == NO_ROW or (row + 1) % steps == 0
            slots[row] = slot
            ids[row] = NO_ROW if is_last else oldest + (slot - oldest) % capacity
            weights[row] = 0.0 if is_last else anchor_weights[anchor]
            row += 1
            if is_last:
                break
            slot = next_ids[slot] % capacity


@kernel
def _find_pieces(slots: Array, next_ids: Array, n_step: int, heads: Array, most_steps: Array) -> None:
    """Fills `heads` with each row's first column, and `most_steps` with how many rows its return may take."""
    steps = heads.shape[1]
    for row in range(len(slots)):
        strip, column = divmod(row, steps)
        after = next_ids[slots[row - 1]]
        is_continued = column > 0 and after != NO_ROW and after % len(next_ids) == slots[row]
        heads[strip, column] = heads[strip, column - 1] if is_continued else column
    for row in range(len(slots) - 1, -1, -1):
        strip, column = divmod(row, steps)
        goes_on = column + 1 < steps and heads[strip, column + 1] == heads[strip, column]
        most_steps[row] = min(n_step, most_steps[row + 1] + 1) if goes_on else 0
