"""Which inputs a policy's action depends on: permutation importance (Breiman, 2001), on states that it meets.

One input at a time takes its value from another real state. An input that the policy ignores scores 0, however it is
correlated with one that matters. A memory is fed the changed input at every step of an episode.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from relive.core.observation_spec import MEMORY, NEXT_MEMORY
from relive.core.types import Array, Arrays, Field
from relive.envs.actions.spec import ActionSpec
from relive.envs.names import whole_name
from relive.explaining.columns import Column, Columns
from relive.policy.batch import count_of
from relive.policy.policy import Policy

_WORK = 3e8  # bytes of inputs that pass through the network, which bounds the time
_FEWEST_STATES = 200
_PATCHES = 8  # along each side of an image
_NOTICEABLE = 0.1  # a change of a continuous action, whose range is 2


@dataclass(frozen=True)
class Importance:
    """By input, the most important first. An image or a set counts as one input."""

    shares: dict[str, float]  # of the summed effect of all the inputs
    changes: dict[str, float]  # the share of states in which the action changes
    maps: dict[str, list[list[float]]]  # by image, each patch's effect as a share of the largest

    def share_of(self, column: Column) -> float:
        """Returns a column's share. Each of a set's has the set's."""
        return self.shares[whole_name("observation", column.field) if column.field.items else column.name]


class _Swaps:
    """The rows of a batch. The first is left as it is, the second has all its inputs swapped, and the others one."""

    def __init__(self, columns: Columns) -> None:
        self._history = columns.obs_spec.history
        self._all = [field.name for field in columns.obs_spec.frames]
        self.names: dict[str, int] = {}
        self.patches: dict[str, Array] = {}  # by image, the row of each patch
        self._elements: dict[str, Array] = {}  # by field, the row of each element
        self._parts: list[tuple[str, int, tuple[slice, ...]]] = []
        rows = itertools.count(2)
        for field in columns.obs_spec.frames:
            if field.is_image or field.items:
                name = whole_name("observation", field)
                self.names[name] = next(rows)
                self._parts.append((field.name, self.names[name], ()))
                if field.is_image:
                    self.patches[name] = self._add_patches(field, rows)
            else:
                own = {column.name: next(rows) for column in columns.inputs if column.field.name == field.name}
                self.names |= own
                self._elements[field.name] = np.array(list(own.values()))
        self.rows = next(rows)

    def _add_patches(self, field: Field, rows: "itertools.count[int]") -> Array:
        edges = [np.linspace(0, side, min(side, _PATCHES) + 1).round().astype(int) for side in field.shape[:2]]
        down, across = ([slice(*pair) for pair in itertools.pairwise(side)] for side in edges)
        parts = [(field.name, next(rows), place) for place in itertools.product(down, across)]
        self._parts += parts
        return np.reshape([row for _, row, _ in parts], (len(down), len(across)))

    def apply(self, batch: Arrays, donor: Arrays) -> None:
        """Puts the donor's values in a batch whose rows are all one state. A frame stack is swapped whole."""
        for name in self._all:
            batch[name][1] = donor[name]
        for name, row, place in self._parts:
            batch[name][row][place] = donor[name][place]
        for name, rows in self._elements.items():
            stacks = batch[name].reshape(self.rows, self._history, len(rows))
            stacks[rows, :, np.arange(len(rows))] = donor[name].reshape(self._history, -1).T


def input_importance(policy: Policy, columns: Columns, states: Arrays, donors: Arrays) -> Importance:
    """Returns the importance of each input. With a memory, `states` are whole episodes end to end."""
    swaps = _Swaps(columns)
    batch, _, forward = policy._network(swaps.rows)
    affordable = int(_WORK / sum(array.nbytes for array in batch.values()))
    count = min(count_of(states), max(_FEWEST_STATES, affordable))
    carried = policy._obs_spec.memory_size
    outputs: Arrays = {}
    distances, changes = np.zeros((2, swaps.rows)), np.zeros(swaps.rows)
    for i, donor in enumerate(np.random.default_rng(0).integers(count_of(donors), size=count)):
        for name, array in batch.items():
            array[:] = states[name][i]
        if MEMORY in batch and outputs and states[MEMORY][i].any():  # it is all 0 at an episode's start
            batch[MEMORY][:, :carried] = outputs[NEXT_MEMORY][:, :carried]
        swaps.apply(batch, {name: array[donor] for name, array in donors.items()})
        outputs = forward()
        distance, has_changed = _distances(policy._actions, outputs)
        distances += distance
        changes += has_changed / count

    # The discrete and the continuous part are each measured against a swap of everything.
    effects = sum((part / part[1] for part in distances if part[1]), np.zeros(swaps.rows))
    total = sum(effects[row] for row in swaps.names.values()) or 1.0
    ranked = sorted(swaps.names.items(), key=lambda entry: -effects[entry[1]])
    return Importance(
        shares={name: float(effects[row] / total) for name, row in ranked},
        changes={name: float(changes[row]) for name, row in ranked},
        maps={name: (effects[rows] / (effects[rows].max() or 1)).tolist() for name, rows in swaps.patches.items()},
    )


def _distances(actions: ActionSpec, outputs: Arrays) -> tuple[Array, Array]:
    """Returns how far each row's action is from the first's, [2, rows], and whether it is noticeably another.

    For choices that is the gap in Q-value, so that a swap between near equals counts for little. For numbers it is
    the squared distance.
    """
    action = outputs["action"].reshape(len(outputs["action"]), -1)
    distances, has_changed = np.zeros((2, len(action))), np.zeros(len(action), bool)
    if actions.discrete:
        choices = actions.discrete.mask_indices(action)
        values = outputs["values"][0]
        has_changed |= (choices != choices[0]).any(1)
        distances[0] = np.abs(values[choices] - values[choices[0]]).sum(1)
    if actions.continuous:
        gaps = action[:, -actions.size :] - action[0, -actions.size :]
        has_changed |= (np.abs(gaps) > _NOTICEABLE).any(1)
        distances[1] = np.square(gaps).sum(1)
    return distances, has_changed
