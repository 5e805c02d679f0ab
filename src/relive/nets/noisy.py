"""NoisyNets: dense layers that explore through learned noise on their weights (Fortunato et al., 2018)."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


class NoisyLinear(nn.Module):
    """A linear layer that adds new noise to its weights on each call within `noise`.

    Factorised noise is the outer product of a draw for each input and one for each output, and `sigma` is then
    divided by the root of the number of inputs. Independent noise has a draw for each weight.
    """

    def __init__(self, inputs: int, outputs: int, is_factorized: bool, sigma: float) -> None:
        super().__init__()
        self.is_factorized = is_factorized
        self.is_noisy = False
        bound = math.sqrt((1 if is_factorized else 3) / inputs)
        self.weight = nn.Parameter(torch.empty(outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound))
        sigma = sigma * bound if is_factorized else sigma
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma))

    def forward(self, features: Tensor) -> Tensor:
        if not self.is_noisy:
            return functional.linear(features, self.weight, self.bias)
        if not self.is_factorized:
            weight = self.weight + self.weight_sigma * torch.randn_like(self.weight)
            return functional.linear(features, weight, self.bias + self.bias_sigma * torch.randn_like(self.bias))
        draws = torch.randn(sum(self.weight.shape), device=self.weight.device)
        by_output, by_input = (draws.sign() * draws.abs().sqrt()).split_with_sizes(list(self.weight.shape))
        # The same as adding the outer product to the weights, without a pass over a matrix of their size.
        departure = functional.linear(features * by_input, self.weight_sigma, self.bias_sigma) * by_output
        return functional.linear(features, self.weight, self.bias) + departure

    @torch.no_grad()
    def signal_to_noise(self) -> float:
        """Returns the RMS of the mean weights over the RMS of their σ."""
        return float(self.weight.norm() / self.weight_sigma.norm())


@contextlib.contextmanager
def noise(layers: Sequence[NoisyLinear]) -> Iterator[None]:
    """Turns these layers' noise on. It is apart from `train()`, as a target network is noisy in evaluation mode."""
    for layer in layers:
        layer.is_noisy = True
    try:
        yield
    finally:
        for layer in layers:
            layer.is_noisy = False
