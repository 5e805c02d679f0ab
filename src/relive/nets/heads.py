"""Q-value heads, from features to [batch, actions], or to [batch, actions, width] for a return distribution."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from relive.nets.branches import Branches
from relive.nets.mlp import MakeLinear

COSINES = 64  # Dabney et al., 2018


class ValueHead(nn.Module):
    """A linear head. If dueling, a state value plus advantages centred over the legal actions (Wang et al., 2016).

    `stream` makes a hidden layer, of which the value and the advantages then each get their own.
    """

    def __init__(
        self,
        features: int,
        actions: int | Branches,
        dueling: bool,
        width: int | None = None,
        linear: MakeLinear = nn.Linear,
        stream: Callable[[], nn.Module] | None = None,
    ) -> None:
        super().__init__()
        self.features = features
        self.dueling = dueling
        self.width = width
        self.branches = Branches((actions,)) if isinstance(actions, int) else actions
        actions = self.branches.outputs
        self.streams = None if stream is None else nn.ModuleList([stream(), stream()])
        self.linear = linear(features, (actions + (dueling and not stream)) * (width or 1))
        self.value_linear = linear(features, width or 1) if stream else None

    def forward(self, features: Tensor, mask: Tensor | None = None, taus: Tensor | None = None) -> Tensor:
        outputs = self._raw(features)
        return self._centred(outputs.reshape(len(features), -1, self.width) if self.width else outputs, mask)

    def _raw(self, features: Tensor) -> Tensor:
        if self.streams is None or self.value_linear is None:
            return precisely(self.linear, features)
        value, advantage = (stream(features) for stream in self.streams)
        return torch.cat([precisely(self.value_linear, value), precisely(self.linear, advantage)], 1)

    def _centred(self, outputs: Tensor, mask: Tensor | None) -> Tensor:
        if not self.dueling:
            return self.branches.expand(outputs)
        value, advantage = outputs.split_with_sizes([1, self.branches.outputs], 1)
        advantage = self.branches.expand(advantage)
        if not self.branches.is_single:
            return self.branches.dueling(value, advantage, mask)
        if mask is None:
            return advantage + (value - advantage.mean(1, keepdim=True))
        legal = mask.float() if outputs.ndim == 2 else mask.float().unsqueeze(2)
        return advantage + (value - (advantage * (legal / legal.sum(1, keepdim=True))).sum(1, keepdim=True))

    def _output_weights(self) -> list[nn.Parameter]:
        return [weight for layer in (self.linear, self.value_linear) if layer for weight in layer.parameters()]

    @torch.no_grad()
    def scale_outputs(self, factor: float) -> None:
        for weight in self._output_weights():
            weight.mul_(factor)

    @torch.no_grad()
    def mix_outputs(self, shares: Tensor, offset: Tensor) -> None:
        """Makes each action's outputs `shares @ outputs + offset`. shares: [width, width]. offset: [width]."""
        for weight in self._output_weights():
            by_action = weight.view(-1, len(offset), weight[0].numel())
            by_action.copy_(shares.to(weight) @ by_action)
        # Centring would take an offset out of the advantages again, so with dueling it goes to the value.
        bias = (self.value_linear or self.linear).get_parameter("bias").view(-1, len(offset))
        (bias[:1] if self.dueling else bias).add_(offset.to(bias))


class ImplicitHead(ValueHead):
    """IQN's head: the quantiles at levels `taus`, whose cosine embedding scales the features (Dabney et al., 2018)."""

    frequencies: Tensor

    def embed_for(self, features: int) -> "ImplicitHead":
        self.register_buffer("frequencies", math.pi * torch.arange(COSINES), persistent=False)
        self.embedding = nn.Linear(COSINES, features)
        return self

    def forward(self, features: Tensor, mask: Tensor | None = None, taus: Tensor | None = None) -> Tensor:
        """Returns quantiles, [batch, actions, count], for `taus`, [batch or 1, count]."""
        assert taus is not None
        gates = precisely(self.embedding, (taus.reshape(-1, 1) * self.frequencies).cos()).relu()
        gated = features.unsqueeze(1) * gates.reshape(*taus.shape, -1)
        outputs = self._raw(gated.flatten(0, 1)).reshape(len(features), taus.shape[1], -1)
        return self._centred(outputs.transpose(1, 2), mask)


def precisely(layer: nn.Module, features: Tensor) -> Tensor:
    """Returns `layer(features)` outside autocast, whose bfloat16 outputs could not tell two Q-values apart."""
    if torch.is_autocast_enabled(features.device.type):
        with torch.autocast(features.device.type, enabled=False):
            return precisely(layer, features.float())
    outputs: Tensor = layer(features)
    return outputs
