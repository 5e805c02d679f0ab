"""The base class of actors."""

import contextlib
from collections.abc import Iterator

from relive.core.schedules import Counters
from relive.core.types import Episode, State, Steps
from relive.exploration.base import GREEDY, ExplorationLevel


class ActorFailure(Exception):
    """An environment, another process or validation has failed, and the run can be saved before `error` is raised.

    The parts agree once `steps`, those taken just before it, are stored.
    """

    def __init__(self, error: Exception, steps: Steps | None = None) -> None:
        self.error = error
        self.steps = steps


@contextlib.contextmanager
def failures_unwrapped() -> Iterator[None]:
    """Raises the error within an ActorFailure, with the causes that it came with."""
    try:
        yield
    except ActorFailure as failure:
        context = failure.error.__context__
        try:
            raise failure.error
        finally:
            failure.error.__context__ = context


class Actor:
    """The source of a run's experience."""

    reuses_steps = False  # whether `collect` returns the same few objects again and again

    def __init__(self) -> None:
        self.notices: list[str] = []  # until the loop takes them
        self.env_seconds = 0.0  # spent in, or waiting for, environments since the logs last took it
        self.info_seen: set[str] = set()  # the chosen keys that some finished episode reported

    def collect(self, limit: int, counters: Counters) -> tuple[Steps, Episode | None]:
        """Takes up to `limit` steps, stops at an episode's end, and advances `counters`.

        The rows are valid until the next call.
        """
        raise NotImplementedError

    def level(self, counters: Counters, env: int | None = None) -> ExplorationLevel:
        """Returns how much one environment explores, or their mean."""
        return GREEDY

    def diagnostics(self, counters: Counters) -> dict[str, float]:
        """Returns numbers of its own for the logs."""
        return {}

    def state_dict(self) -> State:
        raise NotImplementedError

    def load_state_dict(self, state: State, replay_actions: bool) -> str:
        """Brings each open episode back, by playing it again if it may. Returns why that failed, if it did for any."""
        return ""
