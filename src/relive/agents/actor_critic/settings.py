"""The settings of DDPG, TD3 and SAC. docs/actor-critics.md gives the reasons for the defaults."""

import math
from typing import TYPE_CHECKING, Any, Literal, Self

from relive.agents.settings.base import Budget
from relive.agents.settings.exploration import EpsilonSettings
from relive.agents.settings.network import NetworkSettings
from relive.core.errors import ReliveError
from relive.settings.base import setting

if TYPE_CHECKING:
    from relive.envs.spaces import Spaces

# Parts of equal size whose memories grow by a constant factor have, together, a spectrum of 1 / frequency.
_PINK_DECAYS = tuple(math.exp(-1 / steps) for steps in (0.25, 1, 4, 16, 64, 256))
_FEW_CONTROLS = 2
_CROSS_Q = {"batch_norm": True, "adam_betas": (0.5, 0.999), "actor_every_updates": 3}
_LEARNED = {"learn_temperature": (True,)}
_FOR_CONTINUOUS = (
    "action_noise", "action_noise_sigma", "ou_theta", "target_noise_sigma", "target_noise_clip",
    "target_entropy_per_element",
)  # fmt: skip
_FOR_DISCRETE = ("target_entropy_share",)


class ActorCriticSettings(NetworkSettings, EpsilonSettings):
    n_step: int = NetworkSettings.override("n_step", 3)
    batch_size: int = NetworkSettings.override("batch_size", 128)
    updates_per_step: float = NetworkSettings.override("updates_per_step", 1.0)
    tau: float = NetworkSettings.override("tau", 0.01)
    warmup_steps: int | None = NetworkSettings.override("warmup_steps", auto="5,000, at most a tenth of the run")
    epsilon_start: float = EpsilonSettings.override("epsilon_start", 0.0)
    epsilon_end: float = EpsilonSettings.override("epsilon_end", 0.0)

    critics: int = setting(2, "How many estimate the values. Targets take the lowest.", at_least=1, at_most=32)
    actor_hidden: tuple[int, ...] | None = setting(
        None, "Widths of the actor's dense layers; hidden is the critics'.", unit="units", auto="hidden", at_least=1
    )
    actor_learning_rate: float | None = setting(
        None, "The actor's, which falls as the critics' does.", auto="learning_rate", above=0
    )
    actor_every_updates: int = setting(
        2, "The actor learns once in this many of the critics' updates.", unit="updates", at_least=1
    )
    action_penalty: float = setting(
        0.0, "The actor pays this times the mean square of its action, from -1 to 1, or of a softmax's logits.",
        unit="scaled reward", at_least=0,
    )  # fmt: skip
    action_noise: Literal["gaussian", "ou", "pink"] = setting(
        "gaussian", "Exploration's noise: new at each step, Ornstein-Uhlenbeck, or slow and quick in equal parts."
    )
    action_noise_share: float = setting(
        1.0, "The share of steps that get that noise, or a draw from the actor. The rest take its best action.",
        at_least=0, at_most=1,
    )  # fmt: skip
    ou_theta: float = setting(
        0.15, "The share of that noise which fades in a step.", above=0, at_most=1, only_with={"action_noise": ("ou",)}
    )

    def check_actions(self, spaces: "Spaces") -> None:
        kind, idle = ("discrete", _FOR_CONTINUOUS) if spaces.actions.is_discrete else ("continuous", _FOR_DISCRETE)
        if name := next((name for name in idle if name in self.changed()), None):
            raise ReliveError(f"{name} cannot apply: the actions, {spaces.action_space}, are {kind}. Remove it.")

    def suited_to(self, spaces: "Spaces") -> dict[str, Any]:
        # Held actions take one or two controls far. A body with many joints they only topple.
        return {"hold_max_steps": 1} if spaces.actions.size > _FEW_CONTROLS else {}

    def resolved(self, budget: Budget) -> Self:
        warmup_steps = 0 if budget.has_experience or self.fresh else min(5000, (budget.steps or 10_000) // 10)
        return super(ActorCriticSettings, self.filled(warmup_steps=warmup_steps)).resolved(budget)

    def noise(self) -> tuple[tuple[float, ...], float]:
        """How each part of exploration's noise fades, and its size apart from the actor's own spread."""
        return {"gaussian": (0.0,), "ou": (1 - self.ou_theta,), "pink": _PINK_DECAYS}[self.action_noise], 0.0


class DDPG(ActorCriticSettings):
    """Settings of a deterministic actor with one critic. `relive train --help` lists them."""

    critics: int = ActorCriticSettings.override("critics", 1)
    actor_every_updates: int = ActorCriticSettings.override("actor_every_updates", 1)
    epsilon_start: float = EpsilonSettings.override("epsilon_start", 0.3)
    epsilon_end: float = EpsilonSettings.override("epsilon_end", 0.01)

    action_noise_sigma: float = setting(0.2, "The noise's standard deviation, for actions from -1 to 1.", at_least=0)
    target_noise_sigma: float = setting(0.0, "That of the noise on the target's action.", at_least=0)
    target_noise_clip: float = setting(0.5, "The largest size of that noise.", above=0)

    def check(self) -> None:
        super().check()
        if not self.target_noise_sigma and "target_noise_clip" in self.changed():
            raise ReliveError("target_noise_clip cannot apply: target_noise_sigma is 0. Remove one of the two.")

    def suited_to(self, spaces: "Spaces") -> dict[str, Any]:
        # With no entropy to hold it back, a softmax would soon saturate, and then get no gradient.
        return {"action_penalty": 1e-3} if spaces.actions.is_discrete else super().suited_to(spaces)

    def noise(self) -> tuple[tuple[float, ...], float]:
        return super().noise()[0], self.action_noise_sigma


class TD3(DDPG):
    """Settings of DDPG with two critics, a slower actor and smoothed targets. `relive train --help` lists them."""

    critics: int = DDPG.override("critics", 2)
    actor_every_updates: int = DDPG.override("actor_every_updates", 2)
    target_noise_sigma: float = DDPG.override("target_noise_sigma", 0.2)


class SAC(ActorCriticSettings):
    """Settings of the soft actor-critic, the default for continuous actions. `relive train --help` lists them."""

    tau: float = ActorCriticSettings.override("tau", only_with={"batch_norm": (False,)})
    temperature_start: float = setting(1.0, "What a unit of entropy is worth at first.", unit="scaled reward", above=0)
    learn_temperature: bool = setting(True, "Adjust it so that the policy keeps a target entropy.")
    temperature_learning_rate: float = setting(1e-3, "For its logarithm.", above=0, only_with=_LEARNED)
    target_entropy_per_element: float = setting(
        -0.5, "For each element of a continuous action, from -1 to 1. A uniform one has 0.69.",
        unit="nats", below=math.log(2), only_with=_LEARNED,
    )  # fmt: skip
    target_entropy_share: float = setting(
        0.3, "For discrete actions, as a share of a uniform choice's.", above=0, below=1, only_with=_LEARNED
    )
    entropy_in_targets: bool = setting(True, "The critics count future entropy as a reward too.")
    batch_norm: bool = setting(
        False,
        "CrossQ's critics: batch norm in place of layer norm and of target networks. They are the default for "
        "over two controls, without images or goals.",
    )

    def suited_to(self, spaces: "Spaces") -> dict[str, Any]:
        is_body = spaces.actions.size > _FEW_CONTROLS and not (self.hindsight or self.pixels or self.encoder)
        if is_body and self.with_defaults({"batch_norm": True}).batch_norm:
            return super().suited_to(spaces) | _CROSS_Q
        return super().suited_to(spaces)

    def check(self) -> None:
        super().check()
        if self.batch_norm and self.target_period():
            raise ReliveError("batch_norm leaves no target network to sync. Remove it, or the target_sync setting.")
