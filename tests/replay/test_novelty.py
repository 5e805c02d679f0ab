"""The novelty bonus, against counts made by hand."""

import gymnasium as gym
import numpy as np
import pytest
from small_runs import Run, refusal

from relive.core.types import FIRST, Field, Steps
from relive.replay.buffer import ReplayBuffer
from relive.replay.n_step import NStepReader, NStepSpec
from relive.replay.novelty import NoveltyBonus

FIELD, ACTION = Field("observation", (), (1,), "float32"), Field("action", (), (), "int64")


def add(buffer, places, is_new_episode=False):
    steps = Steps.empty(len(places), (FIELD,), ACTION)
    steps.observation["observation"][:, 0] = places
    steps.flags[0] = FIRST * is_new_episode
    buffer.add(steps)


def bonuses(bonus, buffer, starts, n_step):
    reader = NStepReader(buffer, len(starts), NStepSpec(0.5, n_step))
    reader.starts[:] = starts
    bonus.before_batches()
    for stage in (reader.reading_returns(), *bonus.relabeling(reader, None)):
        stage()
    return reader.batch.reward.tolist()


def test_each_step_of_a_return_earns_by_the_visits_so_far():
    buffer = ReplayBuffer((FIELD,), ACTION, 16)
    bonus = NoveltyBonus(buffer, lambda: 2.0)
    add(buffer, [0, 0, 0, 0, 10], is_new_episode=True)
    assert bonuses(bonus, buffer, [0, 3], 1) == pytest.approx([2 / 2, 2 / 1])
    assert bonuses(bonus, buffer, [2, 3], 2) == pytest.approx([1 + 0.5 * 2, 2])
    add(buffer, [10, 10, 10])
    assert bonuses(bonus, buffer, [3], 1) == pytest.approx([2 / 2])

    restored = NoveltyBonus(buffer, lambda: 2.0)
    restored.load_state_dict(bonus.state_dict())
    assert bonuses(restored, buffer, [0, 3], 1) == pytest.approx([1, 1])  # no row is counted twice


class Lock(gym.Env):
    """Eight right choices of three in a row pay 1. Random play does that once in 6,561 tries."""

    observation_space, action_space, CODE = gym.spaces.Discrete(9), gym.spaces.Discrete(3), (2, 0, 1, 1, 0, 2, 1, 0)

    def reset(self, *, seed=None, options=None):
        self.stage = 0
        return 0, {}

    def step(self, action):
        is_right = action == self.CODE[self.stage]
        self.stage += int(is_right)
        return self.stage, float(self.stage == 8), bool(self.stage == 8 or not is_right), False, {}


def test_it_opens_a_lock_that_epsilon_greedy_does_not():
    given = dict(steps=3000, hidden=32, batch_size=32, learning_rate=0.003, executor="auto")
    with_bonus, without = (Run(Lock, novelty_bonus=size, **given) for size in (0.3, 0))
    assert np.mean(with_bonus.returns[-20:]) > 0.5 > 0.1 > np.mean(without.returns[-20:])


def test_images_are_refused_rather_than_read_as_plain_numbers():
    assert "novelty_bonus cannot apply to images" in refusal("relive/PixelGrid-v0", novelty_bonus=0.3)
