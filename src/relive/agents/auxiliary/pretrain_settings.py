"""The settings of pretraining a dynamics model or a VAE."""

from typing import Any, Literal

from relive.agents.auxiliary.dynamics.settings import ModelSettings
from relive.agents.auxiliary.vae.settings import VaeSettings
from relive.agents.settings.network import ImageEncoderName
from relive.core.errors import ReliveError
from relive.settings.base import Settings, setting
from relive.settings.convert import File


class SourceSettings(Settings):
    """Where the experience for pretraining comes from."""

    policy: File | None = setting(
        None, "Learn from the rollouts of this run or policy file, in place of random actions."
    )
    epsilon: float | None = setting(
        None, "That policy's probability of a random action.", auto="0.2", at_least=0, at_most=1
    )
    data: File | None = setting(None, "Learn from an offline dataset, in place of rollouts.", without=("policy",))
    data_columns: dict[str, Any] = setting({}, "The dataset's columns, if their names are not the usual ones.")
    steps: int | None = setting(
        None, "Environment steps to collect.", unit="steps", auto="20,000", at_least=20, without=("data",)
    )
    seed: int = setting(0, "Random seed. The same seed gives the same result.", at_least=0)

    def check(self) -> None:
        for name, other in (("epsilon", "policy"), ("data_columns", "data")):
            if name in self.changed() and getattr(self, other) is None:
                raise ReliveError(f"{name} cannot apply without {other}. Set that too.")


class ModelTraining(ModelSettings, SourceSettings):
    """The settings of `relive model`."""

    updates: int = setting(20_000, "Number of gradient updates.", unit="updates", at_least=1)


class VaeTraining(VaeSettings, SourceSettings):
    """The settings of `relive vae`."""

    updates: int | None = setting(
        None,
        "Number of gradient updates.",
        unit="updates",
        auto="8,000, and up to three times as many again while it improves",
        at_least=1,
    )
    resize: int | tuple[int, int] | None = setting(
        None, "Shrink images until no side is longer than this.", auto="as a run would", at_least=1, at_most=4096
    )
    grayscale: bool = setting(False, "Convert colour images to grayscale.")
    image_layout: Literal["channels_first", "channels_last"] | None = setting(
        None, "Where an image's channels are: channels_first or channels_last.", auto="by shape"
    )
    image_encoder: ImageEncoderName | None = setting(
        None, "The encoder's convolutional network: pooled, flat, small, grid, nature, der or impala.", auto="flat"
    )
