"""Action distributions: deterministic, squashed Gaussian and categorical."""

import math
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from relive.ops.sampling import gumbel, smoothed, squashed_gaussian, unsquashed
from relive.ops.td_targets import gather_action, masked_argmax, soft_policy

_LOG_STD_RANGE = (-8.0, 1.0)
_FIRST_LOG_STD = -0.2  # where tanh of the Gaussian is nearest to uniform


class PolicySample(NamedTuple):
    """A reparametrised sample of the policy, through which gradients pass."""

    action: Tensor | None  # [batch, size] if continuous
    probs: Tensor | None  # [batch, actions] if discrete
    entropy: Tensor | None  # [batch]; from one draw, if continuous
    size: Tensor  # [batch] the mean square that action_penalty weighs

    def expected(self, values: Tensor) -> Tensor:
        """Returns the expectation, [batch], of a critic's Q-values. Over discrete actions it is exact."""
        return values.squeeze(1) if self.probs is None else (values * self.probs).sum(1)


class ActionDistribution(Protocol):
    """What an actor's `outputs` numbers parametrise."""

    outputs: int

    def rsample(self, outputs: Tensor, mask: Tensor | None, is_target: bool = False) -> PolicySample: ...

    def act(self, outputs: Tensor, mask: Tensor | None, explores: bool = False) -> dict[str, Tensor]:
        """Returns the greedy `action`, and for a continuous one its Gaussian's mean and std, as in `Agent.act`."""


class Deterministic:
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


class SquashedGaussian:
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
        """Returns an action's log-probability, less a term that no policy changes, and an estimate of the entropy."""
        mean, log_std = self._parts(outputs)
        draws = (unsquashed(action) - mean) / log_std.exp()
        entropy = self.rsample(outputs, mask).entropy
        assert entropy is not None
        return (-0.5 * draws.square() - log_std).sum(1), entropy

    def _parts(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the mean and log std. The bounds are smooth, since a clamp would pass no gradient back."""
        (mean, free) = outputs.split_with_sizes([self._size] * 2, 1)
        (least, most) = _LOG_STD_RANGE
        offset = math.log((_FIRST_LOG_STD - least) / (most - _FIRST_LOG_STD))
        return mean, least + (most - least) * torch.sigmoid(free + offset)


class CategoricalPolicy:
    """A softmax over the legal discrete actions."""

    def __init__(self, actions: int) -> None:
        self.outputs = actions

    def rsample(self, outputs: Tensor, mask: Tensor | None, is_target: bool = False) -> PolicySample:
        probs, log_probs = soft_policy(outputs, mask, 1.0)
        return PolicySample(None, probs, -(probs * log_probs).sum(1), outputs.square().mean(1))

    def act(self, outputs: Tensor, mask: Tensor | None, explores: bool = False) -> dict[str, Tensor]:
        return {"action": self.sample(outputs, mask) if explores else masked_argmax(outputs, mask)}

    def sample(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return masked_argmax(outputs + gumbel(outputs), mask)

    def log_prob_and_entropy(self, outputs: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        """Returns an action's log-probability, and the entropy."""
        probs, log_probs = soft_policy(outputs, mask, 1.0)
        return gather_action(log_probs, action), -(probs * log_probs).sum(1)
