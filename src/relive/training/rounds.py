"""A run with no stated length doubles it for as long as validation shows that the policy is clearly improving."""

from collections.abc import Callable, Sequence

from relive.agents.computed_defaults import DEFAULT_STEPS
from relive.core.choices import rounded
from relive.core.types import Arrays, Episode, State
from relive.training.settings import RunSettings
from relive.training.validation.selection import paired_gain, returns

_JUDGED_AT = 0.9  # of a round, which leaves time for an episode to end first
_ERRORS = 2.0
_LEAST_GAIN = 0.005  # of the return's size, for tasks without noise
_HIDDEN_GAIN = 0.03  # likewise, with limits; and the standard error above which a comparison is noisy


class Rounds:
    """Near each round's end, the policy plays the one from half as many steps. `steps` is the run's length so far."""

    def __init__(self, settings: RunSettings, is_searching: bool, reads_images: bool = False) -> None:
        """`is_searching` if random play earned nothing."""
        assert settings.steps and settings.extend_to_steps
        self.steps = settings.steps
        self.evidence = list[str]()
        self._most = settings.extend_to_steps
        self._has_goal = settings.stop_at is not None
        self._has_limits = bool(settings.limits)
        # A policy always does a little better than the one before by the penalty that it has just learned.
        self._least_gain = _HIDDEN_GAIN if settings.limits else _LEAST_GAIN
        self._is_searching = is_searching
        self._reads_images = reads_images
        self._earlier: Arrays = {}
        self._is_judged = False

    @property
    def next_step(self) -> int:
        """The step from which `judge` is due."""
        return self.steps if self._is_judged else round(_JUDGED_AT * self.steps / (1 if self._earlier else 2))

    def judge(self, step: int, weights: Arrays, play: Callable[[list[Arrays]], list[Sequence[Episode]]] | None) -> str:
        """Lengthens the run or not, and returns why if it does. Without `play`, no episodes can be played now."""
        if not self._earlier and step < self.steps:
            self._earlier = weights
            return ""
        if self._is_judged or (not play and step < self.steps):
            return ""
        is_worth_it, why = self.steps < DEFAULT_STEPS, "No episode had ended in time for a comparison"
        if play and self._earlier:
            before, now = play([self._earlier, weights])
            gain = paired_gain(now, before)
            why = (
                f"At step {step:,}, the return had changed by {rounded(gain.mean, '+')} ± {rounded(gain.error)} "
                "over the second half of the steps"
            )
            # A goal that is not met yet, or a search that has found nothing yet, gets the benefit of the doubt.
            # So does a penalty on rare costs, whose noise would hide even a large gain.
            is_noisy = gain.error > _HIDDEN_GAIN * abs(returns(now).mean)
            is_hidden = self._has_limits and is_noisy
            is_worth_it &= self._has_goal or is_hidden or (self._is_searching and returns(now).mean <= 0)
            is_worth_it |= self._has_goal and is_noisy and self.steps < 2 * DEFAULT_STEPS
            # Learning from images has long plateaus, and its episodes are too dear to show a gain clearly.
            may_be_plateau = self.steps < 4 * DEFAULT_STEPS and gain.mean >= -gain.margin(_ERRORS)
            is_worth_it |= self._reads_images and is_noisy and (may_be_plateau or gain.mean > 0)
            is_worth_it |= gain.mean > max(gain.margin(_ERRORS), self._least_gain * abs(returns(now).mean))
        self._earlier = weights
        self._is_judged = not is_worth_it or self.steps >= self._most
        if self._is_judged:
            self.evidence.append(f"{why}, so the run {'stops at extend_to_steps' if is_worth_it else 'ends'}.")
            return ""
        self.steps = min(2 * self.steps, self._most)
        self.evidence.append(f"{why}. The run goes on to {self.steps:,} steps.")
        return self.evidence[-1]

    def state_dict(self) -> State:
        return {"steps": self.steps, "evidence": self.evidence, "earlier": self._earlier, "is_judged": self._is_judged}

    def load_state_dict(self, state: State) -> None:
        self._is_judged = state["is_judged"] and self.steps <= state["steps"]  # a resume may have lengthened it
        self.steps = max(self.steps, state["steps"])
        self.evidence = list(state["evidence"])
        self._earlier = dict(state["earlier"])
