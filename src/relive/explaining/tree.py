"""A small decision tree that imitates a policy, after VIPER (Bastani et al., 2018).

It is fitted again on the states that it leads to itself, and a state counts for more where the choice matters more.
Its size is the smallest that imitates well. Choosing by return would prune away the policy's flaws.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from relive.core.errors import import_extra
from relive.core.observation_spec import MASK
from relive.core.types import Array, Arrays
from relive.explaining.columns import Column, Columns
from relive.explaining.states import Tap
from relive.policy.acting import ActingStep
from relive.policy.batch import BatchPolicy

_SIZES = (2, 3, 4, 6, 8, 12)  # leaves
_TOLERATED_ERROR = 0.01  # of the actions' variance, beyond what the largest tree leaves
_ROUNDS = 2
_MOST_CATEGORIES = 64  # of an input that is split by category. One with more is split by its number
_ROUNDING = 0.002  # of an input's standard deviation, by which a threshold may move to be short


@dataclass(frozen=True)
class Node:
    """A question about one input, or else a leaf with an action."""

    share: float  # of the policy's steps that reach it
    text: str
    input: str | None = None
    threshold: float | None = None  # `yes` is for values up to this
    category: int | None = None  # or for this one alone
    yes: "Node | None" = None
    no: "Node | None" = None
    action: dict[str, float] | None = None  # by element

    def lines(self, indent: str = "") -> Iterator[str]:
        """Yields the tree as nested if statements."""
        if not (self.yes and self.no):
            yield f"{indent}{self.text}"
            return
        yield f"{indent}if {self.text}:"
        yield from self.yes.lines(f"{indent}    ")
        yield f"{indent}else:"
        yield from self.no.lines(f"{indent}    ")


@dataclass(frozen=True)
class _Branch:
    column: int
    bound: float
    is_category: bool
    yes: "_Branch | Array"
    no: "_Branch | Array"  # a leaf is a score for each choice, and then the continuous action from -1 to 1

    def holds(self, inputs: Array) -> Any:
        values = inputs[..., self.column]
        return values == self.bound if self.is_category else values <= self.bound


class TreeFitter:
    """Fits trees to a policy, on the inputs in the `usable` columns. It needs scikit-learn."""

    def __init__(self, columns: Columns, policy: BatchPolicy, usable: Sequence[int]) -> None:
        self._regressor = import_extra("sklearn.tree", "A decision tree", "explain").DecisionTreeRegressor
        self._columns = columns
        self._actions = columns.action_spec
        self._policy = policy
        self._usable = usable
        self._root: _Branch | Array = np.zeros(self._actions.width)

    def fit(self, states: Arrays, visit: Callable[[Tap], Arrays] | None) -> None:
        """`visit` plays a tap, and returns the states that it met. Without it, only `states` are used."""
        batches = [self._labelled(states)]
        self._fit(*batches[0])
        while visit and len(batches) <= _ROUNDS:
            batches.append(self._labelled(visit(self.choose)))
            self._fit(*map(np.concatenate, zip(*batches, strict=True)))

    def choose(self, acting: ActingStep, legal: Array | None) -> Any:
        """Returns the tree's action, as it is stored."""
        return self._stored(self._leaf(self._columns.of_seen(acting.inputs)[0]), legal)

    def actions_in(self, states: Arrays) -> Array:
        """Returns the tree's action in each state, as it is stored."""
        masks = states.get(MASK)
        leaves = map(self._leaf, self._columns.of_seen(states))
        return np.array([self._stored(leaf, None if masks is None else masks[i]) for i, leaf in enumerate(leaves)])

    def _leaf(self, inputs: Array) -> Array:
        node = self._root
        while isinstance(node, _Branch):
            node = node.yes if node.holds(inputs) else node.no
        return node

    def _stored(self, leaf: Array, legal: Array | None) -> Any:
        actions = self._actions
        choice = actions.discrete.argmax(leaf[: actions.count], legal) if actions.discrete else []
        return choice if actions.is_discrete else np.hstack([choice, leaf[actions.count :]]).astype(np.float32)

    def _labelled(self, states: Arrays) -> tuple[Array, Array, Array]:
        """Returns the inputs, the policy's actions with their choices one-hot, and each state's weight."""
        actions, outputs = self._actions, self._policy(states)
        stored = outputs["action"].reshape(len(outputs["action"]), -1)
        targets, weights = np.zeros((len(stored), actions.width), np.float32), np.ones(len(stored))
        targets[:, actions.count :] = stored[:, len(actions.branches) :]
        if actions.discrete:
            np.put_along_axis(targets, actions.discrete.mask_indices(stored), 1, 1)
            values = np.ma.masked_array(outputs["values"], ~states[MASK] if MASK in states else False)
            gaps = np.asarray(values.max(1) - values.min(1), float)
            weights += gaps / (gaps.mean() or 1)
        return self._columns.of_seen(states), targets, weights

    def _fit(self, inputs: Array, targets: Array, weights: Array) -> None:
        questions = [(index, value) for index in self._usable for value in self._categories(index, inputs)]
        features = np.column_stack([inputs[:, i] if value is None else inputs[:, i] != value for i, value in questions])
        # scikit-learn works in float32, in which a small signal on a large offset would be lost.
        centers, spreads = features.mean(0), np.where(features.std(0) > 0, features.std(0), 1)
        scaled = (features - centers) / spreads
        is_used = targets.any(0) | (np.arange(targets.shape[1]) == 0)
        used = targets[:, is_used]
        fewest = max(1, len(inputs) // 500)
        trees = [
            self._regressor(max_leaf_nodes=size, min_samples_leaf=fewest, random_state=0)
            .fit(scaled, used, weights)
            .tree_
            for size in _SIZES
        ]
        errors = [(one.impurity * one.weighted_n_node_samples)[one.children_left < 0].sum() for one in trees]
        tolerated = errors[-1] + _TOLERATED_ERROR * trees[0].impurity[0] * weights.sum()
        tree = next(one for one, error in zip(trees, errors, strict=True) if error <= tolerated)

        def converted(node: int) -> _Branch | Array:
            leaf = np.zeros(targets.shape[1])
            leaf[is_used] = tree.value[node, :, 0]
            if (left := tree.children_left[node]) < 0:
                return leaf
            yes, no = converted(left), converted(tree.children_right[node])
            if not isinstance(yes, _Branch) and not isinstance(no, _Branch) and self._text(yes) == self._text(no):
                return leaf
            feature = tree.feature[node]
            column, category = questions[feature]
            threshold = centers[feature] + spreads[feature] * tree.threshold[node]
            bound = _shortened(threshold, inputs[:, column]) if category is None else category
            return _Branch(column, bound, category is not None, yes, no)

        self._root = converted(0)

    def _categories(self, index: int, inputs: Array) -> list[float | None]:
        values = self._columns.inputs[index].values
        return np.unique(inputs[:, index]).tolist() if values and len(values) <= _MOST_CATEGORIES else [None]

    def _action(self, leaf: Array) -> list[tuple[Column, float]]:
        values = self._columns.of_action(self._actions.decode(self._stored(leaf, None))).tolist()
        return list(zip(self._columns.actions, values, strict=True))

    def _text(self, leaf: Array) -> str:
        parts = self._action(leaf)
        return ", ".join(
            f"{one.name} = {one.text(value if one.values else float(f'{value:.3g}'))}" for one, value in parts
        )

    def described(self, inputs: Array) -> Node:
        """Returns the tree, with the share of these states that reaches each node."""

        def describe(node: _Branch | Array, reaches: Array) -> Node:
            share = float(reaches.mean())
            if not isinstance(node, _Branch):
                return Node(share, self._text(node), action={one.name: value for one, value in self._action(node)})
            column, holds = self._columns.inputs[node.column], node.holds(inputs)
            yes, no = describe(node.yes, reaches & holds), describe(node.no, reaches & ~holds)
            if node.is_category:
                text = f"{column.name} is {column.text(node.bound)}"
                return Node(share, text, column.name, category=int(node.bound), yes=yes, no=no)
            return Node(share, f"{column.name} ≤ {node.bound:.15g}", column.name, threshold=node.bound, yes=yes, no=no)

        return describe(self._root, np.ones(len(inputs), bool))

    def fidelity(self, states: Arrays) -> tuple[float, float | None]:
        """Returns the share of the actions' variance that it accounts for, and of steps with the same choices."""
        inputs, targets, _ = self._labelled(states)
        leaves = np.array([self._leaf(row) for row in inputs])
        variance = targets.var(0, dtype=float).sum()
        share = max(0.0, float(1 - np.square(leaves - targets).mean(0).sum() / variance)) if variance else 1.0
        if not (discrete := self._actions.discrete):
            return share, None
        masks = states.get(MASK, [None] * len(leaves))
        chosen = np.array(
            [discrete.argmax(leaf[: discrete.count], legal) for leaf, legal in zip(leaves, masks, strict=True)]
        )
        return share, float(np.take_along_axis(targets, discrete.mask_indices(chosen), 1).all(1).mean())


def _shortened(threshold: float, values: Array) -> float:
    """Returns the threshold with few digits. The tree that is played is the one that is shown."""
    if (values == values.round()).all():
        return float(math.floor(threshold))
    return round(float(threshold), -math.floor(math.log10(2 * _ROUNDING * values.std())))
