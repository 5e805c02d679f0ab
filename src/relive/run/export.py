"""A policy as one ONNX model that needs nothing else."""

import onnx
from onnx import helper, numpy_helper

from relive.engine.graph import onnx_type
from relive.run.policy import PolicyFile


def standalone_model(file: PolicyFile) -> onnx.ModelProto:
    """From one input for each field of the observation, to the action as the environment takes it, and the values."""
    stored = onnx.load_from_string(file.graph)
    inputs = [field.name for field in file.fields]
    # The user's keys may be any text, so it is our names that give way.
    action, values = (_unlike(name, inputs) for name in ("action", "values"))
    inner = "_"
    while any(name.startswith(inner) for name in inputs):
        inner += "_"
    public = {f"input/{name}": name for name in inputs} | {"values": values, "": ""}  # "" is an input left out

    def renamed(name: str) -> str:
        return public.get(name, inner + name)

    nodes, constants = list(stored.graph.node), list(stored.graph.initializer)
    for port in stored.graph.input:
        if port.name.startswith("weight/"):
            constants.append(numpy_helper.from_array(file.weights[port.name.removeprefix("weight/")], port.name))
    constants.append(numpy_helper.from_array(file.actions.table, "choices"))
    for constant in constants:
        constant.name = renamed(constant.name)
    for node in nodes:
        node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))
    nodes.append(helper.make_node("Gather", [renamed("choices"), renamed("action")], [action], axis=0))

    chosen = file.actions.field
    graph = helper.make_graph(
        nodes,
        "policy",
        [_port(field.name, field.dtype, field.shape) for field in file.fields],  # those it never reads too
        [_port(action, chosen.dtype, chosen.shape), _port(values, "float32", (file.actions.count,))],
        constants,
    )
    model = helper.make_model(
        graph,
        opset_imports=stored.opset_import,
        ir_version=stored.ir_version,
        producer_name="relive",
    )
    helper.set_model_props(model, {"step": str(file.step)})
    onnx.checker.check_model(model, full_check=True)
    return model


def _unlike(name: str, taken: list[str]) -> str:
    return _unlike(f"output_{name}", taken) if name in taken else name


def _port(name: str, dtype: str, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx_type(dtype), ["batch", *shape])
