"""Action noise: exploration of continuous actions."""

import bisect
from collections.abc import Callable, Sequence

import numpy as np

from relive.core.schedules import Counters, Schedule
from relive.core.types import Array, Arrays, State
from relive.envs.actions.spec import ActionSpec
from relive.exploration.base import Choice, Epsilons, ExplorationLevel, Explorer, perturbed


class Noise:
    """Temporally correlated standard normal noise, as a sum of AR(1) processes with these `decays`."""

    def __init__(self, decays: Sequence[float], size: int, streams: int, rng: np.random.Generator) -> None:
        self._decays = np.array(decays)[:, None]
        self._rng = rng
        self._innovation_scales = np.sqrt(1 - self._decays**2)
        self._weights = np.full(len(decays), len(decays) ** -0.5)
        self.parts = rng.standard_normal((streams, len(decays), size))

    def draw(self, stream: int) -> Array:
        parts = self.parts[stream]
        parts[:] = self._decays * parts + self._innovation_scales * self._rng.standard_normal(parts.shape)
        draws: Array = self._weights @ parts
        return draws

    def restart(self, stream: int) -> None:
        self.parts[stream] = self._rng.standard_normal(self.parts[stream].shape)


class ActionNoiseExplorer(Explorer):
    """Moves the continuous part of the actor's action by noise.

    With probability ε it takes a uniformly random one instead, and may hold that.
    """

    def __init__(
        self,
        epsilons: Schedule,
        warmup_steps: int,
        hold_weights: list[float],
        actions: ActionSpec,
        streams: int,
        seed: int,
        temperature: Callable[[], float],
        decays: Sequence[float],
        sigma: float,
        share: float = 1.0,  # of the steps that get noise
        white_share: Schedule | None = None,  # of the noise's variance, which is drawn anew at each step
    ) -> None:
        super().__init__(seed, temperature)
        self._white_share = white_share
        self._share = share
        self._sigma = sigma
        self._epsilons = Epsilons(epsilons, warmup_steps)
        self._hold_cdf = (np.cumsum(hold_weights) / sum(hold_weights)).tolist()[:-1]
        self._noise = Noise(decays, actions.size, streams, self.rng)
        self._actions = actions
        self._held = np.zeros((streams, actions.columns), np.float32)
        self._steps_left = [0] * streams

    def assign(self, epsilons: Sequence[Schedule]) -> None:
        self._epsilons.schedules = list(epsilons)

    def level(self, counters: Counters, stream: int | None = None) -> ExplorationLevel:
        return ExplorationLevel(self._epsilons.mean(counters, stream), self.learned_parameter(), self._sigma)

    def choose(
        self, streams: list[int], counters: Counters, act: Callable[[], Arrays], masks: Array | None
    ) -> list[Choice]:
        outputs = act() if counters.steps >= self._epsilons.warmup_steps else {}
        choices = list[Choice]()
        epsilons = self._epsilons.each(counters, streams, outputs)
        rng = self.rng
        for stream, epsilon in zip(streams, epsilons, strict=True):
            legal = None if masks is None else masks[stream]
            if legal is not None and not self._actions.is_legal(self._held[stream], legal):
                self._steps_left[stream] = 0
            if not self._steps_left[stream] and rng.random() < epsilon:
                self._held[stream] = self._actions.sample(legal, rng)
                self._steps_left[stream] = 1 + bisect.bisect(self._hold_cdf, rng.random())
            if self._steps_left[stream]:
                self._steps_left[stream] -= 1
                choices.append((stream, self._held[stream].copy(), True))
            else:
                draws = self._noise.draw(stream)
                if self._white_share and (white := self._white_share(counters)):
                    draws = (1 - white) ** 0.5 * draws + white**0.5 * rng.standard_normal(len(draws))
                if self._share < 1 and rng.random() >= self._share:
                    draws = np.zeros_like(draws)
                choices.append((stream, perturbed(outputs, stream, draws, self._sigma), False))
        return choices

    def end_episode(self, stream: int) -> None:
        self._steps_left[stream] = 0
        self._noise.restart(stream)

    def episode_state(self, stream: int) -> list[float]:
        return [self._steps_left[stream], *self._held[stream].tolist(), *self._noise.parts[stream].ravel().tolist()]

    def load_episode_state(self, stream: int, state: list[float]) -> None:
        noise_start = 1 + self._held.shape[1]
        self._steps_left[stream] = int(state[0])
        self._held[stream] = state[1:noise_start]
        self._noise.parts[stream].flat = state[noise_start:]

    def state_dict(self) -> State:
        own = {"held": self._held, "steps_left": self._steps_left, "noise": self._noise.parts}
        return own | super().state_dict()

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._held[:] = state["held"]
        self._steps_left = state["steps_left"]
        self._noise.parts[:] = state["noise"]
