"""Random numbers for kernels. Handing a NumPy generator to one costs more than the whole draw."""

import numpy as np

from relive.core.jit import kernel
from relive.core.types import Array


def new_generator(seed: int | None) -> Array:
    """Returns the state of a new random generator."""
    return np.random.SeedSequence(seed).generate_state(1, np.uint64)


@kernel
def _random_bits(generator: Array) -> np.uint64:
    """SplitMix64 (Steele et al., 2014)."""
    generator[0] += np.uint64(0x9E3779B97F4A7C15)
    bits: np.uint64 = generator[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def random_below(generator: Array, end: int) -> np.int64:
    """Returns a uniform integer from 0 up to but not `end`."""
    return np.int64(_random_bits(generator) % np.uint64(end))


@kernel
def random_fraction(generator: Array) -> np.float64:
    """Returns a uniform float from 0 up to but not 1."""
    return np.float64(_random_bits(generator) >> np.uint64(11)) * 2.0**-53
