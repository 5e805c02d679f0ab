"""Environments whose every step can be worked out on paper."""

import collections

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def box(*shape, dtype=np.float32):
    return spaces.Box(-np.inf, np.inf, shape, dtype)


class Counter(gym.Env):
    """Observes [name, episode, step]. Step n of an episode pays n times `pay`; a length of None never ends."""

    def __init__(self, length=5, ending="terminated", pay=1.0, name=0, actions=2):
        self.observation_space, self.action_space = box(3), spaces.Discrete(actions)
        self.length, self.ending, self.pay, self.name = length, ending, pay, name
        self.episode, self.count = -1, 0
        self.seeds, self.actions, self.is_closed = [], [], False

    def observe(self):
        return np.array([self.name, self.episode, self.count], np.float32)

    def reward(self):
        return self.count * self.pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.episode, self.count = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        self.actions.append(action)
        self.count += 1
        is_over = self.count == self.length
        terminated, truncated = (is_over and self.ending in (kind, "both") for kind in ("terminated", "truncated"))
        return self.observe(), self.reward(), terminated, truncated, {"count": self.count}

    def close(self):
        self.is_closed = True


class Constant(Counter):
    """Always the same observation and a reward of 1."""

    def observe(self):
        return np.ones(3, np.float32)

    def reward(self):
        return 1.0


class AnySpaces(gym.Env):
    """Draws its observations from any space, and keeps copies of all that it gave and took."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        self.observation_space.seed(0)
        self.observations, self.actions = [], []

    def observe(self):
        self.observations.append(self.observation_space.sample())
        return self.observations[-1]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        self.actions.append(action.copy())
        return self.observe(), 1.0, len(self.actions) % 7 == 0, False, {}


class Maker:
    """A factory that keeps what it made."""

    def __init__(self, kind=Counter, **defaults):
        self.kind, self.defaults, self.made = kind, defaults, []

    def __call__(self, **arguments):
        self.made.append(self.kind(**self.defaults | arguments))
        return self.made[-1]


class Tabular(gym.Env):
    """table[state][action] lists (chance, next state, reward), and a next state of None terminates.

    Outcomes are dealt from shuffled decks of twenty, so a short run meets them in their true proportions.
    """

    def __init__(self, table, starts=(0,), limit=30):
        self.table, self.starts, self.limit = table, starts, limit
        self.decks = collections.defaultdict(list)
        self.observation_space, self.action_space = spaces.Discrete(len(table)), spaces.Discrete(len(table[0]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.count = self.starts[self.np_random.integers(len(self.starts))], 0
        return self.state, {}

    def step(self, action):
        deck = self.decks[self.state, action]
        deck[:] = deck or (self.np_random.permutation(20) + 0.5) / 20
        draw = deck.pop()
        for probability, following, reward in self.table[self.state][action]:  # noqa: B007
            if (draw := draw - probability) < 0:
                break
        self.state, self.count = self.state if following is None else following, self.count + 1
        return self.state, reward, following is None, self.count == self.limit, {}


def value_iteration(table, gamma):
    """The optimal value of each action in each state."""
    values = np.zeros((len(table), len(table[0])))
    for _ in range(2000):
        best = {None: 0.0} | dict(enumerate(values.max(1)))
        before, values = values, np.zeros_like(values)
        for state, action in np.ndindex(values.shape):
            values[state, action] = sum(p * (r + gamma * best[s]) for p, s, r in table[state][action])
        if np.array_equal(before, values):
            break
    return values
