"""The settings of a model, and of a VAE, that is trained alone."""

from typing import Any, Literal

from relive.agents.auxiliary.dynamics.settings import ModelSettings
from relive.agents.auxiliary.vae.settings import VaeSettings
from relive.core.errors import ReliveError
from relive.settings.base import Settings, setting
from relive.settings.convert import File


class SourceSettings(Settings):
    policy: File | None = setting(None, "Learn from the play of this run or policy file, in place of random play.")
    epsilon: float | None = setting(None, "That policy's chance of a random action.", auto="0.2", at_least=0, at_most=1)
    data: File | None = setting(None, "Or learn from logged steps.", without=("policy",))
    data_columns: dict[str, Any] = setting({}, "Their columns, if the names are not the usual ones.")
    steps: int | None = setting(None, "How many to play.", unit="steps", auto="20,000", at_least=20, without=("data",))
    seed: int = setting(0, "The same seed gives the same result.", at_least=0)

    def check(self) -> None:
        for name, other in (("epsilon", "policy"), ("data_columns", "data")):
            if name in self.changed() and getattr(self, other) is None:
                raise ReliveError(f"{name} cannot apply without {other}. Set that too.")


class ModelTraining(ModelSettings, SourceSettings):
    updates: int = setting(20_000, "How many the model gets.", unit="updates", at_least=1)


class VaeTraining(VaeSettings, SourceSettings):
    updates: int = setting(8000, "How many the VAE gets.", unit="updates", at_least=1)
    resize: int | tuple[int, int] | None = setting(
        None, "Shrink images until no side is longer than this.", auto="as a run would", at_least=1, at_most=4096
    )
    grayscale: bool = setting(False, "Turn colour images grey.")
    image_layout: Literal["channels_first", "channels_last"] | None = setting(
        None, "Where the channels are.", auto="by shape"
    )
    image_encoder: Literal["small", "grid", "nature", "der", "impala"] | None = setting(
        None, "The encoder's convolutions.", auto="small, or grid if a side is under 24"
    )
