"""The data types that a run's parts hand to each other: actor → Steps → replay buffer → Batch → update."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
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
TASK_NEXT = "task_next_states"
TASK_REWARDS = "task_rewards"
TASK_ENDS = "task_ends"
MOST_ELEMENTS = 2**25  # of a space that a file declares
COSTS = "@costs"  # an extra replay column: what each step adds to the figures that have limits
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
    is_image: bool = False  # [height, width, channels], as it is stored
    # For a Sequence, which is read as a set: the fields of one item, and whether the space stacks them.
    items: tuple["Field", ...] = ()
    is_stacked: bool = False
    # The user's name for each element, and labels for each one's categories. They make no two fields differ.
    names: tuple[str, ...] = field(default=(), compare=False)
    labels: tuple[tuple[str, ...], ...] = field(default=(), compare=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    def zeros(self, rows: int) -> Array:
        return np.zeros((rows, *self.shape), self.dtype)

    def examples(self, rows: int, rng: np.random.Generator) -> Array:
        """Returns made-up values of the right type, for trying a network before there is experience."""
        values: Array
        if self.items:
            count = rows * self.size // self.shape[-1]
            columns = [item.examples(count, rng).reshape(count, -1) for item in self.items]
            values = np.column_stack([*columns, np.ones(count)]) * rng.integers(2, size=(count, 1))
        elif self.counts:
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
    """One row of `Steps`."""

    stream: int
    flags: int
    action: Any
    reward: float
    observation: Arrays  # [1, ...] for each field
    extras: Mapping[str, Any] = {}  # none in an episode's first row


@dataclass(slots=True)
class Steps:
    """Experience as rows, in order of arrival. A row is an observation with the action and reward that led to it."""

    stream: Array  # [rows] which environment, player or user each came from
    flags: Array  # [rows]
    action: Array  # [rows, ...]
    reward: Array  # [rows]
    observation: Arrays  # [rows, ...] for each field
    info: Array | None = None  # [rows] the numbers in each step's info, packed, where they are kept
    extras: Arrays = field(default_factory=dict)  # [rows, ...] for each of `Agent.extras`, as of each action

    @classmethod
    def empty(
        cls,
        rows: int,
        fields: tuple[Field, ...],
        action: Field,
        *,
        extras: tuple[Field, ...] = (),
        keeps_info: bool = False,
    ) -> "Steps":
        return cls(
            stream=np.zeros(rows, np.int64),
            flags=np.zeros(rows, np.uint8),
            action=action.zeros(rows),
            reward=np.zeros(rows, np.float32),
            observation={one.name: one.zeros(rows) for one in fields},
            info=np.empty(rows, object) if keeps_info else None,
            extras={one.name: one.zeros(rows) for one in extras},
        )

    @classmethod
    def joined(
        cls, rows: Sequence[Row], fields: tuple[Field, ...], action: Field, extras: tuple[Field, ...] = ()
    ) -> "Steps":
        steps = cls.empty(len(rows), fields, action, extras=extras)
        for i, row in enumerate(rows):
            steps.stream[i], steps.flags[i], steps.action[i], steps.reward[i] = row[:4]
            for name, array in row.observation.items():
                steps.observation[name][i] = array[0]
            for name, value in row.extras.items():
                steps.extras[name][i] = value
        return steps

    @classmethod
    def concatenated(cls, parts: Sequence["Steps"]) -> "Steps":
        return parts[0]._mapped(lambda *arrays: np.concatenate(arrays), *parts[1:]) if len(parts) > 1 else parts[0]

    def part(self, start: int, end: int) -> "Steps":
        """Returns these rows, which share this one's memory."""
        rows = slice(start, end)
        return Steps(
            self.stream[rows],
            self.flags[rows],
            self.action[rows],
            self.reward[rows],
            {name: array[rows] for name, array in self.observation.items()},
            None if self.info is None else self.info[rows],
            {name: array[rows] for name, array in self.extras.items()},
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
    """Sampled transitions. The TD target is `reward + discount * value(next_observation)`.

    Termination, truncation and n-step returns are already folded into `reward` and `discount`.
    From a prioritised replay, `weight` multiplies each loss, and `ids` say whose priorities to update.
    In a training, `extras` has the agent's extra replay columns as of `action`, and `hyperparameters` has the current
    value, [1], of each one that a loss reads.
    """

    observation: Any
    action: Any
    reward: Any
    discount: Any
    next_observation: Any
    weight: Any = None
    ids: Any = None
    extras: Any = None
    hyperparameters: Any = None


def nest(fields: tuple[Field, ...], leaves: dict[str, Any]) -> Any:
    """Returns values that are named by field in the shape of their space: a lone value, dicts and tuples."""

    def build(group: list[Field], depth: int) -> Any:
        if len(group[0].path) == depth:
            return leaves[group[0].name]
        keys = dict.fromkeys(part.path[depth] for part in group)
        children = {key: build([part for part in group if part.path[depth] == key], depth + 1) for key in keys}
        is_tuple = list(keys) == list(range(len(keys)))
        return tuple(children.values()) if is_tuple else children

    return build(list(fields), 0)


def describe_field(field: Field) -> State:
    """Returns a field as JSON values, for a file."""
    return asdict(field)


def read_field(description: State) -> Field:
    """Returns the field that `describe_field` described."""
    parts: State = {key: tuple(value) if isinstance(value, list) else value for key, value in description.items()}
    parts["items"] = tuple(map(read_field, parts.get("items", ())))
    parts["labels"] = tuple(map(tuple, parts.get("labels", ())))
    return Field(**parts)


def check_fields(fields: tuple[Field, ...], largest: int = MOST_ELEMENTS) -> None:
    """Raises ValueError if fields from a file are impossible, or hold more than `largest` elements."""
    numbers = [number for field in fields for number in (*field.shape, *field.counts)]
    if not fields or not all(type(number) is int and number > 0 for number in numbers):
        raise ValueError("it declares an impossible space")
    if sum(field.size for field in fields) > largest:
        raise ValueError("it declares an absurdly large space")
    if any(np.dtype(field.dtype).kind not in "biuf" for field in fields):
        raise ValueError("it declares a space that is not numbers")
    for one in fields:
        texts = [*one.names, *(label for labels in one.labels for label in labels)]
        counts = zip(one.labels, one.counts or [2] * len(one.labels), strict=False)
        fits = {len(one.names), len(one.labels)} <= {0, one.size} and all(len(own) in (0, n) for own, n in counts)
        if not (fits and all(isinstance(text, str) for text in texts)):
            raise ValueError("its names do not fit its spaces")
        if one.items:
            check_fields(one.items, largest)


def spans_of(lengths: Sequence[int]) -> list[slice]:
    """Returns the slices of parts with these lengths, laid end to end."""
    return [slice(end - length, end) for length, end in zip(lengths, itertools.accumulate(lengths), strict=True)]
