"""Small environments that are seen as images."""

import gymnasium as gym
import numpy as np


class Catch(gym.Env):
    """A ball falls down one of five columns, and a paddle must be under it. `cell` pixels make one square."""

    def __init__(self, cell=6, layout="channels_last", channels=3, masked=False, continuous=False):
        self.cell, self.layout, self.channels, self.masked = cell, layout, channels, masked
        self.ball, self.paddle = (0, 0), 0
        self.observation_space = gym.spaces.Box(0, 255, self.observe().shape, np.uint8)
        self.action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ball, self.paddle = (0, int(self.np_random.integers(5))), 2
        return self.observe(), self.info()

    def step(self, action):
        assert not self.masked or self.info()["action_mask"][action], "an illegal action"
        self.paddle = min(max(self.paddle + int(action) - 1, 0), 4)
        self.ball = (self.ball[0] + 1, self.ball[1])
        is_over = self.ball[0] == 5
        return self.observe(), is_over * (1.0 if self.paddle == self.ball[1] else -1.0), is_over, False, self.info()

    def info(self):
        return {"action_mask": np.array([self.paddle > 0, True, self.paddle < 4])} if self.masked else {}

    def observe(self):
        squares = np.full((6, 5, 3), 20, np.uint8)
        squares[5, self.paddle], squares[self.ball] = (90, 200, 40), (250, 120, 0)
        image = squares.repeat(self.cell, 0).repeat(self.cell, 1)[..., : self.channels]
        return {"channels_last": image, "channels_first": image.transpose(2, 0, 1), "none": image[..., 0]}[self.layout]
