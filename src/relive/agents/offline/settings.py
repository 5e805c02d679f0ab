"""The settings of CQL and IQL, which learn from logged data alone. docs/logged-data.md gives the reasons."""

from typing import TYPE_CHECKING, ClassVar

from relive.agents.actor_critic.settings import ActorCriticSettings
from relive.agents.dqn.settings import DQN
from relive.settings.base import setting

if TYPE_CHECKING:
    pass


class CQL(DQN):
    """Settings of conservative Q-learning, for logged discrete actions. `relive train --help` lists them."""

    learns_offline: ClassVar[bool] = True

    conservatism: float = DQN.override("conservatism", 0.1)
    n_step: int = DQN.override("n_step", 3)
    cut_n_step: bool = DQN.override("cut_n_step", False)
    batch_size: int = DQN.override("batch_size", 128)


class IQL(ActorCriticSettings):
    """Settings of implicit Q-learning, for logged continuous actions. `relive train --help` lists them."""

    learns_offline: ClassVar[bool] = True

    n_step: int = ActorCriticSettings.override("n_step", 3)
    cut_n_step: bool = ActorCriticSettings.override("cut_n_step", False)
    tau: float = ActorCriticSettings.override("tau", 0.02)
    expectile: float = setting(
        0.8, "How far a state's value leans to its best logged actions: 0.5 is their mean, and near 1 their best.",
        at_least=0.5, below=1,
    )  # fmt: skip
    advantage_weight: float = setting(
        3.0, "The actor copies an action exp(this) times as keenly for each standard deviation that it is better by. "
        "0 copies all alike, which is behaviour cloning.", at_least=0,
    )  # fmt: skip
    action_noise_sigma: float = setting(0.2, "The noise's standard deviation, for actions from -1 to 1.", at_least=0)

    def noise(self) -> tuple[tuple[float, ...], float]:
        return super().noise()[0], self.action_noise_sigma
