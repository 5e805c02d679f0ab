"""Algorithms from outside the package. test_conformance.py holds that they are traced, resume and export."""

import tomllib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import command, quick_flags, read_rows
from own_algorithms import PlainDDPG
from run_tools import Drift, train
from torch import nn

import relive

MAXMIN = f"{Path(__file__).parents[2]}/examples/maxmin.py:Maxmin"


class Fork(gym.Env):
    """From 0, action 0 ends with 30, and action 1 leads to state 1. There, the actions end with 20 and 100."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        reward, is_over = [[30, 0], [20, 100]][self.state][action], bool(self.state or not action)
        self.state = 1
        return 1, float(reward), is_over, False, {}


class Aim(gym.Env):
    """One step, whose best action is 1 plus the observation."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Box(-1, 3, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.seen, {}

    def step(self, action):
        return self.seen, -(float(action[0] - 1 - self.seen[0]) ** 2), True, False, {}


def test_the_example_learns_the_true_values():
    policy = train("run", Fork, MAXMIN, steps=2000, gamma=0.9, batch_size=32, learning_rate=0.01).policy
    np.testing.assert_allclose([policy.values(0), policy.values(1)], [[30, 90], [20, 100]], atol=3)


def test_each_network_learns_from_its_own_loss_and_other_entries_are_logged():
    settings = dict(steps=2500, hidden=(32, 32), batch_size=32, learning_rate=0.003, validation=False)
    policy = train("run", Aim, PlainDDPG(), **settings).policy
    np.testing.assert_allclose([policy.act([seen])[0] for seen in (-0.6, 0, 0.6)], [0.4, 1, 1.6], atol=0.25)
    last = read_rows("run/progress.csv")[-1]
    assert {"loss", "actor_loss", "own_error"} <= last.keys()
    assert "value" not in last


def test_its_settings_are_checked_and_kept_and_it_resumes_by_name():
    words = ["train", "CartPole-v1", "--agent", MAXMIN, *quick_flags(), "--out", "run"]
    assert "members must be at least 1" in command(*words, "--set", "members=0").err
    assert "Did you mean members" in command(*words, "--set", "member=3").err
    assert command(*words, "--set", "members=3").status == 0
    assert tomllib.loads(Path("run/config.toml").read_text())["members"] == 3
    assert command("resume", "run", "--steps", 450, "--json").json["steps"] == 450


def squared(online, batch):
    return online.q(batch.observation)[:, 0].square()


SOUND = dict(
    networks=lambda self, features, actions: {"q": self.dense(features, actions)},
    losses=lambda self, online, target, batch: {"q": squared(online, batch)},
    act=lambda self, online, observation: online.q(observation),
)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        (dict(act=None), "Mine has no method act"),
        (dict(continuous=True), "Mine takes continuous actions"),
        (dict(networks=lambda *_: nn.Linear(3, 3)), "must return modules by name"),
        (dict(losses=lambda self, online, target, batch: squared(online, batch)), 'one for "q"'),
        (dict(losses=lambda self, online, target, batch: {"q": squared(online, batch).mean()}), r"shape \[8\]"),
        (dict(losses=lambda self, online, target, batch: {"q": squared(target, batch)}), "from online.q"),
        (dict(losses=lambda self, online, target, batch: {"q": batch.reward}), "from online.q"),
        (dict(act=lambda self, online, observation: online.q(observation).argmax(1)), "Mine.act has shape"),
    ],
)
def test_a_mistake_is_explained_before_a_folder_is_made(changes, said):
    members = {name: member for name, member in (SOUND | changes).items() if member}
    with pytest.raises(relive.ReliveError, match=said):
        train("run", Drift, type(relive.Algorithm)("Mine", (relive.Algorithm,), members))
    assert not Path("run").exists()


def test_a_new_default_for_one_of_relives_settings_applies_and_keeps_its_limits():
    class Mine(PlainDDPG):
        n_step = 1
        tau: float = 0.5
        gamma: float = relive.setting(0.9, "Shorter.")

    assert (Mine().n_step, Mine().tau, Mine().gamma, PlainDDPG().n_step) == (1, 0.5, 0.9, 4)
    for name, value in dict(n_step=0, tau=2, gamma=5).items():
        with pytest.raises(relive.ReliveError, match=f"{name} must be at"):
            Mine(**{name: value})
    with pytest.raises(relive.ReliveError, match="gamma must be at most 1"):
        type(Mine)("Wrong", (Mine,), {"gamma": 9})


def test_a_setting_that_is_declared_again_has_its_own_help_and_any_tighter_limit():
    class Mine(PlainDDPG):
        gamma: float = relive.setting(0.8, "Short.", at_most=0.9)

    assert Mine.describe()["gamma"].help == "Short."
    for value, bound in ((0.95, "at most 0.9"), (-1, "at least 0")):
        with pytest.raises(relive.ReliveError, match=bound):
            Mine(gamma=value)
    with pytest.raises(relive.ReliveError, match="at_most=1 can only be tightened"):
        type(Mine)("Loose", (PlainDDPG,), {"gamma": relive.setting(0.9, "Long.", at_most=2)})
