"""An agent's declared updates, as torch.optim optimisers."""

import torch
from torch import nn

from relive.core.errors import ReliveError
from relive.core.schedules import Counters
from relive.engine.optimizers import SGD, Adam, RMSprop
from relive.engine.update import Update


def trained_weights(update: Update) -> list[nn.Parameter]:
    """Returns the parameters that an update changes."""
    return [weight for weight in update.trains.parameters() if weight.requires_grad]


def torch_optimizer(update: Update) -> torch.optim.Optimizer:
    """Returns the torch.optim equivalent of an update's optimiser."""
    own, weights, rate = update.optimizer, trained_weights(update), update.learning_rate(Counters())
    weight_decay = update.weight_decay(Counters())
    if isinstance(own, Adam):
        return torch.optim.AdamW(weights, rate, own.betas, own.epsilon, weight_decay, fused=True)
    if isinstance(own, SGD):
        return torch.optim.SGD(weights, rate)
    assert isinstance(own, RMSprop)
    if own.epsilon_in_root or weight_decay:
        name = "rmsprop_epsilon_in_root" if own.epsilon_in_root else "weight_decay"
        raise ReliveError(f"{name} cannot apply: torch.optim's RMSprop has no such form. Turn it off, or use adam.")
    return torch.optim.RMSprop(weights, rate, own.decay, own.epsilon, momentum=own.momentum, centered=own.centered)
