"""The networks of an actor-critic."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from relive.nets.heads import ValueHead, precisely

_FIRST_OUTPUT_SIZE = 0.1  # so that a new actor starts in the middle of the range, far from where tanh is flat


class Critics(nn.Module):
    """An ensemble of Q-networks that share one encoder.

    Each gives [batch, 1] for a continuous action, or [batch, actions] for all the discrete ones.
    """

    state_value: nn.Module  # from the features to [batch, 1], for an agent that adds one

    def __init__(self, encoder: nn.Module, make_one: Callable[[], nn.Module], count: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.members = nn.ModuleList(make_one() for _ in range(count))

    def forward(self, features: Tensor, action: Tensor | None, count: int | None = None) -> list[Tensor]:
        """Returns the Q-values of each critic, or of the first `count`, from the encoder's `features`."""
        if action is not None and action.ndim == 3:  # each discrete choice is valued with its own continuous part
            choices = action.shape[1]
            values = self(features.unsqueeze(1).expand(-1, choices, -1).flatten(0, 1), action.flatten(0, 1), count)
            own = (
                torch.arange(choices, device=features.device).unsqueeze(1)
                == torch.arange(choices, device=features.device)
            ).float()
            return [(one.reshape(-1, choices, choices) * own).sum(2) for one in values]
        inputs = features if action is None else torch.cat([features, action], 1)
        return [member(inputs) for member in list(self.members)[:count]]

    def with_features(self, features: Tensor, action: Tensor | None) -> tuple[list[Tensor], Tensor]:
        """Returns the Q-values of each critic, which is an MLP and a head, and what the first one's head read."""
        inputs = features if action is None else torch.cat([features, action], 1)
        layers = [tuple(member.children()) for member in self.members]
        hidden = [dense(inputs) for dense, _ in layers]
        return [head(one) for (_, head), one in zip(layers, hidden, strict=True)], hidden[0]

    def scale_outputs(self, factor: float) -> None:
        for head in self.modules():
            if isinstance(head, ValueHead):
                head.scale_outputs(factor)


class PolicyNetwork(nn.Module):
    """The actor: from features, [batch, width], to the parameters of its action distribution."""

    def __init__(self, dense: nn.Module, width: int, outputs: int) -> None:
        super().__init__()
        self.dense = dense
        self.linear = nn.Linear(width, outputs)
        with torch.no_grad():
            self.linear.weight.mul_(_FIRST_OUTPUT_SIZE)
            self.linear.bias.zero_()

    def forward(self, features: Tensor) -> Tensor:
        return precisely(self.linear, self.dense(features))


class Temperature(nn.Module):
    """SAC's entropy temperature, α, which is learned so that the policy keeps a target entropy."""

    excess: Tensor

    def __init__(self, start: float, parts: int = 1) -> None:
        """A mixed action has one for each of its `parts`."""
        super().__init__()
        self.log_value = nn.Parameter(torch.full((parts,), math.log(start)))
        self.register_buffer("excess", torch.zeros(parts))  # of the entropy over its target, in the actor's last batch

    def forward(self) -> Tensor:
        return self.log_value.detach().exp()

    def loss(self, _: object) -> tuple[Tensor, dict[str, Tensor]]:
        return self.log_value * self.excess, {}

    @torch.no_grad()
    def scale(self, factor: float) -> None:
        self.log_value.add_(math.log(factor))
