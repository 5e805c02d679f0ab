"""The settings of PPO. docs/algorithms/on-policy.md gives the reasons for the defaults."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from relive.agents.settings.network import NetworkSettings
from relive.core.errors import ReliveError
from relive.settings.base import setting

_NO_TARGETS = "it has no target network"
_BY_EPOCHS = "rollout_steps, epochs and batch_size set its updates"


class PPO(NetworkSettings):
    """Settings of proximal policy optimisation (Schulman et al., 2017). `relive settings --agent ppo` lists them."""

    learns_in_epochs: ClassVar[bool] = True
    idle: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(("tau", "target_sync_steps", "target_sync_updates", "target_sync_episodes"), _NO_TARGETS),
        **dict.fromkeys(("updates_per_step", "update_every_steps", "update_every_episodes"), _BY_EPOCHS),
        **dict.fromkeys(("n_step", "cut_n_step"), "gae_lambda weighs its returns"),
        "clamp_targets": _NO_TARGETS,
        "warmup_steps": "it learns only from its own policy's steps",
        "warmup_actions": "it learns only from its own policy's steps",
        "logic_epsilon": "it explores by its own policy",
        "fresh": "it always learns from the latest rollout",
    }

    fresh: bool = NetworkSettings.override("fresh", True)
    hidden: tuple[int, ...] = NetworkSettings.override("hidden", (64, 64))
    batch_size: int = NetworkSettings.override("batch_size", 128, help="Transitions in one minibatch.")
    rollout_steps: int = setting(
        1024, "Steps in one rollout, over all environments together.", unit="steps", at_least=2, at_most=1_000_000
    )
    epochs: int = setting(10, "Passes over each rollout.", at_least=1, at_most=1000)
    gae_lambda: float = setting(0.95, "GAE's λ: 0 gives TD errors, and 1 Monte Carlo returns.", at_least=0, at_most=1)
    clip_range: float = setting(0.2, "How far the probability ratio may move from 1 before it is clipped.", above=0)
    target_kl: float | None = setting(
        None, "A minibatch whose KL divergence from the old policy is above this moves the policy back.", above=0
    )
    entropy_weight: float = setting(0.0, "The weight of the entropy bonus, beside normalised advantages.", at_least=0)
    value_weight: float = setting(0.5, "The weight of the value loss.", above=0)
    action_noise: Literal["fading", "pink", "gaussian"] = setting(
        "fading", "Noise on continuous actions: correlated in time at first and then white, always pink, or white."
    )

    @property
    def updates_per_rollout(self) -> int:
        """The number of minibatch updates after each rollout."""
        return self.epochs * -(-self.rollout_steps // self.batch_size)

    def update_schedule(self) -> tuple[float, int]:
        return self.updates_per_rollout / self.rollout_steps, self.rollout_steps

    def check(self) -> None:
        super().check()
        if self.batch_size > self.rollout_steps:
            raise ReliveError(f"batch_size, {self.batch_size}, is above rollout_steps. Lower it, or raise that.")
