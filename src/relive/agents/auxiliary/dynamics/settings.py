"""The settings of an environment model, and of Dyna. docs/models.md says when each helps."""

from typing import Any

from relive.core.errors import ReliveError
from relive.settings.base import Settings, setting
from relive.settings.convert import Code, File

_DYNA = {"dyna": (True,)}
_LEARNED = _DYNA | {"model_frozen": (False, None)}


class ModelSettings(Settings):
    """Alone, these describe a model that is trained by itself."""

    model_hidden: tuple[int, ...] = setting(
        (128, 128), "Widths of the model's dense layers.",
        unit="units", at_least=1, only_with=_DYNA, without=("model_network",),
    )  # fmt: skip
    model_network: Code | None = setting(
        None, "Your nn.Module in their place, from an observation and an action to features.", only_with=_DYNA
    )
    model_reward_scale: float | None = setting(
        None, "The model learns rewards times this, and still predicts them in their own units.",
        auto="standard scores", above=0, only_with=_LEARNED,
    )  # fmt: skip
    model_learning_rate: float = setting(3e-3, "The model's, at the start.", above=0, only_with=_LEARNED)
    model_batch_size: int = setting(
        128, "Real steps in one of its updates.", at_least=1, at_most=1_000_000, only_with=_LEARNED
    )


class DynaSettings(ModelSettings):
    dyna: bool = setting(False, "Keep a model of the environment, and mix steps that it imagines into each batch.")
    imagined_share: float = setting(0.5, "The share of a batch that is imagined.", above=0, at_most=1, only_with=_DYNA)
    imagined_steps: int = setting(
        4, "The length of an imagined return: one random action, and then the policy's.",
        unit="steps", at_least=1, at_most=32, only_with=_DYNA,
    )  # fmt: skip
    model_file: File | None = setting(None, "Start from this saved model.", only_with=_DYNA)
    model_frozen: bool | None = setting(None, "Leave it as it is.", auto="if there is a model_file", only_with=_DYNA)
    model_every_updates: int = setting(
        1, "The model learns once in this many of the agent's updates.", unit="updates", at_least=1, only_with=_LEARNED
    )

    @property
    def has_model(self) -> bool:
        return self.dyna

    def check_model(self) -> None:
        if self.model_frozen and self.model_file is None:
            raise ReliveError("model_frozen cannot apply without model_file: a new model knows nothing. Set that too.")

    def model_defaults(self) -> dict[str, Any]:
        return {"model_frozen": self.model_file is not None}
