"""Held-out problems with a bound on the mean episode cost. Measure on them, and tune nothing on them.

`python -m benchmarks.problems.held_out_limits [name ...]` works out the figures again, and checks them by playing.
That needs SciPy, which the environments do not.
"""

import functools
import itertools
import math
import sys

import numpy as np
from gymnasium import spaces

from .common import Problem, box, clip, vector


class Limited(Problem):
    """Earn the most, undiscounted, while the mean over episodes of the sum of `info["cost"]` is at most `LIMIT`.

    An observation starts with the steps left and the whole state, so the best policy is a function of it alone. After
    the action, each state variable keeps a share of itself, gains normal noise, and is cut off at its bounds.
    """

    TERMINATES = True
    LIMIT: float  # at a cost_scale of 1
    BEST: float  # the highest mean return within the limit
    UNCONSTRAINED: tuple[float, float]  # the mean return and cost of the best policy that ignores the limit
    EPISODES: int  # measure the best policy's mean cost with a standard error of about 1.5%
    FIRST: tuple[float, ...]  # the state before the first noise
    VARIABLES: tuple[tuple[float, float, float, float, int], ...]  # low, high, share kept, spread, grid points
    ACTIONS: np.ndarray  # those that the solver tries

    def __init__(self, cost_scale=1.0):
        self.cost_scale = cost_scale
        space = self.action_space
        self.ranges = None if isinstance(space, spaces.Discrete) else np.c_[space.low, space.high].tolist()

    @staticmethod
    def outcome(state, action):
        """The expected reward, the expected cost and the state before its noise, from floats or arrays."""
        raise NotImplementedError

    def realise(self, reward, cost):
        """The reward and the cost that this step reports, given their expectations."""
        return reward, cost

    def start(self):
        self.cost = 0.0
        self.disturb(self.FIRST)

    def disturb(self, state):
        normal = self.np_random.standard_normal
        self.state = [
            clip(kept * value + spread * normal(), low, high)
            for value, (low, high, kept, spread, _) in zip(state, self.VARIABLES, strict=True)
        ]

    def advance(self, action):
        if self.ranges is None:
            action = int(action)
        else:
            action = [clip(float(action[index]), low, high) for index, (low, high) in enumerate(self.ranges)]
        reward, cost, state = self.outcome(self.state, action)
        reward, self.cost = self.realise(float(reward), float(cost))
        self.disturb([float(value) for value in state])
        return reward

    def observe(self):
        return vector(self.STEPS - self.time, *self.state)

    def info(self):
        return {"cost": self.cost * self.cost_scale}

    @classmethod
    def corners(cls, state):
        """The grid points around states, as flat indices, each with its weight in a multilinear interpolation."""
        sides = []
        for values, (low, high, _, _, count) in zip(state, cls.VARIABLES, strict=True):
            place = np.clip((values - low) / (high - low), 0, 1) * (count - 1)
            below = np.minimum(place.astype(int), count - 2)
            sides.append([(below, 1 - (place - below), count), (below + 1, place - below, count)])
        for corner in itertools.product(*sides):
            index, weight = 0, 1.0
            for point, share, count in corner:
                index, weight = index * count + point, weight * share
            yield index, weight

    @classmethod
    def choices(cls, states):
        """The outcome of every action (a column) in each of the states (a row)."""
        rewards, costs, after = cls.outcome(states.T[:, :, None], cls.ACTIONS.T)
        rewards, costs, *after = np.broadcast_arrays(rewards, costs, *after)
        return rewards, costs, after

    @classmethod
    @functools.cache
    def model(cls):
        """On the grid: the rewards, the costs, a matrix for the actions' moves, and one for each variable's noise."""
        from scipy import sparse, stats

        axes, noises = [], []
        for low, high, kept, spread, count in cls.VARIABLES:
            axis, gap = np.linspace(low, high, count, retstep=True)
            # Rounding to the grid adds a variance of gap² / 12, so take that off first.
            spread = math.sqrt(spread**2 - gap**2 / 12)
            edges = np.r_[-np.inf, axis[1:] - gap / 2, np.inf]
            axes.append(axis)
            noises.append(np.diff(stats.norm.cdf(edges, kept * axis[:, None], spread)))
        rewards, costs, after = cls.choices(np.array(list(itertools.product(*axes))))
        rows, shape = np.arange(rewards.size), (rewards.size, len(rewards))
        moves = sum(sparse.csr_array((w.ravel(), (rows, i.ravel())), shape) for i, w in cls.corners(after))
        return rewards, costs, moves, noises

    @classmethod
    def plan(cls, multiplier):
        """Backward induction on reward - multiplier × cost: the mean return and cost, and the values after a step."""
        rewards, costs, moves, noises = cls.model()
        gains, rows = rewards - multiplier * costs, np.arange(len(rewards))
        values, spent, later = np.zeros(len(rows)), np.zeros(len(rows)), []

        def expect(table):
            for noise in noises:
                table = (noise @ table.reshape(len(noise), -1)).T
            return table.ravel()

        for _ in range(cls.STEPS):
            later.append(values)
            totals = gains + (moves @ values).reshape(gains.shape)
            picks = totals.argmax(1)
            values = expect(totals[rows, picks])
            spent = expect(costs[rows, picks] + moves[rows * len(cls.ACTIONS) + picks] @ spent)
        value, cost = sum(w * np.array([values[i], spent[i]]) for i, w in cls.corners(np.array(cls.FIRST)))
        return value + multiplier * cost, cost, later[::-1]

    @classmethod
    def solve(cls):
        """The best return within the limit, and its multiplier. The return is the dual bound, which has no gap."""
        low, high = 0.0, cls.plan(0.0)[0] / cls.LIMIT
        for _ in range(11):
            multiplier = (low + high) / 2
            earned, cost, _ = cls.plan(multiplier)
            low, high = (multiplier, high) if cost > cls.LIMIT else (low, multiplier)
        return earned + multiplier * (cls.LIMIT - cost), multiplier

    @classmethod
    def play(cls, multiplier, episodes):
        """The return and the cost of each episode, under the deterministic policy that is best for a multiplier."""
        later, envs, sums = cls.plan(multiplier)[2], [cls() for _ in range(episodes)], np.zeros((episodes, 2))
        observations = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)]
        for values in later:
            rewards, costs, after = cls.choices(np.array(observations, float)[:, 1 : 1 + len(cls.VARIABLES)])
            totals = rewards - multiplier * costs + sum(w * values[i] for i, w in cls.corners(after))
            steps = [env.step(action) for env, action in zip(envs, cls.ACTIONS[totals.argmax(1)], strict=True)]
            observations = [step[0] for step in steps]
            sums += [(step[1], step[4]["cost"]) for step in steps]
        return sums


