"""Reward centring, against values that can be worked out on paper."""

import numpy as np
import pytest
import torch
from small_runs import Run
from toy_envs import Constant

import relive
from relive.nets.scaling.value_offset import ValueOffset


def test_an_offset_is_taken_from_each_reward_as_far_as_the_discount_does_not_carry_it():
    offset = ValueOffset()
    offset.value.fill_(5)
    assert offset(torch.ones(3), torch.tensor([0.8, 0.64, 0.0])).tolist() == pytest.approx([0, -0.8, -4], abs=1e-6)


def test_one_step_follows_the_weighted_mean_target():
    offset = ValueOffset()
    offset.follow(torch.tensor([2.0, 6.0, 1e6]), torch.tensor([0.8, 0.8, 1.0]), torch.tensor([3.0, 1.0, 0.0]))
    assert offset.fading.item() == pytest.approx(1 + 0.05 * (0.2 - 1))
    assert offset.value.item() == pytest.approx(0.01 * 3 / 0.96)


@pytest.mark.parametrize(("discount", "wanted"), [(0.8, 5), (0.0, 1)])
def test_beside_a_network_of_zeros_the_offset_becomes_the_whole_value(discount, wanted):
    offset, discounts = ValueOffset(), torch.full((4,), discount)
    for _ in range(1000):
        offset.follow(offset(torch.ones(4), discounts), discounts, None)
    assert offset.value.item() == pytest.approx(wanted, rel=1e-3)


@pytest.mark.parametrize(
    ("length", "ending", "n_step", "wanted"), [(4, "truncated", 1, 5), (4, "truncated", 3, 5), (1, "terminated", 1, 1)]
)
def test_a_centred_policy_gives_the_true_values(length, ending, n_step, wanted):
    settings = dict(steps=700, updates_per_step=1, gamma=0.8, n_step=n_step, learning_rate=0.01, tau=0.2, epsilon=1.0)
    run = Run(Constant, "dqn", env_kwargs=dict(length=length, ending=ending), center_rewards=True, **settings)
    np.testing.assert_allclose(relive.load(run.result.run).values(np.ones(3)), [wanted] * 2, rtol=0.02)
    assert run.training._loop.compiled.agent.offset.value.item() == pytest.approx(wanted, rel=0.1)
