"""Turns lazy tensors into kernels: chooses the axis that each one's vectors run along, and so its result's layout.

It prefers the first axis, which is the batch. With that one innermost, a layer's weights need no transposing, layer
norm and softmax need no sums across a vector, and a head of two actions still fills whole vectors.
"""

import functools
import math
from collections.abc import Collection
from typing import NamedTuple

from relive.engine.native.elementary import FUNCTIONS
from relive.engine.native.tensors import (
    FLOAT32,
    Buffer,
    DType,
    Expression,
    Load,
    Operation,
    Shape,
    Tensor,
    loads,
    map_loads,
    walk,
)

# Rough costs in cycles, which only have to rank the choices.
_TRANSPOSE_CYCLES, _SCALAR_CYCLES, _HORIZONTAL_CYCLES, _FUNCTION_CYCLES = 0.3, 1.0, 5.0, 10.0
_OFF_BATCH_CYCLES = 0.5  # for each element of a result that later kernels would have to transpose
_FEWEST_TO_TRANSPOSE = 64
_CONFLICTING = 256  # rows that are a multiple of this apart compete for the same few places in the cache


class Kernel(NamedTuple):
    """One nest of loops: at each position of `shape`, `expression` is written to `out`, or folded along `reduced`."""

    shape: Shape
    expression: Expression
    out: Load
    vector: int | None = None  # the axis along which SIMD lanes lie
    fold: str = ""  # add, max or min
    reduced: tuple[int, ...] = ()
    batch: int | None = None  # the axis that was the tensor's first

    def extent(self, load: Load) -> int:
        """Returns how many elements a load reads, not counting those that are broadcast."""
        return math.prod(size for size, stride in zip(self.shape, load.strides, strict=True) if stride)

    def cycles(self, lanes: int) -> float:
        """Returns about how long it takes."""
        total, width = math.prod(self.shape), 1 if self.vector is None else self.shape[self.vector]
        parts = list(walk(self.expression))
        work = sum(_FUNCTION_CYCLES if one.name in FUNCTIONS else 0.5 for one in parts if isinstance(one, Operation))
        cycles = total / width * math.ceil(width / lanes) * (max(work, 0.5) if self.fold else work + 1.5)
        if self.vector in self.reduced:
            cycles = 1.5 * cycles + _HORIZONTAL_CYCLES * self.extent(self.out)
        return cycles + sum(self.extent(one) * self.moving_cycles(one) for one in loads(self.expression, self.out))

    def is_strided(self, load: Load) -> bool:
        return self.vector is not None and load.strides[self.vector] not in (0, 1)

    def is_transposable(self, load: Load) -> bool:
        is_large = self.extent(load) >= _FEWEST_TO_TRANSPOSE
        return is_large and load.dtype == FLOAT32 and load.index is None and 1 in load.strides

    def moving_cycles(self, load: Load) -> float:
        """Returns what each element costs, for not lying along the vector."""
        if not self.is_strided(load):
            return 0
        return _TRANSPOSE_CYCLES if self.is_transposable(load) else _SCALAR_CYCLES


