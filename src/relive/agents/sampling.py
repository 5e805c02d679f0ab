"""Composes the samplers that the shared settings describe: which selector, which n-step return, which transforms."""

import dataclasses

import numpy as np

from relive.agents.settings.base import AgentSettings
from relive.core.hyperparameters import Hyperparameters
from relive.core.observation_spec import ObservationSpec
from relive.core.seeds import derive_seed
from relive.engine.executors import Engine
from relive.replay.buffer import ReplayBuffer
from relive.replay.counterfactual import Counterfactuals
from relive.replay.hindsight import GoalRules, Hindsight
from relive.replay.n_step import NStepReader, NStepSpec
from relive.replay.prioritized import PrioritizedSelector
from relive.replay.rng import new_generator
from relive.replay.sampler import Sampler
from relive.replay.selectors import LatestSelector, Selector, UniformSelector
from relive.replay.sequences import SequenceReader, SequenceSelector
from relive.replay.transforms import RandomShift, Transform


class SamplerFactory:
    """Makes a run's samplers. Each starts with made-up transitions in its batch, on which updates are traced.

    `obs_spec` is the replay buffer's. `goal_rules` turns hindsight experience replay on.
    """

    def __init__(
        self,
        settings: AgentSettings,
        buffer: ReplayBuffer,
        obs_spec: ObservationSpec,
        *,
        engine: Engine,
        hyperparameters: Hyperparameters,
        seed: int,
        goal_rules: GoalRules | None = None,
    ) -> None:
        self.buffer = buffer
        self.obs_spec = obs_spec
        self.engine = engine
        self._settings = settings
        self._hyperparameters = hyperparameters
        self.sequence_steps = settings.sequence_steps if obs_spec.memory == "recurrent" else 0  # in a strip
        self._seed = seed
        self._hindsight = goal_rules and Hindsight(
            buffer,
            goal_rules,
            settings.hindsight_strategy,
            settings.hindsight_ratio,
            reads_rewards=not settings.latent_goals,
        )

    def sampler(
        self,
        *,
        size: int | None = None,
        n_step: int | None = None,
        selector: Selector | None = None,
        real_rows: int = 0,
    ) -> Sampler:
        """Returns the agent's sampler, as the settings have it but for these. `real_rows` are never counterfactual."""
        settings = self._settings
        spec = NStepSpec(
            settings.gamma,
            n_step=n_step or settings.n_step,
            stop_before_explored=settings.cut_n_step,
            reward_clip=settings.reward_clip,
            end_on_life_loss=settings.end_on_life_loss,
        )
        size = size or settings.batch_size
        if steps := self.sequence_steps:
            reader: NStepReader = SequenceReader(self.buffer, max(1, size // steps) * steps, spec, self.obs_spec, steps)
            selector = selector or SequenceSelector(self._selector(), steps)
        else:
            reader = NStepReader(self.buffer, size, spec, self.obs_spec)
        reader.fill_with_examples(np.random.default_rng(0))
        self._hyperparameters.declare("gamma", settings.gamma).listeners.append(reader.set_gamma)
        if getattr(settings, "n_step_trials", ()) or "n_step" in getattr(settings, "tuned", ()):
            self._hyperparameters.declare("n_step", spec.n_step).listeners.append(reader.set_n_step)
        generator = new_generator(derive_seed(self._seed, "replay"))
        sampler = Sampler(reader, generator, selector or self._selector(), self._transforms(real_rows))
        sampler.batch = dataclasses.replace(sampler.batch, hyperparameters=self._hyperparameters.graph_inputs)
        return sampler

    def single_steps(self, size: int, name: str) -> Sampler:
        """Returns a uniform sampler of undiscounted single steps, relabelled as the agent's are."""
        spec = NStepSpec(1.0, end_on_life_loss=self._settings.end_on_life_loss)
        reader = NStepReader(self.buffer, size, spec, self.obs_spec)
        reader.fill_with_examples(np.random.default_rng(0))
        generator = new_generator(derive_seed(self._seed, "replay", name))
        return Sampler(reader, generator, transforms=self._transforms(real_rows=0))

    def _selector(self) -> Selector:
        settings = self._settings
        history = self.obs_spec.history
        if settings.prioritized:
            betas = self._hyperparameters.declare("priority_beta", settings.betas())
            return PrioritizedSelector(
                self.buffer, history, alpha=settings.priority_alpha, floor=settings.priority_floor, betas=betas
            )
        return LatestSelector(self.buffer, history) if settings.fresh else UniformSelector(self.buffer, history)

    def _transforms(self, real_rows: int) -> list[Transform]:
        transforms: list[Transform] = [self._hindsight] if self._hindsight else []
        if self._settings.counterfactual:
            transforms.append(Counterfactuals(self.buffer, real_rows))
        if self._settings.random_shift_pixels:
            transforms.append(RandomShift(self._settings.random_shift_pixels))
        return transforms
