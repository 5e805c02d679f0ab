"""Replicas of the policy that act apart from the learner, and inference in chunks across them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from relive.core.schedules import Counters
from relive.core.seeds import derive_seed
from relive.core.types import Arrays
from relive.engine.runtime import bind, open_session


class PolicyReplica(Protocol):
    """Acts on a fixed number of rows, from `seen` to `outputs`."""

    seen: Arrays
    outputs: Arrays
    notice: str
    runs_alongside: bool  # whether other copies may act from other threads at the same time

    def load(self, weights: Arrays) -> None: ...

    def act(self, seed: tuple[int, ...]) -> None: ...


@dataclass(frozen=True)
class ActingGraph:
    """An agent's `explore`, traced, with an example of each array."""

    model: bytes
    seen: Arrays
    weights: Arrays
    draws: dict[str, tuple[Literal["standard_normal", "random"], tuple[int, ...]]]
    outputs: Arrays


class GraphReplica:
    """A replica that runs a traced graph. With no torch, its process starts in a fraction of the time and memory."""

    notice = ""
    runs_alongside = True

    def __init__(self, graph: ActingGraph) -> None:
        self.seen, self._weights, self.outputs = (
            {name: array.copy() for name, array in arrays.items()}
            for arrays in (graph.seen, graph.weights, graph.outputs)
        )
        self._kinds = {name: kind for name, (kind, _) in graph.draws.items()}
        self._draws = {name: np.zeros(shape, np.float32) for name, (_, shape) in graph.draws.items()}
        inputs = {f"input/{name}": array for name, array in self.seen.items()} | self._weights | self._draws
        self._run = bind(open_session(graph.model), inputs, self.outputs)

    def load(self, weights: Arrays) -> None:
        for name, array in self._weights.items():
            array[...] = weights[name]

    def act(self, seed: tuple[int, ...]) -> None:
        if self._draws:
            rng = np.random.default_rng(seed)
            for name, array in self._draws.items():
                getattr(rng, self._kinds[name])(dtype=np.float32, out=array.reshape(-1))
        self._run()


class ChunkedInference:
    """Acts on all of `seen` in chunks of the copies' size, which take them in turn.

    Their random draws follow from the counters, so they have no state to save.
    """

    def __init__(self, replicas: Sequence[PolicyReplica], seen: Arrays, seed: int) -> None:
        self.counters = Counters()
        self._replicas = replicas
        self._seen = seen
        self._seed = derive_seed(seed)
        rows, size = (len(next(iter(arrays.values()))) for arrays in (seen, replicas[0].seen))
        self._chunks = [slice(start, min(start + size, rows)) for start in range(0, rows, size)]
        self._outputs = {name: np.zeros((rows, *one.shape[1:]), one.dtype) for name, one in replicas[0].outputs.items()}
        is_parallel = min(len(replicas), len(self._chunks)) > 1 and all(copy.runs_alongside for copy in replicas)
        self._pool = ThreadPoolExecutor(len(replicas)) if is_parallel else None

    def load(self, weights: Arrays) -> None:
        for copy in self._replicas:
            copy.load(weights)

    def act(self) -> Arrays:
        list((self._pool.map if self._pool else map)(self._take_share, range(len(self._replicas))))
        return self._outputs

    def _take_share(self, number: int) -> None:
        copy = self._replicas[number]
        for chunk in self._chunks[number :: len(self._replicas)]:
            count = chunk.stop - chunk.start
            for name, array in copy.seen.items():
                array[:count] = self._seen[name][chunk]
            copy.act((self._seed, self.counters.steps, chunk.start))
            for name, array in self._outputs.items():
                array[chunk] = copy.outputs[name][:count]

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
