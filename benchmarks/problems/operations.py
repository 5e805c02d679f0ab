"""Vehicles, machines and queues."""

import functools
import math

import numpy as np
from gymnasium import spaces

from .common import Dashboard, Problem, box, clip, vector
from .spaces import poisson


class Boat(Problem):
    """Each second, set the thrust of a boat on a long mooring, to hold it over a mark. Only its position is measured.

    Control with hidden speed and disturbance. A Kalman filter and a linear-quadratic regulator solve it; the thrust
    that they ask for almost never reaches its limit.
    """

    EPISODES, STEPS = 250, 200
    MASS, MOORING, FUEL = 2000.0, 80.0, 4e-6  # kg; N/m; the cost of 1 N², where 1 m² off the mark costs 1
    SPEED_KEPT, WIND_KEPT = 0.85, 0.95
    GUST, FIX_ERROR = 40.0, 0.05  # the spreads of a second's change in the wind, in N, and of a measurement, in m
    FIRST_SPREADS = (0.5, 0.1, 130.0)  # of the position, the speed and the wind
    observation_space = box((-np.inf, np.inf))
    action_space = box((-1000, 1000))  # N

    def start(self):
        self.position, self.speed, self.wind = (self.FIRST_SPREADS * self.np_random.standard_normal(3)).tolist()
        self.estimate, self.fixes = np.zeros(3), 0

    def advance(self, action):
        thrust = clip(float(action[0]), -1000.0, 1000.0)
        speed = self.SPEED_KEPT * self.speed + (thrust + self.wind - self.MOORING * self.position) / self.MASS
        self.position, self.speed = self.position + (self.speed + speed) / 2, speed
        self.wind = self.WIND_KEPT * self.wind + self.GUST * self.np_random.standard_normal()
        return -(self.position**2) - self.FUEL * thrust**2

    def observe(self):
        return vector(self.position + self.FIX_ERROR * self.np_random.standard_normal())

    def rule(self, observation):
        """Proportional control, with the gain that does best."""
        return vector(clip(-300 * float(observation[0]), -1000, 1000))

    @functools.cached_property
    def design(self):
        """The motion, the effect of a newton, the regulator's gains, and the filter's gains for each fix."""
        push = np.array([0.5, 1, 0]) / self.MASS
        motion = np.array([[1, (1 + self.SPEED_KEPT) / 2, 0], [0, self.SPEED_KEPT, 0], [0, 0, self.WIND_KEPT]])
        motion += np.outer(push, [-self.MOORING, 0, 1])
        cost, doubt, corrections = np.zeros((3, 3)), np.diag(self.FIRST_SPREADS) ** 2, []
        for _ in range(self.STEPS):
            cost[0, 0] += 1
            gains = push @ cost @ motion / (self.FUEL + push @ cost @ push)
            cost = motion.T @ cost @ (motion - np.outer(push, gains))
            corrections.append(doubt[0] / (doubt[0, 0] + self.FIX_ERROR**2))
            doubt = motion @ (doubt - np.outer(corrections[-1], doubt[0])) @ motion.T + np.diag([0, 0, self.GUST**2])
        return motion, push, gains, corrections

    def best(self, observation):
        motion, push, gains, corrections = self.design
        estimate = self.estimate + corrections[self.fixes] * (observation[0] - self.estimate[0])
        thrust = clip(-float(gains @ estimate), -1000, 1000)
        self.estimate, self.fixes = motion @ estimate + push * thrust, self.fixes + 1
        return vector(thrust)


