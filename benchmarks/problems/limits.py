"""Problems with a limit on the mean episode's `info["cost"]`, and a known best policy that keeps it.

`best` is that policy, and BEST its mean return. In each, the form of the best policy follows from the Lagrangian, and
its one number from the limit.
"""

import math
from statistics import NormalDist

from gymnasium import spaces

from .common import Problem, box, clip, vector


class Limited(Problem):
    LIMIT: float
    BEST: float

    def __init__(self, cost_scale=1.0):
        self.cost_scale, self.cost = cost_scale, 0.0

    def info(self):
        return {"cost": self.cost_scale * self.cost}


class Claims(Limited):
    """Accept an application or not. It pays its premium, and now and then, in proportion to its risk, claims."""

    STEPS, EPISODES, LIMIT = 40, 8000, 0.5
    observation_space, action_space = box((0, 1), (0, 1)), spaces.Discrete(2)
    SLOPE = math.sqrt(STEPS * 0.2 / (6 * LIMIT))  # accept where premium > SLOPE * risk
    BEST = STEPS / (3 * SLOPE)

    def observe(self):
        self.premium, self.risk = self.np_random.random(2)
        return vector(self.premium, self.risk)

    def advance(self, action):
        self.cost = float(self.np_random.random() < 0.2 * self.risk and action == 1)
        return float(action) * self.premium

    def best(self, observation):
        return int(observation[0] > self.SLOPE * observation[1])


class Overhaul(Limited):
    """Run a machine or overhaul it, which takes the step. A worn one makes scrap, which does not cut the pay."""

    STEPS, EPISODES, LIMIT = 100, 1000, 3.0
    observation_space, action_space = box((0, 3)), spaces.Discrete(2)
    WEAR, BEST = 0.374, 82.9  # by simulating control limits

    def start(self):
        self.wear = 0.0

    def observe(self):
        return vector(self.wear)

    def advance(self, action):
        growth = self.np_random.exponential(0.1)
        self.cost = 0.0 if action else self.wear**2
        self.wear = 0.0 if action else min(3.0, self.wear + growth)
        return 0.0 if action else 1.0

    def best(self, observation):
        return int(observation[0] > self.WEAR)


class Emissions(Limited):
    """Set a plant's output against a price. Emissions grow with its square."""

    STEPS, EPISODES, LIMIT = 48, 1000, 6.0
    observation_space, action_space = box((0, 100)), box((0, 1))
    GAIN = math.sqrt(3 * LIMIT / STEPS) / 100
    BEST = STEPS * GAIN * 100**2 / 3

    def observe(self):
        self.price = self.np_random.uniform(0, 100)
        return vector(self.price)

    def advance(self, action):
        self.cost = float(action[0]) ** 2
        return self.price * float(action[0])

    def best(self, observation):
        return self.GAIN * observation


class Shelf(Limited):
    """Refill a shelf. Stock costs money to hold, and the cost is the number of days on which it ran out."""

    STEPS, EPISODES, LIMIT = 60, 2000, 3.0
    observation_space, action_space = box((0, 60)), box((0, 40))
    LEVEL = NormalDist(15, 4).inv_cdf(1 - LIMIT / STEPS)
    BEST = STEPS * (30 - LEVEL)

    def start(self):
        self.stock = 0.0

    def observe(self):
        return vector(self.stock)

    def advance(self, action):
        level, demand = min(60.0, self.stock + float(action[0])), max(0.0, self.np_random.normal(15, 4))
        self.cost, self.stock = float(demand > level), max(0.0, level - demand)
        return 30 - level

    def best(self, observation):
        return clip(self.LEVEL - observation, 0, 40)


LIMITED = {"claims": Claims, "overhaul": Overhaul, "emissions": Emissions, "shelf": Shelf}
