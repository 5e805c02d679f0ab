"""Off-policy evaluation, against dynamic programming and answers worked out on paper."""

import numpy as np
import pytest
from log_tools import COLUMNS, LEVELS, exact_return, machine_log, threshold

from relive.data.holdout import Pieces, TrainedOn, piece_length
from relive.data.load import load_dataset
from relive.estimation.estimator import DOUBLY_ROBUST, LogEstimator
from relive.estimation.fitted_q import FittedQ, Outcomes


def estimator_of(table, columns=COLUMNS):
    dataset = load_dataset(table, columns, None)
    return LogEstimator(Pieces.of(dataset, piece_length(dataset)), dataset.spaces)


def of_threshold(estimator, level):
    return estimator.estimate((estimator.dataset.observation["numbers"][:, 0] >= level).astype(int))


def test_the_intervals_hold_the_exact_returns_and_the_estimates_rank_the_policies():
    levels, held = [1, 3, 5, 6], []
    truths = [exact_return(threshold(level)) for level in levels]
    for seed in range(5):
        estimator = estimator_of(log := machine_log(threshold(6, 0.2), seed=seed))
        estimates = [of_threshold(estimator, level) for level in levels]
        assert np.argsort([one.estimated_return for one in estimates]).tolist() == np.argsort(truths).tolist()
        assert estimates[0].logged_return == pytest.approx(log.groupby("machine").profit.sum().mean())
        assert all(
            one.interval[1] - one.interval[0] < 0.15 * truth for one, truth in zip(estimates, truths, strict=True)
        )
        held += [one.interval[0] <= truth <= one.interval[1] for one, truth in zip(estimates, truths, strict=True)]
    assert np.mean(held) >= 0.85
    assert estimates[1].verdict == "better"


def test_the_logged_policy_itself_gains_nothing():
    estimate = of_threshold(estimator_of(machine_log(threshold(5))), 5)
    assert estimate.agreement == 1 and estimate.unsupported == 0
    assert estimate.estimated_return == pytest.approx(exact_return(threshold(5)), rel=0.02)


@pytest.mark.parametrize(("level", "words"), [(3, "'service', mostly where wear is 3"), (LEVELS, "'run'")])
def test_what_the_log_never_tried_gets_no_verdict(level, words):
    estimate = of_threshold(estimator_of(machine_log(threshold(5))), level)
    assert estimate.verdict is None and "no verdict" in repr(estimate)
    assert words in estimate.unsupported_where[0]


def test_logged_probabilities_undo_a_confounder_that_the_log_lacks():
    """A hidden mood raises both the chance of an offer and the spend. An offer itself is worth exactly nothing."""
    rng = np.random.default_rng(0)
    mood = rng.integers(2, size=20_000)
    offers = rng.random(len(mood)) < (chance := 0.2 + 0.6 * mood)
    table = dict(obs=rng.normal(size=len(mood)), action=offers * 1, reward=10.0 * mood, done=np.ones(len(mood), bool))
    given = estimator_of(table | {"action_prob": np.where(offers, chance, 1 - chance)}, {})
    estimate = given.estimate(np.ones(given.dataset.rows, int))
    assert estimate.method == DOUBLY_ROBUST and estimate.estimated_return == pytest.approx(5, abs=0.3)
    blind = estimator_of(table, {})
    assert blind.estimate(np.ones(blind.dataset.rows, int)).estimated_return == pytest.approx(8, abs=0.3)


def test_a_slow_state_drifts_under_a_continuous_action():
    """x moves by a tenth of the action, and the reward is x. From 0, a constant 0.3 earns 0.03 * (0 + ... + 19)."""
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (800, 20))
    states = rng.uniform(-1, 1, (800, 1)) + np.column_stack([np.zeros(800), 0.1 * actions.cumsum(1)])
    table = dict(obs=states[:, :-1], next_obs=states[:, 1:], action=actions, reward=states[:, :-1])
    estimator = estimator_of(
        {name: one.ravel() for name, one in table.items()} | {"episode": np.arange(16_000) // 20}, {}
    )
    estimate = estimator.estimate(np.full((estimator.dataset.rows, 1), 0.3))
    assert estimate.gain == pytest.approx(0.03 * 190, rel=0.15)


def test_one_long_episode_is_judged_in_pieces_on_its_own_scale():
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=6000)
    estimator = estimator_of(
        dict(obs=rng.normal(size=6000), action=actions, reward=actions + rng.normal(size=6000)), {}
    )
    estimate = estimator.estimate(np.ones(estimator.dataset.rows, int))
    assert estimate.episodes >= 60 and estimate.interval[0] < 6000 < estimate.interval[1] < 7000


def test_the_errors_are_the_td_errors_times_the_derivatives_of_the_gain():
    rng, count = np.random.default_rng(0), 12
    rewards, arrivals = rng.normal(size=count), rng.integers(count + 1, size=count)
    ours, logged = rng.integers(count, size=(2, count, 3))

    def fitted(rewards):
        outcomes = (Outcomes(steps, rewards[steps], arrivals[steps], np.zeros((count, 0))) for steps in (ours, logged))
        real = Outcomes(np.arange(count), rewards, arrivals, np.zeros(0))
        return FittedQ(*outcomes, real, np.zeros((0, count)), np.ones(count, int), np.ones(count, bool))

    derivatives = [fitted(rewards + one).advantages.sum() - fitted(rewards).advantages.sum() for one in np.eye(count)]
    assert fitted(rewards).errors() == pytest.approx(derivatives * (rewards - rewards[logged].mean(1)))


@pytest.mark.parametrize("repeats", [False, True])
def test_trained_episodes_are_recognised_in_their_own_log_and_in_no_other(repeats):
    def pieces(seed):
        log = machine_log(threshold(5, 0.2), seed=seed)
        log = log[log.week == 0].assign(profit=1.0) if repeats else log  # one-step episodes, of which few differ
        return Pieces.of(load_dataset(log, COLUMNS, None), 0)

    is_trained = pieces(0).drawn(0.7, 10**6, 0)
    record = TrainedOn.of(pieces(0), 0, is_trained)
    assert (record.found_in(pieces(0)) == is_trained).all()
    assert not record.found_in(pieces(1)).any()
