"""Starts workers, as child processes or through Ray."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass

from relive.actors.remote import ray_cluster
from relive.actors.remote.code_bundle import CodeBundle
from relive.actors.remote.connection import RemoteWorker, WorkerConnection, pickle_factory
from relive.actors.remote.processes import ChildProcess


@dataclass(frozen=True)
class Launcher:
    """Starts workers on the Ray cluster at `ray_address`, or without one as child processes."""

    ray_address: str | None

    def connected(self) -> contextlib.AbstractContextManager[None]:
        """Returns the context within which workers can be started and used."""
        return ray_cluster.connected(self.ray_address) if self.ray_address else contextlib.nullcontext()

    def serialize(self, make_worker: Callable[[], RemoteWorker]) -> bytes:
        """Returns `make_worker` as bytes for `start`, with the user's source files if it may go to another machine."""
        factory = pickle_factory(make_worker)
        return pickle_factory(CodeBundle.around(factory)) if self.ray_address else factory

    def start(
        self, factory: bytes, *, timeout_seconds: float = math.inf, cpus: int = 1, gpus: float = 0
    ) -> WorkerConnection:
        """Starts a worker, and returns the connection to it at once. Only Ray reserves `cpus` and `gpus`."""
        transport = ray_cluster.RayActor(cpus, gpus) if self.ray_address else ChildProcess()
        return WorkerConnection(transport, factory, timeout_seconds)
