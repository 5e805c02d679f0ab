"""When updates fall due."""

import sys
from fractions import Fraction

from relive.agents.settings.base import AgentSettings
from relive.core.schedules import Counters, next_multiple


class ReplayRatio:
    """How many updates a run should have done by now. It counts in whole numbers, so it never drifts."""

    def __init__(self, settings: AgentSettings) -> None:
        ratio = Fraction(settings.updates_per_step).limit_denominator(10**7) or Fraction(settings.updates_per_step)
        self._updates, self._steps = ratio.as_integer_ratio()
        self._warmup_steps = settings.warmup_steps or 0
        self._burst_steps, self._burst_episodes = settings.update_every_steps, settings.update_every_episodes

    def updates_due(self, counters: Counters, episode_ended: bool) -> int:
        steps = counters.steps - self._warmup_steps
        if self._burst_episodes and not (episode_ended and counters.episodes % self._burst_episodes == 0):
            return 0
        return (steps - steps % self._burst_steps) * self._updates // self._steps - counters.updates

    def next_step(self, counters: Counters) -> int:
        """The step at which the next update falls due, unless that is at an episode's end."""
        if self._burst_episodes:
            return sys.maxsize
        earned_at = -(-(counters.updates + 1) * self._steps // self._updates)
        return self._warmup_steps + next_multiple(earned_at - 1, self._burst_steps)
