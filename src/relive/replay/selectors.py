"""Index selectors: the first stage of a sampler, which chooses the rows that a batch's transitions start from."""

from relive.core.schedules import Counters
from relive.core.types import Array
from relive.replay.buffer import ReplayBuffer
from relive.replay.kernels import draw_starts, latest_starts
from relive.replay.part import SamplerPart


class Selector(SamplerPart):
    """Chooses start indices. `history` is the frame stack's length, all of which must still be in the buffer."""

    gives_weights = False  # whether a batch has a `weight` for each loss
    needs_priorities = False  # whether `update_priorities` must follow each update

    def __init__(self, buffer: ReplayBuffer, history: int = 1) -> None:
        self.buffer = buffer
        self.history = history

    @property
    def parts(self) -> list[SamplerPart]:
        """Itself, or the selector that it builds on."""
        return [self]

    def is_mid_rollout(self, counters: Counters) -> bool:
        """Returns whether the next update relies on numbers that were computed for an earlier one."""
        return False

    def begin_updates(self, counters: Counters, due: int) -> None:
        """Called before a run of updates, with the number that are due."""

    def select(self, generator: Array, starts: Array, ids: Array, weights: Array) -> bool:
        """Fills `starts`, and perhaps `ids` and `weights`, all [batch]. Returns False if there is nothing to choose."""
        raise NotImplementedError

    def update_priorities(self, ids: Array, errors: Array) -> None:
        """Takes the TD error of each row that `select` gave."""


class UniformSelector(Selector):
    """Uniform experience replay, with replacement."""

    def select(self, generator: Array, starts: Array, ids: Array, weights: Array) -> bool:
        buffer = self.buffer
        return draw_starts(
            generator, buffer.oldest, buffer.end, buffer.previous_ids, buffer.next_ids, self.history, starts
        )


class LatestSelector(Selector):
    """The latest transitions, newest first, for on-policy learning."""

    def select(self, generator: Array, starts: Array, ids: Array, weights: Array) -> bool:
        buffer = self.buffer
        return latest_starts(buffer.oldest, buffer.end, buffer.previous_ids, buffer.next_ids, self.history, starts)
