"""The acting step, which training, `Online`, self-play and a loaded policy share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from relive.core.errors import ReliveError
from relive.core.observation_spec import MASK, MEMORY, NEXT_MEMORY, ObservationSpec
from relive.core.schedules import Counters
from relive.core.types import Array, Arrays, Field
from relive.exploration.base import Choice, Explorer
from relive.policy.preprocessing import ObservationPreprocessor


class PolicyState(NamedTuple):
    """What a policy carries from one step of an episode to the next. `PolicyState()` is an episode's first."""

    inputs: Arrays | None = None  # the network's at the last step, if it stacks frames or has a memory
    action: Any = None  # the last one, as it is stored, likewise
    exploration: list[float] | None = None  # the explorer's, such as a held random action


class ActingStep:
    """Turns observations and states into network outputs, for a fixed number of rows.

    `forward` is a compiled call that reads `inputs`. `step` takes and returns each row's state. An actor whose
    environments keep their rows leaves the state in `inputs`, and calls `observe` and `explore` itself.
    """

    def __init__(self, obs_spec: ObservationSpec, inputs: Arrays, forward: Callable[[], Arrays]) -> None:
        self.obs_spec = obs_spec
        self.inputs = inputs
        self._forward = forward
        self._outputs: Arrays = {}
        self.forward = self._forward_and_keep if obs_spec.memory_fields else forward
        self.masks: Array | None = inputs.get(MASK)
        self.preprocessor = ObservationPreprocessor(obs_spec)

    def _forward_and_keep(self) -> Arrays:
        self._outputs = self._forward()
        return self._outputs

    def carry_memory(self, rows: Sequence[int]) -> None:
        """Moves these rows' memory on to what the last `forward` gave."""
        if self._outputs:
            for row in rows:
                self.inputs[MEMORY][row] = self._outputs[NEXT_MEMORY][row]

    def observe(self, row: int, stored: Arrays, index: int, action: Any) -> None:
        """Adds the observation `stored[index]` to a row's inputs. `action` led to it, or is None after a reset."""
        self.preprocessor.see(stored, index, action, self.inputs, row)

    def explore(
        self, explorer: Explorer, rows: list[int], counters: Counters, extras: tuple[Field, ...]
    ) -> tuple[list[Choice], Arrays]:
        """Returns the explorer's choice for each of `rows`, and all rows' `extras`, which last until the next call."""
        if not extras:
            return explorer.choose(rows, counters, self.forward, self.masks), {}
        outputs = self.forward()  # in the warm-up too, where an explorer would skip it
        choices = explorer.choose(rows, counters, lambda: outputs, self.masks)
        self.carry_memory(rows)
        try:
            return choices, {field.name: outputs[field.name] for field in extras}
        except KeyError as name:
            raise ReliveError(f"The agent declares the extra column {name}. Return it from `explore` too.") from None

    def step(
        self,
        observations: Sequence[Arrays],
        states: Sequence[PolicyState],
        select: Callable[["ActingStep"], Sequence[Any]],
    ) -> tuple[Sequence[Any], list[PolicyState]]:
        """Returns an action and the next state for each observation, which is stored as [1, ...] arrays.

        `select` gives each row's action once the inputs are ready. It calls `forward` if it needs the network.
        """
        for row, state in enumerate(states):
            for name, past in (state.inputs or {}).items():
                self.inputs[name][row] = past
            self.observe(row, observations[row], 0, state.action)
        actions = select(self)
        self.carry_memory(range(len(states)))
        if not self.obs_spec.remembers:
            return actions, list(states)
        return actions, [
            state._replace(inputs={name: array[row].copy() for name, array in self.inputs.items()}, action=actions[row])
            for row, state in enumerate(states)
        ]
