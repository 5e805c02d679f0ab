"""Control from a β-VAE's latent means. The VAE learns from replayed frames."""

import dataclasses
from collections import deque

import numpy as np
import torch
from torch import Tensor, nn

from relive.agents.auxiliary.base import Auxiliary
from relive.agents.auxiliary.files import VaeFile
from relive.agents.auxiliary.vae.settings import VaeSettings
from relive.agents.base import Losses, Observation, RunContext
from relive.core.observation_spec import ObservationSpec, image_axes, is_picture
from relive.core.run_dir import RunFolder
from relive.core.schedules import Schedule
from relive.core.types import DESIRED, Array, Arrays, Batch, Field, State, Steps
from relive.engine.executors import Engine
from relive.engine.optimizers import Adam
from relive.engine.update import Update
from relive.nets.encoders import kind_for
from relive.nets.keypoints import small_objects
from relive.nets.scaling.normalization import ImageNormalizer
from relive.nets.vae import Vae
from relive.replay.buffer import ReplayBuffer
from relive.replay.sampler import Sampler

SHOWN_FRAMES = 8
JUDGED_FRAMES = 512
_KEPT_FRAMES, _SHOWN_EVERY_ROWS = 64, 37
_FEWEST_PIXELS = 0.25  # of small objects in a frame, on average, for there to be any
_FEWEST_ROWS = 2000  # in a run, before which no VAE is expected to have learned
_MOST_MISSED = 0.5
_MEDIAN_SQUARE = 0.455  # of a standard normal


def failure(missed: dict[str, float]) -> str:
    """Returns what the user must know of a VAE that misses these shares, if it has failed."""
    if missed["changes"] > _MOST_MISSED:
        what, remedy = f"{min(1, missed['changes']):.0%} of what changes", "Raise vae_latents or train it for longer"
    elif missed.get("small_objects", 0) > _MOST_MISSED:
        what, remedy = f"{min(1, missed['small_objects']):.0%} of the small objects", "Raise vae_keypoints"
    else:
        return ""
    return (
        f"The VAE has failed: it misses {what} in the pictures, which its agent may not see. {remedy}, or use no VAE."
    )


def _noise_variance(frames: Tensor) -> Tensor:
    """Returns that of the sensor's noise, which no VAE can draw, from the median gap between neighbouring pixels."""
    return frames.diff(dim=2).square().median() / (2 * _MEDIAN_SQUARE)


