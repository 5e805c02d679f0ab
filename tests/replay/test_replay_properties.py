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
from relive.replay.buffer import ReplayBuffer
from relive.replay.n_step import NStepReader, NStepSpec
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
    buffer = ReplayBuffer(FIELDS, ACTION, capacity)
    buffer.allow_streams(3)
    return buffer


def add_together(buffer, naive, history):
    steps = Steps.empty(len(history), FIELDS, ACTION)
    for i, move in enumerate(history):
        row = naive.play(*move)
        flags = {"start": FIRST, "terminated": TERMINATED, "truncated": TRUNCATED, "step": 0}[row.kind]
        steps.stream[i], steps.flags[i] = row.stream, flags | EXPLORED * row.explored
        steps.action[i], steps.reward[i], steps.observation["observation"][i] = row.action, row.reward, row.label
    buffer.add(steps)


def assert_agree(buffer, naive, n_step, cut=True, clip=None):
    wanted = naive.transitions(n_step, cut, clip or 100)
    assert (buffer.rows, buffer.transitions) == (len(naive.kept), len(wanted))
    if wanted:
        batch = Sampler(NStepReader(buffer, DRAWS, NStepSpec(GAMMA, n_step, cut, clip)), new_generator(0)).sample()
        start, end = batch.observation["observation"], batch.next_observation["observation"]
        assert as_set(start, batch.action, batch.reward, batch.discount, end) == wanted


@quick
@given(capacities, histories, st.integers(1, 50), n_steps, st.booleans(), st.sampled_from([None, 1, 2.5]))
def test_rows_may_arrive_in_groups_even_larger_than_the_ring(capacity, history, group, n_step, cut, clip):
    buffer, naive = new_ring(capacity), Naive(capacity)
    for first in range(0, len(history), group):
        add_together(buffer, naive, history[first : first + group])
        assert_agree(buffer, naive, n_step, cut, clip)


@quick
@given(capacities, capacities, histories, st.integers(1, 40), st.integers(1, 9), n_steps)
def test_a_ring_read_in_pieces_goes_on_in_another_of_any_size(capacity, new_capacity, history, moment, piece, n_step):
    buffer, naive = new_ring(capacity), Naive(capacity)
    pieces = {}
    # As checkpoints do, each piece is read while it is new, before later rows have linked to it.
    for first in range(0, min(moment, len(history)), piece):
        add_together(buffer, naive, history[first : min(first + piece, moment)])
        start = max(first, buffer.oldest)
        pieces[start] = buffer.read(start, buffer.end)

    copy = ReplayBuffer(FIELDS, ACTION, new_capacity)
    for start, rows in pieces.items():
        copy.write(start, rows)
    copy.load_state_dict(buffer.state_dict())
    naive.capacity, naive.kept = new_capacity, naive.kept[-new_capacity:]
    assert_agree(copy, naive, n_step)

    tails = buffer.tails.copy()
    add_together(copy, naive, history[moment:])
    assert_agree(copy, naive, n_step)
    assert np.array_equal(buffer.tails, tails)
