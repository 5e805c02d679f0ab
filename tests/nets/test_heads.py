"""Heads, distributional losses and soft or masked targets, on values worked out on paper."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from toy_envs import box

import relive
from relive.agents.default_rules import sized
from relive.agents.factory import build_agent
from relive.core.observation_spec import MASK, ObservationSpec
from relive.core.types import Batch
from relive.engine.optimizers import RMSprop
from relive.envs.spaces import Spaces, fields_of
from relive.nets.heads import ValueHead
from relive.ops.distributional import categorical_projection, cross_entropy, projection_by_pairs, quantile_loss
from relive.ops.td_targets import masked_argmax, soft_policy

t = torch.tensor


@pytest.mark.parametrize("offset", [0, 10_000])
def test_a_return_is_shared_between_the_atoms_beside_it(offset):
    returns = t([[-0.75, 0.5], [0, 1], [-9, 9]])  # between atoms, exactly on them, and beyond the ends
    projected = categorical_projection(returns + offset, t([[0.4, 0.6]] * 3), t([-1.0, 0, 1]) + offset)
    np.testing.assert_allclose(projected, [[0.3, 0.4, 0.3], [0, 0.4, 0.6], [0.4, 0, 0.6]], atol=1e-6)


def test_a_projection_loses_no_chance_on_a_narrow_range_far_from_zero():
    atoms = torch.linspace(1000, 1001, 51)
    projected = categorical_projection(torch.linspace(1000, 1001, 333)[:, None], torch.ones(333, 1), atoms)
    np.testing.assert_allclose(projected.sum(1), 1, atol=1e-5)


def test_the_projection_that_a_gpu_uses_agrees():
    torch.manual_seed(0)
    returns, probs, atoms = 4 * torch.randn(200, 7), torch.rand(200, 7), torch.linspace(-5, 5, 11)
    returns[:20] = returns[:20].round()  # on atoms, and on both ends
    by_pairs = projection_by_pairs((returns + 5).clamp(0, 10), probs, 11)
    np.testing.assert_allclose(categorical_projection(returns, probs, atoms), by_pairs, atol=1e-5)


def test_a_projection_passes_a_nan_on():
    assert categorical_projection(t([[math.nan]]), t([[1.0]]), t([0.0, 1, 2])).isnan().any()


def test_cross_entropy():
    assert cross_entropy(t([[0, math.log(3)]]), t([[0.5, 0.5]])).item() == pytest.approx(-math.log(3 / 16) / 2)


@pytest.mark.parametrize("kappa", [0, 1, 2])
def test_quantile_loss(kappa):
    # The errors are 1 and 2.5 at the fraction 0.25, and -1 and 0.5 at 0.75. They lean 0.25, 0.25, 0.25 and 0.75.
    sizes = {0: [1, 2.5, 1, 0.5], 1: [0.5, 2, 0.5, 0.125], 2: [0.25, 1.5, 0.25, 0.0625]}[kappa]
    wanted = np.dot(sizes, [0.25, 0.25, 0.25, 0.75]) / 2
    assert quantile_loss(t([[0.0, 2]]), t([[0.25, 0.75]]), t([[1, 2.5]]), kappa).item() == wanted


def test_an_illegal_action_is_never_the_best_and_has_no_chance():
    values, mask = t([[-1e20, 9, -2e20], [0, 9, 0.5 * math.log(3)]]), t([[True, False, True]] * 2)
    assert masked_argmax(values, mask).tolist() == [0, 2]
    policy, scaled_logs = soft_policy(values, mask, 0.5)
    np.testing.assert_allclose(policy, [[1, 0, 0], [0.25, 0, 0.75]], rtol=1e-6)
    assert scaled_logs[1, [0, 2]].tolist() == pytest.approx([0.5 * math.log(0.25), 0.5 * math.log(0.75)])


def test_the_dueling_mean_is_over_the_legal_actions():
    head = ValueHead(4, 3, dueling=True)
    head.linear.weight.data, head.linear.bias.data = torch.eye(4), torch.zeros(4)
    features = t([[10.0, 1, 3, 8]])  # the value, and three advantages
    assert head(features).tolist() == [[7, 9, 14]]
    assert head(features, t([[True, True, False]])).tolist() == [[9, 11, 16]]


def test_an_extra_loss_gets_the_same_values_from_the_network_under_a_mask():
    def gap(network, batch, values):
        return (network(batch.observation) - values).abs().max()

    task = Spaces(box(2), spaces.Discrete(3), ObservationSpec(fields_of(box(2)), (3,), masked=True))
    seen = {"observation": torch.ones(1, 2), MASK: t([[True, False, False]])}
    agent = build_agent(relive.DQN(extra_loss=gap), task)
    assert agent.loss(Batch(seen, t([0]), t([1.0]), t([0.5]), seen))[1]["extra_loss"] == 0


def test_a_single_implicit_target_does_not_pick_the_lucky_draws():
    class SafeOrRisky(torch.nn.Module):
        def forward(self, observation, taus):  # the first pays 0, and the second -11 or 9
            taus = taus.expand(len(observation["observation"]), -1)
            return torch.stack([0 * taus, torch.where(taus < 0.5, -11.0, 9.0)], 1)

    settings = sized(relive.DQN(head="implicit", double=False, hidden=(4,)), steps=10, replay_rows=10)
    agent, seen = build_agent(settings, Spaces(box(2), spaces.Discrete(2))), {"observation": torch.ones(200, 2)}
    agent.target = SafeOrRisky()
    batch = Batch(seen, torch.zeros(200, dtype=torch.int64), torch.zeros(200), torch.ones(200), seen)
    assert set(agent.loss(batch)[1]["target"].tolist()) == {0}


@pytest.mark.parametrize(("in_root", "divisor"), [(True, 5), (False, 19)])
def test_rmsprop_may_add_its_epsilon_under_the_root(in_root, divisor):
    # A first gradient of 6 makes the mean 3 and the mean square 18, so the variance is 9.
    optimizer = RMSprop(decay=0.5, epsilon=16, centered=True, epsilon_in_root=in_root)
    weights, tensor = np.zeros(1, np.float32), torch.zeros(1)
    optimizer.stepping(weights, np.float32([6]), np.zeros((3, 1), np.float32), np.array([1, 0.1]))()
    optimizer.step_tensors(tensor, t([6.0]), torch.zeros(3, 1), *t(optimizer.step_scalars(1, 0.1)))
    assert [weights.item(), tensor.item()] == pytest.approx([-0.6 / divisor] * 2)
