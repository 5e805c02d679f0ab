"""A policy as it is saved. Reading one needs no torch, and runs none of the user's code."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from relive.core.files import MALFORMED, DamagedFile, load_state, save_state
from relive.core.observation_spec import Image, ObservationSpec, image_axes
from relive.core.types import MOST_ELEMENTS, Arrays, Field, State, check_fields, describe_field, read_field
from relive.engine.validate_graph import check_stored_graph
from relive.envs.actions.spec import ActionSpec
from relive.envs.names import Naming
from relive.envs.spaces import Spaces, action_space_of, space_of
from relive.envs.table import Table
from relive.exploration.base import ExplorationLevel
from relive.policy.ranges import Ranges
from relive.policy.signature import Signature

_LONGEST = 4096  # a history, or a stored image's side


@dataclass(frozen=True)
class PolicyFile:
    """All that is needed to act: the spaces, the weights, and the acting graph with its signature."""

    obs_spec: ObservationSpec
    actions: ActionSpec
    signature: Signature
    weights: Arrays
    graph: bytes  # ONNX, from `input/<field>` and `weight/<name>` to the signature's outputs; empty if untraceable
    exploration: ExplorationLevel
    step: int
    ranges: Ranges | None = None  # unknown for a policy from before format 4
    table: Table | None = None  # if it was trained on a log's columns

    def spaces(self) -> Spaces:
        """Returns the spaces that it acts in, with its names. An observation's bounds are not kept."""
        naming = Naming.of(self.obs_spec.given, self.actions.fields, self.table)
        return Spaces(space_of(self.obs_spec.given), action_space_of(self.actions), naming=naming)

    def save(self, path: Path) -> None:
        state = {
            "observation": [describe_field(field) for field in self.obs_spec.given],
            "actions": self.actions.describe(),
            **describe_obs_spec(self.obs_spec),
            "signature": self.signature.describe(),
            "weights": self.weights,
            "graph": np.frombuffer(self.graph, np.uint8),
            "step": self.step,
            "table": self.table and self.table.describe(),
            "ranges": self.ranges and self.ranges.arrays,
        }
        save_state(path, "policy", state | self.exploration._asdict())

    @classmethod
    def read(cls, path: Path) -> "PolicyFile":
        state = load_state(path, "policy")
        try:
            fields = tuple(map(read_field, state["observation"]))
            check_fields(fields)
            actions = ActionSpec.read(state["actions"])
            obs_spec = read_obs_spec(state, fields, actions)
            signature = Signature.read(state["signature"], obs_spec, actions)
            if graph := state["graph"].tobytes():
                shapes = {f"input/{field.name}": (1, *field.shape) for field in signature.inputs}
                shapes |= {f"weight/{name}": array.shape for name, array in state["weights"].items()}
                shapes |= {field.name: (1, *field.shape) for field in signature.outputs}
                check_stored_graph(graph, shapes)
            exploration = ExplorationLevel(*(float(state[name]) for name in ExplorationLevel._fields))
            ranges = Ranges.read(state.get("ranges"), obs_spec)
            table = Table.read(state.get("table"))
            return cls(obs_spec, actions, signature, state["weights"], graph, exploration, state["step"], ranges, table)
        except MALFORMED as error:
            raise DamagedFile(f"{path} is not a valid policy: {str(error).rstrip('.')}.") from error


def describe_obs_spec(obs_spec: ObservationSpec) -> State:
    """Returns the image conversions, frame stack and masking of a specification as data, for a file."""
    stacking: State = {"history": obs_spec.history, "past_actions": obs_spec.past_actions, "masked": obs_spec.masked}
    stacking |= {"memory": obs_spec.memory, "memory_size": obs_spec.memory_size, "max_items": obs_spec.max_items}
    return {"images": [asdict(image) for image in obs_spec.images], "view": stacking}


def read_obs_spec(state: State, fields: tuple[Field, ...], actions: ActionSpec) -> ObservationSpec:
    """Returns the observation specification that `describe_obs_spec` described."""
    images = tuple(Image(**image | {"size": tuple(image["size"])}) for image in state["images"])
    obs_spec = ObservationSpec(fields, actions.branches, images, **state["view"], action_size=actions.size)
    lengths = [obs_spec.history, *(side for image in images for side in image.size)]
    if not all(type(length) is int and 0 < length <= _LONGEST for length in lengths):
        raise ValueError("it declares an impossible history or image")
    shapes = {field.name: field.shape for field in fields}
    for image in images:
        _, height, width, channels = image_axes(shapes[image.name], image.layout)
        new_height, new_width = image.size
        is_vast = max(height * new_height, width * new_width, width * new_height) > MOST_ELEMENTS
        if is_vast or (image.grayscale and channels != 3) or not 0 <= image.to_bytes <= 255:
            raise ValueError("it declares an impossible image")
    check_fields(obs_spec.seen)
    return obs_spec
