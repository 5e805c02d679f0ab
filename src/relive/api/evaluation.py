"""Scores a policy on fresh episodes."""

import itertools
import os
import statistics
import warnings
from dataclasses import dataclass
from typing import Any

from relive.actors.playing import play, with_epsilon
from relive.api.matches import open_match
from relive.run.policy import Policy
from relive.seeds import derive_seed
from relive.settings.base import Settings, setting


class EvaluationSettings(Settings):
    episodes: int = setting(100, "How many episodes to play.", at_least=1)
    seed: int = setting(0, "The same seed gives the same episodes, which training never saw.", at_least=0)
    epsilon: float = setting(0.0, "The chance of a random action.", at_least=0, at_most=1)
    max_steps: int | None = setting(None, "Cut an episode off here.", at_least=1)


@dataclass(frozen=True)
class Evaluation:
    returns: list[float]
    lengths: list[int]
    capped: int  # how many episodes were cut off at `max_steps`
    max_steps: int

    @property
    def mean_return(self) -> float:
        return statistics.fmean(self.returns)


def evaluate(
    run: str | os.PathLike[str] | Policy,
    env: Any = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    which: str | int = "best",
    epsilon: float = 0.0,
    max_steps: int | None = None,
    **settings: Any,
) -> Evaluation:
    """Plays a run's policy, or a loaded one, on episodes that training and validation never saw."""
    asked = EvaluationSettings(episodes=episodes, seed=seed, epsilon=epsilon, max_steps=max_steps)
    with open_match(run, env, which, asked.max_steps, settings) as match:
        player = with_epsilon(match.policy.act, asked.epsilon, match.lanes.spaces.actions)
        source = play(match.lanes, player, derive_seed(asked.seed, "evaluation"), match.cap, match.keys)
        played = list(itertools.islice(source, asked.episodes))
    capped = sum(episode.capped for episode in played)
    if capped:
        warnings.warn(f"{capped} episodes were cut off at {match.cap:,} steps. max_steps sets this cap.", stacklevel=2)
    return Evaluation([one.total_reward for one in played], [one.length for one in played], capped, match.cap)
