"""A building with a heat pump and a battery, driven by weather.csv. docs/start/heating.md walks through it.

relive train --config examples/heating/heating.toml --out runs/heating
relive explain runs/heating --scenario held-out:years=[2024]
"""

import csv
from pathlib import Path

import gymnasium as gym
import numpy as np

WEEK = 168
COMFORT = 19.0  # °C. An hour below it is a cold hour
PUMP_KW, BATTERY_KW, BATTERY_KWH, OTHER_LOAD_KW = 4.0, 2.5, 10.0, 1.0


class Building(gym.Env):
    """An episode is a week from one of `years`. Each hour's reward is minus its electricity bill, in euros."""

    def __init__(self, years=(2022, 2023), leakiness=1.0):
        with Path(__file__).with_name("weather.csv").open(newline="") as file:
            rows = [{name: float(cell) for name, cell in row.items()} for row in csv.DictReader(file)]
        self.winters = [[row for row in rows if row["year"] == year] for year in years]
        if not all(self.winters):
            raise ValueError(f"weather.csv does not have all the years {years}.")
        self.leakiness = leakiness
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (6,))
        # The heat pump's share of full power, and the battery's: from discharging at -1 to charging at 1.
        self.action_space = gym.spaces.Box(np.float32([0, -1]), np.float32([1, 1]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        winter = self.winters[self.np_random.integers(len(self.winters))]
        start = 24 * self.np_random.integers((len(winter) - WEEK) // 24)
        self.week, self.time = winter[start : start + WEEK + 1], 0
        self.inside, self.charge = 20.5, 0.0
        return self.observe(), {}

    def step(self, action):
        now = self.week[self.time]
        pump_kw = PUMP_KW * float(action[0])
        heat_kw = pump_kw * (3 + 0.05 * now["outside"]) + 2 * now["sun"]
        loss_kw = 0.3 * self.leakiness * (self.inside - now["outside"])
        self.inside += (heat_kw - loss_kw) / 12 + self.np_random.normal(0, 0.05)

        load_kw = pump_kw + OTHER_LOAD_KW
        # Nothing is sold back, and a tenth of what goes into the battery is lost.
        battery_kw = min(max(BATTERY_KW * float(action[1]), -self.charge, -load_kw), (BATTERY_KWH - self.charge) / 0.9)
        self.charge += 0.9 * battery_kw if battery_kw > 0 else battery_kw
        demand_kw = load_kw + battery_kw

        self.time += 1
        info = {"cold_hours": float(self.inside < COMFORT), "temperature": self.inside, "demand_kw": demand_kw}
        return self.observe(), -now["price"] * demand_kw, False, self.time == WEEK, info

    def observe(self):
        now = self.week[self.time]
        return np.float32([now["hour"], self.inside, now["outside"], now["sun"], now["price"], self.charge])


def thermostat(observation):
    """The rule in use: hold 20 °C, charge the battery at night, and empty it in the evening peak."""
    hour, inside, *_ = observation
    battery = 0.6 if hour < 6 or hour >= 22 else -1.0 if 16 <= hour < 20 else 0.0
    return [min(max(0.4 + 0.8 * (20 - inside), 0), 1), battery]
