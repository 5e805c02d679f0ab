"""The settings of A2C and A3C. docs/algorithms/on-policy.md gives the reasons for the defaults."""

from collections.abc import Mapping
from typing import ClassVar

from relive.agents.settings.network import NetworkSettings
from relive.agents.settings.target_network import TargetNetworkSettings
from relive.settings.base import setting


class A3C(NetworkSettings):
    """Settings of the on-policy advantage actor-critic (A2C, A3C). `relive settings --agent a3c` lists them."""

    title: ClassVar[str] = "A2C and A3C"

    is_on_policy: ClassVar[bool] = True
    idle: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys((*TargetNetworkSettings.describe(), "clamp_targets"), "a3c has no target network"),
        "cut_n_step": "importance weights end a3c's returns",
        "warmup_steps": "a3c learns only from its own policy's steps",
        "logic_epsilon": "a3c explores by its own policy",
        "fresh": "a3c learns only from the latest steps",
    }
    lists_idle: ClassVar[bool] = True

    fresh: bool = NetworkSettings.override("fresh", True)
    warmup_steps: int | None = NetworkSettings.override("warmup_steps", 0)
    n_step: int = NetworkSettings.override("n_step", 8, at_most=256)
    batch_size: int = NetworkSettings.override("batch_size", 64)
    hidden: tuple[int, ...] = NetworkSettings.override("hidden", (64, 64))
    entropy_weight: float = setting(
        0.01,
        "Entropy coefficient: the weight of the entropy bonus, beside advantages whose root mean square is 1.",
        at_least=0,
    )
    importance_clip: float = setting(
        1.0, "V-trace's truncation of the importance weights, which correct for an actor's older policy.", at_least=1
    )
