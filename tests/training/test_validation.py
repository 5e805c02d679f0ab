"""Validation: what it costs, which policy it keeps, and when it ends a run."""

import itertools
import json
import os
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import read_rows
from run_tools import Drift, train
from small_runs import Run, small
from toy_envs import Constant, Counter, Maker, Tabular

import relive
from relive.builder.config import read_config

IDLE = dict(updates_per_step=0.01, warmup_steps=0, executor="auto")  # for long runs that need not learn


class Scripted(Constant):
    """One-step episodes that pay these returns in turn, and then `rest`."""

    def __init__(self, returns, rest=0):
        super().__init__(length=1)
        self.returns = itertools.chain(returns, itertools.repeat(rest))

    def reward(self):
        return next(self.returns)


class Costly(Constant):
    def reward(self):
        return -1.0


def validated(validation_env, **settings):
    defaults = dict(validation=True, validation_every_steps=20, validation_episodes=1, warmup_steps=0, baseline=[])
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
    # After the four validations come the closing rematch, the earlier policy first, and the winner's score.
    run = validated(Scripted([1, 5, 2, 3, 4, 1, 7]), steps=80, keep_validation_weights=True)
    assert run.metric("validation", "validation_return") == {20: 1, 40: 5, 60: 2, 80: 3}
    assert run.result.validation_return == 7
    best, kept, last = (relive.load(run.result.run, which) for which in ("best", 40, "last"))
    assert (best.step, run.result.policy.step, last.step) == (40, 40, 80)
    values = [policy.values(np.ones(3)).tolist() for policy in (best, kept, last)]
    assert values[0] == values[1] != values[2]
    assert "from step 40, scored 7 on 1 fresh episode." in run.events[-1].message


def test_a_near_miss_puts_validation_off_by_only_a_quarter_of_the_steps_so_far():
    # The confirmation's 100 long episodes fall just short. At 15%, paying for them in full would take 66,000 steps.
    env = Scripted(itertools.chain([0.06] * 500, itertools.cycle([0.07] * 100 + [0.03] * 100)))
    env.length = 100
    run = validated(env, **IDLE, steps=9000, stop_at=5, validation_every_steps=..., validation_episodes=5)
    assert len(env.actions) > 10_000
    assert sorted(run.metric("validation", "validation_episodes"))[1] == 4000  # its own 500 steps, and 38 more


def test_a_lucky_best_gives_way_to_the_last_policy():
    result = validated(Scripted([1, 50, 3, 2, 3, 4])).result
    assert (result.policy.step, result.validation_return) == (60, 4)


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
    assert len(set(env.seeds[1:])) == len(env.seeds[1:]) >= 1 + 30 + 1  # its panel, confirmation and score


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
    assert [(end.stopped, end.steps) for end in ends] == [("stop_at", 1000), ("steps", 1500)]


def test_validation_stays_within_its_share_of_the_steps():
    maker = Maker(Constant, length=100)  # five episodes cost 500 steps, and 1,000 training steps earn 150
    run = Run(maker, steps=8000, validation=True, **IDLE)
    assert list(run.metric("validation", "validation_episodes").items()) == [(1000, 5), (4000, 5), (7000, 5), (8000, 5)]
    # The closing rematch and the score are on top, as is the baseline, once on the panel and once beside the score.
    assert len(maker.made[1].actions) == 4 * 500 + 2 * 500 + 1000 + (500 + 1000)


def test_short_episodes_are_played_in_numbers():
    run = Run(lambda: Tabular([[[(1, None, 1)]]]), steps=1200, validation=True, **IDLE)
    assert run.metric("validation", "validation_episodes")[1000] == 160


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


@pytest.mark.parametrize("settings", [{}, {"envs": 2}, {"steps": 1000}, {"validation_env_kwargs": {"name": 1}}])
def test_a_long_episode_with_no_time_limit_is_played_to_its_end(settings):
    settings = dict(steps=3000, stop_at=-1200, validation=True, validation_episodes=1, **IDLE) | settings
    run = Run(Maker(Costly, length=1500), **settings)
    assert (run.result.stopped, run.result.validation_return) == ("steps", -1500)
    assert set(run.metric("validation", "validation_return").values()) == {-1500}


@pytest.mark.parametrize("length", [None, 300])
def test_a_cut_score_never_reaches_stop_at(length):
    run = Run(Maker(Costly, length=length), steps=1200, stop_at=-200, validation=True, validation_max_steps=100, **IDLE)
    assert (run.result.stopped, run.result.validation_return) == ("steps", -100)
    assert "cannot reach stop_at" in run.notices
    assert json.loads((run.result.run / "score.json").read_text())["cut_at"] == 100


