"""Traces: a memory of fixed summaries of the episode so far. Nothing in it is learned."""

import torch
from torch import Tensor, nn

from relive.core.observation_spec import MEMORY, ObservationSpec
from relive.core.traces import IMAGE_CELLS, KEPT_SHARES, signal_width, traced_fields
from relive.core.types import Field
from relive.nets.categories import ActionFeatures, OneHot
from relive.nets.scaling.normalization import ObservationNormalizer

TRACES = "@traces"


class Traces(nn.Module):
    """From a raw observation and the memory before it to normalised summaries, [batch, size].

    They are the step's signal, the episode's first, and the signal's gap from several running means. They are kept in
    raw units, so a stored one stays exact however the normaliser moves. `state` is the last call's.
    """

    shares: Tensor
    state: Tensor

    def __init__(self, obs_spec: ObservationSpec) -> None:
        super().__init__()
        self.width = obs_spec.memory_size
        self._obs_spec = obs_spec
        self._signal_width = signal_width(obs_spec)
        self._names = [field.name for field in traced_fields(obs_spec)]
        self.signals = nn.ModuleList(map(_signal_of, traced_fields(obs_spec)))
        self.action = ActionFeatures(obs_spec.branches, obs_spec.action_size)
        self.normalizer = ObservationNormalizer(Field("", (), (self.width,), "float32"))
        self.register_buffer("shares", torch.tensor(KEPT_SHARES).unsqueeze(0), persistent=False)

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        memory = observation[MEMORY]
        width = self._signal_width
        sizes = [width, width, (len(KEPT_SHARES) + 1) * width, 1, memory.shape[1] - self.width - 1, 1]
        before, first, gaps, whole_share, action, has_started = memory.split_with_sizes(sizes, 1)
        latest = self._obs_spec.latest(observation)
        parts = [
            signal(latest[name]).reshape(len(memory), -1)
            for name, signal in zip(self._names, self.signals, strict=True)
        ]
        now = torch.cat([*(part.float() for part in parts), self.action(action) * has_started], 1)

        # With mean' = share * mean + (1 - share) * now, the gap from it follows from the last gap and the change.
        shares = torch.cat([self.shares * has_started, whole_share], 1).unsqueeze(2)
        gaps = shares * ((now - before).unsqueeze(1) + gaps.reshape(len(memory), -1, width))
        first = first + (1 - has_started) * now
        self.state = torch.cat([now, first, gaps.flatten(1), 1 / (2 - whole_share)], 1)
        summaries: Tensor = self.normalizer(self.state)
        return summaries


def _signal_of(field: Field) -> nn.Module:
    if field.is_image:
        return _CellMeans(field)
    return _SetMeans() if field.items else OneHot(field) if field.counts else nn.Identity()


class _CellMeans(nn.Module):
    """Averages each channel of images, [batch, height, width, channels], over a coarse grid."""

    down: Tensor
    across: Tensor

    def __init__(self, field: Field) -> None:
        super().__init__()
        for name, side in (("down", field.shape[0]), ("across", field.shape[1])):
            is_inside = (torch.arange(side) * IMAGE_CELLS // side).unsqueeze(1) == torch.arange(IMAGE_CELLS)
            self.register_buffer(name, is_inside / is_inside.sum(0).clamp(min=1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            return (images.float().permute(0, 3, 1, 2) @ self.across).transpose(2, 3) @ self.down


class _SetMeans(nn.Module):
    """Gives the mean of a padded set's items, and their count."""

    def forward(self, padded: Tensor) -> Tensor:
        totals, count = padded.sum(1).split_with_sizes([padded.shape[2] - 1, 1], 1)
        return torch.cat([totals / count.clamp(min=1), count], 1)


class WithTraces(nn.Module):
    """An encoder's features, followed by the traces."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, fields: dict[str, Tensor]) -> Tensor:
        return torch.cat([self.encoder(fields).float(), fields[TRACES]], 1)
