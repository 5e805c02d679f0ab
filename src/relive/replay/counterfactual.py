"""Counterfactual experience (Toro Icarte et al., 2022): each step is also learned as if the task had been elsewhere.

An automaton's wrapper puts in each step's info what that step would have done from every one of its states.
"""

import numpy as np

from relive.core.jit import kernel
from relive.core.types import LOGIC_STATE, TASK_ENDS, TASK_NEXT, TASK_REWARDS, Array, Batch, Field
from relive.replay.buffer import ReplayBuffer
from relive.replay.info_store import column_name
from relive.replay.kernels import NStepSpec
from relive.replay.rng import random_below


def _states(fields: tuple[Field, ...]) -> int:
    return next(field.counts[0] for field in fields if field.name == LOGIC_STATE)


def outcomes_field(fields: tuple[Field, ...]) -> Field:
    """As large as what each row keeps of its info for this."""
    return Field("outcomes", (), (3, _states(fields) + 1), "float64")


class Counterfactuals:
    def __init__(self, buffer: ReplayBuffer) -> None:
        self._buffer = buffer
        states = _states(buffer.fields)
        self._names = [column_name(key, np.zeros(states)) for key in (TASK_NEXT, TASK_REWARDS, TASK_ENDS)]

    def relabel(self, slots: Array, generator: Array, n_step_spec: NStepSpec, batch: Batch, first: int) -> Array:
        """Does again what `fold_windows` did. Returns the rows that changed, their states, and the states after them.

        Such a return is one step long, as the actions that followed served the real state. The rows before `first`
        stay real.
        """
        buffer, columns = self._buffer, self._buffer.infos.columns
        if self._names[0] not in columns:  # so far there are only logged steps
            return np.zeros((3, 0), np.int64)
        nexts, rewards, ends = (columns[name] for name in self._names)
        real = buffer.observation[LOGIC_STATE]
        changed: Array = _relabel(
            generator,
            slots,
            real,
            nexts,
            rewards,
            ends,
            float(n_step_spec.gamma),
            n_step_spec.clip,
            batch.reward,
            batch.discount,
            first,
        )
        return changed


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
    changed, count, states = np.empty((3, slots.shape[1]), np.int64), 0, nexts.shape[1] - 1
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
