"""The replay ratio, or update-to-data ratio: when gradient updates fall due."""

import math
import sys
from fractions import Fraction

from relive.agents.settings.base import AgentSettings
from relive.core.hyperparameters import Hyperparameters
from relive.core.schedules import Counters, next_multiple
from relive.core.types import State


class ReplayRatio:
    """Counts the updates that a run has earned, in whole numbers so that it never drifts.

    After `steps` past the warm-up, they are `(steps * numerator + credit) // denominator`. The credit is 0 until
    `updates_per_step` changes, and then keeps what was earned before, so that a new ratio applies only to new steps.
    """

    def __init__(self, settings: AgentSettings, hyperparameters: Hyperparameters) -> None:
        ratio, self._burst_steps = settings.update_schedule()
        self._numerator, self._denominator = _as_fraction(ratio)
        self._credit = 0
        self._warmup_steps = settings.warmup_steps or 0
        self._burst_episodes = settings.update_every_episodes
        self._hyperparameters = hyperparameters
        hyperparameters.declare("updates_per_step", ratio).listeners.append(self._change)
        if settings.why_inapplicable("updates_per_step") or settings.fresh:
            hyperparameters.freeze("updates_per_step", "this agent's updates follow its steps")

    def updates_due(self, counters: Counters, episode_ended: bool) -> int:
        """Returns how many updates have been earned and not yet done."""
        if self._burst_episodes and not (episode_ended and counters.episodes % self._burst_episodes == 0):
            return 0
        return (self._counted_steps(counters) * self._numerator + self._credit) // self._denominator - counters.updates

    def next_step(self, counters: Counters) -> int:
        """Returns the step at which the next update falls due, unless that is at an episode's end."""
        if self._burst_episodes:
            return sys.maxsize
        earned_at = -((self._credit - (counters.updates + 1) * self._denominator) // self._numerator)
        return self._warmup_steps + next_multiple(earned_at - 1, self._burst_steps)

    def _counted_steps(self, counters: Counters) -> int:
        steps = counters.steps - self._warmup_steps
        return steps - steps % self._burst_steps

    def _change(self, ratio: float) -> None:
        steps = max(0, self._counted_steps(self._hyperparameters.counters))
        earned = Fraction(steps * self._numerator + self._credit, self._denominator)
        self._numerator, self._denominator = _as_fraction(ratio)
        self._credit = math.floor(earned * self._denominator) - steps * self._numerator

    def state_dict(self) -> State:
        return {"credit": self._credit}

    def load_state_dict(self, state: State) -> None:
        """Follows the hyperparameters' own."""
        self._credit = state["credit"]


def _as_fraction(ratio: float) -> tuple[int, int]:
    return (Fraction(ratio).limit_denominator(10**7) or Fraction(ratio)).as_integer_ratio()
