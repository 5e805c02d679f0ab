"""Problems kept apart from development: do not read this file or tune on it while choosing relive's defaults.

Each has an obvious `rule` and a known `best` policy. `EPISODES` paired episodes measure a mark, 0 for the rule and 1
for the best, to about 0.02. Where a step gives `info["expected_reward"]`, sum that in place of the reward.
"""

import functools
import itertools
import math

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def box(low, high):
    return spaces.Box(np.float32(low), np.float32(high))


def normal_nodes(count):
    """Points and weights for an expectation over a standard normal variable."""
    points, weights = np.polynomial.hermite_e.hermegauss(count)
    return points, weights / weights.sum()


class Leaks(gym.Env):
    """Run a water network for a contract of 600 days. Each day, hire 0 to 3 crews at that day's rate to find leaks.

    A crew stops 1% of the leakage, which takes months to repay its wage. New bursts keep adding to the leakage.
    The observation is the leakage in cubic metres a day, the rate for a crew, and the days left.
    """

    EPISODES = 60
    DAYS, MOST, WATER_PRICE, FOUND = 600, 6000.0, 0.5, 0.01
    RATES, BURSTS = (700.0, 1000.0, 1300.0, 1600.0), (0.0, 0.0, 10.0, 30.0)
    LEVELS, CREWS = np.linspace(0, MOST, 601), np.arange(4)

    def __init__(self):
        self.observation_space = box([0, 0, 0], [self.MOST, 2000, self.DAYS])
        self.action_space = spaces.Discrete(len(self.CREWS))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.leakage, self.days_left = self.np_random.uniform(2000, 4000), self.DAYS
        return self.observe(), {}

    def observe(self):
        self.rate = self.RATES[int(4 * self.np_random.random())]
        return np.float32([self.leakage, self.rate, self.days_left])

    def step(self, action):
        crews, burst = int(action), self.BURSTS[int(4 * self.np_random.random())]
        reward = -(self.WATER_PRICE * self.leakage + self.rate * crews)
        self.leakage = min(self.leakage * (1 - self.FOUND) ** crews + burst, self.MOST)
        self.days_left -= 1
        return self.observe(), reward, self.days_left == 0, False, {}

    def rule(self, observation):
        """Hire one crew whenever its repairs would repay its wage before the contract ends."""
        leakage, rate, days_left = observation
        return int(self.FOUND * leakage * self.WATER_PRICE * days_left > rate)

    def best(self, observation):
        leakage, rate, days_left = observation
        later = np.interp(leakage * (1 - self.FOUND) ** self.CREWS, self.LEVELS, self.values[int(days_left) - 1])
        return int((later - rate * self.CREWS).argmax())

    @functools.cached_property
    def values(self):
        """By the days left, and the leakage after a day's repairs and before its bursts."""
        repaired = self.LEVELS * (1 - self.FOUND) ** self.CREWS[:, None]
        wages, values = np.outer(self.RATES, self.CREWS)[..., None], [np.zeros(len(self.LEVELS))]
        for _ in range(self.DAYS - 1):
            later = np.interp(repaired, self.LEVELS, values[-1])
            morning = (later - wages).max(1).mean(0) - self.WATER_PRICE * self.LEVELS
            values.append(np.mean([np.interp(self.LEVELS + one, self.LEVELS, morning) for one in self.BURSTS], 0))
        return values


