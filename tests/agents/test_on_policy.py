"""Learning from fresh segments: n-step Q-learning and the advantage actor-critic."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from actor_envs import Counter
from run_tools import Drift
from small_runs import Run, refusal
from torch import distributions

import relive
from relive.agents.distributions import SquashedGaussian
from relive.engine.pytree import map_leaves
from relive.ops.td_targets import v_trace
from relive.training.executor import Executor

FRESH = dict(warmup_steps=..., replay_capacity=...)


@pytest.fixture
def batches(monkeypatch):
    """What each update learned from."""
    seen, run = [], Executor.run

    def noting(executor, count, counters):
        for _ in range(count):
            batch = executor.plan.samplers[0].sample()  # the latest steps, which the update draws again
            agent = executor.plan.updaters[0].update.loss.__self__
            greedy = agent.act(map_leaves(torch.from_numpy, batch.observation))["action"].numpy()
            sides = {side: getattr(batch, side)["observation"] for side in ("observation", "next_observation")}
            seen.append(copy.deepcopy(vars(batch) | sides | batch.extras | {"greedy": greedy}))
            run(executor, 1, counters)

    monkeypatch.setattr(Executor, "run", noting)
    return seen


@pytest.mark.parametrize(("agent", "settings"), [("a3c", {}), ("n-step-q", dict(actors=2, executor="auto"))])
def test_each_step_is_learned_from_once_and_no_long_replay_is_kept(agent, settings, batches):
    run = Run(Counter, agent, steps=1440, batch_size=12, envs=2, **FRESH, **settings)
    starts = [tuple(row[:2]) for batch in batches for row in batch["observation"].tolist()]
    assert len(starts) == len(set(starts)) == 1440
    assert run.buffer.capacity < 1100


def test_an_n_step_return_ends_where_the_learner_itself_would_have_acted_otherwise(batches):
    Run(Counter, "n-step-q", steps=400, batch_size=20, envs=1, n_step=3, gamma=0.5, actors=1, executor="auto", **FRESH)
    lengths = set()
    for batch in batches:
        steps = {tuple(seen[:2]): i for i, seen in enumerate(batch["observation"].tolist())}
        for (name, time), i in steps.items():
            total, taken = batch["action"][i], 1
            while (
                taken < 3
                and (j := steps.get((name, time + taken))) is not None
                and batch["action"][j] == batch["greedy"][j]
            ):
                total, taken = total + 0.5**taken * batch["action"][j], taken + 1
            assert (batch["reward"][i], batch["discount"][i]) == (total, 0.5**taken)
            lengths.add(taken)
    assert lengths == {1, 2, 3}


def test_segments_link_each_step_to_its_episodes_next(batches):
    Run(Counter, "a3c", steps=120, batch_size=30, envs=4, **FRESH)
    for batch in batches:
        seen = batch["observation"].tolist()
        for i, following in enumerate(batch["next_observation"].tolist()):
            assert batch["is_followed"][i] == (following in seen)
            assert not batch["is_followed"][i] or seen[batch["successor"][i]] == following


@pytest.mark.parametrize("continuous", [False, True])
def test_without_lag_the_stored_chances_are_the_policys_and_with_it_they_differ(continuous):
    def ratios(**settings):
        env = dict(env_kwargs={"continuous": continuous}, normalize_observations=False, learning_rate=0.02)
        run = Run(Drift, "a3c", steps=320, batch_size=16, log_every_steps=16, envs=2, **env, **FRESH, **settings)
        return np.array(list(run.metric("progress", "importance_ratio").values()))

    np.testing.assert_allclose(ratios(), 1, atol=1e-3)
    assert np.abs(ratios(actors=1, executor="auto") - 1).max() > 0.01


def test_v_trace_is_the_papers_sum():
    """Two episodes, shuffled into one batch. Espeholt et al.'s equation 1, with rho clipped at 1.5 and c at 1."""
    rng, lengths, n = np.random.default_rng(0), (6, 3), 4
    value, reward, next_value = rng.normal(size=(3, 9))
    ratio, discount = rng.uniform(0.2, 2.5, 9), np.where(np.arange(9) == 5, 0, 0.9)
    last = np.repeat(np.cumsum(lengths) - 1, lengths)
    next_value[:-1] = np.where(np.arange(8) < last[:-1], value[1:], next_value[:-1])

    def correction(s, steps):
        terms = range(s, min(s + steps, last[s] + 1))
        errors = np.minimum(ratio, 1.5) * (reward + discount * next_value - value)
        return sum(np.prod(discount[s:t] * np.minimum(ratio[s:t], 1)) * errors[t] for t in terms)

    targets = value + [correction(s, n) for s in range(9)]
    following = next_value + [correction(s + 1, n - 1) if s < last[s] else 0 for s in range(9)]
    order = rng.permutation(9)
    successor, is_followed = np.argsort(order)[np.minimum(order + 1, 8)], (order < last[order]).astype(float)
    parts = [one[order] for one in (value, reward, discount, next_value)] + [successor, is_followed, ratio[order]]
    found = v_trace(*map(torch.from_numpy, parts), 1.5, n)
    np.testing.assert_allclose(found[0], targets[order])
    np.testing.assert_allclose(found[1], (reward + discount * following - value)[order])


