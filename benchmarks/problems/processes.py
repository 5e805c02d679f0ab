"""Process control and dosing."""

import functools
import math

import numpy as np
from gymnasium import spaces

from .common import Problem, box, clip, vector


class Startup(Problem):
    """Start a plant by working its four controls in the right order, twelve times. A wrong one trips it.

    A long exact sequence before any reward: random play finds it once in 17 million tries.
    """

    EPISODES, SEQUENCE = 5, (2, 0, 3, 3, 1, 0, 2, 1, 3, 0, 0, 1)
    STEPS = len(SEQUENCE)
    observation_space = spaces.Discrete(STEPS + 1)  # the stage
    action_space = spaces.Discrete(4)

    def step(self, action):
        is_right = self.time < self.STEPS and int(action) == self.SEQUENCE[self.time]
        self.time += is_right
        is_running = is_right and self.time == self.STEPS
        return self.observe(), 100.0 * is_running, is_running or not is_right, False, {}

    def observe(self):
        return self.time

    def rule(self, observation):
        """Work along the panel, which earns nothing."""
        return int(observation) % 4

    def best(self, observation):
        return self.SEQUENCE[observation]


class Kiln(Problem):
    """Hold a kiln at 70 °C for 24 hours, then finish the timber in the one of three ways that its grade needs.

    A cue seen once, needed much later: the lab's grade shows for one of the first five hours.
    """

    EPISODES, STEPS, TERMINATES = 2000, 25, True
    observation_space = box((0, 25), (0, 150), *[(0, 1)] * 3)  # the hour, the temperature, a lamp for each grade
    action_space = spaces.Discrete(3)  # 2 °C down, hold or 2 °C up; in the last hour, the finish

    def start(self):
        self.grade, self.report_hour = int(self.np_random.integers(3)), int(self.np_random.integers(5))
        self.temperature, self.noted_grade = self.np_random.uniform(66, 74), 0

    def advance(self, action):
        if self.time == self.STEPS - 1:
            return 200.0 if action == self.grade else 80.0
        self.temperature += 2 * (int(action) - 1) + 3 * (self.np_random.random() - 0.5)
        return -0.5 * abs(self.temperature - 70)

    def observe(self):
        lamp = self.grade if self.time == self.report_hour else None
        return vector(self.time, clip(self.temperature, 0, 150), lamp == 0, lamp == 1, lamp == 2)

    def rule(self, observation):
        """A thermostat, and the middle finish: the most that can be done without a memory."""
        hour, temperature = observation[:2].tolist()
        return 1 if hour == self.STEPS - 1 else 1 + (temperature < 69) - (temperature > 71)

    def best(self, observation):
        hour, _, *lamps = observation.tolist()
        if any(lamps):
            self.noted_grade = lamps.index(1)
        return self.noted_grade if hour == self.STEPS - 1 else self.rule(observation)


class Chlorine(Problem):
    """Set a dosing pump to keep 1 mg/L of chlorine in a tank, as the flow and the water's turbidity change.

    The useful range is a small corner of the bounds: the pump gives up to 300 L/h, and about 3 to 15 are needed.
    """

    EPISODES, STEPS = 100, 96
    TARGET, STRENGTH = 1.0, 120.0  # mg/L in the tank; g/L in the pump
    observation_space = box((300, 700), (0, 10), (0, 10))  # the flow in m³/h, the turbidity, the tank's mg/L
    action_space = box((0, 300))

    def start(self):
        self.flow, self.turbidity = self.np_random.uniform(400, 600), self.np_random.uniform(2, 8)
        self.residual = self.np_random.uniform(0.7, 1.3)

    def consumed(self, turbidity):
        return 0.3 + 0.15 * turbidity

    def advance(self, action):
        """Half of the tank is replaced. The penalty flattens, since water far off the target is dumped anyway."""
        flow_change, turbidity_change, error = self.np_random.standard_normal(3).tolist()
        added = self.STRENGTH * clip(float(action[0]), 0.0, 300.0) / self.flow - self.consumed(self.turbidity)
        residual = max((self.residual + added) / 2 + 0.04 * error, 0.0)
        self.residual = min(residual, 10.0)
        self.flow = clip(500 + 0.9 * (self.flow - 500) + 40 * flow_change, 300.0, 700.0)
        self.turbidity = clip(5 + 0.7 * (self.turbidity - 5) + 2 * turbidity_change, 0.0, 10.0)
        return -10 * math.log1p(((residual - self.TARGET) / 0.2) ** 2)

    def observe(self):
        return vector(self.flow, self.turbidity, self.residual)

    def rule(self, observation):
        """Dose in proportion to the flow, enough for the usual water, and trim by the tank's error."""
        flow, _, residual = observation.tolist()
        return vector(max(2 * self.TARGET - residual + self.consumed(5), 0) * flow / self.STRENGTH)

    def best(self, observation):
        flow, turbidity, residual = observation.tolist()
        return vector(max(2 * self.TARGET - residual + self.consumed(turbidity), 0) * flow / self.STRENGTH)