class Appeals(gym.Env):
    """A charity goes through its donors, and sends each nothing, an email, a letter or a caller. Few of them give.

    A donor's record has 20 columns. Only the age, the months since the last gift and the size of that gift matter.
    """

    EPISODES = 200
    DONORS, AGE, MONTHS, GIFT = 50, 3, 8, 14
    COSTS = (0.0, 0.3, 2.0, 7.0)
    LOW = np.array([0, 0, 1990, 20, 0, -90, 0, 1, 0, 0, 10_000, 0, 1, 0, 20, 0, 300, 0, 0, -5])
    HIGH = np.array([1, 400, 2025, 90, 12, 90, 1, 8, 36, 100, 150_000, 30, 52, 1, 140, 5000, 850, 24, 1, 35])

    def __init__(self):
        self.observation_space, self.action_space = box(self.LOW, self.HIGH), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.donors = np.float32(self.np_random.uniform(self.LOW, self.HIGH, (self.DONORS + 1, len(self.LOW))))
        self.done = 0
        return self.donors[0].copy(), {}

    def chance(self, donor, action):
        age, lapse = (float(donor[self.AGE]) - 55) / 35, float(donor[self.MONTHS]) / 18 - 1
        odds = (-4.2 - lapse, -3.2 - 1.6 * age - 0.9 * lapse, -3.0 + 1.6 * age - 0.9 * lapse, -2.4 + 1.0 * lapse)
        return 1 / (1 + math.exp(-odds[action]))

    def expected(self, donor, action):
        return self.chance(donor, action) * float(donor[self.GIFT]) - self.COSTS[action]

    def step(self, action):
        donor, action = self.donors[self.done], int(action)
        gives = self.np_random.random() < self.chance(donor, action)
        reward, self.done = gives * float(donor[self.GIFT]) - self.COSTS[action], self.done + 1
        info = {"expected_reward": self.expected(donor, action)}
        return self.donors[self.done].copy(), reward, False, self.done == self.DONORS, info

    def rule(self, observation):
        """Spend more on those who gave more."""
        return 1 + int(observation[self.GIFT] > 70) + int(observation[self.GIFT] > 110)

    def best(self, observation):
        return max(range(4), key=lambda action: self.expected(observation, action))


class Chlorine(gym.Env):
    """Set a dosing pump, in litres an hour, to hold the chlorine in a tank at 1.5 mg/L. The pump is far too large.

    Dosed water spends a step in a pipe before it reaches the tank, where a hidden, drifting demand uses chlorine up.
    The observation is a noisy reading from the tank, and the flow of water in cubic metres an hour.
    """

    EPISODES = 250
    STEPS, TARGET, STRENGTH, PUMP = 200, 1.5, 40.0, 150.0
    KEPT, DEMAND, PERSISTENCE, DRIFT, ERROR = 0.7, 1.5, 0.88, 0.2, 0.04
    SPREAD = DRIFT / math.sqrt(1 - PERSISTENCE**2)

    def __init__(self):
        self.observation_space, self.action_space = box([0, 200], [5, 600]), box([0], [self.PUMP])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.piped, self.time = self.TARGET, self.TARGET + self.DEMAND, 0
        self.demand, self.flow = self.DEMAND + self.SPREAD * self.np_random.normal(), self.np_random.uniform(250, 550)
        self.estimate, self.summed_error = (self.TARGET, self.DEMAND), 0.0
        return np.float32([self.level, self.flow]), {}

    def advance(self, level, demand, piped):
        """The level and the demand a step later, without noise."""
        level = self.KEPT * level + (1 - self.KEPT) * (piped - demand)
        return level, self.DEMAND + self.PERSISTENCE * (demand - self.DEMAND)

    def step(self, action):
        drift, error, surge = self.np_random.standard_normal(3).tolist()
        level, demand = self.advance(self.level, self.demand, self.piped)
        self.level, self.demand = max(level, 0.0), demand + self.DRIFT * drift
        reading = min(max(self.level + self.ERROR * error, 0.0), 5.0)
        self.track(reading)
        self.piped = self.STRENGTH * min(max(float(action[0]), 0.0), self.PUMP) / self.flow
        self.flow, self.time = min(max(400 + 0.9 * (self.flow - 400) + 35 * surge, 200.0), 600.0), self.time + 1
        reward = -100 * (reading - self.TARGET) ** 2
        return np.float32([reading, self.flow]), reward, False, self.time == self.STEPS, {}

    def track(self, reading):
        """What `rule` and `best` remember. It follows from the readings, flows and doses alone."""
        level, demand = self.advance(*self.estimate, self.piped)
        level_gain, demand_gain = self.gains[min(self.time, self.STEPS - 1)]
        self.estimate = level + level_gain * (reading - level), demand + demand_gain * (reading - level)
        self.summed_error += self.TARGET - reading

    @functools.cached_property
    def gains(self):
        """The Kalman filter's, for each step."""
        dynamics = np.array([[self.KEPT, self.KEPT - 1], [0, self.PERSISTENCE]])
        covariance, gains = np.diag([0, self.SPREAD**2]), []
        for _ in range(self.STEPS):
            covariance = dynamics @ covariance @ dynamics.T + np.diag([0, self.DRIFT**2])
            gain = covariance[0] / (covariance[0, 0] + self.ERROR**2)
            covariance = covariance - np.outer(gain, covariance[0])
            gains.append(gain.tolist())
        return gains

    def dose(self, concentration, flow):
        return np.float32([min(max(concentration * flow / self.STRENGTH, 0), self.PUMP)])

    def rule(self, observation):
        """Dose in proportion to the flow, with a proportional-integral trim."""
        reading, flow = observation
        trim = self.TARGET - reading + 0.1 * self.summed_error
        return self.dose(self.TARGET + self.DEMAND + trim, flow)

    def best(self, observation):
        """Minimum-variance control: put the first level that this dose can affect on the target."""
        level, demand = self.advance(*self.estimate, self.piped)
        return self.dose((self.TARGET - self.KEPT * level) / (1 - self.KEPT) + demand, observation[1])


