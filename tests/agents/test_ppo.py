"""PPO, against a plain loop for GAE and a plain PyTorch loss."""

import collections

import numpy as np
import pytest
import torch
from diaries import Diary, step_through, watch_updates
from gymnasium import spaces
from small_runs import Run, refusal
from switches import Depot
from torch import distributions

import relive
from relive.core.observation_spec import MASK
from relive.core.schedules import Counters
from relive.engine.pytree import map_leaves
from relive.ops.losses import clipped_surrogate

GAMMA, LAMBDA = 0.9, 0.8
PLAIN = dict(warmup_steps=..., replay_capacity=..., gamma=GAMMA, gae_lambda=LAMBDA, normalize_rewards=False)
# A stored recurrent state is by the weights of its time, so these stay as they are.
STILL = dict(memory="recurrent", recurrent_size=6, sequence_steps=5, learning_rate=1e-12, normalize_observations=False)


def plain_gae(agent, steps):
    """Returns the advantage, normalised advantage, return and log-probability for each (episode, time)."""

    def judge(inputs):
        return agent.value(inputs).item(), agent.actor(agent._features(inputs))[0].log_softmax(0)

    judged = {episode: step_through(agent, episode, judge) for episode in {episode for episode, _ in steps}}
    advantages = {}
    for episode, time in reversed(steps):
        (value, _), (next_value, _) = judged[episode][time : time + 2]
        is_final = episode.end == "terminated" and time + 1 == len(episode.actions)
        error = episode.rewards[time] + (0 if is_final else GAMMA * next_value) - value
        advantages[episode, time] = error + GAMMA * LAMBDA * advantages.get((episode, time + 1), 0)
    mean, std = np.mean(list(advantages.values())), np.std(list(advantages.values()))
    wanted = {}
    for (episode, time), advantage in advantages.items():
        value, log_probs = judged[episode][time]
        wanted[episode, time] = [
            advantage,
            (advantage - mean) / std,
            advantage + value,
            log_probs[episode.actions[time]],
        ]
    return wanted


def counted_rows(batch):
    return range(len(batch.reward)) if batch.weight is None else np.flatnonzero(batch.weight)


@pytest.mark.parametrize(
    "settings",
    [dict(envs=1), dict(envs=7), dict(envs=2, memory="traces"), dict(envs=3) | STILL],
    ids=lambda settings: f"{settings['envs']} {settings.get('memory', 'none')}",
)
def test_advantages_and_returns_are_those_of_a_plain_loop(settings, monkeypatch):
    diary, wanted, ends, checked = Diary(), {}, set(), []

    def before(agent, updates):
        if updates % 2 == 0:
            wanted.clear()
            wanted.update(plain_gae(agent, diary.steps[-60:]))
            ends.update(episode.end for episode, _ in wanted)

    def after(agent, batch):
        rows = counted_rows(batch)
        places = [diary.find(batch.observation["observation"][row]) for row in rows]
        found = [batch.extras[name][rows] for name in ("advantage", "normalized_advantage", "return", "old_log_prob")]
        np.testing.assert_allclose(np.transpose(found), [wanted[place] for place in places], atol=1e-4)
        assert batch.action[rows].tolist() == [episode.actions[time] for episode, time in places]
        checked.extend(places)

    watch_updates(monkeypatch, before, after)
    sizes = dict(steps=960, rollout_steps=60, batch_size=30, epochs=1, replay_capacity=1000)
    run = Run(diary.env, "ppo", **PLAIN | sizes | settings)
    assert ends == {"terminated", "truncated", ""}  # the last is an episode that a rollout cut
    assert run.buffer.oldest > 60 and len(checked) > 600


