"""The public replay, on cases worked out on paper."""

from collections import Counter

import numpy as np
import pytest
from gymnasium import spaces
from toy_envs import box

import relive


def new_replay(capacity=100, seed=0):
    return relive.Replay(box(), spaces.Discrete(3), capacity, seed=seed)


def drawn(replay, size=200, **window):
    batch = replay.sample(size, **window)
    columns = (batch.observation, batch.action, batch.reward, batch.discount, batch.next_observation)
    return set(zip(*(column.tolist() for column in columns), strict=True))


@pytest.mark.parametrize(
    ("ending", "discounts"),
    [(dict(truncated=True), (0.25, 0.5)), (dict(terminated=True), (0, 0)), (dict(terminated=1, truncated=1), (0, 0))],
)
def test_n_step_return_at_an_episodes_end(ending, discounts):
    replay = new_replay()
    replay.start(10)
    replay.add(1, 1, 11)
    replay.add(2, 2, 12, **ending)
    replay.start(20)
    assert drawn(replay, gamma=0.5, n_step=3) == {(10, 1, 2, discounts[0], 12), (11, 2, 2, discounts[1], 12)}


def test_return_ends_before_an_explored_action_but_may_begin_with_one():
    replay = new_replay()
    replay.start(0)
    for step, explored in enumerate([False, True, False], 1):
        replay.add(0, step, step, explored=explored)
    assert drawn(replay, gamma=0.5, n_step=3) == {(0, 0, 1, 0.5, 1), (1, 0, 3.5, 0.25, 3), (2, 0, 3, 0.5, 3)}


def test_draws_are_uniform_whatever_the_episodes_lengths():
    replay, label = new_replay(capacity=50), 0
    for length in [1, 9, 1, 1, 20, 2, 1] * 3:
        replay.start(label)
        for step in range(length):
            replay.add(0, 0, label + step + 1, terminated=step == length - 1)
        label += length + 1
    counts = np.array(list(Counter(replay.sample(2000 * len(replay)).observation.tolist()).values()))
    assert len(counts) == len(replay)
    chi_square, freedom = ((counts - 2000) ** 2 / 2000).sum(), len(counts) - 1
    assert abs(chi_square - freedom) < 4 * (2 * freedom) ** 0.5


def test_a_seed_repeats_the_draws_and_each_batch_is_new():
    def batches(seed):
        replay = new_replay(seed=seed)
        replay.start(0)
        for step in range(50):
            replay.add(0, 0, step + 1)
        return [batch.observation.tolist() for batch in [replay.sample(20), replay.sample(20)]]

    first, second = batches(1)
    assert [first, second] == batches(1)
    assert first != second
    assert first != batches(2)[0]


def test_batches_have_the_shape_and_types_of_their_spaces():
    observations = spaces.Dict(a=box(2, dtype=np.float64), b=spaces.Tuple([spaces.Discrete(3, start=-1), box(2, 2)]))
    replay = relive.Replay(observations, box(2), 10)
    first, second, action = observations.sample(), observations.sample(), np.array([0.5, -2], np.float32)
    replay.start(first)
    replay.add(action, np.array([3]), second)
    batch = replay.sample(1)
    for found, given in ((batch.observation, first), (batch.next_observation, second)):
        assert isinstance(found["b"], tuple)
        for leaf, wanted in zip((found["a"], *found["b"]), (given["a"], *given["b"]), strict=True):
            np.testing.assert_array_equal(leaf[0], wanted, strict=True)
    np.testing.assert_array_equal(batch.action[0], action, strict=True)
    assert batch.reward.tolist() == [3]


def test_a_refused_step_leaves_no_trace():
    replay = new_replay()
    replay.start(0)
    for action, reward, observation in [(3, 0, 1), (0, np.nan, 1), (0, 0, np.inf), (0, 0, [1, 2]), (0.5, 0, 1)]:
        with pytest.raises(relive.ReliveError):
            replay.add(action, reward, observation, terminated=True)
    replay.add(1, 5, 1)
    assert drawn(replay, gamma=1) == {(0, 1, 5, 1, 1)}


def test_streams_that_come_and_go_do_not_grow_the_replay():
    replay = new_replay()
    for user in range(500):
        replay.start(0, stream=f"user {user}")
        if user:
            replay.add(0, 0, 1, True, stream=f"user {user - 1}")
    assert len(replay._buffer.tails) == 2


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda replay: replay.sample(1), "no transition"),
        (lambda replay: replay.add(0, 0, 0), r"Call start\("),
        (lambda replay: replay.sample(0), "batch_size must be at least 1"),
        (lambda replay: replay.sample(1, gamma=1.5), "gamma must be at most 1"),
        (lambda replay: replay.sample(1, n_step=0), "n_step must be at least 1"),
        (lambda replay: replay.sample(1, n_step=10**30), "n_step must be"),
        (lambda replay: new_replay(capacity=1), "capacity must be at least 2"),
        (lambda replay: new_replay(capacity=10**13), "would fit"),
        (lambda replay: relive.Replay(box(), spaces.Tuple([box(), box()]), 5), "Flatten"),
    ],
)
def test_mistakes_are_explained(mistake, words):
    with pytest.raises(relive.ReliveError, match=words):
        mistake(new_replay())
