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


class Newsletter(gym.Env):
    """Put out 750 daily issues, each with a commissioned feature, plain, with one advert or full of adverts.

    Every reader pays a little for each issue. A feature spreads by word of mouth, and takes months to repay its fee.
    Adverts pay at once, at a rate that wanders, and drive readers away. The observation is the readers, the rate for a
    thousand of them, and the issues left.
    """

    EPISODES = 120
    FEATURE, PLAIN, ADVERT, FULL = range(4)
    ISSUES, MARKET, DUES, NOISE = 750, 60_000.0, 0.02, 0.003
    FEES, ADVERTS = np.array([480.0, 0, 0, 0]), np.array([0, 0, 1, 2.0])
    SPREAD, CHURN = np.array([0.009, 0.001, 0.001, 0.001]), np.array([0.001, 0.001, 0.004, 0.009])
    RATES, MOVES = np.array([4.0, 6, 9, 13, 18]), 0.2  # the chance of a step up the rates, and that of one down
    LOG_READERS = np.linspace(math.log(10), math.log(MARKET), 900)

    def __init__(self):
        self.observation_space = box([0, 0, 0], [self.MARKET, 20, self.ISSUES])
        self.action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.readers, self.rung = self.np_random.uniform(16_000, 24_000), int(self.np_random.integers(len(self.RATES)))
        self.issues_left = self.ISSUES
        return self.observe(), {}

    def observe(self):
        return np.float32([self.readers, self.RATES[self.rung], self.issues_left])

    def issue(self, readers, rate, action):
        """The profit, and the readers of the next issue without noise."""
        profit = readers * (self.DUES + self.ADVERTS[action] * rate / 1000) - self.FEES[action]
        return profit, readers * (1 + self.SPREAD[action] * (1 - readers / self.MARKET) - self.CHURN[action])

    def step(self, action):
        profit, readers = self.issue(self.readers, self.RATES[self.rung], int(action))
        self.readers = min(float(readers) * math.exp(self.NOISE * self.np_random.normal()), self.MARKET)
        draw = self.np_random.random()
        self.rung = min(max(self.rung + (draw < self.MOVES) - (draw > 1 - self.MOVES), 0), len(self.RATES) - 1)
        self.issues_left -= 1
        return self.observe(), float(profit), self.issues_left == 0, False, {}

    def rule(self, observation):
        """Run an advert when the rate is high. Otherwise, run a feature if its readers' dues would repay it in time."""
        readers, rate, issues_left = observation.tolist()
        if rate > 10:
            return self.ADVERT
        gained = self.issue(readers, rate, self.FEATURE)[1] - self.issue(readers, rate, self.PLAIN)[1]
        return self.FEATURE if gained * self.DUES * issues_left > self.FEES[self.FEATURE] else self.PLAIN

    def q_values(self, readers, rung, later):
        profit, readers = self.issue(readers, self.RATES[rung], np.arange(4))
        return profit + np.interp(np.log(readers), self.LOG_READERS, later[rung])

    def best(self, observation):
        readers, rate, issues_left = observation.tolist()
        return int(self.q_values(readers, self.RATES.searchsorted(rate), self.values[int(issues_left) - 1]).argmax())

    @functools.cached_property
    def values(self):
        """By the issues left, the last issue's rate, and the readers. Their noise is too small to change a choice."""
        rungs, readers = np.arange(len(self.RATES)), np.exp(self.LOG_READERS)[:, None]
        up, down = np.minimum(rungs + 1, rungs[-1]), np.maximum(rungs - 1, 0)
        values = [np.zeros((len(rungs), len(readers)))]
        for _ in range(self.ISSUES - 1):
            now = np.array([self.q_values(readers, rung, values[-1]).max(1) for rung in rungs])
            values.append((1 - 2 * self.MOVES) * now + self.MOVES * (now[up] + now[down]))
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


