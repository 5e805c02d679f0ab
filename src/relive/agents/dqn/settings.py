"""The Q-learner's settings. docs/dqn.md gives the reasons for the defaults."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

from relive.agents.settings.base import Budget
from relive.agents.settings.exploration import EpsilonSettings
from relive.agents.settings.network import NetworkSettings
from relive.core.errors import ReliveError
from relive.core.schedules import Schedule
from relive.settings.base import setting
from relive.settings.convert import Code

if TYPE_CHECKING:
    from relive.envs.spaces import Spaces

_OURS = ("network",)
_BOLTZMANN = {"exploration": ("boltzmann",)}
_CATEGORICAL, _QUANTILES = {"head": ("categorical",)}, {"head": ("quantile", "implicit")}
_MUNCHAUSEN, _NOISY = {"munchausen": (True,)}, {"noisy": (True,)}


class DQN(NetworkSettings, EpsilonSettings):
    """Settings of the deep Q-learner, for discrete actions. `relive train --help` lists them."""

    double: bool = setting(True, "The online network picks the next action, and the target network prices it.")
    dueling: bool = setting(
        True, "Learn a state's value apart from its actions' advantages.",
        without=_OURS, why="it gives only the sums of a state's value and its actions' advantages",
    )  # fmt: skip
    dueling_streams: bool = setting(
        False, "Give each of the two its own last hidden layer.", only_with={"dueling": (True,)}, without=_OURS
    )
    head: Literal["scalar", "categorical", "quantile", "implicit"] = setting(
        "scalar", "What is learned for each action: its value, or its returns' distribution as in C51, QR-DQN or IQN."
    )
    loss: Literal["squared", "huber"] = setting(
        "squared", "Huber loss underrates rare large rewards and penalties.", only_with={"head": ("scalar",)}
    )
    huber_delta: float = setting(
        1.0, "The error beyond which the loss is linear.", unit="scaled reward", above=0, only_with={"loss": ("huber",)}
    )
    atoms: int = setting(51, "How many returns get a chance.", at_least=2, at_most=1001, only_with=_CATEGORICAL)
    value_min: float | None = setting(
        None, "The lowest of them.", unit="reward", auto="follows the rewards", only_with=_CATEGORICAL
    )
    value_max: float | None = setting(
        None, "The highest.", unit="reward", auto="follows the rewards", only_with=_CATEGORICAL
    )
    quantiles: int | None = setting(
        None, "How many are learned, or for an implicit head drawn in each update.",
        auto="32, or 16 drawn", at_least=1, at_most=1000, only_with=_QUANTILES,
    )  # fmt: skip
    quantile_kappa: float = setting(
        0.1, "The error within which their loss is smooth. A larger one blurs the distribution.",
        unit="scaled reward", at_least=0, only_with=_QUANTILES,
    )  # fmt: skip
    munchausen: bool = setting(False, "Add the policy's own log chance to each reward, and back up soft values.")
    munchausen_alpha: float = setting(0.9, "The weight of that bonus.", at_least=0, at_most=1, only_with=_MUNCHAUSEN)
    munchausen_temperature: float = setting(
        0.03, "The policy's temperature.", unit="scaled reward", at_least=1e-6, only_with=_MUNCHAUSEN
    )
    munchausen_clip: float = setting(
        1.0, "The bonus's largest size, before its weight.", unit="scaled reward", above=0, only_with=_MUNCHAUSEN
    )
    conservatism: float = setting(
        0.0, "How hard the values of actions that were not taken are pushed down, as in CQL.",
        unit="scaled reward", at_least=0,
    )  # fmt: skip
    extra_loss: Code | None = setting(
        None, "Your own loss terms: f(network, batch, values) returns a scalar tensor, or a dict of them."
    )

    network: Code | None = setting(None, "Your nn.Module, from observations to one value for each action.")

    exploration: Literal["epsilon", "boltzmann"] = setting(
        "epsilon", "Take a random action now and then, or draw each action by its value."
    )
    epsilon_max_regret: float | None = setting(
        None, "A random action whose Q-value is n times this below the best is taken only one time in n.",
        unit="scaled reward", above=0, only_with={"exploration": ("epsilon",)},
    )  # fmt: skip
    temperature_start: float = setting(
        1.0, "An action worth this much less is drawn 1 / e times as often.",
        unit="scaled reward", above=0, only_with=_BOLTZMANN,
    )  # fmt: skip
    temperature_end: float = setting(
        0.02, "What that falls to, exponentially.", unit="scaled reward", above=0, only_with=_BOLTZMANN
    )
    temperature_decay_steps: int | None = setting(
        None, "How long it falls.",
        unit="steps", auto="half the run", at_least=1, only_with=_BOLTZMANN, without=("temperature_decay_episodes",),
    )  # fmt: skip
    temperature_decay_episodes: int | None = setting(
        None, "The same, in episodes.", unit="episodes", at_least=1, only_with=_BOLTZMANN
    )
    noisy: bool = setting(False, "Explore through noise on the dense layers' weights, whose size is learned.")
    noise: Literal["factorized", "independent"] = setting(
        "factorized", "One draw for each input and each output, or one for each weight.", only_with=_NOISY
    )
    noise_sigma: float | None = setting(
        None, "Its size at first; if factorized, over the root of the layer's inputs.",
        auto="0.5, or 0.017 if independent", above=0, only_with=_NOISY,
    )  # fmt: skip

    def check_actions(self, spaces: "Spaces") -> None:
        if not spaces.actions.is_discrete:
            raise ReliveError(
                f"The action space is {spaces.action_space}, and a Q-learner takes Discrete, MultiDiscrete or "
                "MultiBinary actions. Leave the agent out, or name sac, td3 or ddpg. To choose among evenly spaced "
                """values of a Box instead, add: --set 'wrappers=[{name="DiscretizeAction", bins=5}]'"""
            )

    def has_own_layers(self) -> bool:
        return self.encoder is not None or self.network is not None

    @classmethod
    def implied_by(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        return {"epsilon": 0.0} if values.get("noisy") else {}

    def check(self) -> None:
        super().check()
        remedy = "Give your module as encoder instead, and relive adds the layers after it."
        if self.network is not None and self.head != "scalar":
            raise ReliveError(
                f"head={self.head} cannot apply: it needs many numbers for each action, and network gives only "
                f"their mean, from which no distribution follows. {remedy}"
            )
        if self.network is not None and self.noisy:
            raise ReliveError(
                f"noisy cannot apply: it learns a σ for each weight of relive's dense layers, and network leaves "
                f"none. {remedy}"
            )
        if self.network is not None and self.conditioning != "append":
            raise ReliveError(f"conditioning cannot apply: network leaves no layers of relive's to condition. {remedy}")
        if self.clamp_targets and (self.head == "categorical" or self.munchausen):
            why = "soft values rightly pass what rewards allow" if self.munchausen else "its atoms bound them already"
            name = "munchausen" if self.munchausen else "head=categorical"
            raise ReliveError(f"clamp_targets cannot apply with {name}: {why}. Remove one of the two.")
        if self.dueling_streams and not self.hidden:
            raise ReliveError("dueling_streams cannot apply: hidden has no layer to make two of. Give it one.")
        if self.value_min is not None and self.value_max is not None and self.value_min >= self.value_max:
            raise ReliveError(f"value_min, {self.value_min}, must be below value_max, {self.value_max}.")

    def resolved(self, budget: Budget) -> Self:
        settings = super().resolved(budget)
        automatic: dict[str, Any] = {
            "quantiles": 16 if self.head == "implicit" else 32,
            "noise_sigma": 0.5 if self.noise == "factorized" else 0.017,
        }
        if not self.length("temperature_decay"):
            automatic |= budget.share(0.5, "temperature_decay")
        return settings.filled(**automatic)

    def temperatures(self) -> Schedule:
        return self.schedule("temperature_decay", self.temperature_start, self.temperature_end, "exponential")
