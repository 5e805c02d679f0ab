"""Water and energy: in each problem, one level is steered against prices or weather."""

import functools
import math

import numpy as np
from gymnasium import spaces

from .common import Dashboard, Problem, box, clip, vector


class Level(Problem):
    """The state is the phase of a cycle, a shock that no action changes, and a level. Value iteration solves it.

    The shock is a standard normal that keeps `PERSISTENCE` of itself from step to step, and is cut off at 3.
    """

    PERIOD, SHOCKS, DISCOUNT = 1, np.linspace(-3, 3, 19), 1.0
    PERSISTENCE: float
    FIRST_LEVELS: tuple[float, float]
    LEVELS: np.ndarray
    ACTIONS: np.ndarray
    CYCLES: int  # of value iteration, after which only a constant still changes

    def outcome(self, phase, shock, level, action):
        """The reward and the next level, from floats or arrays."""
        raise NotImplementedError

    def read(self, observation):
        """The phase, shock and level that an observation shows."""
        raise NotImplementedError

    @functools.cached_property
    def is_discrete(self):
        return isinstance(self.action_space, spaces.Discrete)

    @functools.cached_property
    def spread(self):
        return math.sqrt(1 - self.PERSISTENCE**2)

    def start(self):
        self.shock = clip(self.np_random.standard_normal(), -3.0, 3.0)
        self.level = self.np_random.uniform(*self.FIRST_LEVELS)

    def advance(self, action):
        action = int(action) if self.is_discrete else clip(float(action[0]), self.ACTIONS[0], self.ACTIONS[-1])
        reward, self.level = self.outcome(self.time % self.PERIOD, self.shock, self.level, action)
        self.shock = clip(self.PERSISTENCE * self.shock + self.spread * self.np_random.standard_normal(), -3.0, 3.0)
        return float(reward)

    @functools.cached_property
    def later(self):
        """The value of what follows a step, by its phase, its shock and the level that it leaves."""
        shocks, count = self.SHOCKS[:, None, None], len(self.LEVELS)
        drift = np.exp(-0.5 * ((self.SHOCKS - self.PERSISTENCE * self.SHOCKS[:, None]) / self.spread) ** 2)
        drift /= drift.sum(1, keepdims=True)
        rows, models = count * np.arange(len(shocks))[:, None, None], []
        for phase in range(self.PERIOD):
            rewards, levels = self.outcome(phase, shocks, self.LEVELS, self.ACTIONS[:: self.stride, None])
            places = np.interp(levels, self.LEVELS, np.arange(count)).clip(0, count - 1.000001)
            models.append((rewards, rows + places.astype(int), places % 1))
        later, values = np.zeros((self.PERIOD, len(shocks), count)), np.zeros((len(shocks), count))
        for phase in self.CYCLES * list(reversed(range(self.PERIOD))):
            later[phase] = self.DISCOUNT * drift @ values
            (rewards, below, weight), flat = models[phase], later[phase].ravel()
            values = (rewards + flat[below] + weight * np.diff(flat)[below]).max(1)
        return later

    @property
    def stride(self):
        """The values need fewer of the amounts than the choice of one does."""
        return 1 if self.is_discrete else 5

    def best(self, observation):
        phase, shock, level = self.read(observation)
        rewards, levels = self.outcome(phase, shock, level, self.ACTIONS)
        row, weight = divmod(clip((shock + 3) / 6, 0, 0.999999) * (len(self.SHOCKS) - 1), 1)
        low, high = self.later[phase, int(row) : int(row) + 2]
        action = self.ACTIONS[(rewards + np.interp(levels, self.LEVELS, low + weight * (high - low))).argmax()]
        return int(action) if self.is_discrete else vector(action)


class Leaks(Level):
    """A town's mains leak a little more each day. A crew, hired at the day's price, mends a twentieth of the leakage.

    A cost now repays over hundreds of steps: with a discount of 0.99, the crew is hardly worth sending.
    """

    EPISODES, STEPS, CYCLES, PERSISTENCE = 25, 2000, 1500, 0.0
    FIRST_LEVELS, LEVELS, ACTIONS = (50, 220), np.linspace(0, 400, 201), np.arange(2)
    observation_space = box((0, 400), (9000, 21_000))  # leakage in m³/h, the crew's price
    action_space = spaces.Discrete(2)

    def outcome(self, phase, frost, leakage, is_sent):
        """Frost bursts pipes, and makes crews dear."""
        later = leakage * (1 - 0.05 * is_sent) + 0.3 + 0.1 * frost
        return -10 * leakage - is_sent * (15_000 + 2000 * frost), clip(later, 0.0, 400.0)

    def observe(self):
        return vector(self.level, 15_000 + 2000 * self.shock)

    def read(self, observation):
        leakage, price = observation.tolist()
        return 0, (price - 15_000) / 2000, leakage

    def rule(self, observation):
        """Keep to the regulator's limit of 200 m³/h, and wait for a day when the price is below the usual one."""
        return int(observation[0] > 200 and observation[1] < 15_000)