class Purification(gym.Env):
    """Treat a batch until it has no salt, colour, solvent or fines. It pays only then, and only within 11 hours.

    A treatment takes an hour, loses some of the batch, and one time in ten does nothing else. Most of them remove one
    impurity and add another. The observation is the four impurities' grades, the mass in kg and the hours left.
    """

    EPISODES = 3000
    HOURS, WORST, WORKS, PRICE = 11, 4, 0.9, 40.0
    # Wash, add charcoal, dry, filter, recrystallise, extract, boil, settle.
    EFFECTS = (
        (-2, 0, 1, 0),
        (0, -2, 0, 2),
        (0, 1, -3, 0),
        (0, 0, 0, -2),
        (-3, -3, 2, 1),
        (2, -2, 1, 0),
        (1, 2, -4, 0),
        (1, 0, 1, -4),
    )
    YIELDS = (0.96, 0.95, 0.99, 0.97, 0.9, 0.98, 0.99, 0.98)

    def __init__(self):
        self.observation_space = box([0] * 6, [*[self.WORST] * 4, 100, self.HOURS])
        self.action_space = spaces.Discrete(len(self.EFFECTS))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.grades = tuple(self.np_random.integers(3, self.WORST + 1, 4).tolist())
        self.mass, self.hours_left = 100.0, self.HOURS
        return np.float32([*self.grades, self.mass, self.hours_left]), {}

    def treated(self, grades, action):
        salt, colour, solvent, fines = grades
        if action == 2 and not colour:  # only a batch with some colour in it darkens as it dries
            return salt, colour, max(solvent - 3, 0), fines
        changes = zip(grades, self.EFFECTS[action], strict=True)
        return tuple(min(max(grade + change, 0), self.WORST) for grade, change in changes)

    def step(self, action):
        action = int(action)
        if self.np_random.random() < self.WORKS:
            self.grades = self.treated(self.grades, action)
        self.mass, self.hours_left = self.mass * self.YIELDS[action], self.hours_left - 1
        is_pure, observation = not any(self.grades), np.float32([*self.grades, self.mass, self.hours_left])
        return observation, self.PRICE * self.mass * is_pure, is_pure or self.hours_left == 0, False, {}

    def rule(self, observation):
        """Give each impurity its own treatment, in the order that undoes no earlier work."""
        return int((observation[:4] > 0).argmax())

    def best(self, observation):
        return int(self.table[int(observation[5]) - 1][tuple(observation[:4].astype(int))])

    @functools.cached_property
    def table(self):
        """The best treatment by the hours left and the grades. The mass only scales the values."""
        shape, actions = (self.WORST + 1,) * 4, range(len(self.EFFECTS))
        states = list(itertools.product(range(self.WORST + 1), repeat=4))
        after = np.array([[np.ravel_multi_index(self.treated(one, a), shape) for a in actions] for one in states])
        values, table = np.zeros(len(states)), []
        for _ in range(self.HOURS):
            values[0] = 1
            q_values = (self.WORKS * values[after] + (1 - self.WORKS) * values[:, None]) * self.YIELDS
            values = q_values.max(1)
            table.append(q_values.argmax(1).reshape(shape))
        return table


