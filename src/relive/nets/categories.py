"""One-hot encoding of categories and of actions."""

import torch
from torch import Tensor, nn

from relive.core.types import Field


class OneHot(nn.Module):
    """One-hot encodes categories, from [batch, ...] to [batch, sum of their counts]."""

    element: Tensor
    value: Tensor

    def __init__(self, field: Field) -> None:
        super().__init__()
        ranges = [torch.arange(start, start + count) for start, count in zip(field.starts, field.counts, strict=True)]
        self.register_buffer("element", torch.repeat_interleave(torch.tensor(field.counts)), persistent=False)
        self.register_buffer("value", torch.cat(ranges), persistent=False)

    def forward(self, categories: Tensor) -> Tensor:
        flat = categories.long().reshape(len(categories), -1)
        repeated = flat if flat.shape[1] == 1 else flat.index_select(1, self.element)
        return (repeated == self.value).float()


class ActionFeatures(nn.Module):
    """Encodes stored actions, [batch, ...], as floats: one-hot for each branch, and then the continuous numbers."""

    def __init__(self, branches: tuple[int, ...], size: int) -> None:
        super().__init__()
        self._columns = [len(branches), size]
        self.width = sum(branches) + size
        choices = Field("", (), (len(branches),), "int64", branches, (0,) * len(branches))
        self.one_hot = OneHot(choices) if branches else None

    def forward(self, actions: Tensor) -> Tensor:
        flat = actions.reshape(-1, sum(self._columns))
        if self.one_hot and self._columns[1]:
            choices, numbers = flat.split_with_sizes(self._columns, 1)
            flat = torch.cat([self.one_hot(choices), numbers], 1)
        elif self.one_hot:
            flat = self.one_hot(flat)
        return flat.reshape(len(actions), -1)


def action_encoder(stored: Field, branches: tuple[int, ...]) -> nn.Module:
    """Returns the module that encodes one stored action, for a network that takes it as an input."""
    if stored.counts:
        return OneHot(stored)
    return ActionFeatures(branches, stored.size - len(branches))
