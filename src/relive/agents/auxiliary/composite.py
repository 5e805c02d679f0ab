"""Any agent with its aids, as one agent. A run with no aids has no Team."""

import dataclasses
from collections.abc import Callable

import numpy as np
from torch import Tensor, nn

from relive.agents.auxiliary.base import Aid, Feed, Observation
from relive.agents.auxiliary.dynamics.dyna import Imagination
from relive.agents.auxiliary.dynamics.model import Dynamics, Outcome
from relive.agents.auxiliary.knowledge.machine_states import Predictor, Progress
from relive.agents.auxiliary.knowledge.shaping import Guidance
from relive.agents.auxiliary.vae.latent_goals import TYPICAL_DISTANCE, LatentGoals
from relive.agents.auxiliary.vae.module import Vision
from relive.agents.base import Agent
from relive.agents.planning.lookahead import Planner
from relive.agents.settings.base import AgentSettings
from relive.core.types import DESIRED, State, Steps
from relive.engine.executors import Engine
from relive.engine.update import Update
from relive.envs.spaces import Spaces
from relive.exploration.base import Explorer
from relive.replay.sampler import Sampler


def build_agent(settings: AgentSettings, spaces: Spaces) -> Agent:
    has_aids = settings.vae or settings.has_model or settings.logic_keys or settings.heuristic is not None
    return Team(settings, spaces) if has_aids else settings.build(spaces)


class Team:
    def __init__(self, settings: AgentSettings, spaces: Spaces) -> None:
        self._settings, view = settings, spaces.view
        self.vision = self.goals = self.dynamics = self.guidance = self.progress = predictor = None
        if settings.vae:
            rates = None if settings.vae_frozen else settings.learning_rates(settings.vae_learning_rate)
            encoder = getattr(settings, "image_encoder", None)
            self.vision = Vision(settings, view, encoder, rates, settings.vae_every_updates)
            self.goals = LatentGoals(settings, view, self.vision.vae) if settings.latent_goals else None
            spaces = spaces.of_latents(settings.latent_view(view))
        # Rewards are clipped before they are shaped, so the agent's scales must not clip them again.
        own = (
            settings.replace(reward_clip=None) if settings.heuristic is not None and settings.reward_clip else settings
        )
        self.spaces, self.agent = spaces, own.build(spaces)
        if settings.has_model:
            rates = None if settings.model_frozen else settings.learning_rates(settings.model_learning_rate)
            self.dynamics = Dynamics(settings, spaces, rates, settings.model_every_updates)
            if isinstance(self.agent, Planner):
                self.agent.advance = self._advance
            else:
                self.dynamics.spare = [self.dynamics.networks]
        if settings.heuristic is not None:
            self.guidance = Guidance(settings, view, spaces)
        if settings.logic_keys:
            self.progress = Progress(settings, spaces)
            predictor = Predictor(settings, spaces) if settings.logic_predictor else None

        parts = (self.vision, self.goals, self.dynamics, self.guidance, self.progress, predictor)
        names = ("vision", "goals", "model", "heuristic", "progress", "predictor")
        self.aids: dict[str, Aid] = {name: aid for name, aid in zip(names, parts, strict=True) if aid}
        self.networks, self.least_epsilon = self.agent.networks, self.agent.least_epsilon
        for name, aid in self.aids.items():
            self.networks.add_module(name, aid.networks)
        self.updates = [*self.agent.updates, *(update for aid in self.aids.values() for update in aid.updates)]
        self.spare: list[nn.Module] = [module for aid in self.aids.values() for module in aid.spare]

    def feed(self, update: Update | None, sampler: Sampler, engine: Engine) -> Feed:
        """The batches of an aid's update, or with None the agent's."""
        feed, settings = Feed(sampler, sampler.batch), self._settings
        aid = next((aid for aid in self.aids.values() if any(one is update for one in aid.updates)), None)
        if self.guidance and aid is None:
            self.guidance.shape(feed)
        if self.guidance and aid is self.guidance:
            self.guidance.label(feed)
        if self.vision and aid is not self.vision:
            if not settings.keep_latents:
                self.vision.join(feed, engine, skipped=(DESIRED,) if self.goals else ())
            if self.goals:
                self.goals.join(feed, engine)
        if aid:
            feed.stages.append(lambda: aid.see(feed.batch))
        elif settings.dyna:
            Imagination(settings, self.spaces.view, self.agent, self._advance).join(feed, engine)
        return feed

    def _advance(self, observation: Observation, action: Tensor, is_drawn: bool) -> Outcome:
        """The model's step, with its reward as the agent learns rewards."""
        assert self.dynamics
        following, reward, ending = self.dynamics.advance(observation, action, is_drawn)
        if clip := self._settings.reward_clip:
            reward = reward.clamp(-clip, clip)
        if self.guidance:
            now, then = (self.guidance.potential(one).detach() for one in (observation, following))
            reward = reward + self._settings.gamma * (1 - ending) * then - now
        return Outcome(following, reward, ending)

    def _seen(self, observation: Observation) -> Observation:
        return self.vision.latents(observation) if self.vision else observation

    @property
    def inputs(self) -> Callable[[Observation], Observation]:
        return lambda observation: self.agent.inputs(self._seen(observation))

    def act(self, observation: Observation) -> dict[str, Tensor]:
        outputs = self.agent.act(seen := self._seen(observation))
        if self.guidance and "values" in outputs:
            return outputs | {"values": outputs["values"] + self.guidance.potential(seen).detach().unsqueeze(1)}
        return outputs

    def value(self, observation: Observation) -> Tensor:
        value = self.agent.value(seen := self._seen(observation))
        return value + self.guidance.potential(seen).detach() if self.guidance else value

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
        for aid in self.aids.values():
            aid.observe(steps)
        self.agent.observe(self.guidance.shaped(steps) if self.guidance else steps)

    def prepare(self) -> None:
        self.agent.prepare()
        for aid in self.aids.values():
            aid.prepare()

    def readings(self) -> dict[str, float]:
        return self.agent.readings()

    def state(self) -> State:
        return self.agent.state() | {"aids": {name: aid.state() for name, aid in self.aids.items()}}

    def restore(self, state: State) -> None:
        self.agent.restore(state)
        for name, aid in self.aids.items():
            aid.restore(state["aids"][name])
