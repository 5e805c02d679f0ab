"""Training from a log tunes itself: it goes through settings in stages, and held-out episodes judge each stage.

The stages are one path and no copies. It starts at behaviour cloning and grows bolder, so what the log never did keeps
the low values that it was given at first.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from relive.core.choices import rounded
from relive.core.log_estimate import LogEstimate, estimate_from, interval_words
from relive.core.types import Arrays, State
from relive.data.holdout import Pieces
from relive.estimation.estimator import LogEstimator
from relive.estimation.features import actions_in
from relive.training.forks import Forks

STAGES = 15
# From behaviour cloning to the boldest.
LADDERS = {"conservatism": (10.0, 0.5, 0.1, 0.02, 0.003), "advantage_weight": (0.0, 1.0, 3.0, 10.0)}
_FIRST_HORIZON = {"gamma": 0.9, "n_step": 1}
_OTHER_HORIZONS = ({"gamma": 0.5, "n_step": 1}, *[{"gamma": 0.99, "n_step": 3}] * 2, {"gamma": 0.99, "n_step": 1})
_CAUTION, _SHOWN = 0.5, 0.85  # shares of the interval's lower margin: off a gain to rank it, and to count it as shown
_PATIENCE = 3  # stages

Values = dict[str, float]


@dataclass(frozen=True)
class Stage:
    """The settings of one stage, and what its policy is worth."""

    step: int
    settings: Values
    estimate: LogEstimate

    def lower(self, share: float) -> float:
        """Returns the gain less a share of its interval's lower margin."""
        return self.estimate.gain - share * (self.estimate.gain - self.estimate.gain_interval[0])

    @property
    def rank(self) -> tuple[bool, float]:
        """Larger is better. One that the data cannot judge comes after all that it can."""
        return self.estimate.verdict is not None, self.lower(_CAUTION)

    def in_words(self) -> str:
        """Returns the settings and the gain."""
        estimate = self.estimate
        settings = ", ".join(f"{name}={value:g}" for name, value in self.settings.items()) or "the run's settings"
        gain = f"gains {rounded(estimate.gain, '+')}{interval_words(estimate.gain_interval)}"
        return f"At update {self.step:,}, with {settings}, it {gain if estimate.verdict else 'cannot be judged'}."


