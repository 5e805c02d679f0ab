"""Runs functions on a GPU as CUDA graphs, since launching their kernels one by one would take most of the time.

The modules' tensors point at the GPU from then on. Each keeps its host copy in the host's memory, from where it is
saved,
and where running statistics are worked out: `to_host`, `to_device` and `publish` keep the two in step.
"""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from relive.core.calls import Stage
from relive.core.errors import ReliveError
from relive.core.schedules import Counters
from relive.core.types import Array, Arrays, State
from relive.engine.executors import Engine, Function, failure_reason
from relive.engine.flat_weights import parts
from relive.engine.optimizers import COUNT
from relive.engine.pytree import map_leaves, named_leaves
from relive.engine.update import Update, Updater, diverged

_MOST_QUEUED = 16
_QUEUED_BYTES = 2**24
_WARMUP_CALLS = 3  # cuDNN and cuBLAS set themselves up in the first calls, which must not be captured


def learned_tensors(networks: nn.Module, updates: Sequence[Update]) -> set[int]:
    """Returns the ids of the tensors that change on the device. The others change on the host, and are sent."""
    modules = [module for update in updates for module in update.modules()]
    modules += [module for module in networks.modules() if getattr(module, "is_moved_by_loss", False)]
    return {id(tensor) for module in modules for tensor in (*module.parameters(), *module.buffers())}


class CudaEngine(Engine):
    """An engine whose networks live on one GPU."""

    def __init__(
        self,
        networks: nn.Module,
        executor: str,
        threads: int,
        seed: int,
        device: torch.device,
        updaters: Sequence["CudaUpdater"],
        allows_tf32: bool,
    ) -> None:
        self.device = device
        self.allows_tf32 = allows_tf32
        packed = {key: part for updater in updaters for key, part in updater.places.items()}
        learned = learned_tensors(networks, [updater.update for updater in updaters])
        saved = {id(tensor) for tensor in networks.state_dict(keep_vars=True).values()}
        self._learned: list[tuple[Tensor, Tensor]] = []  # each one's host and device copies
        self._statistics: list[tuple[Tensor, Tensor]] = []
        for tensor in (*networks.parameters(), *networks.buffers()):
            host = tensor.detach()
            tensor.data = on_device = packed[id(tensor)] if id(tensor) in packed else host.to(device)
            if id(tensor) in saved:
                (self._learned if id(tensor) in learned else self._statistics).append((host, on_device))
        self._published = [host.numpy().copy() for host, _ in self._statistics]
        super().__init__(networks, executor, threads, seed)
        self.executor = "eager" if executor == "eager" else "cuda_graph"

    def platform(self) -> str:
        gpu = torch.cuda.get_device_name(self.device)
        precision = ", bfloat16" if self.uses_bfloat16 else ""
        return f"({gpu}, torch {torch.__version__}, executor {self.executor}{precision})"

    def to_host(self) -> None:
        for host, on_device in self._learned:
            host.copy_(on_device)

    def to_device(self) -> None:
        for host, on_device in self._learned:
            on_device.copy_(host)
        self.publish()

    def publish(self) -> None:
        for (host, on_device), sent in zip(self._statistics, self._published, strict=True):
            if not np.array_equal(host.numpy(), sent):
                sent[...] = host.numpy()
                on_device.copy_(host, non_blocking=True)  # CUDA takes its own copy of unpinned memory at once

    @contextlib.contextmanager
    def preserve_state(self) -> Iterator[None]:
        with super().preserve_state():
            yield
        for host, on_device in self._statistics:
            on_device.copy_(host)
        self._published = [host.numpy().copy() for host, _ in self._statistics]

    def probe(self, function: Function, inputs: Any) -> Arrays:
        with self.preserve_state(), self._own_gpu():
            results = function(map_leaves(lambda array: torch.from_numpy(array).to(self.device), inputs))
            return {name: tensor.detach().cpu().numpy() for name, tensor in results.items()}

    def compile(
        self, function: Function, inputs: Any, outputs: Arrays, threads: int | None = None, is_update: bool = False
    ) -> Stage:
        """Returns the call as a CUDA graph where possible. It waits for the GPU only if there are `outputs`."""
        transfer = _PinnedTransfer(inputs, self.device)
        generator = torch.cuda.default_generators[self.device.index]

        def eagerly() -> dict[str, Tensor]:
            with self.own_torch(), self._own_gpu():
                results = function(transfer.arguments)
                self.rebind_tensors()
                return results

        transfer.send()
        self.probe(function, inputs)  # an error in the user's code surfaces here, with its traceback
        run = eagerly if self._wanted == "eager" else self._captured(function, transfer.arguments, generator) or eagerly

        def call() -> None:
            with torch.cuda.device(self.device):
                transfer.send()
                for name, tensor in run().items():
                    outputs[name][...] = tensor.detach().cpu().numpy()

        return call

    def _captured(
        self, function: Function, arguments: Any, generator: torch.Generator
    ) -> Callable[[], dict[str, Tensor]] | None:
        graph = torch.cuda.CUDAGraph()
        try:
            with self.preserve_state(), self._own_gpu():
                stream = torch.cuda.Stream()
                before = torch.get_rng_state()
                stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(stream), _no_waiting():
                    for _ in range(_WARMUP_CALLS):
                        function(arguments)
                        self.rebind_tensors()
                torch.cuda.current_stream().wait_stream(stream)
                if not torch.equal(before, torch.get_rng_state()):
                    raise RuntimeError("it draws random numbers on the CPU")
                draws = generator.get_offset() > 0
                with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                    results = function(arguments)
                    self.rebind_tensors()
        except Exception as error:
            reason = failure_reason(error)
            if self._wanted == "cuda_graph":
                raise ReliveError(f"The network cannot be captured: {reason}. Use executor=auto or eager.") from error
            self.executor = "eager"
            self.notice = self.notice or f"Running eagerly, which is slower, as no CUDA graph could be made: {reason}."
            return None

        def replay() -> dict[str, Tensor]:
            with self._own_generator() if draws else contextlib.nullcontext():
                graph.replay()
            return results

        return replay

    @contextlib.contextmanager
    def _own_gpu(self) -> Iterator[None]:
        with torch.cuda.device(self.device), repeatable_kernels(self.allows_tf32), self._own_generator():
            yield

    @contextlib.contextmanager
    def _own_generator(self) -> Iterator[None]:
        """Seeds the GPU's from the one that is saved, so that a run can move between devices."""
        ours = torch.Generator()
        theirs = torch.cuda.default_generators[self.device.index]
        ours.set_state(self.generator)
        state = theirs.get_state()
        theirs.manual_seed(int(torch.randint(2**62, (), generator=ours)))
        try:
            yield
        finally:
            theirs.set_state(state)
            self.generator.copy_(ours.get_state())

    @contextlib.contextmanager
    def own_torch(self) -> Iterator[None]:
        """Seeds the CPU's generator from the saved one, which here only hands out seeds."""
        ours = torch.Generator()
        ours.set_state(self.generator)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(torch.randint(2**62, (), generator=ours)) ^ 1)
            yield


