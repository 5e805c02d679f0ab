"""What the problems in `PROBLEMS` share."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Problem(gym.Env):
    """A problem with an obvious `rule(observation)`, which marks 0, and a `best(observation)`, which marks 1.

    `best` is for the undiscounted return. In a continuing task, whose episodes are truncated, it earns the most per
    step in the long run, and a policy that exploits the cut can mark up to about 1.02. Where `best` needs a memory, it
    keeps one until the next reset, so call it once for each step.

    `EPISODES` episodes, with the same seeds for every policy, measure a mark with a standard error of about 0.02: a
    seed gives the same noise whatever the actions are. Where the info has an `expected_reward`, sum that in place of
    the reward. It is for scoring, and no agent may read it.
    """

    EPISODES: int
    STEPS: int
    TERMINATES = False  # whether the last step is a real end

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.start()
        return self.observe(), self.info()

    def step(self, action):
        reward = self.advance(action)
        self.time += 1
        is_over = self.time >= self.STEPS
        return self.observe(), reward, is_over and self.TERMINATES, is_over and not self.TERMINATES, self.info()

    def start(self):
        """Sets the first state."""

    def advance(self, action):
        """Moves the state on, and returns the reward."""
        raise NotImplementedError

    def observe(self):
        """Called once for each state, so it may draw what is new about it."""
        raise NotImplementedError

    def info(self):
        return {}


class Dashboard:
    """Readings of all sizes that mean nothing, with the useful ones at `places` among them."""

    def __init__(self, size, places):
        order = np.arange(size)
        self.means = 10 ** (3.5 * (0.618 * order % 1) - 0.5)
        self.spreads = self.means * (0.05 + 0.25 * (0.414 * order % 1))
        self.places, self.space = np.array(places), spaces.Box(-np.inf, np.inf, (size,))

    def show(self, rng, *useful):
        readings = self.means + self.spreads * rng.standard_normal(len(self.means))
        readings[self.places] = useful
        return readings.astype(np.float32)

    def read(self, observation):
        return observation[self.places].tolist()


def box(*bounds):
    """From one (low, high) for each number."""
    return spaces.Box(*np.float32(bounds).T.copy())


def vector(*numbers):
    return np.array(numbers, np.float32)


def clip(value, low, high):
    """Quick on a float, and takes arrays too, so that a step and a solver can share one formula."""
    if isinstance(value, np.ndarray):
        return np.minimum(np.maximum(value, low), high)
    return low if value < low else high if value > high else value