class LogTrials:
    """`tuned` names the settings to choose. `holdout` is None in a resumed run, whose checkpoint has it."""

    def __init__(self, forks: Forks, holdout: Pieces | None, tuned: list[str], steps: int) -> None:
        self._forks, self._learner = forks, forks.learner
        self._holdout, self._tuned, self._steps = holdout, tuned, steps
        self._length = max(1, steps // STAGES)
        self._stopped_within = 0  # the budget under which it stopped early
        self._present: Values = {}
        self.stages: list[Stage] = []
        self._weights: dict[int, Arrays] = {}  # by step, of the stages that may yet be kept

    @property
    def next_step(self) -> int:
        """When the present stage ends."""
        return (self.stages[-1].step if self.stages else 0) + self._length

    @property
    def is_over(self) -> bool:
        """Whether more training has stopped helping. A larger budget starts it again."""
        return self._steps <= self._stopped_within

    @functools.cached_property
    def _estimator(self) -> LogEstimator:
        assert self._holdout
        return LogEstimator(self._holdout, self._learner.compiled.spaces)

    def begin(self) -> None:
        """Sets the first stage's settings."""
        self._apply(next(self._plan()))

    def judge(self, step: int) -> None:
        """Ends a stage, and starts the next."""
        if self.stages and self.stages[-1].step == step:
            return
        compiled, hyperparameters = self._learner.compiled, self._learner.hyperparameters
        self._weights[step] = weights = self._learner.policy_weights()
        with compiled.use_weights(weights), compiled.preserve_rng():
            estimate = self._estimator.estimate(actions_in(compiled.live_policy(), self._estimator.dataset))
        self.stages.append(Stage(step, {name: hyperparameters[name] for name in self._tuned}, estimate))
        self._weights = {
            one.step: self._weights[one.step] for one in (self.stages[0], self._best(), self._shown()) if one
        }
        following = next(itertools.islice(self._plan(), len(self.stages), None), None)
        self._apply(self._best().settings if following is None else following)
        if following is None and not self._stopped_within:
            self._stopped_within = self._steps

    def _plan(self) -> Iterator[Values]:
        """Yields each stage's settings. Each depends only on the stages before it, so it is worked out anew."""
        assert self._holdout
        count = 0

        def best() -> Stage:
            return max(self.stages[1:count] or self.stages[:1], key=lambda one: one.rank)

        def only_tuned(values: Values) -> Values:
            return {name: value for name, value in values.items() if name in self._tuned}

        name = next((one for one in LADDERS if one in self._tuned), "")
        ladder = LADDERS.get(name, (0.0,))
        for value in ladder:
            yield only_tuned(_FIRST_HORIZON | {name: value})
            count += 1
        if {"gamma", "n_step"} & set(self._tuned) and self._holdout.steps_left.max() > 1:
            # Too much caution would hide what a horizon does, so it is the boldest that is not clearly behind.
            rivals = [
                one for one in self.stages[:count] if one.estimate.verdict and one.estimate.gain >= best().lower(1)
            ]
            chosen = (rivals or [best()])[-1].settings
            for horizon in _OTHER_HORIZONS:
                yield chosen | only_tuned(horizon)
                count += 1
            chosen = best().settings
            place = ladder.index(chosen[name]) if chosen.get(name) in ladder else 0
            for value in (ladder[i] for i in (place + 1, place - 1) if 0 < i < len(ladder)):
                yield chosen | {name: value}
                count += 1
        first = count
        while count - max(first, self.stages.index(best()) + 1) < _PATIENCE:
            yield best().settings
            count += 1

    def _apply(self, values: Values) -> None:
        if "gamma" in values:
            self._forks.set_horizon(values["gamma"])
        for name in values.keys() - {"gamma"}:
            self._learner.hyperparameters.adapt(name, values[name])
        if values != self._present:
            for part in self._learner.parts:
                part.restart()
        self._present = values

    def _best(self) -> Stage:
        return max(self.stages, key=lambda one: one.rank)

    def _shown(self) -> Stage | None:
        shown = [one for one in self.stages if one.estimate.verdict and one.lower(_SHOWN) > 0]
        return max(shown, key=lambda one: one.rank, default=None)

    @property
    def has_fallen_back(self) -> bool:
        """Whether the kept policy is the copy of the logged behaviour, as no other showed a gain."""
        is_cloning = bool(self.stages and self.stages[0].settings.keys() & LADDERS.keys())
        return is_cloning and not self._shown() and self.stages[0].estimate.verdict != "worse"

    def kept(self) -> tuple[Stage, Arrays] | None:
        """Returns the stage whose policy is saved, and its weights."""
        if not self.stages:
            return None
        stage = self.stages[0] if self.has_fallen_back else self._shown() or self._best()
        return stage, self._weights[stage.step]

    def estimate(self) -> LogEstimate | None:
        """Returns that of the kept policy."""
        if not (kept := self.kept()):
            return None
        notes = ["No gain was shown, so the saved policy copies the logged behaviour."] * self.has_fallen_back
        return dataclasses.replace(kept[0].estimate, notes=notes)

    def state_dict(self) -> State:
        assert self._holdout
        return {
            "holdout": self._holdout.state_dict(),
            "tuned": self._tuned,
            "length": self._length,
            "stopped_within": self._stopped_within,
            "present": self._present,
            "stages": [[one.step, list(one.settings.items()), one.estimate.to_dict()] for one in self.stages],
            "weights": {str(step): weights for step, weights in self._weights.items()},
        }

    def load_state_dict(self, state: State) -> None:
        self._holdout, self._tuned = Pieces.read(state["holdout"]), list(state["tuned"])
        self._length, self._stopped_within = state["length"], state["stopped_within"]
        self._present = dict(state["present"])
        self.stages = [Stage(step, dict(values), estimate_from(one)) for step, values, one in state["stages"]]
        self._weights = {int(step): weights for step, weights in state["weights"].items()}
