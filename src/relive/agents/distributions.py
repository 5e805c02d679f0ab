"""Action distributions: deterministic, squashed Gaussian, categorical, and mixed."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from relive.envs.actions.spec import ActionSpec
from relive.nets.branches import Branches
from relive.ops.sampling import gumbel, smoothed, squashed_gaussian, unsquashed
from relive.ops.td_targets import gather_action

MOST_CONDITIONED_CHOICES = 8  # each costs the critics one more pass
_LOG_STD_RANGE = (-8.0, 1.0)
_FIRST_LOG_STD = -0.2  # where tanh of the Gaussian is nearest to uniform


class PolicySample(NamedTuple):
    """A reparametrised sample of the policy, through which gradients pass."""

    action: Tensor | None  # the continuous part: [batch, size], or [batch, choices, size] if each choice has its own
    probs: Tensor | None  # of the discrete part, [batch, choices]
    entropy: Tensor | None  # [batch], or for a mixed action [batch, 2]; a continuous part's is from one draw
    size: Tensor  # [batch] the mean square that action_penalty weighs

    def expected(self, values: Tensor) -> Tensor:
        """Returns the expectation, [batch], of a critic's Q-values. Over discrete actions it is exact."""
        if self.probs is None:
            return values.squeeze(1)
        if self.action is not None and self.action.ndim == 3:
            return _expected_for_all(values, self.probs)
        return (values * self.probs).sum(1)


def _expected_for_all(values: Tensor, probs: Tensor) -> Tensor:
    """Returns the expectation, but with an equal gradient for each choice's value.

    Otherwise an unlikely choice would never learn its continuous part, and so would never become likely.
    """
    return (values.detach() * probs).sum(1) + (values - values.detach()).mean(1)


