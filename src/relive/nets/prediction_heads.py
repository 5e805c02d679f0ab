"""A dynamics model's prediction heads, one for each kind of field."""

import numpy as np
import torch
from torch import Tensor, nn

from relive.core.types import NEGLIGIBLE_CHANCE, Array, Field
from relive.nets.scaling.target_normalizer import TargetNormalizer
from relive.ops.losses import binary_cross_entropy, squared_loss

_STAYING_LOGIT = 3.0  # a new model expects a category to stay as it is


class Numbers(nn.Module):
    """Predicts each element's change, as a z-score."""

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.field = field
        self.width = field.size
        self.spread = TargetNormalizer(field.size, is_shared=field.is_image or len(field.shape) > 2)
        # A small change to a large number is lost in float32.
        self._wide = "float32" if np.can_cast(field.dtype, np.float32) else "float64"

    def observe(self, now: Array, then: Array) -> None:
        self.spread.observe(np.subtract(then, now, dtype=self._wide))

    def loss(self, outputs: Tensor, now: Tensor, then: Tensor) -> Tensor:
        change = (self._widened(then) - self._widened(now)).float().reshape(len(now), -1)
        return squared_loss(outputs - self.spread(change)).mean(1)

    def expected(self, outputs: Tensor, now: Tensor) -> Tensor:
        return self._widened(now) + self._widened(self.spread.undo(outputs).reshape(now.shape))

    def outcome(self, outputs: Tensor, now: Tensor, is_drawn: bool) -> Tensor:
        values = self.expected(outputs, now)
        if not now.dtype.is_floating_point:
            values = values.round().clamp(float(torch.iinfo(now.dtype).min), float(torch.iinfo(now.dtype).max))
        return values.to(now.dtype)

    def _widened(self, values: Tensor) -> Tensor:
        return values.to(getattr(torch, self._wide))


class Bits(nn.Module):
    """Predicts whether each flips, or with `is_afresh` whether it is set."""

    def __init__(self, field: Field, is_afresh: bool) -> None:
        super().__init__()
        self.width = field.size
        self._is_afresh = is_afresh

    def _logits(self, outputs: Tensor, now: Tensor) -> Tensor:
        outputs = outputs.reshape(now.shape)
        return outputs if self._is_afresh else (outputs - _STAYING_LOGIT) * (1 - 2 * now.float())

    def loss(self, outputs: Tensor, now: Tensor, then: Tensor) -> Tensor:
        return binary_cross_entropy(self._logits(outputs, now), then.float()).reshape(len(now), -1).mean(1)

    def expected(self, outputs: Tensor, now: Tensor) -> Tensor:
        return self._logits(outputs, now).sigmoid()

    def outcome(self, outputs: Tensor, now: Tensor, is_drawn: bool) -> Tensor:
        probs = self.expected(outputs, now)
        limits = torch.rand_like(probs).clamp(NEGLIGIBLE_CHANCE, 1 - NEGLIGIBLE_CHANCE) if is_drawn else 0.5
        return (probs > limits).to(now.dtype)


class Categories(nn.Module):
    """Predicts each element's probabilities. Those with fewer categories than the most are padded."""

    starts: Tensor
    numbers: Tensor
    padding: Tensor

    def __init__(self, field: Field) -> None:
        super().__init__()
        most = max(field.counts)
        self.width = field.size * most
        self._shape = (-1, field.size, most)
        self.register_buffer("starts", torch.tensor(field.starts), persistent=False)
        self.register_buffer("numbers", torch.arange(most), persistent=False)
        self.register_buffer("padding", -1e9 * (self.numbers >= torch.tensor(field.counts)[:, None]), persistent=False)

    def _one_hot(self, values: Tensor) -> Tensor:
        return ((values.long().reshape(len(values), -1) - self.starts).unsqueeze(2) == self.numbers).float()

    def _logits(self, outputs: Tensor, now: Tensor) -> Tensor:
        return outputs.reshape(self._shape) + _STAYING_LOGIT * self._one_hot(now) + self.padding

    def loss(self, outputs: Tensor, now: Tensor, then: Tensor) -> Tensor:
        return -(self._logits(outputs, now).log_softmax(2) * self._one_hot(then)).sum(2).mean(1)

    def expected(self, outputs: Tensor, now: Tensor) -> Tensor:
        return self._logits(outputs, now).softmax(2)

    def outcome(self, outputs: Tensor, now: Tensor, is_drawn: bool) -> Tensor:
        probs = self.expected(outputs, now)
        if is_drawn:  # the largest of probability / exponential draw has just that probability
            is_likely = probs >= NEGLIGIBLE_CHANCE * probs.amax(2, keepdim=True)
            probs = probs * is_likely.float() / -torch.rand_like(probs).clamp(1e-20, 1 - 1e-7).log()
        return (probs.argmax(2) + self.starts).reshape(now.shape).to(now.dtype)


Forecast = Numbers | Bits | Categories