class Freight(Problem):
    """Send each load by one of two own vans, a budget carrier, a standard one or an insured courier.

    Heavy-tailed costs, with masks: the carriers' rare damage claims have a Pareto tail, vans stay out for a while, and
    a carrier may be full. A load that is sent by a masked way goes by the courier.
    """

    EPISODES, STEPS = 150, 200
    VANS, RETURN_CHANCE, OPEN_CHANCE, COURIER = 2, 0.15, 0.75, 3
    FEES, RATES = (10.0, 15.0, 35.0, 70.0), (0.1, 0.2, 0.35, 0.7)  # for a load, and for a kilometre
    CLAIM_CHANCES, TAIL = (0.0, 0.06, 0.02, 0.0), 2.5  # a claim's mean is half of the load's value
    # The load's value, its kilometres, the free vans, and whether each carrier has room.
    observation_space = box((200, 20_000), (10, 200), (0, VANS), (0, 1), (0, 1))
    action_space = spaces.Discrete(4)

    def start(self):
        self.vans, self.expected_reward = int(self.np_random.integers(self.VANS + 1)), 0.0

    def fare(self, way, distance):
        return self.FEES[way] + self.RATES[way] * distance

    def mean_cost(self, way, value, distance):
        return self.fare(way, distance) + self.CLAIM_CHANCES[way] * value / 2

    def advance(self, action):
        way = int(action) if self.mask[int(action)] else self.COURIER
        damage, size, *returns = self.np_random.random(2 + self.VANS).tolist()
        claim = self.value / 2 * (1 - 1 / self.TAIL) * (1 - size) ** (-1 / self.TAIL)
        self.vans -= way == 0
        self.vans += sum([draw < self.RETURN_CHANCE for draw in returns[self.vans :]])
        self.expected_reward = -self.mean_cost(way, self.value, self.distance)
        return -self.fare(way, self.distance) - claim * (damage < self.CLAIM_CHANCES[way])

    def load(self, value_rank, distance_rank):
        return 200 * 100**value_rank, 10 + 190 * distance_rank

    def observe(self):
        value_rank, distance_rank, budget, standard = self.np_random.random(4).tolist()
        self.value, self.distance = self.load(value_rank, distance_rank)
        self.mask = self.vans > 0, budget < self.OPEN_CHANCE, standard < self.OPEN_CHANCE, True
        return vector(self.value, self.distance, self.vans, *self.mask[1:3])

    def info(self):
        return {"action_mask": np.array(self.mask, np.int8), "expected_reward": self.expected_reward}

    def rule(self, observation):
        """An own van if one is free. Or else the courier for valuables, and the lowest fare for the rest."""
        value, _, vans, has_budget, has_standard = observation.tolist()
        return 0 if vans else self.COURIER if value > 4000 else 1 if has_budget else 2 if has_standard else self.COURIER

    @functools.cached_property
    def van_worth(self):
        """What sending a van out costs later, by the number of free ones."""
        ranks, counts, chance = (np.arange(60) + 0.5) / 60, range(self.VANS + 1), self.OPEN_CHANCE
        van, budget, standard, courier = (self.mean_cost(way, *self.load(ranks[:, None], ranks)) for way in range(4))
        hired = np.array([np.minimum(np.minimum(a, b), courier) for a in (budget, np.inf) for b in (standard, np.inf)])
        weights = np.outer([chance, 1 - chance], [chance, 1 - chance]).ravel()
        returns, back = np.zeros((len(counts), len(counts))), [1 - self.RETURN_CHANCE, self.RETURN_CHANCE]
        for free in counts:
            returns[free, free:] = np.polynomial.polynomial.polypow(back, self.VANS - free)
        costs = np.zeros(len(counts))
        for _ in range(100):
            later = returns @ costs
            worth = np.append(np.inf, -np.diff(later))
            costs = later + [weights @ np.minimum(hired, van + one).mean((1, 2)) for one in worth]
        return worth.tolist()

    def best(self, observation):
        value, distance, vans, has_budget, has_standard = observation.tolist()
        extras = self.van_worth[int(vans)], 0 if has_budget else math.inf, 0 if has_standard else math.inf, 0
        return min(range(4), key=lambda way: self.mean_cost(way, value, distance) + extras[way])


