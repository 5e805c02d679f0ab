"""Tells an image from a table of measurements with the same shape, by its values."""

from typing import Any

import numpy as np

from relive.core.types import Array

_MOST_CODES = 8  # a frame with no more values than this draws kinds of thing, and measures nothing
_SHUFFLES, _SIGNIFICANCE = 2000, 0.005


def looks_drawn(planes: Array, space: Any, is_large: bool) -> bool:
    """`planes` is one observation of the Box `space`, as [channels, height, width].

    A frame of one value shows nothing, so the bounds decide.
    """
    low, high = space.low.min(), space.high.max()
    has_one_range = bool((space.low == low).all() and (space.high == high).all())
    if has_one_range and (low, high) == (0, 255):
        return True
    has_pixel_range = has_one_range and (low, high) in ((0, 1), (-1, 1))
    if (distinct := len(np.unique(planes))) == 1:
        return has_pixel_range
    if distinct <= _MOST_CODES and has_one_range and np.isfinite([low, high]).all():
        return True
    if has_pixel_range and _were_bytes((planes - low) / (high - low)):
        return True
    return (has_pixel_range or is_large) and all(_has_alike_neighbours(planes, axis) for axis in (1, 2))


def _were_bytes(fractions: Array) -> bool:
    return bool(np.abs(255 * fractions - np.rint(255 * fractions)).max() < 1e-3)


def _has_alike_neighbours(planes: Array, axis: int) -> bool:
    """A permutation test: are neighbouring rows, or columns, more alike than they would be in another order?

    In a table, the order along at least one axis is arbitrary. The lines are joined in a ring, so that a first or
    last column in larger units counts like any other.
    """
    values = planes.astype(np.float64)
    values -= values.take([0], axis)
    spreads = values.std(axis, keepdims=True).mean((1, 2), keepdims=True)  # so that each channel counts alike
    if not spreads.any():
        return True
    lines = np.moveaxis(values / np.where(spreads > 0, spreads, 1), axis, 0).reshape(planes.shape[axis], -1)
    products, order = lines @ lines.T, np.arange(len(lines))
    orders = np.vstack([order, np.random.default_rng(0).permuted(np.tile(order, (_SHUFFLES, 1)), axis=1)])
    likeness = products[orders, np.roll(orders, 1, 1)].sum(1)
    return bool(np.mean(likeness[1:] >= likeness[0] - 1e-9 * products.trace()) < _SIGNIFICANCE)
