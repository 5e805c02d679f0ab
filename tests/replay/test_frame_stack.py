"""History, shifts and lost lives in sampled batches, against naive lists."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from naive_replay import Naive, histories, quick

import relive
from relive.core.observation_spec import MASK, PAST_ACTIONS, ObservationSpec
from relive.core.types import FIRST, LOST_LIFE, TERMINATED, TRUNCATED, Field, Steps
from relive.replay.buffer import ReplayBuffer
from relive.replay.n_step import NStepReader, NStepSpec
from relive.replay.prioritized import PrioritizedSelector
from relive.replay.rng import new_generator
from relive.replay.sampler import Sampler
from relive.replay.transforms import RandomShift

ACTIONS = 3
ACTION = Field("action", (), (), "int64")
LABEL = Field("label", ("label",), (1,), "float32")


def image(name, channels, dtype="uint8", size=(3, 5)):
    return Field(name, (name,), (*size, channels), dtype, is_image=True)


FIELDS = (LABEL, image("grey", 1), image("colour", 3), image("floats", 1, "float32"))


def frame(field, label):
    """No two rows, pixels or channels look alike."""
    if field.name == MASK:
        return (label % 7 + 1) >> np.arange(ACTIONS) & 1
    return ((label + 37 * np.arange(field.size)) % 256).reshape(field.shape)


def add(buffer, priorities, rows):
    steps = Steps.empty(len(rows), buffer.fields, ACTION)
    for i, row in enumerate(rows):
        steps.flags[i] = {"start": FIRST, "terminated": TERMINATED, "truncated": TRUNCATED, "step": 0}[row.kind]
        steps.stream[i], steps.action[i] = row.stream, row.action
        for field in buffer.fields:
            steps.observation[field.name][i] = frame(field, row.label)
    buffer.add(steps)
    if priorities:
        priorities.on_add(steps)


def stack(episode, step, history):
    return [episode[max(i, 0)] for i in range(step + 1 - history, step + 1)]


def assert_seen(obs_spec, found, rows):
    for field in FIELDS:
        frames = [frame(field, row.label) for row in rows]
        wanted = np.concatenate(frames, 2) if field.is_image else np.stack(frames) if len(rows) > 1 else frames[0]
        assert np.array_equal(found[field.name], wanted)
    assert np.array_equal(found[MASK], frame(obs_spec.stored[-1], rows[-1].label))
    if obs_spec.past_actions:
        assert found[PAST_ACTIONS].tolist() == [ACTIONS if row.kind == "start" else row.action for row in rows]


@pytest.mark.parametrize("prioritized", [False, True])
@settings(quick, max_examples=50)
@given(st.integers(2, 20), histories, st.integers(1, 25), st.integers(1, 5), st.integers(1, 3), st.booleans())
def test_stacks_never_cross_an_episode_or_the_write_position(prioritized, capacity, moves, group, history, n, actions):
    obs_spec = ObservationSpec(FIELDS, (ACTIONS,), history=history, past_actions=actions, masked=True)
    buffer, naive = ReplayBuffer(obs_spec.stored, ACTION, capacity), Naive(capacity)
    buffer.allow_streams(3)
    priorities = PrioritizedSelector(buffer, history, alpha=1, floor=1e-6) if prioritized else None
    sampler = Sampler(NStepReader(buffer, 600, NStepSpec(0.5, n), obs_spec), new_generator(0), priorities)
    for first in range(0, len(moves), group):
        add(buffer, priorities, [naive.play(*move) for move in moves[first : first + group]])
        wanted = {
            row.label: (stack(episode, step, history), stack(episode, min(step + n, len(episode) - 1), history))
            for episode in naive.episodes
            for step, row in enumerate(episode[:-1])
            if stack(episode, step, history)[0].label in naive.kept
        }
        if not wanted:
            with pytest.raises(relive.ReliveError, match="no transition"):
                sampler.sample()
            continue
        batch = sampler.sample()
        labels, places = np.unique(batch.observation["label"].reshape(600, -1)[:, -1], return_index=True)
        assert set(labels) == set(wanted)
        for label, place in zip(labels, places, strict=True):
            for side, rows in zip((batch.observation, batch.next_observation), wanted[label], strict=True):
                assert_seen(obs_spec, {name: column[place] for name, column in side.items()}, rows)


@pytest.mark.parametrize(
    ("channels", "dtype", "history", "most"), [(1, "uint8", 4, 2), (3, "uint8", 1, 1), (3, "float32", 2, 2)]
)
def test_a_shift_is_a_crop_of_the_padded_stack_drawn_for_each_side(channels, dtype, history, most):
    field, naive = image("image", channels, dtype, (6, 7)), Naive(9)
    obs_spec = ObservationSpec((field, LABEL), (ACTIONS,), history=history)
    buffer = ReplayBuffer(obs_spec.stored, ACTION, 9)
    add(buffer, None, [naive.play("step", 0, 0, 0, False) for _ in range(6)])
    stored = buffer.observation["image"].copy()
    batch = Sampler(
        NStepReader(buffer, 500, NStepSpec(0.5), obs_spec), new_generator(0), None, [RandomShift(most)]
    ).sample()

    offsets, shifts = list(itertools.product(range(2 * most + 1), repeat=2)), []
    for side in (batch.observation, batch.next_observation):
        for found, labels in zip(side["image"], side["label"].astype(int), strict=True):
            whole = np.concatenate([frame(field, label) for label in labels.ravel()], 2)
            padded = np.pad(whole, ((most, most), (most, most), (0, 0)), "edge")
            (shift,) = [i for i, (y, x) in enumerate(offsets) if np.array_equal(found, padded[y : y + 6, x : x + 7])]
            shifts.append(shift)
    assert np.bincount(shifts) * len(offsets) / 1000 == pytest.approx(np.ones(len(offsets)), abs=0.5)
    assert np.equal(shifts[:500], shifts[500:]).mean() < 2 / len(offsets)
    assert np.array_equal(buffer.observation["image"], stored)


@pytest.mark.parametrize(
    ("ends", "wanted"),
    [
        (True, {((0, 0), 2, 0, 2), ((0, 1), 2, 0, 2), ((1, 2), 8, 0.25, 4), ((2, 3), 8, 0.5, 4)}),
        (False, {((0, 0), 3, 0.125, 3), ((0, 1), 6, 0.125, 4), ((1, 2), 8, 0.25, 4), ((2, 3), 8, 0.5, 4)}),
    ],
)
def test_a_lost_life_ends_a_return_on_request_but_never_the_history(ends, wanted):
    obs_spec = ObservationSpec((LABEL,), (ACTIONS,), history=2)
    buffer, steps = ReplayBuffer(obs_spec.stored, ACTION, 9), Steps.empty(5, obs_spec.stored, ACTION)
    steps.flags[:], steps.reward[:] = [FIRST, 0, LOST_LIFE, 0, 0], [0, 1, 2, 4, 8]
    steps.observation["label"][:, 0] = range(5)
    buffer.add(steps)
    batch = Sampler(
        NStepReader(buffer, 200, NStepSpec(0.5, 3, end_on_life_loss=ends), obs_spec), new_generator(0)
    ).sample()
    starts, lasts = map(tuple, batch.observation["label"][..., 0]), batch.next_observation["label"][:, -1, 0]
    assert set(zip(starts, batch.reward, batch.discount, lasts, strict=True)) == wanted
