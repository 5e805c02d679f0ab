"""A policy as one ONNX model that needs nothing else."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from relive.core.observation_spec import MASK, MEMORY, NEXT_MEMORY, PAST_ACTIONS, ObservationSpec
from relive.core.types import Field
from relive.engine.graph import Graph, onnx_type
from relive.envs.actions.continuous import ContinuousActions, is_whole
from relive.envs.actions.discrete import DiscreteActions
from relive.envs.actions.masks import is_padded
from relive.envs.actions.spec import ActionSpec
from relive.policy.export_checks import checked_zero
from relive.policy.export_ranges import out_of_range
from relive.policy.file import PolicyFile
from relive.policy.preprocessing import stored_image
from relive.policy.ranges import checked_ranges
from relive.policy.signature import Signature

Port = tuple[str, tuple[int, ...]]  # a type, and a shape without the batch


def standalone_model(file: PolicyFile, flags_ranges: bool = False) -> onnx.ModelProto:
    """Returns an ONNX model from the observation's fields to the environment's action, and any Q-values.

    With history, each of those inputs has an axis for it after the batch, oldest first.
    As in `Policy.values`, an action that is masked has the value -inf. What `Policy.act` refuses makes the run fail.
    `flags_ranges` adds a last output, `out_of_range`.
    """
    stored = onnx.load_from_string(file.graph)
    obs_spec = file.obs_spec
    inputs, front = _front(obs_spec, file.actions, file.signature)
    # The user's keys may be any text, so it is our names that give way.
    keys = [field.name for field in obs_spec.given]
    ours = {MASK: "mask", PAST_ACTIONS: "past_actions", MEMORY: "state"}
    inner = "_"
    while any(name.startswith(inner) for name in keys):
        inner += "_"
    public = {f"given/{name}": name for name in keys} | {
        f"given/{name}": _unlike(shown, keys, "input") for name, shown in ours.items()
    }
    public[""] = ""  # an input left out
    back = Graph()
    outputs, sources = _decoded_actions(back, file.actions, obs_spec.masked)
    for field in obs_spec.memory_fields:
        outputs["next_state"] = (field.dtype, field.shape)
        sources["next_state"] = NEXT_MEMORY
    if flags_ranges:
        outputs["out_of_range"] = ("bool", ())
        sources["out_of_range"] = out_of_range(back, checked_ranges(file.ranges), obs_spec.history)
    zero = checked_zero(back, obs_spec, public)
    for name, (_, shape) in outputs.items():  # so that asking for any one output runs the checks
        sources[name] = back.emit("Reshape", sources[name], back.emit("Add", back.constant([-1, *shape]), zero))
    _name(back, "output", sources)
    public |= {f"output/{name}": _unlike(name, keys, "output") for name in outputs}

    def rename(nodes: list[onnx.NodeProto], constants: list[onnx.TensorProto], part: str) -> None:
        def renamed(name: str) -> str:
            return public.get(name, inner + (part if name.startswith("#") else "") + name)

        for constant in constants:
            constant.name = renamed(constant.name)
        for node in nodes:
            node.input[:], node.output[:] = list(map(renamed, node.input)), list(map(renamed, node.output))

    nodes = list(stored.graph.node)
    constants = list(stored.graph.initializer)
    for port in stored.graph.input:
        if port.name.startswith("weight/"):
            constants.append(numpy_helper.from_array(file.weights[port.name.removeprefix("weight/")], port.name))
    rename(front.nodes, front.constants, "front")
    rename(nodes, constants, "")
    rename(back.nodes, back.constants, "back")
    graph = helper.make_graph(
        front.nodes + nodes + back.nodes,
        "policy",
        [_port(public[f"given/{name}"], *port) for name, port in inputs.items()],  # those it never reads too
        [_port(public[f"output/{name}"], *port) for name, port in outputs.items()],
        front.constants + constants + back.constants,
    )
    model = helper.make_model(
        graph,
        opset_imports=stored.opset_import,
        ir_version=stored.ir_version,
        producer_name="relive",
    )
    onnx.checker.check_model(model, full_check=True)
    return model


def _decoded_actions(g: Graph, actions: ActionSpec, is_masked: bool) -> tuple[dict[str, Port], dict[str, str]]:
    """Returns the model's outputs, and the nodes that make them, as `ActionSpec.decode` does. Each field is one."""
    leaves: dict[str, str] = {}
    columns = len(actions.branches)
    if actions.discrete:
        leaves |= _discrete(
            g, actions.discrete, _columns(g, "action", slice(0, columns)) if actions.is_mixed else "action"
        )
    if actions.continuous:
        leaves |= _continuous(g, actions.continuous, _columns(g, "action", slice(columns, actions.columns)))
    named = {".".join(map(str, ("action", *field.path))): field for field in actions.fields}
    outputs = {name: (field.dtype, field.shape) for name, field in named.items()}
    sources = {name: leaves[field.name] for name, field in named.items()}
    if actions.discrete:
        outputs["values"] = ("float32", (actions.count,))
        sources["values"] = "values"
    if is_masked:
        sources["values"] = g.emit("Where", f"input/{MASK}", "values", g.constant(-np.inf, np.float32))
    return outputs, sources


