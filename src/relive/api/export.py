"""`relive.export`: writes a policy as an ONNX file. It needs no torch, and imports none of the user's code."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from relive.api.export_description import describe_policy
from relive.builder.config import Given, read_config
from relive.builder.load_policy import find_policy
from relive.core.errors import ReliveError, as_option
from relive.core.observation_spec import ObservationSpec
from relive.core.output_paths import atomic_output, output_path, reporting_write_errors
from relive.core.run_dir import RunFolder, as_path
from relive.envs.table import Table
from relive.policy.export import standalone_model
from relive.policy.export_table import with_table
from relive.policy.file import PolicyFile
from relive.policy.policy import Policy


@dataclass(frozen=True, repr=False)
class ExportResult:
    """An exported ONNX file, and how to call it."""

    path: Path
    step: int  # of training, when the weights were taken
    inputs: list[dict[str, Any]]  # each one's name, dtype and shape
    outputs: list[dict[str, Any]]
    notes: list[str]  # what a caller of the model must know, beyond its inputs and outputs
    description: dict[str, Any]  # the names, labels, ranges and run, as the model's metadata "relive" has them

    def __repr__(self) -> str:
        lines = [f"Wrote the policy from step {self.step:,} to {self.path}."]
        for side, ports in (("input ", self.inputs), ("output", self.outputs)):
            for port in ports:
                lines.append(f"  {side} {port['name']}: {port['dtype']} [{', '.join(map(str, port['shape']))}]")
        return "\n".join([*lines, *self.notes])


def export(
    run: str | os.PathLike[str] | Policy,
    out: str | os.PathLike[str],
    *,
    which: str | int = "best",
    out_of_range: bool = False,
) -> ExportResult:
    """Writes a policy as one ONNX file, which needs only onnxruntime to act.

    run: a Result, a run's folder, a policy file or a Policy.
    out: the file to write, ending in .onnx.
    which: "best", "last", or the step of a validation whose weights were kept.
    out_of_range: adds a last output of that name, which is true where an input is outside what training saw.
    """
    file, folder = _policy_and_run(run, which)
    config = read_config(folder.config) if folder else None
    if not file.graph:
        raise ReliveError(
            "This policy cannot be exported, as its network could not be saved as a graph. Training said why when it "
            "started. Replace that operation in your network, and train again with warm_start set to this run."
        )
    path = output_path(out, as_option("out"), ".onnx")
    model = with_table(standalone_model(file, out_of_range), file)
    notes = [*_table_notes(file.table), *_notes(file.obs_spec, config)]
    description = describe_policy(file, folder, config or {}) | {"notes": notes}
    onnx.helper.set_model_props(model, {"step": str(file.step), "relive": json.dumps(description, allow_nan=False)})
    with atomic_output(path) as partial, reporting_write_errors(path):
        partial.write_bytes(model.SerializeToString())
    return ExportResult(
        path=as_path(out, "out"),
        step=file.step,
        inputs=[_describe_port(port) for port in model.graph.input],
        outputs=[_describe_port(port) for port in model.graph.output],
        notes=notes,
        description=description,
    )


def _policy_and_run(run: object, which: str | int) -> tuple[PolicyFile, RunFolder | None]:
    """Returns the saved policy, and its run if that is known."""
    if isinstance(run, str | os.PathLike):
        return find_policy(run, which)
    if not isinstance(run, Policy):
        raise ReliveError(f"run must be a Result, a run's folder, a policy file or a Policy, not {run!r}.")
    if which != "best":
        raise ReliveError("which cannot apply to a policy that is already loaded. Give the Result or the run's folder.")
    if run._file is None:
        raise ReliveError(
            "This policy has no saved graph to export: it follows a training's live weights, or acts through PyTorch. "
            'Export the Result or the run\'s folder instead, with which="last" for the latest saved weights.'
        )
    return run._file, None


def _table_notes(table: Table | None) -> Iterator[str]:
    if table and table.recodes_inputs:
        yield (
            'Each input is a column of the log. Spell labels as the log does, and give a blank as "" or NaN. A label '
            "that the log never had counts as blank if the log had blanks there, and else as the commonest."
        )


def _notes(obs_spec: ObservationSpec, config: Given | None) -> Iterator[str]:
    if obs_spec.history > 1:
        yield (
            f"It takes the latest {obs_spec.history} observations, oldest first, on the axis after the batch. "
            "At an episode's start, repeat the first observation."
        )
    if obs_spec.memory_fields:
        yield "It has a memory, the last input. Give zeros at an episode's start, and then each step's next_state."
    for field in (field for field in obs_spec.given if field.items):
        parts = ", ".join(item.name for item in field.items)
        yield f"Each row of {field.name} is one item's numbers ({parts}) and then 1. Fill the other rows with zeros."
    if obs_spec.past_actions and obs_spec.branches and len(obs_spec.branches) + obs_spec.action_size > 1:
        yield (
            "Each past action is the one that led to the observation in the same place: its position in each branch "
            f"of the values, then any continuous numbers from -1 to 1. "
            f"For an episode's first observation, give {obs_spec.no_action}."
        )
    elif obs_spec.past_actions and obs_spec.has_continuous_actions:
        yield (
            "Each past action is the one that led to the observation in the same place, flattened, in the "
            "environment's units. For an episode's first observation, give the middle of the bounds."
        )
    elif obs_spec.past_actions:
        yield (
            "Each past action is the one that led to the observation in the same place. Give it as its position in "
            f"the values, or as {obs_spec.actions} for an episode's first observation."
        )
    if config is None:
        yield "If the policy was trained with wrappers or Atari preprocessing, they are not in the file."
        return
    if config.get("atari") is True:
        yield "The Atari preprocessing is not in the file: it takes frames as relive.make_atari gives them."
    if config.get("wrappers"):
        yield (
            "The run's wrappers are not in the file: it takes observations, and gives actions, "
            "as the wrapped environment does."
        )


def _describe_port(port: onnx.ValueInfoProto) -> dict[str, Any]:
    tensor = port.type.tensor_type
    shape = [dim.dim_param or dim.dim_value for dim in tensor.shape.dim]
    dtype = str(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)).replace("object", "string")
    return {"name": port.name, "dtype": dtype, "shape": shape}
