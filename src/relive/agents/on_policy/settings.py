"""The settings of A2C and A3C. docs/algorithms/on-policy.md gives the reasons for the defaults."""

from typing import ClassVar

from relive.agents.settings.network import NetworkSettings
from relive.core.errors import ReliveError
from relive.settings.base import setting

_NO_TARGETS = "it has no target network"
_NO_USE = {
    **dict.fromkeys(("tau", "target_sync_steps", "target_sync_updates", "target_sync_episodes"), _NO_TARGETS),
    "clamp_targets": _NO_TARGETS,
    "cut_n_step": "importance weights end its returns",
    "warmup_steps": "it learns only from its own policy's steps",
    "logic_epsilon": "it explores by its own policy",
    "fresh": "it learns only from the latest steps",
}


class A3C(NetworkSettings):
    """Settings of the on-policy advantage actor-critic (A2C, A3C). `relive settings --agent a3c` lists them."""

    title: ClassVar[str] = "A2C and A3C"

    is_on_policy: ClassVar[bool] = True

    fresh: bool = NetworkSettings.override("fresh", True)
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

    def check(self) -> None:
        super().check()
        changed = self.changed()
        if name := next(
            (name for name in _NO_USE if name in changed and (name, changed[name]) != ("warmup_steps", 0)), None
        ):
            raise ReliveError(f"{name} cannot apply to a3c: {_NO_USE[name]}. Remove it.")
