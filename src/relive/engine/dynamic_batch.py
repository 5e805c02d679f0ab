"""A function as a graph that takes any batch size, for keeping in a file."""

import copy
from collections.abc import Callable

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from relive.core.types import Arrays
from relive.engine.executors import Engine, Function, check_agreement
from relive.engine.graph import Untraceable, onnx_type
from relive.engine.runtime import open_session

_SMALL, _LARGE = 23, 29  # batch sizes that are unlikely to equal another dimension


def portable_graph(
    engine: Engine, function: Function, examples: Callable[[int], Arrays], weights: Arrays, prefix: str = ""
) -> bytes:
    """Returns `function` as an ONNX graph that takes any batch size.

    Its inputs are `input/<name>` for each example, and `weight/<name>` for those of `weights` that it reads.

    The engine knows each of those with `prefix` before its name.
    The function is traced at two batch sizes, and the numbers that differ are made to follow the inputs' length.
    """
    tensors = engine.tensors()

    def traced(size: int) -> onnx.ModelProto:
        arguments = {name: torch.from_numpy(array) for name, array in examples(size).items()}
        named = {f"input/{name}": tensor for name, tensor in arguments.items()}
        named |= {f"weight/{name}": tensors[prefix + name] for name in weights}
        recording = engine.record(function, arguments, named, keep_shapes=True)
        if recording.draws or recording.writes:
            raise Untraceable("it draws random numbers or changes its buffers while acting")
        return recording.model

    graph: bytes = _free_batch_size(traced(_SMALL), traced(_LARGE)).SerializeToString()
    session = open_session(graph)
    for size in (1, 3):
        inputs = examples(size)
        expected = engine.probe(function, inputs)
        known = {f"input/{name}": array for name, array in inputs.items()}
        known |= {f"weight/{name}": array for name, array in weights.items()}
        found = session.run(list(expected), {port.name: known[port.name] for port in session.get_inputs()})
        check_agreement(dict(zip(expected, found, strict=True)), expected)
    return graph


def _free_batch_size(small: onnx.ModelProto, large: onnx.ModelProto) -> onnx.ModelProto:
    if list(small.graph.node) != list(large.graph.node):
        raise Untraceable("its operations depend on the batch size")
    model = copy.deepcopy(small)
    graph = model.graph
    batched = [port for port in graph.input if port.name.startswith("input/")]
    if not batched:
        raise Untraceable("it ignores its input")
    for port in (*batched, *graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "batch"

    sizing = [
        helper.make_node("Shape", [batched[0].name], ["#length"], end=1),
        helper.make_node("Squeeze", ["#length"], ["#batch"]),
    ]
    del graph.initializer[:]
    for first, second in zip(small.graph.initializer, large.graph.initializer, strict=True):
        if first == second:
            graph.initializer.append(first)
            continue
        if first.data_type != onnx_type(np.int64) or first.dims != second.dims:
            raise Untraceable("it holds a constant that depends on the batch size")
        low = numpy_helper.to_array(first)
        high = numpy_helper.to_array(second)
        slope = (high - low) // (_LARGE - _SMALL)
        name = first.name
        graph.initializer.append(numpy_helper.from_array(np.asarray(slope), f"{name}.slope"))
        graph.initializer.append(numpy_helper.from_array(np.asarray(low - slope * _SMALL), f"{name}.base"))
        sizing.append(helper.make_node("Mul", ["#batch", f"{name}.slope"], [f"{name}.grown"]))
        sizing.append(helper.make_node("Add", [f"{name}.grown", f"{name}.base"], [name]))
    if len(sizing) > 2:
        del graph.node[:]
        graph.node.extend([*sizing, *small.graph.node])
    return model
