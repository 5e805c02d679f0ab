"""What runs in an actor's process: its environments and a copy of the policy. It needs no torch for a traced one."""

import dataclasses
from collections.abc import Callable, Generator
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from relive.actors.base import Actor, failures_unwrapped
from relive.actors.env_actor import LocalActor
from relive.actors.self_play import PlayersActor
from relive.actors.stream_policy import Crowd
from relive.core.observation_spec import View
from relive.core.schedules import Clock
from relive.core.seeds import derive_seed
from relive.core.types import FIRST, Arrays, Episode, State, Steps
from relive.envs.episode_stats import InfoKeys
from relive.envs.factory import EnvSource
from relive.envs.global_generators import PrivateGenerators
from relive.envs.multi_agent import Game
from relive.envs.vector import open_lanes
from relive.exploration.base import Explorer
from relive.policy.replicas import Copy, Spread

_SIGN_OF_LIFE_SECONDS = 0.2


@dataclass(frozen=True)
class Brief:
    """All that an actor is told at its start."""

    source: EnvSource
    envs: int
    view: View
    explorer: Explorer
    make_copy: Callable[[], Copy]
    seed: int
    keys: InfoKeys
    keeps_info: bool


@dataclass(frozen=True)
class Request:
    steps: int
    clock: Clock  # as it will be when the first of them is learned from
    weights: Arrays | None  # None if it has the latest
    follows: float  # the learner's number that exploration goes by
    state: State | None = None  # to go on from, in a worker's first request
    replay_actions: bool = False


@dataclass
class Delivery:
    steps: Steps
    ends: list[int]  # how many rows had come after each step
    episodes: dict[int, Episode]  # by the steps that ended them
    state: State
    info_seen: set[str]
    failure: str  # why open episodes could not be brought back


class Worker:
    def __init__(self, brief: Brief) -> None:
        brief.source.arrive()
        self._generators = PrivateGenerators(brief.seed)
        with self._generators:
            self._lanes = lanes = open_lanes(brief.source, brief.envs)
        self._explorer, view, copy = brief.explorer, brief.view, brief.make_copy()
        self.notice, is_game = copy.notice, isinstance(lanes.envs[0], Game)
        seen = {field.name: field.zeros(1 if is_game else lanes.count) for field in view.seen}
        self._spread = spread = Spread([copy], seen, derive_seed(brief.seed, "acting"))
        self._actor: Actor
        if is_game:
            crowd = Crowd(lanes.spaces.seen_through(view), brief.explorer, lambda *_: (seen, spread.act), brief.seed)
            self._actor = PlayersActor(lanes, crowd, brief.seed, brief.keys)
        else:
            parts = (brief.explorer, seen, spread.act, brief.seed, brief.keys, brief.keeps_info)
            self._actor = LocalActor(lanes, view, *parts)

    def work(self, request: Request) -> Generator[None, None, Delivery]:
        actor, clock, failure = self._actor, dataclasses.replace(request.clock), ""
        if request.weights is not None:
            self._spread.load(request.weights)
        self._explorer.follows, self._spread.clock = lambda: request.follows, clock
        if request.state:
            with self._generators:
                failure = actor.restore(request.state, request.replay_actions)
            failure *= request.replay_actions  # else it was asked for
        parts, ends, episodes, rows = list[Steps](), list[int](), dict[int, Episode](), 0
        sign_due = perf_counter() + _SIGN_OF_LIFE_SECONDS
        while len(ends) < request.steps:
            before = clock.steps
            with failures_unwrapped(), self._generators:
                steps, episode = actor.collect(request.steps - len(ends), clock)
            parts.append(steps.copy())
            # A game's step may bring any number of rows. Any other step brings one, after the episodes' first.
            ends += (rows + 1 + np.flatnonzero(steps.flags & FIRST == 0))[: clock.steps - before - 1].tolist()
            ends.append(rows := rows + len(steps.flags))
            if episode:
                episodes[len(ends) - 1] = episode
            if perf_counter() > sign_due:
                yield
                sign_due = perf_counter() + _SIGN_OF_LIFE_SECONDS
        return Delivery(Steps.concatenated(parts), ends, episodes, actor.state(), actor.info_seen, failure)

    def close(self) -> None:
        self._lanes.close()
