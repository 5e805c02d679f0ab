"""Builds a run's actor and validator, in this process, in child processes or on Ray."""

import copy
import functools
import math
from collections.abc import Callable

from relive.actors.base import Actor
from relive.actors.env_actor import EnvActor
from relive.actors.offline import OfflineActor
from relive.actors.remote.connection import WorkerConnection
from relive.actors.remote.launcher import Launcher
from relive.actors.remote.pool import ActorPool, PoolConfig
from relive.actors.remote.worker import ActorWorker, WorkerConfig
from relive.actors.self_play import SelfPlayActor
from relive.actors.stream_policy import BATCH, StreamPolicy
from relive.agents.settings.base import AgentSettings
from relive.builder.baselines import baseline_players
from relive.builder.environments import Environments, training_source, validation_source
from relive.core.errors import ReliveError
from relive.core.schedules import Counters
from relive.core.seeds import derive_seed
from relive.core.types import Arrays, Steps
from relive.envs.multi_agent import PettingZooAdapter
from relive.envs.vector import EnvBatch, time_limit
from relive.exploration.base import GREEDY, Explorer
from relive.policy.acting import ActingStep
from relive.policy.replicas import ChunkedInference
from relive.policy.rollout import Player
from relive.training.compiled_agent import CompiledAgent
from relive.training.replica_factory import replica_factory
from relive.training.settings import RunSettings
from relive.training.validation.remote import RemoteRollouts, ValidationWorker
from relive.training.validation.rollouts import LocalRollouts, Rollouts
from relive.training.validation.selection import Selector
from relive.training.validation.validator import Validator

MAX_VALIDATION_PROCESSES = 10  # no more long episodes than this are ever played at once


