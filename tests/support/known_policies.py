"""Tasks with policies that are written by hand, so that what an explanation should say is known."""

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import relive

THRESHOLD = 62.0
BARE = dict(steps=400, warmup_steps=390, batch_size=4, validation=False, tensorboard=False, report=False)


class Gauges(gym.Env):
    """Action 1 pays reading 7 less THRESHOLD. Readings 0 to 4 are noisy copies of it, and the rest are noise."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, inputs=52, mean=55.0, steps=10, seasons=0.0):
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (inputs,))
        self.mean, self.steps, self.seasons = mean, steps, seasons

    def observe(self):
        scores = self.np_random.standard_normal(self.observation_space.shape)
        scores[:5] = 0.95 * scores[7] + 0.31 * scores[:5]
        scores[30:31] += self.season
        self.readings = np.float32(self.mean + 15 * scores)
        return self.readings

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.season = 0, self.np_random.normal(0, self.seasons)
        return self.observe(), {}

    def step(self, action):
        reward, self.time = float(action) * (float(self.readings[7]) - THRESHOLD), self.time + 1
        info = {"stops": int(action), "load": {"peak": float(self.readings[7]) * int(action)}}
        return self.observe(), reward, False, self.time == self.steps, info


class ByThreshold(nn.Module):
    """The best policy for Gauges."""

    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(1))

    def advantage(self, readings):
        return readings[:, 7] - THRESHOLD

    def forward(self, readings):
        advantage = self.advantage(readings).unsqueeze(1)
        return torch.cat([0 * advantage, advantage], 1) + 0 * self.unused


class Flawed(ByThreshold):
    """It also stops the line, at a loss, whenever reading 30 is above 75."""

    def advantage(self, readings):
        return torch.maximum(readings[:, 7] - THRESHOLD, readings[:, 30] - 75)


def best_rule(observation):
    return int(observation[7] > THRESHOLD)


def planted(network, out="run", **settings):
    """Returns a run of Gauges whose policy is `network`."""
    given = BARE | dict(normalize_observations=False, normalize_rewards=False) | settings
    return relive.train(Gauges, network=network, out=out, progress=False, **given)