class Cryostat(gym.Env):
    """Set a heater, in mW, to hold a sample at 22 K under a beam whose power wanders. The heater is far too large.

    Its heat reaches the sample with a lag, and the cooler's power swings unseen, about once in 16 steps. The
    observation is a noisy reading of the sample's temperature, and the beam's power in mW.
    """

    EPISODES = 250
    STEPS, TARGET, COLD, HEATER, BEAM = 160, 22.0, 12.0, 1200.0, 50.0
    KELVIN_PER_MW, SAMPLE_KEPT, HEAT_KEPT, BEAM_KEPT, SWING_KEPT = 0.04, 0.85, 0.4, 0.95, 0.97
    TURN, KICK, FLICKER, ERROR = 2 * math.pi / 16, 8.0, 4.0, 0.03
    USUAL = (TARGET - COLD) / KELVIN_PER_MW - BEAM
    # The state is the sample's error, the heat above the usual that reaches it, and the swing's two phases.
    GAIN, COS, SIN = (1 - SAMPLE_KEPT) * KELVIN_PER_MW, SWING_KEPT * math.cos(TURN), SWING_KEPT * math.sin(TURN)
    MOTION = np.array([[SAMPLE_KEPT, GAIN, GAIN, 0], [0, HEAT_KEPT, 0, 0], [0, 0, COS, SIN], [0, 0, -SIN, COS]])
    KICKS, FIRST_SPREADS = np.array([0, 0, KICK, KICK]), np.array([0.2, 0, 30, 30])

    def __init__(self):
        self.observation_space, self.action_space = box([0, 0], [80, 120]), box([0], [self.HEATER])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = self.FIRST_SPREADS * self.np_random.standard_normal(4), 0
        self.beam = self.np_random.uniform(30, 70)
        # What `rule` and `best` remember. Call one of them once for each step.
        self.estimate, self.readings, self.summed_error = np.zeros(4), 0, 0.0
        return self.observe(), {}

    def observe(self):
        return np.float32([self.TARGET + self.state[0] + self.ERROR * self.np_random.normal(), self.beam])

    def advance(self, state, beam, power):
        """The state and the beam a step later, without noise."""
        state = self.MOTION @ state
        state[0] += self.GAIN * (beam - self.BEAM)
        state[1] += (1 - self.HEAT_KEPT) * (power - self.USUAL)
        return state, self.BEAM + self.BEAM_KEPT * (beam - self.BEAM)

    def limited(self, power):
        return min(max(float(power), 0.0), self.HEATER)

    def step(self, action):
        state, beam = self.advance(self.state, self.beam, self.limited(action[0]))
        self.state, self.time = state + self.KICKS * self.np_random.standard_normal(4), self.time + 1
        self.beam = min(max(beam + self.FLICKER * self.np_random.normal(), 0.0), 120.0)
        return self.observe(), -abs(float(self.state[0])), False, self.time == self.STEPS, {}

    def rule(self, observation):
        """Give way to the beam, with a proportional-integral trim."""
        reading, beam = observation.tolist()
        self.summed_error += self.TARGET - reading
        trim = 130 * (self.TARGET - reading) + 0.5 * self.summed_error
        return np.float32([self.limited(self.USUAL + self.BEAM - beam + trim)])

    def best(self, observation):
        """Minimum-variance control: put the first temperature that this power can affect on the target."""
        reading, beam = observation.tolist()
        estimate = self.estimate + self.gains[self.readings] * (reading - self.TARGET - self.estimate[0])
        later, _ = self.advance(*self.advance(estimate, beam, self.USUAL), self.USUAL)
        power = self.limited(self.USUAL - later[0] / (self.GAIN * (1 - self.HEAT_KEPT)))
        self.estimate, self.readings = self.advance(estimate, beam, power)[0], self.readings + 1
        return np.float32([power])

    @functools.cached_property
    def gains(self):
        """The Kalman filter's, for each reading."""
        covariance, gains = np.diag(self.FIRST_SPREADS**2), []
        for _ in range(self.STEPS):
            gains.append(covariance[0] / (covariance[0, 0] + self.ERROR**2))
            covariance = covariance - np.outer(gains[-1], covariance[0])
            covariance = self.MOTION @ covariance @ self.MOTION.T + np.diag(self.KICKS**2)
        return gains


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
    "newsletter": Newsletter,
    "appeals": Appeals,
    "cryostat": Cryostat,
    "purification": Purification,
    "fermenter": Fermenter,
    "ripening": Ripening,
}
