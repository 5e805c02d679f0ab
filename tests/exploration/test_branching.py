"""Exploration of actions with several branches."""

import numpy as np
import pytest
from gymnasium import spaces

from relive.core.schedules import Counters, Schedule
from relive.envs.spaces import action_spec_of
from relive.exploration.action_noise import ActionNoiseExplorer
from relive.exploration.base import draw_by_value
from relive.exploration.branching import BranchingEpsilonGreedy

COUNTS = (2, 5, 30, 20)
MANY = spaces.MultiDiscrete(COUNTS)
ACTIONS = action_spec_of(MANY).discrete
STARTS = np.array([0, 2, 7, 37])  # of each branch in a mask


def explorer(epsilon, hold_weights, streams, warmup_steps=0):
    return BranchingEpsilonGreedy(Schedule.constant(epsilon), warmup_steps, hold_weights, ACTIONS, streams, 0)


def choose(explorer, outputs, masks=None, step=0):
    choices = explorer.choose(list(range(len(outputs["action"]))), Counters(steps=step), lambda: outputs, masks)
    return np.array([action for _, action, _ in choices]), np.array([explored for *_, explored in choices])


@pytest.mark.parametrize("is_mixed", [False, True])
def test_no_choice_is_illegal_in_the_warm_up_or_after_it_even_if_it_was_being_held(is_mixed):
    rng, holds = np.random.default_rng(0), [1.0] * 6
    rule = explorer(0.3, holds, 3, warmup_steps=50)
    if is_mixed:
        mixed = action_spec_of(spaces.Tuple([MANY, spaces.Box(0, 1)]))
        rule = ActionNoiseExplorer(Schedule.constant(0.3), 50, holds, mixed, 3, 0, float, (0.0,), 0.1)
    for step in range(200):
        greedy, masks = rng.integers(COUNTS, size=(3, 4)), rng.random((3, sum(COUNTS))) < 0.5
        np.put_along_axis(masks, greedy + STARTS, True, 1)
        outputs = {"action": greedy}
        if is_mixed:
            zeros = np.zeros((3, 1), np.float32)
            outputs = {"action": np.hstack([greedy, zeros]), "center": zeros, "spread": zeros}
        choices = choose(rule, outputs, masks, step)[0][:, :4].astype(int)
        assert ((choices >= 0) & (choices < COUNTS)).all()
        assert np.take_along_axis(masks, choices + STARTS, 1).all()


def test_each_branch_is_random_with_probability_epsilon_apart_from_the_others():
    actions, explored = choose(explorer(0.4, [1.0], 4000), {"action": np.zeros((4000, 4), int)})
    differs, wanted = actions != 0, 0.4 * (1 - 1 / np.array(COUNTS))
    assert differs.mean(0) == pytest.approx(wanted, abs=0.03)
    assert differs[:, 2:].all(1).mean() == pytest.approx(wanted[2:].prod(), abs=0.03)
    assert (explored == differs.any(1)).all()
    assert tuple(len(set(column)) for column in actions.T) == COUNTS


def test_a_choice_is_held_for_its_steps_or_until_its_episode_ends():
    rule, outputs = explorer(1, [0, 0, 1.0], 2), {"action": np.zeros((2, 4), int)}
    taken = [choose(rule, outputs)[0]]
    rule.end_episode(1)
    taken += [choose(rule, outputs)[0] for _ in range(4)]
    assert np.diff(taken, axis=0).any(2).T.tolist() == [[False, False, True, False], [True, False, False, True]]


def test_a_draw_by_value_follows_each_branchs_softmax_over_its_legal_choices():
    rng, values, legal = np.random.default_rng(0), np.zeros(sum(COUNTS)), np.ones(sum(COUNTS), bool)
    values[:7] = 1e4, 1e4 + 2 * np.log(3), 0, 9, 2 * np.log(2), 0, 9
    legal[[3, 6]] = False
    draws = np.array([draw_by_value(ACTIONS, values, legal, 2, rng) for _ in range(3000)])
    assert draws[:, 0].mean() == pytest.approx(0.75, abs=0.03)
    assert np.bincount(draws[:, 1]) / 3000 == pytest.approx([0.25, 0, 0.5, 0.25], abs=0.03)
    assert legal[draws + STARTS].all()
