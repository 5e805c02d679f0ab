"""Validation episodes, played in other processes.

These are not the actors' processes: an actor is in the middle of a training episode, and its simulator may allow no
second. Each process gets a fixed share of the episodes, so timing changes no result.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Generator, Iterator, Sequence

from relive.actors.base import ActorFailure
from relive.actors.remote.connection import Failure, Ready, RemoteWorker, WorkerConnection, WorkerLost, close_all
from relive.core.errors import ReliveError
from relive.core.types import Arrays, Episode
from relive.envs.episode_stats import InfoKeys
from relive.envs.factory import EnvSource
from relive.envs.names import Naming
from relive.envs.vector import EnvBatch, open_env_batch
from relive.policy.file import PolicyFile
from relive.policy.policy import Policy, policy_from_graph
from relive.policy.rollout import Player
from relive.training.validation.rollouts import Cancelled, EpisodeRequest, LocalRollouts, Rollouts

_POLL_SECONDS = 0.1

_Job = tuple[list[EpisodeRequest], int]  # the requests, and the most steps in an episode


class _FilePolicySource:
    """A policy file's graph, run with whichever weights are to be validated."""

    def __init__(self, file: PolicyFile) -> None:
        self._file = file

    def live_policy(self) -> Policy:
        """Returns a policy that acts with the weights last given to `use_weights`."""
        return policy_from_graph(self._file)

    @contextlib.contextmanager
    def use_weights(self, weights: Arrays) -> Iterator[None]:
        """Loads `weights`. They stay afterwards, as every request brings its own."""
        for name, array in self._file.weights.items():
            array[...] = weights[name]
        yield


class ValidationWorker(RemoteWorker):
    """Plays validation episodes in a process of its own."""

    def __init__(
        self,
        *,
        source: EnvSource,
        file: PolicyFile,
        epsilon: float,
        info_keys: InfoKeys,
        baselines: Callable[[EnvBatch], Sequence[Player]],
    ) -> None:
        source.arrive()
        self._env_batch = open_env_batch(source)
        self._env_batch.spaces = self._env_batch.spaces.named(Naming.of(file.obs_spec.given, file.actions.fields))
        players = baselines(self._env_batch)
        self._rollouts = LocalRollouts(self._env_batch, _FilePolicySource(file), epsilon, info_keys, players)

    def work(self, job: _Job) -> Generator[None, None, list[list[Episode]]]:
        """Returns the episodes of each of the job's requests."""
        yield
        return self._rollouts.play(*job)

    def close(self) -> None:
        """Closes the environments."""
        self._env_batch.close()


class _CannotStart(Exception):
    """A validation worker raised `error` while it was being built."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class RemoteRollouts:
    """Divides validation episodes among processes, and replaces a process that is lost."""

    def __init__(
        self,
        start_worker: Callable[[], WorkerConnection],
        *,
        processes: int,
        envs: int,
        max_restarts: int,
        fallback: Rollouts | None,
    ) -> None:
        """Each process has `envs` environments. `fallback` plays if one cannot start, as when licences run out."""
        self.width = processes * envs
        self.notices: list[str] = []
        self.is_cancelled: Callable[[], bool] = lambda: False
        self._start_worker = start_worker
        self._processes = processes
        self._envs = envs
        self._restarts_left = max_restarts
        self._fallback = fallback
        self._connections: dict[int, WorkerConnection] = {}
        self._ready: set[int] = set()
        self._is_closed = False

    def start(self) -> None:
        """Starts the processes that are not running, without waiting for them."""
        for index in range(self._processes):
            if index not in self._connections and not self._is_closed:
                self._connections[index] = self._start_worker()

    def close(self) -> None:
        """Ends the processes for good."""
        self._is_closed = True
        self._disconnect(list(self._connections), grace_seconds=3)

    def play(self, requests: Sequence[EpisodeRequest], cap: int) -> list[list[Episode]]:
        """Returns the episodes of each request, cut off after `cap` steps. Raises `Cancelled` once `is_cancelled()`."""
        if not self._is_closed:
            try:
                return self._play_remotely(requests, cap)
            except _CannotStart as failure:
                if self._fallback is None:
                    raise ActorFailure(failure.error) from None
                self.close()
                self.notices.append(
                    f"Validation plays one episode at a time, as its processes could not start: {failure.error}"
                )
        if self._fallback is None:
            raise Cancelled
        self._fallback.is_cancelled = self.is_cancelled
        return self._fallback.play(requests, cap)

    def _split(self, request: EpisodeRequest) -> list[EpisodeRequest]:
        """Returns at most one part for each process. All but the last fill its environments."""
        size = max(1, math.ceil(request.count / self.width)) * self._envs
        return [
            dataclasses.replace(request, first=request.first + offset, count=min(size, request.count - offset))
            for offset in range(0, request.count, size)
        ]

    def _play_remotely(self, requests: Sequence[EpisodeRequest], cap: int) -> list[list[Episode]]:
        self.start()
        parts = [(number, part) for number, request in enumerate(requests) for part in self._split(request)]
        jobs = {index: ([part for _, part in parts[index :: self._processes]], cap) for index in self._connections}
        for index, job in jobs.items():
            self._connections[index].submit(job)
        played: dict[int, list[list[Episode]]] = {}
        try:
            for index, job in jobs.items():
                played[index] = self._wait(index, job)
        finally:  # a late reply must not be taken for the next job's
            self._disconnect([index for index in jobs if index not in played])
        results: list[list[Episode]] = [[] for _ in requests]
        for position, (number, _) in enumerate(parts):
            results[number] += played[position % self._processes][position // self._processes]
        return results

    def _wait(self, index: int, job: _Job) -> list[list[Episode]]:
        while not (self._is_closed or self.is_cancelled()):
            try:
                reply: Ready | Failure | list[list[Episode]] | None = self._connections[index].poll(_POLL_SECONDS)
            except WorkerLost as lost:
                self._restart(index, job, lost)
                continue
            if isinstance(reply, Failure):
                error = reply.exception("the validation process")
                raise ActorFailure(error) if index in self._ready else _CannotStart(error)
            if isinstance(reply, Ready):
                self._ready.add(index)
            elif reply is not None:
                return reply
        raise Cancelled

    def _restart(self, index: int, job: _Job, lost: WorkerLost) -> None:
        self._disconnect([index])
        if self._is_closed:
            raise Cancelled
        if not self._restarts_left:
            message = f"The validation process {lost}, more often than actor_restarts allows. The run is saved."
            raise ActorFailure(ReliveError(message)) from None
        self._restarts_left -= 1
        self.notices.append(f"The validation process {lost}, so a new one repeats its work.")
        self._connections[index] = self._start_worker()
        self._connections[index].submit(job)

    def _disconnect(self, indices: list[int], grace_seconds: float = 0) -> None:
        self._ready.difference_update(indices)
        connections = [self._connections.pop(index, None) for index in indices]
        close_all([connection for connection in connections if connection], grace_seconds)
