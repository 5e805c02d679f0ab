"""Marketing, stock and pricing."""

import functools
import itertools
import math

import numpy as np
from gymnasium import spaces

from .common import Dashboard, Problem, box, clip, vector
from .spaces import poisson


class Offers(Problem):
    """Send a customer one of four offers. About one in twenty buys, and which offer suits depends on the customer.

    One-step choices with rare, noisy rewards.
    """

    EPISODES, STEPS, TERMINATES = 4000, 1, True
    MARGINS = (60.0, 52.0, 45.0, 40.0)  # a reminder, free delivery, a gift, a discount
    # The age, days since the last order, past orders, the mean basket, and kilometres from a shop.
    observation_space = box((18, 80), (0, 365), (0, 20), (10, 150), (0, 50))
    action_space = spaces.Discrete(4)

    def start(self):
        age, days, orders, basket, distance = self.np_random.random(5).tolist()
        self.customer = 18 + 62 * age, 365 * days, int(21 * orders), 10 + 140 * basket, 50 * distance
        self.expected_reward = 0.0

    def chance(self, customer, offer):
        age, days, orders, basket, distance = customer
        appeal = (
            -3.5 + 0.1 * (orders - 10) - 0.003 * (days - 180),
            -3.2 + 0.04 * (distance - 25) - 0.004 * (basket - 80),
            -3.2 + 0.035 * (age - 49) + 0.02 * (orders - 10),
            -3.0 + 0.005 * (days - 180) - 0.015 * (age - 49),
        )
        return 1 / (1 + math.exp(-appeal[offer]))

    def advance(self, action):
        chance, margin = self.chance(self.customer, int(action)), self.MARGINS[int(action)]
        self.expected_reward = chance * margin
        return margin * (self.np_random.random() < chance)

    def observe(self):
        return vector(*self.customer)

    def info(self):
        return {"expected_reward": self.expected_reward}

    def rule(self, observation):
        """Send everyone the offer that would win an A/B test."""
        return 1

    def best(self, observation):
        customer = observation.tolist()
        return max(range(4), key=lambda offer: self.MARGINS[offer] * self.chance(customer, offer))


class Kiosk(Problem):
    """Each morning, order 0 to 7 crates of ice cream. Demand follows the heat and the town's bookings.

    Few useful inputs among many: three of forty.
    """

    EPISODES, STEPS = 200, 100
    FREEZER, COST, PRICE, COOLING = 12, 15.0, 30.0, 8.0
    dashboard = Dashboard(40, places=[6, 19, 31])  # the temperature, crates in stock, bookings
    observation_space = dashboard.space
    action_space = spaces.Discrete(8)

    def start(self):
        self.stock = int(self.np_random.integers(3))

    def mean_demand(self, temperature, bookings):
        return 0.3 + (temperature - 10) * bookings / 1200

    def advance(self, action):
        order, demand = int(action), self.np_random.poisson(self.mean_demand(self.temperature, self.bookings))
        stock = min(self.stock + order, self.FREEZER)
        self.stock = max(stock - demand, 0)
        return self.PRICE * (stock - self.stock) - self.COST * order - self.COOLING * self.stock

    def observe(self):
        self.temperature, self.bookings = 10 + 25 * self.np_random.random(), 500 * self.np_random.random()
        return self.dashboard.show(self.np_random, self.temperature, self.stock, self.bookings)

    def rule(self, observation):
        """Order up to the fixed level that earns the most."""
        return max(3 - int(self.dashboard.read(observation)[1]), 0)

    @functools.cached_property
    def orders(self):
        """By the mean demand in twentieths of a crate, and the stock."""
        levels, orders, shares = np.arange(self.FREEZER + 1), np.arange(8), (np.arange(100) + 0.5) / 100
        means = np.round(20 * self.mean_demand(10 + 25 * shares[:, None], 500 * shares)).astype(int)
        days = np.bincount(means.ravel(), minlength=220) / means.size
        demands = np.array([poisson(mean / 20, self.FREEZER) for mean in range(len(days))])
        after_order = np.minimum(levels[:, None] + orders, self.FREEZER)
        left, values = np.maximum(levels - levels[:, None], 0), np.zeros(len(levels))  # by the demand and the stock
        for _ in range(50):
            stocked = demands @ (self.PRICE * (levels - left) - self.COOLING * left + values[left])
            q_values = stocked[:, after_order] - self.COST * orders
            values = days @ q_values.max(2)
        return q_values.argmax(2)

    def best(self, observation):
        temperature, stock, bookings = self.dashboard.read(observation)
        return int(self.orders[round(20 * self.mean_demand(temperature, bookings)), int(stock)])


