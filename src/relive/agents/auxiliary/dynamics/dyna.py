"""Dyna (Sutton, 1991) with networks: the last rows of each batch start from real states, and go on in the model."""

from collections.abc import Callable

import torch
from torch import Tensor

from relive.agents.auxiliary.dynamics.model import Outcome
from relive.agents.base import Agent, Observation
from relive.agents.settings.base import AgentSettings
from relive.core.observation_spec import MASK, ObservationSpec
from relive.engine.executors import Engine
from relive.replay.kernels import NO_ROW
from relive.replay.sampler import Sampler

Advance = Callable[[Observation, Tensor, bool], Outcome]
ACTION_NOISE = 0.3  # around the policy's own continuous action, from -1 to 1


class DynaRollouts:
    """Replaces part of each batch with model rollouts."""

    def __init__(self, settings: AgentSettings, obs_spec: ObservationSpec, agent: Agent, advance: Advance) -> None:
        self._settings = settings
        self._obs_spec = obs_spec
        self._agent = agent
        self._advance = advance

    def join(self, sampler: Sampler, engine: Engine) -> None:
        batch = sampler.batch
        rows = slice(-max(1, round(self._settings.imagined_share * len(batch.reward))), None)
        starts = {name: values[rows] for name, values in batch.observation.items()}
        outputs = {f"next/{name}": values[rows] for name, values in batch.next_observation.items()}
        outputs |= {"action": batch.action[rows], "reward": batch.reward[rows], "discount": batch.discount[rows]}
        sampler.append(engine.compile(self.imagine, starts, outputs))
        sampler.append(lambda: sampler.ids[rows].fill(NO_ROW))  # their errors say nothing of the real rows

    @torch.no_grad()
    def imagine(self, observation: Observation) -> dict[str, Tensor]:
        """Returns transitions from a random action and then the policy's, so no return needs a cut."""
        action = self._random_action(observation)
        gamma = self._settings.gamma
        seen, reward, ending = self._advance(observation, action, True)
        discount = gamma * (1 - ending)
        for _ in range(self._settings.imagined_steps - 1):
            seen, later, ending = self._advance(seen, self._agent.act(seen)["action"], True)
            reward = reward + discount * later
            discount = discount * gamma * (1 - ending)
        next_observation = {f"next/{name}": values for name, values in seen.items()}
        return next_observation | {"action": action, "reward": reward, "discount": discount}

    def _random_action(self, observation: Observation) -> Tensor:
        if self._obs_spec.has_continuous_actions:
            usual = self._agent.act(observation)["action"]
            return (usual + ACTION_NOISE * torch.randn_like(usual)).clamp(-1, 1)
        first = next(iter(observation.values()))
        lots = 1 + torch.rand(len(first), self._obs_spec.actions, device=first.device)
        return (lots * observation[MASK].float() if self._obs_spec.masked else lots).argmax(1)
