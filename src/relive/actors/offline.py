"""The actor of a run that learns from logged data alone."""

from relive.core.schedules import Counters
from relive.core.types import Episode, State, Steps
from relive.envs.spaces import Spaces
from relive.envs.spaces_only import describe_spaces
from relive.exploration.base import GREEDY, ExplorationLevel


class OfflineActor:
    """Brings no experience. Its steps only count, and each earns one update."""

    def __init__(self, spaces: Spaces) -> None:
        self.env_seconds, self.info_seen, self.notices = 0.0, set[str](), list[str]()
        self._spaces, self._nothing = spaces, Steps.empty(0, spaces.obs_spec.stored, spaces.actions.stored_field)

    def collect(self, limit: int, counters: Counters) -> tuple[Steps, Episode | None]:
        counters.steps += 1
        return self._nothing, None

    def level(self, counters: Counters, env: int | None = None) -> ExplorationLevel:
        return GREEDY

    def diagnostics(self, counters: Counters) -> dict[str, float]:
        return {}

    def state_dict(self) -> State:
        return {"spaces": describe_spaces(self._spaces)}  # so that a resume needs neither the data nor an environment

    def load_state_dict(self, state: State, replay_actions: bool) -> str:
        return ""
