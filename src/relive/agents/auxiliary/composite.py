"""An agent and its auxiliary modules, as one agent. A run with no auxiliary module does without it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from relive.agents.auxiliary.base import Auxiliary
from relive.agents.auxiliary.dynamics.dyna import DynaRollouts
from relive.agents.auxiliary.dynamics.model import Dynamics, Outcome
from relive.agents.auxiliary.knowledge.machine_states import MachineStateCounts, NextStatePredictor
from relive.agents.auxiliary.knowledge.shaping import PotentialShaping
from relive.agents.auxiliary.memory import Memory
from relive.agents.auxiliary.vae.latent_goals import TYPICAL_DISTANCE, LatentGoals
from relive.agents.auxiliary.vae.module import LatentEncoder, VaeModule
from relive.agents.base import Agent, Observation, RunContext
from relive.agents.planning.lookahead import LookaheadAgent
from relive.agents.sampling import SamplerFactory
from relive.agents.settings.base import AgentSettings
from relive.core.run_dir import RunFolder
from relive.core.types import DESIRED, State, Steps
from relive.engine.executors import Engine
from relive.engine.update import Update
from relive.envs.spaces import Spaces
from relive.exploration.base import Explorer
from relive.replay.sampler import Sampler


class CompositeAgent(Agent):
    """Joins any agent, which `make` builds, with its auxiliary modules. Only this class knows how they combine."""

    def __init__(self, settings: AgentSettings, spaces: Spaces, make: Callable[[Any, Spaces], Agent]) -> None:
        super().__init__(settings, spaces)
        obs_spec = spaces.obs_spec
        self.vision = self.goals = self.dynamics = self.shaping = self.progress = predictor = None
        if settings.vae:
            rates = None if settings.vae_frozen else settings.learning_rates(settings.vae_learning_rate)
            encoder = getattr(settings, "image_encoder", None)
            self.vision = VaeModule(settings, obs_spec, encoder, rates, settings.vae_every_updates)
            self.goals = LatentGoals(settings, obs_spec, self.vision.vae) if settings.latent_goals else None
            spaces = spaces.of_latents(settings.latent_obs_spec(obs_spec))
        # Rewards are clipped before they are shaped, so the agent's normaliser must not clip them again.
        is_clipped_first = settings.heuristic is not None and settings.reward_clip
        self.agent = make(settings.replace(reward_clip=None) if is_clipped_first else settings, spaces)
        if settings.has_model:
            rates = None if settings.model_frozen else settings.learning_rates(settings.model_learning_rate)
            self.dynamics = Dynamics(settings, spaces, rates, settings.model_every_updates)
            if isinstance(self.agent, LookaheadAgent):
                self.agent.advance = self._advance
            else:
                self.dynamics.spare = [self.dynamics.networks]
        if settings.heuristic is not None:
            self.shaping = PotentialShaping(settings, obs_spec, spaces)
        if settings.logic_keys:
            self.progress = MachineStateCounts(settings, spaces)
            predictor = NextStatePredictor(settings, spaces) if settings.logic_predictor else None

        self.memory = Memory(self.agent) if obs_spec.memory_fields else None

        parts = (self.vision, self.goals, self.dynamics, self.shaping, self.progress, predictor, self.memory)
        self.auxiliaries: list[Auxiliary] = [part for part in parts if part]
        self.networks = self.agent.networks
        for auxiliary in self.auxiliaries:
            self.networks.add_module(auxiliary.name, auxiliary.networks)
        self.inputs = lambda observation: self.agent.inputs(self._seen(observation))
        self.updates = [update for part in (self.agent, *self.auxiliaries) for update in part.updates]
        self.spare = [module for part in (self.agent, *self.auxiliaries) for module in part.spare]
        self.extras = (*self.agent.extras, self.memory.extra) if self.memory else self.agent.extras
        self.least_epsilon = self.agent.least_epsilon
        self.hyperparameters = self.agent.hyperparameters
        self.gamma = self.agent.gamma
        self.offset = self.agent.offset
        if self.shaping or self.goals or settings.dyna:
            self.hyperparameters.freeze("gamma", "shaped, imagined and latent-goal rewards are built for one discount")

    def sampler(self, factory: SamplerFactory) -> Sampler:
        sampler = self.agent.sampler(factory)
        if self.shaping:
            self.shaping.heuristic.check()
            self.shaping.shape(sampler)
        self._encode_frames(sampler, factory.engine)
        if self.settings.dyna:
            rollouts = DynaRollouts(self.settings, self.agent.spaces.obs_spec, self.agent, self._advance)
            rollouts.join(sampler, factory.engine)
        return sampler

    def samplers(self, factory: SamplerFactory) -> list[Sampler]:
        if self.vision and self.settings.keep_latents:
            self.vision.latent_encoder = LatentEncoder(self.vision, factory.engine)
        samplers = super().samplers(factory)[: len(self.agent.updates)]
        for auxiliary in self.auxiliaries:
            samplers += [self._own_sampler(auxiliary, update, factory) for update in auxiliary.updates]
        return samplers

    def input_layers(self) -> list[tuple[Tensor, Update]]:
        return self.agent.input_layers()

    def reward_size(self) -> float:
        return self.agent.reward_size()

    def bind_sampler(self, sampler: Sampler, engine: Engine) -> None:
        self.agent.bind_sampler(sampler, engine)

    def _own_sampler(self, auxiliary: Auxiliary, update: Update, factory: SamplerFactory) -> Sampler:
        sampler = factory.single_steps(update.own_rows, update.prefix or "")
        if self.shaping and auxiliary is self.shaping:
            self.shaping.label(sampler)
        if auxiliary is not self.vision:
            self._encode_frames(sampler, factory.engine)
        sampler.append(lambda: auxiliary.see(sampler.batch))
        return sampler

    def _encode_frames(self, sampler: Sampler, engine: Engine) -> None:
        if self.vision and not self.settings.keep_latents:
            self.vision.join(sampler, engine, skipped=(DESIRED,) if self.goals else ())
        if self.goals:
            self.goals.join(sampler, engine)

    def to_stored(self, steps: Steps) -> Steps:
        return self.vision.latent_encoder(steps) if self.vision and self.vision.latent_encoder else steps

    def _advance(self, observation: Observation, action: Tensor, is_drawn: bool) -> Outcome:
        """Returns the model's step, with its reward clipped and shaped as the agent learns rewards."""
        assert self.dynamics
        next_observation, reward, ending = self.dynamics.advance(observation, action, is_drawn)
        if clip := self.settings.reward_clip:
            reward = reward.clamp(-clip, clip)
        if self.shaping:
            now, then = (self.shaping.potential(one).detach() for one in (observation, next_observation))
            reward = reward + self.settings.gamma * (1 - ending) * then - now
        return Outcome(next_observation, reward, ending)

    def _seen(self, observation: Observation) -> Observation:
        return self.vision.latents(observation) if self.vision else observation

    def act(self, observation: Observation) -> dict[str, Tensor]:
        outputs = self._with_memory(self.agent.act(seen := self._seen(observation)))
        if self.shaping and "values" in outputs:
            return outputs | {"values": outputs["values"] + self.shaping.potential(seen).detach().unsqueeze(1)}
        return outputs

    def _with_memory(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return outputs | self.memory.outputs(outputs["action"]) if self.memory else outputs

    def value(self, observation: Observation) -> Tensor:
        value = self.agent.value(seen := self._seen(observation))
        return value + self.shaping.potential(seen).detach() if self.shaping else value

    def explore(self, observation: Observation) -> dict[str, Tensor]:
        seen = self._seen(observation)
        outputs = self._with_memory(self.agent.explore(self.goals.practising(seen) if self.goals else seen))
        return outputs | {"epsilon": self.progress.epsilon(seen)} if self.progress and self._by_state else outputs

    @property
    def _by_state(self) -> bool:
        return self.settings.logic_epsilon

    def explorer(self, streams: int, seed: int) -> Explorer:
        explorer = self.agent.explorer(streams, seed)
        if self.progress and self._by_state:
            explorer.assign([self.progress.mean_epsilon])
        return explorer

    def observe(self, steps: Steps) -> None:
        if self.goals:
            steps = dataclasses.replace(steps, reward=np.full_like(steps.reward, -TYPICAL_DISTANCE))
        for auxiliary in self.auxiliaries:
            auxiliary.observe(steps)
        self.agent.observe(self.shaping.shaped(steps) if self.shaping else steps)

    def prepare(self) -> None:
        self.agent.prepare()
        for auxiliary in self.auxiliaries:
            auxiliary.prepare()

    def diagnostics(self) -> dict[str, float]:
        return self.agent.diagnostics()

    def save_artifacts(self, folder: RunFolder, context: RunContext) -> None:
        for part in (self.agent, *self.auxiliaries):
            part.save_artifacts(folder, context)

    def figures(self, context: RunContext) -> State:
        return {name: one for part in (self.agent, *self.auxiliaries) for name, one in part.figures(context).items()}

    def final_warning(self, context: RunContext) -> str:
        return " ".join(filter(None, (part.final_warning(context) for part in (self.agent, *self.auxiliaries))))

    def state_dict(self) -> State:
        return self.agent.state_dict() | {"aids": {one.name: one.state_dict() for one in self.auxiliaries}}

    def load_state_dict(self, state: State) -> None:
        self.agent.load_state_dict(state)
        for auxiliary in self.auxiliaries:
            auxiliary.load_state_dict(state["aids"][auxiliary.name])
