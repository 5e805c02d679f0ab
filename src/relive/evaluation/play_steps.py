"""Plays episodes one step at a time, so that each step can be rendered."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from relive.core.errors import ReliveError
from relive.core.seeds import derive_seed
from relive.envs.episode_stats import EpisodeStats, InfoKeys
from relive.envs.single import SingleEnv
from relive.envs.vector import EnvBatch
from relive.policy.rollout import Player


@dataclass(frozen=True, slots=True)
class PlayState:
    """Where an episode stands. The environment stays in that state until the next one is asked for."""

    episode: int  # from 1
    step: int  # 0 before the first action
    total_reward: float
    is_last: bool = False
    capped: bool = False

    @property
    def caption(self) -> str:
        """The episode, the step and the return so far, for a window's title."""
        return f"episode {self.episode}, step {self.step}, return {self.total_reward:.6g}"


def play_steps(
    env_batch: EnvBatch, player: Player, seed: int, *, cap: int, episodes: int | None, first: int = 1
) -> Iterator[PlayState]:
    """Yields each episode's start, and then each of its steps. With `episodes` None, it never ends."""
    env = SingleEnv(env_batch)
    keys = InfoKeys()
    masks = player.masks(env_batch)
    for episode in itertools.islice(itertools.count(first), episodes):
        observation = env.reset(derive_seed(seed, episode - 1))
        stats = EpisodeStats()
        rule = player.for_episode(env_batch, derive_seed(seed, episode - 1))
        info = env_batch.start_info(0)
        yield PlayState(episode, 0, 0.0)
        for step in range(1, cap + 1):
            try:
                action = rule(observation, masks.read(0, observation, info) if masks else None, info)
                observation, reward, terminated, truncated, info = env.step(action)
                stats.add(reward, info, keys)
            except ReliveError as error:
                raise ReliveError(f"At step {step:,} of a played episode: {error}") from None
            is_over = bool(terminated or truncated)
            yield PlayState(
                episode, step, stats.total_reward, is_last=is_over or step == cap, capped=step == cap and not is_over
            )
            if is_over:
                break
