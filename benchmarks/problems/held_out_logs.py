"""Held-out problems for learning from logs and for judging policies by them. Measure on them, and tune nothing on them.

`best` is the best rule that a search over a few thresholds or gains found, so a learner may beat it.
"""

from gymnasium import spaces

from .common import Problem, box, clip, vector


class Account(Problem):
    """Each month of a software contract, leave the customer be, pitch more seats, send an engineer or give a credit.

    Seats bring revenue and faults. Open faults and repeated pitches wear satisfaction down, and an unhappy customer
    buys little and may cancel, which ends the episode. The customer's distance from the office means nothing.
    """

    NAMES = ("months_left", "seats", "distance_km", "satisfaction", "open_faults", "sales_pressure")
    EPISODES = 4000  # measure a mean return to about 1% of the gap between random play and `best`
    STEPS = 30
    TERMINATES = True
    LEAVE, PITCH, REPAIR, CREDIT = range(4)
    COSTS = (0, 15, 90, 0)

    def __init__(self):
        self.observation_space = box((0, self.STEPS), (1, 40), (5, 400), (0, 1), (0, 20), (0, 1))
        self.action_space = spaces.Discrete(4)

    def start(self):
        uniform = self.np_random.uniform
        self.seats, self.satisfaction, self.faults = uniform(8, 12), uniform(0.5, 0.85), uniform(0, 3)
        self.distance, self.pressure, self.has_cancelled = uniform(5, 400), 0.0, False

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated or self.has_cancelled, truncated, info

    def advance(self, action):
        action, rng = int(action), self.np_random
        revenue = (3 if action == self.CREDIT else 10) * self.seats
        reward = revenue - 4 * self.faults - self.COSTS[action] + 20 * rng.standard_normal()

        appetite = 0.5 + rng.random()  # drawn for every action, so that a seed gives the same noise
        seats = 0.99 * self.seats
        change = 0.12 * (0.85 - self.satisfaction) - 0.012 * self.faults + 0.03 * rng.standard_normal()
        if action == self.PITCH:
            seats += 3 * appetite * self.satisfaction**2 * (1 - self.pressure)
            change -= 0.03 + 0.15 * self.pressure
        elif action == self.CREDIT:
            change += 0.4 * (1 - self.satisfaction)

        self.seats = clip(seats, 1, 40)
        self.satisfaction = clip(self.satisfaction + change, 0, 1)
        unfixed = (0.15 if action == self.REPAIR else 0.95) * self.faults
        self.faults = min(unfixed + 0.05 * self.seats * rng.standard_exponential(), 20)
        self.pressure = 0.6 * self.pressure + 0.4 * (action == self.PITCH)
        self.has_cancelled = rng.random() < 0.001 + 0.6 * max(0.62 - self.satisfaction, 0) ** 2
        return reward

    def observe(self):
        return vector(self.STEPS - self.time, self.seats, self.distance, self.satisfaction, self.faults, self.pressure)

    def decide(self, observation, repair_above, credit_below, pitch_above, pressure_below, idle_months):
        months_left, _, _, satisfaction, faults, pressure = map(float, observation)
        if months_left <= idle_months:
            return self.LEAVE
        if faults > repair_above:
            return self.REPAIR
        if satisfaction < credit_below:
            return self.CREDIT
        return self.PITCH if satisfaction > pitch_above and pressure < pressure_below else self.LEAVE

    def best(self, observation):
        return self.decide(observation, 3, 0.65, 0.64, 0.4, 7)

    def rule(self, observation):
        """Pitch now and then, and act on trouble only once it is plain."""
        return self.decide(observation, 6, 0.5, 0.55, 0.2, 0)

    def policies(self):
        """Eight deterministic rules, from the lowest mean return to the highest."""
        return [
            lambda observation: self.decide(observation, 12, 0.6, 0.6, 0.3, 0),
            lambda observation: self.decide(observation, 3, 0.4, 0.75, 0.1, 0),
            lambda observation: self.decide(observation, 9, 0.6, 0.6, 0.3, 0),
            lambda observation: self.decide(observation, 6, 0.42, 0.5, 0.2, 0),
            self.rule,
            lambda observation: self.decide(observation, 3, 0.5, 0.6, 0.3, 3),
            lambda observation: self.decide(observation, 4, 0.58, 0.6, 0.3, 2),
            self.best,
        ]


class Laundry(Problem):
    """Each day, book 0 to 4 hours of overtime at a commercial laundry, at the day's rate, to clear a backlog of bags.

    Overtime tires the crew for days, and a tired crew is slower and spoils more. A backlog costs penalties, loses
    orders and drives customers away. The humidity means nothing.
    """

    NAMES = ("backlog_bags", "humidity_percent", "fatigue", "expected_bags", "overtime_rate")
    EPISODES = 1500  # measure a mean return to about 1% of the gap between random play and `best`
    STEPS = 28

    def __init__(self):
        self.observation_space = box((0, 1000), (30, 90), (0, 1), (40, 180), (10, 110))
        self.action_space = box((0, 4))

    def start(self):
        uniform = self.np_random.uniform
        self.backlog, self.fatigue = uniform(10, 50), uniform(0, 0.4)
        self.demand, self.rate = uniform(95, 115), uniform(25, 75)

    def advance(self, action):
        hours = clip(float(action[0]), 0.0, 4.0)
        arrivals, pace, takings, demand, rate = self.np_random.standard_normal(5).tolist()
        waiting = self.backlog + max(self.demand + 8 * arrivals, 0)
        washed = min(waiting, 12 * (8 + hours) * (1 - 0.25 * self.fatigue) * (1 + 0.04 * pace))
        late = waiting - washed
        reward = washed * (5 - self.fatigue) - self.rate * hours - 1.2 * late - 250 + 25 * takings

        self.backlog = min(0.9 * late, 1000)
        self.fatigue = 0.8 * self.fatigue + 0.2 * (hours / 4) ** 2
        self.demand = clip(self.demand + 0.3 * (110 - 0.15 * self.backlog - self.demand) + 7 * demand, 40, 180)
        self.rate = clip(self.rate + 0.7 * (50 - self.rate) + 22 * rate, 10, 110)
        return reward

    def observe(self):
        return vector(self.backlog, 30 + 60 * self.np_random.random(), self.fatigue, self.demand, self.rate)

    def decide(self, observation, usual, per_backlog, per_demand, per_rate):
        backlog, _, _, demand, rate = map(float, observation)
        work = per_backlog * (backlog - 20) + per_demand * (demand - 105)
        return vector(clip(usual + work - per_rate * (rate - 50), 0, 4))

    def best(self, observation):
        return self.decide(observation, 1, 0.02, 0.035, 0.02)

    def rule(self, observation):
        """An hour for every 10 bags left over."""
        return self.decide(observation, 2, 0.1, 0, 0)

    def policies(self):
        """Eight deterministic rules, from the lowest mean return to the highest."""
        return [
            lambda observation: self.decide(observation, 1.8, 0, 0.05, 0),
            lambda observation: self.decide(observation, 1, 0, 0, 0.1),
            lambda observation: self.decide(observation, 0.32, 0, 0, 0),
            self.rule,
            lambda observation: self.decide(observation, 1.7, 0.05, 0.085, 0),
            lambda observation: self.decide(observation, 0.72, 0, 0, 0.015),
            lambda observation: self.decide(observation, 1, 0.015, 0, 0.007),
            self.best,
        ]


HELD_OUT_LOGS = {"account": Account, "laundry": Laundry}
