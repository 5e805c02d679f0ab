"""An actor in its own process: environments and a replica of the policy. A traced policy needs no torch there."""

import dataclasses
from collections.abc import Callable, Generator
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from relive.actors.base import Actor, failures_unwrapped
from relive.actors.env_actor import EnvActor
from relive.actors.remote.connection import RemoteWorker
from relive.actors.self_play import SelfPlayActor
from relive.actors.stream_policy import StreamPolicy
from relive.core.observation_spec import ObservationSpec
from relive.core.schedules import Counters
from relive.core.seeds import derive_seed
from relive.core.types import FIRST, Arrays, Episode, Field, State, Steps
from relive.envs.actions.spec import ActionSpec
from relive.envs.episode_stats import InfoKeys
from relive.envs.factory import EnvSource
from relive.envs.global_generators import PrivateGenerators
from relive.envs.multi_agent import PettingZooAdapter
from relive.envs.spaces import Spaces, action_space_of
from relive.envs.vector import open_env_batch
from relive.exploration.base import Explorer
from relive.policy.acting import ActingStep
from relive.policy.replicas import ChunkedInference, PolicyReplica

_HEARTBEAT_SECONDS = 0.2


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    """What an actor's process is given at its start."""

    source: EnvSource
    envs: int
    obs_spec: ObservationSpec
    actions: ActionSpec  # whose range may be narrower than the environment's
    explorer: Explorer
    make_replica: Callable[[], PolicyReplica]
    seed: int
    info_keys: InfoKeys
    extras: tuple[Field, ...]
    keeps_info: bool


@dataclass(frozen=True, kw_only=True)
class RolloutRequest:
    """The learner's request to one actor for `steps` environment steps."""

    steps: int
    counters: Counters  # as they will be when the learner takes the first of these steps
    exploration_parameter: float  # the learned number that the explorer uses, such as a temperature
    weights: Arrays | None = None  # None if the actor already has them
    state: State | None = None  # to resume from, in a worker's first request
    replay_actions: bool = False  # whether to restore open episodes by repeating their actions


@dataclass(kw_only=True)
class RolloutResult:
    """An actor's reply to a `RolloutRequest`."""

    steps: Steps
    row_ends: list[int]  # for each environment step, the number of rows of `steps` up to and including it
    episodes: dict[int, Episode]  # by the index of the step that ended each
    state: State  # the actor's, after the last step
    info_seen: set[str]
    restore_failure: str  # why open episodes could not be restored; empty if they were


class ActorWorker(RemoteWorker):
    """An actor in a process of its own, which answers each `RolloutRequest` with a `RolloutResult`."""

    def __init__(self, config: WorkerConfig) -> None:
        config.source.arrive()
        self._generators = PrivateGenerators(config.seed)
        self._env_batch = open_env_batch(config.source, config.envs)
        self._env_batch.spaces = Spaces(self._env_batch.spaces.observation_space, action_space_of(config.actions))
        self._explorer = config.explorer
        replica = config.make_replica()
        self.notice = replica.notice
        is_multi_agent = isinstance(self._env_batch.envs[0], PettingZooAdapter)
        batch_size = 1 if is_multi_agent else self._env_batch.count
        inputs = {field.name: field.zeros(batch_size) for field in config.obs_spec.seen}
        self._inference = ChunkedInference([replica], inputs, derive_seed(config.seed, "acting"))
        self._actor: Actor
        if is_multi_agent:
            spaces = self._env_batch.spaces.seen_through(config.obs_spec)
            policy = StreamPolicy(
                spaces, config.explorer, lambda *_: (inputs, self._inference.act), config.seed, config.extras
            )
            self._actor = SelfPlayActor(self._env_batch, policy, config.seed, config.info_keys)
        else:
            self._actor = EnvActor(
                self._env_batch,
                ActingStep(config.obs_spec, inputs, self._inference.act),
                config.explorer,
                seed=config.seed,
                keys=config.info_keys,
                extras=config.extras,
                keeps_info=config.keeps_info,
            )

    def work(self, request: RolloutRequest) -> Generator[None, None, RolloutResult]:
        """Collects the requested steps, with a heartbeat now and then."""
        counters = dataclasses.replace(request.counters)
        if request.weights is not None:
            self._inference.load(request.weights)
        self._inference.counters = counters
        self._explorer.learned_parameter = lambda: request.exploration_parameter
        restore_failure = self._restore(request)

        parts: list[Steps] = []
        row_ends: list[int] = []
        episodes: dict[int, Episode] = {}
        rows = 0
        heartbeat_due = perf_counter() + _HEARTBEAT_SECONDS
        while len(row_ends) < request.steps:
            steps_before = counters.steps
            with failures_unwrapped(), self._generators:
                steps, episode = self._actor.collect(request.steps - len(row_ends), counters)
            parts.append(steps.copy())
            # A multi-agent step may add any number of rows. Any other adds one, after the rows that begin episodes.
            transition_ends = rows + 1 + np.flatnonzero(steps.flags & FIRST == 0)
            row_ends += transition_ends[: counters.steps - steps_before - 1].tolist()
            rows += len(steps.flags)
            row_ends.append(rows)
            if episode:
                episodes[len(row_ends) - 1] = episode
            if perf_counter() > heartbeat_due:
                yield
                heartbeat_due = perf_counter() + _HEARTBEAT_SECONDS
        return RolloutResult(
            steps=Steps.concatenated(parts),
            row_ends=row_ends,
            episodes=episodes,
            state=self._actor.state_dict(),
            info_seen=self._actor.info_seen,
            restore_failure=restore_failure,
        )

    def _restore(self, request: RolloutRequest) -> str:
        """Loads the request's state, if any. Returns why open episodes were not restored, if they should have been."""
        if not request.state:
            return ""
        with self._generators:
            failure = self._actor.load_state_dict(request.state, request.replay_actions)
        return failure if request.replay_actions else ""

    def close(self) -> None:
        """Closes the environments."""
        self._env_batch.close()
