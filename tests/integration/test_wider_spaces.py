"""Branches, mixed actions, sets, memory and PPO, in everything that surrounds a training."""

from pathlib import Path

import numpy as np
import pytest
from run_tools import train, weights
from switches import WIDER_SPACES, Depot, leaves_of

import relive

BRIEF = dict(steps=80, warmup_steps=40, updates_per_step=0.4, tensorboard=False, validation=False, executor="eager")


def cases(*numbers):
    chosen = [WIDER_SPACES[number] for number in numbers]
    ids = [f"{agent}, {number}" for number, (agent, _, _) in zip(numbers, chosen, strict=True)]
    return pytest.mark.parametrize("agent, depot, settings", chosen, ids=ids)


def trained(out, agent, depot, settings, **changes):
    warmup = {"warmup_steps": None} if agent == "a3c" else {}
    return train(out, Depot, agent, env_kwargs=depot, **BRIEF | settings | warmup | changes)


@cases(0, 2, 5, 6, 12, 13)
def test_a_warm_start_takes_the_network_and_its_memory_from_the_run(agent, depot, settings):
    source = trained("source", agent, depot, settings)
    training = relive.Training(Depot, env_kwargs=depot, warm_start=source.run, out="run", steps=10, executor="eager")
    env = Depot(**depot)
    observation, info = env.reset(seed=0)
    for _ in range(3):
        mask = info["action_mask"]
        ours, theirs = (one.values(observation, mask=mask) for one in (training.policy, source.policy))
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
        training.policy.act(observation, mask=mask)
        observation, *_, info = env.step(source.policy.act(observation, mask=mask))


@cases(0, 6, 12)
def test_actors_in_other_processes_take_only_legal_actions_and_repeat(agent, depot, settings):
    for out in ("run", "again"):
        result = trained(out, agent, depot, settings, actors=2, envs=None, steps=160)
    assert result.updates > 10
    assert all(np.array_equal(one, weights("run")[name]) for name, one in weights("again").items())


def serve(agent, envs, steps):
    """Users take turns. Returns each one's actions."""
    latest = {user: env.reset(seed=user) for user, env in envs.items()}
    actions = {user: [] for user in envs}
    for _ in range(steps):
        for user, env in envs.items():
            observation, info = latest[user]
            action, ticket = agent.act(observation, user=user, mask=info["action_mask"])
            observation, reward, terminated, truncated, info = env.step(action)
            actions[user].append(np.concatenate([np.ravel(leaf) for leaf in leaves_of(action)]))
            agent.reward(ticket, reward)
            if terminated or truncated:
                agent.end(observation, user=user, terminated=terminated, mask=info["action_mask"])
                observation, info = env.reset()
            latest[user] = (observation, info)
    return actions


@cases(0, 2, 6, 12)
def test_online_learns_from_several_users(agent, depot, settings):
    env = Depot(**depot)
    given = dict(warmup_steps=40, hidden=(8,), executor="eager") | settings | {"envs": None}
    given = {name: value for name, value in given.items() if value is not None}
    with relive.Online(env.observation_space, env.action_space, agent, action_masks=True, out="run", **given) as online:
        serve(online, {user: Depot(**depot) for user in range(3)}, 40)
        assert online.counts["updates"] > 3


@cases(1, 6)
def test_check_and_the_log_of_every_step_take_them(agent, depot, settings):
    assert not relive.check(Depot, env_kwargs=depot).problems
    evaluation = relive.evaluate(trained("run", agent, depot, settings).run, episodes=2, csv="steps.csv", epsilon=0.5)
    assert len(Path("steps.csv").read_text().splitlines()) > sum(evaluation.lengths)


@pytest.mark.parametrize("actions", ["branches", "mixed branches"])
def test_a_recording_trains_a_policy_with_a_memory(actions):
    pytest.importorskip("minari")
    depot = dict(actions=actions, masked=True)
    relive.record(trained("run", None, depot, {}).run, out="data", steps=100, epsilon=0.5)
    result = relive.train(data="data", out="offline", steps=20, hidden=(8,), memory="traces", progress=False)
    env = Depot(**depot)
    observation, info = env.reset(seed=0)
    env.step(result.policy.act(observation, mask=info["action_mask"]))  # which asserts that it is legal
