"""Chooses who brings a run's experience, and who validates it: this process, others, or Ray's."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

from relive.actors.base import Actor
from relive.actors.env_actor import LocalActor
from relive.actors.offline import IdleActor
from relive.actors.remote import ray_cluster
from relive.actors.remote.code_bundle import Parcel
from relive.actors.remote.connection import Link, pickled_start
from relive.actors.remote.pool import Fleet, Terms
from relive.actors.remote.processes import ChildProcess
from relive.actors.remote.worker import Brief, Worker
from relive.actors.self_play import PlayersActor
from relive.actors.stream_policy import BATCH, Crowd
from relive.agents.settings.base import AgentSettings
from relive.builder.environments import Environments, training_source, validation_source
from relive.core.errors import ReliveError
from relive.core.schedules import Clock
from relive.core.seeds import derive_seed
from relive.core.types import Arrays, Steps
from relive.envs.multi_agent import Game
from relive.envs.vector import time_limit
from relive.exploration.base import GREEDY, Explorer
from relive.policy.replicas import Spread
from relive.training.compiled_agent import Model
from relive.training.replica_factory import copier
from relive.training.settings import RunSettings
from relive.training.validation.remote import RemoteRollouts, ValidationWorker
from relive.training.validation.rollouts import LocalRollouts, Rollouts
from relive.training.validation.selection import Selector
from relive.training.validation.validator import Validator

MOST_VALIDATION_PROCESSES = 10  # which is as many long episodes as are ever played at once


class Staff:
    """`run` and `agent` are resolved. What it starts ends when `closing` does."""

    def __init__(
        self, environments: Environments, run: RunSettings, agent: AgentSettings, model: Model, notices: list[str]
    ) -> None:
        self._environments, self._run, self._agent, self._model = environments, run, agent, model
        self._notices, self._closing = notices, environments.closing
        self._envs, game = run.envs or 1, environments.training.envs[0]
        self._players = game.players if isinstance(game, Game) else 0
        self.streams = max(1, run.actors) * self._envs * max(1, self._players)

    def actor(self) -> Actor:
        run, model, lanes = self._run, self._model, self._environments.training
        if self._environments.is_offline:
            return IdleActor(model.spaces)
        if self._players and self._agent.needs_chances:
            raise ReliveError("This agent cannot learn by self-play. Leave the agent out, or name one with a replay.")
        if run.actors:
            return self._fleet()
        if self._players:
            if run.actor_devices:
                raise ReliveError("actor_devices cannot apply to a game without actors, as one player acts at a time.")
            return PlayersActor(lanes, crowd_for(model, self._agent, run.seed), run.seed, run.info_keys())
        seen, explorer = model.examples(lanes.count), self._explorer(0, run.seed)
        parts = (run.seed, run.info_keys(), self._agent.keeps_info)
        if not run.actor_devices and lanes.count <= run.acting_chunk_rows:
            return LocalActor(lanes, model.spaces.view, explorer, seen, model.acting(model.agent.explore, seen), *parts)
        spread, refresh = self._spread(seen)
        return LocalActor(lanes, model.spaces.view, explorer, seen, spread.act, *parts, before_acting=refresh)

    def _explorer(self, number: int, seed: int) -> Explorer:
        """Several actors each get one of the schedules of ε. Otherwise each environment does."""
        run, streams = self._run, 1 if self._players else self._envs
        explorer = self._model.agent.explorer(streams, derive_seed(seed, "exploration"))
        if schedules := self._agent.own_epsilons(run.actors if run.actors > 1 else streams, run.seed):
            explorer.assign([schedules[number]] * streams if run.actors > 1 else schedules)
        return explorer

    def _spread(self, seen: Arrays) -> tuple[Spread, Callable[[Clock], None]]:
        run, devices = self._run, self._run.actor_devices or (str(self._model.engine.device),)
        rows = min(run.acting_chunk_rows, math.ceil(self._envs / len(devices)))
        copies = copier(self._model, self._agent, run.executor, devices, rows)
        self._notices.append(copies.notice)
        spread = Spread([make() for make in copies.makers], seen, derive_seed(run.seed, "acting"))
        self._closing.callback(spread.close)
        loaded = functools.lru_cache(1)(lambda updates: spread.load(copies.weights()))

        def refresh(clock: Clock) -> None:
            spread.clock = clock
            loaded(clock.updates)

        return spread, refresh

    def _fleet(self) -> Fleet:
        run, model, envs = self._run, self._model, self._envs
        devices, rows = run.actor_devices or ("cpu",), 1 if self._players else min(envs, run.acting_chunk_rows)
        if run.ray_address:  # whose actors see only the GPU that each has claimed
            devices = tuple(name.partition(":")[0] for name in devices)
        copies, source = copier(model, self._agent, run.executor, devices, rows), training_source(run).portable()
        self._notices.append(copies.notice)
        seeds = [derive_seed(run.seed, "actor", number) for number in range(run.actors)]
        explorers = [self._explorer(number, seed) for number, seed in enumerate(seeds)]

        @functools.cache
        def start_message(number: int) -> bytes:
            theirs = copy.copy(explorers[number])
            theirs.follows = float  # until a request brings the number. The learner's own would bring its networks
            make_copy, keeps_info = copies.makers[number % len(devices)], self._agent.keeps_info
            brief = Brief(
                source, envs, model.spaces.view, theirs, make_copy, seeds[number], run.info_keys(), keeps_info
            )
            return self._packed(functools.partial(Worker, brief))

        def start(number: int) -> Link:
            gpus = 0 if devices[number % len(devices)] == "cpu" else 1 / math.ceil(run.actors / len(devices))
            return self._link(start_message(number), run.actor_timeout_seconds, gpus)

        request_steps, streams = run.request_steps(envs), envs * max(1, self._players)
        terms = Terms(envs, streams, request_steps, run.weights_every_steps or 1, run.actor_restarts)
        nothing = Steps.empty(0, model.spaces.view.stored, model.spaces.actions.stored_field)
        fleet = Fleet(start, explorers, copies.weights, terms, nothing)
        self._connect()
        self._closing.callback(fleet.close)
        fleet.launch()
        return fleet

    def validator(self, actor: Actor) -> Validator | None:
        run, model, lanes = self._run, self._model, self._environments.validation
        if lanes is None:
            return None
        rollouts: Rollouts = LocalRollouts(lanes, model, run.validation_epsilon, run.info_keys())
        if run.validation_process and not model.graph:
            raise ReliveError(f"validation_process cannot apply. {model.notice}")
        if run.validation_process or (run.actors > 1 and model.graph and not validation_source(run).is_instance):
            rollouts = self._remote_rollouts(lanes.count, None if run.validation_process else rollouts)
        is_training_task = run.validation_env is None and not run.validation_env_kwargs
        selector = Selector(run, rollouts, time_limit(lanes), is_training_task)
        return Validator(run, model, selector, rollouts, self._when_free(actor))

    def _when_free(self, actor: Actor) -> Callable[[], bool] | None:
        """Several training environments are never all between episodes, but they show that copies are independent."""
        training = self._environments.training
        if self._run.validation_process or not isinstance(actor, LocalActor | PlayersActor):
            return lambda: True
        if training.count == 1 and training.seeds_each_episode:
            return actor.is_between_episodes
        return None if self._environments.is_shared else lambda: True

    def _remote_rollouts(self, lanes: int, fallback: Rollouts | None) -> RemoteRollouts:
        run, file = self._run, self._model.policy_file(self._model.weights(), GREEDY, 0)
        parts = (validation_source(run).portable(), file, run.validation_epsilon, run.info_keys())
        processes = min(max(1, run.actors), MOST_VALIDATION_PROCESSES)
        seeds = [derive_seed(run.seed, "validation process", number) for number in range(processes)]
        messages = [self._packed(functools.partial(ValidationWorker, *parts, seed)) for seed in seeds]
        cpus = int(run.validation_process)  # otherwise they work only while the actors wait

        def connect(number: int) -> Link:
            return self._link(messages[number], math.inf, cpus=cpus)

        self._connect()
        rollouts = RemoteRollouts(connect, processes, lanes, run.actor_restarts, fallback)
        self._closing.callback(rollouts.close)
        return rollouts

    def _connect(self) -> None:
        if self._run.ray_address:
            self._closing.enter_context(ray_cluster.connected(self._run.ray_address))

    def _packed(self, make_worker: Callable[[], Any]) -> bytes:
        message = pickled_start(make_worker)
        return pickled_start(Parcel.around(message)) if self._run.ray_address else message

    def _link(self, message: bytes, timeout_seconds: float, gpus: float = 0, cpus: int = 1) -> Link:
        transport = ray_cluster.RayActor(cpus, gpus) if self._run.ray_address else ChildProcess()
        return Link(transport, message, timeout_seconds)


def crowd_for(model: Model, agent: AgentSettings, seed: int) -> Crowd:
    def compile(explores: bool, rows: int) -> tuple[Arrays, Callable[[], Arrays]]:
        seen = model.examples(rows)
        return seen, model.acting(model.agent.explore if explores else model.agent.act, seen)

    explorer = model.agent.explorer(BATCH, derive_seed(seed, "exploration"))
    if schedules := agent.own_epsilons(1, seed):
        explorer.assign(schedules * BATCH)
    return Crowd(model.spaces, explorer, compile, derive_seed(seed, "requested exploration"))
