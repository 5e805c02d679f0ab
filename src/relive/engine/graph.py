"""Builds an ONNX graph, node by node."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 21
IR_VERSION = 10


class Untraceable(Exception):
    """A function cannot run as a graph. The argument says why."""


@dataclass(frozen=True)
class Value:
    """A tensor in the graph."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    # A matrix is transposed only when it must be: Gemm reads one in place, and two transposes cancel.
    transposed: bool = False


def onnx_type(dtype: Any) -> int:
    """Returns ONNX's code for a NumPy type."""
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    """An ONNX graph under construction."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: list[Value] = []
        self._computed: set[str] = set()
        self._reshaped: dict[str, Value] = {}  # what each Reshape node was given

    def input(self, name: str, shape: Sequence[int], dtype: Any) -> Value:
        self.inputs.append(Value(name, tuple(shape), np.dtype(dtype)))
        return self.inputs[-1]

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), f"#c{len(self.constants)}"))
        return self.constants[-1].name

    def emit(self, op: str, *inputs: Value | str, **attributes: Any) -> str:
        return self.emit_many(op, 1, *inputs, **attributes)[0]

    def emit_many(self, op: str, outputs: int, *inputs: Value | str, **attributes: Any) -> list[str]:
        sources = [self.name(value) for value in inputs]
        while sources and not sources[-1]:  # some of the runtime's rewrites crash on a blank last input
            sources.pop()
        names = [f"#{len(self.nodes)}.{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op, sources, names, **attributes))
        self._computed.update(names)
        return names

    def name(self, value: Value | str) -> str:
        if isinstance(value, str):
            return value
        return self.emit("Transpose", value.name, perm=[1, 0]) if value.transposed else value.name

    def typed(self, value: Any, dtype: Any) -> str:
        """Returns a Value or a Python number as `dtype`."""
        if not isinstance(value, Value):
            return self.constant(value, dtype)
        return self.name(value) if value.dtype == dtype else self.emit("Cast", value, to=onnx_type(dtype))

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        if value.shape != tuple(shape):
            value = self._unreshaped(value)
        if value.shape == tuple(shape):
            return value
        name = self.emit("Reshape", value, self.constant(shape))
        self._reshaped[name] = value
        return Value(name, tuple(shape), value.dtype)

    def _unreshaped(self, value: Value) -> Value:
        return value if value.transposed else self._reshaped.get(value.name, value)

    def transpose(self, matrix: Value) -> Value:
        return replace(matrix, shape=matrix.shape[::-1], transposed=not matrix.transposed)

    def model(self, outputs: dict[str, Value], keep_shapes: bool) -> onnx.ModelProto:
        """Returns the model that computes `outputs`, without the nodes that they do not need. Ends the building.

        An output that is written to bound memory needs only its elements in order, not its shape.
        """
        if not keep_shapes:
            outputs = {name: self._unreshaped(value) for name, value in outputs.items()}
        sources = {name: self.name(value) for name, value in outputs.items()}
        renamed: dict[str, str] = {}
        for name, source in sources.items():
            if source in self._computed and source not in renamed:
                renamed[source] = name  # the node writes straight to the output, with no copy
            else:
                self.nodes.append(helper.make_node("Identity", [source], [name]))
        needed = set(outputs)
        nodes = []
        for node in reversed(self.nodes):
            node.output[:] = [renamed.get(name, name) for name in node.output]
            node.input[:] = [renamed.get(name, name) for name in node.input]
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        body = helper.make_graph(
            nodes[::-1],
            "relive",
            [_port(value.name, value) for value in self.inputs if value.name in needed],
            [_port(name, value) for name, value in outputs.items()],
            [constant for constant in self.constants if constant.name in needed],
        )
        model = helper.make_model(body, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
        onnx.checker.check_model(model, full_check=True)  # a malformed graph can crash the runtime
        return model


def _port(name: str, value: Value) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx_type(value.dtype), value.shape)
