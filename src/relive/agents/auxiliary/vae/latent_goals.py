"""Goals given as images (Nair et al., 2018). The environment's own reward is never read."""

import dataclasses

import numpy as np
import torch
from torch import Tensor, nn

from relive.agents.auxiliary.base import Auxiliary
from relive.agents.base import Observation
from relive.agents.settings.base import AgentSettings
from relive.core.observation_spec import ObservationSpec
from relive.core.types import DESIRED, FIRST, Batch, State, Steps
from relive.engine.executors import Engine
from relive.envs.goals import achieved_field
from relive.nets.vae import Vae
from relive.replay.sampler import Sampler

TYPICAL_DISTANCE = 2.0  # between two frames' latents, from which the agent takes its unit of reward
_LONGEST_PRACTICE = 500  # steps, for an episode that never ends


class LatentGoals(Auxiliary):
    """Rewards by latent distance to a goal. The practice goal is a buffer, so actors get it with the weights."""

    name = "goals"

    def __init__(self, settings: AgentSettings, obs_spec: ObservationSpec, vae: Vae) -> None:
        self._share = settings.practice_goal_share
        self._gamma = settings.gamma
        self._vae = vae
        self._obs_spec = obs_spec
        self._achieved = achieved_field(obs_spec.given)
        self._draw = torch.zeros(settings.latent_size())
        self._is_practice = torch.zeros(1)
        self._on_host = self._draw.numpy(), self._is_practice.numpy()
        self.networks = nn.Module()
        self.networks.register_buffer("draw", self._draw)
        self.networks.register_buffer("is_practice", self._is_practice)
        self._seed = int(torch.randint(2**31, ()))
        self._episodes = 0
        self._rows = 0
        self._drawn = -1

    def practising(self, observation: Observation) -> Observation:
        goal = observation[DESIRED]
        return observation | {DESIRED: goal + self._is_practice * (self._from_prior(self._draw) - goal)}

    def _from_prior(self, draws: Tensor) -> Tensor:
        return self._vae.center + self._vae.spread * draws

    def join(self, sampler: Sampler, engine: Engine) -> None:
        """Follows hindsight, which chose among goals that were really achieved."""
        before = sampler.batch
        goal, reward, discount = map(np.zeros_like, (before.observation[DESIRED], before.reward, before.discount))
        sides = {side: getattr(before, side) | {DESIRED: goal} for side in ("observation", "next_observation")}
        sampler.batch = dataclasses.replace(before, reward=reward, discount=discount, **sides)
        outputs = {"goal": goal, "reward": reward, "discount": discount}
        sampler.append(engine.compile(self.relabel, before, outputs))

    @torch.no_grad()
    def relabel(self, batch: Batch) -> dict[str, Tensor]:
        given = batch.observation[DESIRED]
        reached = batch.next_observation[self._achieved]
        has_history = self._obs_spec.history > 1
        goal, reached = (given[:, -1], reached[:, -1]) if has_history else (given, reached)
        is_practice = (torch.rand_like(batch.discount) < self._share).float()
        goal = goal + is_practice.unsqueeze(1) * (self._from_prior(torch.randn_like(goal)) - goal)
        return {
            "goal": goal.unsqueeze(1).expand(given.shape) if has_history else goal,
            "reward": -(reached - goal).square().sum(1).sqrt(),
            "discount": batch.discount + is_practice * (self._gamma - batch.discount),  # no drawn goal ends an episode
        }

    def observe(self, steps: Steps) -> None:
        self._episodes += int(np.count_nonzero(steps.flags & FIRST))
        self._rows += len(steps.flags)

    def prepare(self) -> None:
        if (number := self._episodes + self._rows // _LONGEST_PRACTICE) != self._drawn:
            rng = np.random.default_rng((self._seed, number))
            self._drawn = number
            draw, is_practice = self._on_host
            draw[:], is_practice[:] = rng.standard_normal(len(draw)), rng.random() < self._share

    def state_dict(self) -> State:
        return {"counts": [self._seed, self._episodes, self._rows, self._drawn]}

    def load_state_dict(self, state: State) -> None:
        self._seed, self._episodes, self._rows, self._drawn = state["counts"]
