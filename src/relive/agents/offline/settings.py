"""The settings of CQL and IQL, for offline RL. docs/guides/offline-rl.md gives the reasons for the defaults."""

from typing import ClassVar

from relive.agents.actor_critic.settings import ActorCriticSettings
from relive.agents.dqn.settings import DQN
from relive.core.errors import ReliveError
from relive.settings.base import Settings, setting

TUNABLE = ("conservatism", "advantage_weight", "gamma", "n_step")


class HoldoutSettings(Settings):
    """How a run with no environment judges and tunes itself."""

    title: ClassVar[str] = "Offline RL"

    holdout: float = setting(
        0.0,
        "The share of the log's episodes that is not trained on, and that judges the policy and says when to stop.",
        at_least=0,
        at_most=0.9,
    )
    tuned: tuple[str, ...] = setting(
        (), "The settings that the holdout chooses, of gamma, n_step, and conservatism or advantage_weight."
    )

    def check(self) -> None:
        super().check()
        known = [name for name in TUNABLE if name in self.describe()]
        if others := [name for name in self.tuned if name not in known]:
            raise ReliveError(f"tuned cannot have {others[0]}. It takes {', '.join(known)}.")


class CQL(HoldoutSettings, DQN):
    """Settings of conservative Q-learning (Kumar et al., 2020): offline RL with discrete actions."""

    learns_offline: ClassVar[bool] = True

    conservatism: float = DQN.override("conservatism", 0.1)
    n_step: int = DQN.override("n_step", 3)
    cut_n_step: bool = DQN.override("cut_n_step", False)
    batch_size: int = DQN.override("batch_size", 128)


class IQL(HoldoutSettings, ActorCriticSettings):
    """Settings of implicit Q-learning (Kostrikov et al., 2022): offline RL with continuous actions."""

    title: ClassVar[str] = "Offline RL"
    learns_offline: ClassVar[bool] = True

    n_step: int = ActorCriticSettings.override("n_step", 3)
    cut_n_step: bool = ActorCriticSettings.override("cut_n_step", False)
    tau: float = ActorCriticSettings.override("tau", 0.02)
    expectile: float = setting(
        0.8,
        "IQL's expectile τ: how far a state's value leans to its best logged actions. 0.5 is their mean, and near 1"
        " their best.",
        at_least=0.5,
        below=1,
    )
    advantage_weight: float = setting(
        3.0,
        "IQL's inverse temperature β for advantage-weighted regression, per standard deviation of the advantage. 0 "
        "is behaviour cloning.",
        at_least=0,
    )
    action_noise_sigma: float = setting(
        0.2,
        "Standard deviation of the exploration noise, for continuous actions from -1 to 1.",
        actions="continuous",
        at_least=0,
    )

    def noise(self) -> tuple[tuple[float, ...], float]:
        return super().noise()[0], self.action_noise_sigma
