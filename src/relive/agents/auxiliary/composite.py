"""Any agent with its aids, as one agent. A run with no aids has no Team."""

import dataclasses
from collections.abc import Callable

import numpy as np
from torch import Tensor, nn

from relive.agents.auxiliary.base import Auxiliary, BatchPipeline, Observation
from relive.agents.auxiliary.dynamics.dyna import DynaRollouts
from relive.agents.auxiliary.dynamics.model import Dynamics, Outcome
from relive.agents.auxiliary.knowledge.machine_states import MachineStateCounts, NextStatePredictor
from relive.agents.auxiliary.knowledge.shaping import PotentialShaping
from relive.agents.auxiliary.vae.latent_goals import TYPICAL_DISTANCE, LatentGoals
from relive.agents.auxiliary.vae.module import VaeModule
from relive.agents.base import Agent
from relive.agents.planning.lookahead import LookaheadAgent
from relive.agents.settings.base import AgentSettings
from relive.core.types import DESIRED, State, Steps
from relive.engine.executors import Engine
from relive.engine.update import Update
from relive.envs.spaces import Spaces
from relive.exploration.base import Explorer
from relive.replay.sampler import Sampler


def build_agent(settings: AgentSettings, spaces: Spaces) -> Agent:
    has_auxiliaries = settings.vae or settings.has_model or settings.logic_keys or settings.heuristic is not None
    return CompositeAgent(settings, spaces) if has_auxiliaries else settings.build(spaces)


class CompositeAgent:
    def __init__(self, settings: AgentSettings, spaces: Spaces) -> None:
        self._settings, obs_spec = settings, spaces.obs_spec
        self.vision = self.goals = self.dynamics = self.shaping = self.progress = predictor = None
        if settings.vae:
            rates = None if settings.vae_frozen else settings.learning_rates(settings.vae_learning_rate)
            encoder = getattr(settings, "image_encoder", None)
            self.vision = VaeModule(settings, obs_spec, encoder, rates, settings.vae_every_updates)
            self.goals = LatentGoals(settings, obs_spec, self.vision.vae) if settings.latent_goals else None
            spaces = spaces.of_latents(settings.latent_view(obs_spec))
        # Rewards are clipped before they are shaped, so the agent's scales must not clip them again.
        own = (
            settings.replace(reward_clip=None) if settings.heuristic is not None and settings.reward_clip else settings
        )
        self.spaces, self.agent = spaces, own.build(spaces)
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

        parts = (self.vision, self.goals, self.dynamics, self.shaping, self.progress, predictor)
        names = ("vision", "goals", "model", "heuristic", "progress", "predictor")
        self.auxiliaries: dict[str, Auxiliary] = {
            name: auxiliary for name, auxiliary in zip(names, parts, strict=True) if auxiliary
        }
        self.networks, self.least_epsilon = self.agent.networks, self.agent.least_epsilon
        for name, auxiliary in self.auxiliaries.items():
            self.networks.add_module(name, auxiliary.networks)
        self.updates = [
            *self.agent.updates,
            *(update for auxiliary in self.auxiliaries.values() for update in auxiliary.updates),
        ]
        self.spare: list[nn.Module] = [module for auxiliary in self.auxiliaries.values() for module in auxiliary.spare]

    def pipeline(self, update: Update | None, sampler: Sampler, engine: Engine) -> BatchPipeline:
        """The batches of an aid's update, or with None the agent's."""
        pipeline, settings = BatchPipeline(sampler, sampler.batch), self._settings
        auxiliary = next(
            (auxiliary for auxiliary in self.auxiliaries.values() if any(one is update for one in auxiliary.updates)),
            None,
        )
        if self.shaping and auxiliary is None:
            self.shaping.shape(pipeline)
        if self.shaping and auxiliary is self.shaping:
            self.shaping.label(pipeline)
        if self.vision and auxiliary is not self.vision:
            if not settings.keep_latents:
                self.vision.join(pipeline, engine, skipped=(DESIRED,) if self.goals else ())
            if self.goals:
                self.goals.join(pipeline, engine)
        if auxiliary:
            pipeline.stages.append(lambda: auxiliary.see(pipeline.batch))
        elif settings.dyna:
            DynaRollouts(settings, self.spaces.obs_spec, self.agent, self._advance).join(pipeline, engine)
        return pipeline

    def _advance(self, observation: Observation, action: Tensor, is_drawn: bool) -> Outcome:
        """The model's step, with its reward as the agent learns rewards."""
        assert self.dynamics
        following, reward, ending = self.dynamics.advance(observation, action, is_drawn)
        if clip := self._settings.reward_clip:
            reward = reward.clamp(-clip, clip)
        if self.shaping:
            now, then = (self.shaping.potential(one).detach() for one in (observation, following))
            reward = reward + self._settings.gamma * (1 - ending) * then - now
        return Outcome(following, reward, ending)

    def _seen(self, observation: Observation) -> Observation:
        return self.vision.latents(observation) if self.vision else observation

    @property
    def inputs(self) -> Callable[[Observation], Observation]:
        return lambda observation: self.agent.inputs(self._seen(observation))

    def act(self, observation: Observation) -> dict[str, Tensor]:
        outputs = self.agent.act(seen := self._seen(observation))
        if self.shaping and "values" in outputs:
            return outputs | {"values": outputs["values"] + self.shaping.potential(seen).detach().unsqueeze(1)}
        return outputs

    def value(self, observation: Observation) -> Tensor:
        value = self.agent.value(seen := self._seen(observation))
        return value + self.shaping.potential(seen).detach() if self.shaping else value

    def explore(self, observation: Observation) -> dict[str, Tensor]:
        seen = self._seen(observation)
        outputs = self.agent.explore(self.goals.practising(seen) if self.goals else seen)
        return outputs | {"epsilon": self.progress.epsilon(seen)} if self.progress and self._by_state else outputs

    @property
    def _by_state(self) -> bool:
        return self._settings.logic_epsilon

    def explorer(self, streams: int, seed: int) -> Explorer:
        explorer = self.agent.explorer(streams, seed)
        if self.progress and self._by_state:
            explorer.assign([self.progress.mean_epsilon])
        return explorer

    def observe(self, steps: Steps) -> None:
        if self.goals:
            steps = dataclasses.replace(steps, reward=np.full_like(steps.reward, -TYPICAL_DISTANCE))
        for auxiliary in self.auxiliaries.values():
            auxiliary.observe(steps)
        self.agent.observe(self.shaping.shaped(steps) if self.shaping else steps)

    def prepare(self) -> None:
        self.agent.prepare()
        for auxiliary in self.auxiliaries.values():
            auxiliary.prepare()

    def diagnostics(self) -> dict[str, float]:
        return self.agent.diagnostics()

    def state_dict(self) -> State:
        return self.agent.state_dict() | {
            "aids": {name: auxiliary.state_dict() for name, auxiliary in self.auxiliaries.items()}
        }

    def load_state_dict(self, state: State) -> None:
        self.agent.load_state_dict(state)
        for name, auxiliary in self.auxiliaries.items():
            auxiliary.load_state_dict(state["aids"][name])
