"""What goes on around a training neither changes it nor misleads it."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from helpers import quick_train
from torch import nn
from torch.nn import functional

import relive


class GlobalNoise(gym.ObservationWrapper):
    def observation(self, observation):
        return observation + np.random.normal(0, 0.01, 4).astype(np.float32)


class AlwaysDropout(nn.Linear):
    def forward(self, x):
        return functional.dropout(super().forward(x), 0.1)


def test_validation_and_logs_leave_global_generators_alone():
    def episodes(out, **settings):
        np.random.seed(0)
        run = quick_train("CartPole-v1", out, wrappers=[GlobalNoise], encoder=lambda: AlwaysDropout(4, 8), **settings)
        return (run.run / "last.safetensors").read_bytes(), (run.run / "episodes.csv").read_bytes()

    assert episodes("busy", validation_every_steps=100) == episodes("bare", validation=False, log_every_steps=1000)


@pytest.mark.parametrize("factor", [None, 1000])
def test_the_registered_threshold_is_not_used_for_other_rewards(factor):
    wrappers = [lambda env: gym.wrappers.TransformReward(env, lambda reward: factor * reward)] if factor else []
    training = relive.Training("CartPole-v1", wrappers=wrappers, hidden=4, report=False)
    notices = []
    for event in training:
        notices += [event.message] if event.kind == "notice" else []
        if event.kind == "episode":
            break
    assert ("stop_at = 475" in (training.run / "config.toml").read_text()) == (factor is None)
    assert any("TransformReward may change its rewards" in notice for notice in notices) == (factor is not None)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_infos_as_a_list_change_nothing(mode):
    def episodes(out, wrap):
        env_batch = gym.vector.SyncVectorEnv([lambda: gym.make("CartPole-v1")] * 2, autoreset_mode=mode)
        return (quick_train(wrap(env_batch), out).run / "last.safetensors").read_bytes()

    assert episodes("listed", gym.wrappers.vector.DictInfoToList) == episodes("plain", lambda env_batch: env_batch)


def test_a_policy_can_be_sent_to_another_process():
    policy, observation = quick_train("CartPole-v1", "run").policy, np.float32([0.1, 0.2, 0, -0.3])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(policy)).values(observation), policy.values(observation))