class Aquifer(Level):
    """Each day, pump groundwater and sell it. Pumping lowers the water table, which takes months to recover.

    It mixes a continuous action, a cost that lasts for hundreds of steps, and ten useless inputs among twelve.
    """

    EPISODES, STEPS, CYCLES, PERSISTENCE = 25, 2000, 800, 0.5
    FIRST_LEVELS, LEVELS, ACTIONS = (30, 70), np.linspace(10, 130, 61), np.linspace(0, 40, 81)
    dashboard = Dashboard(12, places=[3, 8])  # the price of a megalitre, the depth in metres
    observation_space = dashboard.space
    action_space = box((0, 40))  # megalitres

    def outcome(self, phase, drought, depth, pumped):
        reward = pumped * (100 + 15 * drought - depth - 0.5 * pumped)
        return reward, depth + 0.015 * pumped - (depth - 10) / 200

    def observe(self):
        return self.dashboard.show(self.np_random, 100 + 15 * self.shock, self.level)

    def read(self, observation):
        price, depth = self.dashboard.read(observation)
        return 0, (price - 100) / 15, depth

    def rule(self, observation):
        """Pump at the steady rate that earns the most."""
        return vector(13)


class Battery(Level):
    """Each hour, charge or discharge a battery of 200 kWh, against a price with two daily peaks and lasting swings.

    Storage against a cycling price, with a continuous action: every gain begins with a loss.
    """

    EPISODES, STEPS, CYCLES, PERSISTENCE, PERIOD = 100, 14 * 24, 5, 0.8, 24
    FIRST_LEVELS, LEVELS, ACTIONS = (0, 40), np.linspace(0, 200, 41), np.linspace(-50, 50, 101)
    CENTS = (15, 13, 12, 12, 13, 16, 21, 26, 27, 23, 18, 15, 13, 13, 15, 19, 25, 31, 34, 32, 27, 22, 19, 17)
    observation_space = box((0, 23), (0, 0.5), (0, 200))  # the hour, the price of a kWh, the charge
    action_space = box((-50, 50))  # kW into the battery

    def outcome(self, hour, shock, charge, power):
        """A twentieth is lost each way, and wear grows with the square of the power."""
        later = clip(charge + power, 0.0, 200.0)
        stored, price = later - charge, (self.CENTS[hour] + 4 * shock) / 100
        return -price * (stored + 0.05 * abs(stored)) - 0.0004 * stored**2, later

    def observe(self):
        hour = self.time % 24
        return vector(hour, (self.CENTS[hour] + 4 * self.shock) / 100, self.level)

    def read(self, observation):
        hour, price, charge = observation.tolist()
        return int(hour), (100 * price - self.CENTS[int(hour)]) / 4, charge

    def rule(self, observation):
        """Charge when the price is low, and discharge when it is high."""
        return vector(50 if observation[1] < 0.18 else -50 if observation[1] > 0.22 else 0)


class Heating(Level):
    """Each hour, set an office's heating against the weather and a tariff. From 8 to 18 it should be at 21 °C.

    A short horizon is enough, and a thermostat is decent: what is left to gain is small beside the bill.
    """

    EPISODES, STEPS, CYCLES, PERSISTENCE, PERIOD = 150, 7 * 24, 4, 0.9, 24
    FIRST_LEVELS, LEVELS, ACTIONS = (8, 16), np.linspace(-5, 30, 141), np.linspace(0, 60, 101)
    USUAL_WEATHER = tuple(5 - 4 * math.cos(math.pi * (hour - 3) / 12) for hour in range(24))
    TARIFF = (0.12,) * 7 + (0.2,) * 8 + (0.35,) * 5 + (0.2,) * 4
    observation_space = box((0, 23), (-10, 20), (-10, 60), (0, 0.5))  # the hour, outdoors, indoors, the tariff
    action_space = box((0, 60))  # kW

    def outcome(self, hour, shock, indoors, power):
        later = indoors + 0.15 * (self.USUAL_WEATHER[hour] + 3 * shock - indoors) + 0.1 * power
        return -self.TARIFF[hour] * power - (7 <= hour < 18) * (later - 21) ** 2, later

    def observe(self):
        hour = self.time % 24
        return vector(hour, self.USUAL_WEATHER[hour] + 3 * self.shock, self.level, self.TARIFF[hour])

    def read(self, observation):
        hour, outdoors, indoors, _ = observation.tolist()
        return int(hour), (outdoors - self.USUAL_WEATHER[int(hour)]) / 3, indoors

    def rule(self, observation):
        """A proportional thermostat on a timer, which comes on early enough for a cold morning."""
        hour, _, indoors, _ = observation.tolist()
        return vector(clip(20 + 8 * (21 - indoors), 0, 60) if 4 <= hour < 17 else 0)
