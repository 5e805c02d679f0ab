"""What a training run writes to its priorities, and how it schedules their correction."""

import numpy as np
import pytest
import torch
from small_runs import Run, small
from toy_envs import Counter

import relive
from relive.replay.kernels import NO_ROW


def scalar_error(agent, outputs, reward):
    return np.abs(reward - outputs)


def categorical_loss(agent, logits, reward):
    atoms = agent.support.atoms.numpy()
    return -np.interp(reward, atoms, logits - np.log(np.exp(logits).sum()))


def quantile_loss(agent, quantiles, reward):
    taus = (np.arange(len(quantiles)) + 0.5) / len(quantiles)
    return np.maximum(taus * (reward - quantiles), (1 - taus) * (quantiles - reward)).sum()


@pytest.mark.parametrize(
    ("settings", "priority"),
    [
        (dict(loss="huber", executor="native"), scalar_error),
        (dict(head="categorical", value_min=-1, value_max=7, priority_by="loss"), categorical_loss),
        (dict(head="quantile", quantile_kappa=0, priority_by="loss"), quantile_loss),
        (dict(head="quantile"), lambda agent, quantiles, reward: abs(reward - quantiles.mean())),
    ],
)
def test_a_new_priority_is_the_unweighted_error_or_loss(settings, priority):
    # With no discount the target is the reward, and this learning rate leaves the weights as they are.
    still = dict(gamma=0, learning_rate=1e-20, normalize_observations=False, normalize_rewards=False)
    drawn = dict(prioritized=True, priority_alpha=0.5, priority_floor=0.25, priority_beta=1, batch_size=256)
    run = Run(Counter, **still, **drawn, **settings)
    learner, buffer = run.training._loop.learner, run.buffer
    agent, starts = learner.compiled.agent, np.flatnonzero(buffer.next_ids[: buffer.end] != NO_ROW)
    with torch.no_grad():
        outputs = agent.online({"observation": torch.from_numpy(buffer.observation["observation"])[starts]}).numpy()
    afters = zip(outputs, buffer.action[buffer.next_ids[starts]], buffer.reward[buffer.next_ids[starts]], strict=True)
    wanted = np.zeros(buffer.capacity)
    wanted[starts] = [(priority(agent, output[action], reward) + 0.25) ** 0.5 for output, action, reward in afters]
    np.testing.assert_allclose(learner.sampler.selector.leaves, wanted, rtol=1e-4)

    leaves = wanted[learner.sampler.ids[learner.sampler.ids < starts[-2]]]  # the newest two were drawn as new
    weights = learner.sampler.batch.weight[: len(leaves)]
    assert weights.min() < 0.9
    np.testing.assert_allclose(weights * leaves, weights[0] * leaves[0], rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({}, [0.6, 0.8, 1]),
        (dict(priority_beta=0, priority_beta_steps=40), [0.5, 1, 1]),
        (dict(steps=..., episodes=12), [0.6, 0.8, 1]),
    ],
)
def test_beta_reaches_one(settings, wanted):
    run = Run(Counter, prioritized=True, log_every_steps=20, **settings)
    betas = list(run.metric("progress", "priority_beta").values())
    assert (betas, betas[-1]) == (pytest.approx(wanted), 1)


def test_beta_and_the_priorities_survive_a_resume_after_the_ring_has_wrapped():
    settings = dict(prioritized=True, steps=120, replay_capacity=40, log_every_steps=20, history=3)
    whole = Run("CartPole-v1", **settings)
    for event in relive.Training("CartPole-v1", out="broken", **small(**settings)):
        if event.step >= 60:
            break
    resumed = relive.Training(out="broken", resume=True)
    betas = {event.step: event.metrics["priority_beta"] for event in resumed if event.kind == "progress"}
    assert [betas[step] for step in (80, 100, 120)] == pytest.approx([0.8, 0.9, 1])
    np.testing.assert_equal(
        resumed._loop.learner.sampler.selector.state_dict(), whole.training._loop.learner.sampler.selector.state_dict()
    )

    extended = relive.Training(out="broken", resume=True, steps=160)
    assert {event.metrics["priority_beta"] for event in extended if event.kind == "progress"} == {1}
