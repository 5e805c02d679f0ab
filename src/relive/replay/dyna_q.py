"""Dyna-Q's batches: the real steps whose n-step returns have just become whole, and then planning steps.

Dyna-Q's model is the replay itself. A planning step takes any state and action that has been tried, all alike, and one
of the outcomes that they had. So it is right where the environment is stochastic, and needs nothing more to be saved.
"""

import bisect
import heapq
from collections.abc import Callable

import numpy as np

from relive.core.jit import kernel
from relive.core.observation_spec import ObservationSpec
from relive.core.schedules import Counters
from relive.core.types import TERMINATED, TRUNCATED, Array, Arrays
from relive.replay.buffer import ReplayBuffer
from relive.replay.frame_stack import FrameStacker
from relive.replay.kernels import NO_ROW, has_history
from relive.replay.rng import random_fraction
from relive.replay.selectors import Selector


class DynaQSelector(Selector):
    """Dyna-Q (Sutton, 1990). `states_of` returns the table's state for each of a batch of observations."""

    gives_weights = True

    def __init__(
        self, buffer: ReplayBuffer, obs_spec: ObservationSpec, n_step: int, states_of: Callable[[Arrays], Array]
    ) -> None:
        super().__init__(buffer, obs_spec.history)
        self._obs_spec = obs_spec
        self._n_step = n_step
        self._states_of = states_of
        self._stacker = FrameStacker(buffer, obs_spec, 1)
        self._waiting = 0  # how many real steps have yet to be learned from
        self._read = 0  # the id of the first row that has not been looked at
        self._starts: dict[int, list[int]] = {}  # the ids of the rows that each pair was tried from, in rising order
        self._pairs: list[int] = []  # in order, so that it is the same however it was built
        self._by_age = list[tuple[int, int, int]]()  # a heap of the oldest row that each needs, its start and its pair

    def begin_updates(self, counters: Counters, due: int) -> None:
        self._waiting = due

    def select(self, generator: Array, starts: Array, ids: Array, weights: Array) -> bool:
        """Fills `starts` with slots. A place that is not needed gets a weight of 0."""
        buffer = self.buffer
        n_step = self._n_step
        self._waiting = max(0, self._waiting - 1)
        links = (buffer.previous_ids, buffer.next_ids, buffer.flags)
        if not _whole_returns(buffer.oldest, buffer.end, *links, self.history, self._waiting, starts, weights, n_step):
            return False
        if len(starts) > n_step:
            self._catch_up()
            chosen = []
            for first, second in _uniform_pairs(generator, len(starts) - n_step).tolist() if self._pairs else ():
                outcomes = self._starts[self._pairs[int(first * len(self._pairs))]]
                chosen.append(outcomes[int(second * len(outcomes))] % buffer.capacity)
            if chosen:
                starts[n_step:] = chosen
                weights[n_step:] = 1
        return True

    def _catch_up(self) -> None:
        buffer = self.buffer
        history = self._obs_spec.history
        for row in range(max(self._read, buffer.oldest), buffer.end):
            start = needed = int(buffer.previous_ids[row % buffer.capacity])
            slot = start % buffer.capacity
            is_held = start >= buffer.oldest and buffer.next_ids[slot] == row
            if is_held and has_history(slot, history, buffer.oldest, buffer.previous_ids):
                for _ in range(history - 1):
                    needed = (
                        needed if (before := int(buffer.previous_ids[needed % buffer.capacity])) == NO_ROW else before
                    )
                state = self._states_of(self._stacker.read(np.array([slot])))[0]
                self._add(needed, start, int(state * self._obs_spec.actions + buffer.action[row % buffer.capacity]))
        self._read = buffer.end
        while self._by_age and self._by_age[0][0] < buffer.oldest:
            _, start, pair = heapq.heappop(self._by_age)
            self._starts[pair].remove(start)
            if not self._starts[pair]:
                del self._starts[pair], self._pairs[bisect.bisect_left(self._pairs, pair)]

    def _add(self, needed: int, start: int, pair: int) -> None:
        if pair not in self._starts:
            self._starts[pair] = []
            bisect.insort(self._pairs, pair)
        bisect.insort(self._starts[pair], start)
        heapq.heappush(self._by_age, (needed, start, pair))


@kernel
def _uniform_pairs(generator: Array, count: int) -> Array:
    draws = np.empty((count, 2))
    for i in range(count):
        draws[i, 0], draws[i, 1] = random_fraction(generator), random_fraction(generator)
    return draws


@kernel
def _whole_returns(
    oldest: int,
    end: int,
    previous_ids: Array,
    next_ids: Array,
    flags: Array,
    history: int,
    behind: int,
    starts: Array,
    weight: Array,
    n_step: int,
) -> bool:
    """Fills `starts` for the latest step but `behind`: the row n steps before, and at an episode's end all since."""
    capacity = len(previous_ids)
    latest = NO_ROW
    for row in range(end - 1, oldest - 1, -1):
        start = previous_ids[row % capacity]
        if start >= oldest and next_ids[start % capacity] == row:
            latest = row
            behind = behind - 1
            if behind < 0:
                break
    if latest == NO_ROW:
        return False
    starts[:] = previous_ids[latest % capacity] % capacity
    weight[:] = 0
    is_over = flags[latest % capacity] & (TERMINATED | TRUNCATED) > 0
    for back in range(n_step):
        start = previous_ids[latest % capacity]
        if start < oldest or next_ids[start % capacity] != latest:
            break
        if (is_over or back == n_step - 1) and has_history(start % capacity, history, oldest, previous_ids):
            starts[back] = start % capacity
            weight[back] = 1
        latest = start
    return True
