"""Weighting by the TD error's variance, against values worked out on paper."""

import math

import pytest
import torch

from relive.nets.branches import Branches
from relive.nets.td_variance import TDVariance


def test_it_learns_each_actions_variance_and_weighs_all_of_an_actions_outcomes_alike():
    layer = TDVariance(1, Branches((2,)))
    optimizer = torch.optim.Adam(layer.parameters(), 0.05, betas=(0.9, 0.9))
    # One action's errors are ±1. The other's are rare and large, with a variance of 900.
    choice, error = torch.tensor([0] * 10 + [1] * 10), torch.tensor([1.0, -1] * 5 + [10] * 9 + [-90])
    losses, features = torch.ones(20, requires_grad=True), torch.zeros(20, 1, requires_grad=True)
    for _ in range(600):
        optimizer.zero_grad()
        losses.grad = None
        layer.weighted(losses, error, features, choice).sum().backward()
        optimizer.step()

    assert layer.linear.bias.exp().tolist() == pytest.approx([1, 900], rel=0.05)
    usual = 30 * math.e**2  # the geometric mean, and the tolerance
    quiet, noisy = usual / (usual + 1), usual / (usual + 900)
    wanted = [2 * quiet / (quiet + noisy)] * 10 + [2 * noisy / (quiet + noisy)] * 10
    assert losses.grad.tolist() == pytest.approx(wanted, rel=0.05)
    assert features.grad is None
