"""Chooses actions for any number of users or players, who share one policy and each have a past of their own."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relive.core.observation_spec import MASK
from relive.core.schedules import Counters
from relive.core.types import Array, Arrays, Field, State
from relive.envs.spaces import Spaces
from relive.exploration.base import Explorer
from relive.policy.preprocessing import ObservationPreprocessor

BATCH = 32  # the streams that its explorer needs
_FEWEST_IN_BATCH = 4

# From whether it explores and a number of rows: the arrays to put observations in, and the call that acts on them.
Compiler = Callable[[bool, int], tuple[Arrays, Callable[[], Arrays]]]
Move = tuple[Any, bool]  # an action as it is stored, and whether it was exploratory


@dataclass(slots=True)
class Member:
    """What is remembered of one of them within an episode."""

    seen: Arrays | None = None  # only with history
    action: Any = None
    exploration_state: list[float] | None = None  # the explorer's


class StreamPolicy:
    def __init__(self, spaces: Spaces, explorer: Explorer, compile: Compiler, seed: int) -> None:
        self.explorer, self.spaces, self._obs_spec = explorer, spaces, spaces.obs_spec
        self._preprocessor, self._compile = ObservationPreprocessor(spaces.obs_spec), functools.cache(compile)
        self._rng = np.random.default_rng(seed)
        self._compile(True, 1)

    def row(self, observation: Any, legal: Array | None) -> Arrays:
        """A checked copy, as it is stored."""
        row = {field.name: field.zeros(1) for field in self._obs_spec.stored}
        self._preprocessor.store(observation, row, 0)
        if self._obs_spec.masked:
            row[MASK][0] = True if legal is None else legal
        return row

    def choose(
        self, members: Sequence[Member], rows: Sequence[Arrays], counters: Counters, epsilon: float | None = None
    ) -> list[Move]:
        """As training explores; or else greedily, but for the chance `epsilon` of a random action."""
        moves = list[Move]()
        while left := len(members) - len(moves):
            size = BATCH if left >= _FEWEST_IN_BATCH else 1
            part = slice(len(moves), len(moves) + size)
            moves += self._choose_batch(members[part], rows[part], size, counters, epsilon)
        return moves

    def _choose_batch(
        self, members: Sequence[Member], rows: Sequence[Arrays], size: int, counters: Counters, epsilon: float | None
    ) -> list[Move]:
        (seen, act), explorer, remembers = self._compile(epsilon is None, size), self.explorer, self._obs_spec.remembers
        for stream, member in enumerate(members):
            for name, past in (member.seen or {}).items():
                seen[name][stream] = past
            self._preprocessor.see(rows[stream], 0, member.action, seen, stream)
            if member.exploration_state is not None:
                explorer.adopt(stream, member.exploration_state)
            elif epsilon is None:
                explorer.end_episode(stream)

        streams, masks = list(range(len(members))), seen.get(MASK)
        if epsilon is None:
            moves = [choice[1:] for choice in explorer.choose(streams, counters, act, masks)]
        else:
            best = act()["action"]
            moves = [self._depart(best[i].copy(), None if masks is None else masks[i], epsilon) for i in streams]

        for stream, member in enumerate(members):
            if epsilon is None:
                member.exploration_state = explorer.exploration_state(stream)
            if remembers:
                member.seen = {name: array[stream].copy() for name, array in seen.items()}
                member.action = moves[stream][0]
        return moves

    def _depart(self, best: Any, legal: Array | None, epsilon: float) -> Move:
        if not epsilon or self._rng.random() >= epsilon:
            return best, False
        action = self.spaces.actions.draw(legal, self._rng)
        return action, bool(np.any(action != best))

    def state_dict(self, members: Sequence[Member]) -> State:
        """Each of `members` has acted."""
        exploration_state = [member.exploration_state for member in members]
        pasts = [member.seen for member in members if member.seen]
        return {
            "explorer": self.explorer.state_dict(),
            "rng": self._rng.bit_generator.state,
            "has_habits": np.array([one is not None for one in exploration_state], bool),
            "habits": np.array([one for one in exploration_state if one is not None], float),
            "seen": stacked(pasts, self._obs_spec.seen),
            "actions": np.array([one.action for one in members if one.seen], self.spaces.actions.stored_field.dtype),
        }

    def load_state_dict(self, state: State) -> list[Member]:
        self.explorer.load_state_dict(state["explorer"])
        self._rng.bit_generator.state = state["rng"]
        exploration_state = iter(state["habits"].tolist())
        members = [
            Member(exploration_state=next(exploration_state) if has_exploration_state else None)
            for has_exploration_state in state["has_habits"]
        ]
        for i, action in enumerate(state["actions"]):
            members[i].seen, members[i].action = {name: array[i] for name, array in state["seen"].items()}, action
        return members


def stacked(observations: Sequence[Arrays], fields: tuple[Field, ...]) -> Arrays:
    return {
        field.name: np.array([one[field.name] for one in observations], field.dtype).reshape(-1, *field.shape)
        for field in fields
    }


def unstacked(arrays: Arrays) -> list[Arrays]:
    """As rows again."""
    count = len(next(iter(arrays.values())))
    return [{name: array[i : i + 1].copy() for name, array in arrays.items()} for i in range(count)]