class ActorFactory:
    """Builds the actor and the validator from resolved settings. Their processes end with `environments.closing`."""

    def __init__(
        self,
        environments: Environments,
        run: RunSettings,
        agent: AgentSettings,
        compiled: CompiledAgent,
        notices: list[str],
    ) -> None:
        self._environments = environments
        self._run = run
        self._agent = agent
        self._compiled = compiled
        self._notices = notices
        self._closing = environments.closing
        self._launcher = Launcher(run.ray_address)
        self._envs = run.envs or 1
        first_env = environments.training.envs[0]
        self._players = first_env.players if isinstance(first_env, PettingZooAdapter) else 0  # 0: single-agent
        self._streams_per_actor = self._envs * max(1, self._players)
        self.streams = max(1, run.actors) * self._streams_per_actor

    def actor(self) -> Actor:
        """Returns the actor that collects the run's experience."""
        run = self._run
        compiled = self._compiled
        env_batch = self._environments.training
        if self._environments.is_offline:
            return OfflineActor(compiled.spaces)
        if self._players and self._agent.is_on_policy:
            raise ReliveError(
                "This agent cannot learn by self-play, as it is on-policy. "
                "Leave the agent out, or name an off-policy one."
            )
        if run.actors:
            return self._pool()
        if self._players:
            if run.actor_devices:
                raise ReliveError("actor_devices cannot apply to a game without actors, as one player acts at a time.")
            policy = stream_policy_for(compiled, self._agent, run.seed)
            return SelfPlayActor(env_batch, policy, run.seed, run.info_keys())
        inputs = compiled.examples(env_batch.count)
        explorer = self._explorer(0, run.seed)
        sync_weights = None
        if run.actor_devices or env_batch.count > run.acting_chunk_rows:
            inference, sync_weights = self._chunked_inference(inputs)
            forward: Callable[[], Arrays] = inference.act
        else:
            forward = compiled.acting(compiled.agent.explore, inputs)
        return EnvActor(
            env_batch,
            ActingStep(compiled.spaces.obs_spec, inputs, forward),
            explorer,
            seed=run.seed,
            keys=run.info_keys(),
            extras=compiled.agent.extras,
            keeps_info=self._agent.keeps_info,
            before_acting=sync_weights,
        )

    def _explorer(self, actor_index: int, seed: int) -> Explorer:
        """Returns an actor's explorer. Separate ε schedules go one to an actor, or with one actor to an environment."""
        run = self._run
        streams = 1 if self._players else self._envs
        explorer = self._compiled.agent.explorer(streams, derive_seed(seed, "exploration"))
        if schedules := self._agent.own_epsilons(run.actors if run.actors > 1 else streams, run.seed):
            explorer.assign([schedules[actor_index]] * streams if run.actors > 1 else schedules)
        return explorer

    def _chunked_inference(self, inputs: Arrays) -> tuple[ChunkedInference, Callable[[Counters], None]]:
        """Returns inference on replicas of the policy, and the function that updates their weights before a step."""
        run = self._run
        devices = run.actor_devices or (str(self._compiled.engine.device),)
        rows = min(run.acting_chunk_rows, math.ceil(self._envs / len(devices)))
        replicas = replica_factory(self._compiled, self._agent, run.executor, devices=devices, rows=rows)
        self._notices.append(replicas.notice)
        inference = ChunkedInference([make() for make in replicas.makers], inputs, derive_seed(run.seed, "acting"))
        self._closing.callback(inference.close)
        loaded_updates = None

        def sync_weights(counters: Counters) -> None:
            nonlocal loaded_updates
            inference.counters = counters
            if counters.updates != loaded_updates:
                inference.load(replicas.weights())
                loaded_updates = counters.updates

        return inference, sync_weights

    def _pool(self) -> ActorPool:
        run = self._run
        compiled = self._compiled
        devices = run.actor_devices or ("cpu",)
        if run.ray_address:  # a Ray actor sees only the GPU that it has reserved
            devices = tuple(name.partition(":")[0] for name in devices)
        rows = 1 if self._players else min(self._envs, run.acting_chunk_rows)
        replicas = replica_factory(compiled, self._agent, run.executor, devices=devices, rows=rows)
        source = training_source(run).portable()
        self._notices.append(replicas.notice)
        seeds = [derive_seed(run.seed, "actor", index) for index in range(run.actors)]
        explorers = [self._explorer(index, seed) for index, seed in enumerate(seeds)]

        @functools.cache  # a restart must not depend on the user's files still being there
        def worker_factory(index: int) -> bytes:
            explorer = copy.copy(explorers[index])
            explorer.learned_parameter = float  # the learner's would pickle its networks; each request brings the value
            config = WorkerConfig(
                source=source,
                envs=self._envs,
                obs_spec=compiled.spaces.obs_spec,
                actions=compiled.spaces.actions,
                explorer=explorer,
                make_replica=replicas.makers[index % len(devices)],
                seed=seeds[index],
                info_keys=run.info_keys(),
                extras=compiled.agent.extras,
                keeps_info=self._agent.keeps_info,
            )
            return self._launcher.serialize(functools.partial(ActorWorker, config))

        def start_worker(index: int) -> WorkerConnection:
            gpus = 0 if devices[index % len(devices)] == "cpu" else 1 / math.ceil(run.actors / len(devices))
            return self._launcher.start(worker_factory(index), timeout_seconds=run.actor_timeout_seconds, gpus=gpus)

        pool_config = PoolConfig(
            envs_per_actor=self._envs,
            streams_per_actor=self._streams_per_actor,
            request_steps=run.request_steps(self._envs),
            weights_every_steps=run.weights_every_steps or 1,
            max_restarts=run.actor_restarts,
        )
        extras = (*compiled.agent.extras, *run.info_keys().cost_fields)
        empty_steps = Steps.empty(
            0, compiled.spaces.obs_spec.stored, compiled.spaces.actions.stored_field, extras=extras
        )
        pool = ActorPool(
            pool_config,
            start_worker=start_worker,
            explorers=explorers,
            get_weights=replicas.weights,
            empty_steps=empty_steps,
        )
        self._closing.enter_context(self._launcher.connected())
        self._closing.callback(pool.close)
        pool.launch()
        return pool

    def validator(self, actor: Actor) -> Validator | None:
        """Returns the run's validator, or None if it has no validation environment."""
        run = self._run
        compiled = self._compiled
        env_batch = self._environments.validation
        if env_batch is None:
            return None
        baselines = self._environments.baselines
        players = functools.partial(baseline_players, list(baselines.values()), compiled.spaces.obs_spec.masked)
        rollouts: Rollouts = LocalRollouts(
            env_batch, compiled, run.validation_epsilon, run.info_keys(), players(env_batch)
        )
        if run.validation_process and not compiled.graph:
            raise ReliveError(f"validation_process cannot apply. {compiled.notice}")
        if run.validation_process or (run.actors > 1 and compiled.graph and not validation_source(run).is_instance):
            rollouts = self._remote_rollouts(env_batch.count, players, None if run.validation_process else rollouts)
        selector = Selector(run, rollouts, time_limit(env_batch), run.validates_on_training_task, list(baselines))
        return Validator(run, compiled, selector, rollouts, self._may_validate(actor))

    def _may_validate(self, actor: Actor) -> Callable[[], bool] | None:
        """Returns the test of whether validation may run now, or None if it would disturb training at any step.

        A single environment may share a simulator with validation's, so it must be between episodes. Several never
        all are, but they show that instances are independent.
        """
        training = self._environments.training
        if self._run.validation_process or not isinstance(actor, EnvActor | SelfPlayActor):
            return lambda: True
        if training.count == 1 and training.seeds_each_episode:
            return actor.is_between_episodes
        return None if self._environments.is_shared else lambda: True

    def _remote_rollouts(
        self, envs: int, baselines: Callable[[EnvBatch], list[Player]], fallback: Rollouts | None
    ) -> RemoteRollouts:
        run = self._run
        make_worker = functools.partial(
            ValidationWorker,
            file=self._compiled.policy_file(self._compiled.weights(), GREEDY, 0),
            source=validation_source(run).portable(),
            epsilon=run.validation_epsilon,
            baselines=baselines,
            info_keys=run.info_keys(),
        )
        factory = self._launcher.serialize(make_worker)
        cpus = 1 if run.validation_process else 0  # otherwise they work only while the actors wait
        self._closing.enter_context(self._launcher.connected())
        rollouts = RemoteRollouts(
            functools.partial(self._launcher.start, factory, cpus=cpus),
            processes=min(max(1, run.actors), MAX_VALIDATION_PROCESSES),
            envs=envs,
            max_restarts=run.actor_restarts,
            fallback=fallback,
        )
        self._closing.callback(rollouts.close)
        return rollouts


def stream_policy_for(compiled: CompiledAgent, agent: AgentSettings, seed: int) -> StreamPolicy:
    """Returns a policy that keeps a state for each player or user, for self-play and `relive.Online`."""

    def compile_forward(explores: bool, rows: int) -> tuple[Arrays, Callable[[], Arrays]]:
        inputs = compiled.examples(rows)
        return inputs, compiled.acting(compiled.agent.explore if explores else compiled.agent.act, inputs)

    explorer = compiled.agent.explorer(BATCH, derive_seed(seed, "exploration"))
    if schedules := agent.own_epsilons(1, seed):
        explorer.assign(schedules * BATCH)
    return StreamPolicy(
        compiled.spaces, explorer, compile_forward, derive_seed(seed, "requested exploration"), compiled.agent.extras
    )
