"""The base of the groups of settings that describe a schedule."""

from relive.core.schedules import Curve, Period, Schedule
from relive.settings.base import Settings


class ScheduleSettings(Settings):
    """Reads a schedule's length from a pair of settings, `<prefix>_steps` and `<prefix>_episodes`."""

    def length(self, prefix: str) -> Period | None:
        """Returns the schedule's length, or None if neither setting is set."""
        if steps := getattr(self, f"{prefix}_steps"):
            return Period(steps)
        episodes = getattr(self, f"{prefix}_episodes")
        return Period(episodes, "episodes") if episodes else None

    def schedule(self, prefix: str, start: float, end: float, curve: Curve = "linear") -> Schedule:
        """Returns the schedule that goes from `start` to `end` over that length."""
        period = self.length(prefix) or Period(1)
        return Schedule([(0, start), (period.length, end)], curve, period.unit)
