"""Watches a PyTorch function run once, backward pass included, and writes down what it did as a graph.

This is the only file that leans on PyTorch's less stable interfaces. It uses a dispatch mode rather than `make_fx`,
whose imports alone take longer than learning CartPole.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from relive.core.types import Array
from relive.engine.graph import Graph, Untraceable, Value
from relive.engine.lowering import RULES
from relive.engine.pytree import map_leaves

# Random operations whose result depends on no tensor's values, and so can be drawn before the graph runs.
_DRAWS = {"bernoulli_", "normal_", "uniform_", "rand", "randn", "randint", "rand_like", "randn_like"}


@dataclass(frozen=True)
class Trace:
    """A traced function: its ONNX model, the random draws that it needs, and the tensors that it changes."""

    model: onnx.ModelProto
    draws: "dict[str, functools.partial[Tensor]]"  # random inputs, in the order in which the function drew them
    writes: dict[str, str]  # for each named tensor that the function changes, the output with its new value


def trace(function: Callable[[], dict[str, Tensor]], named: dict[str, Tensor], keep_shapes: bool = False) -> Trace:
    """Returns a trace of `function`. The `named` tensors become inputs, and any other that it reads a constant."""
    recorder = _Recorder(named)
    # Without their fused kernels, recurrent layers and attention run as plain operations that can be lowered.
    used_onednn, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False  # type: ignore[assignment]
    try:
        with sdpa_kernel(SDPBackend.MATH), _NoEscape(), recorder:
            results = function()
    finally:
        torch.backends.mkldnn.enabled = used_onednn
    outputs = {name: recorder.value(tensor) for name, tensor in results.items()}
    writes = {name: f"{name}:new" for name, tensor in named.items() if _storage(tensor) in recorder.written}
    outputs |= {output: recorder.value(named[name]) for name, output in writes.items()}
    return Trace(recorder.graph.model(outputs, keep_shapes), recorder.draws, writes)


class _NoEscape(TorchFunctionMode):
    """Values read out of a tensor would be frozen into the graph without a word."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("numpy", "tolist", "__array__", "item", "__bool__", "__float__"):
            raise Untraceable(f"it reads a tensor's value in Python ({func.__name__.strip('_')})")
        return func(*args, **(kwargs or {}))


