"""The settings of seeing through a VAE. docs/vae.md says when that helps."""

import dataclasses
from typing import TYPE_CHECKING, Any

from relive.core.errors import ReliveError
from relive.settings.base import Settings, setting
from relive.settings.convert import File

if TYPE_CHECKING:
    from relive.core.observation_spec import ObservationSpec

_VAE = {"vae": (True,)}
_LEARNED = _VAE | {"vae_frozen": (False, None)}


class VaeSettings(Settings):
    """Alone, these describe a VAE that is trained by itself."""

    vae_latents: int = setting(16, "How many numbers stand for a frame.", at_least=1, at_most=4096, only_with=_VAE)
    vae_hidden: tuple[int, ...] = setting(
        (128, 128), "Widths of the decoder's dense layers. The encoder has the first after its convolutions.",
        unit="units", at_least=1, only_with=_VAE,
    )  # fmt: skip
    vae_beta: float = setting(
        1.0, "The weight of the KL term. More gives smoother latents, and less keeps smaller things.",
        at_least=0, only_with=_LEARNED,
    )  # fmt: skip
    vae_learning_rate: float = setting(2e-3, "The VAE's, at the start.", above=0, only_with=_LEARNED)
    vae_batch_size: int = setting(
        32, "Frames in one of its updates.", at_least=1, at_most=1_000_000, only_with=_LEARNED
    )


class VisionSettings(VaeSettings):
    vae: bool = setting(False, "Learn to see apart from learning to act: the agent gets a β-VAE's latent means.")
    vae_file: File | None = setting(None, "Start from this saved VAE.", only_with=_VAE)
    vae_frozen: bool | None = setting(None, "Leave it as it is.", auto="if there is a vae_file", only_with=_VAE)
    vae_every_updates: int = setting(
        4, "The VAE learns once in this many of the agent's updates.", unit="updates", at_least=1, only_with=_LEARNED
    )
    keep_latents: bool | None = setting(
        None, "The replay holds latents in place of frames, which is far smaller and quicker.",
        auto="if the VAE is frozen and nothing needs the frames", only_with=_VAE | {"vae_frozen": (True, None)},
    )  # fmt: skip
    latent_goals: bool = setting(
        False, "Reach the image desired_goal. The reward is minus the distance to it in latent space.", only_with=_VAE
    )
    practice_goal_share: float = setting(
        0.3, "The share of training episodes, and of each batch, whose goal is drawn from the VAE.",
        at_least=0, at_most=1, only_with={"latent_goals": (True,)},
    )  # fmt: skip

    def check_vision(self) -> None:
        if self.vae_frozen and self.vae_file is None:
            raise ReliveError("vae_frozen cannot apply without vae_file: a new VAE sees nothing. Set that too.")

    def vision_defaults(self) -> dict[str, Any]:
        return {"vae_frozen": self.vae_file is not None}

    def latent_view(self, obs_spec: "ObservationSpec") -> "ObservationSpec":
        """What the agent behind the VAE sees."""
        from relive.core.types import Latent  # which needs NumPy, and --help must not

        images = {image.name for image in obs_spec.images}
        given = tuple(
            Latent(one.name, one.path, (self.vae_latents,), "float32") if one.name in images else one
            for one in obs_spec.given
        )
        return dataclasses.replace(obs_spec, given=given, images=())

    def replay_spec(self, obs_spec: "ObservationSpec") -> "ObservationSpec":
        return self.latent_view(obs_spec) if self.keep_latents else obs_spec