class VaeModule(Auxiliary):
    """The VAE as an auxiliary module. Each frame of a stack is encoded alone. It is frozen unless given `rates`."""

    name = "vision"

    def __init__(
        self,
        settings: VaeSettings,
        obs_spec: ObservationSpec,
        encoder: str | None,
        rates: Schedule | None,
        every: int = 1,
    ) -> None:
        self.obs_spec = obs_spec
        self._beta = settings.vae_beta
        self._latents = settings.latent_size()
        self._frames = {field.name: field for field in obs_spec.frames if field.is_image}
        self._scenes = [name for name in self._frames if name != DESIRED] or [DESIRED]  # that it learns from
        self.frame: Field = self._frames[self._scenes[0]]
        self.encoder_kind = kind_for(encoder, self.frame.shape)
        self.scale = ImageNormalizer(self.frame, 1, by_place=True)
        sizes = settings.vae_latents, settings.vae_keypoints or 0
        self.vae = Vae(self.encoder_kind, self.frame.shape, settings.vae_hidden, *sizes)
        self.networks = nn.ModuleDict({"scale": self.scale, "vae": self.vae.requires_grad_(rates is not None)})
        self._settings = settings
        self.latent_encoder: LatentEncoder | None = None  # where the replay buffer keeps latents
        self.spare = [self.vae.decoder]
        if rates:
            rows = settings.vae_batch_size
            self.updates = [Update(self.loss, self.vae, Adam(), rates, every=every, prefix="vae_", own_rows=rows)]

    def loss(self, batch: Batch) -> Losses:
        latest = self.obs_spec.latest(batch.next_observation)  # where an episode's last frame is too
        frames = torch.cat([self.scale(latest[name]) for name in self._scenes])
        error, divergence, misplacement = self.vae.losses(frames, self._background())
        metrics = {"vae_reconstruction": error.detach(), "vae_kl": divergence.detach()}
        return error + self._beta * divergence + misplacement, metrics

    def _background(self) -> Tensor:
        return self.scale.center * self.scale.gain

    @torch.no_grad()
    def encode(self, stacks: Tensor) -> Tensor:
        """Returns latent means, [batch, latents] or [batch, history, latents], of stacks of frames."""
        height, width, channels = self.frame.shape
        if (history := stacks.shape[3] // channels) == 1:
            return self.vae.encode(self.scale(stacks), self._background())
        frames = stacks.reshape(-1, height, width, history, channels).permute(0, 3, 1, 2, 4).flatten(0, 1)
        return self.vae.encode(self.scale(frames), self._background()).reshape(-1, history, self._latents)

    def latents(self, observation: Observation) -> Observation:
        """Returns the observation with its images encoded, unless the buffer has done so already."""
        images = [name for name in self._frames if name in observation and observation[name].ndim == 4]
        return observation | {name: self.encode(observation[name]) for name in images}

    @torch.no_grad()
    def reconstruct(self, frames: Observation) -> Observation:
        """Returns single frames as the decoder draws them from their latent means."""
        centred = {name: self.vae.decode(self.encode(values), self._background()) for name, values in frames.items()}
        return {name: self.scale.undo(values) for name, values in centred.items()}

    @torch.no_grad()
    def _squared_errors(self, stored: Tensor) -> Observation:
        frames, background = self.scale(stored), self._background()
        errors = self.vae.decode(self.encode(stored), background) - frames
        squares = torch.stack([errors, frames]).square().sum(4)
        objects = small_objects(frames, background)
        noise = frames.numel() * _noise_variance(frames) if is_picture(self.frame.shape) else 0.0
        return {
            "changes": (squares.sum((1, 2, 3)) - noise).relu(),
            "small_objects": (squares * objects).sum((1, 2, 3)),
            "pixels": objects.sum(),
        }

    def missed_shares(self, engine: Engine, frames: Array) -> dict[str, float]:
        """Returns its squared error over the mean frame's: in `changes` other than noise, and any `small_objects`."""
        sums = engine.probe(self._squared_errors, frames)
        names = ["changes", "small_objects"] if sums["pixels"] >= _FEWEST_PIXELS * len(frames) else ["changes"]
        return {name: float(sums[name][0] / sums[name][1]) if sums[name][1] else 0.0 for name in names}

    def join(self, sampler: Sampler, engine: Engine, skipped: tuple[str, ...] = ()) -> None:
        """Makes a sampler give latents in place of frames. The next observation's `skipped` fields are left out."""
        raw = sampler.batch
        axes = (self.obs_spec.history,) * (self.obs_spec.history > 1)
        sides = {"now": raw.observation, "next": raw.next_observation}
        frames = {f"{side}/{name}": sides[side][name] for side in sides for name in self._frames}
        latents = {key: np.zeros((len(raw.reward), *axes, self._latents), np.float32) for key in frames}
        now, then = ({**sides[side]} | {name: latents[f"{side}/{name}"] for name in self._frames} for side in sides)
        sampler.batch = dataclasses.replace(raw, observation=now, next_observation=then)
        needed = [key for key in frames if key.removeprefix("next/") not in skipped]
        inputs, outputs = ({key: arrays[key] for key in needed} for arrays in (frames, latents))
        sampler.append(engine.compile(self._encode_each, inputs, outputs))

    def _encode_each(self, frames: Observation) -> Observation:
        return {key: self.encode(values) for key, values in frames.items()}

    def observe(self, steps: Steps) -> None:
        for name in self._scenes if self.updates else ():
            self.scale.observe(steps.observation[name])

    def prepare(self) -> None:
        if self.updates:
            self.scale.publish()

    def file(self, weights: Arrays) -> VaeFile:
        """Returns it as it is saved on its own."""
        image = next(image for image in self.obs_spec.images if image.name == self.frame.name)
        given = next(field for field in self.obs_spec.given if field.name == image.name)
        needs = {name: getattr(self._settings, name) for name in ("vae_latents", "vae_keypoints", "vae_hidden")}
        needs |= {"grayscale": image.grayscale, "resize": image.size, "image_encoder": self.encoder_kind}
        return VaeFile(image_axes(given.shape, image.layout)[1:], self.frame.shape, self.frame.dtype, needs, weights)

    def reconstructions(self, engine: Engine, frames: Array) -> State:
        """Returns `frames` as `real`, and what the decoder makes of them as `decoded`."""
        return {"real": frames, "decoded": engine.probe(self.reconstruct, {"frames": frames})["frames"]}

    def save_artifacts(self, folder: RunFolder, context: RunContext) -> None:
        self.file(context.auxiliary_weights(self.name)).save(folder.vae)

    def figures(self, context: RunContext) -> State:
        frames = self._frames_of(context.buffer, SHOWN_FRAMES)
        return {"frames": self.reconstructions(context.engine, frames)} if len(frames) else {}

    def final_warning(self, context: RunContext) -> str:
        frames = self._frames_of(context.buffer, JUDGED_FRAMES)
        is_due = len(frames) and context.buffer.end >= _FEWEST_ROWS
        return failure(self.missed_shares(context.engine, frames)) if is_due else ""

    def _frames_of(self, buffer: ReplayBuffer, count: int) -> Array:
        """Returns up to `count` frames of the run."""
        if self.latent_encoder:
            return np.array(self.latent_encoder.recent)[-count:]
        slots = np.linspace(buffer.oldest, buffer.end - 1, count if buffer.rows else 0).astype(int) % buffer.capacity
        return np.asarray(buffer.observation[self.frame.name][slots])


class LatentEncoder:
    """Encodes rows on their way into a replay: one at a time, so that no result depends on how they were grouped."""

    def __init__(self, vision: VaeModule, engine: Engine) -> None:
        self._names = [field.name for field in vision.obs_spec.frames if field.is_image]
        self.recent, self._shown, self._rows = deque[Array](maxlen=_KEPT_FRAMES), vision.frame.name, 0  # for the report
        self._frame: Arrays = {"frame": vision.frame.examples(1, np.random.default_rng(0))}
        self._latents = engine.probe(vision._encode_each, self._frame)
        self._encode = engine.compile(vision._encode_each, self._frame, self._latents, threads=1)

    def __call__(self, steps: Steps) -> Steps:
        self.recent.extend(steps.observation[self._shown][-self._rows % _SHOWN_EVERY_ROWS :: _SHOWN_EVERY_ROWS].copy())
        self._rows += len(steps.flags)
        encoded = {name: self._encoded(steps.observation[name]) for name in self._names}
        return dataclasses.replace(steps, observation=steps.observation | encoded)

    def _encoded(self, frames: Array) -> Array:
        latents = np.empty((len(frames), self._latents["frame"].shape[1]), np.float32)
        for row, frame in enumerate(frames):
            self._frame["frame"][0] = frame
            self._encode()
            latents[row] = self._latents["frame"][0]
        return latents
