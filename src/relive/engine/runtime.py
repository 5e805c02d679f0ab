"""Runs ONNX graphs. Needs no torch."""

import functools
import math
from collections.abc import Callable
from typing import Any

import onnxruntime

from relive.core.types import Arrays


def open_session(model: bytes, threads: int = 1, **sizes: int) -> Any:
    """Returns an ONNX Runtime session on the CPU. `sizes` fixes the graph's named dimensions."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Or its idle threads would go on spinning, and take the cores from the next graph's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 4  # failures are raised, and need not be printed too
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def bind(session: Any, inputs: Arrays, outputs: Arrays) -> Callable[[], None]:
    """Returns a call that reads and writes these very arrays, with no copying."""
    binding = session.io_binding()
    for ports, arrays, attach in (
        (session.get_inputs(), inputs, binding.bind_input),
        (session.get_outputs(), outputs, binding.bind_output),
    ):
        for port in ports:
            array = arrays[port.name]
            if not array.flags.c_contiguous or array.size != math.prod(port.shape):
                raise ValueError(f"{port.name} has shape {list(array.shape)}, where the graph has {port.shape}")
            attach(port.name, "cpu", 0, array.dtype.type, port.shape, array.ctypes.data)
    call = functools.partial(session.run_with_iobinding, binding)
    if hasattr(session, "_sess") and hasattr(binding, "_iobinding"):  # skip a wrapper that costs as much as a layer
        call = functools.partial(session._sess.run_with_iobinding, binding._iobinding, None)
    call.__dict__["keeps"] = (session, binding, inputs, outputs)  # the binding holds only their addresses
    return call
