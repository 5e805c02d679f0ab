"""The base class of auxiliary modules: a dynamics model, a VAE, reward shaping, or a reward machine's statistics."""

from relive.agents.base import Component
from relive.core.types import Batch


class Auxiliary(Component):
    """Learns beside an agent, which knows nothing of it. Each of its updates has a batch of its own."""

    name: str  # before its weights' names, and of its state in a checkpoint

    def see(self, batch: Batch) -> None:
        """Sees each of its batches, as arrays, before the update."""
