"""Trains one aid by itself, on gathered experience, with a part of that held out."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from rich.console import Console
from rich.progress import track

from relive.agents.auxiliary.base import Aid
from relive.builder.prefill import stored_steps
from relive.core.errors import ReliveError
from relive.core.output_paths import output_path
from relive.core.schedules import Clock, Schedule
from relive.core.seeds import derive_seed
from relive.core.types import FIRST, Array, Arrays
from relive.data.dataset import Logged
from relive.engine.executors import Engine
from relive.engine.update import Updater
from relive.envs.spaces import Spaces
from relive.replay.buffer import Ring
from relive.replay.kernels import Window
from relive.replay.rng import new_generator
from relive.replay.sampler import Sampler
from relive.training.compiled_agent import in_float32

HELD_OUT_SHARE, _FEWEST_EPISODES, _FEWEST_STEPS = 0.1, 10, 20
_WARMUP_SHARE, _LAST_RATE_SHARE, _SETTLED_SCALES_AT = 0.02, 0.002, 200
Kind = TypeVar("Kind", bound=Aid)


def new_file(out: Any) -> Path:
    path = output_path(out, "out", ".safetensors")
    for taken in filter(Path.exists, (path, path.with_suffix(".png"))):
        raise ReliveError(f"{taken} exists already. Remove it, or choose another out.")
    return path


def falling_rates(start: float, updates: int) -> Schedule:
    """A short rise lets the rate be high, and the long fall gives the last digits."""
    return Schedule([(0, start / 10), (_WARMUP_SHARE * updates, start), (updates, _LAST_RATE_SHARE * start)], "cosine")


class Pretraining(Generic[Kind]):
    def __init__(self, logged: Logged, spaces: Spaces, make: Callable[[], Kind], seed: int) -> None:
        if (steps := int(logged.is_step.sum())) < _FEWEST_STEPS:
            raise ReliveError(f"There are only {steps} steps, too few to hold any out. Give at least {_FEWEST_STEPS}.")
        with torch.random.fork_rng(devices=[]), in_float32():
            torch.default_generator.manual_seed(derive_seed(seed, "weights"))
            self.aid = make()
        self._updater, self._view, self._seed = Updater(self.aid.updates[0]), spaces.view, seed
        self.engine = Engine(self.aid.networks, "auto", 1, derive_seed(seed, "network noise"))
        is_held_out = _held_out(logged, seed)
        self.ring = self._stored(_part(logged, ~is_held_out), spaces, is_learned=True)
        self.held_out = self._stored(_part(logged, is_held_out), spaces, is_learned=False)

    def _stored(self, logged: Logged, spaces: Spaces, is_learned: bool) -> Ring:
        ring = Ring(spaces.view.stored, spaces.actions.stored_field, logged.rows + 1)
        for steps in stored_steps(logged, spaces.view, ring):
            ring.add(steps)
            if is_learned:
                self.aid.observe(steps)
        return ring

    def run(self, updates: int, progress: bool) -> None:
        generator, updater = new_generator(derive_seed(self._seed, "replay")), self._updater
        sampler = Sampler(self.ring, updater.update.own_rows, Window(1.0), generator, self._view)
        for _ in range(_SETTLED_SCALES_AT):
            self.aid.see(sampler.sample())
        self.aid.prepare()
        updater.compile(self.engine, sampler.batch)
        if self.engine.notice:
            print(self.engine.notice, file=sys.stderr)
        with contextlib.closing(_counted(updates, progress)) as counts:
            for done in counts:
                sampler.sample()
                updater.step(Clock(steps=done, updates=done))

    def weights(self) -> Arrays:
        return {name: tensor.detach().numpy().copy() for name, tensor in self.engine.tensors().items()}


def _counted(updates: int, is_shown: bool) -> Generator[int, None, None]:
    console = Console(stderr=True)
    is_hidden = not (is_shown and console.is_terminal)
    yield from track(range(updates), "Learning", console=console, transient=True, disable=is_hidden)


def _held_out(logged: Logged, seed: int) -> Array:
    """Whole episodes, at random, since a step's neighbours would give it away. Of few episodes, the last steps."""
    episode = np.cumsum(logged.flags & FIRST > 0) - 1
    if (count := episode[-1] + 1) < _FEWEST_EPISODES:
        return np.arange(logged.rows) >= logged.rows - max(3, round(HELD_OUT_SHARE * logged.rows))
    rng = np.random.default_rng(derive_seed(seed, "held out"))
    return np.isin(episode, rng.choice(count, round(HELD_OUT_SHARE * count), replace=False))


def _part(logged: Logged, rows: Array) -> Logged:
    flags = logged.flags[rows]
    flags[0] = FIRST
    return dataclasses.replace(
        logged,
        observation={name: values[rows] for name, values in logged.observation.items()},
        action={"": logged.action[""][rows]},
        reward=logged.reward[rows],
        flags=flags,
        mask=None if logged.mask is None else logged.mask[rows],
    )
