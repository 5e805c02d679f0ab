"""Remedies for noise that act on the weights between updates: averaging, and a group lasso on the inputs."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from relive.agents.settings.adaptation import AdaptationSettings
from relive.core.schedules import Counters, Schedule
from relive.core.types import Arrays, State
from relive.engine.update import Update
from relive.replay.n_step import NStepReader
from relive.replay.sampler import Sampler
from relive.training.compiled_agent import CompiledAgent
from relive.training.executor import PERIOD
from relive.training.learner_part import LearnerPart
from relive.training.noise_control import NoiseControl

_AVERAGED_SHARE = 0.1  # of the updates so far
_STAGE_SHARE = 0.3  # of those of a stage, where a holdout judges each
_LEAST_KEPT = 0.02  # so that layer norm never sees only zeros


class WeightAverage(LearnerPart):
    """A running mean of the acting weights, over a window that grows with the run (Izmailov et al., 2018)."""

    state_key = "average"

    def __init__(self, weights: Callable[[], Arrays], share: float = _AVERAGED_SHARE) -> None:
        self._weights = weights
        self._share = share
        self._mean: Arrays = {}
        self._count = 0

    def restart(self) -> None:
        """Forgets the weights so far."""
        self._mean = {}
        self._count = 0

    def __call__(self, counters: Counters) -> None:
        latest = self._weights()
        if self._count and self._mean["scale.unit"] != latest["scale.unit"]:  # the outputs now mean something else
            self.restart()
        self._count += 1
        rate = np.float32(min(1, 1 / (self._share * self._count)))
        # Counts and sums are wider types, and stay as they are.
        self._mean = latest | {
            name: np.asarray(mean + rate * (latest[name] - mean))
            for name, mean in self._mean.items()
            if mean.dtype == np.float32
        }

    def weights(self) -> Arrays:
        """Returns the mean, or the present weights if there is none yet."""
        return self._mean or self._weights()

    def state_dict(self) -> State:
        return {"mean": self._mean, "count": self._count}

    def load_state_dict(self, state: State) -> None:
        self._mean = dict(state["mean"])
        self._count = state["count"]


class InputPenalty(LearnerPart):
    """The group lasso's proximal step (Yuan and Lin, 2006), on each input's column of the first dense layers.

    Adam divides a gradient by its noise. So an input that only chance ties to the targets pulls its weights by about
    the learning rate times sqrt(batch size / transitions) in an update, whatever the noise. That is the unit here.
    """

    def __init__(
        self, layers: Callable[[], Sequence[tuple[Tensor, Update]]], strength: Schedule, reader: NStepReader
    ) -> None:
        self._layers = layers
        self._strength = strength
        self._reader = reader

    @torch.no_grad()
    def __call__(self, counters: Counters) -> None:
        chance = math.sqrt(len(self._reader.starts) / self._reader.buffer.transitions)
        for weights, update in self._layers():
            threshold = PERIOD / update.every * update.learning_rate(counters) * self._strength(counters) * chance
            sizes = weights.square().mean(0).sqrt()
            # As in the minimax concave penalty (Zhang, 2010), the inputs that clearly matter are hardly shrunk.
            shrinkage = threshold * (1 - sizes / sizes.max().clamp(min=1e-12))
            weights.mul_((1 - shrinkage / sizes.clamp(min=1e-12)).clamp(min=_LEAST_KEPT))


def regularizers(compiled: CompiledAgent, sampler: Sampler) -> list[LearnerPart]:
    """Returns the learner's parts that the agent's settings turn on."""
    settings, agent = compiled.settings, compiled.agent
    if not isinstance(settings, AdaptationSettings):
        return []
    parts = list[LearnerPart]()
    if settings.input_penalty:
        strength = agent.hyperparameters.declare("input_penalty", settings.input_penalty)
        parts.append(InputPenalty(agent.input_layers, strength, sampler.reader))
    if settings.average_weights:
        parts.append(
            WeightAverage(compiled.weights, _STAGE_SHARE if getattr(settings, "holdout", 0) else _AVERAGED_SHARE)
        )
    if settings.adaptive_regularization:
        parts.append(NoiseControl(compiled, sampler))
    return parts