class Pricing(Problem):
    """Each day, price four products at 75% to 125% of their list prices, given their costs and a rival's prices.

    Several noisy decisions at once: 1,296 joint actions share one reward, and the products take sales from each other.
    """

    EPISODES, STEPS = 200, 30
    SHARES = (0.75, 0.85, 0.95, 1.05, 1.15, 1.25)
    # The list price, the size of the market, and how fast buyers leave as the price rises.
    PRODUCTS = ((8.0, 120.0, 12.0), (15.0, 70.0, 3.0), (25.0, 40.0, 9.0), (40.0, 24.0, 6.0))
    JOINT = np.array(list(itertools.product(range(6), repeat=4)))
    observation_space = box(*[(0, 50)] * 8)  # each product's cost, then each one's price at the rival
    action_space = spaces.MultiDiscrete([6] * 4)

    def profits(self, market, shares):
        """Each product's expected profit, from floats or arrays."""
        profits, mean_share = [], sum(shares) / 4
        for (listed, size, slope), cost, rival, share in zip(self.PRODUCTS, market, market[4:], shares, strict=False):
            sales = size / (1 + math.e ** (slope * (share - rival / listed) + 2 * (share - mean_share)))
            profits.append((share * listed - cost) * sales)
        return profits

    def advance(self, action):
        profits = self.profits(self.market, [self.SHARES[part] for part in np.asarray(action).tolist()])
        luck = self.np_random.gamma(12, 1 / 12, 4).tolist()
        return sum([profit * factor for profit, factor in zip(profits, luck, strict=True)])

    def observe(self):
        draws, listed = self.np_random.random(8).tolist(), [product[0] for product in self.PRODUCTS]
        self.market = [listed[i] * (0.3 + 0.5 * draws[i]) for i in range(4)]
        self.market += [listed[i] * (0.8 + 0.4 * draws[4 + i]) for i in range(4)]
        return vector(*self.market)

    def rule(self, observation):
        """Undercut the rival by a tenth."""
        shares = 0.9 * observation[4:] / [product[0] for product in self.PRODUCTS]
        return np.abs(shares[:, None] - self.SHARES).argmin(1)

    def best(self, observation):
        return self.JOINT[sum(self.profits(observation.tolist(), np.take(self.SHARES, self.JOINT.T))).argmax()].copy()


class Adverts(Problem):
    """Each day, spend up to a cap on each of three channels, at the day's price of a lead. Leads buy within days.

    The optimum is on a bound: returns hardly diminish, so most days a channel deserves its whole cap or nothing.
    """

    EPISODES, STEPS = 100, 100
    CAPS, USUAL_PRICES = (500.0, 1200.0, 800.0), (16.0, 19.0, 23.0)
    WORTH, SATURATION = 20.0, 0.05  # of a lead; the share of leads lost when a channel is at its cap
    observation_space = box(*[(5, 35)] * 3, (0, np.inf))  # each channel's price of a lead, and the open leads
    action_space = box(*[(0, cap) for cap in CAPS])

    def start(self):
        self.leads = self.np_random.uniform(20, 100)

    def advance(self, action):
        spent, luck = 0.0, 0.85 + 0.3 * self.np_random.random()
        for amount, cap, price in zip(np.asarray(action).tolist(), self.CAPS, self.prices, strict=True):
            amount = clip(amount, 0.0, cap)
            self.leads += luck * amount / price * (1 - self.SATURATION * amount / cap)
            spent += amount
        closed = 0.6 * self.leads
        self.leads -= closed
        return self.WORTH * closed - spent

    def observe(self):
        draws = self.np_random.random(3).tolist()
        self.prices = [usual * (0.6 + 0.8 * draw) for usual, draw in zip(self.USUAL_PRICES, draws, strict=True)]
        return vector(*self.prices, self.leads)

    def rule(self, observation):
        """Keep to the fixed budgets that earn the most."""
        return vector(500, 1200, 0)

    def best(self, observation):
        return np.float32(self.CAPS * clip((1 - observation[:3] / self.WORTH) / (2 * self.SATURATION), 0, 1))