def test_the_ratio_of_two_squashed_policies_is_torchs():
    form, outputs = SquashedGaussian(2), torch.randn(2, 5, 4, generator=torch.Generator().manual_seed(0)) / 2
    action = torch.linspace(-0.95, 0.95, 10).reshape(5, 2)

    def theirs(one):
        parts = form.act(one, None)
        normal = distributions.Normal(parts["center"], parts["spread"])
        return distributions.TransformedDistribution(normal, distributions.TanhTransform()).log_prob(action).sum(1)

    ours = [form.log_prob_and_entropy(one, None, action)[0] for one in outputs]
    torch.testing.assert_close(ours[0] - ours[1], theirs(outputs[0]) - theirs(outputs[1]), rtol=1e-4, atol=1e-4)


class Choice(gym.Env):
    """The best action pays 1 at each step, until a time limit."""

    observation_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, continuous):
        self.action_space = gym.spaces.Box(0, 4, (1,)) if continuous else gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.zeros(1, np.float32), 1 - abs(float(np.sum(action)) - 3) / 2, False, self.time == 4, {}


@pytest.mark.parametrize(("agent", "continuous"), [("a3c", False), ("a3c", True), ("n-step-q", False)])
def test_they_find_the_best_action_and_bootstrap_past_a_time_limit(agent, continuous):
    settings = dict(steps=12_000, gamma=0.8, batch_size=16, learning_rate=0.02, executor="auto") | FRESH
    run = Run(Choice, agent, env_kwargs={"continuous": continuous}, **settings)
    assert run.result.policy.act([0]) == pytest.approx(3, abs=0.2)
    assert run.metric("progress", "value")[12_000] == pytest.approx(5, abs=0.5)


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (Drift, dict(agent="a3c", tau=0.5), "no target network"),
        (Drift, dict(agent="a3c", fresh=False), "only from the latest steps"),
        (Drift, dict(agent="a3c", update_every_steps=5), "never be used"),
        (Drift, dict(agent="a3c", updates_per_step=0.2), "never be used"),
        (Drift, dict(fresh=True, prioritized=True), "needs a replay"),
        ("player_envs:Crowded", dict(agent="a3c"), "self-play"),
    ],
)
def test_what_needs_a_replay_is_refused(env, settings, words):
    assert words in refusal(env, **FRESH | settings)
    with pytest.raises(relive.ReliveError, match="an agent with a replay"):
        relive.Online(Drift().observation_space, Drift().action_space, "a3c")
