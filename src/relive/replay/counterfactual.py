"""Counterfactual experience (Toro Icarte et al., 2022): each step is also learned as if the task had been elsewhere.

An automaton's wrapper puts in each step's info what that step would have done from every one of its states.
"""

import numpy as np

from relive.core.jit import kernel
from relive.core.types import LOGIC_STATE, TASK_ENDS, TASK_NEXT, TASK_REWARDS, Array, Field
from relive.replay.buffer import ReplayBuffer
from relive.replay.info_store import column_name
from relive.replay.n_step import NStepReader
from relive.replay.rng import random_below
from relive.replay.transforms import Transform


def _states(fields: tuple[Field, ...]) -> int:
    return next(field.counts[0] for field in fields if field.name == LOGIC_STATE)


def outcomes_field(fields: tuple[Field, ...]) -> Field:
    """Returns a field as large as the info that each row keeps for this, for sizing the buffer."""
    return Field("outcomes", (), (3, _states(fields) + 1), "float64")


class Counterfactuals(Transform):
    """Relabels transitions with other states of the reward machine. The first `real_rows` of a batch stay real."""

    def __init__(self, buffer: ReplayBuffer, real_rows: int = 0) -> None:
        self._buffer = buffer
        self._real_rows = real_rows
        states = _states(buffer.fields)
        self._names = [column_name(key, np.zeros(states)) for key in (TASK_NEXT, TASK_REWARDS, TASK_ENDS)]
        self._changed: Array = np.zeros((3, 0), np.int64)  # of the batch in hand: rows, their states, and the next

    def relabel(self, reader: NStepReader, generator: Array) -> None:
        """Draws a machine state for each row. Its return is one step long, as later actions served the real state."""
        columns = self._buffer.infos.columns
        if self._names[0] not in columns:  # so far there is only offline data
            return
        nexts, rewards, ends = (columns[name] for name in self._names)
        self._changed = _relabel(
            generator,
            reader.indices,
            self._buffer.observation[LOGIC_STATE],
            nexts,
            rewards,
            ends,
            float(reader.spec.gamma),
            reader.spec.clip,
            reader.batch.reward,
            reader.batch.discount,
            self._real_rows,
        )

    def apply(self, reader: NStepReader, generator: Array) -> None:
        rows, state, next_state = self._changed
        for side in (reader.batch.observation, reader.batch.next_observation):
            side[LOGIC_STATE][rows] = state[:, None] if reader.obs_spec.history > 1 else state
        reader.obs_spec.latest(reader.batch.next_observation)[LOGIC_STATE][rows] = next_state


@kernel
def _relabel(
    generator: Array,
    slots: Array,
    real: Array,
    nexts: Array,
    rewards: Array,
    ends: Array,
    gamma: float,
    clip: float,
    reward: Array,
    discount: Array,
    first: int,
) -> Array:
    changed = np.empty((3, slots.shape[1]), np.int64)
    count = 0
    states = nexts.shape[1] - 1
    for i in range(first, slots.shape[1]):
        step = slots[2, i]
        if not nexts[step, states]:  # the row has no such info
            continue
        state = random_below(generator, states)
        while nexts[step, state] < 0:  # no step is taken from a final state
            state = random_below(generator, states)
        if state != real[slots[0, i]]:
            slots[1, i], reward[i] = step, min(max(rewards[step, state], -clip), clip)
            discount[i] = 0.0 if ends[step, state] else gamma
            changed[0, count], changed[1, count], changed[2, count] = i, state, int(nexts[step, state])
            count += 1
    return changed[:, :count]
