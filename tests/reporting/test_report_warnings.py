"""Each warning has a real run that triggers it, and healthy runs trigger none."""

import dataclasses
import time
from html import unescape
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import quick_train, read_rows

import relive
from relive.core.run_dir import RunFolder
from relive.reporting.csv_logs import Columns
from relive.reporting.diagnosis import diagnose
from relive.reporting.load_runs import RunLogs, read_record


class Lever(gym.Env):
    """Action 1 pays `pay` until the lever breaks. Every step also pays `wage`."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, pay=1.0, wage=0.0, length=10, breaks_at=np.inf, delay=0.0):
        self.pay, self.wage, self.length, self.breaks_at, self.delay = pay, wage, length, breaks_at, delay
        self.age = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.delay:
            time.sleep(self.delay)
        self.time, self.age = self.time + 1, self.age + 1
        reward = self.wage + self.pay * action * (self.age < self.breaks_at)
        return np.float32([self.time / self.length]), reward, self.time == self.length, False, {"pulls": action}


def warnings_of(env, **settings):
    """The kinds of warning, having checked that training told of each and that its page shows each."""
    events = []
    settings = {"executor": "eager", "updates_per_step": 0.25} | settings
    settings |= {"baseline": []} if settings.get("validation", True) else {}
    quick_train(env, "run", on_event=events.append, **settings)
    findings = diagnose(read_record(RunFolder("run")))
    told = [event.message for event in events if event.message.startswith("Warning")]
    assert told == [f"Warning: {finding}" for finding in findings]
    page = unescape(Path("run/report.html").read_text(encoding="utf-8"))
    assert all(finding.evidence in page and finding.remedy in page for finding in findings)
    assert ("No warnings" in page) == (not findings)
    return [finding.kind for finding in findings]


def test_values_beyond_any_return():
    settings = dict(learning_rate=10, tau=1, layer_norm=False, activation="leaky_relu", hidden=(32, 32, 32))
    assert warnings_of("CartPole-v1", **settings) == ["impossible_values"]
    assert max(abs(row.get("value", 0)) for row in read_rows("run/progress.csv")) > 1 / (1 - 0.99)


def test_no_reward():
    assert warnings_of(Lever, env_kwargs=dict(pay=0)) == ["no_reward"]


def test_a_cost_for_each_step_and_no_goal():
    settings = dict(steps=30_000, envs=20, updates_per_step=0.001, log_every_steps=10_000, validation=False)
    assert warnings_of(Lever, env_kwargs=dict(pay=0, wage=-1, length=200), **settings) == ["same_return"]


class Shift(Lever):
    """Each step costs 1. Action 0 ends the episode, as if the worker went home."""

    def step(self, action):
        observation, _, is_over, _, info = super().step(action)
        return observation, -1.0, action == 0, is_over, info


def test_a_policy_that_ends_each_episode_at_once():
    assert warnings_of(Shift, steps=600, gamma=0.9, learning_rate=0.01) == ["quitting"]
    assert "add a constant to every reward" in diagnose(read_record(RunFolder("run")))[0].remedy


def test_the_remedy_for_ending_at_once_works():
    def paid():
        return gym.wrappers.TransformReward(Shift(), lambda reward: reward + 2)

    assert warnings_of(paid, steps=600, gamma=0.9, learning_rate=0.01) == []
    assert relive.evaluate("run", Shift, episodes=1).mean_return == -10


def test_a_collapse():
    assert warnings_of(Lever, env_kwargs=dict(breaks_at=900), steps=1200, gamma=0.5, learning_rate=0.01) == ["collapse"]


def test_a_slow_environment():
    settings = dict(steps=120, warmup_steps=10, log_every_steps=20, updates_per_step=0.05, validation_episodes=2)
    assert warnings_of(Lever, env_kwargs=dict(delay=0.05), **settings) == ["slow_environment"]


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", dict(steps=1500)),
        ("CartPole-v1", dict(steps=50)),
        ("CartPole-v1", dict(gamma=1)),
        ("CartPole-v1", dict(gamma=0)),
        ("Acrobot-v1", dict(validation_episodes=1)),
        ("MountainCar-v0", dict(validation_episodes=1)),
        (Lever, dict(env_kwargs=dict(pay=0.001), gamma=0.5, learning_rate=0.01)),
        (Lever, dict(env_kwargs=dict(pay=0.001), gamma=0.5, normalize_rewards=False)),
        (Lever, dict(env_kwargs=dict(pay=1000, wage=-2000), gamma=0.5, learning_rate=0.01)),
    ],
)
def test_a_healthy_run_has_no_warning(env, settings):
    assert warnings_of(env, **settings) == []


def test_an_info_key_is_reported_as_return_is():
    quick_train(Lever, "run", info_sum=["pulls"], env_kwargs=dict(pay=3), executor="eager")
    record = read_record(RunFolder("run"))
    pulls = np.mean([row["return"] / 3 for row in read_rows("run/episodes.csv")])
    assert record.final("info_pulls") == pytest.approx(pulls)
    assert record.validated("info_pulls") == pytest.approx(record.validated("return") / 3)
    assert "<h2>pulls</h2>" in Path("run/report.html").read_text(encoding="utf-8")


def columns(**values):
    arrays = dict(zip(values, np.broadcast_arrays(*values.values()), strict=True))
    return Columns({name: array.astype(float) for name, array in arrays.items()})


EMPTY = RunLogs("run", RunFolder("run"), {}, Columns(), Columns(), Columns())


@pytest.mark.parametrize(
    ("rewards", "settings", "possible", "impossible"),
    [
        ((1, 1), dict(gamma=0.9), [1, 10, 12], [-20, 25]),
        ((-1, -1), dict(gamma=0.9), [-10, -1, 0], [-25, 15]),
        ((0, 0.001), dict(gamma=0.9), [0.01], [0.025]),
        ((0, 1000), dict(gamma=0.9), [10_000], [25_000]),
        ((0, 1000), dict(gamma=0.9, reward_clip=1), [10], [25]),
        ((1, 1), dict(gamma=1), [200, 400], [1000]),
    ],
)
def test_the_bound_on_values(rewards, settings, possible, impossible):
    for value in possible + impossible:
        progress = columns(step=[1, 2, 3], value=[1e6, value, value], reward_min=rewards[0], reward_max=rewards[1])
        record = dataclasses.replace(
            EMPTY,
            settings=settings | {"normalize_rewards": True},
            progress=progress,
            episodes=columns(step=[1], length=200),
        )
        assert [finding.kind for finding in diagnose(record)] == ["impossible_values"] * (value in impossible), value


@pytest.mark.parametrize(("values", "count"), [([5, 5000, 9, 9], 1), ([5, 30, 9, 9], 0), ([900, 1000, 9, 9], 0)])
def test_a_blow_up_that_passed_still_counts_but_a_wild_start_does_not(values, count):
    progress = columns(step=[1, 2, 3, 4], value=values, reward_min=0, reward_max=1)
    assert len(diagnose(dataclasses.replace(EMPTY, settings={"gamma": 0.9}, progress=progress))) == count


@pytest.mark.parametrize(
    ("first", "last", "bonus", "warns"),
    [(50, 1, 0, True), (22, 9, 0, True), (900, 13, 0, False), (200, 90, 0, False), (9, 2, 5, False), (1, 1, 0, False)],
    ids=["quits", "lets a pole fall", "finds a far goal", "gets quicker", "is paid at the end", "a bandit"],
)
def test_short_episodes_are_no_warning_where_they_look_like_success(first, last, bonus, warns):
    lengths = np.repeat([first, last], 50)
    episodes = columns(step=lengths.cumsum(), length=lengths, **{"return": bonus - lengths})
    record = dataclasses.replace(EMPTY, episodes=episodes, progress=columns(step=[1], reward_min=-1, reward_max=bonus))
    assert [finding.kind for finding in diagnose(record)] == ["quitting"] * warns


@pytest.mark.parametrize("count", [20, 100, 3000])
def test_noise_and_dips_are_no_collapse(count):
    def warns(returns):
        episodes = columns(step=np.arange(1, count + 1), **{"return": returns})
        return bool(diagnose(dataclasses.replace(EMPTY, episodes=episodes)))

    def shape(*levels):
        return np.interp(np.linspace(0, 1, count), np.linspace(0, 1, len(levels)), levels)

    random = np.random.default_rng(0)
    for _ in range(100):
        noise = random.normal(size=count)
        assert not warns(noise)
        assert not warns(random.random(count) < 0.05)
        assert not warns(-100.0 * (random.random(count) < 0.1))
        assert not warns(noise + shape(0, 30, 30, 2, 30, 30))
        assert not warns(noise + shape(0, 30, 30, 24))
        assert warns(0.1 * noise + shape(-500, -500, -100, -100, -100, -500, -500)) or count == 20


def test_soft_values_may_lie_above_any_return():
    """At this temperature they are worth about 10 ln 2 a step, and the rewards at most 1."""
    settings = dict(munchausen=True, munchausen_alpha=0, munchausen_temperature=10, normalize_rewards=False)
    settings |= dict(n_step=1, gamma=0.5, tau=0.5, learning_rate=0.03, updates_per_step=1)
    assert warnings_of(Lever, **settings) == []
    assert read_rows("run/progress.csv")[-1]["value"] > 2 * (1 + 0.5) + 3


def test_a_head_that_starts_in_the_middle_of_a_wide_range_has_not_diverged():
    assert warnings_of(Lever, head="categorical", value_min=0, value_max=500, gamma=0.5) == []
    assert read_rows("run/progress.csv")[-1]["value"] > 100


@pytest.mark.parametrize(
    "wage, ends, kinds",
    [
        (1, dict(value_min=0, value_max=1), ["narrow_range"]),
        (-2, dict(value_min=-1), ["narrow_range"]),
        (1, dict(value_min=0), []),
        (0, dict(value_min=0, value_max=10), []),
    ],
)
def test_values_that_a_stated_range_holds_back(wage, ends, kinds):
    settings = dict(head="categorical", atoms=11, gamma=0.9, learning_rate=0.03, updates_per_step=0.5, steps=500)
    assert warnings_of(Lever, env_kwargs=dict(wage=wage), **settings | ends) == kinds


@pytest.mark.parametrize(
    "settings, named", [(dict(noisy=True), "noise_sigma"), (dict(exploration="boltzmann"), "temperature_decay_steps")]
)
def test_advice_on_exploring_names_a_setting_that_the_run_can_take(settings, named):
    assert warnings_of(Lever, env_kwargs=dict(pay=0), steps=120, **settings) == ["no_reward"]
    remedy = diagnose(read_record(RunFolder("run")))[0].remedy
    assert named in remedy and "epsilon_decay_steps" not in remedy


def test_the_extensions_together_with_clipped_rewards_give_no_warning():
    settings = dict(agent="rainbow", munchausen=True, reward_clip=1, gamma=0.9, learning_rate=0.01)
    assert warnings_of(Lever, env_kwargs=dict(pay=50), **settings) == []
