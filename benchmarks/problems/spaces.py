"""Problems with large, mixed or set-valued spaces. Each has an obvious `rule` and a known `best` policy."""

import functools
import math

import gymnasium as gym
import numpy as np
from gymnasium import spaces

GAMMA = 0.99


def poisson(mean, most):
    probabilities = np.array([math.exp(-mean) * mean**k / math.factorial(k) for k in range(most)])
    return np.append(probabilities, 1 - probabilities.sum())


class Warehouse(gym.Env):
    """Each day, order 0 to `sizes` - 1 of each product. An order has a fee, stock costs, and unmet demand is lost.

    The products are independent, so value iteration solves each. With `masked`, an order must fit the shelf.
    """

    SHELF, DAYS = 10, 50

    def __init__(self, products=10, sizes=6, masked=False):
        rng = np.random.default_rng(0)
        self.demand, self.fee = rng.uniform(0.2, 0.5, products) * sizes, rng.uniform(0.5, 2.5, products)
        self.margin, self.holding = rng.uniform(1, 2, products), rng.uniform(0.05, 0.3, products)
        self.observation_space = spaces.Box(0, self.SHELF, (products,))
        self.action_space = spaces.MultiDiscrete([sizes] * products)
        self.orders, self.masked = np.arange(sizes), masked

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.day = self.np_random.integers(0, 6, len(self.demand)), 0
        return self.observe()

    def step(self, action):
        if self.masked and (self.stock + action > self.SHELF).any():
            raise ValueError("An illegal order.")
        stock = np.minimum(self.stock + action, self.SHELF)
        sold = np.minimum(stock, self.np_random.poisson(self.demand))
        self.stock, self.day = stock - sold, self.day + 1
        reward = (self.margin * sold - self.fee * (action > 0) - self.holding * self.stock).sum()
        observation, info = self.observe()
        return observation, float(reward), False, self.day == self.DAYS, info

    def observe(self):
        info = {"action_mask": tuple(self.stock[:, None] + self.orders <= self.SHELF)} if self.masked else {}
        return np.float32(self.stock), info

    def rule(self, observation):
        """Each day, order up to the mean demand and half as much again."""
        return np.clip(np.round(1.5 * self.demand - observation), 0, self.orders[-1]).astype(int)

    def best(self, observation):
        return np.array([table[int(stock)] for table, stock in zip(self.tables, observation, strict=True)])

    @functools.cached_property
    def tables(self):
        levels, tables = np.arange(self.SHELF + 1), []
        after_order = np.minimum(levels[:, None] + self.orders, self.SHELF)
        left = np.maximum(levels[:, None] - levels, 0)  # by the stock after the order, and the demand
        for demand, fee, margin, holding in zip(self.demand, self.fee, self.margin, self.holding, strict=True):
            values, probabilities = np.zeros(len(levels)), poisson(demand, self.SHELF)
            for _ in range(1000):
                stocked = (margin * (levels[:, None] - left) - holding * left + GAMMA * values[left]) @ probabilities
                q_values = stocked[after_order] - fee * (self.orders > 0)
                values = q_values.max(1)
            tables.append(q_values.argmax(1))  # the smallest of equal orders, which fits the shelf
        return tables


class Handshake(gym.Env):
    """Two parts earn 1 only if they add up to a cue, modulo 4. Each other part earns 0.1 for copying the cue."""

    def __init__(self, parts=4):
        self.observation_space, self.action_space = spaces.Discrete(4), spaces.MultiDiscrete([4] * parts)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(4)), 0
        return self.cue, {}

    def step(self, action):
        reward = (action[:2].sum() % 4 == self.cue) + 0.1 * (action[2:] == self.cue).sum()
        self.cue, self.time = int(self.np_random.integers(4)), self.time + 1
        return self.cue, reward + 0.1 * self.np_random.normal(), False, self.time == 20, {}

    def rule(self, observation):
        return np.zeros(self.action_space.shape, int)

    def best(self, observation):
        return np.array([0, *[observation] * (self.action_space.shape[0] - 1)])


