"""Weight averaging, the input penalty and their adaptive strength, against values worked out on paper."""

import types

import gymnasium as gym
import numpy as np
import pytest
import torch
from small_runs import Run, refusal
from toy_envs import Constant

import relive
from relive.core.schedules import Counters, Schedule
from relive.training.regularization import InputPenalty, WeightAverage


def averaged(values, share, units=None):
    units = units or [1] * len(values)
    rows = iter(
        {"w": np.float32([value]), "count": np.float64([value]), "scale.unit": np.float32(unit)}
        for value, unit in zip(values, units, strict=True)
    )
    average = WeightAverage(lambda: next(rows), share)
    for _ in values:
        average(Counters())
    return average.weights()


def test_over_the_whole_window_the_average_is_the_plain_mean_and_counts_stay_the_latest():
    weights = averaged([1, 2, 6], share=1)
    assert (weights["w"].item(), weights["count"].item()) == (3, 6)


def test_the_average_of_a_ramp_lags_by_about_its_share():
    assert averaged(list(range(1, 1101)), share=0.1)["w"].item() == pytest.approx(1100 / 1.1, rel=0.01)


def test_the_average_starts_again_when_the_reward_unit_changes():
    assert averaged([100, 2, 4], share=1, units=[1, 5, 5])["w"].item() == 3


@pytest.mark.parametrize("validation", [False, True])
def test_the_saved_policy_is_the_average_and_the_last_is_not(validation):
    run = Run(Constant, "dqn", steps=500, average_weights=True, updates_per_step=1, validation=validation)
    loop = run.training._loop
    (average,) = (part for part in loop.learner.parts if isinstance(part, WeightAverage))
    np.testing.assert_equal(loop.saved_policy.weights, average.weights())
    saved, last = (relive.load(run.result.run, which).values(np.ones(3)) for which in ("best", "last"))
    assert np.abs(saved - last).max() > 1e-4


def test_the_penalty_takes_most_from_the_smallest_columns_and_nothing_from_the_largest():
    weights = torch.tensor([[3.0, 0.1, 0.01], [-3.0, 0.1, 0.01]])
    reader = types.SimpleNamespace(starts=range(4), buffer=types.SimpleNamespace(transitions=100))
    update = types.SimpleNamespace(every=2, learning_rate=Schedule.constant(0.01))
    InputPenalty(lambda: [(weights, update)], Schedule.constant(2.5), reader)(Counters())
    # 16 / 2 steps × 0.01 × 2.5 × sqrt(4 / 100) = 0.04, and the second column loses 1 - 0.1 / 3 of that
    torch.testing.assert_close(weights, torch.tensor([[3, 0.061333, 0.0002], [-3, 0.061333, 0.0002]]))


class Lottery(gym.Env):
    """One step. Of twelve inputs, only the first bears on the reward, to which `noise` is added."""

    observation_space = gym.spaces.Box(-1, 1, (12,))

    def __init__(self, noise, continuous=False):
        self.noise = noise
        self.action_space = gym.spaces.Box(-1, 1, (1,)) if continuous else gym.spaces.Discrete(2, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.uniform(-1, 1, 12).astype(np.float32)
        return self.seen, {}

    def step(self, action):
        reward = 3 + self.seen[0] * np.sum(action) + self.noise * self.np_random.normal()
        return self.seen, float(reward), True, False, {}


LONGER = dict(steps=1500, batch_size=64, hidden=16, learning_rate=0.01, updates_per_step=0.5, executor="auto")


@pytest.mark.parametrize("continuous", [False, True])
def test_the_penalty_drops_useless_inputs(continuous):
    given = LONGER | dict(warmup_steps=500, steps=2000)

    def useless_share(penalty):
        run = Run(Lottery, env_kwargs=dict(noise=0.3, continuous=continuous), input_penalty=penalty, **given)
        sizes = run.training._loop.compiled.agent.input_layers()[0][0].detach().norm(dim=0)
        return float(sizes[1:].median() / sizes[0])

    assert useless_share(1) < 0.1 < useless_share(0)


@pytest.mark.parametrize("noise", [0, 1, 3])
def test_the_measured_noise_is_the_tasks_and_sets_the_strength(noise):
    run = Run(Lottery, env_kwargs=dict(noise=noise), adaptive_regularization=True, **LONGER)
    learner = run.training._loop.learner
    control = learner.parts[-1]
    assert control.noise * learner.compiled.agent.reward_size() == pytest.approx(noise, rel=0.15, abs=0.2)
    strength = min(1, max(0, (control.noise - 0.1) / 0.25))
    assert (strength > 0) == (noise > 0)
    assert run.training.hyperparameters["weight_decay"] == pytest.approx(0.4 * strength)
    assert run.training.hyperparameters["input_penalty"] == pytest.approx(0.8 * strength)


def test_the_input_penalty_is_refused_where_the_streams_share_no_layer():
    assert "splits the only layer" in refusal(Constant, dueling=True, dueling_streams=True, input_penalty=1)


def test_what_needs_new_experience_is_refused_on_data_alone():
    rows = dict(observations=np.ones((8, 3), np.float32), actions=np.arange(8) % 2, rewards=np.ones(8))
    np.savez("log.npz", **rows, terminals=np.arange(8) % 4 == 3)
    for setting in (dict(adaptive_regularization=True), dict(novelty_bonus=0.1)):
        assert "needs new experience" in refusal(None, "cql", data="log.npz", warmup_steps=..., **setting)
