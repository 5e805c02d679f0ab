"""Optimisers as single passes, in place, over all of a network's weights at once.

Inside the traced graph each would be a dozen passes through new arrays. The formulas are torch.optim's.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from numpy import float32
from torch import Tensor

from relive.core.calls import Stage, bind
from relive.core.jit import vector_kernel
from relive.core.types import Array

# A moment whose gradient stays 0 decays into the denormal numbers, where a CPU is many times slower.
_TINY = float32(1e-30)
_ZERO = float32(0)
# The places in the array of `numbers` that an updater shares with its kernels.
COUNT, LEARNING_RATE, KEPT_SHARE, TAU, CLIP_FACTOR = range(5)


class Optimizer(Protocol):
    """An optimiser's formulas, over flat arrays. The updater holds its state."""

    moments: ClassVar[int]  # how many running averages it keeps for each weight

    def step_scalars(self, count: int, learning_rate: float) -> tuple[float, float]:
        """Returns the size of step number `count`, and what is added to its divisor."""

    def stepping(self, weights: Array, gradient: Array, moments: Sequence[Array], numbers: Array) -> Stage:
        """Returns the call that takes a step on a CPU."""

    def step_tensors(self, weights: Tensor, gradient: Tensor, moments: Tensor, size: Tensor, floor: Tensor) -> None:
        """Takes the step on a GPU, where `step_scalars` are inputs of the graph."""


@dataclass(frozen=True)
class Adam:
    """Adam (Kingma and Ba, 2015)."""

    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    moments: ClassVar[int] = 2

    def step_scalars(self, count: int, learning_rate: float) -> tuple[float, float]:
        correction = math.sqrt(1 - self.betas[1] ** count)
        return learning_rate * correction / (1 - self.betas[0] ** count), self.epsilon * correction

    def stepping(self, weights: Array, gradient: Array, moments: Sequence[Array], numbers: Array) -> Stage:
        return bind(_adam, weights, gradient, *moments, numbers, *map(float, (*self.betas, self.epsilon)))

    def step_tensors(self, weights: Tensor, gradient: Tensor, moments: Tensor, size: Tensor, floor: Tensor) -> None:
        mean = moments[0].lerp_(gradient, 1 - self.betas[0])
        square = moments[1].lerp_(gradient.square(), 1 - self.betas[1])
        weights.addcdiv_(mean * size, square.sqrt() + floor, value=-1)


@dataclass(frozen=True)
class RMSprop:
    """RMSprop, with optional momentum and centring."""

    decay: float = 0.99
    epsilon: float = 1e-8
    momentum: float = 0.0
    centered: bool = False
    epsilon_in_root: bool = False
    moments: ClassVar[int] = 3

    def step_scalars(self, count: int, learning_rate: float) -> tuple[float, float]:
        return learning_rate, 0.0 if self.epsilon_in_root else self.epsilon

    def stepping(self, weights: Array, gradient: Array, moments: Sequence[Array], numbers: Array) -> Stage:
        epsilons = (self.epsilon, 0) if self.epsilon_in_root else (0, self.epsilon)
        constants = map(float, (self.decay, *epsilons, self.momentum))
        return bind(_rmsprop, weights, gradient, *moments, numbers, *constants, self.centered)

    def step_tensors(self, weights: Tensor, gradient: Tensor, moments: Tensor, size: Tensor, floor: Tensor) -> None:
        variance = moments[1].lerp_(gradient.square(), 1 - self.decay)
        if self.centered:
            variance = (variance - moments[0].lerp_(gradient, 1 - self.decay).square()).relu()
        root = (variance + self.epsilon * self.epsilon_in_root).sqrt()
        weights.sub_(size * moments[2].mul_(self.momentum).addcdiv_(gradient, root + floor))


