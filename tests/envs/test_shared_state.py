"""Environments that share something: one simulator, one instance, or the global generators."""

import random

import gymnasium as gym
import numpy as np
import pytest
from helpers import read_rows
from run_tools import train
from small_runs import Run, small
from toy_envs import Constant, Counter

import relive

VALIDATED = dict(validation=True, validation_every_steps=20, validation_episodes=2, warmup_steps=0)


class Client(Counter):
    """All instances with the same `world` drive one simulator."""

    def __init__(self, world):
        super().__init__(length=7)
        self.world = world

    def reset(self, *, seed=None, options=None):
        self.world.update(user=self, place=(seed or 0) % 100)
        return super().reset(seed=seed)

    def step(self, action):
        self.world["crossings"] += self.world["user"] is not self
        self.world["place"] += 1
        return super().step(action)

    def observe(self):
        return np.float32([0, self.world["place"], self.count])


def test_validation_never_comes_within_a_training_episode():
    world = {"crossings": 0}
    run = Run(lambda: Client(world), **VALIDATED)
    assert world["crossings"] == 0
    assert list(run.metric("validation", "validation_return")) == [20, 40, 60]


def only_once():
    made = []

    def make():
        if made:
            raise OSError("Address already in use")
        made.append(Client({"crossings": 0}))
        return made[0]

    return make


@pytest.mark.parametrize("make", [lambda: Client({"crossings": 0}), only_once], ids=["instance", "one licence"])
def test_one_instance_is_validated_and_learns_what_it_would_without(make):
    on, off = Run(make(), **VALIDATED), Run(make(), warmup_steps=0)
    assert on.metric("validation", "validation_return") == {20: 28, 40: 28, 60: 28}
    assert on.transitions() == off.transitions()


def test_copies_that_disturb_each_other_are_not_stepped_side_by_side_by_default():
    world, settings = {"crossings": 0}, dict(steps=100, report=False, validation=False, executor="eager")
    training = relive.Training(lambda: Client(world), "a3c", **settings)
    world["crossings"] = 0
    assert "disturb each other" in " ".join(event.message for event in training)
    assert world["crossings"] == 0
    assert relive.Training(Constant, "a3c", **settings)._loop.settings.envs == 8


class Dice(Counter):
    """Draws from the global generators when it is made, at each reset and, from step `first`, at each step."""

    def __init__(self, first=0):
        super().__init__(length=9)
        self.first, self.size = first, random.random()

    def observe(self):
        is_drawing = len(self.actions) >= self.first
        return np.float32([self.size, random.gauss(0, 1), np.random.normal()] if is_drawing else [0, 0, 0])

    def reward(self):
        return float(self.observe()[2])


def global_states():
    return random.getstate(), repr(np.random.get_state(legacy=False)), np.random.get_state()[1].tolist()


@pytest.mark.parametrize("settings", [{}, {"envs": 3}, {"actors": 1, "executor": "auto"}])
def test_global_generators_repeat_and_resume_exactly(settings):
    settings = small(steps=90, **VALIDATED, **settings)
    whole = relive.train(Dice, progress=False, **settings)
    training = relive.Training(Dice, **settings)
    for event in training:
        random.random(), np.random.normal()  # the caller's own draws
        if event.step > 40:
            break
    assert not any("not exact" in event.message for event in training)
    for name in ("episodes.csv", "validation.csv", "last.safetensors", "score.json"):
        assert (training.run / name).read_bytes() == (whole.run / name).read_bytes()
    assert len({row["return"] for row in read_rows(whole.run / "episodes.csv")}) > 5


def test_an_environment_that_first_draws_late_still_repeats():
    first, second = (Run(lambda: Dice(300), envs=2, steps=700, updates_per_step=0.01).returns for _ in range(2))
    assert first == second and first[-1] != 0


def test_the_callers_generators_are_left_as_they_were():
    np.random.normal()  # which leaves a spare draw
    before, seen = global_states(), []
    run = relive.train(Dice, on_event=lambda _: seen.append(global_states()), progress=False, **small(**VALIDATED)).run
    scores = [relive.evaluate(run, Dice, episodes=3).returns for _ in range(2)]
    assert all(states == before for states in [*seen, global_states()])
    assert scores[0] == scores[1]


class DrawnLayout(gym.Env):
    """Every step pays a number that is drawn once, as the instance is built."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self):
        self.pay = np.random.randint(1000) + 1000 * random.randrange(1000)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.pay, True, False, {}


@pytest.mark.parametrize("settings", [dict(envs=2), dict(actors=2)], ids=str)
def test_what_init_draws_is_the_same_in_training_validation_and_evaluation(settings):
    result = train("run", f"{__file__}:DrawnLayout", steps=60, seed=3, validation_episodes=2, **settings)
    trained_on = {float(row["return"]) for row in read_rows("run/episodes.csv")}
    assert trained_on == {result.validation_return} == {relive.evaluate("run", episodes=2).mean_return}
