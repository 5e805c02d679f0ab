"""Branches and the distributions over them, against an enumeration of the joint actions."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch import distributions
from torch.testing import assert_close

from relive.agents.distributions import CategoricalPolicy, MixedPolicy, SquashedGaussian
from relive.nets.branches import Branches

ROWS = 20


class Case:
    """Random outputs and masks, with every joint action written out."""

    def __init__(self, counts, is_masked):
        torch.manual_seed(0)
        self.counts, self.branches = counts, Branches(counts)
        self.actions = torch.tensor(list(itertools.product(*map(range, counts))))
        self.values = torch.randn(ROWS, sum(counts)) - 5  # below any padding of zeros
        draws = torch.rand(ROWS, sum(counts)).split(counts, 1)
        legal = torch.cat([(part > 0.5) | (part == part.max(1, keepdim=True).values) for part in draws], 1)
        self.mask = legal if is_masked else None
        self.legal_choices = legal | (not is_masked)
        self.is_legal = self.joint(self.legal_choices.long()) == len(counts)

    def joint(self, outputs):
        """Returns each joint action's sum of outputs, [rows, joint actions, ...]."""
        return sum(
            part[:, choices] for part, choices in zip(outputs.split(self.counts, 1), self.actions.T, strict=True)
        )

    def legal_values(self):
        return self.joint(self.values).masked_fill(~self.is_legal, -torch.inf)


@pytest.fixture(params=itertools.product([(3, 3), (2, 5, 3), (4, 1, 2)], [False, True]), ids=str)
def case(request):
    return Case(*request.param)


def test_argmax_is_the_best_legal_joint_action(case):
    assert_close(case.branches.argmax(case.values, case.mask), case.actions[case.legal_values().argmax(1)])


@pytest.mark.parametrize("quantiles", [(), (4,)])
def test_gather_is_the_joint_actions_value(case, quantiles):
    outputs, taken = torch.randn(*case.values.shape, *quantiles), torch.randint(len(case.actions), (ROWS,))
    assert_close(case.branches.gather(outputs, case.actions[taken]), case.joint(outputs)[range(ROWS), taken])


@pytest.mark.parametrize("temperature", [0.03, 2])
def test_the_soft_policies_multiply_to_the_joint_softmax(case, temperature):
    probs, scaled_logs = case.branches.soft_policy(case.values, case.mask, temperature)
    wanted = (case.legal_values() / temperature).log_softmax(1)
    assert_close(case.joint(probs.log()).exp(), wanted.exp(), atol=1e-4, rtol=0)
    assert_close(case.joint(scaled_logs)[case.is_legal], temperature * wanted[case.is_legal])
    assert not probs[~case.legal_choices].any()
    assert_close(case.branches.most_entropy(case.values, case.mask), case.is_legal.sum(1).log())


@pytest.mark.parametrize("quantiles", [(), (4,)])
def test_dueling_centres_over_the_legal_joint_actions(case, quantiles):
    value, advantage = torch.randn(ROWS, 1, *quantiles), torch.randn(*case.values.shape, *quantiles)
    joint = case.joint(advantage)
    means = torch.stack(
        [row[is_legal].mean(0, keepdim=True) for row, is_legal in zip(joint, case.is_legal, strict=True)]
    )
    assert_close(case.joint(case.branches.dueling(value, advantage, case.mask)), value + joint - means)


def test_a_deviation_is_the_value_of_the_action_with_one_choice_changed(case):
    action = case.actions[torch.randint(len(case.actions), (ROWS,))]
    joint, wanted = case.joint(case.values), []
    for branch, count in enumerate(case.counts):
        for choice in range(count):
            changed = action.clone()
            changed[:, branch] = choice
            wanted.append(joint[range(ROWS), np.ravel_multi_index(tuple(changed.T.numpy()), case.counts)])
    assert_close(case.branches.deviations(case.values, action), torch.stack(wanted, 1))


@pytest.mark.parametrize("quantiles", [(), (4,)])
def test_factors_expand_to_every_combination_with_the_last_changing_fastest(case, quantiles):
    outputs = torch.randn(*case.values.shape, *quantiles)
    assert_close(Branches((math.prod(case.counts),), case.counts).expand(outputs), case.joint(outputs))


def test_a_categorical_policy_is_the_joint_distribution(case):
    policy, wanted = CategoricalPolicy(case.branches), distributions.Categorical(logits=case.legal_values())
    taken = wanted.sample()
    found = policy.log_prob_and_entropy(case.values, case.mask, case.actions[taken])
    assert_close(found, (wanted.log_prob(taken), wanted.entropy()))
    critic = torch.randn_like(case.values)
    assert_close(policy.rsample(case.values, case.mask).expected(critic), (wanted.probs * case.joint(critic)).sum(1))

    draws = policy.sample(case.values[:1].expand(4000, -1), None if case.mask is None else case.mask[:1])
    shares = (draws.unsqueeze(1) == case.actions).all(2).float().mean(0)
    assert_close(shares, wanted.probs[0], atol=0.03, rtol=0)
    assert not shares[~case.is_legal[0]].any()


@pytest.mark.parametrize(("counts", "groups"), [((3,), 3), ((20,), 1), ((2, 3), 1)])
def test_a_mixed_policy_draws_and_scores_the_numbers_of_its_own_choice(counts, groups):
    torch.manual_seed(0)
    policy = MixedPolicy(CategoricalPolicy(Branches(counts)), SquashedGaussian(2))
    logits, means = torch.randn(ROWS, sum(counts)), torch.randn(ROWS, groups, 2) / 2
    outputs = torch.cat([logits, torch.cat([means, torch.zeros_like(means)], 2).flatten(1)], 1)
    parts = [distributions.Categorical(logits=part) for part in logits.split(counts, 1)]

    def own_means(choices):
        return means[range(ROWS), choices[:, 0] if groups > 1 else 0]

    best, acted = torch.stack([part.logits.argmax(1) for part in parts], 1), policy.act(outputs, None)
    assert_close(acted["action"], torch.cat([best, own_means(best).tanh()], 1))

    action = policy.sample(outputs, None)
    choices, numbers = action[:, :-2].long(), action[:, -2:]
    normal = distributions.Normal(own_means(choices), acted["spread"]).log_prob(numbers.atanh()).sum(1)
    wanted = sum(map(distributions.Categorical.log_prob, parts, choices.T)) + normal + math.log(2 * math.pi)
    assert_close(policy.log_prob_and_entropy(outputs, None, action)[0], wanted, atol=1e-3, rtol=0)
