"""The settings of the agents that plan: one step ahead with a model, or in a table. See docs/models.md, tables.md."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from relive.agents.settings.exploration import EpsilonSettings
from relive.agents.settings.network import NetworkSettings
from relive.core.errors import ReliveError
from relive.settings.base import setting
from relive.settings.convert import Points

if TYPE_CHECKING:
    from relive.envs.spaces import Spaces

_MOST_ACTIONS_AHEAD = 256


def _refuse_continuous(name: str, spaces: "Spaces") -> None:
    if not spaces.actions.is_discrete:
        raise ReliveError(
            f"The action space is {spaces.action_space}, and {name} tries each action in turn, so it needs discrete "
            """ones. Leave the agent out, or add: --set 'wrappers=[{name="DiscretizeAction", bins=5}]'"""
        )


class Lookahead(NetworkSettings, EpsilonSettings):
    """Settings of the agent that learns state values, and chooses through a model. `relive train --help` lists them."""

    idle: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("n_step", "cut_n_step"), "lookahead backs up one step of its model"),
        **dict.fromkeys(("dyna", "imagined_share", "imagined_steps"), "all of lookahead's targets are imagined"),
        "fresh": "lookahead's model needs a replay",
    }

    n_step: int = NetworkSettings.override("n_step", 1)
    tau: float = NetworkSettings.override("tau", 0.05)

    @classmethod
    def obstacle_among(cls, values: Mapping[str, Any], name: str) -> str:
        return super().obstacle_among({**values, "dyna": True}, name)  # it has a model in any case

    @property
    def has_model(self) -> bool:
        return True

    def check_actions(self, spaces: "Spaces") -> None:
        _refuse_continuous("lookahead", spaces)
        if spaces.actions.count > _MOST_ACTIONS_AHEAD:
            raise ReliveError(
                f"lookahead runs its model for each action, and {spaces.actions.count:,} are over its limit of "
                f"{_MOST_ACTIONS_AHEAD}. Use dqn."
            )


_NO_GRADIENTS = (
    "optimizer", "weight_decay", "gradient_clip_norm", "gradient_clip_value", "adam_betas", "adam_epsilon",
)  # fmt: skip
_NO_TARGETS = ("tau", "target_sync_steps", "target_sync_updates", "target_sync_episodes")


class Tabular(EpsilonSettings):
    """Settings of Q-learning in a table. `relive train --help` lists them."""

    idle: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(_NO_GRADIENTS, "a table's entries move straight toward their targets"),
        **dict.fromkeys(_NO_TARGETS, "a table needs no target network"),
        **dict.fromkeys(
            ("batch_size", "updates_per_step", "fresh"), "each real step is learned once; see planning_steps"
        ),
        **dict.fromkeys(("dyna", "prioritized"), "a table plans evenly over what it has tried; see planning_steps"),
        "conditioning": "a table has entries of its own for each logic state",
    }

    n_step: int = EpsilonSettings.override("n_step", 1, at_most=1000)
    updates_per_step: float = EpsilonSettings.override("updates_per_step", 1.0)
    learning_rate: float = EpsilonSettings.override("learning_rate", 0.5, at_most=1)
    learning_rate_end_share: float = EpsilonSettings.override("learning_rate_end_share", 0.01)
    warmup_steps: int | None = EpsilonSettings.override("warmup_steps", 0, auto="")

    double: bool = setting(False, "Keep two tables: one picks the next action, and the other prices it.")
    planning_steps: int = setting(
        16, "Remembered steps that are learned again after each real one, as in Dyna-Q.", at_least=0, at_most=2000
    )
    initial_value: float = setting(0.0, "What each entry starts at. A high one explores.", unit="reward")
    bins: tuple[int, ...] = setting(
        (10,), "How many equal parts each element of a Box is cut into: one number, or one for each.", at_least=1
    )
    bin_ranges: Points | None = setting(
        None, "The [low, high] that they cover, for each element; the outer bins take what lies beyond. "
        "By default the Box's bounds.",
    )  # fmt: skip

    def check_actions(self, spaces: "Spaces") -> None:
        _refuse_continuous("tabular", spaces)

    def check(self) -> None:
        super().check()
        if not self.bins:
            raise ReliveError("bins is empty. Give one number, or one for each element.")
        if any(low >= high for low, high in self.bin_ranges or ()):
            raise ReliveError(
                "Each of bin_ranges must be [low, high] with low below high, as in [[-2.4, 2.4], [0, 1]]."
            )