class Workshop(gym.Env):
    """Each hour, choose a machine and set its speed, to work off a backlog at a changing price of energy."""

    CAPACITY, START_COST, ENERGY = np.array([1.5, 3.0, 6.0]), np.array([0.0, 0.6, 2.0]), np.array([1.5, 2.0, 3.0])
    PRICES, ARRIVALS = np.array([0.5, 1.0, 2.0, 3.0]), np.array([0.0, 1.0, 2.0, 3.0])
    MOST, HOURS, BACKLOGS, SPEEDS = 10, 50, np.linspace(0, 10, 201), np.linspace(0, 1, 101)
    observation_space = spaces.Box(0, 10, (2,))
    action_space = spaces.Dict(machine=spaces.Discrete(3), speed=spaces.Box(0, 1, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.backlog, self.hour = self.np_random.uniform(0, 4), 0
        return self.observe(), {}

    def outcome(self, backlog, price, machine, speed):
        """The reward, and the backlog before new work arrives."""
        left = np.maximum(backlog - self.CAPACITY[machine] * speed, 0)
        return -(self.START_COST[machine] + price * self.ENERGY[machine] * speed**2 + 0.1 * left**2), left

    def step(self, action):
        reward, left = self.outcome(self.backlog, self.price, action["machine"], action["speed"][0])
        self.backlog, self.hour = min(left + self.np_random.choice(self.ARRIVALS), self.MOST), self.hour + 1
        return self.observe(), float(reward), False, self.hour == self.HOURS, {}

    def observe(self):
        self.price = self.np_random.choice(self.PRICES)
        return np.float32([self.backlog, self.price])

    def rule(self, observation):
        """Clear the backlog on the middle machine."""
        return {"machine": 1, "speed": np.float32([min(observation[0] / self.CAPACITY[1], 1)])}

    def q_values(self, backlog, price, values):
        rewards, left = self.outcome(backlog, price, np.arange(3)[:, None], self.SPEEDS)
        later = np.mean([np.interp(self.BACKLOGS + new, self.BACKLOGS, values) for new in self.ARRIVALS], 0)
        return rewards + GAMMA * np.interp(left, self.BACKLOGS, later)

    @functools.cached_property
    def values(self):
        values = np.zeros(len(self.BACKLOGS))
        for _ in range(60):  # by then only a constant still changes
            by_price = [self.q_values(self.BACKLOGS[:, None, None], price, values) for price in self.PRICES]
            values = np.mean([one.max((1, 2)) for one in by_price], 0)
        return values

    def best(self, observation):
        q_values = self.q_values(*observation, self.values)
        machine, speed = np.unravel_index(q_values.argmax(), q_values.shape)
        return {"machine": machine, "speed": np.float32([self.SPEEDS[speed]])}


class Staffing(gym.Env):
    """Each shift has 1 to 50 jobs. Hire 0 to 7 crews: only the jobs that are due before the shift ends need them."""

    CREWS, CREW_HOURS = np.arange(8), 5
    job = spaces.Dict(hours=spaces.Box(0, 3, (1,)), due=spaces.Box(0, 1, (1,)))
    observation_space = spaces.Dict(jobs=spaces.Sequence(job), shift_end=spaces.Box(0, 1, (1,)))
    action_space = spaces.Discrete(8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shift = 0
        return self.observe(), {}

    def observe(self):
        rng = self.np_random
        count, size, lateness = rng.integers(1, 51), rng.uniform(1, 3), rng.uniform(0.3, 3)
        hours, due = np.float32(size * rng.random((count, 1))), np.float32(rng.random((count, 1)) ** lateness)
        jobs = tuple({"hours": one, "due": other} for one, other in zip(hours, due, strict=True))
        self.latest = {"jobs": jobs, "shift_end": np.float32([rng.uniform(0.2, 0.8)])}
        return self.latest

    def rewards(self, observation):
        urgent = sum(job["hours"][0] for job in observation["jobs"] if job["due"][0] < observation["shift_end"][0])
        return -(self.CREWS + 0.6 * np.maximum(urgent - self.CREW_HOURS * self.CREWS, 0))

    def step(self, action):
        reward, self.shift = float(self.rewards(self.latest)[action]), self.shift + 1
        return self.observe(), reward, False, self.shift == 10, {}

    def rule(self, observation):
        """Hire by the count: a job takes about an hour, and about half are urgent."""
        return min(math.ceil(0.6 * len(observation["jobs"]) / self.CREW_HOURS), 7)

    def best(self, observation):
        return int(self.rewards(observation).argmax())
