"""Copies of the agent that learn something else from the same replay buffer, while the run stands still."""

import copy
import dataclasses
import statistics
from collections.abc import Callable

from relive.core.schedules import Counters
from relive.core.types import Arrays, State
from relive.training.executor import PERIOD
from relive.training.learner import Learner
from relive.training.regularization import WeightAverage
from relive.training.validation.rollouts import Cancelled

UPDATES = 2400
_SAMPLES = 20  # of the weights over the second half of those. Their mean plays, as any one is partly luck


class Forks:
    """Trains the learner itself. So take a `snapshot` first, and `restore` it, or another, afterwards."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.is_cancelled: Callable[[], bool] = bool

    def snapshot(self) -> State:
        """Returns a copy of all that updates change."""
        return copy.deepcopy({"model": self.learner.compiled.state_dict(), "learner": self.learner.state_dict()})

    def restore(self, state: State) -> None:
        """Goes back to a snapshot."""
        self.learner.compiled.load_state_dict(state["model"])
        self.learner.load_state_dict(copy.deepcopy(state["learner"]))

    def set_horizon(self, gamma: float, n_step: int | None = None) -> None:
        """Changes the discount, and what depends on it."""
        learner, compiled = self.learner, self.learner.compiled
        fading = self._mean_fading()
        learner.hyperparameters.adapt("gamma", gamma)
        if n_step is not None:
            learner.hyperparameters.adapt("n_step", n_step)
        if offset := compiled.agent.offset:  # or its jump would wreck the network
            offset.rescale(self._mean_fading() / fading)
        settings = compiled.settings
        if getattr(settings, "clamp_targets", False) or getattr(settings, "head", "") == "categorical":
            compiled.agent.prepare()  # the range of values must reach as far as the new horizon's
            compiled.engine.publish()

    def _mean_fading(self) -> float:
        """Returns the mean of 1 - discount in the replay buffer's transitions."""
        return 1e-6 + statistics.fmean(1 - float(self.learner.sampler.sample().discount.mean()) for _ in range(50))

    def train(self, counters: Counters) -> Arrays:
        """Does the updates, and returns the mean weights of their second half. Raises Cancelled."""
        learner = self.learner
        syncs = [updater.syncs for updater in learner.compiled.updaters]
        clock = dataclasses.replace(counters)  # the replay ratio does not count these updates
        self._update(UPDATES // 2, clock)
        for part in learner.parts:
            part.restart()
        average = WeightAverage(learner.compiled.weights, share=1)
        for _ in range(_SAMPLES):
            self._update(UPDATES // 2 // _SAMPLES, clock)
            average(clock)
        for updater, count in zip(learner.compiled.updaters, syncs, strict=True):
            updater.syncs = count  # or the target network would stand still until the run's counters caught up
        return average.weights()

    def _update(self, count: int, clock: Counters) -> None:
        for done in range(0, count, PERIOD):
            if self.is_cancelled():
                raise Cancelled
            self.learner.executor.run(min(PERIOD, count - done), clock)
