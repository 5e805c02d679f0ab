"""The settings of an agent's layers, and of the normalisation of observations and rewards."""

from typing import ClassVar, Literal, get_args

from relive.agents.settings.base import AgentSettings
from relive.core.errors import ReliveError
from relive.settings.base import setting
from relive.settings.convert import Code

_OURS = ("network",)
_NORMALIZED = {"normalize_observations": (True,)}
ImageEncoderName = Literal["pooled", "flat", "small", "grid", "nature", "der", "impala"]


class NetworkSettings(AgentSettings):
    """An agent that has neural networks."""

    title: ClassVar[str] = "Network and normalisation"

    hidden: tuple[int, ...] = setting(
        (128, 128), "Widths of the network's hidden layers (the MLP).", unit="units", at_least=1, without=_OURS
    )
    activation: Literal["relu", "leaky_relu", "elu", "gelu", "silu", "tanh", "none"] = setting(
        "relu", "Activation function after each hidden layer.", without=_OURS
    )
    layer_norm: bool = setting(True, "Layer normalisation in each hidden layer, before its activation.", without=_OURS)
    image_encoder: ImageEncoderName | None = setting(
        None,
        "The convolutional network (CNN) for each image: pooled, flat, small, grid, nature, der or impala.",
        auto="pooled for DQN, else flat",
        only_with={"pixels": (True, None)},
        without=(*_OURS, "encoder"),
    )
    encoder: Code | None = setting(
        None, "Custom feature extractor: your nn.Module, from observations to the hidden layers' input.", without=_OURS
    )
    normalize_observations: bool = setting(
        True, "Observation normalisation: turn each element of a Box into a z-score, by running statistics."
    )
    observation_clip: float | None = setting(
        None,
        "Clip each element of an observation to plus or minus this before normalising it.",
        above=0,
        only_with=_NORMALIZED,
    )
    standard_score_clip: float = setting(
        10.0, "Clip each normalised observation (z-score) to plus or minus this.", above=0, only_with=_NORMALIZED
    )
    keep_observation_scale: bool = setting(
        False,
        "Freeze the observation statistics that a warm start brought, unless the standard deviation grows.",
        only_with=_NORMALIZED,
    )
    normalize_rewards: bool = setting(
        True, "Reward normalisation: learn values in units of the rewards' running root mean square."
    )
    clamp_targets: bool = setting(
        False, "Clip TD targets to the returns that the rewards so far allow, such as -1 / (1 - gamma) to 0."
    )

    def has_own_layers(self) -> bool:
        return self.encoder is not None

    def check(self) -> None:
        super().check()
        if isinstance(self.encoder, str) and self.encoder in get_args(ImageEncoderName):
            raise ReliveError(f"encoder is for a module of your own. Set image_encoder={self.encoder}.")
