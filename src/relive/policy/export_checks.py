"""Makes an exported model fail on the inputs that `Policy.act` refuses.

ONNX has no assertion. But every runtime must refuse to reshape one element into two, and names the node that failed.
"""

import math
from collections.abc import Iterator

import numpy as np

from relive.core.observation_spec import MASK, PAST_ACTIONS, ObservationSpec
from relive.core.types import Field
from relive.engine.graph import Graph, onnx_type
from relive.policy.preprocessing import byte_limits


def checked_zero(g: Graph, obs_spec: ObservationSpec, public: dict[str, str]) -> str:
    """Returns an int64 [0] that cannot be computed from bad inputs. `public` names each `given/<field>`."""
    zero = g.constant([0])
    for is_good, fault in _checks(g, obs_spec, public):
        faults = g.emit("ReduceSum", g.emit("Cast", g.emit("Not", is_good), to=onnx_type(np.int64)), keepdims=0)
        zero = g.emit("Reshape", zero, g.emit("Add", g.constant([1]), faults))
        g.nodes[-1].name = fault
    return zero


def _checks(g: Graph, obs_spec: ObservationSpec, public: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yields truth values that must all hold, each with what is wrong if it does not."""
    limits = {image.name: byte_limits(image) for image in obs_spec.images if image.to_bytes}
    past = [field for field in obs_spec.features if field.name == PAST_ACTIONS]
    for field in (*obs_spec.given, *past, *obs_spec.memory_fields):
        source = f"given/{field.name}"
        name = f"The input {public[source]}"
        if field.counts:
            yield _is_category(g, source, field), f"{name} holds a category outside its space"
        elif np.dtype(field.dtype).kind == "f":
            dtype = np.promote_types(field.dtype, np.float32)
            values = g.emit("Cast", source, to=onnx_type(dtype))
            if field.name in limits:
                low, high = (g.constant(limit, dtype) for limit in limits[field.name])
                is_near = g.emit("And", g.emit("GreaterOrEqual", values, low), g.emit("LessOrEqual", values, high))
                yield is_near, f"{name} holds NaN or infinity, or values far outside its space"
            else:
                is_finite = g.emit("Less", g.emit("Abs", values), g.constant(math.inf, dtype))  # false for NaN too
                yield is_finite, f"{name} holds NaN or infinity"
    if obs_spec.masked:
        so_far = g.emit("CumSum", g.emit("Cast", f"input/{MASK}", to=onnx_type(np.int64)), g.constant(1))
        so_far = g.emit("Pad", so_far, g.constant([0, 1, 0, 0]))
        edges = np.cumsum([0, *obs_spec.branches])
        legal = g.emit("Sub", *(g.emit("Gather", so_far, g.constant(side), axis=1) for side in (edges[1:], edges[:-1])))
        yield g.emit("Greater", legal, g.constant(0)), "The mask allows no action"


def _is_category(g: Graph, source: str, field: Field) -> str:
    low, counts = (np.reshape(numbers, field.shape) for numbers in (field.starts, field.counts))
    values = g.emit("Cast", source, to=onnx_type(np.int64))
    above = g.emit("GreaterOrEqual", values, g.constant(low))
    below = g.emit("Less", values, g.constant(low + counts))
    return g.emit("And", above, below)
