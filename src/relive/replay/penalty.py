"""Takes a penalty for costs off rewards when they are sampled, so that all experience follows a new multiplier."""

import dataclasses

import numpy as np

from relive.core.jit import kernel
from relive.core.types import COSTS, Array, Steps
from relive.replay.kernels import NO_ROW
from relive.replay.n_step import NStepReader
from relive.replay.transforms import Transform


class Penalty(Transform):
    """Turns each step's reward into the Lagrangian's: reward - weights · costs."""

    def __init__(self, limits: int) -> None:
        self.weights = np.zeros(limits)

    def on_add(self, steps: Steps) -> Steps:
        penalties = (steps.extras[COSTS] * self.weights).sum(1)
        return dataclasses.replace(steps, reward=(steps.reward - penalties).astype(np.float32))

    def apply(self, reader: NStepReader, generator: Array) -> None:
        buffer, spec = reader.buffer, reader.spec
        links = (reader.starts, reader.ends, buffer.next_ids)
        _subtract(*links, buffer.extras[COSTS], self.weights, float(spec.gamma), spec.n_step, reader.batch.reward)


@kernel
def _subtract(
    starts: Array, ends: Array, next_ids: Array, costs: Array, weights: Array, gamma: float, n_step: int, reward: Array
) -> None:
    """Subtracts the discounted penalty of each step of each n-step return."""
    for i in range(len(starts)):
        slot = starts[i]
        discount = 1.0
        for _ in range(n_step):
            if slot == ends[i] or next_ids[slot] == NO_ROW:
                break
            slot = next_ids[slot] % len(next_ids)
            for limit in range(len(weights)):
                reward[i] -= discount * weights[limit] * costs[slot, limit]
            discount *= gamma
