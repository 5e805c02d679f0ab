"""The settings of one-step lookahead and of tabular Q-learning. See docs/algorithms/model-based.md."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from relive.agents.dqn.settings import DISCRETIZE
from relive.agents.settings.exploration import EpsilonSettings
from relive.agents.settings.network import NetworkSettings
from relive.agents.settings.target_network import TargetNetworkSettings
from relive.core.errors import ReliveError, as_setting
from relive.settings.base import setting
from relive.settings.convert import Points

if TYPE_CHECKING:
    from relive.envs.spaces import Spaces

_MOST_ACTIONS_AHEAD = 256


def _refuse_continuous(name: str, spaces: "Spaces") -> None:
    if not spaces.actions.is_discrete:
        raise ReliveError(
            f"The action space is {spaces.action_space}, and {name} tries each action in turn, so it needs discrete "
            f"ones. Leave the agent out, or add: {as_setting('wrappers', DISCRETIZE)}"
        )


class Lookahead(NetworkSettings, EpsilonSettings):
    """Settings of one-step lookahead: it learns state values, and chooses actions through a dynamics model."""

    idle: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("n_step", "cut_n_step"), "lookahead backs up one step of its model"),
        **dict.fromkeys(("dyna", "imagined_share", "imagined_steps"), "all of lookahead's targets are imagined"),
        "fresh": "lookahead's model needs a replay buffer",
    }

    n_step: int = NetworkSettings.override("n_step", 1)
    tau: float = NetworkSettings.override("tau", 0.05)

    @classmethod
    def inapplicable_among(cls, values: Mapping[str, Any], name: str) -> str:
        return super().inapplicable_among({**values, "dyna": True}, name)  # it has a model in any case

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


class Tabular(EpsilonSettings):
    """Settings of tabular Q-learning and Dyna-Q. `relive settings --agent tabular` lists them."""

    title: ClassVar[str] = "Tabular Q-learning"
    idle: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(
            ("optimizer", "weight_decay", "gradient_clip_norm", "gradient_clip_value", "adam_betas", "adam_epsilon"),
            "a table's entries move straight toward their targets",
        ),
        **dict.fromkeys(TargetNetworkSettings.describe(), "a table needs no target network"),
        **dict.fromkeys(
            ("batch_size", "updates_per_step", "fresh"), "each real step is learned once; see planning_steps"
        ),
        **dict.fromkeys(("dyna", "prioritized"), "a table plans evenly over what it has tried; see planning_steps"),
        "conditioning": "a table has entries of its own for each machine state",
    }

    n_step: int = EpsilonSettings.override("n_step", 1, at_most=1000)
    updates_per_step: float = EpsilonSettings.override("updates_per_step", 1.0)
    learning_rate: float = EpsilonSettings.override("learning_rate", 0.5, at_most=1)
    learning_rate_end_share: float = EpsilonSettings.override("learning_rate_end_share", 0.01)
    warmup_steps: int | None = EpsilonSettings.override("warmup_steps", 0, auto="")

    double: bool = setting(False, "Double Q-learning: one Q-table selects the next action, and the other evaluates it.")
    planning_steps: int = setting(
        16,
        "Dyna-Q's planning: remembered transitions that are learned again after each real step.",
        at_least=0,
        at_most=2000,
    )
    initial_value: float = setting(0.0, "Initial Q-value of each entry. An optimistic one explores.", unit="reward")
    bins: tuple[int, ...] = setting(
        (10,), "Discretisation: equal bins for each element of a Box; one number, or one for each.", at_least=1
    )
    bin_ranges: Points | None = setting(
        None,
        "The [low, high] that the bins cover, for each element; the outer bins take what lies beyond. By default "
        "the Box's bounds.",
    )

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
