"""The environment model: alone, as an environment, and in Dyna and lookahead."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import command
from PIL import Image
from small_runs import Run, refusal
from torch import nn
from toy_envs import Counter, Tabular, box, value_iteration

import relive

QUICK = dict(steps=1500, updates=700, model_hidden=(32,), model_learning_rate=0.02, model_batch_size=64, progress=False)
# Chance, next state and reward. The way through state 1 is the better, though it pays less at first.
FORK = [
    [[(1, 1, 0)], [(1, 2, 1)]],
    [[(1, None, 5)], [(1, 0, 0)]],
    [[(1, None, 0)], [(1, None, 1)]],
]


class Slide(gym.Env):
    """Each action moves a point and pays by a rule that is plain to see. Beyond 1 it ends."""

    def __init__(self, offset=0.0, continuous=False):
        self.observation_space, self.offset = box(2, dtype=np.float64), offset
        self.action_space = gym.spaces.Box(0, 2, (1,)) if continuous else gym.spaces.Discrete(3, start=0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(-0.5, 0.5), 0
        return np.array([self.place + self.offset, 7.0]), {}

    def step(self, action):
        push = float(np.sum(action)) - 1
        self.place, self.time = self.place + 0.2 * push, self.time + 1
        return np.array([self.place + self.offset, 7.0]), 100 * push - 200, self.place > 1, self.time == 20, {}


class OwnBody(nn.Module):
    def __init__(self, observation_space, actions):
        super().__init__()
        self.layer = nn.Linear(observation_space.shape[0] + actions, 16)

    def forward(self, observation, action):
        return self.layer(torch.cat([observation, action], 1)).tanh()


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return relive.train_model(Slide, out=tmp_path_factory.mktemp("model") / "slide.safetensors", **QUICK)


@pytest.fixture(scope="module")
def fork(tmp_path_factory):
    out = tmp_path_factory.mktemp("model") / "fork.safetensors"
    return relive.train_model(lambda: Tabular(FORK), out=out, **QUICK).path


def test_the_errors_are_against_predicting_no_change(slide):
    assert slide.steps == 1500
    assert slide.errors["step_1"] < 0.01 * slide.errors["step_1_no_change"]
    assert slide.errors["step_10"] < 0.02 * slide.errors["step_10_no_change"]
    assert slide.errors["step_10_no_change"] > 4 * slide.errors["step_1_no_change"]
    assert Image.open(slide.picture).size[0] > 500


def test_no_change_has_the_error_worked_out_on_paper():
    errors = relive.train_model(lambda: Counter(length=12), out="m.safetensors", **QUICK | dict(updates=1)).errors
    # Of three elements only the count moves within an episode, by 1 a step, and its variance over 0 to 12 is 14.
    assert errors["step_1_no_change"] == pytest.approx(1 / 14 / 3)
    assert errors["step_10_no_change"] == pytest.approx(100 / 14 / 3)


@pytest.mark.parametrize(
    "settings",
    [
        dict(env_kwargs={"offset": 1e9}, model_reward_scale=0.01),
        dict(env_kwargs={"continuous": True}, model_network=OwnBody, model_hidden=...),
    ],
)
def test_each_action_has_its_own_step_and_reward(settings):
    settings = {name: value for name, value in (QUICK | settings).items() if value is not ...}
    env = relive.Simulated(relive.train_model(Slide, out="m.safetensors", **settings).path)
    for action in range(3):
        before = env.reset(seed=action)[0]
        after, reward, terminated, _, _ = env.step(np.full(env.action_space.shape, action, env.action_space.dtype))
        np.testing.assert_allclose(after - before, [0.2 * (action - 1), 0], atol=0.02)
        assert (reward, terminated) == (pytest.approx(100 * action - 300, abs=8), False)


def test_running_free_it_ends_where_the_real_one_does(slide):
    env = relive.Simulated(slide.path)
    env.reset(seed=0)
    while not (outcome := env.step(2))[2]:
        assert outcome[0][0] < 1.15
    assert outcome[0][0] > 0.85
    env.reset(seed=0)
    assert [env.step(1)[3] for _ in range(20)] == [False] * 19 + [True]


def test_leaving_what_the_model_has_seen_forfeits_the_rest_at_the_worst_reward(slide):
    env, steps = relive.Simulated(slide.path, max_steps=100), 1
    env.reset(seed=0)
    while not (outcome := env.step(0))[2]:
        steps += 1
    assert outcome[4] == {"left_model": True}
    assert outcome[1] == pytest.approx(-300 * (101 - steps), rel=0.01)
    env = relive.Simulated(slide.path, max_steps=100, margin=None)
    env.reset(seed=0)
    assert not any(env.step(0)[2] for _ in range(steps + 1))


@pytest.mark.parametrize(("observations", "has_drifted"), [("one_step", False), ("free", True)])
def test_beside_the_real_one_it_predicts_from_real_observations_or_its_own(slide, observations, has_drifted):
    class Windy(Slide):
        def step(self, action):
            self.place -= 0.1
            return super().step(action)[0], 42.0, False, False, {}

    real = Windy()
    env = relive.Simulated(slide.path, real, observations=observations, rewards="real")
    start = env.reset(seed=0)[0][0]
    outcomes = [env.step(1) for _ in range(4)]
    assert [outcome[1] for outcome in outcomes] == [42] * 4
    assert outcomes[-1][0][0] == pytest.approx(start if has_drifted else real.place + 0.1, abs=0.04)


def test_categories_are_drawn_by_their_chances():
    table = [[[(0.75, 1, 0), (0.25, 2, 0)]], [[(1, None, 0)]], [[(1, None, 0)]]]
    env = relive.Simulated(relive.train_model(lambda: Tabular(table), out="m.safetensors", **QUICK).path)
    nexts = [(env.reset(seed=seed), env.step(0)[0])[1] for seed in range(600)]
    assert np.bincount(nexts) / 600 == pytest.approx([0, 0.75, 0.25], abs=0.07)


def test_a_model_learns_from_a_policy_or_data_and_any_agent_trains_in_it():
    flags = ["--set", "updates=5", "--json"]
    run = Run("CartPole-v1").result.run
    assert command("model", "--policy", run, "--steps", 300, "--out", "a.safetensors", *flags).json["steps"] == 300
    seen = np.arange(41.0)[:, None]
    np.savez(
        "log.npz", obs=seen[:-1], action=np.arange(40) % 2, reward=np.ones(40), next_obs=seen[1:], done=np.zeros(40)
    )
    assert command("model", "--data", "log.npz", "--out", "b.safetensors", *flags).json["steps"] == 40
    inside = Run("relive/Simulated-v0", "sac", env_kwargs={"model": "a.safetensors"}).result
    assert len(relive.evaluate(inside.policy, "CartPole-v1", episodes=2).returns) == 2


@pytest.mark.parametrize("settings", [dict(agent="lookahead"), dict(dyna=True, imagined_share=1, imagined_steps=2)])
def test_through_a_loaded_model_alone_values_match_value_iteration(fork, settings):
    # The real rewards are all 0 here, so whatever is learned comes from the model.
    mute = [[[(probability, following, 0) for probability, following, _ in way] for way in state] for state in FORK]
    plan = dict(steps=1200, gamma=0.8, hidden=(32,), batch_size=32, learning_rate=0.01, executor="auto", epsilon=1)
    run = Run(lambda: Tabular(mute), model_file=fork, **plan | settings)
    values = [run.result.policy.values(state) for state in range(3)]
    np.testing.assert_allclose(values, value_iteration(FORK, 0.8), atol=0.25)
    assert "model_loss" not in run.of_kind("progress")[-1].metrics


def test_a_model_that_is_learned_alongside_is_saved_for_other_runs():
    run = Run(Slide, dyna=True, steps=700, executor="auto", log_every_steps=100, model_hidden=(32,))
    losses = list(run.metric("progress", "model_loss").values())
    assert losses[-1] < losses[0] / 4
    env = relive.Simulated(run.result.run)
    before = env.reset(seed=0)[0]
    assert (env.step(2)[0] - before)[0] == pytest.approx(0.2, abs=0.05)
    assert Run(Slide, "lookahead", model_file=run.result.run).result.updates == 20


def test_imagined_rows_leave_the_real_ones_and_their_priorities_alone(slide):
    learner = Run(
        Slide, dyna=True, model_file=slide.path, prioritized=True, n_step=1, batch_size=8
    ).training._loop.learner
    batch = learner.sampler.sample()
    assert (learner.sampler.ids >= 0).tolist() == [True] * 4 + [False] * 4
    assert batch.reward[:4].tolist() == (100 * batch.action[:4] - 300).tolist()
    assert (batch.discount[4:] < 0.99**4 + 1e-6).all()


def test_what_does_not_fit_is_refused_with_the_cause(slide):
    assert r"observation float32[4]" in (message := refusal("CartPole-v1", "lookahead", model_file=slide.path))
    assert "observation float64[2]" in message
    with pytest.raises(relive.ReliveError, match=r"where the model .* has"):
        relive.Simulated(slide.path, "CartPole-v1")
    with pytest.raises(relive.ReliveError, match="rewards=real needs the real environment"):
        relive.Simulated(slide.path, rewards="real")
    assert "There is no gone.safetensors" in refusal(Slide, dyna=True, model_file="gone.safetensors")
    assert "model_hidden = (32,), not (8,)" in refusal(Slide, dyna=True, model_file=slide.path, model_hidden=(8,))
    assert "not a relive model file" in refusal(Slide, dyna=True, model_file=Run(Slide).result.run / "last.safetensors")
    assert "model_file cannot apply: it needs dyna = true" in refusal(Slide, model_file=slide.path)
    assert "needs discrete" in refusal("Pendulum-v1", "lookahead")
    assert "n_step cannot apply: lookahead backs up one step" in refusal(Slide, "lookahead", n_step=3)
    before = Path(slide.path).read_bytes()
    assert "exists already" in command("model", "CartPole-v1", "--out", slide.path).err
    assert Path(slide.path).read_bytes() == before
    assert "nothing to learn from" in command("model", "--out", "m.safetensors").err
