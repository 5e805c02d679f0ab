"""What an actor's outputs mean: one action, a distribution around one, or a chance for each discrete action."""

import math
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from relive.ops.sampling import gumbel, smoothed, squashed_gaussian, unsquashed
from relive.ops.targets import gather_action, masked_argmax, soft_policy

_LOG_SPREADS = (-8.0, 1.0)
_FIRST_LOG_SPREAD = -0.2  # where tanh of the Gaussian is nearest to uniform


class PolicySample(NamedTuple):
    """What the policy would do, in a form that gradients pass through."""

    action: Tensor | None  # [batch, size] if continuous
    probs: Tensor | None  # [batch, actions] if discrete
    entropy: Tensor | None  # [batch]; from one draw, if continuous
    size: Tensor  # [batch] the mean square that action_penalty weighs

    def expected(self, values: Tensor) -> Tensor:
        """Of a critic's outputs for it. Over discrete actions, the expectation is exact."""
        return values.squeeze(1) if self.probs is None else (values * self.probs).sum(1)


class ActionDistribution(Protocol):
    outputs: int

    def rsample(self, outputs: Tensor, mask: Tensor | None, is_target: bool = False) -> PolicySample: ...

    def act(self, outputs: Tensor, mask: Tensor | None, explores: bool = False) -> dict[str, Tensor]:
        """The best `action`. A continuous one is the tanh of `center`, around which exploration draws by `spread`."""


class Deterministic:
    def __init__(self, size: int, target_sigma: float = 0.0, target_clip: float = 0.0) -> None:
        self.outputs, self._smoothing = size, (target_sigma, target_clip)

    def rsample(self, outputs: Tensor, mask: Tensor | None, is_target: bool = False) -> PolicySample:
        action = outputs.tanh()
        if is_target and self._smoothing[0]:
            action = smoothed(action, torch.randn_like(action), *self._smoothing)
        return PolicySample(action, None, None, action.square().mean(1))

    def act(self, outputs: Tensor, mask: Tensor | None, explores: bool = False) -> dict[str, Tensor]:
        return {"action": outputs.tanh(), "center": outputs, "spread": torch.zeros_like(outputs)}


class SquashedGaussian:
    def __init__(self, size: int) -> None:
        self.outputs, self._size = 2 * size, size

    def rsample(self, outputs: Tensor, mask: Tensor | None, is_target: bool = False) -> PolicySample:
        center, log_std = self._parts(outputs)
        action, log_density = squashed_gaussian(center, log_std, torch.randn(center.shape, device=center.device))
        return PolicySample(action, None, -log_density, action.square().mean(1))

    def act(self, outputs: Tensor, mask: Tensor | None, explores: bool = False) -> dict[str, Tensor]:
        center, log_std = self._parts(outputs)
        return {"action": center.tanh(), "center": center, "spread": log_std.exp()}

    def draw(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        center, log_std = self._parts(outputs)
        return (center + log_std.exp() * torch.randn_like(center)).tanh()

    def log_prob_and_entropy(self, outputs: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        """An action's log-density, up to a term that is the same for any policy, and an estimate of the entropy."""
        center, log_std = self._parts(outputs)
        draws = (unsquashed(action) - center) / log_std.exp()
        entropy = self.rsample(outputs, mask).entropy
        assert entropy is not None
        return (-0.5 * draws.square() - log_std).sum(1), entropy

    def _parts(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The spread is bounded smoothly, since a clamped one would get no gradient to come back by."""
        (center, free), (least, most) = outputs.split_with_sizes([self._size] * 2, 1), _LOG_SPREADS
        offset = math.log((_FIRST_LOG_SPREAD - least) / (most - _FIRST_LOG_SPREAD))
        return center, least + (most - least) * torch.sigmoid(free + offset)


class CategoricalPolicy:
    def __init__(self, actions: int) -> None:
        self.outputs = actions

    def rsample(self, outputs: Tensor, mask: Tensor | None, is_target: bool = False) -> PolicySample:
        probs, log_probs = soft_policy(outputs, mask, 1.0)
        return PolicySample(None, probs, -(probs * log_probs).sum(1), outputs.square().mean(1))

    def act(self, outputs: Tensor, mask: Tensor | None, explores: bool = False) -> dict[str, Tensor]:
        return {"action": self.draw(outputs, mask) if explores else masked_argmax(outputs, mask)}

    def draw(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return masked_argmax(outputs + gumbel(outputs), mask)

    def log_prob_and_entropy(self, outputs: Tensor, mask: Tensor | None, action: Tensor) -> tuple[Tensor, Tensor]:
        """An action's log-chance, and the entropy."""
        probs, log_probs = soft_policy(outputs, mask, 1.0)
        return gather_action(log_probs, action), -(probs * log_probs).sum(1)
