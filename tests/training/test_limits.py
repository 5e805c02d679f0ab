"""Constrained training, on tasks whose best policy within the limit can be worked out on paper."""

import json
import statistics
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import command
from run_tools import Drift, differences, train, train_until
from small_runs import Run, refusal
from toy_envs import Counter

import relive
from relive.core.types import COSTS, FIRST
from relive.training import forks, loop
from relive.training.limits import multipliers

SMALL = dict(hidden=(32,), batch_size=64, warmup_steps=200, learning_rate=0.01, gamma=0.0, updates_per_step=0.25)
SMALL |= dict(tensorboard=False, progress=False, threads=1, steps=5000, n_step=1)


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(multipliers, "_FEWEST_STEPS_BETWEEN", 150)
    monkeypatch.setattr(forks, "UPDATES", 200)


class Offers(gym.Env):
    """Ten offers, each worth from 0 to 1. Taking k of them on average earns at best k - k² / 20."""

    observation_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, unit=1.0, continuous=False):
        self.unit = unit
        self.action_space = gym.spaces.Box(0, 1, (1,)) if continuous else gym.spaces.Discrete(2)

    def observe(self):
        self.worth = self.np_random.random()
        return np.float32([self.worth])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        share, self.time = float(np.sum(action)), self.time + 1
        reward, info = share * self.worth, {"taken": self.unit * share**2, "left": 1 - share}
        return self.observe(), reward, False, self.time == 10, info


class Silent(Drift):
    def step(self, action):
        return *super().step(action)[:4], {}


def scored(result):
    played = relive.evaluate(result, episodes=1000, info_sum=["taken", "left"])
    return played.mean_return, statistics.fmean(played.info["taken"])


@pytest.mark.parametrize("unit", [1, 1000])
def test_the_best_choices_within_a_limit_are_found_in_any_units(unit):
    result = relive.train(Offers, env_kwargs={"unit": unit}, limits={"taken": 3 * unit}, **SMALL)
    mean_return, taken = scored(result)
    assert taken / unit <= 3.3 and mean_return >= 0.88 * 2.55 and result.limits[0].is_met
    assert relive.report(result).groups[0]["validation"]["info_taken"]["iqm"] == result.limits[0].mean
    assert relive.report(result).warnings == []  # though random play earns about as much, and the return fell
    assert result.choices["penalty_taken"] * unit == pytest.approx(0.7, abs=0.25)  # the worth of the last one taken


def test_so_is_the_best_continuous_action():
    """With a squared cost, the share is in proportion to the worth, and earns sqrt(limit * 10 / 3)."""
    result = relive.train(Offers, env_kwargs={"continuous": True}, limits={"taken": 1.2}, **SMALL)
    mean_return, taken = scored(result)
    assert taken <= 1.32 and mean_return >= 0.88 * 2


def test_a_lower_bound_holds_too():
    mean_return, taken = scored(relive.train(Offers, limits={"left": {"at_least": 7}}, **SMALL))
    assert taken <= 3.3 and mean_return >= 0.88 * 2.55


def test_a_limit_that_does_not_bind_costs_nothing():
    assert scored(relive.train(Offers, limits={"taken": 11}, **SMALL))[0] > 0.95 * 5


def test_a_limit_that_cannot_be_kept_is_said_to_be_broken():
    flags = [
        f"--set={name}={value}" for name, value in (SMALL | dict(steps=1200, hidden=16)).items() if name != "progress"
    ]
    done = command("train", f"{__file__}:Offers", "--limit", "taken=-1", "--out", "run", *flags)
    assert "The limit on taken, at most -1, is not met" in done.out and "No policy was found" in done.err
    assert json.loads(Path("run/score.json").read_text())["limits"][0]["is_met"] is False
    assert "No policy was found that keeps the limits" in Path("run/report.html").read_text(encoding="utf-8")
    assert scored("run")[1] < 0.5  # the nearest


