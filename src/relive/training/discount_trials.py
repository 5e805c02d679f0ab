"""`gamma=auto`: copies of the agent learn other discounts from the one replay buffer, and validation picks one."""

import copy
import dataclasses
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from relive.agents.settings.adaptation import AdaptationSettings
from relive.core.choices import rounded
from relive.core.schedules import Counters
from relive.core.types import TERMINATED, Arrays, Episode, State
from relive.training.learner import Learner
from relive.training.regularization import WeightAverage
from relive.training.validation.rollouts import Cancelled
from relive.training.validation.selection import CLEAR, DECISIVE, FEWEST_EPISODES, paired_gain

FIRST_STEP = 16_000  # and then whenever the steps have doubled
UPDATES = 2400  # for each discount
_SAMPLES = 20  # of the weights over the second half of those. Their mean plays, as any one is partly luck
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
    updates_per_step: float = 0.0  # the new replay ratio, if the extra updates clearly paid

    def in_words(self) -> str:
        """Returns the outcome and its evidence."""
        others = "; ".join(
            f"{gamma:g}: {rounded(gain, '+')} ± {rounded(error)} ({count:.0f})"
            for gamma, gain, error, count in self.gains
        )
        outcome = "stays" if self.chosen == self.before else f"becomes {self.chosen:g}"
        return (
            f"At step {self.step:,}, gamma {outcome}. The others' gains in return over {self.before:g}, ± a standard "
            f"error (and episodes), were {others}."
        ) + (
            f" More updates paid, so updates_per_step becomes {self.updates_per_step:g}." * bool(self.updates_per_step)
        )


class DiscountTrials:
    """Decides by counts of steps and by seeded episodes, so a run still repeats and resumes exactly."""

    def __init__(self, learner: Learner, settings: AdaptationSettings) -> None:
        self._learner = learner
        self._gammas = settings.gamma_trials
        self._most_updates = settings.most_updates_per_step or 0.0
        self._n_steps = dict(zip(settings.gamma_trials, settings.n_step_trials, strict=False))
        self._has_value_range = settings.clamp_targets or getattr(settings, "head", "") == "categorical"
        self.is_cancelled: Callable[[], bool] = bool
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
            chosen = start = self._snapshot()
            as_it_is = [self._learner.policy_weights()] if self._may_update_more() else []
            try:
                states, weights = zip(*(self._trained(start, gamma, counters) for gamma in gammas), strict=True)
                episodes = play([*weights, *as_it_is])
                gains = [paired_gain(one, episodes[0]) for one in episodes]
                # Validation is noisy, and a wrong extreme costs more than a wrong middle.
                needed = [CLEAR / 2 if self._is_safer(one, present) else DECISIVE for one in gammas]
                # Two episodes that agree by chance must not cut off an end that lies beyond the shorter horizon.
                fewest = FEWEST_EPISODES if self._terminates() else 0
                able = [i for i, gamma in enumerate(gammas) if gamma >= present or gains[i].size >= fewest]
                best = max(able, key=lambda i: gains[i].mean - gains[i].margin(needed[i]))
                chosen = states[best]
            finally:
                self._restore(chosen)
            ratio = 0.0
            if as_it_is and -gains[-1].mean > gains[-1].margin(DECISIVE):
                ratio = min(2 * hyperparameters["updates_per_step"], self._most_updates)
                hyperparameters.adapt("updates_per_step", ratio)
            rows = [[gamma, *gain] for gamma, gain in zip(gammas[1:], gains[1:], strict=False)]
            self.trials.append(Trial(counters.steps, present, gammas[best], sorted(rows), ratio))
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

    def _may_update_more(self) -> bool:
        hyperparameters = self._learner.hyperparameters
        name = "updates_per_step"
        return hyperparameters[name] < self._most_updates and not hyperparameters.is_set(name)

    def _trained(self, start: State, gamma: float, counters: Counters) -> tuple[State, Arrays]:
        """Returns a copy's state after its updates, and its mean weights."""
        learner = self._learner
        self._restore(start)
        fading = self._mean_fading()
        learner.hyperparameters.adapt("gamma", gamma)
        if gamma in self._n_steps:
            learner.hyperparameters.adapt("n_step", self._n_steps[gamma])
        if offset := learner.compiled.agent.offset:  # or its jump would wreck the network
            offset.rescale(self._mean_fading() / fading)
        if self._has_value_range:  # which must reach as far as the new horizon's values
            learner.compiled.agent.prepare()
            learner.compiled.engine.publish()
        syncs = [updater.syncs for updater in learner.compiled.updaters]
        clock = dataclasses.replace(counters)  # the replay ratio does not count these updates
        self._update(UPDATES // 2, clock)
        for part in learner.parts:
            part.restart()
        average = WeightAverage(learner.compiled.weights, share=1)
        for _ in range(_SAMPLES):
            self._update(UPDATES // 2 // _SAMPLES, clock)
            average(clock)
        for updater, count in zip(learner.compiled.updaters, syncs, strict=True):
            updater.syncs = count  # or the target network would stand still until the run's counters caught up
        return self._snapshot(), average.weights()

    def _update(self, count: int, clock: Counters) -> None:
        for _ in range(count):
            if self.is_cancelled():
                raise Cancelled
            self._learner.executor.run(1, clock)

    def _mean_fading(self) -> float:
        """Returns the mean of 1 - discount in the replay buffer's transitions."""
        return 1e-6 + statistics.fmean(1 - float(self._learner.sampler.sample().discount.mean()) for _ in range(50))

    def _snapshot(self) -> State:
        return copy.deepcopy({"model": self._learner.compiled.state_dict(), "learner": self._learner.state_dict()})

    def _restore(self, state: State) -> None:
        self._learner.compiled.load_state_dict(state["model"])
        self._learner.load_state_dict(copy.deepcopy(state["learner"]))

    def state_dict(self) -> State:
        return {"next_step": self.next_step, "trials": [dataclasses.asdict(trial) for trial in self.trials]}

    def load_state_dict(self, state: State) -> None:
        self.next_step = state["next_step"]
        self.trials = [Trial(**trial) for trial in state["trials"]]


def _differ(first: float, second: float, longest: int) -> bool:
    """Returns whether the two discounts weigh some reward of an episode differently enough to change a policy."""
    return any(abs(first**delay - second**delay) > _SAME_DISCOUNT for delay in range(min(longest, 10_000)))


def _extremeness(gamma: float) -> float:
    return abs(math.log(_MIDDLE_HORIZON * max(1 - gamma, 1e-9)))
