"""Numbers the states of a table: every element is a category, or is cut into equal bins."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from relive.agents.planning.settings import Tabular
from relive.core.errors import ReliveError, as_setting
from relive.core.hardware import readable_bytes, usable_memory_bytes
from relive.core.observation_spec import PAST_ACTIONS
from relive.core.types import Array, Arrays, Field
from relive.envs.spaces import Spaces

_BYTES_PER_ENTRY = 32  # with its gradient, and the copies that validation and checkpoints make
_WIDEST_BOUND = 1e30  # Gymnasium's tasks once gave the largest float32 for "no bound"


class Discretizer(nn.Module):
    """From an observation to its state's number, the last element changing fastest."""

    low: Tensor
    gain: Tensor
    last: Tensor
    strides: Tensor

    def __init__(self, settings: Tabular, spaces: Spaces) -> None:
        super().__init__()
        obs_spec = spaces.obs_spec
        if obs_spec.images:
            raise ReliveError(
                "A table cannot hold images. Use dqn; or a frozen VAE with few vae_latents, and few bins."
            )
        cuts = _cuts(settings, spaces)
        rows = [row for field in obs_spec.given for row in cuts[field.name] * obs_spec.history]
        rows += [(0.0, 1.0, obs_spec.actions + 1)] * obs_spec.history * obs_spec.past_actions
        self._names = [field.name for field in obs_spec.given] + [PAST_ACTIONS] * obs_spec.past_actions
        low, gain, counts = zip(*rows, strict=True)
        self.states = math.prod(counts)
        _check_size(counts, spaces.actions.count * (1 + settings.double))
        strides = [math.prod(counts[place + 1 :]) for place in range(len(counts))]
        for name, values in {"low": low, "gain": gain, "last": np.subtract(counts, 1), "strides": strides}.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64))
        self._arrays = [one.numpy() for one in (self.low, self.gain, self.last, self.strides)]

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        values = torch.cat([observation[name].double().reshape(len(observation[name]), -1) for name in self._names], 1)
        bins = ((values - self.low) * self.gain).floor().clamp(min=0).minimum(self.last)
        return (bins * self.strides).sum(1).long()

    def states_of(self, observation: Arrays) -> Array:
        """Returns the table's state, [batch], for observations in NumPy arrays."""
        low, gain, last, strides = self._arrays
        values = np.concatenate([observation[name].reshape(len(observation[name]), -1) for name in self._names], 1)
        states: Array = (np.minimum(np.maximum(np.floor((values - low) * gain), 0), last) @ strides).astype(np.int64)
        return states


def _cuts(settings: Tabular, spaces: Spaces) -> dict[str, list[tuple[float, float, int]]]:
    """Returns, for each element of each field: where its first bin starts, bins to a unit, and their count."""
    measured = [field for field in spaces.obs_spec.given if not (field.counts or field.binary)]
    size = sum(field.size for field in measured)
    stated = settings.changed()
    for name in ("bins", "bin_ranges"):
        if name in stated and not size:
            raise ReliveError(f"{name} cannot apply: the observation, {spaces.observation_space}, is discrete already.")
        if name in stated and len(stated[name]) not in (1, size):
            raise ReliveError(f"{name} has {len(stated[name])} entries, but there are {size} elements to bin.")
    bins = iter(settings.bins * size)
    ranges = iter(settings.bin_ranges * size) if settings.bin_ranges else None

    def cuts(field: Field) -> list[tuple[float, float, int]]:
        if field.counts or field.binary:
            counts = field.counts or (2,) * field.size
            starts = field.starts or (0,) * field.size
            return [(float(start), 1.0, count) for start, count in zip(starts, counts, strict=True)]
        box = spaces.part(field)
        rows = []
        for place, bounds in enumerate(zip(box.low.ravel().tolist(), box.high.ravel().tolist(), strict=True)):
            low, high = next(ranges) if ranges else bounds
            rows.append(_cut(field, place, low, high, next(bins), "bins" in stated))
        return rows

    return {field.name: cuts(field) for field in spaces.obs_spec.given}


def _cut(field: Field, place: int, low: Any, high: Any, bins: int, is_stated: bool) -> tuple[float, float, int]:
    if max(-low, high) > _WIDEST_BOUND:
        raise ReliveError(
            f"Element {place} of {field.name} has no finite bounds to cut into bins. Give [low, high] for each "
            f"element, as in {as_setting('bin_ranges', [[-2.4, 2.4], [-3, 3]])}; or use dqn, which needs none."
        )
    if np.dtype(field.dtype).kind != "f" and (not is_stated or high - low < bins):
        return float(low), 1.0, int(high - low) + 1  # whole numbers keep their identity
    return (low, bins / (high - low), bins) if high > low else (low, 0.0, 1)


def _check_size(counts: tuple[int, ...], entries_per_state: int) -> None:
    entries = math.prod(counts) * entries_per_state
    if entries * _BYTES_PER_ENTRY > usable_memory_bytes() / 2 or entries >= 2**28:
        shown = " × ".join(map(str, counts[:8])) + " × …" * (len(counts) > 8)
        amount = f"{entries:,}" if entries < 10**15 else f"about 10^{math.log10(entries):.0f}"
        most = min(2**28, usable_memory_bytes() // 2 // _BYTES_PER_ENTRY)
        raise ReliveError(
            f"The table would have {amount} entries: {shown} states, with {entries_per_state} each. At most {most:,} "
            f"fit in this machine's {readable_bytes(usable_memory_bytes())} of memory. Set fewer bins, or use dqn."
        )