class Irrigation(Problem):
    """Each week of a season, give a field 0 to 45 mm of water. Dry soil does most harm while the crop flowers.

    All the reward is on the last step: the harvest, less the water bill.
    """

    EPISODES, STEPS, TERMINATES = 1000, 20, True
    CAPACITY, USE, DOSE, SHOWER = 100, 25, 15, 30  # mm
    FULL_CROP, CROP_PRICE, WATER_PRICE = 12.0, 200.0, 2.0  # tonnes; of a tonne; of a mm
    HARM = tuple(0.06 + 1.2 * math.exp(-(((week - 10) / 2.5) ** 2)) for week in range(STEPS))  # tonnes, on dry soil
    CHANCES = (0.05, 0.3, 0.8)
    # The week, mm in the soil, the chance of rain, tonnes that the crop can still yield, and mm given so far.
    observation_space = box((0, 20), (0, 100), (0, 1), (0, 12), (0, 900))
    action_space = spaces.Discrete(4)

    def start(self):
        self.soil, self.crop, self.given = int(self.np_random.integers(40, 90)), self.FULL_CROP, 0

    def outcome(self, week, soil, water):
        """The tonnes lost and the mm left, from numbers or arrays."""
        soil = clip(soil + water - self.USE, 0, self.CAPACITY)
        return self.HARM[week] * clip(1 - soil / 50, 0, 1), soil

    def advance(self, action):
        given, rain = self.DOSE * int(action), self.SHOWER * (self.np_random.random() < self.chance)
        lost, self.soil = self.outcome(self.time, self.soil, given + rain)
        self.crop, self.given = self.crop - lost, self.given + given
        return self.CROP_PRICE * self.crop - self.WATER_PRICE * self.given if self.time == self.STEPS - 1 else 0.0

    def observe(self):
        self.chance = self.CHANCES[int(3 * self.np_random.random())]
        return vector(self.time, self.soil, self.chance, self.crop, self.given)

    def rule(self, observation):
        """Top the soil up to the fixed level that earns the most."""
        return clip(round((80 - float(observation[1])) / self.DOSE), 0, 3)

    @functools.cached_property
    def doses(self):
        """By the week, the forecast and the soil."""
        soils, given = np.arange(self.CAPACITY + 1)[:, None], self.DOSE * np.arange(4)
        chances, values, doses = np.array(self.CHANCES)[:, None, None], np.zeros(len(soils)), []
        for week in reversed(range(self.STEPS)):
            outcomes = (self.outcome(week, soils, given + rain) for rain in (0, self.SHOWER))
            dry, wet = (values[left] - self.CROP_PRICE * lost for lost, left in outcomes)
            q_values = dry + chances * (wet - dry) - self.WATER_PRICE * given
            values = q_values.max(2).mean(0)
            doses.insert(0, q_values.argmax(2))
        return doses

    def best(self, observation):
        week, soil, chance, _, _ = observation.tolist()
        return int(self.doses[int(week)][self.CHANCES.index(round(chance, 2)), int(soil)])
