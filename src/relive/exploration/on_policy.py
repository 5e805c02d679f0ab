"""Exploration by a stochastic policy's own samples."""

from collections.abc import Callable

from relive.core.schedules import Counters
from relive.core.types import Array, Arrays, State
from relive.exploration.base import Choice, Explorer


class OnPolicy(Explorer):
    """Takes the action that the agent sampled. It draws nothing itself, so it has no state."""

    def choose(
        self, streams: list[int], counters: Counters, act: Callable[[], Arrays], masks: Array | None
    ) -> list[Choice]:
        actions = act()["action"].tolist()
        return [(stream, actions[stream], False) for stream in streams]

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        pass
