"""How an optional feature plugs into the learner, which knows none by name."""

from relive.core.schedules import Counters
from relive.core.types import Arrays, State


class LearnerPart:
    """Acts around the updates. Every hook does nothing by default."""

    state_key = ""  # under which a checkpoint keeps its `state_dict`, if it has one

    def before_updates(self, counters: Counters) -> None:
        """Called before each run of updates."""

    def __call__(self, counters: Counters) -> None:
        """Called once in the executor's PERIOD updates."""

    def weights(self) -> Arrays:
        """Returns the weights to validate and save in place of the present ones; empty for no change."""
        return {}

    def restart(self) -> None:
        """Forgets the weights so far, as the agent now learns something else."""

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        """Takes back what `state_dict` gave."""
