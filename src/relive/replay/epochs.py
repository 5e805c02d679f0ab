"""Minibatch epochs over the latest rollout, and its generalised advantage estimates (GAE)."""

from collections.abc import Callable, Iterator

import numpy as np

from relive.core.calls import Stage, bind, take
from relive.core.jit import kernel
from relive.core.schedules import Counters
from relive.core.types import Array, Arrays, Batch, State
from relive.replay.buffer import ReplayBuffer
from relive.replay.kernels import latest_starts
from relive.replay.n_step import NStepReader
from relive.replay.rng import random_below
from relive.replay.selectors import Selector
from relive.replay.transforms import Transform


class EpochSelector(Selector):
    """Goes through the latest `rollout_steps` transitions in shuffled minibatches, for `updates` updates in all.

    With `sequence_steps` it shuffles strips of that many rows, as sequences.py lays them out.
    """

    state_key = "epochs"

    def __init__(
        self, buffer: ReplayBuffer, history: int, *, rollout_steps: int, updates: int, sequence_steps: int = 0
    ) -> None:
        super().__init__(buffer, history)
        self.gives_weights = sequence_steps > 0
        self.on_rollout: Callable[[], None] = lambda: None  # called for each new rollout, before its first minibatch
        self.rollout = np.zeros(0, np.int64)  # the buffer's index of each of its transitions, newest first
        self._rollout_steps = rollout_steps
        self._updates = updates
        self._sequence_steps = sequence_steps
        self._strips = np.zeros((0, 2, 1), np.int64)  # each one's indices, and whether they start transitions
        self._order = np.zeros(0, np.int64)  # the strips that this epoch has left
        self._done = 0  # of this rollout's updates
        self._is_one_pass = False
        # The reserved minibatches' indices and weights, end to end, and how many of those have been selected.
        self._reserved = np.zeros((2, 0), np.int64)
        self._cursor = np.zeros(1, np.int64)

    def is_mid_rollout(self, counters: Counters) -> bool:
        return counters.updates % self._updates > 0

    def begin_updates(self, counters: Counters, due: int) -> None:
        self._done = counters.updates % self._updates

    def one_pass(self, batch_size: int) -> Iterator[None]:
        """Yields once for each batch that it takes to cover the rollout. Meanwhile it selects those."""
        self._order = np.arange(len(self._strips))
        self._is_one_pass = True
        for _ in range(0, self._strips[:, 0].size, batch_size):
            yield
        self._is_one_pass = False
        self._order = self._order[:0]

    def reserve(self, generator: Array, size: int, count: int) -> int:
        """Reserves what is left of an epoch."""
        if not self._is_one_pass and self._done % self._updates == 0:
            self._take_rollout()
            self.on_rollout()
        strips = size // self._strips.shape[2]
        while len(self._order) < strips:
            self._order = np.concatenate([self._order, _permutation(generator, len(self._strips))])
        most = min(len(self._order) // strips, self._reserved.shape[1] // size)
        count = min(count, most, self._updates - self._done % self._updates)
        chosen, self._order = self._order[: count * strips], self._order[count * strips :]
        self._reserved[:, : count * size] = self._strips[chosen].transpose(1, 0, 2).reshape(2, -1)
        self._cursor[0] = 0
        self._done += 0 if self._is_one_pass else count
        return count

    def selecting(self, generator: Array, starts: Array, ids: Array, weights: Array) -> Stage:
        if not self._reserved.size:
            self._reserved = np.zeros((2, max(self._rollout_steps, len(starts))), np.int64)
        return bind(_next_minibatch, self._reserved, self._cursor, starts, weights)

    def _take_rollout(self) -> None:
        buffer = self.buffer
        starts = np.zeros(min(self._rollout_steps, buffer.transitions), np.int64)
        if not latest_starts(buffer.span, buffer.previous_ids, buffer.next_ids, self.history, starts):
            raise self.nothing_to_choose()
        self.rollout = starts
        if self._sequence_steps:
            self._strips = _as_strips(starts, buffer.next_ids, self._sequence_steps)
        else:
            self._strips = np.stack([starts, np.ones_like(starts)], 1)[:, :, None]

    def state_dict(self) -> State:
        return {"strips": self._strips, "order": self._order}

    def load_state_dict(self, state: State) -> None:
        self._strips = state["strips"].copy()
        self._order = state["order"].copy()


class RolloutTargets(Transform):
    """Adds each transition's `advantage`, `normalized_advantage`, `return` and `old_log_prob` to the batch's extras."""

    state_key = "rollout_targets"
    _NAMES = ("advantage", "normalized_advantage", "return", "old_log_prob")

    def __init__(self, reader: NStepReader, gae_lambda: float) -> None:
        self._reader = reader
        self._gae_lambda = gae_lambda
        self._table = np.zeros((len(self._NAMES), reader.buffer.capacity), np.float32)  # by the buffer's index
        self._discounts = np.zeros(reader.buffer.capacity, np.float32)
        self._extras = np.zeros((len(self._NAMES), len(reader.starts)), np.float32)
        reader.batch.extras.update(zip(self._NAMES, self._extras, strict=True))

    def clear(self) -> None:
        """Starts a new rollout."""
        self._table[:] = 0

    def note(self, outputs: Arrays, batch: Batch) -> None:
        """Keeps the `td_error`, `value` and `log_prob` of the batch that was just read."""
        rows = slice(None) if batch.weight is None else batch.weight > 0
        starts = self._reader.starts[rows]
        advantages, _, returns, log_probs = self._table
        advantages[starts] = outputs["td_error"][rows]
        returns[starts] = outputs["value"][rows]
        log_probs[starts] = outputs["log_prob"][rows]
        self._discounts[starts] = batch.discount[rows]

    def finish(self, rollout: Array) -> None:
        """Turns the TD errors of a rollout, whose transitions are given newest first, into advantages and returns."""
        advantages, normalized, returns, _ = self._table
        rollout = rollout[np.sort(np.unique(rollout, return_index=True)[1])]
        _accumulate(rollout, self._reader.buffer.next_ids, self._discounts, self._gae_lambda, advantages)
        own = advantages[rollout]
        returns[rollout] += own
        normalized[rollout] = (own - own.mean()) / (own.std() + 1e-8)

    def applying(self, reader: NStepReader, generator: Array) -> list[Stage]:
        return [take(row, reader.starts, out) for row, out in zip(self._table, self._extras, strict=True)]

    def state_dict(self) -> State:
        return {"table": self._table}

    def load_state_dict(self, state: State) -> None:
        self._table[:] = state["table"]


@kernel
def _next_minibatch(reserved: Array, cursor: Array, starts: Array, weights: Array) -> None:
    for i in range(len(starts)):
        starts[i], weights[i] = reserved[0, cursor[0] + i], reserved[1, cursor[0] + i]
    cursor[0] += len(starts)


@kernel
def _accumulate(starts: Array, next_ids: Array, discounts: Array, gae_lambda: float, advantages: Array) -> None:
    """GAE, in place. A row that starts no transition of the rollout holds 0, so nothing crosses an episode's end."""
    for start in starts:
        advantages[start] += gae_lambda * discounts[start] * advantages[next_ids[start] % len(next_ids)]


@kernel
def _permutation(generator: Array, count: int) -> Array:
    order = np.arange(count)
    for i in range(count - 1, 0, -1):
        other = random_below(generator, i + 1)
        order[i], order[other] = order[other], order[i]
    return order


@kernel
def _as_strips(starts: Array, next_ids: Array, steps: int) -> Array:
    """Returns [strips, 2, steps]: the rollout's pieces end to end, and 1 for each row that starts a transition."""
    capacity = len(next_ids)
    is_left = np.zeros(capacity, np.bool_)
    is_left[starts] = True
    rows = np.zeros((2, 3 * len(starts) + steps), np.int64)
    count = 0
    for slot in starts[::-1]:
        while is_left[slot]:
            rows[0, count] = slot
            count += 1
            if count % steps == 0:  # it ends this strip's last transition, and starts the next strip's first
                continue
            rows[1, count - 1] = 1
            is_left[slot] = False
            slot = next_ids[slot] % capacity
            if not is_left[slot]:
                rows[0, count] = slot
                count += 1
    strips = -(-count // steps)
    rows[0, count:] = rows[0, count - 1]
    return rows[:, : strips * steps].copy().reshape(2, strips, steps).transpose(1, 0, 2).copy()
