"""Index selectors: the first stage of a sampler, which chooses the rows that a batch's transitions start from."""

from relive.core.calls import Stage, bind
from relive.core.errors import ReliveError
from relive.core.schedules import Counters
from relive.core.types import Array
from relive.replay.buffer import ReplayBuffer
from relive.replay.kernels import draw_starts, latest_starts
from relive.replay.part import SamplerPart


class Selector(SamplerPart):
    """Chooses start indices. `history` is the frame stack's length, all of which must still be in the buffer."""

    gives_weights = False  # whether a batch has a `weight` for each loss
    needs_priorities = False  # whether `reprioritizing` must follow each update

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

    def reserve(self, generator: Array, size: int, count: int) -> int:
        """Gets ready for up to `count` batches of `size` rows, with no Python between them. Returns how many."""
        return count

    def select(self, generator: Array, starts: Array, ids: Array, weights: Array) -> bool:
        """Fills `starts`, and perhaps `ids` and `weights`, all [batch]. Returns False if there is nothing to choose."""
        raise NotImplementedError

    def selecting(self, generator: Array, starts: Array, ids: Array, weights: Array) -> Stage:
        """Returns the stage that does `select`. A selector that is a kernel binds that here instead."""

        def stage() -> None:
            if not self.select(generator, starts, ids, weights):
                raise self.nothing_to_choose()

        return stage

    def nothing_to_choose(self) -> ReliveError:
        return ReliveError(
            f"The replay buffer holds no transition with its {self.history} steps of history. Raise its capacity."
        )

    def reprioritizing(self, ids: Array, errors: Array) -> Stage:
        """Returns the stage that takes the TD error of each row that was selected, if it `needs_priorities`."""
        raise NotImplementedError


class UniformSelector(Selector):
    """Uniform experience replay, with replacement."""

    def selecting(self, generator: Array, starts: Array, ids: Array, weights: Array) -> Stage:
        links = (self.buffer.span, self.buffer.previous_ids, self.buffer.next_ids)
        return bind(draw_starts, generator, *links, self.history, starts, failure=self.nothing_to_choose)


class LatestSelector(Selector):
    """The latest transitions, newest first, for on-policy learning."""

    def selecting(self, generator: Array, starts: Array, ids: Array, weights: Array) -> Stage:
        links = (self.buffer.span, self.buffer.previous_ids, self.buffer.next_ids)
        return bind(latest_starts, *links, self.history, starts, failure=self.nothing_to_choose)
