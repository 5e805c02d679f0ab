"""A β-VAE for single frames (Higgins et al., 2017)."""

import math

import torch
from torch import Tensor, nn

from relive.nets.encoders import ImageEncoder
from relive.nets.heads import precisely
from relive.nets.mlp import dense_layers

_FORGETTING = 0.02


class Vae(nn.Module):
    """A β-VAE of centred frames, [batch, height, width, channels].

    Latents that carry nothing stay near 0, where the prior is wide. So `center` and `spread` follow the means that
    frames really get, and goals are drawn by those (Nair et al., 2018).
    """

    center: Tensor
    spread: Tensor

    def __init__(self, kind: str, shape: tuple[int, ...], hidden: tuple[int, ...], latents: int) -> None:
        super().__init__()
        convolutions = ImageEncoder(kind, shape)
        features = convolutions(torch.zeros(1, *shape)).shape[1]
        self._shape = shape
        self.encoder = nn.Sequential(convolutions, dense_layers(features, hidden[:1], "silu", False, nn.Linear))
        self.to_latents = nn.Linear((features, *hidden[:1])[-1], 2 * latents)
        pixels = nn.Linear((latents, *hidden)[-1], math.prod(shape))
        self.decoder = nn.Sequential(dense_layers(latents, hidden, "relu", True, nn.Linear), pixels)
        with torch.no_grad():
            self.to_latents.bias[
                latents:
            ] = -3.0  # with the prior's noise from the start, the decoder would ignore them
            pixels.weight.mul_(0.1)
        self.register_buffer("center", torch.zeros(latents))
        self.register_buffer("spread", torch.zeros(latents))

    def encode(self, frames: Tensor) -> list[Tensor]:
        """Returns the mean and the log standard deviation of each latent, both [batch, latents]."""
        return list(precisely(self.to_latents, self.encoder(frames)).chunk(2, 1))

    def decode(self, latents: Tensor) -> Tensor:
        frames: Tensor = self.decoder(latents).float().reshape(-1, *self._shape)
        return frames

    def losses(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Returns, for each frame, half its summed squared error and its KL divergence from the prior, in nats."""
        mean, log_std = self.encode(frames)
        log_std = log_std.clamp(-10, 4)
        error = self.decode(mean + log_std.exp() * torch.randn_like(mean)) - frames
        with torch.no_grad():
            self.center.lerp_(mean.mean(0), _FORGETTING)
            self.spread.lerp_((mean - self.center).square().mean(0).sqrt(), _FORGETTING)
        divergence = (0.5 * (mean.square() + (2 * log_std).exp() - 1) - log_std).sum(1)
        return 0.5 * error.square().flatten(1).sum(1), divergence
