"""A β-VAE for single frames (Higgins et al., 2017)."""

import math

import torch
from torch import Tensor, nn

from relive.nets.encoders import ImageEncoder
from relive.nets.heads import precisely
from relive.nets.keypoints import NUMBERS, Dots, Keypoints, large_objects, small_objects
from relive.nets.mlp import dense_layers

_FORGETTING = 0.02


class Vae(nn.Module):
    """A β-VAE of centred frames, [batch, height, width, channels]. Any keypoints' numbers follow its own latents.

    Latents that carry nothing stay near 0, where the prior is wide. So `center` and `spread` follow the means that
    frames really get, and goals are drawn by those (Nair et al., 2018).
    """

    center: Tensor
    spread: Tensor

    def __init__(
        self, kind: str, shape: tuple[int, ...], hidden: tuple[int, ...], latents: int, keypoints: int = 0
    ) -> None:
        super().__init__()
        convolutions = ImageEncoder(kind, shape)
        features = convolutions(torch.zeros(1, *shape)).shape[1]
        self._shape = shape
        self.encoder = nn.Sequential(convolutions, dense_layers(features, hidden[:1], "silu", False, nn.Linear))
        self.to_latents = nn.Linear((features, *hidden[:1])[-1], 2 * latents)
        self._decoded = latents + NUMBERS * keypoints  # the latents that the decoder reads: all but the dots'
        pixels = nn.Linear((self._decoded, *hidden)[-1], math.prod(shape))
        self.decoder = nn.Sequential(dense_layers(self._decoded, hidden, "relu", True, nn.Linear), pixels)
        with torch.no_grad():
            # With the prior's noise from the start, the decoder would ignore them.
            self.to_latents.bias[latents:] = -3.0
            pixels.weight.mul_(0.1)
        self.large = Keypoints(shape, keypoints, spread=max(shape[:2]) / 6) if keypoints else None
        self.small = Dots(shape, keypoints) if keypoints else None
        self.register_buffer("center", torch.zeros(latents + 2 * NUMBERS * keypoints))
        self.register_buffer("spread", torch.zeros(latents + 2 * NUMBERS * keypoints))

    def posterior(self, frames: Tensor) -> list[Tensor]:
        """Returns the mean and the log standard deviation of each of its own latents, both [batch, latents]."""
        return list(precisely(self.to_latents, self.encoder(frames)).chunk(2, 1))

    def encode(self, frames: Tensor, background: Tensor) -> Tensor:
        """Returns all the latents' means. `background` is what was taken away to centre the frames."""
        keypoints = [points.flatten(1) for _, points, _ in self._keypoints(frames, background)]
        mean, _ = self.posterior(frames)
        return torch.cat([mean, *keypoints], 1) if keypoints else mean

    def _keypoints(self, frames: Tensor, background: Tensor) -> list[tuple[Keypoints, Tensor, Tensor]]:
        """Returns each kind's module, its keypoints, and the objects that those are for."""
        if not (self.large and self.small):
            return []
        small = small_objects(frames, background)
        kinds = ((self.large, large_objects(frames, small)), (self.small, small))
        return [(module, module(frames, objects), objects) for module, objects in kinds]

    def decode(self, latents: Tensor, background: Tensor) -> Tensor:
        frames: Tensor = self.decoder(latents[:, : self._decoded]).float().reshape(-1, *self._shape)
        if not self.small:
            return frames
        return self.small.draw(latents[:, self._decoded :].reshape(len(frames), -1, NUMBERS), frames, background)

    def losses(self, frames: Tensor, background: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns, for each frame, half its summed squared error, its KL divergence, and the keypoints' loss."""
        mean, log_std = self.posterior(frames)
        log_std = log_std.clamp(-10, 4)
        divergence = (0.5 * (mean.square() + (2 * log_std).exp() - 1) - log_std).sum(1)
        drawn, misplacement = mean + log_std.exp() * torch.randn_like(mean), torch.zeros_like(divergence)
        for module, keypoints, objects in self._keypoints(frames, background):
            misplacement = misplacement + module.loss(keypoints, objects)
            # The pixels' errors stay out of the keypoints, or large objects would draw them all.
            mean, drawn = (torch.cat([one, keypoints.detach().flatten(1)], 1) for one in (mean, drawn))
        with torch.no_grad():
            self.center.lerp_(mean.mean(0), _FORGETTING)
            self.spread.lerp_((mean - self.center).square().mean(0).sqrt(), _FORGETTING)
        return 0.5 * (self.decode(drawn, background) - frames).square().flatten(1).sum(1), divergence, misplacement
