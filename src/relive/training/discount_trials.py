"""`gamma=auto`: copies of the agent learn other discounts from the one replay buffer, and validation picks one."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from relive.agents.settings.adaptation import AdaptationSettings
from relive.core.choices import rounded
from relive.core.schedules import Counters
from relive.core.types import TERMINATED, Arrays, Episode, State
from relive.training.forks import Forks
from relive.training.validation.selection import CLEAR, DECISIVE, FEWEST_EPISODES, paired_gain

FIRST_STEP = 16_000  # and then whenever the steps have doubled
_MIDDLE_HORIZON = 25  # steps
_USUAL = 0.99
_SAME_DISCOUNT = 0.1  # two discounts are alike if no reward's weight differs by more


@dataclass(frozen=True)
class Trial:
    """One comparison. For each discount, its gain in undiscounted return over `before`, and the standard error."""

    step: int
    before: float
    chosen: float
    gains: list[list[float]]  # the discount, the gain, its error and the episodes
    is_tie: bool = False

    def in_words(self) -> str:
        """Returns the outcome and its evidence."""
        others = "; ".join(
            f"{gamma:g}: {rounded(gain, '+')} ± {rounded(error)} ({count:.0f})"
            for gamma, gain, error, count in self.gains
        )
        outcome = "stays" if self.chosen == self.before else f"becomes {self.chosen:g}"
        tie = " The longer discount never lost, and the episodes outlast the shorter one's horizon." * self.is_tie
        return (
            f"At step {self.step:,}, gamma {outcome}. The others' gains in return over {self.before:g}, ± a standard "
            f"error (and episodes), were {others}.{tie}"
        )


class DiscountTrials:
    """Decides by counts of steps and by seeded episodes, so a run still repeats and resumes exactly."""

    def __init__(self, forks: Forks, settings: AdaptationSettings) -> None:
        self._forks = forks
        self._learner = forks.learner
        self._gammas = settings.gamma_trials
        self._n_steps = dict(zip(settings.gamma_trials, settings.n_step_trials, strict=False))
        self.next_step = FIRST_STEP
        self.trials = list[Trial]()

    def run(
        self, counters: Counters, longest: int, play: Callable[[list[Arrays]], list[Sequence[Episode]]]
    ) -> Trial | None:
        """Goes on with the best copy, or as before after any exception. `longest` is the longest episode so far."""
        hyperparameters = self._learner.hyperparameters
        present = hyperparameters["gamma"]
        gammas = [present, *self._neighbours(present, longest or counters.steps)]
        is_held = len(gammas) > 1 and not hyperparameters.is_set("gamma")
        if is_held:
            chosen = start = self._forks.snapshot()
            try:
                states, weights = zip(*(self._trained(start, gamma, counters) for gamma in gammas), strict=True)
                episodes = play(list(weights))
                gains = [paired_gain(one, episodes[0]) for one in episodes]
                # Validation is noisy, and a wrong extreme costs more than a wrong middle.
                needed = [CLEAR / 2 if self._is_safer(one, present) else DECISIVE for one in gammas]
                # Two episodes that agree by chance must not cut off an end that lies beyond the shorter horizon,
                # nor pick one so long that putting the end off costs nothing.
                fewest = FEWEST_EPISODES if self._terminates() else 0
                ends_vary = len({episode.length for one in episodes for episode in one}) > 1
                is_safe = [present <= gamma <= (max(present, _USUAL) if ends_vary else 1) for gamma in gammas]
                able = [i for i, gain in enumerate(gains) if is_safe[i] or gain.size >= fewest]
                scores = [gain.mean - gain.margin(errors) for gain, errors in zip(gains, needed, strict=True)]
                best = max(able, key=scores.__getitem__)
                # A slow gain can take more updates than a trial has, so where the horizon hides rewards, a tie will do.
                is_shortsighted = not self._terminates() and present ** (longest or counters.steps) < _SAME_DISCOUNT
                may_tie = best == 0 and is_shortsighted and gammas[-1] > present
                if is_tie := may_tie and _ties_or_wins(episodes[-1], episodes[0]):
                    best = len(gammas) - 1
                chosen = states[best]
            finally:
                self._forks.restore(chosen)
            rows = [[gamma, *gain] for gamma, gain in zip(gammas[1:], gains[1:], strict=True)]
            self.trials.append(Trial(counters.steps, present, gammas[best], sorted(rows), bool(is_tie)))
        self.next_step = 2 * counters.steps
        return self.trials[-1] if is_held else None

    def _neighbours(self, present: float, longest: int) -> list[float]:
        """Returns the nearest shorter and longer discounts that could give another policy."""
        others = [gamma for gamma in self._gammas if _differ(gamma, present, longest)]
        shorter, longer = [one for one in others if one < present], [one for one in others if one > present]
        return [*sorted(shorter)[-1:], *sorted(longer)[:1]]

    def _is_safer(self, gamma: float, present: float) -> bool:
        """Where episodes terminate, a short horizon may put off a bad end, or never see a good one."""
        if self._terminates():
            return present < gamma <= _USUAL
        return _extremeness(gamma) < _extremeness(present)

    def _terminates(self) -> bool:
        buffer = self._learner.buffer
        return bool(np.any(buffer.flags[: buffer.end] & TERMINATED))

    def _trained(self, start: State, gamma: float, counters: Counters) -> tuple[State, Arrays]:
        """Returns a copy's state after its updates, and its mean weights."""
        self._forks.restore(start)
        self._forks.set_horizon(gamma, self._n_steps.get(gamma))
        weights = self._forks.train(counters)
        return self._forks.snapshot(), weights

    def state_dict(self) -> State:
        return {"next_step": self.next_step, "trials": [dataclasses.asdict(trial) for trial in self.trials]}

    def load_state_dict(self, state: State) -> None:
        self.next_step = state["next_step"]
        self.trials = [Trial(**trial) for trial in state["trials"]]


def _ties_or_wins(ours: Sequence[Episode], theirs: Sequence[Episode]) -> bool:
    """Returns whether the worst of the paired episodes is an exact tie, which luck does not give."""
    return min(one.total_reward - other.total_reward for one, other in zip(ours, theirs, strict=False)) == 0


def _differ(first: float, second: float, longest: int) -> bool:
    """Returns whether the two discounts weigh some reward of an episode differently enough to change a policy."""
    return any(abs(first**delay - second**delay) > _SAME_DISCOUNT for delay in range(min(longest, 10_000)))


def _extremeness(gamma: float) -> float:
    return abs(math.log(_MIDDLE_HORIZON * max(1 - gamma, 1e-9)))