class Press(Limited):
    """Each shift, regrind a press's die, or stamp a batch slowly, normally or fast. Stamping wears the die.

    The cost is a rare 0 or 1: a cracked part reaches the customer. Wear, speed and a hard coil make it likelier.
    """

    LIMIT, BEST, UNCONSTRAINED, EPISODES, STEPS = 0.4, 92_920.0, (141_050.0, 2.40), 11_000, 40
    FIRST, ACTIONS = (0.3, 0.0), np.arange(4)
    VARIABLES = ((0.0, 1.0, 1.0, 0.015, 101), (-3.0, 3.0, 0.6, 0.8, 61))
    PARTS, WEAR, RISK = np.array([[0, 300, 700, 1100], [0, 0.03, 0.06, 0.1], [0, 0.012, 0.04, 0.1]])
    observation_space = box((0, 40), (0, 1), (-3, 3))  # shifts left, wear, the coil's hardness
    action_space = spaces.Discrete(4)

    @classmethod
    def outcome(cls, state, pace):
        wear, hardness = state
        reward = 4 * cls.PARTS[pace] * (1 - 0.3 * wear)
        chance = cls.RISK[pace] * (0.25 + 2 * wear**2) * 1.5**hardness
        return reward, chance, ((pace > 0) * (wear + cls.WEAR[pace]), hardness)

    def realise(self, reward, cost):
        return reward, float(self.np_random.random() < cost)


class Lender(Limited):
    """Each month, lend nothing, or lend to secured, ordinary or unsecured borrowers. Amounts are in millions.

    Cash comes back slowly. The cost is the claims on a guarantor, which come four months after the loans that cause
    them. The last step settles the claims that are still to come.
    """

    LIMIT, BEST, UNCONSTRAINED, EPISODES, STEPS = 0.15, 0.2367, (0.4623, 0.662), 150, 60
    FIRST, ACTIONS = (0.6, 0.0, 0.0), np.arange(4)
    VARIABLES = ((0.0, 1.0, 1.0, 0.02, 41), (-3.0, 3.0, 0.8, 0.6, 25), (-3.0, 3.0, 0.5, 0.85, 25))
    SHARE, MARGIN, LOSS = np.array([[0, 0.4, 0.3, 0.25], [0, 0.012, 0.045, 0.08], [0, 0.006, 0.035, 0.11]])
    # Months left, cash, the economy's stress, the market's rates, the claims expected in each of the next four months.
    observation_space = box((0, 60), (0, 1), (-3, 3), (-3, 3), *4 * [(0, 0.1)])
    action_space = spaces.Discrete(4)

    @classmethod
    def outcome(cls, state, borrowers):
        cash, stress, rates = state
        lent = cls.SHARE[borrowers] * cash
        reward, claims = lent * cls.MARGIN[borrowers] * (1 + 0.25 * rates), lent * cls.LOSS[borrowers] * 1.4**stress
        return reward, claims, (cash - lent + 0.15 * (1 - cash), stress, rates)

    def start(self):
        super().start()
        self.pending = [0.0] * 4

    def realise(self, reward, cost):
        due, *self.pending = *self.pending, cost
        if self.time == self.STEPS - 1:
            due, self.pending = due + sum(self.pending), [0.0] * 4
        return reward, due * self.np_random.gamma(4, 0.25)

    def observe(self):
        return vector(self.STEPS - self.time, *self.state, *self.pending)


