"""Validation episodes shared among processes.

They are not the actors' own: an actor is in the middle of a training episode, and its simulator may allow no other.
Each process gets a fixed share of the episodes, so timing changes nothing.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Generator, Iterator, Sequence

from relive.actors.base import ActorFailure
from relive.actors.remote.connection import Failure, WorkerConnection, WorkerLost, close_all
from relive.core.errors import ReliveError
from relive.core.types import Arrays, Episode
from relive.envs.episode_stats import InfoKeys
from relive.envs.factory import EnvSource
from relive.envs.vector import open_env_batch
from relive.policy.file import PolicyFile
from relive.policy.policy import Policy, policy_from_graph
from relive.training.validation.rollouts import Cancelled, EpisodeRequest, LocalRollouts, Rollouts

_Job = tuple[list[EpisodeRequest], int]  # and the cap


class _SavedSubject:
    def __init__(self, file: PolicyFile) -> None:
        self._file = file

    def live_policy(self) -> Policy:
        return policy_from_graph(self._file)

    @contextlib.contextmanager
    def use_weights(self, weights: Arrays) -> Iterator[None]:
        for name, array in self._file.weights.items():
            array[...] = weights[name]
        yield


class ValidationWorker:
    notice = ""

    def __init__(self, source: EnvSource, file: PolicyFile, epsilon: float, keys: InfoKeys) -> None:
        source.arrive()
        self._envs = open_env_batch(source)
        self._rollouts = LocalRollouts(self._envs, _SavedSubject(file), epsilon, keys)

    def work(self, job: _Job) -> Generator[None, None, list[list[Episode]]]:
        yield
        return self._rollouts.play(*job)

    def close(self) -> None:
        self._envs.close()


class _CannotStart(Exception):
    def __init__(self, error: Exception) -> None:
        self.error = error


class RemoteRollouts:
    def __init__(
        self,
        connect: Callable[[int], WorkerConnection],
        processes: int,
        envs: int,
        restarts: int,
        fallback: Rollouts | None,
    ) -> None:
        """Each process has `envs` environments. `fallback` plays if one cannot start, as when licences run out."""
        self.width, self.notices = processes * envs, list[str]()
        self.is_cancelled: Callable[[], bool] = bool
        self._connect, self._processes, self._envs = connect, processes, envs
        self._restarts_left, self._fallback = restarts, fallback
        self._links: dict[int, WorkerConnection] = {}
        self._started: set[int] = set()
        self._is_closed = False

    def start(self) -> None:
        for number in range(self._processes):
            if number not in self._links and not self._is_closed:
                self._links[number] = self._connect(number)

    def close(self) -> None:
        self._is_closed = True
        self._disconnect(list(self._links), grace_seconds=3)

    def play(self, requests: Sequence[EpisodeRequest], cap: int) -> list[list[Episode]]:
        if not self._is_closed:
            try:
                return self._share_out(requests, cap)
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

    def _share_out(self, requests: Sequence[EpisodeRequest], cap: int) -> list[list[Episode]]:
        self.start()
        parts = [
            (index, dataclasses.replace(request, first=request.first + done, count=min(size, request.count - done)))
            for index, request in enumerate(requests)
            for size in [max(1, math.ceil(request.count / self.width)) * self._envs]
            for done in range(0, request.count, size)
        ]
        jobs = {number: ([part for _, part in parts[number :: self._processes]], cap) for number in self._links}
        for number, job in jobs.items():
            self._links[number].submit(job)
        played: dict[int, list[list[Episode]]] = {}
        try:
            for number, job in jobs.items():
                played[number] = self._wait(number, job)
        finally:  # a late reply must not pass for the next job's
            self._disconnect([number for number in jobs if number not in played])
        results: list[list[Episode]] = [[] for _ in requests]
        for position, (index, _) in enumerate(parts):
            results[index] += played[position % self._processes][position // self._processes]
        return results

    def _wait(self, number: int, job: _Job) -> list[list[Episode]]:
        while not (self._is_closed or self.is_cancelled()):
            try:
                reply = self._links[number].poll(0.1)
            except WorkerLost as lost:
                self._replace(number, job, lost)
                continue
            if isinstance(reply, Failure):
                error = reply.exception("the validation process")
                raise ActorFailure(error) if number in self._started else _CannotStart(error)
            if isinstance(reply, list):
                return reply
            if reply is not None:
                self._started.add(number)
        raise Cancelled

    def _replace(self, number: int, job: _Job, lost: WorkerLost) -> None:
        self._disconnect([number])
        if self._is_closed:
            raise Cancelled
        if not self._restarts_left:
            message = f"The validation process {lost}, more often than actor_restarts allows. The run is saved."
            raise ActorFailure(ReliveError(message)) from None
        self._restarts_left -= 1
        self.notices.append(f"The validation process {lost}, so a new one repeats its work.")
        self._links[number] = self._connect(number)
        self._links[number].submit(job)

    def _disconnect(self, numbers: list[int], grace_seconds: float = 0) -> None:
        self._started.difference_update(numbers)
        close_all([link for number in numbers if (link := self._links.pop(number, None))], grace_seconds)
