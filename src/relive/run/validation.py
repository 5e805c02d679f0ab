"""Tries the policy on an environment of its own, keeps the best, and judges when to stop."""

import itertools
import math
import statistics
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from relive.actors.playing import play
from relive.chances import Exploration
from relive.envs.lanes import Lanes, time_limit
from relive.experience import Arrays, Episode, State
from relive.run.policy import Policy
from relive.run.settings import VALIDATION_SHARE, RunSettings
from relive.seeds import derive_seed

FEWEST_EPISODES, MOST_EPISODES = 5, 2000
FINAL_SHARE = 0.05  # of the run's steps, for each of the two policies in the closing comparison
FEWEST_TO_CONFIRM, MOST_TO_CONFIRM = 30, 100
FEWEST_CONFIRMING_STEPS, MOST_SHORT_ONES = 1000, 200  # 30 episodes with no failure say little of a rare one
LONGEST_PAUSE = 0.25  # that a failed confirmation causes, as a share of the steps so far


@dataclass
class Best:
    weights: Arrays
    mean_return: float
    step: int
    epsilon: float
    temperature: float = 0.0
    noise: float = 0.0

    @property
    def exploration(self) -> Exploration:
        return Exploration(self.epsilon, self.temperature, self.noise)


class Subject(Protocol):
    """Whose policy is validated, such as a Model's."""

    def live_policy(self) -> Policy: ...

    def weights(self) -> Arrays: ...

    def borrowing(self, weights: Arrays) -> AbstractContextManager[None]: ...


class Verdict(NamedTuple):
    step: int
    episodes: list[Episode]
    weights: Arrays
    exploration: Exploration


def mean_return(episodes: list[Episode]) -> float:
    return statistics.fmean(episode.total_reward for episode in episodes)


class Validator:
    """It draws on no generator of the training's, and counts its cost in steps, so it never changes a result."""

    def __init__(self, settings: RunSettings, lanes: Lanes, model: Subject) -> None:
        self.settings, self._lanes, self._model = settings, lanes, model
        self._keys = settings.info_keys()
        self._player = model.live_policy()._player(settings.validation_epsilon)
        self.best: Best | None = None
        self.is_solved = False
        self.spent_steps = 0
        self.cap = 0
        self.notices: list[str] = []

    def can_afford(self, step: int) -> bool:
        share = self.settings.validation_share
        return share is None or self.spent_steps <= share * step

    def verdicts(self, step: int, exploration: Exploration, longest_episode: int, is_final: bool) -> Iterator[Verdict]:
        """Those that are ready, once a validation has been asked for."""
        yield Verdict(
            step, self.validate(step, exploration, longest_episode, is_final), self._model.weights(), exploration
        )

    def validate(self, step: int, exploration: Exploration, longest_episode: int, is_final: bool) -> list[Episode]:
        settings = self.settings
        self.cap = settings.validation_max_steps or time_limit(self._lanes) or max(1000, 2 * longest_episode)
        usual_steps = (settings.validation_share or VALIDATION_SHARE) * (settings.validation_every_steps or 0)
        episodes = self._sample(self._episodes("validation", step), FINAL_SHARE * step if is_final else usual_steps)

        if self.best and is_final and mean_return(episodes) < self.best.mean_return:
            # The best of many scores is partly luck, so its weights must win again, on the same fresh episodes.
            with self._model.borrowing(self.best.weights):
                rematch = list(itertools.islice(self._episodes("validation", step), len(episodes)))
            self.best.mean_return = mean_return(rematch)
        if settings.stop_at is not None and mean_return(episodes) >= settings.stop_at:
            spent = self.spent_steps
            episodes, self.is_solved = self._confirm(step, settings.stop_at, episodes)
            # Paying in full for a near miss would put validation off for many times the steps that a hit needs.
            most = math.ceil((settings.validation_share or VALIDATION_SHARE) * LONGEST_PAUSE * step)
            self.spent_steps = min(self.spent_steps, spent + most)
        # Between equals, the later has learned from more.
        if not self.best or self.is_solved or mean_return(episodes) >= self.best.mean_return:
            self.best = Best(self._model.weights(), mean_return(episodes), step, *exploration)
        return episodes

    def _episodes(self, purpose: str, step: int) -> Iterator[Episode]:
        seed = derive_seed(self.settings.seed, purpose, step)
        for episode in play(self._lanes, self._player, seed, self.cap, self._keys):
            self.spent_steps += episode.length
            yield episode

    def _sample(self, source: Iterator[Episode], steps: float) -> list[Episode]:
        """Short episodes are cheap, and it takes many to show a rare penalty."""
        if self.settings.validation_episodes:
            return list(itertools.islice(source, self.settings.validation_episodes))
        episodes = []
        for episode in itertools.islice(source, MOST_EPISODES):
            episodes.append(episode)
            steps -= episode.length
            if steps <= 0 and (len(episodes) >= FEWEST_EPISODES or episode.capped):
                break
        return episodes

    def _confirm(self, step: int, threshold: float, validated: list[Episode]) -> tuple[list[Episode], bool]:
        """Plays fresh episodes until their mean is clearly on one side of the threshold."""
        source, episodes = self._episodes("confirmation", step), list[Episode]()
        cheap = FEWEST_CONFIRMING_STEPS * len(validated) // max(1, sum(episode.length for episode in validated))
        fewest = max(FEWEST_TO_CONFIRM, 2 * len(validated), min(cheap, MOST_SHORT_ONES))
        block = -(-fewest // 3)
        for count in range(block, max(MOST_TO_CONFIRM, fewest) + block, block):
            episodes += itertools.islice(source, count - len(episodes))
            error = statistics.stdev(episode.total_reward for episode in episodes) / math.sqrt(count)
            margin = mean_return(episodes) - threshold
            if margin < -error or (count >= fewest and margin >= 2 * error):
                break
        return episodes, margin >= error

    def state(self) -> State:
        return {"best": self.best and vars(self.best), "spent_steps": self.spent_steps}

    def restore(self, state: State) -> None:
        self.best, self.spent_steps = state["best"] and Best(**state["best"]), state["spent_steps"]
