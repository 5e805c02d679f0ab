"""Runs ONNX graphs. Needs no torch."""

import functools
import math
from collections.abc import Callable
from typing import Any

import onnx
import onnxruntime
from google.protobuf.message import DecodeError

from relive.experience import Arrays

_LARGEST_TENSOR = 2**29  # elements
_NOT_ARITHMETIC = ("Loop", "Scan", "If", "SequenceMap", "Constant", "ConstantOfShape")


def open_session(model: bytes, threads: int = 1, **sizes: int) -> Any:
    """`sizes` fixes the graph's named dimensions."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures are raised, and need not be printed too
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def bind(session: Any, inputs: Arrays, outputs: Arrays) -> Callable[[], None]:
    """A call that reads and writes these very arrays, with no copying."""
    binding = session.io_binding()
    for ports, arrays, attach in (
        (session.get_inputs(), inputs, binding.bind_input),
        (session.get_outputs(), outputs, binding.bind_output),
    ):
        for port in ports:
            array = arrays[port.name]
            assert array.flags.c_contiguous
            attach(port.name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
    binding.arrays = (inputs, outputs)  # it holds only their addresses, so keep them alive
    return functools.partial(session.run_with_iobinding, binding)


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
