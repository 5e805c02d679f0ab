"""Exploration that differs between actors, or between the environments of one process."""

import collections

import numpy as np
import pytest
from actor_envs import Counter
from run_tools import Drift, differences, train
from small_runs import Run, refusal

import relive
from relive.agents.default_rules import sized
from relive.core.schedules import Counters
from relive.core.types import EXPLORED, FIRST


def probs(count, step=10**6, seed=0, **settings):
    schedules = sized(relive.DQN(**settings), steps=1000, replay_rows=1000).own_epsilons(count, seed)
    return [schedule(Counters(step)) for schedule in schedules]


def test_the_ladder_is_ape_xs():
    assert probs(8, epsilon_ladder=0.4) == pytest.approx([0.4**power for power in range(1, 9)])


def test_schedules_have_their_own_floors_and_lengths_and_go_to_stated_numbers():
    tables = [dict(end=0.2, steps=100, actors=2), dict(start=0.5, end=0, actors=1), dict(end=0.7, steps=10)]
    assert probs(4, 50, epsilon_schedules=tables) == pytest.approx([0.6, 0.6, 0.5 * (1 - 50 / 400), 0.7])


def test_the_rest_are_drawn_by_weight_and_by_the_seed():
    tables = [dict(end=0.1, weight=3), dict(end=0.5)]
    drawn = probs(4000, epsilon_schedules=tables)
    assert collections.Counter(drawn)[0.1] / 4000 == pytest.approx(0.75, abs=0.03)
    assert drawn == probs(4000, epsilon_schedules=tables) != probs(4000, seed=1, epsilon_schedules=tables)


@pytest.mark.parametrize(("env", "unlike"), [(Counter, 0.75), (lambda: Drift(continuous=True), 1)])
def test_each_environment_explores_by_its_own(env, unlike):
    """A random one of four actions is the greedy one a quarter of the time."""
    tables = [dict(start=probability, end=probability, actors=1) for probability in (0, 0.4, 1)]
    run = Run(
        env, envs=3, steps=2400, warmup_steps=0, updates_per_step=0.01, hold_max_steps=1, epsilon_schedules=tables
    )
    flags = run.buffer.flags[: run.buffer.end]
    shares = (flags[flags & FIRST == 0] & EXPLORED > 0).reshape(-1, 3).mean(0)
    np.testing.assert_allclose(shares, unlike * np.array([0, 0.4, 1]), atol=0.06)
    logged = {(event.metrics["env"], event.metrics["epsilon"]) for event in run.of_kind("episode")}
    assert logged == {(0, 0), (1, 0.4), (2, 1)}


def test_a_saved_config_repeats_the_schedules():
    train("first", envs=3, epsilon_schedules="[{end=0.1, weight=2}, {end=0.5, steps=2e2}]", steps=150)
    relive.train(config="first/config.toml", out="second", progress=False)
    assert differences("first", "second") == []


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (dict(epsilon_ladder=0.4), "several actors, or several environments"),
        (dict(epsilon_ladder=0.4, epsilon_end=0.1), "epsilon_ladder takes its place"),
        (dict(epsilon_schedules=[dict(floor=0.1)]), "needs end"),
        (dict(epsilon_schedules=[dict(end=2)]), "end must be at most 1"),
        (dict(epsilon_schedules=[dict(end=0, actors=1, weight=2)]), "actors takes its place"),
        (dict(epsilon_schedules=[dict(end=0, actors=2)], envs=3), "given to 2 actors, but there are 3"),
    ],
)
def test_what_does_not_fit_is_refused(settings, words):
    assert words in refusal(Drift, **settings)
