"""From observations as stored to floats that a network can read."""

import torch
from torch import Tensor, nn

from relive.experience import Arrays, Field
from relive.nets.scales import Standardizer


class OneHot(nn.Module):
    """[batch, ...] of categories to [batch, sum of their counts]."""

    element: Tensor
    value: Tensor

    def __init__(self, field: Field) -> None:
        super().__init__()
        ranges = [torch.arange(start, start + count) for start, count in zip(field.starts, field.counts, strict=True)]
        self.register_buffer("element", torch.repeat_interleave(torch.tensor(field.counts)), persistent=False)
        self.register_buffer("value", torch.cat(ranges), persistent=False)

    def forward(self, categories: Tensor) -> Tensor:
        flat = categories.long().reshape(len(categories), -1)
        spread = flat if flat.shape[1] == 1 else flat.index_select(1, self.element)
        return (spread == self.value).float()


class AsFloat(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return values.float()


class Inputs(nn.Module):
    """Prepares each field on its own: categories become one-hot, and measurements standard scores."""

    def __init__(self, fields: tuple[Field, ...], standardize: bool) -> None:
        super().__init__()

        def choose(field: Field) -> nn.Module:
            if field.counts:
                return OneHot(field)
            return Standardizer(field) if standardize and not field.binary else AsFloat()

        self.names = [field.name for field in fields]
        self.parts = nn.ModuleList(map(choose, fields))
        self._standardizers = {
            name: part for name, part in zip(self.names, self.parts, strict=True) if isinstance(part, Standardizer)
        }

    def forward(self, observation: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: part(observation[name]) for name, part in zip(self.names, self.parts, strict=True)}

    def observe(self, observation: Arrays) -> None:
        for name, part in self._standardizers.items():
            part.observe(observation[name])

    def publish(self) -> None:
        for part in self._standardizers.values():
            part.publish()
