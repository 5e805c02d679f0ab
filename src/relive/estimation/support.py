"""Says in words where a policy does what its log never tried."""

import numpy as np

from relive.core.choices import rounded
from relive.core.types import Array
from relive.envs.names import label_of
from relive.envs.spaces import Spaces
from relive.estimation.features import StateFeatures, split_actions

_LISTED_ACTIONS, _LISTED_INPUTS = 3, 2
_LEAST_SHARE = 0.002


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
