"""What a policy's acting graph takes and gives. A policy file lists this beside the graph."""

from dataclasses import dataclass

from relive.core.observation_spec import NEXT_MEMORY, ObservationSpec
from relive.core.types import Arrays, Field, State, check_fields, describe_field, read_field
from relive.envs.actions.spec import ActionSpec


@dataclass(frozen=True)
class Signature:
    """The inputs and outputs of `Agent.act`, each without its batch axis.

    `state` names the inputs that also hold earlier steps of the episode, and so are carried from step to step.
    """

    inputs: tuple[Field, ...]
    outputs: tuple[Field, ...]
    state: tuple[str, ...]

    @classmethod
    def of(cls, obs_spec: ObservationSpec, outputs: Arrays) -> "Signature":
        """Returns the signature of an agent that gave these `outputs` for a batch."""
        fields = tuple(Field(name, (), array.shape[1:], str(array.dtype)) for name, array in outputs.items())
        return cls(obs_spec.seen, fields, obs_spec.carried)

    def describe(self) -> State:
        """Returns it as data, for a file."""
        return {
            "inputs": [field.name for field in self.inputs],
            "outputs": [describe_field(field) for field in self.outputs],
            "state": list(self.state),
        }

    @classmethod
    def read(cls, description: State, obs_spec: ObservationSpec, actions: ActionSpec) -> "Signature":
        """Returns the signature that `describe` described. Raises ValueError if it does not fit the spaces."""
        outputs = tuple(map(read_field, description["outputs"]))
        check_fields(outputs)
        shapes = {field.name: field.shape for field in outputs}
        needed: dict[str, tuple[int, ...]] = {"action": actions.stored_field.shape}
        if actions.discrete:
            needed["values"] = (actions.count,)
        if actions.continuous:
            needed |= {"center": (actions.size,), "spread": (actions.size,)}
        if obs_spec.memory_fields:
            needed[NEXT_MEMORY] = obs_spec.memory_fields[0].shape
        if not needed.items() <= shapes.items():
            raise ValueError("its outputs do not fit its actions")
        return cls(obs_spec.seen, outputs, obs_spec.carried)
