"""Chooses actions for any number of users or players, who share one policy and each have a past of their own."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from relive.core.observation_spec import MASK
from relive.core.schedules import Counters
from relive.core.types import Array, Arrays, Field, State
from relive.envs.spaces import Spaces
from relive.exploration.base import Explorer
from relive.policy.acting import ActingStep, PolicyState

BATCH = 32  # the streams that its explorer needs
_FEWEST_IN_BATCH = 4

# From whether it explores and a number of rows: the arrays to put observations in, and the call that acts on them.
Compiler = Callable[[bool, int], tuple[Arrays, Callable[[], Arrays]]]


class Move(NamedTuple):
    """A chosen action, as it is stored, with the agent's extras."""

    action: Any
    is_explored: bool
    extras: Mapping[str, Any]
    best: Any = None  # the greedy action, if that was worked out


class StreamPolicy:
    """Acts for a batch of streams at a time. The caller keeps each one's `PolicyState`."""

    def __init__(
        self, spaces: Spaces, explorer: Explorer, compile: Compiler, seed: int, extras: tuple[Field, ...] = ()
    ) -> None:
        self.explorer = explorer
        self.spaces = spaces
        self.extras = extras
        self._obs_spec = spaces.obs_spec
        self._acting = functools.cache(lambda explores, rows: ActingStep(spaces.obs_spec, *compile(explores, rows)))
        self._preprocessor = self._acting(True, 1).preprocessor
        self.tells_best = False  # in each move, also while it explores
        self._rng = np.random.default_rng(seed)

    def row(self, observation: Any, legal: Array | None) -> Arrays:
        """Returns a checked copy of an observation, as it is stored."""
        row = {field.name: field.zeros(1) for field in self._obs_spec.stored}
        self._preprocessor.store(observation, row, 0)
        if self._obs_spec.masked:
            row[MASK][0] = True if legal is None else legal
        return row

    def choose(
        self, states: Sequence[PolicyState], rows: Sequence[Arrays], counters: Counters, epsilon: float | None = None
    ) -> list[tuple[Move, PolicyState]]:
        """Returns each stream's move and next state: as training explores, or else epsilon-greedily."""
        results = list[tuple[Move, PolicyState]]()
        while left := len(states) - len(results):
            size = BATCH if left >= _FEWEST_IN_BATCH else 1
            part = slice(len(results), len(results) + size)
            acting = self._acting(epsilon is None, size)
            if epsilon is None:
                results += self._explore(acting, states[part], rows[part], counters)
            else:
                results += self._exploit(acting, states[part], rows[part], epsilon)
        return results

    def _explore(
        self, acting: ActingStep, states: Sequence[PolicyState], rows: Sequence[Arrays], counters: Counters
    ) -> list[tuple[Move, PolicyState]]:
        explorer = self.explorer
        streams = list(range(len(states)))
        moves = list[Move]()
        for stream, state in enumerate(states):
            if state.exploration is None:
                explorer.end_episode(stream)
            else:
                explorer.load_episode_state(stream, state.exploration)

        def select(acting: ActingStep) -> list[Any]:
            best = acting.forward()["action"].copy() if self.tells_best else [None] * len(streams)
            choices, extras = acting.explore(explorer, streams, counters, self.extras)
            for stream, action, is_explored in choices:
                own = {name: one[stream].copy() for name, one in extras.items()}
                moves.append(Move(action, is_explored, own, best[stream]))
            return [move.action for move in moves]

        states = acting.step(rows, states, select)[1]
        return [(moves[i], states[i]._replace(exploration=explorer.episode_state(i))) for i in streams]

    def _exploit(
        self, acting: ActingStep, states: Sequence[PolicyState], rows: Sequence[Arrays], epsilon: float
    ) -> list[tuple[Move, PolicyState]]:
        moves = list[Move]()

        def select(acting: ActingStep) -> list[Any]:
            outputs = acting.forward()
            for row in range(len(states)):
                action = best = outputs["action"][row].copy()
                if epsilon and self._rng.random() < epsilon:
                    action = self.spaces.actions.sample(None if acting.masks is None else acting.masks[row], self._rng)
                extras = {one.name: outputs[one.name][row].copy() for one in self.extras if one.name in outputs}
                moves.append(Move(action, action is not best and bool(np.any(action != best)), extras, best))
            return [move.action for move in moves]

        next_states = acting.step(rows, states, select)[1]
        return list(zip(moves, next_states, strict=True))

    def stack_extras(self, extras: Sequence[Mapping[str, Any]]) -> Arrays:
        """Returns the extras of some moves as arrays, for a checkpoint."""
        return stacked(
            [{one.name: own.get(one.name, one.zeros(1)[0]) for one in self.extras} for own in extras], self.extras
        )

    def state_dict(self, states: Sequence[PolicyState]) -> State:
        """Returns its own state with those of these streams, each of which has acted."""
        explorations = [state.exploration for state in states]
        return {
            "explorer": self.explorer.state_dict(),
            "rng": self._rng.bit_generator.state,
            "has_habits": np.array([one is not None for one in explorations], bool),
            "habits": np.array([one for one in explorations if one is not None], float),
            "seen": stacked([state.inputs for state in states if state.inputs], self._obs_spec.seen),
            "actions": np.array([one.action for one in states if one.inputs], self.spaces.actions.stored_field.dtype),
        }

    def load_state_dict(self, state: State) -> list[PolicyState]:
        """Returns the streams' states."""
        self.explorer.load_state_dict(state["explorer"])
        self._rng.bit_generator.state = state["rng"]
        explorations = iter(state["habits"].tolist())
        states = [PolicyState(exploration=next(explorations) if has_one else None) for has_one in state["has_habits"]]
        for i, action in enumerate(state["actions"]):
            inputs = {name: array[i] for name, array in state["seen"].items()}
            states[i] = states[i]._replace(inputs=inputs, action=action)
        return states


def stacked(observations: Sequence[Arrays], fields: tuple[Field, ...]) -> Arrays:
    """Returns the observations as one [count, ...] array for each field."""
    return {
        field.name: np.array([one[field.name] for one in observations], field.dtype).reshape(-1, *field.shape)
        for field in fields
    }


def unstacked(arrays: Arrays) -> list[Arrays]:
    """Returns each row of the arrays as [1, ...] arrays of its own."""
    count = len(next(iter(arrays.values())))
    return [{name: array[i : i + 1].copy() for name, array in arrays.items()} for i in range(count)]
