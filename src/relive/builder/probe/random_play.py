"""Plays at random, and keeps the steps as floats."""

import itertools
import sys
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import numpy as np
from gymnasium import spaces

from relive.core.seeds import derive_seed
from relive.core.types import Array, Episode
from relive.envs.actions.spec import ActionSpec
from relive.envs.checker.markov import Transitions
from relive.envs.episode_stats import InfoKeys
from relive.envs.spaces import SpaceWriter
from relive.envs.vector import EnvBatch
from relive.policy.rollout import Consequence, Move, Player, play, random_player

_CAP_STEPS = 500  # several episodes tell more than one long one
_QUIET_SECONDS = 15


class RandomPlay:
    """Seeded episodes that no agent learns from. A slow environment gets a line now and then, as no run shows yet."""

    def __init__(self, env_batch: EnvBatch, seed: int, most_steps: int) -> None:
        self.env_batch = env_batch
        self.most_steps = most_steps
        self._seed = derive_seed(seed, "memory probe")
        self._cap = min(_CAP_STEPS, max(50, most_steps // env_batch.count))
        self._played = 0
        self._told_at = perf_counter()

    def episodes(self, player: Player, count: int, cap: int) -> list[Episode]:
        """Returns the same first episodes for any player."""
        played = play(self.env_batch, player, self._seed, min(cap, self._cap), InfoKeys(), self._tell)
        episodes = list(itertools.islice(played, count))
        self.env_batch.abandon()
        return episodes

    def transitions(self, actions: ActionSpec, is_masked: bool) -> Iterator[Transitions]:
        """Yields a first quarter of the steps, and then all. Raises ReliveError for a malformed observation."""
        of = self.env_batch.spaces
        writer, row = SpaceWriter(of.fields), {field.name: field.zeros(1) for field in of.fields}
        episodes: dict[int, list[list[Any]]] = {}

        def note(happening: Move | Consequence) -> None:
            self._tell(happening)
            steps = episodes.setdefault(happening.episode, [])
            if isinstance(happening, Move):
                writer.write(happening.observation, row, 0)
                seen = [_as_floats(row[field.name][0], field.counts, field.starts) for field in of.fields]
                steps.append([np.concatenate(seen), np.array(spaces.flatten(of.action_space, happening.action), float)])
            else:
                steps[-1] += [happening.reward, happening.terminated]

        played = enumerate(
            play(self.env_batch, random_player(actions, is_masked), self._seed, self._cap, InfoKeys(), note)
        )
        used: list[list[list[Any]]] = []  # a round of many environments can play far more than is wanted
        for wanted in (self.most_steps // 4, self.most_steps):
            while sum(map(len, used)) < wanted:
                used.append(episodes[next(played)[0]])
            self.env_batch.abandon()
            yield _joined(used)

    def _tell(self, happening: Move | Consequence) -> None:
        self._played += isinstance(happening, Move)
        if perf_counter() > self._told_at + _QUIET_SECONDS:
            self._told_at = perf_counter()
            print(f"Trying random actions to choose the defaults: {self._played:,} steps so far.", file=sys.stderr)


def _as_floats(values: Array, counts: tuple[int, ...], starts: tuple[int, ...]) -> Array:
    if not counts:
        return values.astype(float).ravel()
    one_hot = np.zeros(sum(counts))
    one_hot[np.cumsum(counts) - counts + values.ravel() - starts] = 1
    return one_hot


def _joined(episodes: list[list[list[Any]]]) -> Transitions:
    observation, action, reward, is_terminal = map(np.array, zip(*itertools.chain(*episodes), strict=True))
    is_first = np.concatenate([np.arange(len(steps)) == 0 for steps in episodes])
    is_last = np.roll(is_first, -1)
    next_observation = np.where(is_last[:, None], observation, np.roll(observation, -1, 0))
    return Transitions(observation, action, reward, next_observation, is_first, is_terminal)
