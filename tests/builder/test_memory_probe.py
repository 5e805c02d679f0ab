"""memory=auto, on tasks that are known to need a memory or not."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from run_tools import differences
from small_runs import Run, refusal, small

import relive
from relive.builder import memory_probe
from relive.builder.memory_probe import memory_verdict
from relive.envs.vector import SyncEnvBatch


class Cue(gym.Env):
    """The first observation names the action that pays on every step. With `stays`, so do the others."""

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)

    def __init__(self, stays=False):
        self.stays = stays

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        self.time += 1
        return self.cue if self.stays else 2, float(action == self.cue), self.time == 10, False, {}


def without_velocity():
    return gym.wrappers.TransformObservation(
        gym.make("Pendulum-v1"), lambda seen: seen[:2], gym.spaces.Box(-1, 1, (2,))
    )


def verdict(env):
    return memory_verdict(SyncEnvBatch([env], is_ours=True), 0, False)


@pytest.mark.parametrize("name", ["CartPole-v1", "Acrobot-v1", "Pendulum-v1", "FrozenLake-v1"])
def test_a_markov_task_needs_none(name):
    assert not verdict(gym.make(name))[0]


def test_a_hidden_velocity_needs_one():
    assert verdict(without_velocity())[0]


def test_the_share_that_a_cue_explains_is_that_of_the_steps_that_hide_it():
    is_needed, evidence = verdict(Cue())
    assert is_needed and int(evidence.split("further ")[1].split("%")[0]) == pytest.approx(90, abs=5)


def test_observations_too_large_to_test_are_said_to_be():
    env = gym.wrappers.TransformObservation(Cue(), lambda _: np.zeros(200), gym.spaces.Box(0, 1, (200,)))
    is_needed, evidence = verdict(env)
    assert not is_needed and "state memory=traces" in evidence


@pytest.mark.parametrize(("stays", "wanted"), [(True, "none"), (False, "traces")])
def test_the_run_is_that_of_its_choice_and_resumes_by_the_same_call(stays, wanted):
    given = small(env_kwargs=dict(stays=stays), progress=False)
    relive.train(Cue, out="stated", memory=wanted, **given)
    relive.train(Cue, out="auto", memory="auto", **given)
    assert differences("stated", "auto", ["episodes.csv", "last.safetensors"]) == []
    assert relive.train(Cue, out="auto", memory="auto", resume=True, **given | dict(steps=80)).steps == 80
    assert json.loads(Path("auto/choices.json").read_text())["settings"] == {"memory": wanted}


def test_the_evidence_is_a_notice():
    assert "memory=auto chose traces" in Run(Cue, memory="auto").notices


def test_it_needs_an_environment():
    with pytest.raises(relive.ReliveError, match="needs an environment to play in"):
        relive.Online(Cue.observation_space, Cue.action_space, memory="auto")
    assert "dyna cannot apply" in refusal(Cue, memory="auto", dyna=True)


@pytest.mark.parametrize(("memory", "stays"), [("none", False), ("traces", True)])
def test_after_a_warm_start_auto_is_the_memory_that_the_weights_are_for(memory, stays):
    Run(Cue, memory=memory, out="source")
    run = Run(Cue, env_kwargs={"stays": stays}, memory="auto", warm_start="source")
    assert run.training._loop.compiled.settings.memory == memory


def test_many_environments_give_the_regression_no_more_steps(monkeypatch):
    sizes = []
    monkeypatch.setattr(memory_probe, "STEPS", 100)
    monkeypatch.setattr(
        memory_probe, "gains_from_the_past", lambda steps: sizes.append(len(steps.reward)) or np.zeros(2)
    )
    relive.Training(Cue, **small(memory="auto", envs=32))
    assert sizes == [100]
