"""Writes a saved policy as an ONNX file. It needs no torch, and imports none of the user's code."""

from dataclasses import dataclass
from typing import Any

import onnx

from relive.api.config import read_config
from relive.api.loading import find_policy
from relive.errors import ReliveError
from relive.run.export import standalone_model
from relive.run.outputs import explaining, output_path, replacing


@dataclass(frozen=True)
class Exported:
    step: int
    inputs: list[dict[str, Any]]  # each one's name, dtype and shape
    outputs: list[dict[str, Any]]
    had_wrappers: bool


def export(run: str, out: str, which: str | int) -> Exported:
    file, folder = find_policy(run, which)
    if not file.graph:
        raise ReliveError(
            "This policy cannot be exported, as its network could not be saved as a graph. Training said why when it "
            "started. Replace that operation in your network, and train again with warm_start set to this run."
        )
    had_wrappers = bool(folder and read_config(folder.config).get("wrappers"))
    path, model = output_path(out, "--out", ".onnx"), standalone_model(file)
    with replacing(path) as partial, explaining(path):
        partial.write_bytes(model.SerializeToString())
    inputs, outputs = (list(map(_described, ports)) for ports in (model.graph.input, model.graph.output))
    return Exported(file.step, inputs, outputs, had_wrappers)


def _described(port: onnx.ValueInfoProto) -> dict[str, Any]:
    tensor = port.type.tensor_type
    shape = [dim.dim_param or dim.dim_value for dim in tensor.shape.dim]
    return {"name": port.name, "dtype": str(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)), "shape": shape}
