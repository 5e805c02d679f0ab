"""PettingZoo games whose every transition can be written down by hand."""

import gymnasium as gym
import numpy as np
from pettingzoo import AECEnv, ParallelEnv


class Shared:
    metadata = {"name": "game", "render_modes": ["rgb_array"]}  # noqa: RUF012
    render_mode = None

    def observation_space(self, agent):
        return gym.spaces.Box(0, 99, (2,), np.float32)

    def action_space(self, agent):
        return gym.spaces.Discrete(3)

    def render(self):
        return np.full((8, 8, 3), self.time, np.uint8)

    def close(self):
        pass


class Rounds(Shared, AECEnv):
    """Three players move in turn and see [who, time], in one array that is used again.

    Move t pays its mover 10 t and each other player t. Move 3 puts player 1 out, and move 5 wins for its mover.
    Action t % 3 is illegal at time t.
    """

    possible_agents = ("p0", "p1", "p2")

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.time = list(self.possible_agents), "p0", 0
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos, self._seen = {name: {"action_mask": [0, 1, 1]} for name in self.agents}, np.zeros(2, np.float32)

    def observe(self, agent):
        self._seen[:] = int(agent[1]), self.time
        return self._seen

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        assert action != self.time % 3
        self.time += 1
        self._cumulative_rewards[mover] = 0
        self.rewards = {name: self.time * (10 if name == mover else 1) for name in self.agents}
        if self.time == 5:
            self.rewards = {name: 100 if name == mover else -100 for name in self.agents}
        self.terminations = {name: self.time == 5 or (self.time, name) == (3, "p1") for name in self.agents}
        self.infos = {name: {"action_mask": np.arange(3) != self.time % 3} for name in self.agents}
        self._accumulate_rewards()
        alive = [name for name in self.agents if not self.terminations[name]] or self.agents
        self.agent_selection = next((name for name in alive if name > mover), alive[0])
        self._deads_step_first()


class Crowded(Shared, ParallelEnv):
    """Players see [who, time] and earn who + time / 10. p0 is out after step 1, when p2 joins; time is up after 3."""

    possible_agents = ("p0", "p1", "p2")

    def __init__(self, noisy=False, opposed=False):
        self.noisy, self.opposed = noisy, opposed

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.rng = ["p0", "p1"], 0, np.random.default_rng(seed)
        return self._observe(self.agents), {name: {} for name in self.agents}

    def _observe(self, names):
        noise = self.noisy * self.rng.random()
        return {name: np.array([int(name[1]), self.time + noise], np.float32) for name in names}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        rewards = {name: int(name[1]) + self.time / 10 + self.noisy * int(actions[name]) for name in actions}
        if self.opposed:
            rewards = {name: len(actions) * rewards[name] - sum(rewards.values()) for name in actions}
        self.agents = ["p1", "p2"] if self.time < 3 else []
        names = sorted({*actions, *self.agents})
        ends = {name: name == "p0" for name in names}, dict.fromkeys(names, self.time == 3)
        return self._observe(names), rewards, *ends, {name: {} for name in names}


class Unequal(Crowded):
    def action_space(self, agent):
        return gym.spaces.Discrete(3 + (agent == "p2"))