@dataclass(frozen=True)
class SGD:
    """Plain gradient descent."""

    moments: ClassVar[int] = 0

    def step_scalars(self, count: int, learning_rate: float) -> tuple[float, float]:
        return learning_rate, 0.0

    def stepping(self, weights: Array, gradient: Array, moments: Sequence[Array], numbers: Array) -> Stage:
        return bind(_descend, weights, gradient, numbers)

    def step_tensors(self, weights: Tensor, gradient: Tensor, moments: Tensor, size: Tensor, floor: Tensor) -> None:
        weights.sub_(size * gradient)


@vector_kernel
def _descend(weights: Array, gradient: Array, numbers: Array) -> None:
    step = float32(numbers[LEARNING_RATE])
    for i in range(len(weights)):
        weights[i] -= step * gradient[i]


@vector_kernel
def flushed(value: float32) -> float32:
    return value if abs(value) > _TINY else _ZERO


@vector_kernel
def _adam(
    weights: Array,
    gradient: Array,
    means: Array,
    squares: Array,
    numbers: Array,
    first: float,
    second: float,
    eps: float,
) -> None:
    correction = math.sqrt(1 - second ** numbers[COUNT])
    step = float32(numbers[LEARNING_RATE] * correction / (1 - first ** numbers[COUNT]))
    floor = float32(eps * correction)
    mean_rate = float32(1 - first)
    square_rate = float32(1 - second)
    for i in range(len(weights)):
        slope = gradient[i]
        means[i] = mean = flushed(means[i] + mean_rate * (slope - means[i]))
        squares[i] = square = flushed(squares[i] + square_rate * (slope * slope - squares[i]))
        weights[i] -= step * mean / (np.sqrt(square) + floor)


@vector_kernel
def _rmsprop(
    weights: Array,
    gradient: Array,
    means: Array,
    squares: Array,
    velocities: Array,
    numbers: Array,
    decay: float,
    inner_eps: float,
    eps: float,
    momentum: float,
    center: bool,
) -> None:
    rate = float32(1 - decay)
    step = float32(numbers[LEARNING_RATE])
    floor = float32(eps)
    carry = float32(momentum)
    mean_rate = rate if center else _ZERO
    for i in range(len(weights)):
        slope = gradient[i]
        means[i] = mean = flushed(means[i] + mean_rate * (slope - means[i]))
        squares[i] = square = flushed(squares[i] + rate * (slope * slope - squares[i]))
        root = np.sqrt(max(square - mean * mean, _ZERO) + float32(inner_eps))
        velocities[i] = velocity = flushed(carry * velocities[i] + slope / (root + floor))
        weights[i] -= step * velocity


@vector_kernel
def sum_of_squares(gradient: Array, total: Array) -> None:
    """Writes the sum to `total[0]`."""
    squares = _ZERO
    for i in range(len(gradient)):
        squares += gradient[i] * gradient[i]
    total[0] = squares


@vector_kernel
def admit_gradient(squares: Array, metrics: Array, totals: Array, clip_norm: float, numbers: Array) -> bool:
    """Returns whether all `metrics` are finite, and if so counts a step. They add to `totals`.

    The last metric becomes the gradient's norm, from the sums of `squares` of its parts.
    """
    total = 0.0
    for i in range(len(squares)):
        total += squares[i]
    metrics[-1] = norm = math.sqrt(total)
    faults = 0
    for i in range(len(metrics)):
        totals[i] += metrics[i]
        faults += not abs(metrics[i]) < math.inf
    numbers[CLIP_FACTOR] = clip_norm / norm if norm > clip_norm else 1
    numbers[COUNT] += not faults
    return not faults


@vector_kernel
def scale_(values: Array, factor: Array, limit: float) -> None:
    """Multiplies `values` by `factor[0]` and clips them to ±`limit`, in place."""
    kept, most = float32(factor[0]), float32(limit)
    for i in range(len(values) if kept != 1 or limit < math.inf else 0):
        values[i] = min(max(flushed(kept * values[i]), -most), most)