@pytest.mark.parametrize("envs", [1, 4])
def test_each_epoch_covers_each_transition_once_in_a_new_order(envs, monkeypatch):
    diary, seen = Diary(), []
    watch_updates(monkeypatch, after=lambda _, batch: seen.extend(map(diary.find, batch.observation["observation"])))
    Run(diary.env, "ppo", steps=72, rollout_steps=24, batch_size=8, epochs=3, envs=envs, **PLAIN)
    epochs = [tuple(seen[start : start + 24]) for start in range(0, len(seen), 24)]
    assert len(epochs) == len(set(epochs)) == 9
    for i, epoch in enumerate(epochs):
        assert collections.Counter(epoch) == collections.Counter(diary.steps[-72:][i // 3 * 24 :][:24])


@pytest.mark.parametrize("settings", [dict(batch_size=7), dict(batch_size=10) | STILL], ids=["uneven", "recurrent"])
def test_where_minibatches_do_not_divide_a_rollout_its_transitions_are_used_about_equally(settings, monkeypatch):
    diary, uses = Diary(), collections.Counter()

    def after(agent, batch):
        uses.update(map(diary.find, batch.observation["observation"][counted_rows(batch)]))

    watch_updates(monkeypatch, after=after)
    Run(diary.env, "ppo", steps=30, rollout_steps=30, epochs=4, envs=3, **PLAIN | settings)
    assert uses.keys() == set(diary.steps[-30:])
    assert max(uses.values()) - min(uses.values()) <= 1


def test_the_surrogate_is_clipped_only_where_that_makes_it_smaller():
    ratio = torch.tensor([0.5, 1, 1.1, 2] * 2, requires_grad=True)
    surrogate = clipped_surrogate(ratio, torch.tensor([2.0] * 4 + [-2.0] * 4), torch.tensor(0.25))
    surrogate.sum().backward()
    assert surrogate.tolist() == pytest.approx([1, 2, 2.2, 2.5, -1.5, -2, -2.2, -4])
    assert ratio.grad.tolist() == [2, 2, 2, 0, 0, -2, -2, -2]


def plain_policy(agent, outputs, batch):
    """Returns the log-probability and the entropy, from torch.distributions."""
    if agent.spaces.actions.is_continuous:
        acted = agent.distribution.act(outputs, None)
        normal = distributions.Normal(acted["center"], acted["spread"])
        return normal.log_prob(batch.action.atanh()).sum(1) + 0.5 * np.log(2 * np.pi) * batch.action.shape[1], 0
    logits = outputs.masked_fill(~batch.observation[MASK], -torch.inf).split(agent.branches.counts, 1)
    parts = [distributions.Categorical(logits=part) for part in logits]
    choices = batch.action.reshape(len(outputs), -1).T
    return sum(map(distributions.Categorical.log_prob, parts, choices)), sum(part.entropy() for part in parts)


@pytest.mark.parametrize(
    ("depot", "target_kl"),
    [
        (dict(masked=True), None),
        (dict(actions="branches", masked=True), None),
        (dict(continuous=True), 0.5),
        (dict(continuous=True), 0.001),
    ],
    ids=str,
)
def test_the_loss_and_its_gradient_are_those_of_plain_pytorch(depot, target_kl, monkeypatch):
    updates, entropy_weight = [], 0.0 if "continuous" in depot else 0.05  # a Gaussian's entropy is from a random draw
    watch_updates(monkeypatch, after=lambda *update: updates.append(update))
    given = dict(clip_range=0.1, value_weight=0.7, entropy_weight=entropy_weight, target_kl=target_kl)
    Run(Depot, "ppo", env_kwargs=depot, steps=40, rollout_steps=40, batch_size=40, epochs=1, envs=1, **PLAIN | given)
    agent, batch = updates[-1]
    batch.extras["old_log_prob"] += np.linspace(-0.4, 0.4, 40, dtype=np.float32)
    batch = map_leaves(torch.as_tensor, batch)

    features = agent.encoder(agent.inputs(batch.observation))
    log_prob, entropy = plain_policy(agent, agent.actor(features), batch)
    ratio, advantage = (log_prob - batch.extras["old_log_prob"]).exp(), batch.extras["normalized_advantage"]
    assert (ratio < 0.9).any() and (ratio > 1.1).any() and ((ratio - 1).abs() < 0.1).any()
    surrogate = torch.min(ratio * advantage, ratio.clamp(0.9, 1.1) * advantage)
    if target_kl == 0.001:  # these ratios give a divergence of about 0.03
        surrogate = ratio.log() - (ratio - 1)
    estimates = agent.critic(features)
    squares = (estimates[:, 0] - batch.extras["return"] / agent.value_scale) ** 2
    if counts := agent.spaces.actions.branches:
        parts = zip(estimates[:, 1:].split(counts, 1), batch.action.reshape(40, -1).T, strict=True)
        taken = sum(part[range(40), choice] for part, choice in parts)
        squares = squares + (taken - batch.extras["advantage"] / agent.value_scale) ** 2
    wanted = 0.7 * 0.5 * squares - surrogate - entropy_weight * entropy

    found = agent.loss(batch)[0]
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)
    weights = list(agent.trained.parameters())
    gradients = [torch.autograd.grad(losses.mean(), weights) for losses in (found, wanted)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (dict(rollout_steps=16, batch_size=32), "batch_size, 32, is above rollout_steps"),
        (dict(rollout_steps=512, replay_capacity=500), "to hold a rollout"),
    ],
)
def test_a_rollout_that_does_not_fit_is_refused(settings, words):
    assert words in refusal(Depot, "ppo", **PLAIN | settings)


def test_online_steps_do_not_move_the_normalizers_within_a_rollout():
    small = dict(rollout_steps=8, batch_size=4, epochs=1, hidden=4, report=False, tensorboard=False)
    with relive.Online(spaces.Box(-99, 99, (1,)), spaces.Discrete(2), "ppo", auto_learn=False, **small) as agent:
        normalizer = agent._run.loop.compiled.agent.inputs.parts[0]

        def centre_after(values):
            for value in values:
                agent.reward(agent.act([value])[1], 1.0)
            assert agent.learn(1) == 1
            return normalizer.center.item()

        assert centre_after([1] * 9) == 1
        assert centre_after([11] * 9) == 1  # the old log-probabilities of this update are by the first centre
        assert centre_after([]) == 6


@pytest.mark.parametrize(("steps", "slow_share"), [(0, 1), (16_000, 0.5), (24_000, 0)])
def test_the_noise_stays_standard_normal_while_its_correlation_fades(steps, slow_share):
    agent = Run(Depot, "ppo", env_kwargs=dict(continuous=True), steps=2, **PLAIN).training._loop.compiled.agent
    explorer, zeros = agent.explorer(1, 0), np.zeros((1, agent.spaces.actions.size), np.float32)
    outputs = {"action": zeros, "center": zeros, "spread": zeros + 0.1}
    actions = [explorer.choose([0], Counters(steps=steps), lambda: outputs, None)[0][1][0] for _ in range(20_000)]
    draws = np.arctanh(actions) / 0.1
    assert draws.std() == pytest.approx(1, abs=0.08)
    slow = np.exp(-1 / np.array([4, 16, 64])).mean()
    assert np.corrcoef(draws[1:], draws[:-1])[0, 1] == pytest.approx(slow_share * slow, abs=0.04)
