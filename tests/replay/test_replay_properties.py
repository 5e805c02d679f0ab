"""The replay against a naive list of episodes, over generated histories."""

import numpy as np
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from naive_replay import GAMMA, Naive, as_set, capacities, feed, histories, n_steps, quick
from toy_envs import box

import relive
from relive.core.types import EXPLORED, FIRST, TERMINATED, TRUNCATED, Steps
from relive.envs.spaces import fields_of
from relive.replay.buffer import Ring
from relive.replay.kernels import Window
from relive.replay.rng import new_generator
from relive.replay.sampler import Sampler

DRAWS = 600  # of at most 20 transitions: the chance of missing one is below 1e-12
FIELDS, ACTION = fields_of(box()), fields_of(spaces.Discrete(3), "action")[0]


@quick
@given(capacities, histories, n_steps, st.sets(st.integers(0, 40), max_size=2))
def test_replay_offers_exactly_the_naive_transitions(capacity, history, n_step, clears):
    replay, naive = relive.Replay(box(), spaces.Discrete(3), capacity, seed=0), Naive(capacity)
    for index, move in enumerate(history):
        feed(replay, naive.play(*move))
        if index in clears:
            replay.clear()
            naive.clear()
        wanted = naive.transitions(n_step)
        assert len(replay) == len(wanted)
        if wanted and index % 3 == 0:
            batch = replay.sample(DRAWS, gamma=GAMMA, n_step=n_step)
            start, end = batch.observation, batch.next_observation
            assert as_set(start, batch.action, batch.reward, batch.discount, end) == wanted


def new_ring(capacity):
    ring = Ring(FIELDS, ACTION, capacity)
    ring.allow_streams(3)
    return ring


def add_together(ring, naive, history):
    steps = Steps.empty(len(history), FIELDS, ACTION)
    for i, move in enumerate(history):
        row = naive.play(*move)
        flags = {"start": FIRST, "terminated": TERMINATED, "truncated": TRUNCATED, "step": 0}[row.kind]
        steps.stream[i], steps.flags[i] = row.stream, flags | EXPLORED * row.explored
        steps.action[i], steps.reward[i], steps.observation["observation"][i] = row.action, row.reward, row.label
    ring.add(steps)


def assert_agree(ring, naive, n_step, cut=True, clip=None):
    wanted = naive.transitions(n_step, cut, clip or 100)
    assert (ring.rows, ring.transitions) == (len(naive.kept), len(wanted))
    if wanted:
        batch = Sampler(ring, DRAWS, Window(GAMMA, n_step, cut, clip), new_generator(0)).sample()
        start, end = batch.observation["observation"], batch.next_observation["observation"]
        assert as_set(start, batch.action, batch.reward, batch.discount, end) == wanted


@quick
@given(capacities, histories, st.integers(1, 50), n_steps, st.booleans(), st.sampled_from([None, 1, 2.5]))
def test_rows_may_arrive_in_groups_even_larger_than_the_ring(capacity, history, group, n_step, cut, clip):
    ring, naive = new_ring(capacity), Naive(capacity)
    for first in range(0, len(history), group):
        add_together(ring, naive, history[first : first + group])
        assert_agree(ring, naive, n_step, cut, clip)


@quick
@given(capacities, capacities, histories, st.integers(1, 40), st.integers(1, 9), n_steps)
def test_a_ring_read_in_pieces_goes_on_in_another_of_any_size(capacity, new_capacity, history, moment, piece, n_step):
    ring, naive = new_ring(capacity), Naive(capacity)
    pieces = {}
    # As checkpoints do, each piece is read while it is new, before later rows have linked to it.
    for first in range(0, min(moment, len(history)), piece):
        add_together(ring, naive, history[first : min(first + piece, moment)])
        start = max(first, ring.oldest)
        pieces[start] = ring.read(start, ring.end)

    copy = Ring(FIELDS, ACTION, new_capacity)
    for start, rows in pieces.items():
        copy.write(start, rows)
    copy.restore(ring.state())
    naive.capacity, naive.kept = new_capacity, naive.kept[-new_capacity:]
    assert_agree(copy, naive, n_step)

    tails = ring.tails.copy()
    add_together(copy, naive, history[moment:])
    assert_agree(copy, naive, n_step)
    assert np.array_equal(ring.tails, tails)
