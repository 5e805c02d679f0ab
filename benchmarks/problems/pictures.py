"""Picture games in which a small moving object decides the reward. `BEST` and `RANDOM` are mean returns."""

import gymnasium as gym
import numpy as np

SIDE = 32


class Catch(gym.Env):
    """A ball of one pixel falls onto a paddle of the same colour, or past it. A catch pays 1."""

    BEST, RANDOM = 1.0, 0.19
    observation_space = gym.spaces.Box(0, 255, (SIDE, SIDE, 1), np.uint8)
    action_space = gym.spaces.Discrete(3)
    WIDTH = 6

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ball = np.array([0, self.np_random.integers(SIDE)])
        self.paddle = self.np_random.integers(SIDE - self.WIDTH + 1)
        return self._picture(), {}

    def step(self, action):
        self.paddle = np.clip(self.paddle + 2 * (action - 1), 0, SIDE - self.WIDTH)
        self.ball[0] += 2
        is_over = bool(self.ball[0] >= SIDE - 4)
        return self._picture(), float(is_over and 0 <= self.ball[1] - self.paddle < self.WIDTH), is_over, False, {}

    def best_action(self):
        return 1 + (self.ball[1] >= self.paddle + self.WIDTH) - int(self.ball[1] < self.paddle)

    def _picture(self):
        picture = np.zeros(self.observation_space.shape, np.uint8)
        picture[-3:, self.paddle : self.paddle + self.WIDTH] = picture[tuple(self.ball)] = 255
        return picture


class Moth(gym.Env):
    """A net follows a dim moth of four pixels, under a drifting cloud. Each step with the moth in the net pays 1."""

    BEST, RANDOM = 16.7, 1.6
    observation_space = gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = gym.spaces.Discrete(5)
    MOVES, NET = np.array([(0, 0), (-3, 0), (3, 0), (0, -3), (0, 3)]), 9

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ball, self.net = (
            self.np_random.integers(SIDE - 1, size=2),
            self.np_random.integers(SIDE - self.NET, size=2),
        )
        self.cloud, self.time = self.np_random.integers(SIDE, size=2), 0
        return self._picture(), {}

    def step(self, action):
        self.net = np.clip(self.net + self.MOVES[action], 0, SIDE - self.NET)
        reward = float(((self.ball >= self.net) & (self.ball < self.net + self.NET)).all())
        self.ball = np.clip(self.ball + self.np_random.integers(-1, 2, size=2), 0, SIDE - 2)
        self.cloud, self.time = (self.cloud + 1) % SIDE, self.time + 1
        return self._picture(), reward, False, self.time == 20, {}

    def best_action(self):
        places = np.clip(self.net + self.MOVES, 0, SIDE - self.NET) + self.NET // 2
        return int(np.square(places - self.ball).sum(1).argmin())

    def _picture(self):
        picture = np.full(self.observation_space.shape, (20, 30, 60), np.uint8)
        parts = ((self.cloud, 12, (200, 200, 210)), (self.net, self.NET, (40, 170, 60)), (self.ball, 2, (150, 110, 70)))
        for (row, column), size, colour in parts:
            picture[row : row + size, column : column + size] = colour
        return picture
