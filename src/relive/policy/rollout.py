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
from relive.envs.actions.continuous import Controls
from relive.envs.actions.masks import Masks
from relive.envs.episode_stats import InfoKeys, Tally
from relive.envs.global_generators import PrivateGenerators
from relive.envs.multi_agent import MOVER, Game
from relive.envs.spaces import Actions
from relive.envs.vector import Lanes

# From an observation and any legal actions to an action, as the environment gives and takes them.
Rule = Callable[[Any, Array | None], Any]

DEFAULT_CAP_STEPS = 10_000  # for an environment that declares no time limit


@dataclass(frozen=True)
class Player:
    rule: Callable[[int], Rule]  # for one episode, from its seed
    is_masked: bool = False

    def for_episode(self, lanes: Lanes, seed: int) -> Callable[[Any, Array | None, Any], Any]:
        """A rule that is also given the step's info. In a game, each of the players has a past of its own."""
        if not isinstance(lanes.envs[0], Game):
            rule = self.rule(seed)
            return lambda observation, legal, info: rule(observation, legal)
        rules = functools.cache(lambda number: self.rule(derive_seed(seed, "player", number)))
        return lambda observation, legal, info: rules(info[MOVER])(observation, legal)

    def masks(self, lanes: Lanes) -> Masks | None:
        return Masks(lanes).keep_idle_lanes_legal() if self.is_masked else None


@dataclass(frozen=True, slots=True)
class Move:
    """One step of a played episode. Its arrays may be the environment's own: copy what you keep."""

    episode: int
    step: int
    observation: Any  # what the action was chosen on
    action: Any


@dataclass(frozen=True, slots=True)
class Consequence:
    episode: int
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]


def play(
    lanes: Lanes,
    player: Player,
    seed: int,
    cap: int,
    keys: InfoKeys,
    watch: Callable[[Move | Consequence], None] | None = None,
    start: int = 0,
) -> Iterator[Episode]:
    """Episodes without end; take as many as you need. The same `seed` gives the same ones, from number `start`.

    Each lane plays one episode a round, so short episodes are not over-counted.
    """
    masks, generators = player.masks(lanes), PrivateGenerators()

    def play_round(first: int) -> list[Episode]:
        lanes.abandon()
        seeds = [derive_seed(seed, first + lane) for lane in range(lanes.count)]
        observations = {lane: lanes.begin(lane, seeds[lane]) for lane in range(lanes.count)}
        rules, tallies = [player.for_episode(lanes, one) for one in seeds], [Tally() for _ in seeds]
        infos = [lanes.start_info(lane) for lane in range(lanes.count)]
        for step in range(cap):
            try:
                actions = {
                    lane: rules[lane](seen, masks.read(lane, seen, infos[lane]) if masks else None, infos[lane])
                    for lane, seen in observations.items()
                }
                if watch:
                    for lane, action in actions.items():
                        watch(Move(first + lane, step, observations[lane], action))
                lanes.send(actions)
                for lane in actions:
                    observations[lane], reward, terminated, truncated, info = lanes.receive(lane)
                    reward, infos[lane] = tallies[lane].add(reward, info, keys), info
                    if watch:
                        watch(Consequence(first + lane, reward, bool(terminated), bool(truncated), info))
                    if terminated or truncated:
                        del observations[lane]
            except ReliveError as error:
                raise ReliveError(f"At step {step + 1:,} of a played episode: {error}") from None
            if not observations:
                break
            for lane in range(lanes.count):
                if lane not in observations:
                    lanes.begin(lane, seeds[lane])  # a vector environment steps only if all its lanes are running
        return [tally.episode(lane, keys, capped=lane in observations) for lane, tally in enumerate(tallies)]

    for first in itertools.count(start, lanes.count):
        with generators:
            episodes = play_round(first)
        yield from episodes


def random_player(actions: Actions | Controls, is_masked: bool) -> Player:
    def rule(seed: int) -> Rule:
        rng = np.random.default_rng(derive_seed(seed, "epsilon"))

        def choose(observation: Any, legal: Array | None) -> Any:
            rng.random()  # as a policy does that asks whether to explore, so that it is the same at epsilon 1
            return actions.decode(actions.draw(legal, rng))

        return choose

    return Player(rule, is_masked)
