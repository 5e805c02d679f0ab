"""Plays numbered episodes with given weights, for validation."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from relive.core.types import Arrays, Episode
from relive.envs.episode_stats import InfoKeys
from relive.envs.vector import EnvBatch
from relive.policy.policy import Policy
from relive.policy.rollout import Player, play


class Cancelled(Exception):
    """The caller no longer waits for the episodes."""


@dataclass(frozen=True)
class EpisodeRequest:
    """Episodes `first` to `first + count` of the sequence that `seed` fixes, whoever plays them."""

    player: Arrays | int  # the policy's weights, or a baseline's number
    seed: int
    first: int
    count: int


class Rollouts(Protocol):
    """Plays validation episodes, here or in other processes."""

    width: int  # how many episodes are played side by side
    notices: list[str]
    is_cancelled: Callable[[], bool]

    def start(self) -> None:
        """Begins any slow preparation, and does not wait for it."""

    def play(self, requests: Sequence[EpisodeRequest], cap: int) -> list[list[Episode]]:
        """Returns the episodes of each request, cut off after `cap` steps. Raises Cancelled once `is_cancelled()`."""


class PolicySource(Protocol):
    """Whose policy is played, such as a Model's."""

    def live_policy(self) -> Policy: ...

    def use_weights(self, weights: Arrays) -> AbstractContextManager[None]: ...


class LocalRollouts:
    """Plays validation episodes in this process."""

    def __init__(
        self, env_batch: EnvBatch, subject: PolicySource, epsilon: float, keys: InfoKeys, baselines: Sequence[Player]
    ) -> None:
        self.width = env_batch.count
        self.notices = list[str]()
        self.is_cancelled: Callable[[], bool] = bool
        self._env_batch = env_batch
        self._subject = subject
        self._keys = keys
        self._baselines = baselines
        self._player = subject.live_policy()._player(epsilon)

    def start(self) -> None:
        pass

    def play(self, requests: Sequence[EpisodeRequest], cap: int) -> list[list[Episode]]:
        return [self._play(request, cap) for request in requests]

    def _play(self, request: EpisodeRequest, cap: int) -> list[Episode]:
        if isinstance(request.player, int):
            return self._episodes(self._baselines[request.player], request, cap)
        with self._subject.use_weights(request.player):
            return self._episodes(self._player, request, cap)

    def _episodes(self, player: Player, request: EpisodeRequest, cap: int) -> list[Episode]:
        episodes = play(self._env_batch, player, request.seed, cap, self._keys, self._check, request.first)
        return list(itertools.islice(episodes, request.count))

    def _check(self, happening: object) -> None:
        if self.is_cancelled():
            raise Cancelled
