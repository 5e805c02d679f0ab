"""A model and a VAE as they are saved on their own. Reading one needs no torch, and runs none of the user's code."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.files import MALFORMED, DamagedFile, load_state, save_state
from relive.core.observation_spec import ACTION, ObservationSpec
from relive.core.run_dir import RunFolder, as_path
from relive.core.types import Array, Arrays, Field, State, check_fields
from relive.engine.validate_graph import check_stored_graph
from relive.envs.spaces import Spaces
from relive.envs.spaces_only import describe_spaces, read_spaces
from relive.policy.file import describe_obs_spec, read_obs_spec


def _located(given: Any, setting: str, kind: str) -> Path:
    """Returns the file itself, or that of the run which `given` names."""
    path = as_path(given, setting)
    path = getattr(RunFolder(path), kind) if path.is_dir() else path
    if not path.is_file():
        raise ReliveError(
            f"There is no {path}. As {setting}, give a file that `relive {kind}` wrote, or a run that has such a file."
        )
    return path


@dataclass(frozen=True)
class DataRange:
    """What a model has seen of the real environment."""

    starts: Arrays  # some first observations, as they are stored
    low: Arrays  # each measured element's range
    high: Arrays
    rewards: Array  # the lowest and the highest
    time_limit: int  # or 0, if no episode met one


@dataclass(frozen=True)
class ModelFile:
    """A saved dynamics model."""

    spaces: Spaces
    hidden: tuple[int, ...] | None  # None for the user's own network
    weights: Arrays
    graph: bytes  # ONNX, from `input/<field>` and `weight/<name>` to the `model_outputs`; empty if untraceable
    data_range: DataRange

    def save(self, path: Path) -> None:
        state = {
            "spaces": describe_spaces(self.spaces),
            **describe_obs_spec(self.spaces.obs_spec),
            "hidden": self.hidden,
        }
        parts = {"weights": self.weights, "graph": np.frombuffer(self.graph, np.uint8)}
        save_state(path, "model", state | parts | {"territory": asdict(self.data_range)})

    @classmethod
    def read(cls, given: Any, setting: str = "model_file") -> "ModelFile":
        state = load_state(path := _located(given, setting, "model"), "model")
        try:
            spaces = read_spaces(state["spaces"])
            check_fields(spaces.fields)
            spaces = spaces.seen_through(obs_spec := read_obs_spec(state, spaces.fields, spaces.actions))
            if graph := state["graph"].tobytes():
                shapes = {f"input/{field.name}": (1, *field.shape) for field in obs_spec.seen}
                shapes[f"input/{ACTION}"] = (1, *spaces.actions.stored_field.shape)
                shapes |= {f"weight/{name}": array.shape for name, array in state["weights"].items()}
                check_stored_graph(
                    graph, shapes | {name: one.shape for name, one in model_outputs(obs_spec, 1).items()}
                )
            hidden = None if state["hidden"] is None else tuple(state["hidden"])
            return cls(spaces, hidden, state["weights"], graph, DataRange(**state["territory"]))
        except MALFORMED as error:
            raise DamagedFile(f"{path} is not a valid model: {str(error).rstrip('.')}.") from error


def model_outputs(obs_spec: ObservationSpec, rows: int) -> Arrays:
    """Returns zeroed outputs of a model's graph: each field's mean, or probabilities for categories and bits."""

    def expected(field: Field) -> Array:
        if field.counts:
            return np.zeros((rows, field.size, max(field.counts)), np.float32)
        is_narrow = field.binary or np.can_cast(field.dtype, np.float32)
        return np.zeros((rows, *field.shape), np.float32 if is_narrow else np.float64)

    numbers = {name: np.zeros(rows, np.float32) for name in ("reward", "ending")}
    return {f"next/{field.name}": expected(field) for field in obs_spec.stored} | numbers


@dataclass(frozen=True)
class VaeFile:
    """A saved VAE."""

    given: tuple[int, ...]  # the height, width and channels of the images that it was made for
    frame: tuple[int, ...]  # the same, once they are stored
    dtype: str  # likewise
    settings: State  # those that it needs of a run
    weights: Arrays

    def save(self, path: Path) -> None:
        save_state(path, "vae", vars(self))

    @classmethod
    def read(cls, given: Any) -> "VaeFile":
        state = load_state(path := _located(given, "vae_file", "vae"), "vae")
        try:
            shapes = (tuple(state["given"]), tuple(state["frame"]))
            return cls(*shapes, str(state["dtype"]), dict(state["settings"]), dict(state["weights"]))
        except MALFORMED as error:
            raise DamagedFile(f"{path} is not a valid VAE: {str(error).rstrip('.')}.") from error
