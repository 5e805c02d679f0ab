"""A sample of the states that a policy really meets, as its network sees them."""

import heapq
import itertools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np

from relive.core.types import Array, Arrays
from relive.policy.acting import ActingStep, PolicyState
from relive.policy.policy import Policy
from relive.policy.rollout import Player, Rule

SAMPLE_SIZE = 4000
_SAMPLE_BYTES = 2**26

T = TypeVar("T")
Tap = Callable[[ActingStep, Array | None], Any]  # from a step's inputs and any legal actions to a stored action


class Reservoir(Generic[T]):
    """A uniform sample of at most `size` of the items that it is offered."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._rng = np.random.default_rng(0)
        self._order = itertools.count()
        self._heap: list[tuple[float, int, T]] = []

    def offer(self, make: Callable[[], T]) -> None:
        """Calls `make` only if the item is taken."""
        key = self._rng.random()
        if len(self._heap) < self._size:
            heapq.heappush(self._heap, (key, next(self._order), make()))
        elif key > self._heap[0][0]:
            heapq.heapreplace(self._heap, (key, next(self._order), make()))

    def items(self) -> list[T]:
        """Returns them in a random order, so that the first few are a sample too."""
        return [item for _, _, item in sorted(self._heap, key=lambda entry: entry[0])]


def tapped_player(policy: Policy, begin: Callable[[], Tap]) -> Player:
    """Returns a player that keeps the policy's state, but leaves the action to a tap that is made for each episode."""

    def rule(seed: int) -> Rule:
        tap, state = begin(), PolicyState()

        def act(observation: Any, legal: Array | None) -> Any:
            nonlocal state
            action, state = policy._step(observation, legal, state, lambda acting: [tap(acting, legal)])
            return action

        return act

    return Player(rule, policy._obs_spec.masked)


class StateSample:
    """Takes note of a policy's inputs. For one with a memory it also keeps the first episodes, step by step."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        row_bytes = sum(field.nbytes for field in policy._signature.inputs)
        self._size = max(100, min(SAMPLE_SIZE, _SAMPLE_BYTES // row_bytes))
        self._sample = Reservoir[Arrays](self._size)
        self._episodes: list[list[Arrays]] = []
        self._room = self._size if policy._obs_spec.memory_fields else 0

    def player(self, choose: Tap | None = None) -> Player:
        """Returns the greedy policy, or `choose` in its place, as a player whose states are noted."""

        def begin() -> Tap:
            steps: list[Arrays] = []
            if self._room:
                self._episodes.append(steps)

            def tap(acting: ActingStep, legal: Array | None) -> Any:
                def row() -> Arrays:
                    return {name: array[0].copy() for name, array in acting.inputs.items()}

                self._sample.offer(row)
                if self._room:
                    steps.append(row())
                    self._room -= 1
                action = acting.forward()["action"][0]  # which also moves a memory on
                if choose:
                    return choose(acting, legal)
                return action.tolist() if self._policy._actions.is_discrete else action.copy()

            return tap

        return tapped_player(self._policy, begin)

    def inputs(self) -> Arrays:
        """Returns the sample, [states, ...] for each of the network's inputs, in a random order."""
        return _stacked(self._sample.items())

    def in_order(self) -> Arrays:
        """Returns whole episodes end to end if the policy has a memory, and else the sample."""
        return _stacked([row for steps in self._episodes for row in steps]) if self._episodes else self.inputs()


def _stacked(rows: list[Arrays]) -> Arrays:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}
