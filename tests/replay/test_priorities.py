"""Prioritised replay: the public interface on paper and against a naive list, and the sum tree's edges."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from naive_replay import GAMMA, Naive, as_set, capacities, feed, histories, n_steps, quick
from toy_envs import box

import relive
from relive.replay.prioritized import find_leaf

FLOOR = 1e-6


def filled(priorities, capacity=100, alpha=1.0, seed=0):
    """One episode, in which transition i has observation and id i."""
    replay = relive.Replay(box(), spaces.Discrete(3), capacity, seed=seed, prioritized=True, alpha=alpha)
    replay.start(0)
    for step in range(len(priorities)):
        replay.add(0, 0, step + 1)
    stated = [i for i, priority in enumerate(priorities) if priority is not None]
    replay.update_priorities(stated, [priorities[i] for i in stated])
    return replay


def shares(replay, size=1000):
    return np.bincount(replay.sample(size).observation.astype(int)) / size


def test_priorities_one_and_three_are_drawn_one_to_three_with_weights_one_and_a_third():
    batch = filled([1, -3]).sample(400, beta=1)
    assert np.bincount(batch.ids).tolist() == [100, 300]
    assert batch.weight == pytest.approx(np.where(batch.observation == 0, 1, 1 / 3), rel=1e-5)


def test_alpha_and_beta_default_to_the_papers():
    batch = filled([1, 32], alpha=None).sample(900)  # 32 ** 0.6 is 8
    assert np.bincount(batch.ids).tolist() == [100, 800]
    assert batch.weight == pytest.approx(np.where(batch.ids == 0, 1, 8**-0.4), rel=1e-5)


def test_alpha_zero_draws_uniformly_and_beta_zero_corrects_nothing():
    assert shares(filled([0, 5, 500, 1], alpha=0)).tolist() == [0.25] * 4
    assert set(filled([1, 3]).sample(40, beta=0).weight) == {1}


def test_single_draws_have_the_right_chances_too():
    replay = filled([1, 2, 0, 5])
    counts = np.bincount([replay.sample(1).ids[0] for _ in range(1500)])
    assert counts / 1500 == pytest.approx([1 / 8, 2 / 8, 0, 5 / 8], abs=0.04)


def test_a_new_row_enters_at_one_and_later_at_the_highest_priority_so_far():
    assert shares(filled([0.25, None])) == pytest.approx([0.2, 0.8], abs=0.002)
    replay = filled([1, 8])
    replay.update_priorities([1], [1])
    replay.add(0, 0, 3)
    assert shares(replay) == pytest.approx([0.1, 0.1, 0.8], abs=0.002)


def test_an_error_of_zero_keeps_a_chance():
    assert shares(filled([0, 0, FLOOR])) == pytest.approx([0.25, 0.25, 0.5], abs=0.002)


def test_a_seed_repeats_the_draws_and_a_batch_is_not_overwritten_by_the_next():
    replay = filled(range(50))
    first = replay.sample(8)
    ids, weights = first.ids.tolist(), first.weight.tolist()
    assert replay.sample(8).ids.tolist() != ids
    assert (first.ids.tolist(), first.weight.tolist()) == (ids, weights)
    assert filled(range(50)).sample(8).ids.tolist() == ids != filled(range(50), seed=1).sample(8).ids.tolist()


@settings(quick, max_examples=50)
@given(capacities, histories, n_steps, st.sets(st.integers(0, 40), max_size=2), st.sampled_from([0.5, 1, 2]))
def test_chances_and_weights_are_those_of_a_naive_list(capacity, history, n_step, clears, alpha):
    replay = relive.Replay(box(), spaces.Discrete(3), capacity, seed=0, prioritized=True, alpha=alpha)
    naive, rng = Naive(capacity), np.random.default_rng(0)
    priorities, highest, handed_out, draws = {}, 1.0, {}, 3000  # the first by label, and the third by id
    for index, move in enumerate(history):
        feed(replay, naive.play(*move))
        if index in clears:
            replay.clear()
            naive.clear()
        wanted = naive.transitions(n_step)
        priorities = {label: priorities.get(label, highest) for label, *_ in wanted}
        if not wanted or index % 3:
            continue

        # Any id that was ever handed out may come back, long after its row has gone.
        late = {key: rng.uniform(1, 4) for key in handed_out if rng.random() < 0.4}
        replay.update_priorities(list(late), list(late.values()))
        for key, error in late.items():
            if handed_out[key] in priorities:
                priorities[handed_out[key]], highest = error + FLOOR, max(highest, error + FLOOR)

        batch = replay.sample(draws, gamma=GAMMA, n_step=n_step, beta=0.7)
        assert as_set(batch.observation, batch.action, batch.reward, batch.discount, batch.next_observation) == wanted
        labels, firsts, counts = np.unique(batch.observation, return_index=True, return_counts=True)
        masses = np.array([priorities[label] for label in labels]) ** alpha
        assert np.abs(counts - draws * masses / masses.sum()).max() < 2  # stratified draws are this close
        np.testing.assert_allclose(batch.weight[firsts], (masses.min() / masses) ** 0.7, rtol=1e-5)
        for key, label in as_set(batch.ids, batch.observation):
            assert handed_out.setdefault(key, label) == label


@pytest.mark.parametrize("capacity", [2, 8, 9, 64, 65, 513])
def test_a_draw_at_either_end_of_the_tree_finds_a_transition(capacity):
    for count in {1, capacity // 2, capacity - 1}:
        priorities = filled(np.random.default_rng(0).random(count), capacity)._priorities
        tree, levels = priorities._tree, priorities._levels
        assert find_leaf(tree, levels, 0.0) == 0
        for mass in (np.nextafter(tree[-1], 0), tree[-1], 1.001 * tree[-1]):
            assert find_leaf(tree, levels, mass) == count - 1


def test_millions_of_updates_leave_no_rounding_to_draw_an_empty_row():
    replay, rng = filled([None] * 300, capacity=1000), np.random.default_rng(0)
    replay.update_priorities(rng.integers(300, size=2_000_000), 10 ** rng.uniform(-8, 16, 2_000_000))
    replay.update_priorities(np.arange(300), np.zeros(300))
    assert np.bincount(replay.sample(3000).ids).tolist() == [10] * 300


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_errors_may_be_a_column_of_a_tensor_with_a_gradient(dtype):
    replay = filled([None, None])
    replay.update_priorities(torch.arange(2), torch.tensor([[1], [-3]], dtype=dtype, requires_grad=True))
    assert shares(replay).tolist() == [0.25, 0.75]


@pytest.mark.parametrize(
    ("ids", "errors", "words"),
    [
        ([0, 1], [5, np.nan], "NaN"),
        ([0, 1], [5, -np.inf], "infinite"),
        ([0, 1], [5, 1e200], "large"),
        ([0, 1], [5], "one for each"),
        ([0, 1], 5, "one for each"),
        ([0, 1], np.ones((2, 2)), "one for each"),
        (None, [5], "one for each"),
        ([0, 1], ["a", "b"], "an error for each"),
        ([0, 3], [5, 5], "never gave out"),
        ([0, -1], [5, 5], "never gave out"),
        ([0.0, 0.5], [5, 5], "never gave out"),
    ],
    ids=str,
)
def test_a_bad_update_is_explained_and_changes_nothing(ids, errors, words):
    replay = filled([1, 3])
    with pytest.raises(relive.ReliveError, match=words):
        replay.update_priorities(ids, errors)
    assert shares(replay).tolist() == [0.25, 0.75]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: filled([]).sample(1), "no transition"),
        (lambda: filled([1]).sample(1, beta=1.5), "beta must be at most 1"),
        (lambda: filled([1], alpha=-1), "alpha must be at least 0"),
        (lambda: relive.Replay(box(), box(), 5, alpha=0.5), "prioritized"),
        (lambda: relive.Replay(box(), box(), 5).sample(1, beta=0.5), "prioritized=True"),
        (lambda: relive.Replay(box(), box(), 5).update_priorities([0], [1]), "prioritized=True"),
    ],
)
def test_mistakes_are_explained(mistake, words):
    with pytest.raises(relive.ReliveError, match=words):
        mistake()
