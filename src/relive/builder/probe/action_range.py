"""Finds out whether the useful continuous actions are a small corner of their bounds, as orders and doses often are."""

from collections.abc import Callable, Sequence

import numpy as np

from relive.core.choices import rounded
from relive.core.types import Array, Episode
from relive.training.validation.selection import DECISIVE, paired_gain, returns

_SHRINK = 4  # from one trial to the next
_FINEST = 6  # trials, so the least share of the bounds is 1/4096
_ROOM = 3  # the range is this many times the one in which random actions do best
_BURST = 8

# Plays episodes with these shares of the bounds, [size], on this share of the steps; on the others, the corner itself.
Play = Callable[[Array, float], Sequence[Episode]]


def useful_shares(play: Play, size: int) -> tuple[Array, str] | None:
    """Returns the share of each element's bounds to keep, from one corner, and the evidence. None keeps them all.

    A range that is too narrow would hide the best policy. So a small one must do clearly better than a wide one and
    than the corner itself, and an element stays wide unless that is clearly worse.
    """
    share = 1.0
    whole = best = play(np.ones(size), 1)
    for _ in range(_FINEST):
        finer = play(np.full(size, share / _SHRINK), 1)
        if not _is_better(finer, best):
            break
        share, best = share / _SHRINK, finer
    if share * _SHRINK > 1 / _ROOM or not _is_better(best, play(np.zeros(size), 1)):
        return None
    # Where each order has a fixed cost, the best policy places a few large ones.
    bursts = play(np.full(size, min(1, share * _BURST)), 1 / _BURST)
    top = share if returns(bursts).mean < returns(best).mean else share * _BURST
    shares = np.full(size, min(1.0, _ROOM * top))
    for element in range(size if size > 1 else 0):
        if not _is_better(best, play(np.where(np.arange(size) == element, 1, share), 1)):
            shares[element] = 1
    evidence = (
        f"Random actions earned {rounded(returns(best).mean)} an episode in 1/{1 / share:.0f} of their bounds, "
        f"and {rounded(returns(whole).mean)} in the whole."
    )
    return (shares, evidence) if shares.min() < 1 else None


def _is_better(first: Sequence[Episode], second: Sequence[Episode]) -> bool:
    gain = paired_gain(first, second)
    return gain.mean > gain.margin(DECISIVE)
