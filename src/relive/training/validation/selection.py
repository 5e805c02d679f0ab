"""Chooses among candidate policies by paired comparison, and scores the winner on episodes that did not choose it.

Every candidate plays the same *panel* of episodes, so differences between them are not the luck of the draw.
The *champion* is the best so far. The *kept* policy is the latest candidate, unless the champion is clearly better.
Comparing with the champion, and not with the kept policy, catches a slow decline too.
"""

import dataclasses
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from relive.agents.default_rules import VALIDATION_SHARE
from relive.core.seeds import derive_seed
from relive.core.types import Arrays, Episode, State
from relive.core.verdicts import Comparison, LimitCheck
from relive.exploration.base import GREEDY, ExplorationLevel
from relive.training.limits.bounds import violation
from relive.training.logging.running_stats import episode_means
from relive.training.settings import RunSettings
from relive.training.validation.baselines import Baselines
from relive.training.validation.rollouts import EpisodeRequest, Rollouts

FEWEST_EPISODES = 5
MOST_EPISODES = 2560
LONG_PANEL_STEPS = 10_000
# Shares of the steps so far: for the extra episodes of one close comparison; for each side of the closing one, and
# for the score; and the longest that a failed confirmation or a probe puts validation off.
CLOSE_SHARE = 0.02
FINAL_SHARE = 0.05
LONGEST_PAUSE = 0.25
BEARABLE_PAUSE_STEPS = 50_000
RACE_SHARE = 0.25  # of the steps so far, for all the entrants of a race
# In standard errors: a gap that needs no more episodes, and one that counts when there are no more to be had.
DECISIVE = 2.5
CLEAR = 1.3
FEWEST_TO_CONFIRM = 30
MOST_TO_CONFIRM = 100
FEWEST_CONFIRMING_STEPS, MOST_SHORT_ONES = 1000, 200  # 30 episodes with no failure say little of a rare one
SHORTEST_CAP = 1000
SHORTEST_PROBE = 10_000


class Estimate(NamedTuple):
    """A sample's mean, with its standard error and size."""

    mean: float
    error: float  # the mean's standard error, or 0 from a single value
    size: int

    @classmethod
    def of(cls, values: Iterable[float]) -> Self:
        sample = list(values)
        error = statistics.stdev(sample) / math.sqrt(len(sample)) if len(sample) > 1 else 0.0
        return cls(statistics.fmean(sample), error, len(sample))

    def margin(self, errors: float) -> float:
        """Returns so many standard errors, widened for a small sample about as Student's t is."""
        return errors * (1 + errors / (2 * self.size)) * self.error


def returns(episodes: Iterable[Episode]) -> Estimate:
    """Returns the estimate of the episodes' mean return."""
    return Estimate.of(episode.total_reward for episode in episodes)


def paired_gain(later: Sequence[Episode], earlier: Sequence[Episode]) -> Estimate:
    """Returns the mean difference in return over the episodes that both have played."""
    return Estimate.of(new.total_reward - old.total_reward for new, old in zip(later, earlier, strict=False))


@dataclass(frozen=True)
class Candidate:
    """The weights at some step, with the validation episodes that they have played."""

    step: int
    weights: Arrays
    exploration: ExplorationLevel
    episodes: tuple[Episode, ...] = ()  # the first of the common sequence, which begins with the panel

    def state_dict(self) -> State:
        episodes = [dataclasses.asdict(episode) for episode in self.episodes]
        return {"step": self.step, "weights": self.weights, "exploration": list(self.exploration), "episodes": episodes}

    @classmethod
    def restored(cls, state: State) -> Self:
        episodes = tuple(Episode(**episode) for episode in state["episodes"])
        return cls(state["step"], state["weights"], ExplorationLevel(*state["exploration"]), episodes)


@dataclass(frozen=True)
class Score:
    """The kept policy's mean return on new episodes."""

    policy_step: int
    mean: float
    standard_error: float | None
    episodes: int
    cut_at: int | None  # the length at which some of them were cut off
    baselines: tuple[Comparison, ...] = ()
    limits: tuple[LimitCheck, ...] = ()
    info: dict[str, float] = dataclasses.field(default_factory=dict, hash=False)  # each figure's mean, by its column

    @classmethod
    def restored(cls, state: State) -> Self:
        kinds: State = {"baselines": Comparison, "limits": LimitCheck}
        verdicts: State = {name: tuple(map(kind.read, state.get(name, ()))) for name, kind in kinds.items()}
        return cls(**state | verdicts)


