"""Each form of ε, held random actions, and a saved policy's own choices."""

import collections

import numpy as np
import pytest
from gymnasium import spaces
from small_runs import Run
from toy_envs import AnySpaces, Counter, box

import relive
from relive.agents.factory import build_agent
from relive.core.schedules import Counters
from relive.core.types import EXPLORED, FIRST
from relive.envs.spaces import Spaces


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        (dict(epsilon=0.3), [0.3] * 6),
        (dict(epsilon=0), [0] * 6),
        (dict(epsilon=0.3, warmup_steps=30), [1, 1, 0.3, 0.3, 0.3, 0.3]),
        (dict(epsilon_start=0.9, epsilon_end=0.1, epsilon_decay_steps=40), [0.7, 0.5, 0.3, 0.1, 0.1, 0.1]),
        (dict(epsilon_end=0.2, epsilon_decay_episodes=8), [0.8, 0.6, 0.4, 0.2, 0.2, 0.2]),
        (dict(epsilon_decay="exponential", epsilon_end=0.001, epsilon_decay_steps=30), [0.1, 0.01] + [0.001] * 4),
        (dict(epsilon=[[20, 0.8], [40, 0.2], [50, 0.4]]), [0.8, 0.8, 0.5, 0.2, 0.4, 0.4]),
        (dict(epsilon_by_episode=[[0, 1], [4, 0.5], [8, 0]]), [0.75, 0.5, 0.25, 0, 0, 0]),
        (dict(epsilon_end=0, steps=100), [0.5] + [0] * 9),  # a fifth of the run
        (dict(epsilon_end=0, steps=..., episodes=20), [0.5] + [0] * 9),
    ],
    ids=str,
)
def test_epsilon_follows_its_settings(settings, wanted):
    run = Run(Counter, **dict(warmup_steps=0, log_every_steps=10, updates_per_step=0.1) | settings)
    assert list(run.metric("progress", "epsilon").values()) == pytest.approx(wanted)


def test_exponential_epsilon_stops_exactly_at_its_floor():
    schedule = relive.DQN(epsilon_decay="exponential", epsilon_start=0.9, epsilon_end=0.07, epsilon_decay_steps=777)
    values = [schedule.epsilons()(Counters(steps=step)) for step in range(1000)]
    assert set(values[777:]) == {0.07}
    assert values[:778] == pytest.approx(np.geomspace(0.9, 0.07, 778))


def explorer(actions, streams=1, **settings):
    agent = build_agent(
        relive.DQN(hidden=(1,), **dict(warmup_steps=0) | settings), Spaces(box(), spaces.Discrete(actions))
    )
    return agent.explorer(streams, seed=0)


def choices(chooser, steps, streams=1):
    """[steps, streams, (action, explored)] when the greedy action is always 0."""
    greedy = {"action": np.zeros(streams, np.int64)}
    return np.array([chooser.choose(list(range(streams)), Counters(), lambda: greedy, None) for _ in range(steps)])[
        ..., 1:
    ]


def test_plain_epsilon_greedy_draws_from_all_actions():
    actions, explored = choices(explorer(4, epsilon=0.4, hold_max_steps=1), 20_000)[:, 0].T
    assert np.bincount(actions) / 20_000 == pytest.approx([0.7, 0.1, 0.1, 0.1], abs=0.012)
    assert np.array_equal(explored, actions != 0)


@pytest.mark.parametrize("exponent", [0, 1, 2])
def test_hold_lengths_follow_a_power_law_in_each_stream(exponent):
    # Among this many actions, two holds in a row almost never pick the same.
    chooser = explorer(5000, streams=2, epsilon=1, hold_max_steps=6, hold_exponent=exponent)
    weights = 1 / np.arange(1, 7) ** exponent
    for actions in choices(chooser, 20_000, streams=2)[:, :, 0].T:
        lengths = np.diff(np.flatnonzero(np.diff(actions)))
        assert np.bincount(lengths)[1:7] / len(lengths) == pytest.approx(weights / weights.sum(), abs=0.02)
        assert (lengths > 6).mean() < 0.002


def test_epsilon_is_the_chance_of_starting_a_hold():
    explored = choices(explorer(5000, epsilon=0.1, hold_max_steps=5, hold_exponent=0), 30_000)[:, 0, 1]
    assert explored.mean() == pytest.approx(0.1 * 3 / (0.1 * 3 + 0.9), abs=0.02)  # a hold lasts 3 steps on average


def test_a_hold_ends_with_its_episode():
    env = Counter(5, actions=1000)
    Run(env, warmup_steps=60, hold_max_steps=10_000, hold_exponent=0)
    episodes = np.reshape(env.actions, (12, 5))
    assert (episodes == episodes[:, :1]).all()
    assert len(set(episodes[:, 0])) >= 11


def test_a_run_marks_exactly_the_actions_that_were_not_greedy():
    env = AnySpaces(box(2), spaces.Discrete(3))
    # No update falls due, so the saved policy is the one that acted.
    run = Run(env, steps=300, warmup_steps=0, updates_per_step=0.001, epsilon=0.3)
    stored, flags = run.transitions(), run.buffer.read(0, run.buffer.end)["flags"]
    was_not_greedy = [bool(one.action != run.result.policy.act(one.observation)) for one in stored]
    assert [bool(flag & EXPLORED) for flag in flags if not flag & FIRST] == was_not_greedy
    assert 30 < sum(was_not_greedy) < 250


@pytest.fixture
def policy():
    return relive.load(Run(AnySpaces(box(2), spaces.Discrete(4, start=10)), epsilon=0.4).result.run)


def test_a_mask_leaves_the_best_legal_action(policy):
    for seen in np.random.default_rng(0).normal(size=(5, 2)):
        values = policy.values(seen)
        assert policy.act(seen) == 10 + values.argmax()
        for mask in list(np.ndindex(2, 2, 2, 2))[1:]:
            assert policy.act(seen, mask=mask) == 10 + np.where(mask, values, -np.inf).argmax()


def test_a_policy_explores_only_when_asked_and_only_legal_actions(policy):
    seen, mask = np.zeros(2), np.array([True, False, True, False])
    greedy = policy.act(seen, mask=mask)
    assert {policy.act(seen, mask=mask) for _ in range(50)} == {greedy}
    policy.reset(seed=0)
    actions = [policy.act(seen, mask=mask, explore=True) for _ in range(1500)]
    counts = collections.Counter(actions)
    assert set(counts) == {10, 12}
    assert counts[greedy] / 1500 == pytest.approx(0.8, abs=0.04)
    policy.reset(seed=0)
    assert [policy.act(seen, mask=mask, explore=True) for _ in range(100)] == actions[:100]


@pytest.mark.parametrize(("mask", "words"), [([0] * 4, "no action"), ([1, 1], "each of the 4"), ([0, 1, 2, 3], "true")])
def test_a_bad_mask_is_refused(policy, mask, words):
    with pytest.raises(relive.ReliveError, match=words):
        policy.act(np.zeros(2), mask=mask)