class Planner:
    """Collects `kernels`, in an order in which they can run."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.kernels: list[Kernel] = []
        self._computed: dict[object, Tensor] = {}
        self._moved: dict[object, Load] = {}

    def stored(self, x: Tensor) -> Tensor:
        """Returns `x`, computed if it is not yet."""
        return x if x.is_stored else self.compute(x)

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        if view := x.reshaped(shape) or self.stored(x).reshaped(shape):
            return view
        view = self.write(self.stored(x), self.empty(x.shape, x.dtype)).reshaped(shape)
        assert view
        return view

    def empty(self, shape: Shape, dtype: DType, minor: int | None = None) -> Tensor:
        """Returns a temporary in C order, or with the axis `minor` innermost and each of its runs aligned."""
        groups = [[axis] for axis in range(len(shape))]
        order = groups if minor is None else [*groups[:minor], *groups[minor + 1 :], groups[minor]]
        return self._allocate(shape, dtype, order, is_private=minor is not None and len(shape) == 2)

    def _allocate(self, shape: Shape, dtype: DType, groups: list[list[int]], is_private: bool = False) -> Tensor:
        strides, size = [0] * len(shape), 1
        is_padded = groups != sorted(groups) or (is_private and len(groups) > 1)
        for group in reversed(groups):
            for axis in reversed(group):
                strides[axis] = size if shape[axis] > 1 else 0
                size *= shape[axis]
            if is_padded and group is groups[-1] and size > self.lanes:
                size += -size % self.lanes
                size += self.lanes * (size % _CONFLICTING == 0)
        return Tensor(shape, Load(Buffer(dtype, size), 0, tuple(strides)))

    def compute(self, x: Tensor, fold: str = "", axes: Collection[int] = (), into: Tensor | None = None) -> Tensor:
        """Returns `x` in memory, or its fold along `axes`, which keep a size of 1. `into` has as many elements."""
        axes = tuple(axis for axis in sorted(axes) if x.shape[axis] > 1)
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        if into:
            return self.write(x, into.reshaped(shape) or into, fold, axes)
        if (key := (x, fold, axes)) not in self._computed:
            self._computed[key] = x if x.is_stored and not axes else self._plan(x, None, fold, axes)
        return self._computed[key]

    def write(self, x: Tensor, into: Tensor, fold: str = "", axes: tuple[int, ...] = ()) -> Tensor:
        """Computes `x` into that memory, which it returns."""
        return self._plan(x, into, fold, axes) if into.size else into

    def scatter(self, x: Tensor, into: Tensor) -> None:
        """Writes `x` to a tensor whose load has an index, one element at a time and in order."""
        assert isinstance(into.expression, Load)
        self.kernels.append(Kernel(x.shape, x.expression, into.expression))

    def _plan(self, x: Tensor, into: Tensor | None, fold: str, axes: tuple[int, ...]) -> Tensor:
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
        groups = self._groups(x, into, axes)
        sizes = tuple(math.prod(x.shape[axis] for axis in group) for group in groups)
        reduced = tuple(i for i, group in enumerate(groups) if group[0] in axes)
        batch = next((i for i, group in enumerate(groups) if 0 in group and i not in reduced), None)

        is_image = sum(size > 1 for size in shape) > 3  # which does best with its channels innermost

        def merged(tensor: Tensor) -> Expression:
            return tensor.view(sizes, lambda old: [old[group[-1]] for group in groups]).expression

        def option(vector: int | None) -> tuple[float, Kernel, Tensor]:
            minor = vector if vector not in reduced else None if is_image else batch
            kept = [group for i, group in enumerate(groups) if i not in reduced and i != minor]
            out = into or self._allocate(shape, x.dtype, sorted(kept) + ([] if minor is None else [groups[minor]]))
            place = merged(out)
            assert isinstance(place, Load)
            kernel = Kernel(sizes, expression, place, vector, fold if reduced else "", reduced, batch)
            is_off_batch = not (into or is_image) and batch is not None and minor != batch
            saved = sum(
                kernel.extent(one) * kernel.moving_cycles(one) for one in own if _key(kernel, one) in self._moved
            )
            return kernel.cycles(self.lanes) - saved + is_off_batch * _OFF_BATCH_CYCLES * out.size, kernel, out

        expression = merged(x)
        own = loads(expression)
        options = [option(vector) for vector in range(len(groups)) or [None]]
        if x.is_stored and not reduced and into:  # a copy, whose vectors are those that it writes
            options = [one for one in options if not one[1].is_strided(one[1].out)] or options
        _, kernel, out = min(options, key=lambda one: one[0])
        self._add(kernel)
        return out

    def _groups(self, x: Tensor, into: Tensor | None, axes: tuple[int, ...]) -> list[list[int]]:
        """Returns the axes, outermost in memory first. Short ones that lie end to end everywhere make one group."""
        views = [one.strides for one in loads(x.expression, *([into.expression] if into else []))]
        views.sort(key=lambda strides: -math.prod(size for size, one in zip(x.shape, strides, strict=True) if one))
        order = [axis for axis, size in enumerate(x.shape) if size > 1]
        order.sort(key=lambda axis: [abs(strides[axis]) or math.inf for strides in views], reverse=True)
        groups = list[list[int]]()
        for axis in order:
            outer = groups[-1][-1] if groups else None
            is_long_run = x.shape[axis] >= 2 * self.lanes and any(strides[axis] == 1 for strides in views)
            if (
                outer is not None
                and not is_long_run
                and (outer in axes) == (axis in axes)
                and all(strides[outer] == strides[axis] * x.shape[axis] for strides in views)
            ):
                groups[-1].append(axis)
            else:
                groups.append([axis])
        return groups

    def _add(self, kernel: Kernel) -> None:
        """Adds the kernel, with copies before and after it for whatever lies across its vectors."""
        if isinstance(kernel.expression, Load) and kernel.expression.index is None and not kernel.fold:
            self.kernels.append(kernel)
            return
        expression = map_loads(functools.partial(self._along_vector, kernel), kernel.expression)
        out = kernel.out
        if kernel.is_strided(out) and kernel.is_transposable(out):
            shape = _shape_of(kernel, out)
            staged = self.empty(shape, out.dtype, kernel.vector)
            assert isinstance(staged.expression, Load)
            self.kernels.append(kernel._replace(expression=expression, out=staged.expression))
            self.write(staged, Tensor(shape, out))
        else:
            self.kernels.append(kernel._replace(expression=expression))

    def _along_vector(self, kernel: Kernel, load: Load) -> Load:
        is_reused = kernel.extent(load) < math.prod(kernel.shape) and load.index is None
        if not (kernel.is_strided(load) and (is_reused or kernel.is_transposable(load))):
            return load
        shape = _shape_of(kernel, load)
        axes = sorted((axis for axis, size in enumerate(shape) if size > 1), key=lambda axis: load.strides[axis])
        if (key := _key(kernel, load)) not in self._moved:
            copy = self.write(Tensor(shape, load), self.empty(shape, load.dtype, kernel.vector)).permute(*axes)
            assert isinstance(copy.expression, Load)
            self._moved[key] = copy.expression
        moved = self._moved[key]
        strides = dict(zip(axes, moved.strides, strict=True))
        return moved._replace(strides=tuple(strides.get(axis, 0) for axis in range(len(shape))))


def _shape_of(kernel: Kernel, load: Load) -> Shape:
    return tuple(size if stride else 1 for size, stride in zip(kernel.shape, load.strides, strict=True))


def _key(kernel: Kernel, load: Load) -> object:
    """Names a load's copy along the kernel's vector, whatever the order of the kernel's axes."""
    axes = enumerate(zip(load.strides, kernel.shape, strict=True))
    runs = sorted(
        ((stride, size, axis == kernel.vector) for axis, (stride, size) in axes if stride), key=lambda run: run[0]
    )
    return load.buffer, load.offset, tuple(runs)
