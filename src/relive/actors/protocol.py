"""What the loop needs from whoever brings the experience."""

from typing import Protocol

from relive.chances import Exploration
from relive.experience import Episode, State, Steps
from relive.schedules import Clock


class ActorFailure(Exception):
    """Another process, or validation, has failed. The parts still agree, so the run is saved before `error`."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Actor(Protocol):
    notices: list[str]  # until the loop takes them
    env_seconds: float  # spent in, or waiting for, environments since the logs last took it
    info_seen: set[str]  # the chosen keys that some finished episode reported

    def collect(self, limit: int, clock: Clock) -> tuple[Steps, Episode | None]:
        """Takes up to `limit` steps, stops at an episode's end, and advances `clock`.

        The rows are valid until the next call.
        """

    def level(self, clock: Clock, env: int | None = None) -> Exploration:
        """Of one environment, or their mean."""

    def readings(self, clock: Clock) -> dict[str, float]:
        """Numbers of its own for the logs."""

    def state(self) -> State: ...

    def restore(self, state: State, replay_actions: bool) -> str:
        """Brings each open episode back, by playing it again if it may. Returns why that failed, if it did for any."""