class Fermenter(gym.Env):
    """For 30 hours, set the inducer in mM and the stirrer in rpm. The harvest and the power are paid for at the end.

    Induced cells make product and stop growing. Stirring supplies the oxygen for both, and more cells need more of it.
    The observation is the cells and the product in g/L, the culture's growth rate, the hours left, the power bill so
    far, and three gauges that do not matter.
    """

    EPISODES = 800
    HOURS, CAPACITY, FULL_DOSE, OUTPUT, PRICE, NOISE = 30, 80.0, 2.0, 0.02, 100.0, 0.04
    GROWTH_RATES = (0.14, 0.18, 0.24, 0.32, 0.42)
    LOG_CELLS, SPEEDS = np.linspace(math.log(0.2), math.log(100), 250), np.linspace(100, 1200, 45)

    def __init__(self):
        self.observation_space = box([0, 0, 0, 0, 0, 15, 980, 0], [100, 60, 0.5, self.HOURS, 3000, 25, 1040, 100])
        self.action_space = box([0, 100], [self.FULL_DOSE, 1200])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cells, self.growth = self.np_random.uniform(1, 4), self.GROWTH_RATES[self.np_random.integers(5)]
        self.product, self.bill, self.hours_left = 0.0, 0.0, self.HOURS
        return self.observe(), {}

    def observe(self):
        room, pressure, humidity = self.np_random.random(3).tolist()
        gauges = 15 + 10 * room, 980 + 60 * pressure, 100 * humidity
        return np.float32([self.cells, self.product, self.growth, self.hours_left, self.bill, *gauges])

    def hour(self, cells, growth, induced, speed):
        """The cells an hour later without noise, the product made, and the cost of the power."""
        supply = (speed / 100) ** 2
        active = cells * supply / (supply + 0.4 * cells)
        grown = cells + growth * (1 - induced) * active * (1 - cells / self.CAPACITY)
        return grown, self.OUTPUT * induced * active, 40 * (speed / 1000) ** 3

    def step(self, action):
        induced, speed = min(max(float(action[0]) / self.FULL_DOSE, 0), 1), min(max(float(action[1]), 100), 1200)
        cells, made, cost = self.hour(self.cells, self.growth, induced, speed)
        self.cells = min(cells * math.exp(self.NOISE * self.np_random.normal()), 100.0)
        self.product, self.bill, self.hours_left = self.product + made, self.bill + cost, self.hours_left - 1
        is_over = self.hours_left == 0
        return self.observe(), self.PRICE * self.product - self.bill if is_over else 0.0, is_over, False, {}

    def rule(self, observation):
        """Stir at the middle speed, grow for half of the time, and then induce fully."""
        return np.float32([self.FULL_DOSE * (observation[3] <= self.HOURS / 2), 650])

    def q_values(self, cells, growth, later):
        """By no or full induction, and the speed. A part dose mixes the two, and gains next to nothing on them."""
        grown, made, cost = self.hour(cells, growth, np.array([[0], [1]]), self.SPEEDS)
        return self.PRICE * made - cost + np.interp(np.log(grown), self.LOG_CELLS, later)

    def best(self, observation):
        cells, _, growth, hours_left = observation[:4].tolist()
        q_values = self.q_values(cells, growth, self.values[round(growth, 2)][int(hours_left) - 1])
        induced, speed = np.unravel_index(q_values.argmax(), q_values.shape)
        return np.float32([self.FULL_DOSE * induced, self.SPEEDS[speed]])

    @functools.cached_property
    def values(self):
        """By the growth rate, the hours left, and the cells before an hour's noise."""
        (points, weights), cells = normal_nodes(5), np.exp(self.LOG_CELLS)[:, None, None]
        noisy = self.LOG_CELLS[:, None] + self.NOISE * points
        values = {growth: [np.zeros(len(cells))] for growth in self.GROWTH_RATES}
        for growth, by_hour in values.items():
            for _ in range(self.HOURS - 1):
                now = self.q_values(cells, growth, by_hour[-1]).max((1, 2))
                by_hour.append(np.interp(noisy, self.LOG_CELLS, now) @ weights)
        return values