def _discrete(g: Graph, part: DiscreteActions, stored: str) -> dict[str, str]:
    index = g.emit("Cast", stored, to=onnx_type(np.int64))
    if part.is_joint:
        return {
            name: g.emit("Gather", g.constant(table, table.dtype), index, axis=0) for name, table in part.tables.items()
        }
    values = g.emit("Add", index, g.constant(part.starts))
    return {
        one.name: g.emit("Cast", _columns(g, values, part.spans[one.name]), to=onnx_type(one.dtype))
        for one in part.fields
    }


def _continuous(g: Graph, part: ContinuousActions, stored: str) -> dict[str, str]:
    flat = g.emit("Cast", stored, to=onnx_type(np.float64))
    for op, numbers in (("Mul", part.reach), ("Add", part.middle), ("Max", part.low), ("Min", part.high)):
        flat = g.emit(op, flat, g.constant(numbers, np.float64))
    leaves = {}
    for field in part.fields:
        values = _columns(g, flat, part.spans[field.name])
        leaves[field.name] = g.emit(
            "Cast", g.emit("Round", values) if is_whole(field) else values, to=onnx_type(field.dtype)
        )
    return leaves


def _columns(g: Graph, source: str, span: slice) -> str:
    return g.emit("Slice", source, g.constant([span.start]), g.constant([span.stop]), g.constant([1]))


def _name(g: Graph, side: str, sources: dict[str, str]) -> None:
    g.nodes += [helper.make_node("Identity", [source], [f"{side}/{name}"]) for name, source in sources.items()]


def _front(obs_spec: ObservationSpec, actions: ActionSpec, signature: Signature) -> tuple[dict[str, Port], Graph]:
    """Returns the model's inputs, and the nodes from each `given/<name>` to the stored graph's `input/<name>`."""
    g = Graph()
    images = {image.name: image for image in obs_spec.images}
    # The caller keeps the state, and passes it as the episode's latest observations and actions.
    steps = (obs_spec.history,) if obs_spec.history > 1 else ()
    inputs = {field.name: (field.dtype, (*steps, *field.shape)) for field in obs_spec.given}
    sources = {field.name: f"given/{field.name}" for field in signature.inputs}
    for given, stored in zip(obs_spec.given, obs_spec.frames, strict=True):
        if given.items:
            inputs[given.name] = (stored.dtype, (*steps, *stored.shape))
        if given.name in images:
            sources[given.name] = stored_image(
                g, sources[given.name], given, images[given.name], stored, obs_spec.history
            )
    if obs_spec.past_actions and actions.is_continuous and (box := actions.continuous):
        inputs[PAST_ACTIONS] = ("float32", (obs_spec.history, actions.size))
        gains = np.divide(1, box.reach, np.zeros(actions.size), where=box.reach > 0)
        offsets = g.emit("Sub", sources[PAST_ACTIONS], g.constant(box.middle, np.float32))
        sources[PAST_ACTIONS] = g.emit("Mul", offsets, g.constant(gains, np.float32))
    elif obs_spec.past_actions:
        inputs[PAST_ACTIONS] = (obs_spec.features[-1].dtype, obs_spec.features[-1].shape)
    if actions.discrete and _marks_each_action(obs_spec.mask_fields, actions.discrete):
        masks = g.emit(
            "Reshape", f"given/{obs_spec.mask_fields[0].name}", g.constant([-1, obs_spec.history, obs_spec.actions])
        )
        sources[MASK] = g.emit("Cast", g.emit("Gather", masks, g.constant(-1), axis=1), to=onnx_type(np.bool_))
    elif obs_spec.masked:
        inputs[MASK] = ("bool", (obs_spec.actions,))
    inputs |= {field.name: (field.dtype, field.shape) for field in obs_spec.memory_fields}
    _name(g, "input", sources)
    return inputs, g


def _marks_each_action(fields: tuple[Field, ...], actions: DiscreteActions) -> bool:
    return [field.size for field in fields] == [actions.count] and not is_padded(fields[0].shape, actions.counts)


def _unlike(name: str, taken: list[str], side: str) -> str:
    return _unlike(f"{side}_{name}", taken, side) if name in taken else name


def _port(name: str, dtype: str, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx_type(dtype), ["batch", *shape])
