"""Optimisers as single passes, in place, over all of a network's weights at once.

Inside the traced graph each would be a dozen passes through new arrays. The formulas are torch.optim's.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from numpy import float32
from torch import Tensor

from relive.core.jit import vector_kernel
from relive.core.types import Array

# A moment whose gradient stays 0 decays into the denormal numbers, where a CPU is many times slower.
_TINY = float32(1e-30)
_ZERO = float32(0)


class Optimizer(Protocol):
    """An optimiser's formulas, over flat arrays. The updater holds its state."""

    moments: ClassVar[int]  # how many running averages it keeps for each weight

    def step_scalars(self, count: int, learning_rate: float) -> tuple[float, float]:
        """Returns the size of step number `count`, and what is added to its divisor."""

    def step(self, weights: Array, gradient: Array, moments: Array, count: int, learning_rate: float) -> None: ...

    def step_tensors(self, weights: Tensor, gradient: Tensor, moments: Tensor, size: Tensor, floor: Tensor) -> None:
        """Takes the step on a GPU, where `numbers` are inputs of the graph."""


@dataclass(frozen=True)
class Adam:
    """Adam (Kingma and Ba, 2015)."""

    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    moments: ClassVar[int] = 2

    def step_scalars(self, count: int, learning_rate: float) -> tuple[float, float]:
        correction = math.sqrt(1 - self.betas[1] ** count)
        return learning_rate * correction / (1 - self.betas[0] ** count), self.epsilon * correction

    def step(self, weights: Array, gradient: Array, moments: Array, count: int, learning_rate: float) -> None:
        size, floor = self.step_scalars(count, learning_rate)
        _adam(weights, gradient, moments, size, *self.betas, floor)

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

    def step(self, weights: Array, gradient: Array, moments: Array, count: int, learning_rate: float) -> None:
        size, floor = self.step_scalars(count, learning_rate)
        inner = self.epsilon - floor
        _rmsprop(weights, gradient, moments, size, self.decay, inner, floor, self.momentum, self.centered)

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

    def step(self, weights: Array, gradient: Array, moments: Array, count: int, learning_rate: float) -> None:
        _descend(weights, gradient, learning_rate)

    def step_tensors(self, weights: Tensor, gradient: Tensor, moments: Tensor, size: Tensor, floor: Tensor) -> None:
        weights.sub_(size * gradient)


@vector_kernel
def _descend(weights: Array, gradient: Array, size: float) -> None:
    step = float32(size)
    for i in range(len(weights)):
        weights[i] -= step * gradient[i]


@vector_kernel
def flushed(value: float32) -> float32:
    return value if abs(value) > _TINY else _ZERO


@vector_kernel
def _adam(
    weights: Array, gradient: Array, moments: Array, size: float, first: float, second: float, eps: float
) -> None:
    means = moments[0]
    squares = moments[1]
    mean_rate = float32(1 - first)
    square_rate = float32(1 - second)
    step = float32(size)
    floor = float32(eps)
    for i in range(len(weights)):
        slope = gradient[i]
        means[i] = mean = flushed(means[i] + mean_rate * (slope - means[i]))
        squares[i] = square = flushed(squares[i] + square_rate * (slope * slope - squares[i]))
        weights[i] -= step * mean / (np.sqrt(square) + floor)


@vector_kernel
def _rmsprop(
    weights: Array,
    gradient: Array,
    moments: Array,
    size: float,
    decay: float,
    inner_eps: float,
    eps: float,
    momentum: float,
    center: bool,
) -> None:
    means = moments[0]
    squares = moments[1]
    velocities = moments[2]
    rate = float32(1 - decay)
    step = float32(size)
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
def grad_norm(gradient: Array, metrics: Array, totals: Array) -> float:
    """Returns the gradient's norm, or NaN if a metric is not finite. It is the last metric; all add to `totals`."""
    squares = _ZERO
    faults = 0
    for i in range(len(gradient)):
        squares += gradient[i] * gradient[i]
    metrics[-1] = math.sqrt(squares)
    for i in range(len(metrics)):
        totals[i] += metrics[i]
        faults += not abs(metrics[i]) < math.inf
    return math.nan if faults else math.sqrt(squares)


@vector_kernel
def scale_(values: Array, factor: float) -> None:
    """Multiplies `values` by `factor`, in place."""
    kept = float32(factor)
    for i in range(len(values)):
        values[i] = flushed(kept * values[i])
