"""Problems with large, mixed or set-valued spaces, kept apart from development: do not read this file or tune on it.

Each has an obvious `rule` and a known `best` policy. `EPISODES` paired episodes measure a mark, 0 for the rule and 1
for the best, to about 0.02. Where a step gives `info["expected_reward"]`, sum that in place of the reward.
"""

import functools

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class CarHire(gym.Env):
    """Each day, price 12 classes of vehicle, each on its own ladder of rungs: 327 million joint actions.

    Demand follows the season and a rival's prices. Customers also move between neighbouring classes, towards the one
    that is cheaper than usual. Adverts come and go, and while one runs it caps its class's rung.
    """

    EPISODES = 60
    DAYS, NOISE, SWITCHING = 30, 0.05, 12.0
    SIZES = np.array([7, 5, 8, 4, 6, 3, 9, 5, 4, 6, 3, 5])  # seven of cars, four of vans, and the minibus
    USUAL = np.array([30.0, 36, 42, 50, 58, 70, 85, 60, 72, 84, 100, 110])
    HIRES = np.array([22.0, 18, 16, 12, 10, 8, 6, 10, 8, 7, 5, 4])
    COSTS = USUAL * np.array([0.4, 0.5, 0.35, 0.55, 0.4, 0.6, 0.45, 0.35, 0.55, 0.4, 0.6, 0.45])
    SENSITIVITY = np.array([9.0, 5, 8, 4, 9, 6, 4, 10, 5, 8, 5, 7])
    SEASONAL = np.array([0.5, 0.5, 0.4, 0.4, 0.3, 0.2, 0.2, -0.4, -0.4, -0.3, -0.3, 0.5])
    CLASSES, RUNGS = np.arange(12), np.arange(9)
    LADDERS = 0.7 + 0.7 * RUNGS / (SIZES[:, None] - 1)  # as shares of the usual price

    def __init__(self):
        self.observation_space = spaces.Dict(
            season=spaces.Box(-1, 1, (1,)),
            rival=spaces.Box(0, 160, (12,)),
            top_rung=spaces.Box(0, 8, (12,)),
        )
        self.action_space = spaces.Dict(
            cars=spaces.MultiDiscrete(self.SIZES[:7]),
            vans=spaces.Tuple((spaces.MultiDiscrete(self.SIZES[7:11]), spaces.Discrete(self.SIZES[11]))),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.top, self.day = self.SIZES - 1, 0
        return self.observe()

    def observe(self):
        draws = self.np_random.random(14)
        self.season, self.rival = 2 * draws[0] - 1, 0.7 + 0.4 * draws[1] + 0.3 * draws[2:]
        observation = {
            "season": np.float32([self.season]),
            "rival": np.float32(self.USUAL * self.rival),
            "top_rung": np.float32(self.top),
        }
        legal = np.int8(self.top[:, None] >= self.RUNGS)
        masks = tuple(row[:size] for row, size in zip(legal, self.SIZES.tolist(), strict=True))
        return observation, {"action_mask": {"cars": masks[:7], "vans": (masks[7:11], masks[11])}}

    def own_profits(self, shares, season, rival):
        """For each class, on the last axis, before any customers switch."""
        premium = shares - rival - 0.6 * self.SEASONAL * season
        hires = 2 * self.HIRES / (1 + np.exp(self.SENSITIVITY * premium))
        return (shares * self.USUAL - self.COSTS) * hires

    def switching_profits(self, lower, share, next_share):
        """From the customers who move between the class `lower` and the next."""
        margin = share * self.USUAL[lower] - self.COSTS[lower]
        next_margin = next_share * self.USUAL[lower + 1] - self.COSTS[lower + 1]
        return self.SWITCHING * (share - next_share) * (next_margin - margin) / 4

    def step(self, action):
        rungs = np.concatenate([action["cars"], action["vans"][0], [action["vans"][1]]])
        if ((rungs < 0) | (rungs > self.top)).any():
            raise ValueError("An illegal price.")
        shares = self.LADDERS[self.CLASSES, rungs]
        own = self.own_profits(shares, self.season, self.rival).sum()
        expected = float(own + self.switching_profits(self.CLASSES[:-1], shares[:-1], shares[1:]).sum())
        change, cap = self.np_random.random((2, 12))
        advertised = np.int64(cap * (self.SIZES - 1))
        self.top = np.where(change < 0.06, advertised, np.where(change > 0.8, self.SIZES - 1, self.top))
        reward, self.day = expected * (1 + self.NOISE * self.np_random.normal()), self.day + 1
        observation, info = self.observe()
        return observation, reward, False, self.day == self.DAYS, info | {"expected_reward": expected}

    def nested(self, rungs):
        return {"cars": rungs[:7], "vans": (rungs[7:11], int(rungs[11]))}

    def rule(self, observation):
        """Match the rival as nearly as the adverts allow."""
        nearest = np.abs(self.LADDERS - (observation["rival"] / self.USUAL)[:, None]).argmin(1)
        return self.nested(np.minimum(nearest, np.int64(observation["top_rung"])))

    def best(self, observation):
        """Only neighbours interact, so the Viterbi algorithm solves the day."""
        own = self.own_profits(self.LADDERS.T, observation["season"][0], observation["rival"] / self.USUAL).T
        own[observation["top_rung"][:, None] < self.RUNGS] = -np.inf
        totals, choices = own[0], []
        for lower in range(11):
            pairs = totals[:, None] + self.switching_profits(
                lower, self.LADDERS[lower, :, None], self.LADDERS[lower + 1]
            )
            totals = own[lower + 1] + pairs.max(0)
            choices.append(pairs.argmax(0))
        rungs = [totals.argmax()]
        for choice in reversed(choices):
            rungs.append(choice[rungs[-1]])
        return self.nested(np.array(rungs[::-1]))


class Grinder(gym.Env):
    """Grind a shaft to size. Choose the coarse wheel or the fine one and a depth of cut in µm, or release the shaft.

    A cut misses its depth by a share of it, and the fine wheel is truer but slower and cuts 60 µm at most. A shaft is
    worth less the further it is from its size, and a fifth less unless the fine wheel made the last pass. The
    observation is the excess in µm, the wheel last used, the shaft's full worth and the passes left.
    """

    EPISODES = 5000
    COARSE, FINE, RELEASE = range(3)
    PASSES, TOLERANCE, ROUGH, CHANGE_COST = 8, 50.0, 0.8, 6.0
    DEEPEST, SCATTER, PASS_COST = (300.0, 60.0), (0.2, 0.08), (3.0, 12.0)
    WORTHS, EXCESSES = (30.0, 60.0, 150.0), np.linspace(-200, 500, 351)

    def __init__(self):
        low, high = np.float32([-200, 0, 0, 0]), np.float32([500, 1, 150, self.PASSES])
        self.observation_space = spaces.Box(low, high)
        self.action_space = spaces.Tuple((spaces.Discrete(3), spaces.Box(0, 300, (1,))))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.excess, self.worth = self.np_random.uniform(100, 500), self.WORTHS[self.np_random.integers(3)]
        self.wheel, self.passes_left = self.COARSE, self.PASSES
        return self.observe(), {}

    def observe(self):
        return np.float32([self.excess, self.wheel, self.worth, self.passes_left])

    def sale(self, excess, wheel, worth):
        return worth * (1 if wheel == self.FINE else self.ROUGH) / (1 + (excess / self.TOLERANCE) ** 2)

    def cost(self, last_wheel, wheel):
        return self.PASS_COST[wheel] + self.CHANGE_COST * (wheel != last_wheel)

    def step(self, action):
        """With no passes left, any action releases the shaft."""
        wheel = int(action[0])
        if wheel == self.RELEASE or self.passes_left == 0:
            return self.observe(), self.sale(self.excess, self.wheel, self.worth), True, False, {}
        depth = min(max(float(action[1][0]), 0.0), self.DEEPEST[wheel])
        removed = depth * max(1 + self.SCATTER[wheel] * self.np_random.normal(), 0.0)
        reward, self.wheel = -self.cost(self.wheel, wheel), wheel
        self.excess, self.passes_left = max(self.excess - removed, -200.0), self.passes_left - 1
        return self.observe(), reward, False, False, {}

    def rule(self, observation):
        """Cut coarsely to leave 50 µm, then finely until within 20 µm."""
        excess = float(observation[0])
        if excess > 60:
            return self.COARSE, np.float32([min(excess - 50, 300)])
        if excess > 20 or observation[1] == self.COARSE:
            return self.FINE, np.float32([max(excess, 0)])
        return self.RELEASE, np.float32([0])

    def cuts(self, excess, wheel, later):
        """The depths to consider, and the value after each."""
        depths, (points, weights) = np.linspace(0, self.DEEPEST[wheel], 61), self.nodes
        left = excess - depths[:, None] * np.maximum(1 + self.SCATTER[wheel] * points, 0)
        return depths, np.interp(left, self.EXCESSES, later[wheel]) @ weights

    def best(self, observation):
        excess, last_wheel, worth, passes_left = observation.tolist()
        options = [(self.sale(excess, last_wheel, worth), self.RELEASE, 0.0)]
        for wheel in (self.COARSE, self.FINE) if passes_left else ():
            depths, values = self.cuts(excess, wheel, self.values[worth][int(passes_left) - 1])
            options.append((values.max() - self.cost(last_wheel, wheel), wheel, depths[values.argmax()]))
        _, choice, depth = max(options)
        return choice, np.float32([depth])

    @functools.cached_property
    def nodes(self):
        """Points and weights for an expectation over a standard normal variable."""
        points = np.linspace(-3.75, 3.75, 31)
        weights = np.exp(-(points**2) / 2)
        return points, weights / weights.sum()

    @functools.cached_property
    def values(self):
        """By the worth, the passes left, the wheel last used and the excess."""
        wheels, values = (self.COARSE, self.FINE), {}
        for worth in self.WORTHS:
            sales = [self.sale(self.EXCESSES, wheel, worth) for wheel in wheels]
            values[worth] = rows = [sales]
            for _ in range(self.PASSES - 1):
                cut = [self.cuts(self.EXCESSES[:, None, None], wheel, rows[-1])[1].max(1) for wheel in wheels]
                options = [[sales[last], *(cut[one] - self.cost(last, one) for one in wheels)] for last in wheels]
                rows.append(np.max(options, 1))
        return values


class Kiln(gym.Env):
    """Choose one of 8 temperatures for a load of 1 to 50 pieces, which come from up to three potters.

    A piece earns less the further the firing is from the temperature that its glaze wants. The energy grows with the
    temperature, and with the thickest piece, which sets the firing's length. A piece's row holds its temperature in
    °C, its price and its thickness in mm.
    """

    EPISODES = 1000
    LOADS, LATITUDE, TEMPERATURES = 10, 55.0, np.linspace(950, 1300, 8)
    ENERGY = 2 * ((TEMPERATURES - 600) / 500) ** 3  # in kWh for each mm

    def __init__(self):
        piece = spaces.Box(np.float32([900, 0, 0]), np.float32([1350, 80, 40]))
        self.observation_space = spaces.Dict(pieces=spaces.Sequence(piece, stack=True), tariff=spaces.Box(0, 2, (1,)))
        self.action_space = spaces.Discrete(len(self.TEMPERATURES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.fired = 0
        return self.observe(), {}

    def observe(self):
        count, tariff, thickest = self.np_random.random(3).tolist()
        potters, draws = self.np_random.random((3, 2)), self.np_random.random((4, 1 + int(50 * count)))
        glaze, price = potters[np.int64(3 * draws[0])].T
        pieces = np.empty((len(glaze), 3), np.float32)
        pieces[:, 0] = 925 + 350 * glaze + 50 * draws[1]
        pieces[:, 1] = (5 + 45 * price) * (0.5 + draws[2])
        pieces[:, 2] = 3 + (5 + 30 * thickest) * draws[3] ** 3
        observation = {"pieces": pieces, "tariff": np.float32([0.2 + 1.8 * tariff])}
        self.profits = self.profits_of(observation)
        return observation

    def profits_of(self, observation):
        wanted, prices, thicknesses = observation["pieces"].T
        sales = np.exp(-(((self.TEMPERATURES[:, None] - wanted) / self.LATITUDE) ** 2)) @ prices
        return sales - self.ENERGY * (observation["tariff"][0] * thicknesses.max())

    def step(self, action):
        reward, self.fired = float(self.profits[action]), self.fired + 1
        return self.observe(), reward, False, self.fired == self.LOADS, {}

    def rule(self, observation):
        """Fire nearest to the median of what the pieces want."""
        return int(np.abs(self.TEMPERATURES - np.median(observation["pieces"][:, 0])).argmin())

    def best(self, observation):
        return int(self.profits_of(observation).argmax())


HELD_OUT_SPACES = {"car-hire": CarHire, "grinder": Grinder, "kiln": Kiln}
