"""Validation: what it costs, which policy it keeps, and when it ends a run."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from helpers import read_rows
from small_runs import Run
from toy_envs import Constant, Counter, Maker, Tabular

import relive

IDLE = dict(updates_per_step=0.01, warmup_steps=0, executor="auto")  # for long runs that need not learn


class Scripted(Constant):
    """One-step episodes that pay these returns in turn, and then `rest`."""

    def __init__(self, returns, rest=0):
        super().__init__(length=1)
        self.returns = itertools.chain(returns, itertools.repeat(rest))

    def reward(self):
        return next(self.returns)


def validated(validation_env, **settings):
    defaults = dict(validation=True, validation_every_steps=20, validation_episodes=1, warmup_steps=0)
    return Run(Constant, validation_env=validation_env, **defaults | settings)


def test_validation_changes_nothing_in_training():
    on = dict(validation=True, validation_every_steps=40, validation_epsilon=0.3, stop_at=400)
    runs = [Run("CartPole-v1", steps=200, envs=2, executor="auto", **settings) for settings in (on, {})]
    assert len(runs[0].of_kind("validation")) == 5
    assert runs[0].transitions() == runs[1].transitions()
    assert read_rows(runs[0].result.run / "episodes.csv") == read_rows(runs[1].result.run / "episodes.csv")
    first, second = (relive.load(run.result.run, "last").values(np.ones(4)).tolist() for run in runs)
    assert first == second


def test_the_best_validated_policy_is_the_one_saved():
    run = validated(Scripted([1, 5, 2, 3, 4]), steps=80, keep_validation_weights=True)
    assert run.metric("validation", "validation_return") == {20: 1, 40: 5, 60: 2, 80: 3}
    assert run.result.validation_return == 4  # its score in the closing rematch, which no selection flatters
    best, kept, last = (relive.load(run.result.run, which) for which in ("best", 40, "last"))
    assert (best.step, run.result.policy.step, last.step) == (40, 40, 80)
    values = [policy.values(np.ones(3)).tolist() for policy in (best, kept, last)]
    assert values[0] == values[1] != values[2]


def test_a_near_miss_puts_validation_off_by_only_a_quarter_of_the_steps_so_far():
    # The confirmation's 100 long episodes fall just short. At 15%, paying for them in full would take 66,000 steps.
    env = Scripted(itertools.chain([0.06] * 500, itertools.cycle([0.07] * 100 + [0.03] * 100)))
    env.length = 100
    run = validated(env, **IDLE, steps=9000, stop_at=5, validation_every_steps=..., validation_episodes=5)
    assert run.metric("validation", "validation_episodes")[1000] == 100
    assert sorted(run.metric("validation", "validation_episodes"))[1] == 4000  # its own 500 steps, and 38 more


def test_a_lucky_best_gives_way_to_the_last_policy():
    result = validated(Scripted([1, 50, 3, 2])).result
    assert (result.policy.step, result.validation_return) == (60, 3)


@pytest.mark.parametrize(("epsilon", "share"), [(0, 0), (0.5, 0.25)])
def test_validation_has_its_own_epsilon(epsilon, share):
    env = Constant(1000)
    run = validated(env, steps=20, validation_epsilon=epsilon)
    assert np.mean(env.actions != run.result.policy.act(np.ones(3))) == pytest.approx(share, abs=epsilon / 10)


def test_one_lucky_validation_solves_nothing():
    run = validated(Scripted([100]), stop_at=10)
    assert (run.result.stopped, run.result.steps, run.result.validation_return) == ("steps", 60, 0)
    assert "not confirmed" in run.events[-1].message


def test_one_lucky_episode_in_the_confirmation_solves_nothing():
    assert validated(Scripted([100, 1000]), stop_at=11).result.stopped == "steps"


def test_a_confirmed_return_ends_the_run_with_that_policy():
    env = Scripted([0], rest=10)
    run = validated(env, stop_at=10, steps=1000)
    assert (run.result.stopped, run.result.steps, run.result.policy.step) == ("stop_at", 40, 40)
    assert len(set(env.seeds)) == len(env.seeds) >= 2 + 30


def test_confirmation_plays_more_episodes_than_the_validation_it_confirms():
    # The mean is -1, but a penalty this rare hides from a short look.
    run = validated(Scripted([1] * 50 + ([1] * 49 + [-99]) * 100), stop_at=0.5, validation_episodes=50)
    assert run.result.stopped == "steps"


@pytest.mark.parametrize(
    ("returns", "rest", "end"), [([50], 0, ("steps", 300)), ([], 2, ("stop_at", 100)), ([0] * 120, 2, ("stop_at", 170))]
)
def test_without_validation_the_last_hundred_episodes_decide(returns, rest, end):
    result = Run(Scripted(returns, rest), stop_at=1, steps=300, **IDLE).result
    assert (result.stopped, result.steps) == end


def test_the_registered_threshold_applies_only_to_a_run_with_no_limit(monkeypatch):
    monkeypatch.setitem(gym.registry, "Easy-v0", gym.envs.registration.EnvSpec("Easy-v0", Counter, reward_threshold=15))
    ends = [Run("Easy-v0", steps=steps, validation=True, **IDLE).result for steps in (..., 1500)]
    assert [(end.stopped, end.steps) for end in ends] == [("stop_at", 2000), ("steps", 1500)]


def test_validation_stays_within_its_share_of_the_steps():
    maker = Maker(Constant, length=100)  # five episodes cost 500 steps, and 1,000 training steps earn 150
    run = Run(maker, steps=8000, validation=True, **IDLE)
    assert list(run.metric("validation", "validation_episodes").items()) == [(1000, 5), (4000, 5), (7000, 5), (8000, 5)]
    assert len(maker.made[1].actions) == 2000


def test_short_episodes_are_played_in_numbers():
    run = Run(lambda: Tabular([[[(1, None, 1)]]]), steps=1200, validation=True, **IDLE)
    assert run.metric("validation", "validation_episodes")[1000] == 150


def test_an_interval_that_was_asked_for_is_kept_but_waits_for_the_first_update():
    run = validated(Constant(300), steps=100, warmup_steps=50)
    assert list(run.metric("validation", "validation_length")) == [60, 80, 100]


@pytest.mark.parametrize(("settings", "cap"), [({}, 1000), ({"validation_max_steps": 70}, 70)])
def test_an_endless_validation_episode_is_capped_with_a_notice(settings, cap):
    run = Run(Maker(Constant, length=None), validation=True, **settings)
    assert run.result.validation_return == cap
    assert run.metric("validation", "validation_capped") == {60: 1}
    assert f"cut off at {cap:,} steps" in run.notices


def test_a_long_time_limit_is_played_to_its_end():
    env = gym.wrappers.TimeLimit(Constant(None), 1200)
    run = validated(env, steps=20)
    assert (run.result.validation_return, run.notices) == (1200, "")
