"""Ordering a shop's fresh food, against the rule that a stock manager would use.

    python examples/stock_control.py

Each morning the shop orders crates, which come two days later and keep for three. Demand follows the day of the week,
and most customers take the freshest. A day's reward is its profit. The rule orders up to the expected demand plus a
safety stock, and is given the best numbers for that by simulation. docs/start/stock-control.md walks through it.
"""

import argparse
import itertools

import gymnasium as gym
import numpy as np

import relive

MEAN_DEMAND = (3, 3, 3, 4, 6, 8, 2)  # in crates, from Monday
LEAD_DAYS, SHELF_DAYS, LARGEST_ORDER, DAYS = 2, 3, 14, 91
PRICE, COST, DELIVERY_FEE = 10, 5, 4
SHARE_WHO_TAKE_THE_FRESHEST = 0.6


class Shop(gym.Env):
    action_space = gym.spaces.Discrete(LARGEST_ORDER + 1)
    observation_space = gym.spaces.Dict(
        weekday=gym.spaces.Discrete(7),
        shelf=gym.spaces.Box(0, LARGEST_ORDER, (SHELF_DAYS,), np.int64),  # oldest first
        on_order=gym.spaces.Box(0, LARGEST_ORDER, (LEAD_DAYS - 1,), np.int64),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.shelf, self.on_order = 0, [0] * (SHELF_DAYS - 1) + [4], [3] * (LEAD_DAYS - 1)
        return self.observe(), {}

    def step(self, order):
        demand = self.np_random.poisson(MEAN_DEMAND[self.day % 7])
        fussy = self.np_random.binomial(demand, SHARE_WHO_TAKE_THE_FRESHEST)
        sold = self.sell(fussy, reversed(range(SHELF_DAYS))) + self.sell(demand - fussy, range(SHELF_DAYS))
        wasted = self.shelf.pop(0)
        self.on_order.append(int(order))
        self.shelf.append(self.on_order.pop(0))
        self.day += 1
        profit = PRICE * sold - COST * order - DELIVERY_FEE * (order > 0)
        # The shop goes on after the quarter, so its end is a truncation, and never a termination.
        return self.observe(), float(profit), False, self.day == DAYS, {"wasted": wasted, "missed": demand - sold}

    def sell(self, wanted, ages):
        left = wanted
        for age in ages:
            taken = min(left, self.shelf[age])
            self.shelf[age], left = self.shelf[age] - taken, left - taken
        return wanted - left

    def observe(self):
        return {"weekday": self.day % 7, "shelf": np.array(self.shelf), "on_order": np.array(self.on_order)}


def order_up_to(safety_stock, smallest_order):
    """Covers the expected demand until the next order arrives, and skips a delivery that is not worth its fee."""

    def rule(observation):
        expected = sum(MEAN_DEMAND[(observation["weekday"] + ahead) % 7] for ahead in range(LEAD_DAYS + 1))
        short = expected + safety_stock - observation["shelf"].sum() - observation["on_order"].sum()
        return min(short, LARGEST_ORDER) if short >= smallest_order else 0

    return rule


def best_rule():
    def profit(rule):
        shop, total = Shop(), 0.0
        for seed in range(30):
            observation, _ = shop.reset(seed=seed)
            for _ in range(DAYS):
                observation, reward, *_ = shop.step(rule(observation))
                total += reward
        return total

    return max(itertools.starmap(order_up_to, itertools.product(range(-4, 5), range(1, 7))), key=profit)


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quarters", type=int, default=500, help="on which both are scored")
    arguments = parser.parse_args(words)

    result = relive.train(Shop, steps=arguments.steps, seed=arguments.seed, info_sum=["wasted", "missed"])
    scores = relive.evaluate(result.run, Shop, episodes=arguments.quarters, baseline=best_rule())
    for name, one in (("The policy", scores), ("The rule", scores.baseline)):
        wasted, missed = np.mean(one.info["wasted"]), np.mean(one.info["missed"])
        print(f"{name} earns {one.mean_return:.0f} a quarter, wastes {wasted:.0f} crates and is short {missed:.0f}.")
    print("The difference is {:.0f} to {:.0f}, with 95% confidence.".format(*scores.difference_interval))
    return scores


if __name__ == "__main__":
    main()
