"""Tells an image from a table of measurements with the same shape, by its values."""

from typing import Any

import numpy as np

from relive.core.types import Array

_MOST_CODES = 8  # a frame with no more values than this is a map of categories, not of measurements
_SHUFFLES = 2000
_SIGNIFICANCE = 0.005


def looks_like_image(planes: Array, space: Any, is_large: bool) -> bool:
    """Returns whether `planes`, one observation of the Box `space` as [channels, height, width], is an image.

    A constant frame gives no evidence, so then the bounds decide.
    """
    low = space.low.min()
    high = space.high.max()
    has_one_range = bool((space.low == low).all() and (space.high == high).all())
    if has_one_range and (low, high) == (0, 255):
        return True
    has_pixel_range = has_one_range and (low, high) in ((0, 1), (-1, 1))
    if (distinct := len(np.unique(planes))) == 1:
        return has_pixel_range
    if distinct <= _MOST_CODES and has_one_range and np.isfinite([low, high]).all():
        return True
    if has_pixel_range and _is_scaled_bytes((planes - low) / (high - low)):
        return True
    return (has_pixel_range or is_large) and all(_has_correlated_neighbours(planes, axis) for axis in (1, 2))


def _is_scaled_bytes(fractions: Array) -> bool:
    return bool(np.abs(255 * fractions - np.rint(255 * fractions)).max() < 1e-3)


def _has_correlated_neighbours(planes: Array, axis: int) -> bool:
    """Returns whether adjacent rows, or columns, are more alike than shuffled ones, by a permutation test.

    In a table, the order along at least one axis is arbitrary. The lines wrap around, so that a first or last column in
    larger units counts like any other.
    """
    values = planes.astype(np.float64)
    values -= values.take([0], axis)
    stds = values.std(axis, keepdims=True).mean((1, 2), keepdims=True)  # so that each channel counts alike
    if not stds.any():
        return True
    lines = np.moveaxis(values / np.where(stds > 0, stds, 1), axis, 0).reshape(planes.shape[axis], -1)
    products = lines @ lines.T
    order = np.arange(len(lines))
    orders = np.vstack([order, np.random.default_rng(0).permuted(np.tile(order, (_SHUFFLES, 1)), axis=1)])
    similarity = products[orders, np.roll(orders, 1, 1)].sum(1)
    return bool(np.mean(similarity[1:] >= similarity[0] - 1e-9 * products.trace()) < _SIGNIFICANCE)
