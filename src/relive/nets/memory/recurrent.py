"""A learned memory: a diagonal, complex, linear recurrence, as in the LRU (Orvieto et al., 2023).

Being linear, it is computed over a whole sequence by one matrix product, with no loop over time.
"""

import math

import torch
from torch import Tensor, nn

from relive.core.observation_spec import HEADS, MEMORY, ROWS, ObservationSpec
from relive.nets.categories import ActionFeatures

_EMBEDDING = 64
_SMALLEST_DECAY = 0.4  # its power to half the longest sequence must be well within float32's range
_TIMESCALES = (2.0, 500.0)  # in steps, of the quickest and the slowest channel at first


class RecurrentEncoder(nn.Module):
    """An encoder's features, followed by the last action and by the state h = λ × h + input, for complex λ.

    Each row of a batch is one step, and MEMORY holds the state before it. If there is also HEADS, the rows are
    sequences, and only the first row of each has a state. ROWS then picks the rows to return.
    `state` is the last call's.
    """

    state: Tensor
    turn_unit: Tensor

    def __init__(self, encoder: nn.Module, features: int, obs_spec: ObservationSpec) -> None:
        super().__init__()
        self.encoder = encoder
        self.action = ActionFeatures(obs_spec.branches, obs_spec.action_size)
        self._size = size = obs_spec.memory_size
        inputs = features + self.action.width + 1
        self.width = inputs + size
        self.embedding = nn.Sequential(nn.Linear(inputs, _EMBEDDING), nn.ReLU())
        self.to_state = nn.Linear(inputs + _EMBEDDING, size)
        self.norm = nn.LayerNorm(size)

        timescales = torch.logspace(math.log10(_TIMESCALES[0]), math.log10(_TIMESCALES[1]), size // 2)
        decays = (-1 / timescales).exp()
        self.decay_logit = nn.Parameter(torch.logit((decays - _SMALLEST_DECAY) / (1 - _SMALLEST_DECAY)))
        # Slow channels turn slowly, so that they hold a cue. Quick ones turn at any rate, to tell recent steps apart.
        self.register_buffer("turn_unit", math.pi * (4 / timescales).clamp(max=1), persistent=False)
        self.turn = nn.Parameter(torch.rand(size // 2))

    def forward(self, fields: dict[str, Tensor]) -> Tensor:
        memory = fields[MEMORY]
        before, action, has_started = memory.split_with_sizes([self._size, memory.shape[1] - self._size - 1, 1], 1)
        inputs = torch.cat([self.encoder(fields).float(), self.action(action) * has_started, 1 - has_started], 1)
        drive = self.to_state(torch.cat([inputs, self.embedding(inputs).float()], 1)).float()
        with torch.autocast(memory.device.type, enabled=False):
            state = self._advance(before, drive, fields.get(HEADS))
        self.state = state.detach()
        features = torch.cat([inputs, self.norm(state)], 1)
        return features.index_select(0, fields[ROWS]) if ROWS in fields else features

    def _advance(self, before: Tensor, drive: Tensor, heads: Tensor | None) -> Tensor:
        """Returns each row's state, [rows, size], with the real parts first."""
        decay = _SMALLEST_DECAY + (1 - _SMALLEST_DECAY) * self.decay_logit.sigmoid()
        angle = self.turn * self.turn_unit
        gain = (1 - decay.square()).clamp(min=1e-8).sqrt()  # so that every channel's state has about the same size
        own = _times(before, decay * angle.cos(), decay * angle.sin()) + drive * torch.cat([gain, gain])
        if heads is None:
            return own

        # h[t] is the sum of λ^(t - s) × own[s] since its sequence's head, and λ^(t - s) is λ^t × λ^-s.
        strips, steps = heads.shape
        columns = torch.arange(steps, device=heads.device)
        is_summed = (columns >= heads.unsqueeze(2)) & (columns <= columns.unsqueeze(1))
        times = (columns - steps // 2).float().unsqueeze(1)
        cos, sin = (times * angle).cos(), (times * angle).sin()
        shrink, grow = (times * decay.log()).exp(), (-times * decay.log()).exp()
        scaled = _times(own.reshape(strips, steps, -1), grow * cos, -grow * sin)
        return _times(is_summed.float() @ scaled, shrink * cos, shrink * sin).flatten(0, 1)


def _times(values: Tensor, real: Tensor, imaginary: Tensor) -> Tensor:
    """Returns a complex product. `values` has its real parts and then its imaginary parts on the last axis."""
    x, y = values.chunk(2, -1)
    return torch.cat([x * real - y * imaginary, x * imaginary + y * real], -1)
