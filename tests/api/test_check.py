import itertools
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import command

import relive
from relive.envs.checker import rollout


class Walk(gym.Env):
    """A sound environment, unless it is given a `fault`."""

    observation_space = gym.spaces.Dict(place=gym.spaces.Box(-1, 1, (2,)), phase=gym.spaces.Discrete(30))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, fault=""):
        self.fault, self.place = fault, 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=None if self.fault == "unseeded" else seed)
        if self.fault == "global":
            np.random.seed(seed)
        self.steps = 0
        if self.fault != "leftover":
            self.place = self.np_random.uniform(-0.5, 0.5)
        return self.observe() if self.fault == "bare reset" else (self.observe(), {})

    def observe(self):
        seen = {"place": np.float32([np.sin(self.place), self.np_random.random()]), "phase": 0}
        changes = {
            "constant": {"place": np.zeros(2)},
            "deadline shown": {"phase": self.steps},
            "deadline shown as an angle": {"place": np.float32([np.sin(self.steps / 3), np.cos(self.steps / 3)])},
        }
        if self.steps == 7:
            changes["bounds"] = {"place": np.float32([0, 1.5])}
            changes["not a number"] = {"place": np.float32([np.nan, 0])}
            changes["shape"] = {"place": np.zeros(3)}
            changes["category"] = {"phase": 30}
        return seen | changes.get(self.fault, {})

    def step(self, action):
        self.steps += 1
        self.place += 0.1 * (1 if self.fault == "deaf" else 2 * action - 1)
        if self.fault == "unseeded steps":
            self.place += np.random.default_rng().normal(0, 0.01)
        if self.fault == "crash":
            raise ZeroDivisionError("in the user's step")
        reward = {"no reward": 0, "infinite reward": np.inf, "two rewards": [1, 2]}.get(self.fault, self.place)
        at_limit = self.steps == 20 and self.fault != "endless"
        terminated = at_limit and ("deadline" in self.fault or self.fault == "both flags")
        if self.fault == "deadline among real ends":
            terminated |= abs(self.place) > 0.8
        if self.fault == "four values":
            return self.observe(), reward, at_limit, {}
        if self.fault == "no info":
            return self.observe(), reward, False, at_limit, None
        if self.fault == "array flag":
            terminated = np.zeros(2, bool)
        return self.observe(), reward, terminated, at_limit and "deadline" not in self.fault, {"cost": 1, "memo": "a"}


class OldGym(Walk):
    def reset(self):
        return self.observe()


def walks(mode, fault=""):
    return gym.vector.SyncVectorEnv([lambda: Walk(fault)] * 2, autoreset_mode=mode)


WALK = f"{__file__}:Walk"


@pytest.fixture(autouse=True)
def steady_clock(monkeypatch):
    """So that no result depends on how busy the machine is."""
    monkeypatch.setattr(rollout, "perf_counter", itertools.count(0, 1e-6).__next__)


@pytest.fixture
def worker_config(monkeypatch):
    monkeypatch.setattr(rollout, "USUAL_STEPS", 1000)
    monkeypatch.setattr(rollout, "MOST_STEPS", 1200)


def kinds(said):
    assert said.status == (1 if said.json["problems"] else 0)
    assert all(problem["message"] and problem["remedy"] for problem in said.json["problems"])
    return [problem["kind"] for problem in said.json["problems"]]


@pytest.mark.parametrize("env", ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3", "FrozenLake-v1"])
def test_gymnasiums_environments_have_no_problems(env):
    if env.startswith("Lunar"):
        pytest.importorskip("Box2D")
    said = command("check", env, "--json")
    assert (kinds(said), said.json["agent"]) == ([], "dqn")
    assert "No problems found." in said.err


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("bounds", "outside_bounds", "At step 7 of an episode: place[1] is 1.5, outside its space's -1 to 1."),
        ("shape", "outside_space", "has shape (3,), but its space says (2,)"),
        ("category", "outside_space", "'phase' holds 30"),
        ("not a number", "not_finite", "'place' holds NaN"),
        ("infinite reward", "reward", "The reward is inf"),
        ("two rewards", "reward", "one number"),
        ("unseeded", "ignores_seed", "different first observations"),
        ("unseeded steps", "ignores_seed", "the same actions gave different episodes"),
        ("leftover", "ignores_seed", "clear all that the last episode left"),
        ("endless", "no_episode_end", "No episode ended in 1,200 steps"),
        ("no reward", "no_reward", "Every reward was 0"),
        ("constant", "constant_observation", "never changed"),
        ("deaf", "ignores_actions", "Other actions gave the very same"),
        ("deadline", "time_limit_as_termination", "terminated at step 20"),
        ("deadline among real ends", "time_limit_as_termination", "terminated at step 20"),
        ("both flags", "time_limit_as_termination", "terminated=False"),
        ("four values", "interface", "old Gym"),
        ("bare reset", "interface", "old Gym"),
        ("no info", "info", "a NoneType as info"),
        ("array flag", "interface", "terminated"),
    ],
)
def test_each_fault_is_found_and_nothing_else(worker_config, fault, kind, words):
    said = command("check", WALK, "--set", f"env_kwargs.fault={fault}", "--json")
    assert kinds(said) == [kind]
    assert words in said.err


