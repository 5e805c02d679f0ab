"""Pretrains one auxiliary module on collected experience, with a part of that held out."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from rich.console import Console
from rich.progress import track

from relive.agents.auxiliary.base import Auxiliary
from relive.builder.prefill import stored_steps
from relive.core.errors import ReliveError
from relive.core.output_paths import output_path
from relive.core.schedules import Counters, Schedule
from relive.core.seeds import derive_seed
from relive.core.types import FIRST, Array, Arrays
from relive.data.dataset import Dataset
from relive.engine.executors import Engine
from relive.engine.update import Updater
from relive.envs.spaces import Spaces
from relive.replay.buffer import ReplayBuffer
from relive.replay.n_step import NStepReader, NStepSpec
from relive.replay.rng import new_generator
from relive.replay.sampler import Sampler
from relive.training.compiled_agent import in_float32

HELD_OUT_SHARE = 0.1
_FEWEST_EPISODES = 10
_FEWEST_STEPS = 20
_WARMUP_SHARE = 0.02
_LAST_RATE_SHARE = 0.002
_NORMALIZER_BATCHES = 200
Kind = TypeVar("Kind", bound=Auxiliary)


def new_file(out: Any) -> Path:
    """Returns `out` as a path, unless it or its picture exists already."""
    path = output_path(out, "out", ".safetensors")
    for taken in filter(Path.exists, (path, path.with_suffix(".png"))):
        raise ReliveError(f"{taken} exists already. Remove it, or choose another out.")
    return path


def cosine_with_warmup(start: float, updates: int) -> Schedule:
    """Returns a learning rate schedule: a short warm-up allows a high rate, and a long decay gives precision."""
    return Schedule([(0, start / 10), (_WARMUP_SHARE * updates, start), (updates, _LAST_RATE_SHARE * start)], "cosine")


class Pretraining(Generic[Kind]):
    """An auxiliary module with its training steps in `buffer`, and the rest in `held_out`."""

    def __init__(self, dataset: Dataset, spaces: Spaces, make: Callable[[], Kind], seed: int) -> None:
        if (steps := int(dataset.is_step.sum())) < _FEWEST_STEPS:
            raise ReliveError(f"There are only {steps} steps, too few to hold any out. Give at least {_FEWEST_STEPS}.")
        with torch.random.fork_rng(devices=[]), in_float32():
            torch.default_generator.manual_seed(derive_seed(seed, "weights"))
            self.auxiliary = make()
        self._updater = Updater(self.auxiliary.updates[0])
        self._obs_spec = spaces.obs_spec
        self._seed = seed
        self.engine = Engine(self.auxiliary.networks, "auto", 1, derive_seed(seed, "network noise"))
        is_held_out = _held_out(dataset, seed)
        self.buffer = self._stored(_part(dataset, ~is_held_out), spaces, is_learned=True)
        self.held_out = self._stored(_part(dataset, is_held_out), spaces, is_learned=False)

    def _stored(self, dataset: Dataset, spaces: Spaces, is_learned: bool) -> ReplayBuffer:
        buffer = ReplayBuffer(spaces.obs_spec.stored, spaces.actions.stored_field, dataset.rows + 1)
        for steps in stored_steps(dataset, spaces.obs_spec, buffer):
            buffer.add(steps)
            if is_learned:
                self.auxiliary.observe(steps)
        return buffer

    def run(self, updates: int, progress: bool) -> None:
        """Does that many gradient updates, with the learning rate's schedule from its start."""
        sampler = self._sampler
        with contextlib.closing(_counted(updates, progress)) as counts:
            for done in counts:
                sampler.sample()
                self._updater.step(Counters(steps=done, updates=done))

    @functools.cached_property
    def _sampler(self) -> Sampler:
        """Fits the normalisers and compiles the update, when it is first needed."""
        generator, updater = new_generator(derive_seed(self._seed, "replay")), self._updater
        sampler = Sampler(NStepReader(self.buffer, updater.update.own_rows, NStepSpec(1.0), self._obs_spec), generator)
        for _ in range(_NORMALIZER_BATCHES):
            self.auxiliary.see(sampler.sample())
        self.auxiliary.prepare()
        updater.compile(self.engine, sampler.batch)
        if self.engine.notice:
            print(self.engine.notice, file=sys.stderr)
        return sampler

    def weights(self) -> Arrays:
        """Returns a copy of the weights, by name."""
        return {name: tensor.detach().numpy().copy() for name, tensor in self.engine.tensors().items()}


def _counted(updates: int, is_shown: bool) -> Generator[int, None, None]:
    console = Console(stderr=True)
    is_hidden = not (is_shown and console.is_terminal)
    yield from track(range(updates), "Learning", console=console, transient=True, disable=is_hidden)


def _held_out(dataset: Dataset, seed: int) -> Array:
    """Whole episodes, at random, since a step's neighbours would give it away. Of few episodes, the last steps."""
    episode = np.cumsum(dataset.flags & FIRST > 0) - 1
    if (count := episode[-1] + 1) < _FEWEST_EPISODES:
        return np.arange(dataset.rows) >= dataset.rows - max(3, round(HELD_OUT_SHARE * dataset.rows))
    rng = np.random.default_rng(derive_seed(seed, "held out"))
    return np.isin(episode, rng.choice(count, round(HELD_OUT_SHARE * count), replace=False))


def _part(dataset: Dataset, rows: Array) -> Dataset:
    flags = dataset.flags[rows]
    flags[0] = FIRST
    return dataclasses.replace(
        dataset,
        observation={name: values[rows] for name, values in dataset.observation.items()},
        action={"": dataset.action[""][rows]},
        reward=dataset.reward[rows],
        flags=flags,
        mask=None if dataset.mask is None else dataset.mask[rows],
        extras={name: values[rows] for name, values in dataset.extras.items()},
    )
