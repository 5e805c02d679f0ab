"""The environment of the sample runs. Those replay their open episodes in it, so it must never change."""

import gymnasium as gym
import numpy as np


class Corridor(gym.Env):
    """Six cells with a prize at the right end, seen as a picture or as a vector. One action at a time is illegal."""

    action_space = gym.spaces.Discrete(3)

    def __init__(self, image=False, masked=False):
        self.image, self.masked = image, masked
        self.observation_space = gym.spaces.Box(0, 255, (6, 6, 1) if image else (6,), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = int(self.np_random.integers(3)), 0
        return self.observe()

    def step(self, action):
        is_legal = action != self.illegal or not self.masked
        self.place, self.time = max(self.place + int(action) - 1, 0), self.time + 1
        observation, info = self.observe()
        return observation, float(self.place == 5) - 0.5 * (not is_legal), self.place == 5, self.time == 11, info

    def observe(self):
        self.illegal = int(self.np_random.integers(3))
        seen = self.np_random.integers(0, 40, self.observation_space.shape, np.uint8)
        seen[self.place] = 255
        return seen, {"action_mask": np.arange(3) != self.illegal} if self.masked else {}


class Tolled(Corridor):
    def step(self, action):
        *outcome, info = super().step(action)
        return *outcome, info | {"moves": int(action != 1)}


class Slider(gym.Env):
    """A goal environment with a continuous action: slide to a place on a line."""

    action_space = gym.spaces.Box(-1, 3, (1,))
    observation_space = gym.spaces.Dict(
        {name: gym.spaces.Box(-9, 9, (1,)) for name in ("observation", "achieved_goal", "desired_goal")}
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal, self.time = np.zeros(1, np.float32), self.np_random.uniform(-1, 1, 1), 0
        return self.observe(), {}

    def step(self, action):
        # In whole tenths, so that another CPU's rounding gives the same episode.
        self.place, self.time = self.place + np.round(action - 1) / 10, self.time + 1
        reward = float(self.compute_reward(self.place, self.goal.astype(np.float32), {}))
        return self.observe(), reward, False, self.time == 11, {"is_success": reward == 0}

    def observe(self):
        return {"observation": self.place, "achieved_goal": self.place, "desired_goal": self.goal.astype(np.float32)}

    def compute_reward(self, achieved, desired, info):
        return -(np.abs(achieved - desired)[..., 0] > 0.15).astype(float)


class Tray(gym.Env):
    """A set of up to three numbers, and an action with 15,625 combinations."""

    action_space = gym.spaces.MultiDiscrete([5] * 6)
    observation_space = gym.spaces.Sequence(gym.spaces.Box(0, 1, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        reward, self.time = float((action == len(self.items)).mean()), self.time + 1
        return self.observe(), reward, False, self.time == 11, {}

    def observe(self):
        self.items = tuple(self.np_random.random((self.np_random.integers(4), 1), np.float32))
        return self.items


def events(env, observation, info):
    return {"is_far": observation.argmax() >= 3}


def nearness(seen):
    return seen["observation"].argmax() / 5


class Screen(gym.ObservationWrapper):
    """The corridor as a picture of 24×24."""

    def __init__(self):
        super().__init__(Corridor(image=True))
        self.observation_space = gym.spaces.Box(0, 255, (24, 24, 1), np.uint8)

    def observation(self, observation):
        return (observation // 255 * 255).repeat(4, 0).repeat(4, 1)