def test_where_no_episode_ends_the_curve_is_played_at_the_end():
    env = Constant(None)
    run = Run(env, steps=100, validation=True, validation_every_steps=20, validation_max_steps=10)
    assert list(run.metric("validation", "validation_return")) == [40, 60, 80, 100]
    assert [transition.end for transition in run.transitions()] == [""] * 100


def test_every_candidate_plays_the_same_episodes_and_the_score_others():
    maker = Maker(Constant)
    Run(maker, steps=60, validation=True, validation_every_steps=20, validation_episodes=3, warmup_steps=0)
    seeds = maker.made[1].seeds
    assert seeds[:9] == seeds[:3] * 3
    assert len({*seeds[:3], *seeds[-3:], *maker.made[0].seeds}) == 6 + 12


def test_a_stopped_run_has_a_fresh_score_which_a_resume_takes_away():
    settings = small(steps=200, validation=True, validation_every_steps=20, validation_episodes=2, warmup_steps=0)
    training = relive.Training(
        Constant, validation_env=Scripted([9, 9, 5, 5, 2, 2, 3, 3, 1, 3]), baseline=[], **settings
    )
    for event in training:
        if event.kind == "episode" and event.step == 30:
            break
    result, path = training.result, training.run / "score.json"
    assert (result.policy.step, result.validation_return, result.validation_error) == (30, 2, 1)
    assert relive.load(training.run).step == 30
    expected = {"step": 30, "policy_step": 30, "return": 2, "standard_error": 1, "episodes": 2, "cut_at": None}
    assert json.loads(path.read_text()) == {"format": 4, "info": {}, "baselines": [], "limits": []} | expected
    assert not any(path.exists() for event in training if event.kind == "episode" and 30 < event.step < 200)


def test_a_warm_start_is_kept_if_training_only_makes_it_worse():
    first = Run(Constant).result
    # The last weights' panel, then the first weights', their rematch, and the winner's score.
    run = validated(Scripted([1, 5, 5, 1, 5]), steps=20, warm_start=first.run)
    assert (run.result.policy.step, run.result.validation_return) == (0, 5)
    assert run.result.policy.values(np.ones(3)).tolist() == first.policy.values(np.ones(3)).tolist()


class Hundredfold(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, 100 * reward, *rest


class Halved(gym.ObservationWrapper):
    def observation(self, observation):
        return observation / 2


@pytest.mark.parametrize(
    ("env", "settings", "reason"),
    [
        ("CartPole-v1", {"wrappers": [Hundredfold]}, "Hundredfold may change its rewards"),
        (lambda: Hundredfold(gym.make("CartPole-v1")), {}, "Hundredfold may change its rewards"),
        ("MountainCar-v0", {"env_kwargs": {"max_episode_steps": 100}}, "time limit is 100, not 200"),
        ("MountainCar-v0", {"wrappers": [{"name": "TimeLimit", "max_episode_steps": 100}]}, "time limit is 100"),
        (lambda: gym.make("MountainCar-v0").unwrapped, {}, "time limit is none"),
        ("CartPole-v1", {"validation_env_kwargs": {"sutton_barto_reward": True}}, "argument sutton_barto_reward"),
        (lambda: gym.make_vec("CartPole-v1", 2, "sync", wrappers=[Hundredfold]), {}, "argument wrappers"),
        (lambda: gym.make_vec("MountainCar-v0", 2, "sync", max_episode_steps=100), {}, "time limit is 100"),
        (lambda: gym.make_vec("CartPole-v1", 2, "sync"), {}, ""),
        ("CartPole-v1", {"wrappers": [Halved, "RecordEpisodeStatistics"]}, ""),
        ("MountainCar-v0", {"env_kwargs": {"max_episode_steps": 200, "render_mode": "rgb_array"}}, ""),
    ],
)
def test_the_registered_threshold_holds_only_for_the_registered_task(env, settings, reason):
    training = relive.Training(env, **small(steps=..., validation=True, **settings))
    notices = " ".join(event.message for event in itertools.islice(training, 3) if event.kind == "notice")
    assert isinstance(read_config(training.run / "config.toml")["stop_at"], float) == (not reason)
    assert reason in notices


class NotesItsProcess(Drift):
    """Only validation's instances are given a folder."""

    def __init__(self, folder=None):
        super().__init__()
        self.folder = folder

    def step(self, action):
        if self.folder:
            Path(self.folder, str(os.getpid())).touch()
        return super().step(action)


def test_with_actors_several_processes_share_the_validation(tmp_path):
    (folder := tmp_path / "processes").mkdir()
    env, kwargs = f"{__file__}:NotesItsProcess", {"folder": str(folder)}
    train("run", env, steps=100, actors=2, validation_episodes=4, validation_env_kwargs=kwargs)
    assert len({path.name for path in folder.iterdir()} - {str(os.getpid())}) == 2
