"""Writes a saved policy as an ONNX file. It needs no torch, and imports none of the user's code."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import onnx

from relive.builder.config import Given, read_config
from relive.builder.load_policy import find_policy
from relive.core.errors import ReliveError
from relive.core.observation_spec import ObservationSpec
from relive.core.output_paths import explaining, output_path, replacing
from relive.policy.export import standalone_model


@dataclass(frozen=True)
class Exported:
    step: int
    inputs: list[dict[str, Any]]  # each one's name, dtype and shape
    outputs: list[dict[str, Any]]
    notes: list[str]  # what a caller of the model must know, beyond its inputs and outputs


def export(run: str, out: str, which: str | int) -> Exported:
    file, folder = find_policy(run, which)
    if not file.graph:
        raise ReliveError(
            "This policy cannot be exported, as its network could not be saved as a graph. Training said why when it "
            "started. Replace that operation in your network, and train again with warm_start set to this run."
        )
    notes = list(_notes(file.obs_spec, read_config(folder.config) if folder else {}))
    path, model = output_path(out, "--out", ".onnx"), standalone_model(file)
    with replacing(path) as partial, explaining(path):
        partial.write_bytes(model.SerializeToString())
    inputs, outputs = (list(map(_described, ports)) for ports in (model.graph.input, model.graph.output))
    return Exported(file.step, inputs, outputs, notes)


def _notes(obs_spec: ObservationSpec, config: Given) -> Iterator[str]:
    if obs_spec.history > 1:
        yield (
            f"It takes the latest {obs_spec.history} observations, oldest first, on the axis after the batch. "
            "At an episode's start, repeat the first observation."
        )
    if obs_spec.past_actions and obs_spec.has_continuous_actions:
        yield (
            "Each past action is the one that led to the observation in the same place, flattened, in the "
            "environment's units. For an episode's first observation, give the middle of the bounds."
        )
    elif obs_spec.past_actions:
        yield (
            "Each past action is the one that led to the observation in the same place. Give it as its position in "
            f"the values, or as {obs_spec.actions} for an episode's first observation."
        )
    if config.get("atari") is True:
        yield "The Atari preprocessing is not in the file: it takes frames as relive.make_atari gives them."
    if config.get("wrappers"):
        yield (
            "The run's wrappers are not in the file: it takes observations, and gives actions, "
            "as the wrapped environment does."
        )


def _described(port: onnx.ValueInfoProto) -> dict[str, Any]:
    tensor = port.type.tensor_type
    shape = [dim.dim_param or dim.dim_value for dim in tensor.shape.dim]
    return {"name": port.name, "dtype": str(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)), "shape": shape}