class ActionDistribution:
    """What an actor's `outputs` numbers parametrise. Actions are as `ActionSpec` stores them."""

    outputs: int

    def rsample(self, outputs: Tensor, mask: Tensor | None, is_target: bool = False) -> PolicySample:
        """Returns a sample for an actor-critic's losses."""
        raise NotImplementedError

    def act(self, outputs: Tensor, mask: Tensor | None, explores: bool = False) -> dict[str, Tensor]:
        """Returns the greedy `action`, and for a continuous one its Gaussian's mean and std, as in `Agent.act`.

        With `explores`, a discrete part is sampled. A continuous one gets its noise from the explorer.
        """
        raise NotImplementedError

    def sample(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        """Returns a sampled action."""
        raise NotImplementedError

    def log_prob_and_entropy(self, outputs: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        """Returns an action's log-probability, less any term that no policy changes, and the entropy, both [batch]."""
        raise NotImplementedError

    def imitation_loss(self, outputs: Tensor, mask: Tensor | None, action: Tensor) -> Tensor:
        """Returns the loss, [batch], of behaviour cloning."""
        return -self.log_prob_and_entropy(outputs, mask, action)[0]


class Deterministic(ActionDistribution):
    """DDPG's and TD3's policy: the tanh of the outputs, with smoothing noise in targets."""

    def __init__(self, size: int, target_sigma: float = 0.0, target_clip: float = 0.0) -> None:
        self.outputs = size
        self._smoothing = (target_sigma, target_clip)

    def rsample(self, outputs: Tensor, mask: Tensor | None, is_target: bool = False) -> PolicySample:
        action = outputs.tanh()
        if is_target and self._smoothing[0]:
            action = smoothed(action, torch.randn_like(action), *self._smoothing)
        return PolicySample(action, None, None, action.square().mean(1))

    def act(self, outputs: Tensor, mask: Tensor | None, explores: bool = False) -> dict[str, Tensor]:
        return {"action": outputs.tanh(), "center": outputs, "spread": torch.zeros_like(outputs)}

    def imitation_loss(self, outputs: Tensor, mask: Tensor | None, action: Tensor) -> Tensor:
        return (outputs.tanh() - action).square().mean(1)


class SquashedGaussian(ActionDistribution):
    """SAC's policy: the tanh of a diagonal Gaussian."""

    def __init__(self, size: int) -> None:
        self.outputs = 2 * size
        self._size = size

    def rsample(self, outputs: Tensor, mask: Tensor | None, is_target: bool = False) -> PolicySample:
        mean, log_std = self._parts(outputs)
        action, log_prob = squashed_gaussian(mean, log_std, torch.randn(mean.shape, device=mean.device))
        return PolicySample(action, None, -log_prob, action.square().mean(1))

    def act(self, outputs: Tensor, mask: Tensor | None, explores: bool = False) -> dict[str, Tensor]:
        mean, log_std = self._parts(outputs)
        return {"action": mean.tanh(), "center": mean, "spread": log_std.exp()}

    def sample(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        mean, log_std = self._parts(outputs)
        return (mean + log_std.exp() * torch.randn_like(mean)).tanh()

    def log_prob_and_entropy(self, outputs: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self._parts(outputs)
        draws = (unsquashed(action) - mean) / log_std.exp()
        entropy = self.rsample(outputs, mask).entropy
        assert entropy is not None
        return (-0.5 * draws.square() - log_std).sum(1), entropy

    def _parts(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the mean and log std. The bounds are smooth, since a clamp would pass no gradient back."""
        mean, free = outputs.split_with_sizes([self._size] * 2, 1)
        least, most = _LOG_STD_RANGE
        offset = math.log((_FIRST_LOG_STD - least) / (most - _FIRST_LOG_STD))
        return mean, least + (most - least) * torch.sigmoid(free + offset)


class CategoricalPolicy(ActionDistribution):
    """A softmax over the legal choices of each branch."""

    def __init__(self, branches: Branches) -> None:
        self.outputs = branches.outputs
        self.branches = branches

    def rsample(self, outputs: Tensor, mask: Tensor | None, is_target: bool = False) -> PolicySample:
        probs, log_probs = self.branches.soft_policy(self.branches.expand(outputs), mask, 1.0)
        return PolicySample(None, probs, -(probs * log_probs).sum(1), outputs.square().mean(1))

    def act(self, outputs: Tensor, mask: Tensor | None, explores: bool = False) -> dict[str, Tensor]:
        if explores:
            return {"action": self.sample(outputs, mask)}
        return {"action": self.branches.argmax(self.branches.expand(outputs), mask)}

    def sample(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        logits = self.branches.expand(outputs)
        return self.branches.argmax(logits + gumbel(logits), mask)

    def log_prob_and_entropy(self, outputs: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        probs, log_probs = self.branches.soft_policy(self.branches.expand(outputs), mask, 1.0)
        return self.branches.gather(log_probs, action), -(probs * log_probs).sum(1)


class MixedPolicy(ActionDistribution):
    """A discrete part and a continuous one, as in hybrid SAC (Delalleau et al., 2019).

    Among a few choices each has its own continuous part, as the best speed may depend on the machine. More share one.
    """

    def __init__(self, discrete: CategoricalPolicy, continuous: ActionDistribution) -> None:
        counts = discrete.branches.counts
        self.groups = counts[0] if len(counts) == 1 and counts[0] <= MOST_CONDITIONED_CHOICES else 1
        self.outputs = discrete.outputs + self.groups * continuous.outputs
        self._discrete = discrete
        self._continuous = continuous

    def rsample(self, outputs: Tensor, mask: Tensor | None, is_target: bool = False) -> PolicySample:
        logits, parameters = self._parts(outputs)
        choices = self._discrete.rsample(logits, mask)
        numbers = self._continuous.rsample(parameters.flatten(0, 1), None, is_target)
        assert numbers.action is not None and choices.probs is not None and choices.entropy is not None
        size = choices.size + numbers.size.reshape(-1, self.groups).mean(1)
        action, entropy = numbers.action, numbers.entropy
        if self.groups > 1:
            action = action.reshape(len(outputs), self.groups, -1)
            entropy = None if entropy is None else _expected_for_all(entropy.reshape(-1, self.groups), choices.probs)
        both = None if entropy is None else torch.stack([choices.entropy, entropy], 1)
        return PolicySample(action, choices.probs, both, size)

    def act(self, outputs: Tensor, mask: Tensor | None, explores: bool = False) -> dict[str, Tensor]:
        logits, parameters = self._parts(outputs)
        choice = self._discrete.act(logits, mask, explores)["action"]
        numbers = self._continuous.act(self._chosen(parameters, choice), None)
        return numbers | {"action": _joined(choice, numbers["action"])}

    def greedy_numbers(self, outputs: Tensor) -> Tensor:
        """Returns the greedy continuous part, shaped as in a `PolicySample`."""
        numbers = self._continuous.act(self._parts(outputs)[1].flatten(0, 1), None)["action"]
        return numbers.reshape(len(outputs), self.groups, -1) if self.groups > 1 else numbers

    def sample(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        logits, parameters = self._parts(outputs)
        choice = self._discrete.sample(logits, mask)
        return _joined(choice, self._continuous.sample(self._chosen(parameters, choice), None))

    def log_prob_and_entropy(self, outputs: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        logits, parameters = self._parts(outputs)
        choice, numbers = split_mixed(action, self._discrete.branches)
        log_prob, entropy = self._discrete.log_prob_and_entropy(logits, mask, choice)
        own_log_prob, own_entropy = self._continuous.log_prob_and_entropy(
            self._chosen(parameters, choice), None, numbers
        )
        return log_prob + own_log_prob, entropy + own_entropy

    def imitation_loss(self, outputs: Tensor, mask: Tensor | None, action: Tensor) -> Tensor:
        logits, parameters = self._parts(outputs)
        choice, numbers = split_mixed(action, self._discrete.branches)
        own_loss = self._continuous.imitation_loss(self._chosen(parameters, choice), None, numbers)
        return self._discrete.imitation_loss(logits, mask, choice) + own_loss

    def _parts(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the logits, and the continuous part's parameters as [batch, groups, parameters]."""
        logits, parameters = outputs.split_with_sizes(
            [self._discrete.outputs, self.outputs - self._discrete.outputs], 1
        )
        return logits, parameters.reshape(len(outputs), self.groups, -1)

    def _chosen(self, parameters: Tensor, choice: Tensor) -> Tensor:
        return gather_action(parameters, choice) if self.groups > 1 else parameters.squeeze(1)


def split_mixed(action: Tensor, branches: Branches) -> tuple[Tensor, Tensor]:
    """Returns the discrete and the continuous part of stored mixed actions."""
    columns = len(branches.counts)
    choice, numbers = action.split_with_sizes([columns, action.shape[1] - columns], 1)
    return (choice.squeeze(1) if branches.is_single else choice).long(), numbers


def _joined(choice: Tensor, numbers: Tensor) -> Tensor:
    return torch.cat([choice.float().reshape(len(choice), -1), numbers], 1)


def distribution_for(actions: ActionSpec, branches: Branches, continuous: ActionDistribution) -> ActionDistribution:
    """Returns the distribution of an action, whose continuous part, if it has one, is distributed as `continuous`."""
    if actions.is_continuous:
        return continuous
    return CategoricalPolicy(branches) if actions.is_discrete else MixedPolicy(CategoricalPolicy(branches), continuous)
