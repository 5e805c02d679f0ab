"""DQN's settings, with Rainbow's extensions. docs/algorithms/dqn.md gives the reasons for the defaults."""

from typing import TYPE_CHECKING, ClassVar, Literal

from relive.agents.settings.adaptation import AdaptationSettings
from relive.agents.settings.exploration import EpsilonSettings
from relive.core.errors import ReliveError, as_setting
from relive.core.schedules import Schedule
from relive.settings.base import setting
from relive.settings.convert import Code

if TYPE_CHECKING:
    from relive.envs.spaces import Spaces

DISCRETIZE = [{"name": "DiscretizeAction", "bins": 5}]
_OURS = ("network",)
_BOLTZMANN = {"exploration": ("boltzmann",)}
_CATEGORICAL = {"head": ("categorical",)}
_QUANTILES = {"head": ("quantile", "implicit")}
_MUNCHAUSEN = {"munchausen": (True,)}
_NOISY = {"noisy": (True,)}


class DQN(AdaptationSettings, EpsilonSettings):
    """Settings of DQN (Mnih et al., 2015), for discrete actions. `relive settings --agent dqn` lists them."""

    title: ClassVar[str] = "DQN and Rainbow"

    double: bool = setting(
        True, "Double DQN: the online network selects the next action, and the target network evaluates it."
    )
    dueling: bool = setting(
        True,
        "Dueling network: separate outputs for the state value and the actions' advantages.",
        without=_OURS,
        why="it gives only the sums of a state's value and its actions' advantages",
    )
    dueling_streams: bool = setting(
        False,
        "Give the value and the advantage streams each their own last hidden layer.",
        only_with={"dueling": (True,)},
        without=_OURS,
    )
    head: Literal["scalar", "categorical", "quantile", "implicit"] = setting(
        "scalar",
        "Q-value head: scalar, or distributional RL with categorical (C51), quantile (QR-DQN) or implicit (IQN).",
    )
    loss: Literal["squared", "huber"] = setting(
        "squared",
        "Loss on the TD error. Huber loss underrates rare large rewards and penalties.",
        only_with={"head": ("scalar",)},
    )
    huber_delta: float = setting(
        1.0,
        "The TD error beyond which Huber loss is linear.",
        unit="scaled reward",
        above=0,
        only_with={"loss": ("huber",)},
    )
    priority_by: Literal["td_error", "loss"] = setting(
        "td_error",
        "PER's priority with a distributional head: the mean's absolute TD error, or the loss as in Rainbow.",
        only_with={"prioritized": (True,), "head": ("categorical", "quantile", "implicit")},
    )
    atoms: int = setting(
        51, "Number of atoms in C51's return distribution.", at_least=2, at_most=1001, only_with=_CATEGORICAL
    )
    value_min: float | None = setting(
        None,
        "C51's V_min: the lowest atom of the support.",
        unit="reward",
        auto="follows the rewards",
        only_with=_CATEGORICAL,
    )
    value_max: float | None = setting(
        None,
        "C51's V_max: the highest atom of the support.",
        unit="reward",
        auto="follows the rewards",
        only_with=_CATEGORICAL,
    )
    quantiles: int | None = setting(
        None,
        "Number of quantiles that QR-DQN learns, or that IQN samples in each update.",
        auto="32, or 16 for IQN",
        at_least=1,
        at_most=1000,
        only_with=_QUANTILES,
    )
    quantile_kappa: float = setting(
        0.1,
        "κ of the quantile Huber loss. A larger one blurs the distribution.",
        unit="scaled reward",
        at_least=0,
        only_with=_QUANTILES,
    )
    munchausen: bool = setting(
        False, "Munchausen DQN: add the policy's scaled log-probability to each reward, and bootstrap from soft values."
    )
    munchausen_alpha: float = setting(
        0.9, "Munchausen's α: the weight of the log-probability bonus.", at_least=0, at_most=1, only_with=_MUNCHAUSEN
    )
    munchausen_temperature: float = setting(
        0.03,
        "Munchausen's τ: the temperature of the softmax policy.",
        unit="scaled reward",
        at_least=1e-6,
        only_with=_MUNCHAUSEN,
    )
    munchausen_clip: float = setting(
        1.0,
        "Largest size of the Munchausen bonus, before its weight.",
        unit="scaled reward",
        above=0,
        only_with=_MUNCHAUSEN,
    )
    conservatism: float = setting(
        0.0,
        "CQL's α: the weight of the penalty on the Q-values of actions that were not taken.",
        unit="scaled reward",
        at_least=0,
    )
    extra_loss: Code | None = setting(
        None, "Custom loss terms: f(network, batch, values) returns a scalar tensor, or a dict of them."
    )

    network: Code | None = setting(
        None, "Custom Q-network: your nn.Module, from observations to one Q-value for each action."
    )

    exploration: Literal["epsilon", "boltzmann"] = setting(
        "epsilon", "Exploration strategy: ε-greedy, or Boltzmann (softmax over the Q-values)."
    )
    epsilon_max_regret: float | None = setting(
        None,
        "Safer ε-greedy: a random action whose Q-value is n times this below the best is taken only one time in n.",
        unit="scaled reward",
        above=0,
        only_with={"exploration": ("epsilon",)},
    )
    temperature_start: float = setting(
        1.0, "Initial temperature of Boltzmann exploration.", unit="scaled reward", above=0, only_with=_BOLTZMANN
    )
    temperature_end: float = setting(
        0.02,
        "Final temperature of Boltzmann exploration. It decays exponentially.",
        unit="scaled reward",
        above=0,
        only_with=_BOLTZMANN,
    )
    temperature_decay_steps: int | None = setting(
        None,
        "Steps over which the Boltzmann temperature decays.",
        unit="steps",
        auto="half the run",
        at_least=1,
        only_with=_BOLTZMANN,
        without=("temperature_decay_episodes",),
    )
    temperature_decay_episodes: int | None = setting(
        None, "Episodes over which the Boltzmann temperature decays.", unit="episodes", at_least=1, only_with=_BOLTZMANN
    )
    noisy: bool = setting(
        False, "Noisy networks (NoisyNet): explore through learned noise on the linear layers' weights."
    )
    noise: Literal["factorized", "independent"] = setting(
        "factorized",
        "NoisyNet's noise: one sample for each input and each output, or one for each weight.",
        only_with=_NOISY,
    )
    noise_sigma: float | None = setting(
        None,
        "NoisyNet's initial σ; if factorized, it is divided by the square root of the layer's inputs.",
        auto="0.5, or 0.017 if independent",
        above=0,
        only_with=_NOISY,
    )

    def check_actions(self, spaces: "Spaces") -> None:
        if not spaces.actions.is_discrete:
            binning = f" To choose among evenly spaced values instead, add: {as_setting('wrappers', DISCRETIZE)}"
            raise ReliveError(
                f"The action space is {spaces.action_space}, and a Q-learner takes only discrete actions. "
                f"Leave the agent out, or name sac, td3, ddpg or ppo.{binning if spaces.action_space.shape else ''}"
            )

    def has_own_layers(self) -> bool:
        return self.encoder is not None or self.network is not None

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

    def temperatures(self) -> Schedule:
        """Returns the Boltzmann temperature's schedule."""
        return self.schedule("temperature_decay", self.temperature_start, self.temperature_end, "exponential")
