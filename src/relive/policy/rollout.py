"""Plays whole episodes without learning, for validation, evaluation and watching."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.seeds import derive_seed
from relive.core.types import Array, Episode
from relive.envs.actions.masks import Masks
from relive.envs.actions.spec import ActionSpec
from relive.envs.episode_stats import EpisodeStats, InfoKeys
from relive.envs.global_generators import PrivateGenerators
from relive.envs.multi_agent import PLAYER_KEY, PettingZooAdapter
from relive.envs.vector import EnvBatch

# From an observation and any legal actions to an action, as the environment gives and takes them.
Rule = Callable[[Any, Array | None], Any]

DEFAULT_CAP_STEPS = 10_000  # for an environment that declares no time limit


@dataclass(frozen=True)
class Player:
    """Anything that can play episodes: a policy, a baseline or random play."""

    rule: Callable[[int], Rule]  # for one episode, from its seed
    is_masked: bool = False

    def for_episode(self, env_batch: EnvBatch, seed: int) -> Callable[[Any, Array | None, Any], Any]:
        """Returns a rule that is also given each step's info. In a game, each player has its own state."""
        if not isinstance(env_batch.envs[0], PettingZooAdapter):
            rule = self.rule(seed)
            return lambda observation, legal, info: rule(observation, legal)
        rules = functools.cache(lambda number: self.rule(derive_seed(seed, "player", number)))
        return lambda observation, legal, info: rules(info[PLAYER_KEY])(observation, legal)

    def masks(self, env_batch: EnvBatch) -> Masks | None:
        return Masks(env_batch).keep_idle_envs_legal() if self.is_masked else None


@dataclass(frozen=True, slots=True)
class Move:
    """One step of a played episode. Its arrays may be the environment's own: copy what you keep."""

    episode: int
    step: int
    observation: Any  # what the action was chosen on
    action: Any


@dataclass(frozen=True, slots=True)
class Consequence:
    """What one step of a rollout led to."""

    episode: int
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


def play(
    env_batch: EnvBatch,
    player: Player,
    seed: int,
    cap: int,
    keys: InfoKeys,
    watch: Callable[[Move | Consequence], None] | None = None,
    start: int = 0,
) -> Iterator[Episode]:
    """Episodes without end; take as many as you need. The same `seed` gives the same ones, from number `start`.

    Each environment plays one episode a round, so short episodes are not over-counted.
    """
    masks = player.masks(env_batch)
    generators = PrivateGenerators()

    def play_round(first: int) -> list[Episode]:
        env_batch.abandon()
        seeds = [derive_seed(seed, first + env_index) for env_index in range(env_batch.count)]
        observations = {env_index: env_batch.begin(env_index, seeds[env_index]) for env_index in range(env_batch.count)}
        rules = [player.for_episode(env_batch, one) for one in seeds]
        tallies = [EpisodeStats() for _ in seeds]
        infos = [env_batch.start_info(env_index) for env_index in range(env_batch.count)]
        for step in range(cap):
            try:
                actions = {
                    env_index: rules[env_index](
                        seen, masks.read(env_index, seen, infos[env_index]) if masks else None, infos[env_index]
                    )
                    for env_index, seen in observations.items()
                }
                if watch:
                    for env_index, action in actions.items():
                        watch(Move(first + env_index, step, observations[env_index], action))
                env_batch.send(actions)
                for env_index in actions:
                    observations[env_index], reward, terminated, truncated, info = env_batch.receive(env_index)
                    reward = tallies[env_index].add(reward, info, keys)
                    infos[env_index] = info
                    if watch:
                        watch(Consequence(first + env_index, reward, bool(terminated), bool(truncated), info))
                    if terminated or truncated:
                        del observations[env_index]
            except ReliveError as error:
                raise ReliveError(f"At step {step + 1:,} of a played episode: {error}") from None
            if not observations:
                break
            for env_index in range(env_batch.count):
                if env_index not in observations:
                    env_batch.begin(
                        env_index, seeds[env_index]
                    )  # a vector environment steps only if all its environments are running
        return [
            stats.episode(env_index, keys, capped=env_index in observations) for env_index, stats in enumerate(tallies)
        ]

    for first in itertools.count(start, env_batch.count):
        with generators:
            episodes = play_round(first)
        yield from episodes


def random_player(actions: ActionSpec, is_masked: bool) -> Player:
    """Returns a player of uniformly random legal actions."""

    def rule(seed: int) -> Rule:
        rng = np.random.default_rng(derive_seed(seed, "epsilon"))

        def choose(observation: Any, legal: Array | None) -> Any:
            rng.random()  # as a policy does that asks whether to explore, so that it is the same at epsilon 1
            return actions.decode(actions.sample(legal, rng))

        return choose

    return Player(rule, is_masked)
