"""Extremely randomised trees (Geurts et al., 2006) over a log's states, which say which steps resemble a state.

They split on what tells rewards, next states and actions apart, so useless inputs and units do not count. They are
honest (Wager and Athey, 2018): each grows on half of the steps, and gives neighbours from the other half.
"""

from typing import NamedTuple

import numpy as np

from relive.core.jit import kernel
from relive.core.types import Array
from relive.replay.rng import new_generator, random_below, random_fraction

TREES = 16
ANY_CHOICE = -1
_LEAF_SIZE = 2
_TRIED_SPLITS = 8
_LOCAL_STEPS = 30  # among which an action's probability is counted
_NEAR_STATES = 8, 24  # the fewest and the most among which the nearest is sought
_MOST_COMPARED = 150  # continuous actions, in the search for a near one


class Neighbours(NamedTuple):
    """For each state and tree, one step from a similar state with the same action, or the nearest."""

    steps: Array  # [states, trees]
    gap: Array  # [states]: the most similar steps among which none had the action
    probability: Array  # [states]: the share of similar steps that had the action's discrete part


class _Tree(NamedTuple):
    nodes: Array  # [nodes, 3]: the feature to split on or -1, the first child, and the parent
    thresholds: Array
    ranks: dict[int, Array]  # of each categorical feature's values
    leaves: Array  # of each state, as places from left to right
    spans: Array  # [nodes, 2]: the leaves below each, likewise
    steps: Array  # those that it did not grow on, by choice and then by leaf
    keys: Array  # of those: the choice times the number of nodes, plus the leaf
    states: Array  # all of them, by leaf