class Balls(gym.Env):
    """Balls fall one after another in a picture, and the last to land terminates the episode."""

    observation_space, action_space = gym.spaces.Box(0, 255, (24, 24, 1), np.uint8), gym.spaces.Discrete(2)

    def __init__(self, balls, has_score=False):
        self.balls, self.has_score = balls, has_score

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.picture(), {}

    def step(self, action):
        self.steps += 1
        reward = float(self.steps % 10 == 0 and action == (self.column > 11))
        return self.picture(), reward, self.steps == 10 * self.balls, False, {}

    def picture(self):
        if self.steps % 10 == 0:
            self.column = self.np_random.integers(22)
        picture = np.zeros((24, 24, 1), np.uint8)
        picture[2 + 2 * (self.steps % 10), self.column : self.column + 3] = 255
        picture[0, : self.has_score * self.steps] = 255
        return picture


@pytest.mark.parametrize(("balls", "has_score", "is_hidden"), [(5, False, True), (1, False, False), (2, True, False)])
def test_an_end_that_a_picture_does_not_show_coming_is_a_problem(balls, has_score, is_hidden):
    result = relive.check(Balls(balls, has_score))
    assert [problem.kind for problem in result.problems] == ["time_limit_as_termination"] * is_hidden
    assert ("Unless the observation shows it coming" in result.notes[0]) != is_hidden


@pytest.mark.parametrize("variant", ["sound", "global", "deadline shown", "deadline shown as an angle"])
def test_a_sound_environment_is_clean_even_with_a_deadline_that_it_shows(worker_config, variant):
    assert kinds(command("check", WALK, "--set", f"env_kwargs.fault={variant}", "--json")) == []


def test_what_may_be_by_design_is_only_noted(worker_config):
    assert "Note: 1 of the observation's 3 elements never changed." in command("check", WALK).out
    steady = command("check", "FrozenLake-v1", "--set", "env_kwargs.is_slippery=false", "--json")
    assert kinds(steady) == []
    assert "Other seeds gave the same episodes" in steady.err


def test_an_old_reset_is_a_problem_with_its_remedy():
    said = command("check", f"{__file__}:OldGym", "--json")
    assert kinds(said) == ["interface"]
    assert "seed=None" in said.json["problems"][0]["remedy"]


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward"])
def test_a_normalising_wrapper_is_found_under_others(worker_config, wrapper):
    said = command("check", "CartPole-v1", "--set", f"wrappers=[{wrapper}, OrderEnforcing]", "--json")
    assert kinds(said) == ["stateful_wrapper"]
    assert wrapper in said.json["problems"][0]["message"]


@pytest.mark.parametrize(
    ("words", "kind"),
    [(["Pendulum-v1", "--set=agent=dqn"], "space"), ([WALK, "--set=env_kwargs.fault=endless"], "no_episode_end")],
)
def test_the_suggested_flags_mend_the_problem(worker_config, words, kind):
    said = command("check", *words, "--json")
    assert (kinds(said), said.json["agent"]) == ([kind], None if kind == "space" else "dqn")
    assignment = said.json["problems"][0]["remedy"].split("--set '")[1].split("'")[0]
    assert kinds(command("check", *words, "--set", assignment, "--json")) == []


def test_a_slow_environment_is_named_and_not_played_for_long(monkeypatch):
    counters = itertools.count(0, 0.05)
    monkeypatch.setattr(rollout, "perf_counter", counters.__next__)
    said = command("check", WALK, "--set", "env_kwargs.fault=no reward", "--json")
    assert kinds(said) == ["slow"]
    assert said.json["step_seconds"] == pytest.approx(0.05, rel=0.1)
    assert "too few steps to judge" in said.err
    assert next(counters) < rollout.MOST_SECONDS + 1


@pytest.mark.parametrize("mode", [mode.value for mode in gym.vector.AutoresetMode])
def test_a_vector_environment_is_checked_in_each_mode(worker_config, mode):
    words = ["check", f"{__file__}:walks", f"--set=env_kwargs.mode={mode}", "--json"]
    assert kinds(command(*words)) == []
    assert kinds(command(*words, "--set=env_kwargs.fault=bounds")) == ["outside_bounds"]


@pytest.mark.parametrize(("key", "expected"), [("cost", []), ("cots", ["info"]), ("memo", ["info"])])
def test_a_trainings_config_is_checked_with_its_info_keys(worker_config, key, expected):
    Path("mine.toml").write_text(f"env = '{WALK}'\ngamma = 0.9\nout = 'runs/mine'\ninfo_sum = ['{key}']")
    assert kinds(command("check", "--config", "mine.toml", "--json")) == expected
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Name an environment"),
        (["CartPol-v1"], "Did you mean CartPole-v1"),
        ([WALK, "--set", "env_kwargs.falt=1"], "falt"),
        ([WALK, "--set", "gamma=0.9"], "gamma cannot apply"),
    ],
)
def test_a_mistake_in_the_command_is_not_a_problem_of_the_environment(words, message):
    said = command("check", *words)
    assert said.status == 2
    assert message in said.err


def test_the_environments_own_exception_is_kept():
    with pytest.raises(ZeroDivisionError, match="in the user's step"):
        command("check", WALK, "--set", "env_kwargs.fault=crash")


def test_checking_imports_no_torch():
    code = (
        "import sys; from relive.cli.main import main; main(['check', 'FrozenLake-v1']); print('torch' in sys.modules)"
    )
    lines = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.splitlines()
    assert "Agent: dqn" in lines
    assert lines[-1] == "False"
