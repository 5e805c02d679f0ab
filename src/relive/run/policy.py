"""A trained policy, and its file. Loading and acting need no torch, and run none of the user's code."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from relive.engine.runtime import bind, open_session
from relive.engine.stored import check_stored_graph
from relive.envs.spaces import Actions, Spaces, Writer, check_same_spaces, describe_field, read_field
from relive.errors import ReliveError
from relive.experience import Array, Arrays, Field
from relive.run.files import MALFORMED, DamagedFile, load_state, save_state

_LARGEST_OBSERVATION = 2**25  # elements


@dataclass(frozen=True)
class PolicyFile:
    fields: tuple[Field, ...]
    actions: Actions
    weights: Arrays
    graph: bytes  # ONNX, from `input/<field>` and `weight/<name>` to `action` and `values`; empty if untraceable
    epsilon: float
    step: int

    def save(self, path: Path) -> None:
        state = {
            "observation": [describe_field(field) for field in self.fields],
            "action": describe_field(self.actions.field),
            "weights": self.weights,
            "graph": np.frombuffer(self.graph, np.uint8),
            "epsilon": self.epsilon,
            "step": self.step,
        }
        save_state(path, "policy", state)

    @classmethod
    def read(cls, path: Path) -> "PolicyFile":
        state = load_state(path, "policy")
        try:
            fields, action = tuple(map(read_field, state["observation"])), read_field(state["action"])
            numbers = [number for field in (*fields, action) for number in (*field.shape, *field.counts)]
            if not fields or not all(type(number) is int and number > 0 for number in numbers):
                raise ValueError("it declares an impossible space")
            if sum(field.size for field in fields) > _LARGEST_OBSERVATION or action.size > 64:
                raise ValueError("it declares an absurdly large space")
            if any(np.dtype(field.dtype).kind not in "biuf" for field in (*fields, action)):
                raise ValueError("it declares a space that is not numbers")
            graph, actions = state["graph"].tobytes(), Actions(action)
            if graph:
                shapes = {f"input/{field.name}": (1, *field.shape) for field in fields}
                shapes |= {f"weight/{name}": array.shape for name, array in state["weights"].items()}
                check_stored_graph(
                    graph, shapes | {name: one.shape for name, one in acting_outputs(actions, 1).items()}
                )
            return cls(fields, actions, state["weights"], graph, state["epsilon"], state["step"])
        except MALFORMED as error:
            raise DamagedFile(f"{path} is not a valid policy: {str(error).rstrip('.')}.") from error


def acting_outputs(actions: Actions, rows: int) -> Arrays:
    return {"action": np.zeros(rows, np.int64), "values": np.zeros((rows, actions.count), np.float32)}


class Policy:
    """Acts on observations as the environment gives them. Get one from `relive.load` or a training's result."""

    def __init__(
        self,
        fields: tuple[Field, ...],
        actions: Actions,
        compile: Callable[[Arrays, Arrays], Callable[[], None]],
        epsilon: float = 0.0,
        step: int = 0,
    ) -> None:
        self.step = step  # of training, when these weights were taken
        self._fields, self._actions, self._epsilon = fields, actions, epsilon
        self._writer = Writer(fields)
        rng = np.random.default_rng(0)
        self._inputs = {field.name: field.examples(1, rng) for field in fields}
        self._outputs = acting_outputs(actions, 1)
        self._run = compile(self._inputs, self._outputs)
        self._rng = np.random.default_rng()
        self._file: PolicyFile | None = None
        self._lock = threading.Lock()  # the arrays are shared between calls

    def reset(self, seed: int | None = None) -> None:
        """Call at each episode's start. A `seed` makes the exploratory actions that follow repeatable."""
        if seed is not None:
            self._rng = np.random.default_rng(seed)

    def act(self, observation: Any, *, explore: bool = False, mask: Any = None) -> Any:
        """The best action, as the environment takes it.

        With `explore`, a random one with the chance that training had reached. `mask` has one truth value for each
        action, in the order of `values`; only those marked are chosen.
        """
        legal = None if mask is None else self._legal(mask)
        with self._lock:
            self._evaluate(observation)
            index = self._outputs["action"].item()
            if legal is not None:
                index = legal[self._outputs["values"][0, legal].argmax()]
            if explore and self._rng.random() < self._epsilon:
                index = self._rng.choice(self._actions.count if legal is None else legal)
        return self._actions.decode(index)

    def values(self, observation: Any) -> Array:
        """Each action's expected discounted return, in the environment's reward units."""
        with self._lock:
            self._evaluate(observation)
            values: Array = self._outputs["values"][0].copy()
        return values

    def _check_fits(self, spaces: Spaces) -> None:
        check_same_spaces(spaces, self._fields, self._actions, "The environment", "the policy")

    def _evaluate(self, observation: Any) -> None:
        self._writer.write(observation, self._inputs, 0)
        self._run()

    def _legal(self, mask: Any) -> Array:
        marks = np.ravel(mask)
        if len(marks) != self._actions.count or not np.isin(marks, (0, 1)).all():
            raise ReliveError(f"mask needs true or false for each of the {self._actions.count} actions, not {mask!r}.")
        if not marks.any():
            raise ReliveError("mask allows no action. Mark at least one as legal.")
        return np.flatnonzero(marks)

    def __reduce__(self) -> tuple[Any, ...]:
        """So that it can be copied, or sent to another process."""
        if self._file is None:
            raise ReliveError("A policy that acts through PyTorch cannot be copied. Use relive.load in each process.")
        return policy_from_graph, (self._file,)

    def __repr__(self) -> str:
        inputs = sum(field.size for field in self._fields)
        return f"<relive.Policy from step {self.step:,}: {inputs} inputs, {self._actions.count} actions>"


def policy_from_graph(file: PolicyFile) -> Policy:
    def compile(inputs: Arrays, outputs: Arrays) -> Callable[[], None]:
        arrays = {f"input/{name}": array for name, array in inputs.items()}
        arrays |= {f"weight/{name}": array for name, array in file.weights.items()}
        return bind(open_session(file.graph, batch=1), arrays, outputs)

    policy = Policy(file.fields, file.actions, compile, file.epsilon, file.step)
    policy._file = file
    return policy
