"""Compiles an ONNX graph, bound to its arrays, into one call."""

import collections
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from relive.core.calls import Call
from relive.core.machine_code import Target, host
from relive.core.types import Array, Arrays
from relive.engine.graph import Untraceable
from relive.engine.native import windows  # noqa: F401  (registers its operators)
from relive.engine.native.bfloat16 import in_bfloat16
from relive.engine.native.operators import ELEMENTWISE, OPERATORS
from relive.engine.native.planner import Planner
from relive.engine.native.schedule import link
from relive.engine.native.tensors import Tensor, walk

_MOST_FUSED = 32  # parts of one expression


def compile_graph(
    model: onnx.ModelProto,
    inputs: Arrays,
    outputs: Arrays,
    threads: int = 1,
    target: Target | None = None,
    uses_bfloat16: bool = False,
) -> Call:
    """Returns a call that reads and writes these very arrays. An output that is also an input is written last."""
    target = target or host()
    graph, planner = model.graph, Planner(target.lanes)
    values = {one.name: _constant(numpy_helper.to_array(one)) for one in graph.initializer}
    values |= {port.name: _bound(port, inputs[port.name]) for port in graph.input}
    results = {port.name: _bound(port, outputs[port.name]) for port in graph.output}
    sources = {id(inputs[port.name]): values[port.name] for port in graph.input}
    overwritten = {name: sources[id(outputs[name])] for name in results if id(outputs[name]) in sources}
    uses = collections.Counter(name for node in graph.node for name in {*node.input}) + collections.Counter([*results])
    for node in graph.node:
        into = None if node.output[0] in overwritten else results.get(node.output[0])
        made = _lower(planner, node, [values[name] if name else None for name in node.input], into)
        for name, value in zip(node.output, made if isinstance(made, list) else [made], strict=False):
            if uses[name] and not value.size:
                raise Untraceable("it computes with an empty tensor")
            if name in overwritten:
                value = planner.write(value, planner.empty(value.shape, value.dtype))
            elif name in results and value != (place := planner.reshape(results[name], value.shape)):
                value = planner.stored(value) if uses[name] > 1 else value
                planner.write(value, place)
            is_worth_storing = uses[name] > 1 or sum(1 for _ in walk(value.expression)) > _MOST_FUSED
            values[name] = planner.stored(value) if is_worth_storing else value
    for name, source in overwritten.items():
        planner.write(values[name], planner.reshape(source, values[name].shape))
    return link(in_bfloat16(planner.kernels) if uses_bfloat16 else planner.kernels, target, threads)


def _lower(planner: Planner, node: onnx.NodeProto, operands: list[Any], into: Tensor | None) -> Any:
    options = {one.name: helper.get_attribute_value(one) for one in node.attribute}
    if node.op_type in OPERATORS:
        return OPERATORS[node.op_type](planner, *operands, **options, into=into)
    if node.op_type not in ELEMENTWISE:
        raise Untraceable(f"{node.op_type} has no machine code")
    # What is broadcast would be computed again for each copy.
    size = np.prod(np.broadcast_shapes(*(one.shape for one in operands if one))) if len(operands) > 1 else 0
    operands = [planner.stored(one) if one and one.size < size else one for one in operands]
    return ELEMENTWISE[node.op_type](*operands, **options)


def _constant(array: Array) -> Tensor:
    return Tensor.full(array.item(), array.dtype, array.shape) if array.size == 1 else Tensor.of(array.copy())


def _bound(port: onnx.ValueInfoProto, array: Array) -> Tensor:
    shape = tuple(dim.dim_value for dim in port.type.tensor_type.shape.dim)
    dtype = helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
    if not array.size or array.dtype != dtype or not array.flags.c_contiguous:
        raise Untraceable(f"{port.name} is empty, or not a packed array of {dtype}")
    return Tensor.of(array.reshape(shape))
