"""Choosing among candidates whose true returns are known, with made-up episodes."""

import numpy as np
import pytest

from relive.agents.default_rules import resolve_run
from relive.agents.facts import RunFacts
from relive.core.types import Episode
from relive.exploration.base import GREEDY
from relive.settings.resolve import Layers
from relive.training.settings import RunSettings
from relive.training.validation.selection import Candidate, Estimate, Selector

EVERY = 2000


class Weeks:
    """A return is the policy's true mean, plus the week's luck, plus noise that pairing cannot remove."""

    width = 1

    def __init__(self, luck, noise, length=50):
        self.luck, self.noise, self.length, self.played = luck, noise, length, 0

    def play(self, requests, cap):
        self.played += sum(request.count for request in requests)
        return [[self.episode(one, i) for i in range(one.first, one.first + one.count)] for one in requests]

    def episode(self, request, number):
        week = np.random.default_rng([request.seed, number]).normal()
        own = np.random.default_rng([request.seed, number, request.player["step"]]).normal()
        return Episode(request.player["mean"] + self.luck * week + self.noise * own, self.length)


def choose(means, rollouts, seed, closes=True, **settings):
    """The selector after candidates with these true means, and the curve that they gave."""
    settings = resolve_run(Layers(RunSettings(seed=seed, steps=200_000, **settings)), RunFacts(envs=1))[0]
    selector, curve = Selector(settings, rollouts, rollouts.length, True), []
    for number, mean in enumerate(means, 1):
        candidate = Candidate(number * EVERY, {"mean": float(mean), "step": number}, GREEDY)
        verdict = selector.consider(candidate, is_last=closes and number == len(means))
        curve.append(np.mean([episode.total_reward for episode in verdict.panel]))
        if selector.is_solved:
            break
    if closes:
        selector.score_kept(len(curve) * EVERY)
    return selector, curve


def test_an_estimate_has_the_textbook_standard_error():
    assert Estimate.of([1, 3, 5, 7]) == pytest.approx((4, (20 / 3) ** 0.5 / 2, 4))


@pytest.mark.parametrize(("luck", "noise"), [(10, 0.5), (0, 10)])
def test_luck_neither_picks_the_policy_nor_inflates_its_score(luck, noise):
    means = np.linspace(0, 1, 20)
    selectors = [choose(means, Weeks(luck, noise), seed)[0] for seed in range(60)]
    truths = np.array([selector.kept.weights["mean"] for selector in selectors])
    assert truths.mean() > 0.9
    misses = np.array([selector.score.mean for selector in selectors]) - truths
    assert abs(misses.mean()) < 2.5 * misses.std() / np.sqrt(len(misses))
    assert np.mean(np.abs(misses) < [2 * selector.score.standard_error for selector in selectors]) > 0.85


@pytest.mark.parametrize("closes", [True, False])
@pytest.mark.parametrize("fall", [[0], np.linspace(10, 0, 30)], ids=["at once", "slowly"])
def test_a_late_collapse_keeps_the_earlier_policy(fall, closes):
    means = [*np.linspace(0, 10, 10), *fall]
    kept = [choose(means, Weeks(100, 1), seed, closes)[0].kept.weights["mean"] for seed in range(20)]
    assert min(kept) > 8


def test_the_curve_shows_learning_and_not_luck():
    means = np.linspace(0, 1, 10)
    assert np.diff(choose(means, Weeks(100, 0), 0)[1]) == pytest.approx(np.diff(means))


def test_more_episodes_are_played_only_where_the_comparison_is_close():
    clear, close = Weeks(10, 1), Weeks(10, 1)
    choose(10 * np.arange(30), clear, 0, closes=False)
    choose(np.zeros(30), close, 0, closes=False)
    assert clear.played == 30 * 10
    assert 1.3 * clear.played < close.played <= 4 * clear.played


def test_an_unlucky_panel_does_not_keep_a_good_policy_from_stop_at():
    selectors = [choose([11] * 10, Weeks(4, 0, 200), seed, stop_at=10)[0] for seed in range(40)]
    assert sum(selector.is_solved for selector in selectors) >= 38


@pytest.mark.parametrize(("length", "due"), [(100, 2 * 100 / 0.15), (10_000, 52_000), (40_000, 82_000)])
def test_long_episodes_put_off_the_look_for_stop_at_only_so_far(length, due):
    selector, _ = choose([0], Weeks(0, 0, length), 0, closes=False, stop_at=10, validation_episodes=2)
    assert selector.spent_steps / 0.15 == pytest.approx(due, abs=10)


def test_after_a_change_of_task_the_champion_plays_again():
    selector, _ = choose([100], Weeks(0, 0), 0, closes=False)
    selector.champion.weights["mean"] = 1.0  # what it earns on the new task
    selector.forget_scores()
    assert selector.consider(Candidate(4000, {"mean": 2.0, "step": 2}, GREEDY)).kept_step == 4000
