"""Runs a PyTorch function over fixed arrays: as machine code, as an ONNX Runtime graph, or eagerly.

All three read the modules' own memory, so there is one copy of every weight and nothing to keep in step.
"""

import contextlib
import functools
import platform
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite
import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from relive.core import machine_code
from relive.core.calls import Stage, sequence
from relive.core.errors import ReliveError
from relive.core.types import Array, Arrays
from relive.engine.graph import Untraceable
from relive.engine.native.compiler import compile_graph
from relive.engine.native.draws import native_draw
from relive.engine.pytree import map_leaves, named_leaves
from relive.engine.runtime import bind, open_session
from relive.engine.tracing import Trace, trace

Function = Callable[[Any], dict[str, Tensor]]
_EXECUTORS = ("native", "onnx", "eager")  # each is what the one before falls back to


class Engine:
    """Compiles PyTorch functions for the CPU. `networks` holds every weight and buffer that they read."""

    device = torch.device("cpu")

    def __init__(self, networks: nn.Module, executor: str, threads: int, seed: int) -> None:
        self.networks = networks
        self.threads = threads
        self._wanted = executor
        self.uses_bfloat16 = False  # in updates: for large products in machine code, or as autocast allows
        self.executor = executor if executor in _EXECUTORS else "native"  # the slowest that anything has needed
        self.notice = ""
        # The state of the generator behind dropout and the like, apart from the caller's own.
        self.generator = torch.Generator().manual_seed(seed).get_state()
        self._originals = [
            (module, name, tensor, tensor.detach())
            for module in networks.modules()
            for name, tensor in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
        ]

    def tensors(self) -> dict[str, Tensor]:
        return dict(self.networks.named_parameters()) | dict(self.networks.named_buffers())

    def platform(self) -> str:
        """Returns a description of all that rounding depends on."""
        cpu = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
        versions = f"torch {torch.__version__}, onnxruntime {onnxruntime.__version__}"
        if self.executor == "native":
            versions = f"torch {torch.__version__}, llvmlite {llvmlite.__version__} for {machine_code.host().cpu}"
        precision = ", bfloat16" if self.uses_bfloat16 else ""
        return f"({cpu}, {versions}, executor {self.executor}, threads {self.threads}{precision})"

    def precision(self) -> contextlib.AbstractContextManager[Any]:
        if not self.uses_bfloat16 or self.executor in ("native", "onnx"):
            return contextlib.nullcontext()
        # Its cache would hand a weight that was first cast for a target, with no gradient, to the loss.
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)

    def to_host(self) -> None:
        """Brings what has been learned to the host's memory. On a CPU it is there already, as for the next two."""

    def to_device(self) -> None:
        """Follows any change to the tensors in the host's memory."""

    def publish(self) -> None:
        """Follows a change to those that no update trains."""

    def probe(self, function: Function, inputs: Any) -> Arrays:
        """Returns `function`'s outputs for these inputs, and leaves all state as it was."""
        with self.preserve_state():
            results = function(map_leaves(torch.from_numpy, inputs))
            return {name: tensor.detach().numpy().copy() for name, tensor in results.items()}

    def compile(
        self, function: Function, inputs: Any, outputs: Arrays, threads: int | None = None, is_update: bool = False
    ) -> Stage:
        """Returns a call that applies `function` to what the `inputs` arrays then hold, and fills `outputs`."""
        if self._wanted == "eager":
            return self._eager(function, inputs, outputs)
        expected = self.probe(function, inputs)  # an error in the user's code surfaces here, with its traceback
        failure: Exception | None = None
        recording = None
        arguments = map_leaves(torch.from_numpy, inputs)
        named = self.tensors() | dict(named_leaves(arguments, "input"))
        for executor in _EXECUTORS[:2] if self._wanted == "auto" else [self._wanted]:
            try:
                recording = recording or self.record(function, arguments, named)
                with self.preserve_state():
                    call = self._bound(recording, named, outputs, threads or self.threads, executor)
                with self.preserve_state():
                    call()
                check_agreement(outputs, expected)
                if is_update and self.uses_bfloat16:  # after the check, whose margins are float32's
                    with self.preserve_state():
                        call = self._bound(recording, named, outputs, threads or self.threads, executor, True)
            except Exception as error:  # any PyTorch version may fail in its own way, and eager still works
                failure = error
                if recording is None:  # tracing itself failed, which no executor mends
                    break
                continue
            if failure:
                self._fall_back("onnx", f"Running on ONNX Runtime, which is slower, as {failure_reason(failure)}.")
            return call
        assert failure
        if self._wanted != "auto":
            raise ReliveError(
                f"The network cannot be traced: {failure_reason(failure)}. Use executor=auto or eager."
            ) from failure
        self._fall_back("eager", f"Running eagerly, which is slower, as tracing failed: {failure_reason(failure)}.")
        return self._eager(function, inputs, outputs)

    def _fall_back(self, executor: str, notice: str) -> None:
        self.executor = max(self.executor, executor, key=_EXECUTORS.index)
        self.notice = self.notice or notice

    def compile_with_outputs(self, function: Function, inputs: Any) -> Callable[[], Arrays]:
        """Returns a call, on one thread, that gives `function`'s outputs. They last until the next call."""
        outputs = self.probe(function, inputs)
        run = self.compile(function, inputs, outputs, threads=1)

        def call() -> Arrays:
            run()
            return outputs

        return call

    def _eager(self, function: Function, inputs: Any, outputs: Arrays) -> Stage:
        arguments = map_leaves(torch.from_numpy, inputs)

        def call() -> None:
            with self.own_torch():
                for name, tensor in function(arguments).items():
                    outputs[name][...] = tensor.detach().numpy()
                self.rebind_tensors()

        return call

    def rebind_tensors(self) -> None:
        """Moves a weight or buffer that the user's code replaced back into the memory that is trained and saved."""
        for module, name, tensor, original in self._originals:
            now = getattr(module, name)
            if now is not tensor or now.data_ptr() != original.data_ptr():
                if now.shape != original.shape:
                    raise ReliveError(f"Your network's {name} changes its shape as it runs. Give it a fixed one.")
                original.copy_(now.detach())
                tensor.data = original
                setattr(module, name, tensor)

    @contextlib.contextmanager
    def preserve_state(self) -> Iterator[None]:
        """Undoes what is done to weights, buffers and the generator within."""
        saved = [
            (tensor, tensor.clone()) for tensor in (*(original for *_, original in self._originals), self.generator)
        ]
        try:
            with self.own_torch():
                yield
        finally:
            self.rebind_tensors()
            for tensor, copy in saved:
                tensor.copy_(copy)

    def record(self, function: Function, arguments: Any, named: dict[str, Tensor], keep_shapes: bool = False) -> Trace:
        def whole() -> dict[str, Tensor]:
            results = function(arguments)
            self.rebind_tensors()  # so that a replacement is traced as a change in place
            return results

        with self.preserve_state():
            return trace(whole, named, keep_shapes)

    def _bound(
        self,
        recording: Trace,
        named: dict[str, Tensor],
        outputs: Arrays,
        threads: int,
        executor: str,
        uses_bfloat16: bool = False,
    ) -> Stage:
        arrays = {name: tensor.detach().numpy() for name, tensor in named.items()}
        arrays |= {name: draw().numpy().copy() for name, draw in recording.draws.items()}
        draws = [
            native_draw(draw, self.generator, arrays[name]) or functools.partial(self._draw, draw, arrays[name])
            for name, draw in recording.draws.items()
        ]
        written = {output: arrays[name] for name, output in recording.writes.items()}
        if executor == "native":
            graph = compile_graph(recording.model, arrays, outputs | written, threads, uses_bfloat16=uses_bfloat16)
            return sequence([*draws, graph])
        new = {name: array.copy() for name, array in written.items()}
        run = bind(open_session(recording.model.SerializeToString(), threads), arrays, outputs | new)
        return sequence([*draws, run, *(functools.partial(np.copyto, written[name], new[name]) for name in new)])

    def _draw(self, draw: Callable[[], Tensor], out: Array) -> None:
        with self.own_torch():
            out[...] = draw().numpy()

    @contextlib.contextmanager
    def own_torch(self) -> Iterator[None]:
        """Swaps in the run's generator and thread count, which in PyTorch are global."""
        generator = torch.get_rng_state()
        threads = torch.get_num_threads()
        torch.set_rng_state(self.generator)
        torch.set_num_threads(self.threads)
        try:
            yield
        finally:
            self.generator.copy_(torch.get_rng_state())
            torch.set_rng_state(generator)
            torch.set_num_threads(threads)


def check_agreement(found: Arrays, expected: Arrays) -> None:
    """Raises Untraceable unless a graph's outputs reproduce PyTorch's.

    Gradients get a wide margin, since rounding may switch a ReLU on for one sample, and actions are not compared,
    since it may break a tie.
    """

    def length(array: Array) -> float:
        return float(np.linalg.norm(array[np.isfinite(array)].astype(float)))

    floats = {name: array for name, array in expected.items() if array.dtype.kind == "f"}
    largest = max(map(length, floats.values()), default=0.0)
    for name, array in floats.items():
        is_finite = np.isfinite(array)
        error = length(found[name][is_finite] - array[is_finite])
        margin = (0.05 if name.startswith("gradient/") else 1e-3) * length(array) + 1e-5 * largest
        if not np.isfinite(found[name][is_finite]).all() or error > margin:
            raise Untraceable(f"the graph and PyTorch disagree on {name}")


def failure_reason(error: Exception) -> str:
    """Returns why tracing failed, as a clause for a message."""
    text = str(error).strip().partition("\n")[0].rstrip(".")
    return (
        text if isinstance(error, Untraceable) else f"it met an unsupported case ({type(error).__name__}: {text[:200]})"
    )