class Forest:
    """`states` is [states, features]. Step j leaves the state `origins[j]` with `choices[j]` and `amounts[j]`.

    The trees predict `outcomes`, [steps, targets]. Each tree also predicts random mixtures of each of `mixed`.
    """

    def __init__(
        self,
        states: Array,
        is_categorical: Array,
        origins: Array,
        actions: tuple[Array, Array],
        outcomes: Array,
        mixed: list[Array],
    ) -> None:
        choices, self._amounts = actions
        self._states, self._origins = states, origins
        self._own = np.full(len(states), -1)
        self._own[origins] = np.arange(len(origins))
        rng = np.random.default_rng(0)
        self._trees = []
        halves = rng.permutation(len(origins))
        for seed in range(TREES):
            halves = halves[::-1] if seed % 2 else rng.permutation(len(origins))
            grown, steps = np.sort(halves[: len(halves) // 2]), halves[len(halves) // 2 :]
            mixtures = [one[grown] @ rng.normal(size=(one.shape[1],)) for one in mixed]
            targets = standardized(np.column_stack([outcomes[grown], *mixtures]))
            ranks = {int(i): _ranks(states[:, i], origins[grown], targets, rng) for i in np.flatnonzero(is_categorical)}
            features = _ranked(states, ranks)
            nodes, thresholds, spans = _grow(features[origins[grown]], targets, new_generator(seed))
            leaves = _descend(nodes, thresholds, features)
            keys = choices[steps] * len(nodes) + spans[leaves[origins[steps]], 0]
            order, by_leaf = np.argsort(keys, kind="stable"), np.argsort(spans[leaves, 0], kind="stable")
            self._trees.append(_Tree(nodes, thresholds, ranks, leaves, spans, steps[order], keys[order], by_leaf))

    def neighbours(self, choices: Array, amounts: Array, tolerance: float, skips_own: bool) -> Neighbours:
        """Returns each state's neighbours for an action. One within `tolerance` of `amounts` counts as the same."""
        own = self._own if skips_own else np.full_like(self._own, -1)
        found = []
        for seed, tree in enumerate(self._trees):
            places = tree.keys % len(tree.nodes)
            before = np.append(0, np.cumsum(np.bincount(places, minlength=len(tree.nodes))))
            by_leaf = tree.steps[np.argsort(places, kind="stable")]
            shape = (tree.nodes, tree.leaves, tree.spans, before, by_leaf, tree.steps, tree.keys, self._amounts)
            found.append(_search(*shape, choices, amounts, own, tolerance, new_generator(2 * seed + skips_own)))
        steps, gaps, probabilities = (np.column_stack(one) for one in zip(*found, strict=True))
        return Neighbours(steps, 2 * np.median(gaps, 1), probabilities.mean(1))

    def nearest_states(self, index: int, points: Array, scales: Array) -> Array:
        """Returns, for each point, the nearest state among those near it in one tree."""
        tree = self._trees[index]
        leaves = _descend(tree.nodes, tree.thresholds, _ranked(points, tree.ranks))
        before = np.append(0, np.cumsum(np.bincount(tree.spans[tree.leaves, 0], minlength=len(tree.nodes))))
        return _nearest(tree.nodes, tree.spans, before, tree.states, self._states, leaves, points, scales)


def standardized(values: Array) -> Array:
    """Returns columns with a mean of 0 and a standard deviation of 1, or 0 if they are constant."""
    centered = values - values.mean(0, float)
    return np.asarray(centered / (centered.std(0) + 1e-9 * np.abs(values).max(0, initial=0) + 1e-30), np.float32)


def _ranks(categories: Array, origins: Array, targets: Array, rng: np.random.Generator) -> Array:
    """Returns each category's rank by its mean target, so that a split keeps like ones together."""
    codes, count = categories[origins].astype(np.int64), int(categories.max()) + 1
    mixture = targets @ np.abs(rng.normal(size=targets.shape[1]))
    means = np.bincount(codes, mixture, count) / (1 + np.bincount(codes, minlength=count))
    return means.argsort().argsort()


def _ranked(states: Array, ranks: dict[int, Array]) -> Array:
    features = states.copy() if ranks else states
    for column, own in ranks.items():
        features[:, column] = own[states[:, column].astype(np.int64)]
    return features


@kernel
def _best_split(features: Array, targets: Array, rows: Array, generator: Array) -> tuple[int, float]:
    """Returns the feature and the threshold that remove most variance, among random ones; or -1 if all are constant."""
    count, width = len(rows), features.shape[1]
    total, left = np.zeros(targets.shape[1]), np.zeros(targets.shape[1])
    for row in rows:
        for k in range(len(total)):
            total[k] += targets[row, k]
    best, best_threshold, best_score, tried = -1, 0.0, -1.0, 0
    wanted, first_feature = min(count, _TRIED_SPLITS + width // 4), random_below(generator, width)
    for attempt in range(max(width, 2 * wanted)):
        feature, start = (first_feature + attempt) % width, random_below(generator, count)
        first = other = features[rows[random_below(generator, count)], feature]
        for i in range(count):
            other = features[rows[(start + i) % count], feature]
            if other != first:
                break
        if other == first:
            continue
        threshold, size = min(first, other) + abs(first - other) * 0.999 * random_fraction(generator), 0
        left[:] = 0
        for row in rows:
            if features[row, feature] <= threshold:
                size += 1
                for k in range(len(left)):
                    left[k] += targets[row, k]
        score = 0.0
        for k in range(len(left)):
            score += left[k] ** 2 / size + (total[k] - left[k]) ** 2 / (count - size)
        if size < count and score > best_score:
            best, best_threshold, best_score = feature, threshold, score
        tried += 1
        if tried == wanted:
            break
    return best, best_threshold


@kernel
def _grow(features: Array, targets: Array, generator: Array) -> tuple[Array, Array, Array]:
    """Returns a `_Tree`'s nodes, thresholds and spans. A leaf's place is that of its first row, once sorted."""
    order = np.arange(len(features))
    nodes, spans = np.full((2 * len(order) + 1, 3), -1, np.int32), np.zeros((2 * len(order) + 1, 2), np.int32)
    thresholds = np.zeros(len(nodes))
    spans[0, 1] = max(1, len(order))
    node, count = 0, 1
    while node < count:
        start, end = spans[node, 0], spans[node, 1]
        if end - start > _LEAF_SIZE:
            nodes[node, 0], thresholds[node] = _best_split(features, targets, order[start:end], generator)
        if nodes[node, 0] >= 0:
            middle = start
            for i in range(start, end):
                if features[order[i], nodes[node, 0]] <= thresholds[node]:
                    order[i], order[middle] = order[middle], order[i]
                    middle += 1
            spans[count, 0], spans[count, 1], spans[count + 1, 0], spans[count + 1, 1] = start, middle, middle, end
            nodes[node, 1], nodes[count, 2], nodes[count + 1, 2] = count, node, node
            count += 2
        node += 1
    size = max(count, len(order) + 1)
    return nodes[:size].copy(), thresholds[:size].copy(), spans[:size].copy()


@kernel
def _descend(nodes: Array, thresholds: Array, features: Array) -> Array:
    leaves = np.zeros(len(features), np.int32)
    for row in range(len(features)):
        node = 0
        while nodes[node, 0] >= 0:
            node = nodes[node, 1] + (features[row, nodes[node, 0]] > thresholds[node])
        leaves[row] = node
    return leaves


@kernel
def _matches(keys: Array, offset: int, span: Array) -> tuple[int, int]:
    """Returns where in `keys` a node's steps with one choice begin, and how many there are."""
    first = int(np.searchsorted(keys, offset + span[0]))
    return first, int(np.searchsorted(keys, offset + span[1])) - first


@kernel
def _search(
    nodes: Array,
    leaves: Array,
    spans: Array,
    before: Array,
    by_leaf: Array,
    by_choice: Array,
    keys: Array,
    logged: Array,
    choices: Array,
    amounts: Array,
    own: Array,
    tolerance: float,
    generator: Array,
) -> tuple[Array, Array, Array]:
    """Returns one tree's part of `Neighbours`. It climbs from each state's leaf until a node has the action."""
    found = np.zeros(len(leaves), np.int32)
    gaps, probabilities = np.zeros(len(leaves), np.float32), np.zeros(len(leaves), np.float32)
    for state in range(len(leaves)):
        node, is_any, best, nearest = leaves[state], choices[state] == ANY_CHOICE, -1, np.inf
        offset = choices[state] * len(nodes)
        while node >= 0:
            start, size = before[spans[node, 0]], before[spans[node, 1]] - before[spans[node, 0]]
            first, count = (start, size) if is_any else _matches(keys, offset, spans[node])
            turn = random_below(generator, max(1, count))
            for i in range(min(count, _MOST_COMPARED)):
                step = (by_leaf if is_any else by_choice)[first + (turn + i) % count]
                distance = 0.0
                for k in range(0 if is_any else logged.shape[1]):
                    distance += (logged[step, k] - amounts[state, k]) ** 2
                if step != own[state] and distance < nearest:
                    best, nearest = step, distance
                if nearest <= (tolerance / 4) ** 2:
                    break
            if nearest <= tolerance**2:
                break
            gaps[state] = size
            if count >= 2 * _MOST_COMPARED:
                break
            node = nodes[node, 2]
        node = leaves[state]
        while before[spans[node, 1]] - before[spans[node, 0]] < _LOCAL_STEPS and nodes[node, 2] >= 0:
            node = nodes[node, 2]
        start, size = before[spans[node, 0]], before[spans[node, 1]] - before[spans[node, 0]]
        found[state] = best if best >= 0 else by_leaf[start + random_below(generator, size)]  # the log never has it
        probabilities[state] = _matches(keys, offset, spans[node])[1] / size
    return found, gaps, probabilities


@kernel
def _nearest(
    nodes: Array,
    spans: Array,
    before: Array,
    by_leaf: Array,
    states: Array,
    leaves: Array,
    points: Array,
    scales: Array,
) -> Array:
    found = np.zeros(len(points), np.int32)
    for point in range(len(points)):
        node, nearest = leaves[point], np.inf
        while before[spans[node, 1]] - before[spans[node, 0]] < _NEAR_STATES[0] and nodes[node, 2] >= 0:
            node = nodes[node, 2]
        start, size = before[spans[node, 0]], before[spans[node, 1]] - before[spans[node, 0]]
        for i in range(min(size, _NEAR_STATES[1])):
            state, distance = by_leaf[start + (point + i) % size], 0.0
            for k in range(len(scales)):
                gap = states[state, k] - points[point, k]
                distance += (gap * scales[k]) ** 2 if scales[k] >= 0 else gap != 0  # a category has no scale
            if distance < nearest:
                found[point], nearest = state, distance
    return found