class Ripening(gym.Env):
    """Each day, sell a load of fruit at the day's price, keep it in the shed, or pay to keep it in the cold store.

    Its ripeness is tested once, on arrival. The shed adds a point of it for every 5 °C, and the cold store one a day.
    The fruit is at its best at 40 points, and is sold on the last day whatever the action. The observation is the
    test's result (0 after the first day), the shed's temperature, the price and the days left.
    """

    EPISODES = 5500
    SELL, SHED, COLD = range(3)
    DAYS, RIPE, LATITUDE, COLD_COST = 16, 40, 12.0, 12.0
    TEMPERATURES, PRICES = (15, 20, 25, 30), (500.0, 600.0, 700.0, 800.0, 1000.0, 1300.0)
    POINTS = np.arange(130)
    QUALITY = np.exp(-(((POINTS - RIPE) / LATITUDE) ** 2))

    def __init__(self):
        self.observation_space = box([0, 0, 0, 0], [self.RIPE, 40, 1500, self.DAYS])
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        # The test, the temperatures and the actions give the ripeness exactly, so `rule` and `best` may read it.
        self.ripeness, self.days_left = int(self.np_random.integers(4, 37)), self.DAYS
        return self.observe(self.ripeness), {}

    def observe(self, test=0):
        weather, market = self.np_random.random(2).tolist()
        self.temperature, self.price = self.TEMPERATURES[int(4 * weather)], self.PRICES[int(6 * market)]
        return np.float32([test, self.temperature, self.price, self.days_left])

    def step(self, action):
        if action == self.SELL or self.days_left == 0:
            takings = float(self.price * self.QUALITY[self.ripeness])
            return self.observe(), takings, True, False, {}
        points, cost = (1, self.COLD_COST) if action == self.COLD else (self.temperature // 5, 0.0)
        self.ripeness, self.days_left = self.ripeness + points, self.days_left - 1
        return self.observe(), -cost, False, False, {}

    def rule(self, observation):
        """Ripen it in the shed. Then keep it cold until the price is above its mean or the fruit is past its best."""
        if self.ripeness < self.RIPE - 2:
            return self.SHED
        return self.SELL if observation[2] > np.mean(self.PRICES) or self.ripeness > self.RIPE else self.COLD

    def q_values(self, ripeness, temperature, price, later):
        shed, cold = later.take(ripeness + temperature // 5, mode="clip"), later.take(ripeness + 1, mode="clip")
        return np.array([price * self.QUALITY[ripeness], shed, cold - self.COLD_COST])

    def best(self, observation):
        _, temperature, price, days_left = map(int, observation)
        if days_left == 0:
            return self.SELL
        return int(self.q_values(self.ripeness, temperature, price, self.values[days_left - 1]).argmax())

    @functools.cached_property
    def values(self):
        """By the days left and the ripeness, before the day's temperature and price are known."""
        days, values = list(itertools.product(self.TEMPERATURES, self.PRICES)), [np.mean(self.PRICES) * self.QUALITY]
        for _ in range(self.DAYS - 1):
            values.append(np.mean([self.q_values(self.POINTS, *day, values[-1]).max(0) for day in days], 0))
        return values


HELD_OUT = {
    "leaks": Leaks,
    "appeals": Appeals,
    "chlorine": Chlorine,
    "purification": Purification,
    "fermenter": Fermenter,
    "ripening": Ripening,
}
