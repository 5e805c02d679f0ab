"""Wraps an exported model, so that it takes a log's columns by name and gives its actions' labels."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from relive.engine.graph import Graph, onnx_type
from relive.envs.table import BLANK, CATEGORIES, NUMBERS, Table, TableColumn
from relive.policy.file import PolicyFile

_ML = "ai.onnx.ml"


def with_table(model: onnx.ModelProto, file: PolicyFile) -> onnx.ModelProto:
    """Returns the model with an input for each column if any is recoded, and with labels for labelled actions."""
    table = file.table
    if not (table and (table.recodes_inputs or table.recodes_actions)):
        return model
    graph = model.graph
    prefix = "_table"
    while any(one.name.startswith(prefix) for one in table.inputs):
        prefix += "_"
    front, back = Graph(), Graph()
    inputs, outputs = list(graph.input), list(graph.output)
    inner: dict[str, str] = {}  # the model's ports that are now made or read here
    unknown = None
    if table.recodes_inputs:
        steps = [file.obs_spec.history] if file.obs_spec.history > 1 else []
        inner |= {field.name: f"{prefix}/{field.name}" for field in file.obs_spec.given}
        inputs = [_input_port(one, steps) for one in table.inputs] + [one for one in inputs if one.name not in inner]
        unknown = _coded_inputs(front, table, file, inner)
    if table.recodes_actions:
        ours = [one.name for one in outputs[: len(file.actions.fields)]]
        inner |= {name: f"{prefix}/{name}" for name in ours}
        names = _labelled_actions(back, table, [inner[name] for name in ours], [one.name for one in inputs])
        outputs[: len(ours)] = [_output_port(*pair) for pair in zip(names, table.actions, strict=True)]
    if unknown and outputs[-1].name.endswith("out_of_range"):
        inner[outputs[-1].name] = f"{prefix}/out_of_range"
        back.nodes.append(
            helper.make_node("Or", [inner[outputs[-1].name], f"{prefix}/front{unknown}"], [outputs[-1].name])
        )
    for node in graph.node:
        for side in (node.input, node.output):
            side[:] = [inner.get(name, name) for name in side]
    for part, name in ((front, "front"), (back, "back")):
        _rename_temporaries(part, f"{prefix}/{name}")
    nodes, constants = [*front.nodes, *graph.node, *back.nodes], [*front.constants, *graph.initializer, *back.constants]
    wrapped = helper.make_model(
        helper.make_graph(nodes, graph.name, inputs, outputs, constants),
        opset_imports=[*model.opset_import, helper.make_opsetid(_ML, 2)],
        ir_version=model.ir_version,
        producer_name=model.producer_name,
    )
    onnx.checker.check_model(wrapped, full_check=True)
    return wrapped


def _rename_temporaries(g: Graph, prefix: str) -> None:
    own = {one.name for one in g.constants} | {name for node in g.nodes for name in node.output if name[0] == "#"}
    for constant in g.constants:
        constant.name = prefix + constant.name
    for node in g.nodes:
        for side in (node.input, node.output):
            side[:] = [prefix + name if name in own else name for name in side]


def _input_port(column: TableColumn, steps: list[int]) -> onnx.ValueInfoProto:
    kind = TensorProto.STRING if column.labels else TensorProto.DOUBLE
    return helper.make_tensor_value_info(column.name, kind, ["batch", *steps])


def _output_port(name: str, column: TableColumn) -> onnx.ValueInfoProto:
    kind = TensorProto.FLOAT
    if column.labels:
        kind = TensorProto.STRING if isinstance(column.labels[0], str) else TensorProto.INT64
    return helper.make_tensor_value_info(name, kind, ["batch"])


def _looked_up(g: Graph, source: str, **attributes: object) -> str:
    result = g.emit("LabelEncoder", source, **attributes)
    g.nodes[-1].domain = _ML
    return result


def _coded_inputs(g: Graph, table: Table, file: PolicyFile, inner: dict[str, str]) -> str | None:
    """Adds the nodes that `Table.parts` stands for. Returns bool [batch], true where the latest label is unknown."""
    parts: dict[str, list[str]] = {NUMBERS: [], CATEGORIES: []}
    flags, unknown = [], None
    for column in table.inputs:
        if column.labels:
            keys = ["" if label == BLANK else str(label) for label in column.labels]
            codes = _looked_up(g, column.name, keys_strings=keys, values_int64s=range(len(keys)), default_int64=-1)
            is_unknown = g.emit("Less", codes, g.constant(0))
            parts[CATEGORIES].append(g.emit("Where", is_unknown, g.constant(int(column.usual)), codes))
            unknown = g.emit("Or", unknown, is_unknown) if unknown else is_unknown
        elif column.has_blanks:
            is_blank = g.emit("IsNaN", column.name)
            parts[NUMBERS].append(g.emit("Where", is_blank, g.constant(column.usual, np.float64), column.name))
            flags.append(g.emit("Cast", is_blank, to=TensorProto.DOUBLE))
        else:
            parts[NUMBERS].append(column.name)
    parts[NUMBERS] += flags
    for field in file.obs_spec.given:
        columns = [g.emit("Unsqueeze", one, g.constant([-1])) for one in parts[CATEGORIES if field.counts else NUMBERS]]
        joined = g.emit("Concat", *columns, axis=-1)
        g.nodes.append(helper.make_node("Cast", [joined], [inner[field.name]], to=onnx_type(field.dtype)))
    return g.emit("Gather", unknown, g.constant(-1), axis=1) if unknown and file.obs_spec.history > 1 else unknown


def _labelled_actions(g: Graph, table: Table, sources: list[str], taken: list[str]) -> list[str]:
    """Adds the nodes that `Table.label` stands for, and returns the names of their outputs."""
    names = [f"action.{one.name}" if len(table.actions) > 1 else "action" for one in table.actions]
    names = [f"output_{name}" if name in taken else name for name in names]
    for part, source in zip((CATEGORIES, NUMBERS), sources, strict=False):
        places = table.places("action", part)
        rows = g.emit("Reshape", source, g.constant([-1, len(places)]))
        for element, place in enumerate(places):
            values, labels = g.emit("Gather", rows, g.constant(element), axis=1), table.actions[place].labels
            if labels and isinstance(labels[0], str):
                values = _looked_up(g, values, keys_int64s=range(len(labels)), values_strings=labels)
            elif labels:
                values = g.emit("Gather", g.constant(labels), values, axis=0)
            g.nodes.append(helper.make_node("Identity", [values], [names[place]]))
    return names
