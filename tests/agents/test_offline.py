"""Learning from logged data: alone, or before learning in an environment."""

import copy
import tomllib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import command, read_rows
from run_tools import Drift, differences, resume
from small_runs import Run, refusal
from torch import nn

import relive
from relive.core.types import Batch
from relive.nets.branches import Branches
from relive.ops.losses import expectile_loss

ALONE = dict(warmup_steps=..., replay_capacity=...)
SMALL = dict(hidden=(16,), batch_size=16, report=False, tensorboard=False, progress=False)


def logged(env, steps=200):
    rows, (observation, _) = [], env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(steps):
        following, reward, terminated, truncated, _ = env.step(action := env.action_space.sample())
        rows.append((observation, action, reward, following, terminated, truncated))
        observation = env.reset()[0] if terminated or truncated else following
    names = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
    return {name: np.array(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)}


def bandit(actions, rewards):
    return dict(obs=np.zeros(len(actions)), action=actions, reward=rewards, terminated=np.ones(len(actions), bool))


@pytest.mark.parametrize(("continuous", "agent"), [(False, "cql"), (True, "iql")])
def test_data_alone_trains_and_resumes_exactly_even_once_it_is_gone(continuous, agent):
    np.savez("log.npz", **logged(Drift(continuous=continuous)))
    settings = SMALL | dict(data="log.npz", learning_rate_decay_steps=60, prioritized=True, priority_beta_steps=60)
    whole = relive.train(steps=60, out="unbroken", **settings)
    assert (whole.steps, whole.updates, whole.episodes, whole.executor) == (60, 60, 0, "native")
    assert tomllib.loads(Path("unbroken/config.toml").read_text())["agent"] == agent
    relive.train(config="unbroken/config.toml", out="repeated", progress=False)
    relive.train(steps=25, out="broken", **settings)
    Path("log.npz").unlink()
    assert resume("broken", steps=60) == []
    assert differences("unbroken", "broken", ["last.safetensors"]) == []
    assert differences("unbroken", "repeated", ["last.safetensors"]) == []
    assert len(relive.evaluate("broken", Drift(continuous=continuous), episodes=2).returns) == 2


def test_an_environment_is_used_only_to_validate():
    env = Drift()
    run = Run(env, data=logged(Drift()), validation=True, validation_episodes=2, validation_every_steps=30, **ALONE)
    assert run.buffer.transitions == 200
    assert list(run.metric("validation", "validation_return")) == [30, 60]
    assert 0 < env.total_steps <= 3 * 2 * 23
    assert "Read the data: 200 steps in" in run.notices


def test_any_other_agent_starts_with_its_replay_filled():
    data = logged(Drift())
    run = Run(Drift, "dqn", data=data, steps=10, warmup_steps=...)
    assert (run.buffer.transitions, run.result.updates) == (210, 5)
    assert [one.action for one in run.transitions()[:200]] == data["action"].tolist()
    assert "did not fit" in Run(Drift, "dqn", data=data, replay_capacity=50).notices
    with relive.Online(Drift().observation_space, Drift().action_space, data=data, report=False) as live:
        assert live._run.loop.learner.buffer.transitions == 200
        assert tomllib.loads((live.run / "config.toml").read_text())["agent"] == "dqn"


def test_the_commands_learn_from_evals_own_table_and_report_on_it():
    relive.evaluate(Run("CartPole-v1").result.policy, "CartPole-v1", episodes=3, epsilon=1, csv="steps.csv")
    done = command("train", "--data", "steps.csv", "--steps", 20, "--out", "run", "--set", "log_every_steps=10")
    assert "Training cql on logged data for 20 updates" in done.err
    assert "in 3 episodes" in done.err
    assert "relive eval run --data LOG" in done.out
    assert "conservative_gap" in read_rows("run/progress.csv")[-1]
    assert Path("run/report.html").is_file()
    assert command("eval", "run", "CartPole-v1", "--episodes", 1).status == 0
    assert command("export", "run", "--out", "policy.onnx").status == 0


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (None, dict(agent="dqn"), "name one"),
        (None, dict(warmup_steps=5), "warmup_steps cannot apply"),
        (None, dict(updates_per_step=2), "updates_per_step cannot apply"),
        (None, dict(episodes=5), "episodes cannot apply"),
        (None, dict(stop_at=5), "without an environment"),
        (None, dict(data=None, data_columns={"reward": "r"}), "without data"),
        (Drift, dict(envs=2), "envs cannot apply"),
        ("CartPole-v1", {}, "has 3 numbers"),
    ],
)
def test_what_cannot_apply_is_refused(env, settings, words):
    assert words in refusal(env, **ALONE | {"data": logged(Drift(), 20)} | settings)
    assert not Path("runs").exists()


