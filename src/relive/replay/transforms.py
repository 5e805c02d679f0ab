"""Batch transforms: the last stages of a sampler, which change a batch in place."""

import functools
from collections.abc import Callable

import numpy as np

from relive.core.calls import Stage, bind
from relive.core.types import Array
from relive.replay.kernels import link_within
from relive.replay.n_step import NStepReader
from relive.replay.part import SamplerPart


class Transform(SamplerPart):
    """Changes the transitions that a reader has read. Each hook is given that reader and the sampler's generator."""

    def relabel(self, reader: NStepReader, generator: Array) -> None:
        """Called before the observations are read. It may change rewards, discounts and where transitions end."""

    def apply(self, reader: NStepReader, generator: Array) -> None:
        """Called once the batch is whole."""

    def relabeling(self, reader: NStepReader, generator: Array) -> list[Stage]:
        """Returns the stages that do `relabel`. A transform that is a kernel binds that here instead."""
        is_used = type(self).relabel is not Transform.relabel
        return [functools.partial(self.relabel, reader, generator)] if is_used else []

    def applying(self, reader: NStepReader, generator: Array) -> list[Stage]:
        """Returns the stages that do `apply`, likewise."""
        return [functools.partial(self.apply, reader, generator)] if type(self).apply is not Transform.apply else []

    def before_batches(self) -> None:
        """Called before a run of batches between which nothing is stored, and no Python need run."""


class RandomShift(Transform):
    """Image augmentation: moves each frame stack by up to `pixels` each way (Kostrikov et al., 2021)."""

    def __init__(self, pixels: int) -> None:
        self._pixels = pixels

    def apply(self, reader: NStepReader, generator: Array) -> None:
        reader.stacker.shift(generator, self._pixels)


class LinkSuccessors(Transform):
    """Joins a batch of the latest single steps into rollouts, by two more extras.

    `successor` is the index in the batch of each step's next, and `is_followed` is 1 where there is one.
    """

    def __init__(self, reader: NStepReader) -> None:
        reader.batch.extras["successor"] = np.zeros(len(reader.starts), np.int64)
        reader.batch.extras["is_followed"] = np.zeros(len(reader.starts), np.float32)

    def applying(self, reader: NStepReader, generator: Array) -> list[Stage]:
        extras = reader.batch.extras
        return [bind(link_within, reader.starts, reader.ends, extras["successor"], extras["is_followed"])]


class CallTransform(Transform):
    """Makes a call that is already bound to a batch's arrays, such as a compiled network."""

    def __init__(self, call: Callable[[], object]) -> None:
        self._call = call

    def applying(self, reader: NStepReader, generator: Array) -> list[Stage]:
        return [self._call]
