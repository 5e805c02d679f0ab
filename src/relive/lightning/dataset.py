"""A replay buffer as an iterable dataset of batches."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from relive.core.errors import ReliveError
from relive.core.types import Batch
from relive.settings.base import Settings, setting

_PATIENCE = 100_000  # calls of `collect` that add nothing


class Source(Protocol):
    """What batches are sampled from, such as a relive.Replay."""

    def __len__(self) -> int: ...

    def sample(self, batch_size: int) -> Batch: ...


class _Arguments(Settings):
    batch_size: int = setting(1, "", at_least=1)
    samples_per_epoch: int = setting(1, "", at_least=1)
    warmup_steps: int = setting(0, "", at_least=0)


class ReplayDataset(IterableDataset[dict[str, Any]]):
    """Whole batches, as dicts of tensors with a Batch's names. Use it with DataLoader(dataset, batch_size=None).

    Each is sampled when it is asked for, so it has the latest steps and priorities. From a prioritised replay it has
    `weight`, and the `ids` for update_priorities.

    samples_per_epoch: transitions in an epoch, rounded up to whole batches.
    warmup_steps: until the replay has this many transitions, `collect` is called to add more.
    sampling: gamma, n_step and beta, for Replay.sample. A function is called for each batch's value.
    """

    def __init__(
        self,
        replay: Source,
        *,
        batch_size: int = 64,
        samples_per_epoch: int = 64_000,
        warmup_steps: int = 0,
        collect: Callable[[], object] | None = None,
        **sampling: Any,
    ) -> None:
        self._asked = _Arguments(batch_size=batch_size, samples_per_epoch=samples_per_epoch, warmup_steps=warmup_steps)
        if unknown := sampling.keys() - {"gamma", "n_step", "beta"}:
            raise ReliveError(f"ReplayDataset has no argument {min(unknown)}. For sampling: gamma, n_step and beta.")
        self.replay, self._collect, self._sampling = replay, collect, sampling
        self._is_warm = False

    def __len__(self) -> int:
        return -(-self._asked.samples_per_epoch // self._asked.batch_size)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if get_worker_info():
            raise ReliveError("A DataLoader's workers would each sample from a stale copy of the replay. Use none.")
        for _ in range(len(self)):
            self._warm_up()
            sampling = {name: value() if callable(value) else value for name, value in self._sampling.items()}
            batch = self.replay.sample(self._asked.batch_size, **sampling)
            parts = {field.name: getattr(batch, field.name) for field in dataclasses.fields(batch)}
            yield {name: _tensors(part) for name, part in parts.items() if part is not None}

    def _warm_up(self) -> None:
        most, idle, wanted = len(self.replay), 0, max(1, self._asked.warmup_steps)
        while not self._is_warm and len(self.replay) < wanted:
            if self._collect is None or idle > _PATIENCE:
                remedy = "Fill it first, or pass collect." if self._collect is None else "Raise its capacity."
                raise ReliveError(f"The replay has {len(self.replay):,} transitions, and needs {wanted:,}. {remedy}")
            self._collect()
            most, idle = max(most, len(self.replay)), 0 if len(self.replay) > most else idle + 1
        self._is_warm = True


def _tensors(tree: Any) -> Any:
    """Copies, since a sampler may fill the same arrays again."""
    if isinstance(tree, dict):
        return {key: _tensors(child) for key, child in tree.items()}
    return tuple(map(_tensors, tree)) if isinstance(tree, tuple) else torch.from_numpy(np.array(tree))
