"""A wrapper with running statistics would leave a policy that only works in its own training."""

import gymnasium as gym
import pytest
from run_tools import resume, train
from small_runs import Run, refusal

import relive
from relive.builder import resolve_config


def normalized(is_running=True):
    env = gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))
    env.update_running_mean = is_running
    return gym.wrappers.RecordEpisodeStatistics(env)


@pytest.mark.parametrize(
    "make",
    [
        normalized,
        lambda: gym.wrappers.NormalizeReward(gym.make("CartPole-v1")),
        lambda: gym.wrappers.vector.NormalizeObservation(gym.make_vec("CartPole-v1", 2)),
        lambda: gym.vector.SyncVectorEnv([normalized] * 2),
        lambda: gym.vector.AsyncVectorEnv([normalized]),
    ],
)
def test_a_new_run_refuses_it(make, tmp_path):
    message = refusal(make)
    assert "running statistics" in message and "Remove it" in message
    assert not list(tmp_path.iterdir())


def test_frozen_statistics_are_a_fixed_function():
    assert Run(lambda: normalized(is_running=False)).result.steps == 60


def test_a_run_that_began_with_it_still_resumes(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(resolve_config, "refuse_running_normalizers", lambda env: None)
        train("run", "CartPole-v1", wrappers=["NormalizeObservation"], steps=20, validation=False)
    resume("run", steps=30)
    assert relive.load("run", "last").step == 30
