"""An offline dataset in the replay buffer's layout, whatever file it came from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from relive.core.errors import ReliveError
from relive.core.types import FIRST, Array, Arrays
from relive.envs.spaces import Spaces
from relive.envs.table import TableColumn


class Tails(NamedTuple):
    """Last steps with no observation after them. Nothing can be learned from one, but its reward is in the return."""

    rows: Array  # the last row of each one's episode
    rewards: Array


@dataclass
class Dataset:
    """Episodes laid end to end. Each row is an observation, with the action and reward that led to it.

    An episode of n steps has n + 1 rows, of which the first has the flag FIRST. Every array is [rows, ...].
    """

    observation: Arrays  # by part; a lone array has the name ""
    action: Arrays
    reward: Array
    flags: Array
    mask: Array | None  # [rows, actions]
    place: Callable[[int], str]  # describes where in the file a row came from, for messages
    spaces: Spaces | None = None  # if the file declares them
    notes: list[str] = field(default_factory=list)  # sentences on what was dropped, ignored or assumed
    extras: Arrays = field(default_factory=dict)  # extra replay columns by name, aligned with `action`
    probability: Array | None = None  # of each action when it was taken, or NaN
    tails: Tails = Tails(np.zeros(0, np.int64), np.zeros(0))
    # Where each element comes from a column of its own, those columns, in the order of the flattened parts.
    # A label is then its code, and an empty cell is NaN, until the dataset is converted to its spaces.
    inputs: tuple[TableColumn, ...] = ()
    actions: tuple[TableColumn, ...] = ()
    reading: list[str] = field(default_factory=list)  # a line on how each role's columns were understood

    @property
    def rows(self) -> int:
        """The number of rows: steps plus episodes."""
        return len(self.flags)

    @property
    def is_step(self) -> Array:
        """Whether each row ends a transition, [rows]. False for an episode's first observation."""
        steps: Array = self.flags & FIRST == 0
        return steps

    def episode_of_rows(self) -> Array:
        """Returns each row's episode, from 0."""
        return np.asarray(np.cumsum(~self.is_step) - 1)

    def summary(self) -> str:
        """Returns a phrase with the numbers of steps and episodes, and the mean return."""
        steps = int(self.is_step.sum())
        mean = (self.reward.sum(dtype=float) + self.tails.rewards.sum()) / (self.rows - steps)
        episodes = count_noun(self.rows - steps, "episode")
        return f"{count_noun(steps, 'step')} in {episodes}, with a mean return of {mean:.4g}"

    def refuse(self, is_bad: Array, values: Array, what: str, fault: str) -> None:
        """Raises for the first row where any of `is_bad` is true, saying that its `what` has this `fault`."""
        rows = np.flatnonzero(is_bad.reshape(self.rows, -1).any(1))
        if len(rows):
            value = values[rows[0]]
            shown = f", {value.tolist()}," if value.size <= 8 else ""
            others = f" So it is in {count_noun(len(rows) - 1, 'more row')}." if len(rows) > 1 else ""
            raise ReliveError(f"in {self.place(int(rows[0]))}, the {what}{shown} {fault}.{others}")


def count_noun(count: int, noun: str) -> str:
    """Returns a count with its noun, such as "1 step" or "2,000 steps"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
