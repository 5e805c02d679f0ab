"""The actor of offline RL, which collects nothing."""

from relive.actors.base import Actor
from relive.core.schedules import Counters
from relive.core.types import Episode, State, Steps
from relive.envs.spaces import Spaces
from relive.envs.spaces_only import describe_spaces


class OfflineActor(Actor):
    """Brings no experience. Its steps only count, and each earns one update."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self._spaces = spaces
        self._nothing = Steps.empty(0, spaces.obs_spec.stored, spaces.actions.stored_field)

    def collect(self, limit: int, counters: Counters) -> tuple[Steps, Episode | None]:
        counters.steps += 1
        return self._nothing, None

    def state_dict(self) -> State:
        return {"spaces": describe_spaces(self._spaces)}  # so that a resume needs neither the data nor an environment
