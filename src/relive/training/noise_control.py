"""`adaptive_regularization`: regularises as strongly as new experience is hard to predict."""

import math

import numpy as np
from torch import Tensor

from relive.core.schedules import Counters
from relive.core.types import Batch, State
from relive.replay.sampler import Sampler
from relive.replay.selectors import LatestSelector
from relive.training.compiled_agent import CompiledAgent
from relive.training.learner_part import LearnerPart

# Root mean squares of the TD error, in scaled rewards: up to the first there is no regularisation, and from the second
# the settings' own. More would feed on itself, as regularisation adds to the error.
_QUIET, _NOISY = 0.1, 0.35
_LARGEST_ERROR = 2.0  # of one batch, so that an early burst is soon forgotten
_WINDOW_SHARE = 0.2  # of the steps so far
_SCALED = ("weight_decay", "input_penalty")


class NoiseControl(LearnerPart):
    """Measures the TD error of the newest transitions, which have hardly been sampled, and scales settings by it."""

    state_key = "noise_control"

    def __init__(self, compiled: CompiledAgent, sampler: Sampler) -> None:
        agent = self._agent = compiled.agent
        self._engine = compiled.engine
        reader = sampler.reader
        latest = LatestSelector(reader.buffer, reader.obs_spec.history)
        self._newest = Sampler(reader, sampler.generator, latest, sampler.transforms)
        self._strengths = {name: getattr(compiled.settings, name) for name in _SCALED if name in agent.hyperparameters}

        def td_errors(batch: Batch) -> dict[str, Tensor]:
            return {"td_error": agent.updates[0].loss(batch)[1]["td_error"]}

        self._td_errors = compiled.engine.compile_with_outputs(td_errors, sampler.batch)
        self._mean_square = 0.0  # in unscaled rewards
        self._measured_at = 0

    @property
    def noise(self) -> float:
        """The root mean square of the TD error on new experience, in scaled rewards."""
        return math.sqrt(self._mean_square) / self._agent.reward_size()

    @property
    def strength(self) -> float:
        """The factor on the settings."""
        return min(max(0.0, (self.noise - _QUIET) / (_NOISY - _QUIET)), 1.0)

    def values(self) -> dict[str, float]:
        """Returns the scaled settings."""
        return {name: full * self.strength for name, full in self._strengths.items()}

    def before_updates(self, counters: Counters) -> None:
        """Takes a measurement, if a batch of new steps has arrived."""
        new_steps = counters.steps - self._measured_at
        if new_steps < len(self._newest.ids):
            return
        self._newest.sample()
        with self._engine.preserve_state():  # a loss also moves running statistics
            square = float(np.square(self._td_errors()["td_error"], dtype=float).mean())
        square = min(square, (_LARGEST_ERROR * self._agent.reward_size()) ** 2)
        self._mean_square += min(1, new_steps / (_WINDOW_SHARE * counters.steps)) * (square - self._mean_square)
        self._measured_at = counters.steps
        self._agent.hyperparameters.update(self.values())

    def state_dict(self) -> State:
        return {"mean_square": self._mean_square, "measured_at": self._measured_at}

    def load_state_dict(self, state: State) -> None:
        self._mean_square = state["mean_square"]
        self._measured_at = state["measured_at"]
