"""What the parts of a sampler have in common."""

from relive.core.schedules import Counters
from relive.core.types import State, Steps


class SamplerPart:
    """A selector or a transform. Every hook does nothing by default."""

    state_key = ""  # under which a checkpoint keeps its `state_dict`, if it has one

    def on_add(self, steps: Steps) -> Steps:
        """Called when the buffer has taken `steps`. Returns them as the agent's running statistics should see them."""
        return steps

    def on_refill(self) -> None:
        """Called when the buffer's rows have been replaced or cleared."""

    def diagnostics(self, counters: Counters) -> dict[str, float]:
        """Returns numbers for the logs."""
        return {}

    def warning(self) -> str:
        """Returns what looks wrong with the stored experience, if anything does."""
        return ""

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        """Takes back what `state_dict` gave, once the buffer has been restored."""
