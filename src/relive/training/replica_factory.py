"""Makes replicas of the policy: as a traced graph where that is possible, and else with PyTorch."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from relive.agents.settings.base import AgentSettings
from relive.core.types import Arrays
from relive.engine.executors import check_agreement, failure_reason
from relive.engine.graph import Untraceable
from relive.envs.spaces import Spaces
from relive.policy.replicas import ActingGraph, GraphReplica, PolicyReplica
from relive.training.compiled_agent import CompiledAgent

_NUMPY_DRAWS = {"randn": "standard_normal", "randn_like": "standard_normal", "rand": "random", "rand_like": "random"}


@dataclass(frozen=True)
class ReplicaFactory:
    """Makes replicas and gives their weights. `makers` has one for each device, and can be pickled."""

    makers: list[Callable[[], PolicyReplica]]
    weights: Callable[[], Arrays]  # the model's, as they are now: those that the copies need
    notice: str


def replica_factory(
    compiled: CompiledAgent, settings: AgentSettings, executor: str, devices: tuple[str, ...], rows: int
) -> ReplicaFactory:
    """Returns a factory of replicas that act on `rows` observations at a time, on these devices."""
    graph = None
    notice = ""
    if "cpu" in devices and executor != "eager":
        try:
            on_cpu = (
                compiled
                if compiled.engine.device.type == "cpu"
                else CompiledAgent(settings, compiled.spaces, 0, "eager", 1)
            )
            graph = _acting_graph(on_cpu, rows)
        except Exception as error:  # as when tracing an update, PyTorch still works
            notice = f"Actors act through PyTorch, which is slower to start, because {failure_reason(error)}."
    in_torch = functools.partial(
        TorchReplica, settings, compiled.spaces, "eager" if executor == "eager" else "auto", rows
    )
    makers: list[Callable[[], PolicyReplica]] = [
        functools.partial(GraphReplica, graph) if graph and device == "cpu" else functools.partial(in_torch, device)
        for device in devices
    ]
    names = list(graph.weights) if graph and set(devices) == {"cpu"} else None
    return ReplicaFactory(makers, functools.partial(compiled.weights, names), notice)


def _acting_graph(compiled: CompiledAgent, rows: int) -> ActingGraph:
    engine = compiled.engine
    seen = compiled.examples(rows)
    outputs = engine.probe(compiled.agent.explore, seen)
    arguments = {name: torch.from_numpy(array) for name, array in seen.items()}
    named = engine.tensors() | {f"input/{name}": tensor for name, tensor in arguments.items()}
    trace = engine.record(compiled.agent.explore, arguments, named)
    if trace.writes:
        raise Untraceable("it changes its buffers while acting")
    draws = {}
    with engine.preserve_state():
        for name, draw in trace.draws.items():
            operation = draw.func.__name__.partition(".")[0]
            example = draw()
            if operation not in _NUMPY_DRAWS or example.dtype != torch.float32:
                raise Untraceable(f"it draws by {operation} while acting")
            draws[name] = _NUMPY_DRAWS[operation], tuple(example.shape)
    read = {port.name for port in trace.model.graph.input}
    weights = compiled.weights([name for name in compiled.arrays if name in read])
    graph = ActingGraph(trace.model.SerializeToString(), seen, weights, draws, outputs)  # type: ignore[arg-type]
    if not draws:
        (trial := GraphReplica(graph)).act(())
        check_agreement(trial.outputs, outputs)
    return graph


class TorchReplica:
    """A replica that acts through PyTorch."""

    runs_alongside = False  # PyTorch's generators are global

    def __init__(self, settings: AgentSettings, spaces: Spaces, executor: str, rows: int, device: str) -> None:
        self._compiled = compiled = CompiledAgent(settings, spaces, 0, executor, 1, device)
        self.seen = compiled.examples(rows)
        self._act = compiled.acting(compiled.agent.explore, self.seen)
        self.outputs = self._act()
        self.notice = compiled.engine.notice

    def load(self, weights: Arrays) -> None:
        self._compiled.set_weights(self._compiled.weights() | weights, "The learner's network")

    def act(self, seed: tuple[int, ...]) -> None:
        number = int(np.random.SeedSequence(seed).generate_state(1)[0])
        self._compiled.engine.generator.copy_(torch.Generator().manual_seed(number).get_state())
        self._act()
