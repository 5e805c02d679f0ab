"""Plays episodes a step at a time, so that each step can be looked at."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from relive.core.errors import ReliveError
from relive.core.seeds import derive_seed
from relive.envs.episode_stats import InfoKeys, Tally
from relive.envs.single import Solo
from relive.envs.vector import Lanes
from relive.policy.rollout import Player


@dataclass(frozen=True, slots=True)
class Scene:
    """Where an episode stands. The environment is in that state until the next scene is asked for."""

    episode: int  # from 1
    step: int  # 0 before the first action
    total_reward: float
    is_last: bool = False
    capped: bool = False

    @property
    def caption(self) -> str:
        return f"episode {self.episode}, step {self.step}, return {self.total_reward:.6g}"


def scenes(lanes: Lanes, player: Player, seed: int, cap: int, episodes: int | None) -> Iterator[Scene]:
    """Each episode's start, and then each of its steps. With `episodes` None, there is no end."""
    env, keys = Solo(lanes), InfoKeys()
    masks = player.masks(lanes)
    for episode in itertools.islice(itertools.count(1), episodes):
        observation, tally = env.reset(derive_seed(seed, episode - 1)), Tally()
        rule, info = player.for_episode(lanes, derive_seed(seed, episode - 1)), lanes.start_info(0)
        yield Scene(episode, 0, 0.0)
        for step in range(1, cap + 1):
            try:
                action = rule(observation, masks.read(0, observation, info) if masks else None, info)
                observation, reward, terminated, truncated, info = env.step(action)
                tally.add(reward, info, keys)
            except ReliveError as error:
                raise ReliveError(f"At step {step:,} of a played episode: {error}") from None
            is_over = bool(terminated or truncated)
            yield Scene(episode, step, tally.total_reward, is_over or step == cap, step == cap and not is_over)
            if is_over:
                break