def test_cql_avoids_an_action_that_the_data_never_shows():
    """Every logged reward is negative, so an untrained value near 0 looks best."""
    data, env = bandit(np.arange(200) % 2, -2.0 + np.arange(200) % 2), gym.Wrapper(Drift(shape=(1,)))
    settings = SMALL | dict(data=data, steps=400, validation=False, dueling=False, learning_rate=1e-2)
    naive, careful = (relive.train(env, conservatism=weight, **settings).policy for weight in (0, 0.3))
    assert (naive.act([0]), careful.act([0])) == (2, 1)


def test_iql_leans_to_the_better_logged_actions_and_without_that_clones():
    actions = np.linspace(-1, 1, 400)
    settings = SMALL | dict(
        data=bandit(actions, -((actions - 0.5) ** 2)), steps=1000, batch_size=64, learning_rate=1e-2
    )
    assert relive.train(**settings).policy.act([0]) == pytest.approx(0.5, abs=0.15)
    assert relive.train(advantage_weight=0, **settings).policy.act([0]) == pytest.approx(0, abs=0.1)


def test_the_expectile_of_two_points():
    """For 0 and 1 with equal chances, the expectile is its own level: 0.2 v = 0.8 (1 - v)."""
    guesses = torch.linspace(0, 1, 101)
    losses = expectile_loss(0 - guesses, 0.8) + expectile_loss(1 - guesses, 0.8)
    assert guesses[losses.argmin()] == pytest.approx(0.8)


def plain(module):
    layers = (one for one in module.modules() if not (list(one.children()) or isinstance(one, Branches)))
    return copy.deepcopy(nn.Sequential(*layers))


def gradients_agree(updater, networks, loss):
    """`updater` is the traced one. `networks` are plain copies of what it trains, in its order."""
    updater.differentiating()
    loss.backward()
    sizes = [-(-weight.numel() // 16) * 16 for network in networks for weight in network.parameters()]
    weights = [weight for network in networks for weight in network.parameters()]
    for weight, found in zip(weights, np.split(updater.gradient, np.cumsum(sizes)), strict=False):
        np.testing.assert_allclose(found[: weight.numel()], weight.grad.ravel(), rtol=2e-3, atol=1e-5)
    assert np.abs(updater.gradient).max() > 1e-3


def trained_a_little(continuous, **settings):
    raw = dict(normalize_observations=False, normalize_rewards=False, executor="native", steps=30, n_step=1)
    learner = Run(None, data=logged(Drift(continuous=continuous)), **ALONE, **raw, **settings).training._loop.learner
    batch = learner.sampler.sample()
    parts = (batch.observation["observation"], batch.action, batch.reward, batch.discount)
    return learner.compiled, Batch(*map(torch.from_numpy, (*parts, batch.next_observation["observation"])))


def test_cqls_gradient_is_the_papers():
    compiled, batch = trained_a_little(False, dueling=False, double=False, conservatism=0.7)
    online, target = (
        nn.Sequential(plain(one.dense), plain(one.head)) for one in (compiled.agent.online, compiled.agent.target)
    )
    values = online(batch.observation)
    taken = values[torch.arange(4), batch.action]
    wanted = batch.reward + batch.discount * target(batch.next_observation).max(1).values.detach()
    loss = 0.5 * (taken - wanted) ** 2 + 0.7 * (values.logsumexp(1) - taken)
    gradients_agree(compiled.updaters[0], [online], loss.mean())


def test_iqls_gradients_are_the_papers():
    compiled, batch = trained_a_little(True, expectile=0.9, advantage_weight=2)
    agent, pairs = compiled.agent, torch.cat([batch.observation, batch.action], 1)
    critics, targets = (list(map(plain, one.members)) for one in (agent.critics, agent.target_critics))
    state_value, actor = plain(agent.critics.state_value), plain(agent.actor)
    with torch.no_grad():
        wanted = batch.reward + batch.discount * state_value(batch.next_observation)[:, 0]
        settled = torch.minimum(*(one(pairs)[:, 0] for one in targets))
    advantage = settled - state_value(batch.observation)[:, 0]
    loss = sum(0.5 * (one(pairs)[:, 0] - wanted) ** 2 for one in critics)
    loss = loss + (0.9 - (advantage < 0).float()).abs() * advantage**2
    gradients_agree(compiled.updaters[0], [*critics, state_value], loss.mean())

    weights = (2 * (advantage - advantage.mean()) / advantage.std(correction=0)).exp().clamp(max=100).detach()
    misses = (actor(batch.observation).tanh() - batch.action)[:, 0] ** 2
    gradients_agree(compiled.updaters[1], [actor], (weights * misses).sum() / weights.sum())
