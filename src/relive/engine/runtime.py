"""Runs ONNX graphs. Needs no torch."""

import functools
from collections.abc import Callable
from typing import Any

import onnxruntime

from relive.experience import Arrays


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
