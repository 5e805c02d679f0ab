"""The settings of an agent's layers, and of the scales in which they see observations and rewards."""

from typing import TYPE_CHECKING, Literal, get_args

from relive.agents.settings.base import AgentSettings
from relive.core.errors import ReliveError
from relive.settings.base import setting
from relive.settings.convert import Code

if TYPE_CHECKING:
    pass

_OURS = ("network",)
_NORMALIZED = {"normalize_observations": (True,)}
_ImageEncoder = Literal["small", "grid", "nature", "der", "impala"]


class NetworkSettings(AgentSettings):
    hidden: tuple[int, ...] = setting(
        (128, 128), "Widths of the dense layers.", unit="units", at_least=1, without=_OURS
    )
    activation: Literal["relu", "leaky_relu", "elu", "gelu", "silu", "tanh", "none"] = setting(
        "relu", "Follows each dense layer.", without=_OURS
    )
    layer_norm: bool = setting(True, "Normalise each dense layer before its activation.", without=_OURS)
    image_encoder: _ImageEncoder | None = setting(
        None, "The convolutions for each image: small, grid, nature, der or impala.",
        auto="small, or grid if a side is under 24", only_with={"pixels": (True, None)}, without=(*_OURS, "encoder"),
    )  # fmt: skip
    encoder: Code | None = setting(None, "Your nn.Module, from observations to the dense layers' input.", without=_OURS)
    normalize_observations: bool = setting(True, "Standardise each element of a Box with running statistics.")
    observation_clip: float | None = setting(
        None, "Clip each element to plus or minus this before standardising it.", above=0, only_with=_NORMALIZED
    )
    standard_score_clip: float = setting(10.0, "And to this afterwards.", above=0, only_with=_NORMALIZED)
    keep_observation_scale: bool = setting(
        False, "Keep the statistics that a warm start brought, unless the spread grows.", only_with=_NORMALIZED
    )
    normalize_rewards: bool = setting(True, "Learn values in units of the rewards' running RMS.")
    clamp_targets: bool = setting(
        False, "Keep targets within what the rewards so far allow, such as -1 / (1 - gamma) to 0."
    )

    def has_own_layers(self) -> bool:
        return self.encoder is not None

    def check(self) -> None:
        super().check()
        if isinstance(self.encoder, str) and self.encoder in get_args(_ImageEncoder):
            raise ReliveError(f"encoder is for a module of your own. Set image_encoder={self.encoder}.")
