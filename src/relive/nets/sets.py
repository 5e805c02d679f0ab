"""Networks for sets of items, which ignore their order: Deep Sets (Zaheer et al., 2017)."""

import torch
from torch import Tensor, nn

from relive.core.types import Array, Field, spans_of
from relive.nets.categories import OneHot
from relive.nets.scaling.normalization import ObservationNormalizer

_HIDDEN = 64
_POOLED = 32
_SUM_SCALE = 1 / 16  # so that the sum over a few dozen items is of the size of one item's features


class SetInputs(nn.Module):
    """Prepares each item of a padded set, [..., items, numbers + 1], as `Inputs` does a field. The flag stays last."""

    def __init__(self, field: Field, standardize: bool, clip: float | None, score_clip: float) -> None:
        super().__init__()
        self._sizes = [item.size for item in field.items]
        self.parts = nn.ModuleList()
        for item in field.items:
            if item.counts:
                self.parts.append(OneHot(item))
            elif standardize and not item.binary:
                self.parts.append(ObservationNormalizer(Field("", (), (item.size,), "float32"), clip, score_clip))
            else:
                self.parts.append(nn.Identity())
        spans = zip(self.parts, spans_of(self._sizes), strict=True)
        self._running = [(part, span) for part, span in spans if isinstance(part, ObservationNormalizer)]

    def forward(self, padded: Tensor) -> Tensor:
        *columns, is_present = padded.reshape(-1, padded.shape[-1]).split_with_sizes([*self._sizes, 1], 1)
        features = torch.cat([part(column) for part, column in zip(self.parts, columns, strict=True)], 1)
        return torch.cat([features * is_present, is_present], 1).reshape(*padded.shape[:-1], -1)

    def observe(self, padded: Array) -> None:
        items = padded[padded[..., -1] > 0]
        for part, span in self._running:
            part.observe(items[:, span].copy())

    def publish(self) -> None:
        for part, _ in self._running:
            part.publish()


class SetEncoder(nn.Module):
    """Encodes each item by one MLP, and pools them by their sum, mean and maximum. The count is a feature too.

    The MLP also sees `context`, the observation's other fields, so that an item can be judged against those.
    """

    def __init__(self, field: Field, context: int) -> None:
        super().__init__()
        self._max_items = field.shape[-2]
        self.item = nn.Linear(sum(sum(item.counts) or item.size for item in field.items), _HIDDEN)
        self.context = nn.Linear(context, _HIDDEN, bias=False) if context else None
        self.out = nn.Linear(_HIDDEN, _POOLED)

    def forward(self, padded: Tensor, context: Tensor | None) -> Tensor:
        """Returns [batch, features]. With a frame stack, each frame's set is pooled alone."""
        batch = len(padded)
        items, is_present = padded.reshape(-1, padded.shape[-1]).split_with_sizes([padded.shape[-1] - 1, 1], 1)
        hidden = self.item(items)
        if self.context:
            hidden = (hidden.reshape(batch, -1, _HIDDEN) + self.context(context).unsqueeze(1)).flatten(0, 1)
        features = (self.out(hidden.relu()).float().relu() * is_present).reshape(-1, self._max_items, _POOLED)
        count = is_present.reshape(-1, self._max_items).sum(1, keepdim=True)
        total = features.sum(1)
        pooled = [total * _SUM_SCALE, total / count.clamp(min=1), features.max(1).values, count * _SUM_SCALE]
        return torch.cat(pooled, 1).reshape(batch, -1)


class WithSets(nn.Module):
    """An encoder of the other fields, if there are any, followed by the features of each set."""

    def __init__(self, sets: list[Field], others: nn.Module | None, context: list[Field], context_width: int) -> None:
        super().__init__()
        self.others = others
        self.sets = nn.ModuleList(SetEncoder(field, context_width) for field in sets)
        self._names = [field.name for field in sets]
        self._context = [field.name for field in context]

    def forward(self, fields: dict[str, Tensor]) -> Tensor:
        flat = [fields[name].reshape(len(fields[name]), -1) for name in self._context]
        context = torch.cat(flat, 1) if flat else None
        parts = [encoder(fields[name], context) for name, encoder in zip(self._names, self.sets, strict=True)]
        return torch.cat([self.others(fields).float(), *parts] if self.others else parts, 1)
