"""Branches of a discrete action: its Q-value or logit is a sum of one term for each (Tavakoli et al., 2018)."""

import itertools

import numpy as np
import torch
from torch import Tensor, nn

from relive.ops.td_targets import ILLEGAL, gather_action, masked_argmax, soft_policy


class Branches(nn.Module):
    """Operations on outputs, [batch, choices, ...], that hold each branch's choices end to end.

    An action is [batch] for one branch, and [batch, branches] for several. With `factors`, the one branch is their
    joint action, but a network has outputs only for their choices, which `expand` adds up for each combination.
    """

    offsets: Tensor
    to_padded: Tensor
    from_padded: Tensor
    is_real: Tensor
    combinations: Tensor

    def __init__(self, counts: tuple[int, ...], factors: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.counts = counts
        self.is_single = len(counts) == 1
        self.is_factored = len(factors) > 1
        self.outputs = sum(factors if self.is_factored else counts)  # that a network gives
        self._is_even = len(set(counts)) == 1
        if self.is_factored:
            choices = np.unravel_index(np.arange(counts[0]), factors)
            one_hots = [np.eye(count, dtype=np.float32)[chosen] for count, chosen in zip(factors, choices, strict=True)]
            self._constant("combinations", np.concatenate(one_hots, 1).T.copy())
        if not self.is_single:
            offsets = np.array([0, *itertools.accumulate(counts[:-1])])
            self._constant("offsets", offsets)
        if not self._is_even:
            is_real = np.arange(max(counts)) < np.array(counts)[:, None]
            self._constant("is_real", is_real)
            self._constant("to_padded", ((offsets[:, None] + np.arange(max(counts))) * is_real).ravel())
            self._constant("from_padded", np.flatnonzero(is_real))

    def _constant(self, name: str, array: np.ndarray) -> None:
        self.register_buffer(name, torch.from_numpy(array), persistent=False)

    def expand(self, outputs: Tensor) -> Tensor:
        """Returns an output for each choice of each branch, from a network's."""
        if not self.is_factored:
            return outputs
        with torch.autocast(outputs.device.type, enabled=False):
            if outputs.ndim == 2:
                return outputs @ self.combinations
            return (outputs.transpose(1, 2) @ self.combinations).transpose(1, 2)

    def gather(self, outputs: Tensor, action: Tensor) -> Tensor:
        """Returns the sum of the outputs for an action's choices, [batch, ...]."""
        if self.is_single:
            return gather_action(outputs, action)
        return _take(outputs, action + self.offsets).sum(1)

    def argmax(self, values: Tensor, mask: Tensor | None) -> Tensor:
        """Returns the best legal action."""
        if self.is_single:
            return masked_argmax(values, mask)
        return self._legal(values, mask).argmax(2)

    def soft_policy(self, values: Tensor, mask: Tensor | None, temperature: float) -> tuple[Tensor, Tensor]:
        """Returns each branch's softmax of values / temperature, and temperature × its log, both [batch, choices]."""
        if self.is_single:
            return soft_policy(values, mask, temperature)
        log_probs = self._flat(self._legal(values / temperature, mask).log_softmax(2))
        return log_probs.exp(), temperature * log_probs

    def dueling(self, value: Tensor, advantage: Tensor, mask: Tensor | None) -> Tensor:
        """Returns an equal share of `value` plus advantages that are centred over each branch's legal choices."""
        padded = self._padded(advantage)
        legal = self._presence(advantage, mask)
        legal = legal if advantage.ndim == 2 else legal.unsqueeze(3)
        means = (padded * (legal / legal.sum(2, keepdim=True))).sum(2, keepdim=True)
        return self._flat(padded - means) + value / len(self.counts)

    def deviations(self, values: Tensor, action: Tensor) -> Tensor:
        """Returns, for each choice, the value of `action` with that choice in place of its branch's."""
        if self.is_single:
            return values
        chosen = _take(values, action + self.offsets)
        return self._flat(self._padded(values) - chosen.unsqueeze(2)) + chosen.sum(1, keepdim=True)

    def most_entropy(self, like: Tensor, mask: Tensor | None) -> Tensor:
        """Returns the entropy of a uniform choice among the legal actions, [batch]."""
        return self._presence(like, mask).sum(2).log().sum(1)

    def _presence(self, like: Tensor, mask: Tensor | None) -> Tensor:
        """Returns 1 for each legal choice and 0 elsewhere, [batch, branches, most choices]."""
        flat = torch.ones(like.shape[:2], device=like.device) if mask is None else mask.float()
        return self._padded(flat) if self._is_even else self._padded(flat) * self.is_real.float()

    def _legal(self, values: Tensor, mask: Tensor | None) -> Tensor:
        padded = self._padded(values if mask is None else values.where(mask, ILLEGAL))
        return padded if self._is_even else padded.where(self.is_real, 2 * ILLEGAL)

    def _padded(self, flat: Tensor) -> Tensor:
        if not self._is_even:
            flat = _take(flat, self.to_padded.expand(len(flat), -1))
        return flat.reshape(len(flat), len(self.counts), max(self.counts), *flat.shape[2:])

    def _flat(self, padded: Tensor) -> Tensor:
        flat = padded.flatten(1, 2)
        return flat if self._is_even else _take(flat, self.from_padded.expand(len(flat), -1))


def _take(outputs: Tensor, indices: Tensor) -> Tensor:
    """Returns outputs[row, indices[row]] for each row. `outputs` may have one more axis."""
    return outputs.gather(1, indices if outputs.ndim == 2 else indices.unsqueeze(2).expand(-1, -1, outputs.shape[2]))
