"""Checks a graph that comes from a file, before it is run. Needs no torch."""

import math

import onnx
from google.protobuf.message import DecodeError

_LARGEST_TENSOR = 2**29  # elements
_NOT_ARITHMETIC = ("Loop", "Scan", "If", "SequenceMap", "Constant", "ConstantOfShape")


def check_stored_graph(model: bytes) -> None:
    """Raises ValueError unless a graph from a file is plain arithmetic on tensors of a sane size."""
    try:
        parsed = onnx.load_from_string(model)
        graph = parsed.graph
        if parsed.functions or any(node.domain or node.op_type in _NOT_ARITHMETIC for node in graph.node):
            raise ValueError("its graph has operations that relive does not write")
        if any(tensor.external_data for tensor in graph.initializer):
            raise ValueError("its graph refers to other files")
        for port in graph.input:
            for dim in port.type.tensor_type.shape.dim:
                dim.dim_value = dim.dim_value or 1
        inferred = onnx.shape_inference.infer_shapes(parsed, data_prop=True).graph
    except (DecodeError, onnx.shape_inference.InferenceError) as error:
        raise ValueError("its graph cannot be read") from error
    shapes = [[dim.dim_value or 1 for dim in port.type.tensor_type.shape.dim] for port in inferred.value_info]
    shapes += [list(tensor.dims) for tensor in graph.initializer]
    if any(math.prod(shape) > _LARGEST_TENSOR for shape in shapes):
        raise ValueError("its graph declares an absurdly large tensor")