def test_stop_at_waits_for_a_policy_within_the_limit():
    given = SMALL | dict(steps=1000, stop_at=4, validation_every_steps=200)
    assert relive.train(Offers, **given).stopped == "stop_at"
    assert relive.train(Offers, limits={"taken": 3}, **given).stopped == "steps"


@pytest.mark.parametrize(
    ("figure", "costs"), [("count", [1, 2, 3, 4, 5]), ("count_max", [1] * 5), ("count_min", [1, 0, 0, 0, 0])]
)
def test_a_steps_cost_is_what_it_adds_to_the_figure(figure, costs):
    run = Run(Counter, limits={figure: 99}, info_max=["count"], info_min=["count"], validation=True, steps=25, envs=2)
    rows = run.buffer.read(0, run.buffer.end)
    is_step = rows["flags"] & FIRST == 0
    steps = rows["observation/observation"][is_step, 2].astype(int)
    assert rows[f"extras/{COSTS}"][is_step, 0].tolist() == [costs[step - 1] for step in steps]


def test_a_batch_has_the_discounted_penalty_of_each_step():
    given = dict(limits={"count": 99}, validation=True, n_step=3, gamma=0.5, cut_n_step=False, batch_size=64)
    loop = Run(Counter, **given).training._loop
    loop._multipliers.weights[:] = 0.25
    batch = loop.learner.sampler.sample()
    # Step n pays n and costs n, so three quarters of its pay are left.
    starts = batch.observation["observation"][:, 2].astype(int)
    wanted = [sum(0.75 * 0.5**k * (start + k + 1) for k in range(min(3, 5 - start))) for start in starts]
    assert batch.reward == pytest.approx(wanted)


@pytest.mark.parametrize("settings", [{}, dict(agent="sac", envs=2, memory="traces"), dict(actors=1)], ids=str)
def test_it_resumes_exactly(settings):
    given = dict(env=Offers, limits={"taken": 3, "left": 9}, steps=700, validation_every_steps=200) | settings
    train("whole", **given)
    for stop in (300, 500, 10**9):
        train_until(stop, "parts", **given)
    assert differences("whole", "parts") == [] == differences("whole", "parts", ["score.json"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (dict(limits={"cost": "low"}), "must be a number"),
        (dict(limits={"cost": {"at_least": 3, "at_most": 2}}), "allow nothing"),
        (dict(limits={"cost": 2}, validation=False), "limits cannot apply: it needs validation"),
        (dict(limits={"cost": 2}, dyna=True), "imagined steps"),
        (dict(limits={"cost": 2}, agent="ppo", warmup_steps=..., replay_capacity=...), "not DQN or an off-policy"),
        (dict(limits={"cots": 2}), "Did you mean cost?"),
        (dict(limits={"cost_max": 2}), 'add info_max=["cost"]'),
        (dict(limits={"cost": 2}, env_kwargs={"shape": (3,)}, validation_env=Silent), "never held it"),
    ],
)
def test_what_cannot_work_is_refused(settings, words):
    assert words in refusal(Drift, **dict(validation=True) | settings)


def test_a_run_that_is_cut_short_still_says_how_its_limit_stands(monkeypatch):
    monkeypatch.setattr(forks, "UPDATES", 10**8)  # so that calibration runs out of time
    monkeypatch.setattr(loop, "SCORING_SECONDS", (6, 6))
    steps = []  # the clock jumps past the deadline once it has learned something
    monkeypatch.setattr(loop, "perf_counter", lambda: time.perf_counter() + 10**4 * (max(steps, default=0) > 1500))
    given = dict(max_minutes=100, log_every_steps=500, on_event=lambda event: steps.append(event.step))
    result = relive.train(Offers, limits={"taken": -1}, **SMALL | given)
    assert result.stopped == "max_minutes" and not result.limits[0].is_met
    (result.run / "score.json").unlink()
    assert [one["kind"] for one in relive.report(result).warnings][:1] == ["unchecked_limit"]
