"""The settings of a dynamics model, and of Dyna. docs/algorithms/model-based.md says when each helps."""

from typing import ClassVar

from relive.core.errors import ReliveError
from relive.settings.base import Settings, setting
from relive.settings.convert import Code, File

_DYNA = {"dyna": (True,)}
_LEARNED = _DYNA | {"model_frozen": (False, None)}


class ModelSettings(Settings):
    """A dynamics model's network and optimiser, whether it is trained alone or beside an agent."""

    title: ClassVar[str] = "Dynamics model and Dyna"

    model_hidden: tuple[int, ...] = setting(
        (128, 128),
        "Widths of the dynamics model's hidden layers.",
        unit="units",
        at_least=1,
        only_with=_DYNA,
        without=("model_network",),
    )
    model_network: Code | None = setting(
        None,
        "Your nn.Module in place of the dynamics model's hidden layers, from an observation and an action to features.",
        only_with=_DYNA,
    )
    model_reward_scale: float | None = setting(
        None,
        "The dynamics model learns rewards times this, and still predicts them in their own units.",
        auto="z-scores",
        above=0,
        only_with=_LEARNED,
    )
    model_learning_rate: float = setting(
        3e-3, "Initial learning rate of the dynamics model.", above=0, only_with=_LEARNED
    )
    model_batch_size: int = setting(
        128, "Real transitions in one update of the dynamics model.", at_least=1, at_most=1_000_000, only_with=_LEARNED
    )


class DynaSettings(ModelSettings):
    """How an agent uses a dynamics model."""

    title: ClassVar[str] = "Dynamics model and Dyna"

    dyna: bool = setting(False, "Model-based RL (Dyna): learn a dynamics model, and mix its rollouts into each batch.")
    imagined_share: float = setting(
        0.5, "Fraction of each batch that comes from model rollouts.", above=0, at_most=1, only_with=_DYNA
    )
    imagined_steps: int = setting(
        4,
        "Length of a model rollout: one random action, and then the policy's.",
        unit="steps",
        at_least=1,
        at_most=32,
        only_with=_DYNA,
    )
    model_file: File | None = setting(None, "Start from this saved dynamics model.", only_with=_DYNA)
    model_frozen: bool | None = setting(
        None, "Freeze the dynamics model.", auto="if there is a model_file", only_with=_DYNA
    )
    model_every_updates: int = setting(
        1,
        "The dynamics model is updated once in this many of the agent's updates.",
        unit="updates",
        at_least=1,
        only_with=_LEARNED,
    )

    @property
    def has_model(self) -> bool:
        """Whether the agent has a dynamics model."""
        return self.dyna

    def check(self) -> None:
        super().check()
        if self.model_frozen and self.model_file is None:
            raise ReliveError("model_frozen cannot apply without model_file: a new model knows nothing. Set that too.")
