"""Checks a graph that comes from a file, before it is run. Needs no torch."""

import math
from collections.abc import Mapping

import onnx
from google.protobuf.message import DecodeError

_LARGEST_TENSOR = 2**29  # elements
_NOT_ARITHMETIC = ("Loop", "Scan", "If", "SequenceMap", "Constant", "ConstantOfShape")


def check_stored_graph(model: bytes, ports: Mapping[str, tuple[int, ...]]) -> None:
    """Raises ValueError unless a graph from a file is plain arithmetic on tensors of a sane size.

    `ports` has the shape, for a batch of one, of each input and output that the graph may have.
    """
    try:
        parsed = onnx.load_from_string(model)
        graph = parsed.graph
        if parsed.functions or any(node.domain or node.op_type in _NOT_ARITHMETIC for node in graph.node):
            raise ValueError("its graph has operations that relive does not write")
        if graph.sparse_initializer or any(tensor.external_data for tensor in graph.initializer):
            raise ValueError("its graph refers to data that it does not hold")
        for port in (*graph.input, *graph.output):
            if ports.get(port.name) != _shape(port):
                raise ValueError(f"its graph does not fit its {port.name}")
            for dim in port.type.tensor_type.shape.dim:
                dim.dim_value = dim.dim_value or 1
        inferred = onnx.shape_inference.infer_shapes(parsed, data_prop=True).graph
    except (DecodeError, onnx.shape_inference.InferenceError) as error:
        raise ValueError("its graph cannot be read") from error
    shapes = [_shape(port) for port in (*inferred.value_info, *inferred.output)]
    shapes += [tuple(tensor.dims) for tensor in graph.initializer]
    if any(math.prod(shape) > _LARGEST_TENSOR for shape in shapes):
        raise ValueError("its graph declares an absurdly large tensor")


def _shape(port: onnx.ValueInfoProto) -> tuple[int, ...]:
    return tuple(dim.dim_value or 1 for dim in port.type.tensor_type.shape.dim)