class ValidationResult(NamedTuple):
    """A candidate's episodes on the panel, which all candidates play, and the policy that is now kept."""

    candidate: Candidate
    panel: Sequence[Episode]
    kept_step: int
    kept_return: float  # on the same panel
    baseline_return: float | None  # likewise, of the best baseline


class Selector:
    """Keeps the best policy so far. It draws on no generator, and changes nothing in place, so `copy.copy` forks it."""

    def __init__(
        self,
        settings: RunSettings,
        rollouts: Rollouts,
        time_limit: int | None,
        is_training_task: bool,
        baselines: Sequence[str] = (),
    ) -> None:
        """With `is_training_task`, training episodes show how long a validation episode can be."""
        self._settings = settings
        self._rollouts = rollouts
        self._limits = settings.bounds()
        self._baselines = Baselines(baselines, rollouts, self._limits)
        self._is_training_task = is_training_task
        self._fixed_cap = settings.validation_max_steps or time_limit
        self.champion: Candidate | None = None
        self.kept: Candidate | None = None
        self.score: Score | None = None
        self.is_solved = self.is_declining = False  # the latter, if the latest candidate was clearly worse
        self.spent_steps = self.panel_steps = 0
        self._panel_size = MOST_EPISODES
        self._longest = 0  # of the episodes that have ended
        self._has_probed = self._is_closing = False
        self._step = 0
        self.cap = self._fixed_cap or SHORTEST_CAP

    @property
    def usual_length(self) -> int:
        """A guess at an episode's steps, before any has been played."""
        return min(self._longest or self.cap, self._fixed_cap or self._longest or SHORTEST_CAP)

    def note_training_episodes(self, longest: int) -> None:
        if self._is_training_task:
            self._longest = max(self._longest, longest)

    def forget_scores(self) -> None:
        """Forgets all scores, for a changed task, on which the champion must play again."""
        self.champion = self.champion and dataclasses.replace(self.champion, episodes=())
        self.kept = self.kept and dataclasses.replace(self.kept, episodes=())
        self._panel_size = MOST_EPISODES
        self._longest = 0
        self._has_probed = False
        self.score = None
        self.is_solved = self.is_declining = False

    def consider(self, candidate: Candidate, is_last: bool = False) -> ValidationResult:
        """Plays the panel, and more episodes if `stop_at` or the champion is near."""
        self._move_to(candidate.step)
        self._is_closing = is_last
        self.score = None
        spent = self.spent_steps
        candidate = self._with_panel(candidate)
        size = min(len(candidate.episodes), self._settings.validation_episodes or self._rounded(self._panel_size))
        self.panel_steps = self.spent_steps - spent
        self.is_solved = self._reaches_stop_at(candidate)
        if self.is_solved or self.champion is None:
            self.champion = self.kept = candidate
        else:
            self._challenge(self.champion, candidate)
        if self._settings.stop_at is not None:
            self._shorten_pause(self.spent_steps - spent)
        assert self.kept
        self.is_declining = self.kept.step != candidate.step
        panel = candidate.episodes[:size]
        baseline = self._baselines.best_on_panel(panel, self._seed("validation"), self.cap)
        return ValidationResult(candidate, panel, self.kept.step, returns(self.kept.episodes[:size]).mean, baseline)

    def _move_to(self, step: int) -> None:
        self._step = step
        self.cap = self._fixed_cap or max(SHORTEST_CAP, 2 * self._longest)

    def sample(self, step: int, purpose: str, candidate: Candidate, count: int) -> Candidate:
        """Returns it with at least `count` episodes, from a sequence that `step` and `purpose` choose."""
        self._move_to(step)
        return self._extended([candidate], self._rounded(count), self._seed(purpose, step))[0]

    def race(self, step: int, entrants: list[Arrays], judged: Callable[[Episode], Episode]) -> list[Sequence[Episode]]:
        """Plays all on common episodes, and drops those that fall clearly behind. The first plays to the end.

        The returns that count, and that it gives, are those of `judged`.
        """
        self._move_to(step)
        field = {i: Candidate(step, weights, GREEDY) for i, weights in enumerate(entrants)}
        played: dict[int, Sequence[Episode]] = {}
        seed, count = self._seed("race", step), self._rounded(2)
        limit = self.spent_steps + RACE_SHARE * step
        while True:
            field = dict(zip(field, self._extended(list(field.values()), count, seed), strict=True))
            played |= {i: tuple(map(judged, one.episodes)) for i, one in field.items()}
            leader = max((played[i] for i in field), key=lambda episodes: returns(episodes).mean)
            gaps = {i: paired_gain(leader, played[i]) for i in field}
            close = [i for i, gap in gaps.items() if count < FEWEST_EPISODES or gap.mean <= gap.margin(DECISIVE)]
            field = {i: field[i] for i in sorted({0, *close})}
            affordable = int((limit - self.spent_steps) / sum(map(_mean_length, field.values())))
            more = min(2 * count, count + affordable, MOST_EPISODES) // self._rollouts.width * self._rollouts.width
            if more <= count or len(close) == 1:
                return list(played.values())
            count = more

    def score_kept(self, step: int, fewest: int = 0, is_within_limits: bool = True) -> None:
        """Scores it on at least `fewest` new episodes. `is_within_limits` is what the episodes that chose it showed."""
        assert self.kept
        self._step = step
        self._is_closing = True
        (self.kept,) = self._extended([self.kept], self._rounded(1))  # so that an episode's length is known
        seed = self._seed("score", step)
        (episodes,) = self._play(EpisodeRequest(self.kept.weights, seed, 0, max(fewest, self._final_count(self.kept))))
        mean, error, count = returns(episodes)
        cut_at = self.cap if any(episode.capped for episode in episodes) else None
        baselines = self._baselines.compare(episodes, seed, self.cap)
        limits = tuple(limit.check(limit.values(episodes), is_within_limits) for limit in self._limits)
        means = episode_means(episodes)
        info = {name: means[name] for name in episodes[0].info if math.isfinite(means[name])}
        self.score = Score(self.kept.step, mean, error if count > 1 else None, count, cut_at, baselines, limits, info)

    def _with_panel(self, candidate: Candidate) -> Candidate:
        """Returns it with the panel played. Short episodes get a large one, to show rare penalties."""
        settings = self._settings
        if settings.validation_episodes:
            return self._extended([candidate], settings.validation_episodes)[0]
        (candidate,) = self._extended([candidate], self._rounded(1))
        if candidate.episodes[0].capped:  # the dearest kind of episode, and often a policy that is stuck
            return candidate
        if (fewest := self._fewest(candidate)) < FEWEST_EPISODES:
            self._panel_size = min(self._panel_size, fewest)
        (candidate,) = self._extended([candidate], self._rounded(min(self._panel_size, FEWEST_EPISODES)))
        usual_steps = (settings.validation_share or VALIDATION_SHARE) * (settings.validation_every_steps or 0)
        while self._panel_size > FEWEST_EPISODES and self._panel_size * _mean_length(candidate) > 2 * usual_steps:
            self._panel_size //= 2
        return self._extended([candidate], self._rounded(self._panel_size))[0]

    def _fewest(self, candidate: Candidate) -> int:
        """Returns the smallest panel: five episodes, or as few as two if each is a large part of the run."""
        steps = max(LONG_PANEL_STEPS, (self._settings.steps or 0) // 10)
        return min(FEWEST_EPISODES, max(2, int(steps / _mean_length(candidate))))

    def _challenge(self, champion: Candidate, candidate: Candidate) -> None:
        count = len(candidate.episodes)
        spare = int(CLOSE_SHARE * self._step / _mean_length(candidate)) // 2
        most = count if self._settings.validation_episodes or self._is_closing else min(4 * count, count + spare)
        if champion.episodes and champion.episodes[0].capped:
            count = min(count, len(champion.episodes))
        while True:
            champion, candidate = self._extended([champion, candidate], count)
            gain = paired_gain(candidate.episodes[:count], champion.episodes)
            more = min(2 * count, most) // self._rollouts.width * self._rollouts.width
            if more <= count or (count > 1 and abs(gain.mean) >= gain.margin(DECISIVE)):
                break
            count = more
        violations = [violation(self._limits, one.episodes[:count]) for one in (champion, candidate)]
        if max(violations) > 0 and violations[0] != violations[1]:  # then the returns do not count
            self.champion = self.kept = champion if violations[0] < violations[1] else candidate
            return
        if self._is_closing and (gain.mean < 0 or (gain.mean <= gain.margin(DECISIVE) and self._is_cheap(candidate))):
            gain = self._rematch(champion, candidate)
        self.champion = candidate if gain.mean >= 0 else champion  # between equals, the later has learned from more
        self.kept = champion if gain.mean < -gain.margin(CLEAR) else candidate

    def _rematch(self, champion: Candidate, candidate: Candidate) -> Estimate:
        """Compares the two on new episodes.

        The best of many is partly lucky on the episodes that chose it, so it must win again on fresh ones.
        """
        most = self._final_count(candidate)
        seed = self._seed("rematch", self._step)
        count = min(most, self._rounded(max(FEWEST_EPISODES, most // 4)))
        champion, candidate = (dataclasses.replace(one, episodes=()) for one in (champion, candidate))
        while True:
            champion, candidate = self._extended([champion, candidate], count, seed)
            gain = paired_gain(candidate.episodes, champion.episodes)
            if count >= most or abs(gain.mean) > gain.margin(DECISIVE) or (gain[:2] == (0, 0) and 2 * count >= most):
                return gain
            count = min(2 * count, most)

    def _reaches_stop_at(self, candidate: Candidate) -> bool:
        threshold = self._settings.stop_at
        panel = candidate.episodes
        if threshold is None or any(episode.capped for episode in panel) or violation(self._limits, panel) > 0:
            return False
        seen = returns(panel)
        if seen.mean + 2 * seen.error < threshold:
            return False
        spent = self.spent_steps
        # The panel may be unlucky for every policy. So one that falls just short there gets a look on new episodes.
        is_near = seen.mean >= threshold
        if not is_near:
            (fresh,) = self._play(EpisodeRequest(candidate.weights, self._seed("look", self._step), 0, len(panel)))
            is_near = returns(fresh).mean >= threshold
        is_confirmed = is_near and self._confirms(candidate, threshold)
        self._forgive(spent)
        return is_confirmed

    def _confirms(self, candidate: Candidate, threshold: float) -> bool:
        """Plays new episodes until their mean is clearly on one side of the threshold."""
        cheap = int(FEWEST_CONFIRMING_STEPS / _mean_length(candidate))
        fewest = max(FEWEST_TO_CONFIRM, 2 * len(candidate.episodes), min(cheap, MOST_SHORT_ONES))
        block = self._rounded(math.ceil(fewest / 3))
        seed = self._seed("confirmation", self._step)
        candidate = dataclasses.replace(candidate, episodes=())
        for count in range(block, max(MOST_TO_CONFIRM, fewest) + block, block):
            (candidate,) = self._extended([candidate], count, seed)
            if any(episode.capped for episode in candidate.episodes):  # the threshold is for whole episodes
                return False
            mean, error, _ = returns(candidate.episodes)
            if mean - threshold < -error or (count >= fewest and mean - threshold >= 2 * error):
                break
        return mean - threshold >= error and violation(self._limits, candidate.episodes, CLEAR) <= 0

    def _extended(self, candidates: list[Candidate], count: int, seed: int | None = None) -> list[Candidate]:
        """Returns them with at least `count` episodes each, none cut off sooner than at today's cap."""
        seed = self._seed("validation") if seed is None else seed
        while True:
            candidates = [dataclasses.replace(one, episodes=self._still_valid(one.episodes)) for one in candidates]
            short = {i: one for i, one in enumerate(candidates) if len(one.episodes) < count}
            if not short:
                return candidates
            requests = [
                EpisodeRequest(one.weights, seed, len(one.episodes), count - len(one.episodes))
                for one in short.values()
            ]
            for (i, one), episodes in zip(short.items(), self._play(*requests), strict=True):
                candidates[i] = dataclasses.replace(one, episodes=(*one.episodes, *episodes))

    def _still_valid(self, episodes: tuple[Episode, ...]) -> tuple[Episode, ...]:
        stale = (i for i, one in enumerate(episodes) if one.length > self.cap or (one.capped and one.length < self.cap))
        first = next(stale, None)
        return episodes if first is None else episodes[: first - first % self._rollouts.width]

    def _play(self, *requests: EpisodeRequest) -> list[list[Episode]]:
        results = self._rollouts.play(requests, self.cap)
        for request, episodes in zip(requests, results, strict=True):
            cut = next((i for i, episode in enumerate(episodes) if episode.capped), None)
            if cut is not None and self._ends_later(dataclasses.replace(request, first=request.first + cut, count=1)):
                return self._play(*requests)
        played = [episode for episodes in results for episode in episodes]
        self.spent_steps += sum(episode.length for episode in played)
        self._longest = max([self._longest, *(episode.length for episode in played if not episode.capped)])
        return results

    def _ends_later(self, request: EpisodeRequest) -> bool:
        """Lets a cut episode go on much longer, and raises the cap if it then ends.

        That is costly where nothing ends, so it waits for the run's end if other episodes have shown what to expect.
        """
        limit = max(SHORTEST_PROBE, (self._settings.steps or self._step) // 4, 4 * self._longest)
        if self._fixed_cap or self._has_probed or (self._longest and not self._is_closing):
            return False
        spent = self.spent_steps
        ((episode,),) = self._rollouts.play([request], limit)
        self.spent_steps += episode.length
        self._forgive(spent)
        self._has_probed = episode.capped
        if episode.capped or episode.length <= self.cap:  # randomness of its own may have ended it this time
            return False
        self._longest = episode.length
        self.cap = 2 * episode.length
        return True

    def _forgive(self, spent_before: int) -> None:
        """Writes off part of validation's cost.

        Paying in full would put validation off for many times the steps that learning needs.
        """
        most = math.ceil((self._settings.validation_share or VALIDATION_SHARE) * LONGEST_PAUSE * self._step)
        self.spent_steps = min(self.spent_steps, spent_before + most)

    def _shorten_pause(self, cost: int) -> None:
        """Writes off what would keep a run going long after it has reached `stop_at`, such as one endless rally."""
        pause = max(LONGEST_PAUSE * self._step, BEARABLE_PAUSE_STEPS, cost)
        share = self._settings.validation_share or VALIDATION_SHARE
        self.spent_steps = min(self.spent_steps, math.ceil(share * (self._step + pause)))

    def _final_count(self, candidate: Candidate) -> int:
        if self._settings.validation_episodes:
            return self._settings.validation_episodes
        fewest = 2 * FEWEST_EPISODES if self._is_cheap(candidate) else self._fewest(candidate)
        return self._rounded(min(MOST_EPISODES, max(fewest, int(FINAL_SHARE * self._step / _mean_length(candidate)))))

    def _is_cheap(self, candidate: Candidate) -> bool:
        """Returns whether ten more episodes would cost under a fifth of the steps so far."""
        return 10 * _mean_length(candidate) <= 0.2 * self._step

    def _rounded(self, count: int) -> int:
        """Returns `count` rounded up to a number that leaves no environment idle."""
        return math.ceil(count / self._rollouts.width) * self._rollouts.width

    def _seed(self, *purpose: str | int) -> int:
        return derive_seed(self._settings.seed, *purpose)

    def state_dict(self) -> State:
        is_same = self.kept and self.champion and self.kept.step == self.champion.step
        return {
            "champion": self.champion and self.champion.state_dict(),
            "kept": None if is_same else self.kept and self.kept.state_dict(),
            "score": self.score and dataclasses.asdict(self.score),
            "counts": [self.spent_steps, self.panel_steps, self._panel_size, self._longest],
            "has_probed": self._has_probed,
            "is_declining": self.is_declining,
        }

    def load_state_dict(self, state: State) -> None:
        self.champion = state["champion"] and Candidate.restored(state["champion"])
        self.kept = Candidate.restored(state["kept"]) if state["kept"] else self.champion
        self.score = state["score"] and Score.restored(state["score"])
        if self.score and [one.name for one in self.score.baselines] != list(self._baselines.names):
            self.score = None
        self.spent_steps, self.panel_steps, self._panel_size, self._longest = state["counts"]
        self._has_probed = state["has_probed"]
        self.is_declining = state["is_declining"]


def _mean_length(candidate: Candidate) -> float:
    return statistics.fmean(episode.length for episode in candidate.episodes)