class _Recorder(TorchDispatchMode):
    """Lowers each ATen operation to ONNX as it runs."""

    def __init__(self, named: dict[str, Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph = Graph()
        self.draws: dict[str, functools.partial[Tensor]] = {}
        self.written: set[int] = set()
        # Tensors are told apart by the memory they show, since autograd hands back new objects for old ones.
        self._values: dict[int, dict[tuple[Any, ...], Value]] = {}
        self._alive: list[Tensor] = []  # so that no address is used twice
        self._decomposing: list[Any] = []
        self._unnamed: set[int] = set()
        for name, tensor in named.items():
            self._remember(tensor, self.graph.input(name, tensor.shape, _dtype(tensor)))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # spares the import of torch's compiler

    def value(self, tensor: Tensor) -> Value:
        views = self._values.get(_storage(tensor), {})
        if _layout(tensor) in views:
            return views[_layout(tensor)]
        for (offset, shape, _, dtype, is_contiguous), other in views.items():
            # After a change in place, another view of just the same elements is a reshape of the changed one.
            is_same = (offset, shape.numel(), dtype) == (tensor.storage_offset(), tensor.numel(), tensor.dtype)
            if is_same and is_contiguous and tensor.is_contiguous():
                return self.graph.reshape(other, tensor.shape)
        if _storage(tensor) in self._values and tensor.numel() and _storage(tensor) not in self._unnamed:
            raise Untraceable("it changes part of a tensor in place, or views one with odd strides")
        self._unnamed.add(_storage(tensor))
        return self._constant(tensor)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        is_in_place = name.endswith("_")
        if name == "lift_fresh":  # a torch.tensor(...) made inside the function
            self._constant(args[0])
            return args[0]
        if name == "as_strided":  # a view, which `value` works out from its memory when it is used
            self.value(args[0])
            return func(*args, **kwargs)
        if name in _DRAWS:
            return self._draw(func, args, kwargs, is_in_place)
        rule = RULES.get(name.removesuffix("_")) if func.namespace == "aten" else None
        if "out" in kwargs or func in self._decomposing:  # some definitions go round in a circle
            raise Untraceable(f"{func} has no lowering")
        if rule is None:
            self._decomposing.append(func)
            with self:
                result = _decompose(func, args, kwargs)
            self._decomposing.pop()
            return result
        values, options = map_leaves(
            lambda leaf: self.value(leaf) if isinstance(leaf, Tensor) else leaf, (args, kwargs)
        )
        result = func(*args, **kwargs)
        is_many = isinstance(result, list | tuple)
        tensors = list(result) if is_many else [result]
        blanks = [tensor if tensor is None else Value("", tuple(tensor.shape), _dtype(tensor)) for tensor in tensors]
        lowered = rule(self.graph, blanks if is_many else blanks[0], *values, **options)
        if is_in_place:
            self._overwrite(result)
        for tensor, blank, made in zip(tensors, blanks, lowered if is_many else [lowered], strict=True):
            if blank is not None:
                self._remember(tensor, made if isinstance(made, Value) else Value(made or "", blank.shape, blank.dtype))
        return result

    def _draw(self, func: Any, args: Any, kwargs: Any, is_in_place: bool) -> Tensor:
        if any(isinstance(argument, Tensor) for argument in args[1:]):
            raise Untraceable(f"{func} draws from a distribution that a tensor sets")
        result: Tensor = func(*args, **kwargs)
        name = f"#draw{len(self.draws)}"
        self.draws[name] = functools.partial(func, *args, **kwargs)
        if is_in_place:
            self._overwrite(result)
        self._remember(result, self.graph.input(name, result.shape, _dtype(result)))
        return result

    def _overwrite(self, tensor: Tensor) -> None:
        """Records a change in place, after which other views of the same elements are out of date."""
        storage = _storage(tensor)
        if storage in self._unnamed:
            raise Untraceable("it changes a tensor that is not a registered buffer")
        views = self._values.get(storage, {})
        changed = _places(_layout(tensor))
        self._values[storage] = {one: views[one] for one in views if not np.isin(_places(one), changed).any()}
        self.written.add(storage)

    def _constant(self, tensor: Tensor) -> Value:
        with torch._C.DisableTorchFunction():
            name = self.graph.constant(tensor.detach().numpy(), _dtype(tensor))
        return self._remember(tensor, Value(name, tuple(tensor.shape), _dtype(tensor)))

    def _remember(self, tensor: Tensor, value: Value) -> Value:
        self._alive.append(tensor)
        # The first name for a view stays: x.t().t() must not rename x.
        return self._values.setdefault(_storage(tensor), {}).setdefault(_layout(tensor), value)


def _decompose(func: Any, args: Any, kwargs: Any) -> Any:
    """Runs PyTorch's own definition of an operation in terms of simpler ones."""
    from torch._decomp import decomposition_table

    if func.namespace == "prims" and hasattr(func, "impl_aten"):
        return func.impl_aten(*args, **kwargs)
    result = func.decompose(*args, **kwargs)
    if result is NotImplemented and func in decomposition_table:
        result = decomposition_table[func](*args, **kwargs)
    if result is NotImplemented:
        raise Untraceable(f"{func} has no lowering")
    return result


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_contiguous()


def _places(layout: tuple[Any, ...]) -> Array:
    """Returns where in its storage each element of a view lies."""
    offset, shape, strides, *_ = layout
    places: Array = offset + np.tensordot(np.array(strides, int), np.indices(shape), 1)
    return places


def _dtype(tensor: Tensor) -> np.dtype[Any]:
    if tensor.is_complex() or tensor.dtype == torch.bfloat16:
        raise Untraceable(f"it uses {tensor.dtype} numbers")
    return np.dtype(str(tensor.dtype).removeprefix("torch."))
