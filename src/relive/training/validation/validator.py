"""When validation plays. Weights are taken at fixed steps, and played once no training episode is in the way.

All copies of an environment may drive one simulator, or there may be only one. So a reset for validation must never
come in the middle of a training episode.
"""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

from relive.core.types import Arrays, Episode, State
from relive.exploration.base import ExplorationLevel
from relive.training.settings import RunSettings
from relive.training.validation.rollouts import Cancelled, Rollouts
from relive.training.validation.selection import (
    FEWEST_EPISODES,
    Candidate,
    Score,
    Selector,
    ValidationResult,
)

if TYPE_CHECKING:
    from relive.training.compiled_agent import CompiledAgent
    from relive.training.limits.calibration import Calibration

MOST_WAITING = 32


class Validator:
    """Schedules validation. It goes by counts of steps and leaves the training as it was."""

    def __init__(
        self,
        settings: RunSettings,
        compiled: "CompiledAgent",
        selector: Selector,
        rollouts: Rollouts,
        is_free: Callable[[], bool] | None,
    ) -> None:
        """`is_free` says whether episodes may be played now. With None, they may only once training has stopped."""
        self._settings = settings
        self._compiled = compiled
        self._rollouts = rollouts
        self._is_free = is_free
        self.weights: Callable[[], Arrays] = compiled.weights  # those to judge
        self.judged: Callable[[Episode], Episode] = lambda episode: episode  # as a race counts it
        self.calibration: Calibration | None = None  # with limits
        self.selector = selector
        self.waiting = list[Candidate]()
        self.plays_during_training = is_free is not None
        self._background: Future[tuple[Selector, ValidationResult]] | None = None

    @property
    def notices(self) -> list[str]:
        return self._rollouts.notices

    def start(self, is_cancelled: Callable[[], bool]) -> None:
        """Drops any closing score, as training goes on. Once `is_cancelled()`, candidates go on waiting."""
        self.selector.score = None
        self._rollouts.start()
        if not self._settings.validation_process:
            self._rollouts.is_cancelled = is_cancelled
        elif self.waiting:
            self._play_in_background()

    def begin_with(self, exploration: ExplorationLevel) -> None:
        """Makes the present weights the policy to beat, as after a warm start."""
        self.selector.champion = self.selector.kept = Candidate(0, self.weights(), exploration)

    def advance(
        self, step: int, exploration: ExplorationLevel, longest_episode: int, is_due: bool
    ) -> Iterator[ValidationResult]:
        """Takes the present weights as a candidate if `is_due`, and gives the results that are ready."""
        is_background = self._settings.validation_process
        if is_due:
            yield from self._take_background()
        if is_due and not self.selector.is_solved and self._spare_steps(step) >= 0:
            self._add(Candidate(step, self.weights(), exploration))
        if not self.waiting or not (is_due if is_background else self.is_free()):
            return
        self.selector.note_training_episodes(longest_episode)
        if is_background:
            self._play_in_background()
        else:
            with contextlib.suppress(Cancelled):
                yield from self._play_waiting(step)

    def is_free(self) -> bool:
        """Returns whether episodes may be played now."""
        return bool(self._is_free and self._is_free())

    def race(self, step: int, entrants: list[Arrays]) -> list[Sequence[Episode]]:
        """Returns the episodes that each set of weights played. It does not affect which policy is kept."""
        with self._aside() as selector:
            return selector.race(step, entrants, self.judged)

    def sample(self, step: int, purpose: str, candidate: Candidate, count: int) -> Candidate:
        """Does `Selector.sample`, with no effect on which policy is kept."""
        with self._aside() as selector:
            return selector.sample(step, purpose, candidate, count)

    @contextlib.contextmanager
    def _aside(self) -> Iterator[Selector]:
        if self._background:
            self._background.result()  # it plays in the same process
        with self._compiled.preserve_rng():
            yield copy.copy(self.selector)

    def finish(self, step: int, exploration: ExplorationLevel, longest_episode: int) -> Iterator[ValidationResult]:
        """Makes the last choice, which includes the present weights, and scores it, unless that is cancelled."""
        with contextlib.suppress(Cancelled):
            yield from self._conclude(step, exploration, longest_episode)

    def preview(
        self, step: int, exploration: ExplorationLevel, longest_episode: int, is_cancelled: Callable[[], bool]
    ) -> tuple[Candidate | None, Score | None]:
        """Returns what `finish` would keep and report, for a run that may go on as if it had not stopped.

        If cancelled, there is no score, and the policy is the present one unless it has lately been doing worse.
        """
        fork = copy.copy(self)
        fork.selector = copy.copy(self.selector)
        self._rollouts.is_cancelled = is_cancelled
        self._background = None
        with contextlib.suppress(Cancelled):
            list(fork._conclude(step, exploration, longest_episode, may_be_cut=True))
        selector = fork.selector
        return selector.kept if selector.score or selector.is_declining else None, selector.score

    def _conclude(
        self, step: int, exploration: ExplorationLevel, longest_episode: int, may_be_cut: bool = False
    ) -> Iterator[ValidationResult]:
        yield from self._take_background()
        self.selector.note_training_episodes(longest_episode)
        self.waiting = [candidate for candidate in self.waiting if candidate.step < step]
        yield from self._play_waiting(step, is_closing=True)
        present = Candidate(step, self.weights(), exploration)
        if not self.selector.is_solved:
            yield self._consider(present, is_last=True)
        calibration = None if self.selector.is_solved else self.calibration
        if may_be_cut or not calibration:  # so that there is a score, even if no time is left to calibrate
            self.selector = self._scored(step, is_within_limits=not calibration)
        if calibration:
            play = functools.partial(self.sample, step, "calibration")
            self.selector = self._scored(step, *calibration.best(present, self.selector.champion, play))

    def _scored(self, step: int, best: Candidate | None = None, is_within_limits: bool = True) -> Selector:
        """Returns a copy of the selector with its score. It keeps `best`, if that is given."""
        selector = copy.copy(self.selector)
        if best:
            selector.champion = selector.kept = dataclasses.replace(best, episodes=())
        with self._compiled.preserve_rng():
            selector.score_kept(step, len(best.episodes) if best else 0, is_within_limits)
        return selector

    def _add(self, candidate: Candidate) -> None:
        self.waiting = [*self.waiting, candidate]
        if len(self.waiting) > MOST_WAITING:  # drop the one with the closest neighbours, so that the rest stay spread
            steps = [one.step for one in self.waiting]
            del self.waiting[min(range(1, len(steps) - 1), key=lambda i: steps[i + 1] - steps[i - 1])]

    def _spare_steps(self, step: int) -> float:
        share = self._settings.validation_share
        return float("inf") if share is None else share * step - self.selector.spent_steps

    def _play_waiting(self, step: int, is_closing: bool = False) -> Iterator[ValidationResult]:
        """Plays as many candidates as validation's share pays for, evenly spaced and ending with the latest."""
        waiting = self.waiting
        cost = self.selector.panel_steps or FEWEST_EPISODES * self.selector.usual_length
        count = int(min(len(waiting), max(not is_closing, self._spare_steps(step) / cost)))
        self.waiting = [waiting[(i + 1) * len(waiting) // count - 1] for i in range(count)]
        while self.waiting and not self.selector.is_solved:
            result = self._consider(self.waiting[0])
            self.waiting = self.waiting[1:]
            yield result
        self.waiting = []

    def _consider(self, candidate: Candidate, is_last: bool = False) -> ValidationResult:
        with self._compiled.preserve_rng():
            self.selector, result = _considered(self.selector, candidate, is_last)
        return result

    def _play_in_background(self) -> None:
        executor = ThreadPoolExecutor(1, "relive validation")
        self._background = executor.submit(_considered, self.selector, self.waiting[0], False)
        executor.shutdown(wait=False)

    def _take_background(self) -> Iterator[ValidationResult]:
        """Always when the next validation is due, however early it was ready."""
        if future := self._background:
            self._background = None
            self.selector, result = future.result()
            self.waiting = self.waiting[1:]
            yield result

    def state_dict(self) -> State:
        waiting = {str(i): candidate.state_dict() for i, candidate in enumerate(self.waiting)}
        return {"selector": self.selector.state_dict(), "waiting": waiting}

    def load_state_dict(self, state: State) -> None:
        self.selector.load_state_dict(state["selector"])
        self.waiting = [Candidate.restored(candidate) for candidate in state["waiting"].values()]


def _considered(selector: Selector, candidate: Candidate, is_last: bool) -> tuple[Selector, ValidationResult]:
    """Returns a copy of the selector that has considered the candidate, so that an error leaves the original."""
    selector = copy.copy(selector)
    return selector, selector.consider(candidate, is_last)
