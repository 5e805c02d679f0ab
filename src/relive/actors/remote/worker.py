"""What runs in an actor's process: its environments and a copy of the policy. It needs no torch for a traced one."""

import dataclasses
from collections.abc import Callable, Generator
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from relive.actors.base import Actor, failures_unwrapped
from relive.actors.env_actor import EnvActor
from relive.actors.self_play import SelfPlayActor
from relive.actors.stream_policy import StreamPolicy
from relive.core.observation_spec import ObservationSpec
from relive.core.schedules import Counters
from relive.core.seeds import derive_seed
from relive.core.types import FIRST, Arrays, Episode, Field, State, Steps
from relive.envs.episode_stats import InfoKeys
from relive.envs.factory import EnvSource
from relive.envs.global_generators import PrivateGenerators
from relive.envs.multi_agent import PettingZooAdapter
from relive.envs.vector import open_env_batch
from relive.exploration.base import Explorer
from relive.policy.acting import ActingStep
from relive.policy.replicas import ChunkedInference, PolicyReplica

_SIGN_OF_LIFE_SECONDS = 0.2


@dataclass(frozen=True)
class WorkerConfig:
    """All that an actor is told at its start."""

    source: EnvSource
    envs: int
    obs_spec: ObservationSpec
    explorer: Explorer
    make_copy: Callable[[], PolicyReplica]
    seed: int
    keys: InfoKeys
    extras: tuple[Field, ...]
    keeps_info: bool


@dataclass(frozen=True)
class RolloutRequest:
    steps: int
    counters: Counters  # as it will be when the first of them is learned from
    weights: Arrays | None  # None if it has the latest
    follows: float  # the learner's number that exploration goes by
    state: State | None = None  # to go on from, in a worker's first request
    replay_actions: bool = False


@dataclass
class RolloutResult:
    steps: Steps
    ends: list[int]  # how many rows had come after each step
    episodes: dict[int, Episode]  # by the steps that ended them
    state: State
    info_seen: set[str]
    failure: str  # why open episodes could not be brought back


class Worker:
    """An actor in a process of its own, which answers each `RolloutRequest` with a `RolloutResult`."""

    def __init__(self, config: WorkerConfig) -> None:
        config.source.arrive()
        self._generators = PrivateGenerators(config.seed)
        self._env_batch = env_batch = open_env_batch(config.source, config.envs)
        self._explorer = config.explorer
        replica = config.make_copy()
        self.notice = replica.notice
        is_game = isinstance(env_batch.envs[0], PettingZooAdapter)
        inputs = {field.name: field.zeros(1 if is_game else env_batch.count) for field in config.obs_spec.seen}
        self._inference = inference = ChunkedInference([replica], inputs, derive_seed(config.seed, "acting"))
        self._actor: Actor
        if is_game:
            spaces = env_batch.spaces.seen_through(config.obs_spec)
            policy = StreamPolicy(
                spaces, config.explorer, lambda *_: (inputs, inference.act), config.seed, config.extras
            )
            self._actor = SelfPlayActor(env_batch, policy, config.seed, config.keys)
        else:
            self._actor = EnvActor(
                env_batch,
                ActingStep(config.obs_spec, inputs, inference.act),
                config.explorer,
                seed=config.seed,
                keys=config.keys,
                extras=config.extras,
                keeps_info=config.keeps_info,
            )

    def work(self, request: RolloutRequest) -> Generator[None, None, RolloutResult]:
        actor, counters, failure = self._actor, dataclasses.replace(request.counters), ""
        if request.weights is not None:
            self._inference.load(request.weights)
        self._explorer.follows, self._inference.counters = lambda: request.follows, counters
        if request.state:
            with self._generators:
                failure = actor.load_state_dict(request.state, request.replay_actions)
            failure *= request.replay_actions  # else it was asked for
        parts, ends, episodes, rows = list[Steps](), list[int](), dict[int, Episode](), 0
        sign_due = perf_counter() + _SIGN_OF_LIFE_SECONDS
        while len(ends) < request.steps:
            before = counters.steps
            with failures_unwrapped(), self._generators:
                steps, episode = actor.collect(request.steps - len(ends), counters)
            parts.append(steps.copy())
            # A game's step may bring any number of rows. Any other step brings one, after the episodes' first.
            ends += (rows + 1 + np.flatnonzero(steps.flags & FIRST == 0))[: counters.steps - before - 1].tolist()
            ends.append(rows := rows + len(steps.flags))
            if episode:
                episodes[len(ends) - 1] = episode
            if perf_counter() > sign_due:
                yield
                sign_due = perf_counter() + _SIGN_OF_LIFE_SECONDS
        return RolloutResult(Steps.concatenated(parts), ends, episodes, actor.state_dict(), actor.info_seen, failure)

    def close(self) -> None:
        self._env_batch.close()
