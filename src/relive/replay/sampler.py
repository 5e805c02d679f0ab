"""Draws batches of n-step transitions from a ring."""

import math
from dataclasses import dataclass

import numpy as np

from relive.experience import Array, Batch
from relive.replay.links import draw_starts, fold_windows
from relive.replay.ring import Ring


@dataclass(frozen=True)
class Window:
    """How the steps after a sampled row are folded into one reward and discount."""

    gamma: float
    n_step: int = 1
    stop_before_explored: bool = False
    reward_clip: float | None = None


def new_generator(seed: int | None) -> Array:
    """The state of a sampler's random draws."""
    return np.random.SeedSequence(seed).generate_state(1, np.uint64)


class Sampler:
    """Fills the same `batch` on every call, so that a compiled update can stay bound to its arrays."""

    def __init__(self, ring: Ring, size: int, window: Window, generator: Array) -> None:
        self.ring, self.generator = ring, generator
        clip = math.inf if window.reward_clip is None else float(window.reward_clip)
        self._window = (float(window.gamma), window.n_step, window.stop_before_explored, clip)
        self._slots = np.zeros((3, size), np.int64)  # of each window's start, its end and its first action
        self._both_ends, self._actions = self._slots[:2], self._slots[2]
        pairs = {field.name: field.zeros(2 * size).reshape(2, size, *field.shape) for field in ring.fields}
        self._gathers = [(ring.observation[name], pair) for name, pair in pairs.items()]
        self.batch = Batch(
            observation={name: pair[0] for name, pair in pairs.items()},
            action=ring.action_field.zeros(size),
            reward=np.zeros(size, np.float32),
            discount=np.zeros(size, np.float32),
            next_observation={name: pair[1] for name, pair in pairs.items()},
        )

    def sample(self) -> Batch:
        """The ring must hold a transition."""
        ring, batch = self.ring, self.batch
        draw_starts(self.generator, ring.oldest, ring.end, ring.following, self._slots)
        fold_windows(self._slots, ring.flags, ring.reward, ring.following, *self._window, batch.reward, batch.discount)
        # "clip" lets NumPy write straight to the output; the slots are in range already.
        ring.action.take(self._actions, 0, batch.action, "clip")
        for column, pair in self._gathers:
            column.take(self._both_ends, 0, pair, "clip")
        return batch

    def fill_with_examples(self, rng: np.random.Generator) -> Batch:
        """Made-up transitions, for tracing an update before there is experience."""
        batch, size = self.batch, len(self._actions)
        for field in self.ring.fields:
            batch.observation[field.name][:] = field.examples(size, rng)
            batch.next_observation[field.name][:] = field.examples(size, rng)
        batch.action[:] = self.ring.action_field.examples(size, rng)
        batch.reward[:], batch.discount[:] = rng.normal(size=size), rng.random(size)
        return batch
