"""A row of a data frame is read as the numbers that it holds."""

import decimal

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from helpers import command
from small_runs import Run, refusal

FRAME = pd.DataFrame(
    {
        "day": ["2020-01-01", "2020-01-02"],
        "price": [1.5, 2.5],
        "volume": [10, 20],
        "is_open": [True, False],
        "fee": [decimal.Decimal("0.25"), decimal.Decimal("0.5")],
    }
)
NUMBERS = [[1.5, 10, 1, 0.25], [2.5, 20, 0, 0.5]]
FORMS = {
    "series": lambda row: FRAME.iloc[row].drop("day"),
    "values": lambda row: FRAME.to_numpy()[row, 1:],
    "frame": lambda row: FRAME.iloc[[row], 1:],
    "text": lambda row: FRAME.iloc[row].drop("fee"),
    "gap": lambda row: FRAME.iloc[row].drop("day").replace(10, pd.NA),
}


class Rows(gym.Env):
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (4,)), spaces.Discrete(2)

    def __init__(self, form):
        self.observe = FORMS[form]

    def reset(self, *, seed=None, options=None):
        return self.observe(0), {}

    def step(self, action):
        return self.observe(1), float(action), True, False, {}


@pytest.mark.parametrize("form", ["series", "values", "frame"])
def test_it_is_trained_acted_on_and_logged_as_its_numbers(form):
    run = Run(f"{__file__}:Rows", env_kwargs={"form": form}, steps=25)
    assert all([step.observation, step.next_observation] == NUMBERS for step in run.transitions())
    policy = run.result.policy
    np.testing.assert_array_equal(policy.values(FORMS[form](1)), policy.values(NUMBERS[1]))
    assert command("eval", run.result.run, "--episodes", 1, "--csv", "steps.csv").status == 0
    assert pd.read_csv("steps.csv").filter(like="observation").to_numpy().tolist() == NUMBERS[:1]


@pytest.mark.parametrize(("form", "words"), [("text", "'2020-01-01' at 'day'"), ("gap", "<NA> at 'volume'")])
def test_what_is_no_number_is_named_by_its_column(form, words):
    message = refusal(Rows, env_kwargs={"form": form})
    assert words in message and "Leave that element out" in message