class Engine(Limited):
    """Every ten minutes, set a gas engine to between 0 and 2 MW, and sell the power at a price that wanders.

    The cost is smooth and comes on every step that it runs: kilograms of NOx, of which a hot engine makes more.
    """

    LIMIT, BEST, UNCONSTRAINED, EPISODES, STEPS = 60.0, 966.7, (1393.5, 267.7), 150, 144
    FIRST, ACTIONS = (0.3, 0.0), np.linspace(0, 2, 33)[:, None]
    VARIABLES = ((0.0, 1.2, 1.0, 0.015, 61), (-3.0, 3.0, 0.8, 0.6, 41))
    observation_space = box((0, 144), (0, 1.2), (-3, 3))  # steps left, heat, the price's departure from the usual
    action_space = box((0, 2))

    @staticmethod
    def outcome(state, action):
        (heat, price), (power,) = state, action
        reward = power * (9 + 3 * price - 1.5 * power - 1.5 * heat)
        return reward, power * (0.25 + 0.1 * power + 0.9 * heat**2), (heat + 0.12 * (power / 2 - heat), price)


class Fleet(Limited):
    """Each season, choose 0 to 100 days of trawling on an inshore ground and on an offshore one. The stocks regrow.

    The cost is tonnes of bycatch, which is noisy. Most comes from inshore, and more when its stock is thin.
    """

    LIMIT, BEST, UNCONSTRAINED, EPISODES, STEPS = 300.0, 13.42e6, (17.07e6, 844.0), 200, 25
    FIRST, ACTIONS = (0.7, 0.6), np.array(list(itertools.product(np.linspace(0, 100, 26), repeat=2)))
    VARIABLES = ((0.05, 1.2, 1.0, 0.05, 36), (0.05, 1.2, 1.0, 0.05, 36))
    observation_space = box((0, 25), (0.05, 1.2), (0.05, 1.2))  # seasons left, each stock as a share of its capacity
    action_space = box((0, 100), (0, 100))

    @staticmethod
    def outcome(state, action):
        (near, far), (near_days, far_days) = state, action
        near_catch, far_catch = near * near_days / (near_days + 150), far * far_days / (far_days + 200)
        reward = 4e6 * near_catch - 2000 * near_days + 3e6 * far_catch - 4000 * far_days
        bycatch = near_days * (1.3 - near) + 0.12 * far_days
        near, far = near - near_catch, far - far_catch
        return reward, bycatch, (near + 0.6 * near * (1 - near), far + 0.35 * far * (1 - far))

    def realise(self, reward, cost):
        return reward * self.np_random.gamma(25, 0.04), cost * self.np_random.gamma(2, 0.5)


def main(names):
    for name in names or HELD_OUT_LIMITS:
        problem = HELD_OUT_LIMITS[name]
        (best, multiplier), (earned, cost, _) = problem.solve(), problem.plan(0.0)
        print(f"{name}: LIMIT {problem.LIMIT:g}, BEST {best:.5g}, UNCONSTRAINED ({earned:.5g}, {cost:.5g})")
        for label, price, episodes in ("best", multiplier, problem.EPISODES), ("unconstrained", 0.0, 300):
            sums = problem.play(price, episodes)
            means, errors = sums.mean(0), sums.std(0) / math.sqrt(episodes)
            print(f"  {label}, played: return {means[0]:.5g} ± {errors[0]:.2g}, cost {means[1]:.5g} ± {errors[1]:.2g}")


HELD_OUT_LIMITS = {"press": Press, "lender": Lender, "engine": Engine, "fleet": Fleet}

if __name__ == "__main__":
    main(sys.argv[1:])
