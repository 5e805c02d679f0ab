"""Chooses who brings a run's experience, and who validates it: this process, others, or Ray's."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

from relive.actors.base import Actor
from relive.actors.env_actor import EnvActor
from relive.actors.offline import OfflineActor
from relive.actors.remote import ray_cluster
from relive.actors.remote.code_bundle import CodeBundle
from relive.actors.remote.connection import WorkerConnection, pickled_start
from relive.actors.remote.pool import ActorPool, PoolConfig
from relive.actors.remote.processes import ChildProcess
from relive.actors.remote.worker import Worker, WorkerConfig
from relive.actors.self_play import SelfPlayActor
from relive.actors.stream_policy import BATCH, StreamPolicy
from relive.agents.settings.base import AgentSettings
from relive.builder.environments import Environments, training_source, validation_source
from relive.core.errors import ReliveError
from relive.core.schedules import Counters
from relive.core.seeds import derive_seed
from relive.core.types import Arrays, Steps
from relive.envs.multi_agent import PettingZooAdapter
from relive.envs.vector import time_limit
from relive.exploration.base import GREEDY, Explorer
from relive.policy.acting import ActingStep
from relive.policy.replicas import ChunkedInference
from relive.training.compiled_agent import CompiledAgent
from relive.training.replica_factory import copier
from relive.training.settings import RunSettings
from relive.training.validation.remote import RemoteRollouts, ValidationWorker
from relive.training.validation.rollouts import LocalRollouts, Rollouts
from relive.training.validation.selection import Selector
from relive.training.validation.validator import Validator

MOST_VALIDATION_PROCESSES = 10  # which is as many long episodes as are ever played at once


class ActorFactory:
    """`run` and `agent` are resolved. What it starts ends when `closing` does."""

    def __init__(
        self,
        environments: Environments,
        run: RunSettings,
        agent: AgentSettings,
        compiled: CompiledAgent,
        notices: list[str],
    ) -> None:
        self._environments, self._run, self._agent, self._compiled = environments, run, agent, compiled
        self._notices, self._closing = notices, environments.closing
        self._envs, game = run.envs or 1, environments.training.envs[0]
        self._players = game.players if isinstance(game, PettingZooAdapter) else 0
        self.streams = max(1, run.actors) * self._envs * max(1, self._players)

    def actor(self) -> Actor:
        run, compiled, env_batch = self._run, self._compiled, self._environments.training
        if self._environments.is_offline:
            return OfflineActor(compiled.spaces)
        if self._players and self._agent.is_on_policy:
            raise ReliveError("This agent cannot learn by self-play. Leave the agent out, or name one with a replay.")
        if run.actors:
            return self._pool()
        if self._players:
            if run.actor_devices:
                raise ReliveError("actor_devices cannot apply to a game without actors, as one player acts at a time.")
            return SelfPlayActor(
                env_batch, stream_policy_for(compiled, self._agent, run.seed), run.seed, run.info_keys()
            )
        seen, explorer = compiled.examples(env_batch.count), self._explorer(0, run.seed)
        if run.actor_devices or env_batch.count > run.acting_chunk_rows:
            inference, refresh = self._chunked_inference(seen)
            forward: Callable[[], Arrays] = inference.act
        else:
            forward, refresh = compiled.acting(compiled.agent.explore, seen), None
        return EnvActor(
            env_batch,
            ActingStep(compiled.spaces.obs_spec, seen, forward),
            explorer,
            seed=run.seed,
            keys=run.info_keys(),
            extras=compiled.agent.extras,
            keeps_info=self._agent.keeps_info,
            before_acting=refresh,
        )

    def _explorer(self, number: int, seed: int) -> Explorer:
        """Several actors each get one of the schedules of ε. Otherwise each environment does."""
        run, streams = self._run, 1 if self._players else self._envs
        explorer = self._compiled.agent.explorer(streams, derive_seed(seed, "exploration"))
        if schedules := self._agent.own_epsilons(run.actors if run.actors > 1 else streams, run.seed):
            explorer.assign([schedules[number]] * streams if run.actors > 1 else schedules)
        return explorer

    def _chunked_inference(self, seen: Arrays) -> tuple[ChunkedInference, Callable[[Counters], None]]:
        run, devices = self._run, self._run.actor_devices or (str(self._compiled.engine.device),)
        rows = min(run.acting_chunk_rows, math.ceil(self._envs / len(devices)))
        copies = copier(self._compiled, self._agent, run.executor, devices, rows)
        self._notices.append(copies.notice)
        inference = ChunkedInference([make() for make in copies.makers], seen, derive_seed(run.seed, "acting"))
        self._closing.callback(inference.close)
        loaded = functools.lru_cache(1)(lambda updates: inference.load(copies.weights()))

        def refresh(counters: Counters) -> None:
            inference.counters = counters
            loaded(counters.updates)

        return inference, refresh

    def _pool(self) -> ActorPool:
        run, compiled, envs = self._run, self._compiled, self._envs
        devices, rows = run.actor_devices or ("cpu",), 1 if self._players else min(envs, run.acting_chunk_rows)
        if run.ray_address:  # whose actors see only the GPU that each has claimed
            devices = tuple(name.partition(":")[0] for name in devices)
        copies, source = copier(compiled, self._agent, run.executor, devices, rows), training_source(run).portable()
        self._notices.append(copies.notice)
        seeds = [derive_seed(run.seed, "actor", number) for number in range(run.actors)]
        explorers = [self._explorer(number, seed) for number, seed in enumerate(seeds)]

        @functools.cache
        def start_message(number: int) -> bytes:
            theirs = copy.copy(explorers[number])
            theirs.follows = float  # until a request brings the number. The learner's own would bring its networks
            make_copy, keeps_info = copies.makers[number % len(devices)], self._agent.keeps_info
            worker_config = WorkerConfig(
                source,
                envs,
                compiled.spaces.obs_spec,
                theirs,
                make_copy,
                seeds[number],
                run.info_keys(),
                compiled.agent.extras,
                keeps_info,
            )
            return self._packed(functools.partial(Worker, worker_config))

        def start(number: int) -> WorkerConnection:
            gpus = 0 if devices[number % len(devices)] == "cpu" else 1 / math.ceil(run.actors / len(devices))
            return self._link(start_message(number), run.actor_timeout_seconds, gpus)

        request_steps, streams = run.request_steps(envs), envs * max(1, self._players)
        terms = PoolConfig(envs, streams, request_steps, run.weights_every_steps or 1, run.actor_restarts)
        nothing = Steps.empty(
            0, compiled.spaces.obs_spec.stored, compiled.spaces.actions.stored_field, extras=compiled.agent.extras
        )
        pool = ActorPool(start, explorers, copies.weights, terms, nothing)
        self._connect()
        self._closing.callback(pool.close)
        pool.launch()
        return pool

    def validator(self, actor: Actor) -> Validator | None:
        run, compiled, env_batch = self._run, self._compiled, self._environments.validation
        if env_batch is None:
            return None
        rollouts: Rollouts = LocalRollouts(env_batch, compiled, run.validation_epsilon, run.info_keys())
        if run.validation_process and not compiled.graph:
            raise ReliveError(f"validation_process cannot apply. {compiled.notice}")
        if run.validation_process or (run.actors > 1 and compiled.graph and not validation_source(run).is_instance):
            rollouts = self._remote_rollouts(env_batch.count, None if run.validation_process else rollouts)
        is_training_task = run.validation_env is None and not run.validation_env_kwargs
        selector = Selector(run, rollouts, time_limit(env_batch), is_training_task)
        return Validator(run, compiled, selector, rollouts, self._when_free(actor))

    def _when_free(self, actor: Actor) -> Callable[[], bool] | None:
        """Several training environments are never all between episodes, but they show that copies are independent."""
        training = self._environments.training
        if self._run.validation_process or not isinstance(actor, EnvActor | SelfPlayActor):
            return lambda: True
        if training.count == 1 and training.seeds_each_episode:
            return actor.is_between_episodes
        return None if self._environments.is_shared else lambda: True

    def _remote_rollouts(self, envs: int, fallback: Rollouts | None) -> RemoteRollouts:
        run, file = self._run, self._compiled.policy_file(self._compiled.weights(), GREEDY, 0)
        parts = (validation_source(run).portable(), file, run.validation_epsilon, run.info_keys())
        processes = min(max(1, run.actors), MOST_VALIDATION_PROCESSES)
        message = self._packed(functools.partial(ValidationWorker, *parts))
        cpus = int(run.validation_process)  # otherwise they work only while the actors wait

        def connect(number: int) -> WorkerConnection:
            return self._link(message, math.inf, cpus=cpus)

        self._connect()
        rollouts = RemoteRollouts(connect, processes, envs, run.actor_restarts, fallback)
        self._closing.callback(rollouts.close)
        return rollouts

    def _connect(self) -> None:
        if self._run.ray_address:
            self._closing.enter_context(ray_cluster.connected(self._run.ray_address))

    def _packed(self, make_worker: Callable[[], Any]) -> bytes:
        message = pickled_start(make_worker)
        return pickled_start(CodeBundle.around(message)) if self._run.ray_address else message

    def _link(self, message: bytes, timeout_seconds: float, gpus: float = 0, cpus: int = 1) -> WorkerConnection:
        transport = ray_cluster.RayActor(cpus, gpus) if self._run.ray_address else ChildProcess()
        return WorkerConnection(transport, message, timeout_seconds)


def stream_policy_for(compiled: CompiledAgent, agent: AgentSettings, seed: int) -> StreamPolicy:
    def compile(explores: bool, rows: int) -> tuple[Arrays, Callable[[], Arrays]]:
        seen = compiled.examples(rows)
        return seen, compiled.acting(compiled.agent.explore if explores else compiled.agent.act, seen)

    explorer = compiled.agent.explorer(BATCH, derive_seed(seed, "exploration"))
    if schedules := agent.own_epsilons(1, seed):
        explorer.assign(schedules * BATCH)
    return StreamPolicy(
        compiled.spaces, explorer, compile, derive_seed(seed, "requested exploration"), compiled.agent.extras
    )
