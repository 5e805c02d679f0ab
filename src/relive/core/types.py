"""What the parts of a run hand to each other: actor → Steps → replay → Batch → update."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]
State = dict[str, Any]  # nested dicts whose leaves are arrays or JSON values

# The bits of a row's flags.
FIRST = 1  # the row opens an episode, so no action or reward led to it
TERMINATED = 2
TRUNCATED = 4
EXPLORED = 8  # the action that led to the row was not the greedy one
LOST_LIFE = 16  # the episode goes on, but a learner may treat it as ended
UNREWARDED = 32  # the reward that led to the row never came, so it is history for later rows but ends no transition
NO_TRANSITION = FIRST | UNREWARDED

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"  # the fields of a goal environment's observation
SUCCESS_KEYS = ("is_success", "success")  # of its info
LOGIC_STATE = "logic_state"  # the field that says how far a task has come
# In the info of an automaton's step, with an element for each state that the step might have been taken from.
TASK_NEXT, TASK_REWARDS, TASK_ENDS = "task_next_states", "task_rewards", "task_ends"
NEGLIGIBLE_CHANCE = 0.02  # a model never quite says 0, and over a long imagined episode that would add up


@dataclass(frozen=True)
class Field:
    """One array of an observation or action: a leaf of its space."""

    name: str
    path: tuple[str | int, ...]  # the keys and positions that lead to it in a Dict or Tuple
    shape: tuple[int, ...]
    dtype: str
    # For Discrete and MultiDiscrete: how many values each element takes, and the lowest.
    counts: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    binary: bool = False
    is_image: bool = False  # [height, width, channels], as a View stores it

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    def zeros(self, rows: int) -> Array:
        return np.zeros((rows, *self.shape), self.dtype)

    def examples(self, rows: int, rng: np.random.Generator) -> Array:
        """Made-up values of the right type, for trying a network before there is experience."""
        values: Array
        if self.counts:
            values = np.array(self.starts) + rng.integers(self.counts, size=(rows, self.size))
        elif np.dtype(self.dtype).kind == "f":
            values = rng.normal(0, 2, (rows, self.size))
        else:
            values = rng.integers(2, size=(rows, self.size))
        return values.astype(self.dtype).reshape(rows, *self.shape)


class Latent(Field):
    """What a VAE makes of an image. Its prior sets its scale, so it is not standardised."""


@dataclass(frozen=True, slots=True)
class Episode:
    """A finished episode."""

    total_reward: float
    length: int
    stream: int = 0
    info: dict[str, float] = field(default_factory=dict)
    capped: bool = False  # evaluation gave up on it


class Row(NamedTuple):
    """One row of Steps, apart from the others."""

    stream: int
    flags: int
    action: Any
    reward: float
    observation: Arrays  # [1, ...] for each field


@dataclass(slots=True)
class Steps:
    """Rows in order of arrival. A row is an observation with the action and reward that led to it."""

    stream: Array  # [rows] which environment each came from
    flags: Array  # [rows]
    action: Array  # [rows, ...]
    reward: Array  # [rows]
    observation: Arrays  # [rows, ...] for each field
    info: Array | None = None  # [rows] the numbers in each step's info, packed, where they are kept
    log_prob: Array | None = None  # [rows] of each action when it was taken, where they are kept

    @classmethod
    def empty(cls, rows: int, fields: tuple[Field, ...], action: Field, keeps_info: bool = False) -> "Steps":
        return cls(
            np.zeros(rows, np.int64),
            np.zeros(rows, np.uint8),
            action.zeros(rows),
            np.zeros(rows, np.float32),
            {part.name: part.zeros(rows) for part in fields},
            np.empty(rows, object) if keeps_info else None,
        )

    @classmethod
    def joined(cls, rows: Sequence["Row"], fields: tuple[Field, ...], action: Field) -> "Steps":
        steps = cls.empty(len(rows), fields, action)
        for i, row in enumerate(rows):
            steps.stream[i], steps.flags[i], steps.action[i], steps.reward[i], observation = row
            for name, array in observation.items():
                steps.observation[name][i] = array[0]
        return steps

    @classmethod
    def concatenated(cls, parts: Sequence["Steps"]) -> "Steps":
        return parts[0]._mapped(lambda *arrays: np.concatenate(arrays), *parts[1:]) if len(parts) > 1 else parts[0]

    def part(self, start: int, end: int) -> "Steps":
        """Shares this one's memory."""
        rows = slice(start, end)
        observation = {name: array[rows] for name, array in self.observation.items()}
        info = None if self.info is None else self.info[rows]
        log_prob = None if self.log_prob is None else self.log_prob[rows]
        return Steps(
            self.stream[rows], self.flags[rows], self.action[rows], self.reward[rows], observation, info, log_prob
        )

    def copy(self) -> "Steps":
        return self._mapped(np.copy)

    def _mapped(self, function: Callable[..., Array], *others: "Steps") -> "Steps":
        def apply(own: Any, *theirs: Any) -> Any:
            if isinstance(own, dict):
                return {name: function(own[name], *(one[name] for one in theirs)) for name in own}
            return None if own is None else function(own, *theirs)

        return Steps(*(apply(*(getattr(one, name) for one in (self, *others))) for name in self.__slots__))


@dataclass(frozen=True)
class Batch:
    """Sampled transitions. The value to learn is `reward + discount * value(next_observation)`.

    Termination, truncation and n-step returns are already folded into `reward` and `discount`.
    From a prioritised replay, `weight` multiplies each loss, and `ids` say whose priorities to update.
    """

    observation: Any
    action: Any
    reward: Any
    discount: Any
    next_observation: Any
    weight: Any = None
    ids: Any = None


@dataclass(frozen=True)
class RolloutBatch(Batch):
    """The latest single steps, with what joins them into runs."""

    log_prob: Any = None  # of each action when it was taken
    successor: Any = None  # the index of the episode's next step
    is_followed: Any = None  # 1 where that is in the batch, and else 0


def nest(fields: tuple[Field, ...], leaves: dict[str, Any]) -> Any:
    """Puts values named by field back in the shape of their space: a lone value, dicts and tuples."""

    def build(group: list[Field], depth: int) -> Any:
        if len(group[0].path) == depth:
            return leaves[group[0].name]
        keys = dict.fromkeys(part.path[depth] for part in group)
        children = {key: build([part for part in group if part.path[depth] == key], depth + 1) for key in keys}
        is_tuple = list(keys) == list(range(len(keys)))
        return tuple(children.values()) if is_tuple else children

    return build(list(fields), 0)
