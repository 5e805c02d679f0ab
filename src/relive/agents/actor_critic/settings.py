"""The settings of DDPG, TD3 and SAC. docs/algorithms/actor-critics.md gives the reasons for the defaults."""

import math
from typing import ClassVar, Literal

from relive.agents.settings.adaptation import AdaptationSettings
from relive.agents.settings.exploration import EpsilonSettings
from relive.agents.settings.network import NetworkSettings
from relive.core.errors import ReliveError
from relive.core.schedules import PINK_DECAYS
from relive.settings.base import setting

_LEARNED = {"learn_temperature": (True,)}


class ActorCriticSettings(AdaptationSettings, EpsilonSettings):
    """What the off-policy actor-critics share."""

    title: ClassVar[str] = "Actor-critics"

    n_step: int = NetworkSettings.override("n_step", 3)
    batch_size: int = NetworkSettings.override("batch_size", 128)
    updates_per_step: float = NetworkSettings.override("updates_per_step", 1.0)
    tau: float = NetworkSettings.override("tau", 0.01)
    warmup_steps: int | None = NetworkSettings.override("warmup_steps", auto="5,000, at most a tenth of the run")
    epsilon_start: float = EpsilonSettings.override("epsilon_start", 0.0)
    epsilon_end: float = EpsilonSettings.override("epsilon_end", 0.0)

    critics: int = setting(
        2,
        "Number of critics (Q-networks). TD targets take their minimum, as in clipped double Q-learning.",
        at_least=1,
        at_most=32,
    )
    actor_hidden: tuple[int, ...] | None = setting(
        None, "Widths of the actor's hidden layers; hidden is the critics'.", unit="units", auto="hidden", at_least=1
    )
    actor_learning_rate: float | None = setting(
        None, "The actor's learning rate, which decays as the critics' does.", auto="learning_rate", above=0
    )
    actor_every_updates: int = setting(
        2, "Policy delay: the actor is updated once in this many critic updates.", unit="updates", at_least=1
    )
    action_penalty: float = setting(
        0.0,
        "Weight of an L2 penalty on the actor's action (from -1 to 1), or on a softmax's logits.",
        unit="scaled reward",
        at_least=0,
    )
    action_noise: Literal["gaussian", "ou", "pink"] = setting(
        "gaussian",
        "Exploration noise on continuous actions: Gaussian, Ornstein-Uhlenbeck or pink.",
        actions="continuous",
    )
    action_noise_share: float = setting(
        1.0,
        "Fraction of steps that get exploration noise, or a sample from the policy. The rest take its best action.",
        at_least=0,
        at_most=1,
    )
    ou_theta: float = setting(
        0.15,
        "θ of Ornstein-Uhlenbeck noise: the fraction that fades in a step.",
        actions="continuous",
        above=0,
        at_most=1,
        only_with={"action_noise": ("ou",)},
    )

    def noise(self) -> tuple[tuple[float, ...], float]:
        """Returns the decay of each part of the exploration noise, and its std beyond the policy's own."""
        return {"gaussian": (0.0,), "ou": (1 - self.ou_theta,), "pink": PINK_DECAYS}[self.action_noise], 0.0


class DDPG(ActorCriticSettings):
    """Settings of DDPG (Lillicrap et al., 2016): a deterministic actor and one critic. `relive settings` lists them."""

    critics: int = ActorCriticSettings.override("critics", 1)
    actor_every_updates: int = ActorCriticSettings.override("actor_every_updates", 1)
    epsilon_start: float = EpsilonSettings.override("epsilon_start", 0.3)
    epsilon_end: float = EpsilonSettings.override("epsilon_end", 0.01)

    action_noise_sigma: float = setting(
        0.2,
        "Standard deviation of the exploration noise, for continuous actions from -1 to 1.",
        actions="continuous",
        at_least=0,
    )
    target_noise_sigma: float = setting(
        0.0,
        "Target policy smoothing: the standard deviation of the noise on the target action.",
        actions="continuous",
        at_least=0,
    )
    target_noise_clip: float = setting(
        0.5, "Clip target policy smoothing's noise to plus or minus this.", actions="continuous", above=0
    )

    def check(self) -> None:
        super().check()
        if not self.target_noise_sigma and "target_noise_clip" in self.changed():
            raise ReliveError("target_noise_clip cannot apply: target_noise_sigma is 0. Remove one of the two.")

    def noise(self) -> tuple[tuple[float, ...], float]:
        return super().noise()[0], self.action_noise_sigma


class TD3(DDPG):
    """Settings of TD3 (Fujimoto et al., 2018): DDPG with twin critics, policy delay and target smoothing."""

    critics: int = DDPG.override("critics", 2)
    actor_every_updates: int = DDPG.override("actor_every_updates", 2)
    target_noise_sigma: float = DDPG.override("target_noise_sigma", 0.2)


class SAC(ActorCriticSettings):
    """Settings of soft actor-critic (Haarnoja et al., 2018), the default for continuous actions."""

    tau: float = ActorCriticSettings.override("tau", only_with={"batch_norm": (False,)})
    temperature_start: float = setting(
        1.0, "SAC's initial temperature α, or entropy coefficient.", unit="scaled reward", above=0
    )
    learn_temperature: bool = setting(
        True, "Automatic entropy tuning: adjust α so that the policy keeps a target entropy."
    )
    temperature_learning_rate: float = setting(1e-3, "Learning rate of log α.", above=0, only_with=_LEARNED)
    target_entropy_per_element: float = setting(
        -0.5,
        "Target entropy for each dimension of a continuous action, from -1 to 1. A uniform one has 0.69.",
        actions="continuous",
        unit="nats",
        below=math.log(2),
        only_with=_LEARNED,
    )
    final_target_entropy_per_element: float | None = setting(
        None,
        "The target entropy moves to this as the learning rate decays from half to a sixth of its first value.",
        actions="continuous",
        unit="nats",
        below=math.log(2),
        only_with=_LEARNED,
    )
    target_entropy_share: float = setting(
        0.3,
        "Target entropy for discrete actions, as a fraction of a uniform policy's.",
        actions="discrete",
        above=0,
        below=1,
        only_with=_LEARNED,
    )
    entropy_in_targets: bool = setting(True, "Soft TD targets: the critics count future entropy as a reward too.")
    batch_norm: bool = setting(
        False,
        "CrossQ: batch normalisation in the critics, in place of layer normalisation and target networks. It is the"
        " default for over two continuous actions, without images or goals.",
    )

    def check(self) -> None:
        super().check()
        if self.batch_norm and self.target_period():
            raise ReliveError("batch_norm leaves no target network to sync. Remove it, or the target_sync setting.")
