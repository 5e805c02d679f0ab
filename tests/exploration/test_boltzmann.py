"""Drawing actions by their values, and what a mask leaves either explorer."""

import numpy as np
import pytest
from gymnasium import spaces
from small_runs import Run
from toy_envs import Constant, box

import relive
from relive.agents.factory import build_agent
from relive.core.schedules import Counters
from relive.envs.spaces import Spaces

DRAWS = 4000


def frequencies(values, legal=None, **settings):
    """Of each action, and of those marked as explored."""
    agent = build_agent(relive.DQN(hidden=(1,), **dict(warmup_steps=0) | settings), Spaces(box(), spaces.Discrete(3)))
    explorer, masks = agent.explorer(1, seed=0), None if legal is None else np.array([legal], bool)
    best = np.where(True if legal is None else legal, values, -np.inf).argmax()
    outputs = {"values": np.float32([values]), "action": np.array([best])}
    with np.errstate(all="raise"):
        _, actions, explored = np.array(
            [explorer.choose([0], Counters(), lambda: outputs, masks)[0] for _ in range(DRAWS)]
        ).T
    assert np.array_equal(explored, (actions != best) | bool(settings.get("warmup_steps")))
    return np.bincount(actions, minlength=3) / DRAWS


@pytest.mark.parametrize(
    ("values", "temperature", "legal", "wanted"),
    [
        (2 * np.log([1, 2, 5]), 2, None, [1 / 8, 2 / 8, 5 / 8]),
        (1e4 + np.log([1, 2, 5]), 1, None, [1 / 8, 2 / 8, 5 / 8]),
        ([1e4, 1e4, 9999], 1e-30, None, [0.5, 0.5, 0]),
        ([-3e38, 3e38, 0], 1, None, [0, 1, 0]),
        ([0, 1e4, np.log(3)], 1, [1, 0, 1], [0.25, 0, 0.75]),
    ],
)
def test_chances_follow_the_softmax_without_overflow(values, temperature, legal, wanted):
    found = frequencies(values, legal, exploration="boltzmann", temperature_start=temperature)
    assert found == pytest.approx(wanted, abs=0.03)
    assert np.array_equal(found > 0, np.array(wanted) > 0)


@pytest.mark.parametrize("settings", [dict(exploration="boltzmann"), dict(hold_max_steps=1)], ids=str)
def test_the_warm_up_is_uniform_over_the_legal_actions(settings):
    found = frequencies([9, 0, 0], [1, 0, 1], warmup_steps=1, **settings)
    assert (found, found[1]) == (pytest.approx([0.5, 0, 0.5], abs=0.03), 0)


def test_a_held_action_is_dropped_once_it_is_illegal():
    agent = build_agent(relive.DQN(hidden=(1,), warmup_steps=1, hold_exponent=0), Spaces(box(), spaces.Discrete(3)))
    explorer, rng = agent.explorer(1, seed=0), np.random.default_rng(0)
    for masks in rng.permuted(np.tile([True, True, False], (300, 1, 1)), axis=2):
        assert masks[0, explorer.choose([0], Counters(), dict, masks)[0][1]]


def test_the_temperature_falls_exponentially_in_the_unit_of_the_rewards():
    class Rich(Constant):
        def reward(self):
            return 50.0

    falling = dict(temperature_start=1, temperature_end=0.01, temperature_decay_steps=40)
    run = Run(Rich, exploration="boltzmann", warmup_steps=0, log_every_steps=20, **falling)
    assert list(run.metric("progress", "temperature").values()) == pytest.approx([5, 0.5, 0.5])
