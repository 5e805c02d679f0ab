"""The settings of a VAE that encodes the images. docs/algorithms/vae.md says when that helps."""

import dataclasses
from typing import TYPE_CHECKING, ClassVar

from relive.core.errors import ReliveError
from relive.settings.base import Settings, setting
from relive.settings.convert import File

if TYPE_CHECKING:
    from relive.core.observation_spec import ObservationSpec

USUAL_KEYPOINTS = 3
_VAE = {"vae": (True,)}
_LEARNED = _VAE | {"vae_frozen": (False, None)}


class VaeSettings(Settings):
    """A VAE's network and optimiser, whether it is trained alone or beside an agent."""

    title: ClassVar[str] = "VAE and image goals"

    vae_latents: int = setting(
        16, "Size of the VAE's latent vector for one frame.", at_least=1, at_most=4096, only_with=_VAE
    )
    vae_keypoints: int | None = setting(
        None,
        "Keypoints for small objects, such as a ball, and as many for large ones. Each adds three latents.",
        auto=f"{USUAL_KEYPOINTS}, or 0 for grids and latent goals",
        at_least=0,
        at_most=64,
        only_with=_VAE,
    )
    vae_hidden: tuple[int, ...] = setting(
        (128, 128),
        "Widths of the VAE decoder's hidden layers. The encoder has the first after its convolutions.",
        unit="units",
        at_least=1,
        only_with=_VAE,
    )
    vae_beta: float = setting(
        1.0,
        "β-VAE's weight of the KL term. More gives smoother latents, and less keeps finer detail.",
        at_least=0,
        only_with=_LEARNED,
    )
    vae_learning_rate: float = setting(2e-3, "Initial learning rate of the VAE.", above=0, only_with=_LEARNED)
    vae_batch_size: int = setting(
        32, "Frames in one update of the VAE.", at_least=1, at_most=1_000_000, only_with=_LEARNED
    )

    def latent_size(self) -> int:
        """Returns the number of latents of one frame, with those of its keypoints."""
        return self.vae_latents + 6 * (self.vae_keypoints or 0)


class VaeEncoderSettings(VaeSettings):
    """How an agent uses a VAE."""

    title: ClassVar[str] = "VAE and image goals"

    vae: bool = setting(
        False, "Representation learning: train a β-VAE on the images, and give the agent its latent means."
    )
    vae_file: File | None = setting(None, "Start from this saved VAE.", only_with=_VAE)
    vae_frozen: bool | None = setting(None, "Freeze the VAE.", auto="if there is a vae_file", only_with=_VAE)
    vae_every_updates: int = setting(
        4,
        "The VAE is updated once in this many of the agent's updates.",
        unit="updates",
        at_least=1,
        only_with=_LEARNED,
    )
    keep_latents: bool | None = setting(
        None,
        "Store latents in the replay buffer in place of frames, which is far smaller and faster.",
        auto="if the VAE is frozen and nothing needs the frames",
        only_with=_VAE | {"vae_frozen": (True, None)},
    )
    latent_goals: bool = setting(
        False,
        "Image goals, as in RIG: the reward is minus the distance to desired_goal in latent space.",
        only_with=_VAE,
    )
    practice_goal_share: float = setting(
        0.3,
        "Fraction of training episodes, and of each batch, whose goal is sampled from the VAE.",
        at_least=0,
        at_most=1,
        only_with={"latent_goals": (True,)},
    )

    def check(self) -> None:
        super().check()
        if self.vae_frozen and self.vae_file is None:
            raise ReliveError("vae_frozen cannot apply without vae_file: a new VAE sees nothing. Set that too.")

    def latent_obs_spec(self, obs_spec: "ObservationSpec") -> "ObservationSpec":
        """Returns the observation spec with each image replaced by its latent vector."""
        from relive.core.types import Latent  # loads NumPy, which help must not

        images = {image.name for image in obs_spec.images}
        given = tuple(
            Latent(one.name, one.path, (self.latent_size(),), "float32") if one.name in images else one
            for one in obs_spec.given
        )
        return dataclasses.replace(obs_spec, given=given, images=())

    def replay_spec(self, obs_spec: "ObservationSpec") -> "ObservationSpec":
        """Returns the spec of what the replay buffer stores."""
        return self.latent_obs_spec(obs_spec) if self.keep_latents else obs_spec
