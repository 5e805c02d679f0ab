"""Finds where a policy does what its log never tried, and says so in words."""

import numpy as np

from relive.core.choices import rounded
from relive.core.types import Array
from relive.envs.names import label_of
from relive.envs.spaces import Spaces
from relive.estimation.features import StateFeatures, split_actions
from relive.estimation.forest import Neighbours

_LISTED_ACTIONS, _LISTED_INPUTS = 3, 2
_LEAST_SHARE = 0.002
_GAP_SHARE, _GAP_STEPS = 0.01, (100, 400)  # this many similar steps without an action: it was not tried there
_WIDEST_GAP = 2000
_PILE_SHARE, _PILE_RATIO = 0.001, 30  # a logged step cannot stand for this much of the policy's, and so many of its own
_BINS, _SPARSE = 20, 0.2  # an input's values are sparse in a bin with under this share of an even count


class Support:
    """Knows where a log's states are sparse. `origins` are the states of its steps."""

    def __init__(self, features: StateFeatures, origins: Array, has_amounts: bool) -> None:
        self._origins, self._has_amounts = origins, has_amounts
        self._points = features.embedded(np.random.default_rng(0))
        self._is_sparse = np.zeros(len(features.values), bool)
        for column, is_category in zip(features.values.T, features.is_categorical, strict=True):
            bins = column if is_category else (column - column.min()) / (np.ptp(column) or 1) * (_BINS - 1e-6)
            counts = np.bincount(bins := bins.astype(int))
            self._is_sparse |= counts[bins] < _SPARSE * len(column) / max(_BINS, len(counts))

    def is_lacking(self, neighbours: Neighbours, visits: Array, agrees: Array) -> Array:
        """Returns whether the log says nothing of the policy's action in each state. `visits` are shares."""
        count = len(self._origins)
        is_far = (neighbours.gap >= min(np.clip(_GAP_SHARE * count, *_GAP_STEPS), count / 4)) & ~agrees
        if not self._has_amounts:  # a rare action that was tried on all sides of a state was tried there
            rows = np.flatnonzero(is_far & (neighbours.gap < min(_WIDEST_GAP, count / 4)))
            is_far[rows] = self._is_one_sided(rows, self._origins[neighbours.steps[rows]])
        # A policy that leaves the logged states piles up on the few at their edge.
        trees = neighbours.steps.shape[1]
        loads = np.bincount(neighbours.steps.ravel(), np.repeat(visits / trees, trees), count)
        is_piled = (loads > max(_PILE_SHARE, _PILE_RATIO / count)) & self._is_sparse[self._origins]
        return np.asarray(is_far | (is_piled[neighbours.steps].mean(1) > 0.5))

    def _is_one_sided(self, rows: Array, others: Array) -> Array:
        points = self._points
        direction = sum(points[one] - points[rows] for one in others.T)
        beyond = [((points[one] - points[rows]) * direction).sum(1) > 0 for one in others.T]
        return np.asarray(np.mean(beyond, 0) > 0.9)


def unsupported_words(features: StateFeatures, spaces: Spaces, actions: Array, shares: Array) -> list[str]:
    """Returns a line for each of the main untried actions. `shares` is each state's part in the untried steps."""
    choices = split_actions(actions, spaces.actions)[0]
    distinct, places = np.unique(choices, return_inverse=True)
    totals = np.bincount(places, shares)
    lines = []
    for index in np.argsort(-totals)[:_LISTED_ACTIONS]:
        if totals[index] >= _LEAST_SHARE:
            rows = np.flatnonzero((choices == distinct[index]) & (shares > 0))
            what = action_words(spaces, actions[rows[shares[rows].argmax()]])
            where = " and ".join(_setting_apart(features, rows, shares[rows]))
            such = "such as " * bool(spaces.actions.continuous)
            lines.append(f"{totals[index]:.1%}: {such}{what}{f', mostly where {where}' if where else ''}")
    return lines


def action_words(spaces: Spaces, stored: Array) -> str:
    """Returns one stored action by its label, or else its numbers."""
    action, field = spaces.actions.decode(stored), spaces.actions.fields[0]
    if (table := spaces.naming.table) and table.recodes_actions:
        action = table.label(action)
    elif spaces.actions.is_index and field.size == 1 and len(spaces.actions.fields) == 1 and not field.path:
        action = label_of(field, 0, np.ravel(action)[0]) or action
    with np.printoptions(precision=3):
        return repr(action) if isinstance(action, str) else f"the action {action}"


def _setting_apart(features: StateFeatures, rows: Array, weights: Array) -> list[str]:
    """Returns conditions on the inputs that hold in most of these rows, and in few of the others."""
    conditions = []
    for column, (name, field, element) in zip(features.values.T, features.elements, strict=True):
        if field.counts:
            low = high = np.bincount(column[rows].astype(int), weights).argmax()
            value = low + field.starts[element]
            words = f"{name} is {label_of(field, element, value) or value}"
        else:
            order = np.argsort(column[rows])
            places = np.searchsorted(np.cumsum(weights[order]) / weights.sum(), [0.05, 0.95])
            low, high = column[rows][order][places]
            words = f"{name} is {rounded(low)}" + f" to {rounded(high)}" * bool(high > low)
        holds = (column >= low) & (column <= high)
        conditions.append((np.average(holds[rows], weights=weights) - holds.mean(), words))
    return [words for excess, words in sorted(conditions, reverse=True)[:_LISTED_INPUTS] if excess > 0.25]
