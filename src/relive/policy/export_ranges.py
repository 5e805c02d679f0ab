"""The exported model's flag for inputs outside the ranges that training saw."""

import functools

import numpy as np

from relive.core.types import Field
from relive.engine.graph import Graph, onnx_type
from relive.policy.ranges import Ranges, category_indices


def out_of_range(g: Graph, ranges: Ranges, history: int) -> str:
    """Returns bool [batch], which is true where `Ranges.outside` is for some element of the latest observation."""
    counts = [_outside_count(g, ranges, field, history) for field in ranges.fields]
    return g.emit("Greater", functools.reduce(functools.partial(g.emit, "Add"), counts), g.constant(0))


def _outside_count(g: Graph, ranges: Ranges, field: Field, history: int) -> str:
    own = ranges.arrays[field.name]
    items, width = field.shape if field.items else (1, field.size)
    steps = g.emit("Reshape", f"given/{field.name}", g.constant([-1, history, items, width]))
    latest = g.emit("Gather", steps, g.constant(-1), axis=1)
    values = g.emit("Cast", latest, to=onnx_type(np.int64 if field.counts else np.float64))
    if field.counts:
        places = g.emit("Add", values, g.constant(category_indices(field)))
        # Clipped, so that a category outside the space fails in the check that names it.
        places = g.emit("Clip", places, g.constant(0), g.constant(len(own) - 1))
        is_outside = g.emit("Gather", g.constant(~own, np.bool_), places, axis=0)
    else:
        low, high = np.column_stack([own, [0, 1]]) if field.items else own
        below = g.emit("Less", values, g.constant(low, np.float64))
        is_outside = g.emit("Or", below, g.emit("Greater", values, g.constant(high, np.float64)))
    if field.items:
        presence = g.emit("Gather", values, g.constant([-1]), axis=2)
        is_outside = g.emit("And", is_outside, g.emit("Greater", presence, g.constant(0, np.float64)))
    return g.emit("ReduceSum", g.emit("Cast", is_outside, to=onnx_type(np.int64)), g.constant([1, 2]), keepdims=0)
