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
# The same for the error over the targets' standard deviation. Below these, decay would act as a shorter horizon.
_PRECISE, _ROUGH = 0.04, 0.1
_AMPLE_STEPS = 50_000
_LARGEST_ERROR = 2.0  # of one batch, so that an early burst is soon forgotten
_WINDOW_SHARE = 0.2  # of the steps so far
_SCALED = ("weight_decay", "input_penalty")


class NoiseControl(LearnerPart):
    """Measures the TD error of the newest transitions, which have hardly been sampled, and scales settings by it."""

    state_key = "noise_control"

    def __init__(self, compiled: CompiledAgent, sampler: Sampler) -> None:
        agent = self._agent = compiled.agent
        self._engine = compiled.engine
        self._sampler = sampler
        reader = sampler.reader
        latest = LatestSelector(reader.buffer, reader.obs_spec.history)
        self._newest = Sampler(reader, sampler.generator, latest, sampler.transforms)
        self._strengths = {name: getattr(compiled.settings, name) for name in _SCALED if name in agent.hyperparameters}

        def td_errors(batch: Batch) -> dict[str, Tensor]:
            metrics = agent.updates[0].loss(batch)[1]
            return {name: metrics[name] for name in ("td_error", "target")}

        self._td_errors = compiled.engine.compile_with_outputs(td_errors, sampler.batch)
        self._mean_square = self._variance = 0.0  # of the errors and of the targets, in unscaled rewards
        self._measured_at = 0

    @property
    def noise(self) -> float:
        """The root mean square of the TD error on new experience, in scaled rewards."""
        return math.sqrt(self._mean_square) / self._agent.reward_size()

    @property
    def strength(self) -> float:
        """The factor on the settings."""
        return _ramp(self.noise, _QUIET, _NOISY)

    def values(self) -> dict[str, float]:
        """Returns the scaled settings."""
        roughness = math.sqrt(self._mean_square / self._variance) if self._variance else 1.0
        scarcity = min(1, _AMPLE_STEPS / max(1, self._measured_at))  # a prior counts for less beside more data
        shares = {"weight_decay": _ramp(roughness, _PRECISE, _ROUGH) * scarcity, "input_penalty": 1}
        return {name: full * self.strength * shares[name] for name, full in self._strengths.items()}

    def before_updates(self, counters: Counters) -> None:
        """Takes a measurement, if a batch of new steps has arrived."""
        new_steps = counters.steps - self._measured_at
        if new_steps < len(self._newest.ids):
            return
        self._newest.sample()
        with self._engine.preserve_state():  # a loss also moves running statistics
            square = float(np.square(self._td_errors()["td_error"], dtype=float).mean())
            self._sampler.sample()  # as the newest steps are all alike
            variance = float(self._td_errors()["target"].var(dtype=float))
        square = min(square, (_LARGEST_ERROR * self._agent.reward_size()) ** 2)
        rate = min(1, new_steps / (_WINDOW_SHARE * counters.steps))
        self._mean_square += rate * (square - self._mean_square)
        self._variance += rate * (variance - self._variance)
        self._measured_at = counters.steps
        for name, value in self.values().items():
            self._agent.hyperparameters.adapt(name, value)

    def state_dict(self) -> State:
        return {"mean_square": self._mean_square, "variance": self._variance, "measured_at": self._measured_at}

    def load_state_dict(self, state: State) -> None:
        self._mean_square = state["mean_square"]
        self._variance = state.get("variance", 0.0)
        self._measured_at = state["measured_at"]


def _ramp(value: float, start: float, end: float) -> float:
    return min(max(0.0, (value - start) / (end - start)), 1.0)