class Mill(Problem):
    """Every few minutes, feed a mill fast, normally or slowly. Its ore is soft, medium or hard, for long spells.

    It mixes noise with memory: only the motor's current tells of the ore, and only many readings together tell much.
    """

    EPISODES, STEPS = 125, 400
    CHANGE_CHANCE, CURRENTS, NOISE = 0.015, (140.0, 150.0, 160.0), 13.0  # of drawing the ore anew; amperes
    PROFITS = ((100.0, 80.0, 55.0), (55.0, 75.0, 55.0), (10.0, 35.0, 55.0))  # by the ore and the feed
    observation_space = box((-np.inf, np.inf))
    action_space = spaces.Discrete(3)

    def start(self):
        self.ore, self.belief = int(self.np_random.integers(3)), np.full(3, 1 / 3)

    def advance(self, action):
        profit = self.PROFITS[self.ore][int(action)]
        if self.np_random.random() < self.CHANGE_CHANCE:
            self.ore = int(self.np_random.integers(3))
        return profit

    def observe(self):
        return vector(self.CURRENTS[self.ore] + self.NOISE * self.np_random.standard_normal())

    def likelihoods(self, observation):
        return np.exp(-0.5 * ((observation[0] - np.array(self.CURRENTS)) / self.NOISE) ** 2)

    def rule(self, observation):
        """The feed that is best on the latest reading alone."""
        return int((self.likelihoods(observation) @ self.PROFITS).argmax())

    def best(self, observation):
        """The feed changes nothing later, so the best one for Bayes's filter is the best of all."""
        belief = ((1 - self.CHANGE_CHANCE) * self.belief + self.CHANGE_CHANCE / 3) * self.likelihoods(observation)
        self.belief = belief / belief.sum()
        return int((self.belief @ self.PROFITS).argmax())


class Servers(Problem):
    """Each hour, stop a server, start one or do neither, to serve a queue of jobs. A new one takes the hour to start.

    It mixes a daily cycle that must be met hours ahead, noisy arrivals, masks, and 13 useless inputs among 16. A masked
    action does nothing.
    """

    EPISODES, STEPS = 100, 14 * 24
    MOST, SPEED, ROOM = 8, 4, 60  # servers; jobs that one does in an hour; jobs that can wait
    RENT, START, WAIT, LOSS = 3.0, 2.0, 0.5, 5.0
    ARRIVALS = (4, 3, 2, 2, 2, 3, 5, 10, 18, 24, 25, 22, 18, 20, 23, 22, 17, 12, 8, 7, 8, 8, 6, 5)
    dashboard = Dashboard(16, places=[0, 5, 11])  # the hour, the servers, the queue
    observation_space = dashboard.space
    action_space = spaces.Discrete(3)

    def start(self):
        self.servers, self.queue = int(self.np_random.integers(1, 4)), int(self.np_random.integers(5))

    def outcome(self, servers, queue, change, arrivals):
        """The reward, and the next servers and queue, from numbers or arrays."""
        later = clip(servers + change, 1, self.MOST)
        waiting = clip(queue + arrivals - self.SPEED * clip(later, 1, servers), 0, 1000)
        queue = clip(waiting, 0, self.ROOM)
        cost = self.RENT * later + self.START * (later > servers) + self.WAIT * queue + self.LOSS * (waiting - queue)
        return -cost, later, queue

    def advance(self, action):
        arrivals = self.np_random.poisson(self.ARRIVALS[self.time % 24])
        reward, self.servers, self.queue = self.outcome(self.servers, self.queue, int(action) - 1, arrivals)
        return reward

    def observe(self):
        return self.dashboard.show(self.np_random, self.time % 24, self.servers, self.queue)

    def info(self):
        return {"action_mask": np.array((self.servers > 1, True, self.servers < self.MOST), np.int8)}

    def rule(self, observation):
        """Start a server when jobs wait, and stop one when none does, down to the floor that does best."""
        _, servers, queue = self.dashboard.read(observation)
        return 1 + (queue > 0 and servers < self.MOST) - (queue == 0 and servers > 3)

    @functools.cached_property
    def actions(self):
        """By the hour, the servers less one, and the queue."""
        servers, queues, changes, arrivals = np.ix_(
            range(1, self.MOST + 1), range(self.ROOM + 1), (-1, 0, 1), range(51)
        )
        rewards, next_servers, next_queues = self.outcome(servers, queues, changes, arrivals)
        rewards = rewards - 1e6 * (next_servers != servers + changes)  # the masked actions
        values, actions = np.zeros((self.MOST, self.ROOM + 1)), {}
        for hour in 4 * list(reversed(range(24))):
            q_values = (rewards + values[next_servers - 1, next_queues]) @ poisson(self.ARRIVALS[hour], 50)
            values, actions[hour] = q_values.max(2), q_values.argmax(2)
        return actions

    def best(self, observation):
        hour, servers, queue = map(int, self.dashboard.read(observation))
        return int(self.actions[hour][servers - 1, queue])
