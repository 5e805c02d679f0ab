"""Random choices of action, which training and saved policies share. Needs no torch."""

from typing import NamedTuple

import numpy as np

from relive.experience import Array, Arrays


class Exploration(NamedTuple):
    """How far training departed from the best action, at some point."""

    epsilon: float = 0.0
    temperature: float = 0.0  # in reward units; 0 unless actions are drawn by their values
    noise: float = 0.0  # the spread of what is added to a continuous action, whose range is -1 to 1


GREEDY = Exploration()


def draw_by_value(values: Array, legal: Array | None, temperature: float, rng: np.random.Generator) -> int:
    """A legal action, with a chance in proportion to exp(value / temperature).

    The largest of the values plus Gumbel noise has just that chance, and takes no exponential that could overflow.
    """
    scores = values.astype(float) if legal is None else np.where(legal, values.astype(float), -np.inf)
    return int((scores - scores.max() + temperature * rng.gumbel(size=len(scores))).argmax())


def draw_uniformly(actions: int, legal: Array | None, rng: np.random.Generator) -> int:
    return int(rng.integers(actions) if legal is None else rng.choice(np.flatnonzero(legal)))


def perturbed(outputs: Arrays, row: int, draws: Array, noise: float) -> Array:
    """A continuous action, moved by standard normal `draws`: as far as the actor's own spread says, and by `noise`."""
    action = np.tanh(outputs["center"][row] + outputs["spread"][row] * draws) + noise * draws
    bounded: Array = action.clip(-1, 1).astype(np.float32)
    return bounded
