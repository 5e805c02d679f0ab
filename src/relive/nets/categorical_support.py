"""The support of C51's return distribution, fitted to the rewards seen so far."""

import numpy as np
import torch
from torch import Tensor, nn

from relive.core.jit import kernel
from relive.core.types import FIRST, NO_TRANSITION, TERMINATED, Array, Steps

ROOM, LEAST_ROOM = 2.0, 1.25  # times the largest return seen: what an end is set to, and when it is moved
OUTSIDE_CHANCE = 3e-4  # for a new atom beyond the old range, compared with a typical one within it


class Support(nn.Module):
    """`atoms` are in reward units. An end that is not stated only moves outward, in jumps.

    It lies at twice the largest discounted sum of gains, or of losses, that any stream has met, but never beyond
    what the largest reward could bring if it came on every step.
    """

    atoms: Tensor
    extremes: Tensor
    is_used: Tensor

    def __init__(self, count: int, low: float | None, high: float | None, gamma: float, clip: float | None) -> None:
        super().__init__()
        self._stated = (low, high)
        self._gamma = gamma
        self._clip = np.inf if clip is None else clip
        # For losses and for gains: the largest reward, the largest discounted sum, and the end that is in use.
        self.register_buffer("extremes", torch.zeros(3, 2, dtype=torch.float64))
        self.register_buffer("atoms", torch.zeros(count))
        self.register_buffer("is_used", torch.zeros(1))  # whether any update has learned on these atoms
        self._extremes = self.extremes.numpy()
        self._atoms = self.atoms.numpy()
        self._is_used = self.is_used.numpy()
        self.sums = np.zeros((0, 2))  # each stream's running discounted sums
        self._extremes[2] = max(-(low or 0), 0), max(high or 0, 0)
        self._atoms[:] = self._spread(0.0)

    def set_gamma(self, gamma: float) -> None:
        self._gamma = gamma

    def observe(self, steps: Steps) -> None:
        if (missing := steps.stream.max(initial=-1) + 1 - len(self.sums)) > 0:
            self.sums = np.pad(self.sums, ((0, missing), (0, 0)))
        _add_rewards(self._extremes, self.sums, steps.stream, steps.reward, steps.flags, self._gamma, self._clip)

    def publish(self, margin: float) -> tuple[Tensor, Tensor] | None:
        """Moves the atoms if need be, and then returns the shares and offset that map old logits to new."""
        rewards, sums, ends = self._extremes.tolist()
        horizon = 1 / (1 - self._gamma) if self._gamma < 1 else np.inf
        is_moved = False
        for side, stated in enumerate(self._stated):
            if stated is not None:  # a warm start brings another run's atoms
                is_moved |= bool(self._atoms[-side] != np.float32(stated))
            elif sums[side]:
                most = rewards[side] * horizon
                if min(LEAST_ROOM * sums[side], most) > 1.01 * ends[side]:
                    self._extremes[2, side] = min(ROOM * sums[side], most)
                    is_moved = True
        was_used = self._is_used[0]
        self._is_used[0] = 1
        if not is_moved:
            return None
        old = self._atoms.astype(float)
        self._atoms[:] = self._spread(margin)
        if not any(ends):  # with no reward so far, every return was 0
            old[:] = 0
        return _mixture(old, self._atoms.astype(float)) if was_used else None

    def ends(self) -> dict[str, float]:
        return {"value_min": float(self._atoms[0]), "value_max": float(self._atoms[-1])}

    def _spread(self, margin: float) -> Array:
        stated_low, stated_high = self._stated
        low = -self._extremes[2, 0] - margin if stated_low is None else stated_low
        high = self._extremes[2, 1] + margin if stated_high is None else stated_high
        if high <= low:  # nothing has been seen yet on the side that is not stated
            low, high = (low, low + max(abs(low), 1)) if stated_high is None else (high - max(abs(high), 1), high)
        return np.linspace(low, high, len(self._atoms))


def _mixture(old: Array, new: Array) -> tuple[Tensor, Tensor]:
    """Returns weights by which each new atom takes the mean logit of the old ones near it, plus the log of their count.

    Weights can only mix logits, not probabilities. So a value is kept to about one atom's spacing, unless all its
    probability
    is on a lone atom: that blurs within the old range, and has to be learned again.
    """
    reach = max(old[1] - old[0], new[1] - new[0])
    nearness = (1 - np.abs(new[:, None] - old) / reach).clip(0)
    nearness += OUTSIDE_CHANCE * nearness.sum(1).max(initial=1) / len(old)
    counts = nearness.sum(1)
    return torch.from_numpy(nearness / counts[:, None]), torch.from_numpy(np.log(counts / counts.max()))


@kernel
def _add_rewards(
    extremes: Array, sums: Array, streams: Array, rewards: Array, flags: Array, gamma: float, clip: float
) -> None:
    """Adds to the running discounted sums, which go on past a time limit unless there is no discount."""
    for row in range(len(rewards)):
        if flags[row] & FIRST and gamma == 1:
            sums[streams[row]] = 0.0
        for side in range(0 if flags[row] & NO_TRANSITION else 2):
            size = min(max(rewards[row] if side else -rewards[row], 0.0), clip)
            total = gamma * sums[streams[row], side] + size
            extremes[0, side], extremes[1, side] = max(extremes[0, side], size), max(extremes[1, side], total)
            sums[streams[row], side] = 0.0 if flags[row] & TERMINATED else total