@contextlib.contextmanager
def repeatable_kernels(allows_tf32: bool) -> Iterator[None]:
    """Makes cuDNN deterministic. With `allows_tf32` PyTorch's own setting holds, which has TF32 in convolutions.

    cudnn.flags would turn TF32 on, and raises once a program has set any fp32_precision.
    """
    cudnn: Any = torch.backends.cudnn
    wanted: list[tuple[Any, str, Any]] = [(cudnn, "benchmark", False), (cudnn, "deterministic", True)]
    for operation in () if allows_tf32 else (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul):
        if operation.fp32_precision == "tf32":
            wanted.append((operation, "fp32_precision", "ieee"))
    with contextlib.ExitStack() as restoring:
        for owner, name, value in wanted:
            restoring.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


@contextlib.contextmanager
def _no_waiting() -> Iterator[None]:
    """Makes reading a value back an error. That cannot be captured, and trying would leave CUDA in a bad state."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


class _PinnedTransfer:
    """Sends arrays to the GPU as they are, as one block of bytes, without waiting for it."""

    def __init__(self, inputs: Any, device: torch.device) -> None:
        self._arrays = [array for _, array in named_leaves(inputs, "")]
        starts = np.cumsum([0, *(-(-array.nbytes // 256) * 256 for array in self._arrays)]).tolist()

        def views(block: Tensor) -> list[Tensor]:
            return [
                block[start : start + array.nbytes].view(torch.from_numpy(array).dtype).view(array.shape)
                for start, array in zip(starts, self._arrays, strict=False)
            ]

        self._arrived = torch.zeros(starts[-1], dtype=torch.uint8, device=device)
        arrived = iter(views(self._arrived))
        self.arguments = map_leaves(lambda _: next(arrived), inputs)
        # Several, so that a burst of updates can be queued while the GPU is still busy with the first.
        count = min(_MOST_QUEUED, max(2, _QUEUED_BYTES // starts[-1]))
        blocks = [torch.zeros(starts[-1], dtype=torch.uint8).pin_memory() for _ in range(count)]
        self._outbox = itertools.cycle(
            [(block, [view.numpy() for view in views(block)], torch.cuda.Event()) for block in blocks]
        )

    def send(self) -> None:
        block, views, has_left = next(self._outbox)
        has_left.synchronize()
        for view, array in zip(views, self._arrays, strict=True):
            view[...] = array
        self._arrived.copy_(block, non_blocking=True)
        has_left.record(torch.cuda.current_stream(self._arrived.device))


class CudaUpdater(Updater):
    """The whole update is one graph. Its metrics stay on the GPU until they are read, and are checked then."""

    def __init__(self, update: Update, device: torch.device) -> None:
        super().__init__(update)
        self._weights, self._moments = (torch.tensor(one, device=device) for one in (self.weights, self.moments))
        self._gradient = torch.zeros_like(self._weights)
        trained = list(self._trained.values())
        self.places = dict(zip(map(id, trained), parts(self._weights, trained), strict=True))
        if update.target:
            self._target = torch.tensor(self.target_weights, device=device)
            self.places |= dict(zip(map(id, self._target_parameters), parts(self._target, trained), strict=True))
        self._numbers = np.zeros(4, np.float32)  # the share of each weight that is kept, the optimiser's two, and tau

    def compile(self, engine: Engine, batch: Any, wanted: Sequence[str] = ()) -> None:
        self._engine = engine
        self._lay_out_metrics(engine.probe(self._differentiate, batch))
        self._totals = torch.zeros(len(self.metric_totals), dtype=torch.float64, device=self._weights.device)
        self._wanted = {name: self.latest[name] for name in wanted}
        self._run = engine.compile(self._whole_update, {"batch": batch, "numbers": self._numbers}, self._wanted)
        self._send_state()  # compiling ran the update

    def _whole_update(self, inputs: dict[str, Any]) -> dict[str, Tensor]:
        update = self.update
        gradient = self._gradient
        numbers = inputs["numbers"]
        results = {name: tensor.detach() for name, tensor in self._differentiate(inputs["batch"]).items()}
        pieces = [results[f"gradient/{name}"] for name in self._trained]
        torch._foreach_copy_(parts(gradient, pieces), pieces)
        size = gradient.norm()
        self._totals += torch.cat([*(results[name].reshape(-1) for name in self.latest), size.reshape(1)])
        if update.clip_norm is not None:
            gradient *= (update.clip_norm / size).clamp(max=1)
        if update.clip_value is not None:
            gradient.clamp_(-update.clip_value, update.clip_value)
        self._weights *= numbers[0]
        update.optimizer.step_tensors(self._weights, gradient, self._moments, numbers[1], numbers[2])
        if update.target and update.target.tau:
            self._target.lerp_(self._weights, numbers[3])
            update.target.copy_buffers(update.trains)
        return {name: results[name] for name in self._wanted}

    def step(self, counters: Counters) -> None:
        update = self.update
        self._step = counters.steps
        self.sync_target(counters)
        learning_rate = update.learning_rate(counters)
        self.numbers[COUNT] += 1
        self._numbers[0] = 1 - learning_rate * update.weight_decay(counters)
        self._numbers[1:3] = update.optimizer.step_scalars(self.count, learning_rate)
        self._numbers[3] = update.target.tau(counters) if update.target and update.target.tau else 0
        self._run()
        if not all(np.isfinite(values).all() for values in self._wanted.values()):
            raise diverged(f"at step {counters.steps:,}")

    def counts_updates(self) -> bool:
        return True  # as Adam's corrections are worked out here

    def read_totals(self) -> Array:
        self.metric_totals[:] = self._totals.cpu().numpy()
        if not np.isfinite(self.metric_totals).all():
            raise diverged(f"by step {self._step:,}")
        return self.metric_totals

    def set_totals(self, totals: Array | float) -> None:
        super().set_totals(totals)
        self._totals.copy_(torch.from_numpy(self.metric_totals))

    def state_dict(self) -> State:
        self.moments[:] = self._moments.cpu().numpy()
        return super().state_dict()

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._moments.copy_(torch.from_numpy(self.moments))

    def _send_state(self) -> None:
        self._moments.copy_(torch.from_numpy(self.moments))
        self.set_totals(0.0)
