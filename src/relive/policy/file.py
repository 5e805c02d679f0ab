"""A policy as it is saved. Reading one needs no torch, and runs none of the user's code."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from relive.core.files import MALFORMED, DamagedFile, load_state, save_state
from relive.core.observation_spec import Image, ObservationSpec, image_axes
from relive.core.types import Arrays, Field, State
from relive.engine.validate_graph import check_stored_graph
from relive.envs.actions.continuous import ContinuousActions
from relive.envs.spaces import DiscreteActions, describe_field, read_field
from relive.exploration.base import ExplorationLevel

_LARGEST_OBSERVATION = 2**25  # elements
_LONGEST = 4096  # a history, or a stored image's side
_LATER = ("temperature", "noise")  # which earlier formats lack


@dataclass(frozen=True)
class PolicyFile:
    obs_spec: ObservationSpec
    actions: DiscreteActions | ContinuousActions
    weights: Arrays
    graph: bytes  # ONNX, from `input/<field>` and `weight/<name>` to the `acting_outputs`; empty if untraceable
    exploration: ExplorationLevel
    step: int

    def save(self, path: Path) -> None:
        obs_spec = self.obs_spec
        state = {
            "observation": [describe_field(field) for field in obs_spec.given],
            **_describe_actions(self.actions),
            **describe_view(obs_spec),
            "weights": self.weights,
            "graph": np.frombuffer(self.graph, np.uint8),
            "step": self.step,
        }
        save_state(path, "policy", state | self.exploration._asdict())

    @classmethod
    def read(cls, path: Path) -> "PolicyFile":
        state = load_state(path, "policy")
        try:
            fields = tuple(map(read_field, state["observation"]))
            check_fields(fields)
            graph, actions = state["graph"].tobytes(), _read_actions(state)
            obs_spec = read_view(state, fields, actions)
            if graph:
                shapes = {f"input/{field.name}": (1, *field.shape) for field in obs_spec.seen}
                shapes |= {f"weight/{name}": array.shape for name, array in state["weights"].items()}
                shapes |= {name: array.shape for name, array in acting_outputs(actions, 1).items()}
                check_stored_graph(graph, shapes)
            exploration = ExplorationLevel(float(state["epsilon"]), *(float(state.get(one, 0)) for one in _LATER))
            return cls(obs_spec, actions, state["weights"], graph, exploration, state["step"])
        except MALFORMED as error:
            raise DamagedFile(f"{path} is not a valid policy: {str(error).rstrip('.')}.") from error


def _describe_actions(actions: DiscreteActions | ContinuousActions) -> State:
    if isinstance(actions, DiscreteActions):
        return {"action": describe_field(actions.field)}
    return {"controls": {"fields": list(map(describe_field, actions.fields)), "low": actions.low, "high": actions.high}}


def _read_actions(state: State) -> DiscreteActions | ContinuousActions:
    if "controls" not in state:
        action = read_field(state["action"])
        check_fields((action,), largest=64)
        return DiscreteActions(action)
    fields = tuple(map(read_field, state["controls"]["fields"]))
    check_fields(fields)
    return ContinuousActions(fields, state["controls"]["low"], state["controls"]["high"])


def describe_view(obs_spec: ObservationSpec) -> State:
    stacking = {"history": obs_spec.history, "past_actions": obs_spec.past_actions, "masked": obs_spec.masked}
    return {"images": [asdict(image) for image in obs_spec.images], "view": stacking}


def read_view(state: State, fields: tuple[Field, ...], actions: DiscreteActions | ContinuousActions) -> ObservationSpec:
    """Format 1 has none: its policies see each observation as it is given."""
    images = tuple(Image(**image | {"size": tuple(image["size"])}) for image in state.get("images", ()))
    obs_spec = ObservationSpec(fields, actions.count, images, **state.get("view", {}), controls=actions.size)
    lengths = [obs_spec.history, *(side for image in images for side in image.size)]
    if not all(type(length) is int and 0 < length <= _LONGEST for length in lengths):
        raise ValueError("it declares an impossible history or image")
    shapes = {field.name: field.shape for field in fields}
    for image in images:
        _, height, width, channels = image_axes(shapes[image.name], image.layout)
        new_height, new_width = image.size
        is_vast = max(height * new_height, width * new_width, width * new_height) > _LARGEST_OBSERVATION
        if is_vast or (image.grayscale and channels != 3) or not 0 <= image.to_bytes <= 255:
            raise ValueError("it declares an impossible image")
    check_fields(obs_spec.seen)
    return obs_spec


def check_fields(fields: tuple[Field, ...], largest: int = _LARGEST_OBSERVATION) -> None:
    numbers = [number for field in fields for number in (*field.shape, *field.counts)]
    if not fields or not all(type(number) is int and number > 0 for number in numbers):
        raise ValueError("it declares an impossible space")
    if sum(field.size for field in fields) > largest:
        raise ValueError("it declares an absurdly large space")
    if any(np.dtype(field.dtype).kind not in "biuf" for field in fields):
        raise ValueError("it declares a space that is not numbers")


def acting_outputs(actions: DiscreteActions | ContinuousActions, rows: int) -> Arrays:
    if actions.size:
        return {name: np.zeros((rows, actions.size), np.float32) for name in ("action", "center", "spread")}
    return {"action": np.zeros(rows, np.int64), "values": np.zeros((rows, actions.count), np.float32)}
