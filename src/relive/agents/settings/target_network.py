"""The settings of the target network: a soft (Polyak) update, or a hard copy at intervals."""

from typing import ClassVar

from relive.core.schedules import Period, Unit
from relive.settings.base import Settings, setting

_HARD_SYNCS: dict[str, Unit] = {
    "target_sync_steps": "steps",
    "target_sync_updates": "updates",
    "target_sync_episodes": "episodes",
}


class TargetNetworkSettings(Settings):
    """How the target network follows the online one."""

    title: ClassVar[str] = "Target network"

    tau: float = setting(
        0.02,
        "Soft (Polyak) target update: the fraction that the target network moves toward the online one at each update.",
        above=0,
        at_most=1,
        without=tuple(_HARD_SYNCS),
    )
    target_sync_steps: int | None = setting(
        None,
        "Hard target update: copy the online network to the target network once in this many steps.",
        unit="steps",
        at_least=1,
    )
    target_sync_updates: int | None = setting(
        None,
        "Hard target update once in this many gradient updates.",
        unit="updates",
        at_least=1,
        without=("target_sync_steps",),
    )
    target_sync_episodes: int | None = setting(
        None,
        "Hard target update once in this many episodes.",
        unit="episodes",
        at_least=1,
        without=("target_sync_steps", "target_sync_updates"),
    )

    def target_period(self) -> Period | None:
        """Returns the time between hard target updates, or None if they are soft."""
        periods = (Period(getattr(self, name), unit) for name, unit in _HARD_SYNCS.items() if getattr(self, name))
        return next(periods, None)
