"""An extra replay column that an agent declares reaches its loss, whoever collects the experience."""

import numpy as np
import pytest
from player_envs import Crowded
from run_tools import SETTINGS, Drift, differences, train, train_until

import relive
from relive.agents.dqn.agent import DQNAgent
from relive.agents.factory import AGENT_CLASSES
from relive.core.types import Field


class Noting(DQNAgent):
    """Notes a number that the observation gives, so that a batch shows whether each extra is its own row's."""

    extras = (Field("noted", (), (), "float32"),)

    def explore(self, observation):
        return super().explore(observation) | {"noted": 1 + total(observation)}

    def loss(self, batch):
        losses, metrics = super().loss(batch)
        return losses, metrics | {"mismatch": (batch.extras["noted"] - 1 - total(batch.observation)).abs()}


def total(observation):
    first = next(iter(observation.values())).float()
    return first.reshape(len(first), -1).sum(1)


@pytest.fixture(autouse=True)
def noting(monkeypatch):
    monkeypatch.setitem(AGENT_CLASSES, relive.DQN, Noting)


def assert_all_match(events):
    mismatches = [event.metrics["mismatch"] for event in events if "mismatch" in event.metrics]
    assert mismatches and max(mismatches) < 1e-4


@pytest.mark.parametrize(
    "settings", [dict(envs=3), dict(actors=2), dict(env=Crowded), dict(prioritized=True, replay_capacity=70)], ids=str
)
def test_in_training(settings):
    train("run", on_event=(events := []).append, validation=False, **settings)
    assert_all_match(events)


def test_through_a_resume():
    train("whole", envs=3)
    train_until(200, "broken", envs=3)
    relive.resume("broken", progress=False, on_event=(events := []).append)
    assert_all_match(events)
    assert differences("whole", "broken") == []


def test_through_steps_that_wait_for_their_rewards_across_a_restart():
    env, events, rng = Drift(), [], np.random.default_rng(0)
    spaces = (env.observation_space, env.action_space)
    with relive.Online(*spaces, out="run", **SETTINGS) as agent:
        tickets = [agent.act(rng.normal(size=3), user=step % 4)[1] for step in range(250)]
    with relive.Online(*spaces, out="run", resume=True, on_event=events.append) as agent:
        for ticket in tickets:
            agent.reward(ticket, 1.0)
    assert_all_match(events)
