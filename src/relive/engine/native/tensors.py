"""Lazy tensors: a shape, and an expression that gives any one element.

Arithmetic only grows the expression, and a view only changes the strides of its loads. So elementwise work fuses, and
nothing is computed until the planner stores it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from relive.core.types import Array

Shape = tuple[int, ...]
DType = np.dtype[Any]
BOOL, INT32, INT64, FLOAT32, FLOAT64 = map(np.dtype, (bool, np.int32, np.int64, np.float32, np.float64))
COMPARISONS = ("eq", "lt", "le")


@dataclass(eq=False)
class Buffer:
    """Flat memory: a caller's `array`, or else a temporary that the schedule places."""

    dtype: DType
    size: int
    array: Array | None = None


class Load(NamedTuple):
    """The element at `offset` + the position times the `strides`, plus `index` if there is one."""

    buffer: Buffer
    offset: int
    strides: Shape
    index: Any = None  # an Expression, for a gather or a scatter

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype


class Constant(NamedTuple):
    """The same number at every position."""

    value: float
    dtype: DType


class Operation(NamedTuple):
    """One of `codegen`'s instructions, or one of the `elementary` functions."""

    name: str
    dtype: DType
    arguments: tuple[Any, ...]


Expression = Load | Constant | Operation


def walk(expression: Expression) -> Iterator[Expression]:
    """Yields the expression and all its parts."""
    yield expression
    if isinstance(expression, Operation):
        for argument in expression.arguments:
            yield from walk(argument)
    elif isinstance(expression, Load) and expression.index is not None:
        yield from walk(expression.index)


def loads(*expressions: Expression) -> list[Load]:
    """Returns the distinct loads in these expressions, in order."""
    return list(dict.fromkeys(part for one in expressions for part in walk(one) if isinstance(part, Load)))


def map_loads(change: Callable[[Load], Load], expression: Expression) -> Any:
    """Returns the expression with `change` applied to each load."""
    if isinstance(expression, Operation):
        return expression._replace(arguments=tuple(map_loads(change, one) for one in expression.arguments))
    if isinstance(expression, Constant):
        return expression
    has_index = expression.index is not None
    return change(expression._replace(index=map_loads(change, expression.index)) if has_index else expression)


def packed_strides(shape: Sequence[int]) -> Shape:
    """Returns the strides of a C-ordered array, with 0 for an axis of one element."""
    return tuple(math.prod(shape[axis + 1 :]) if size > 1 else 0 for axis, size in enumerate(shape))


@dataclass(frozen=True)
class Tensor:
    """Its operators broadcast as NumPy's do. A number beside a tensor takes that one's type."""

    shape: Shape
    expression: Expression

    @classmethod
    def of(cls, array: Array) -> "Tensor":
        """Returns a tensor that is this very memory, which must be contiguous."""
        if not array.flags.c_contiguous:
            raise ValueError("an array is not contiguous")
        return cls(array.shape, Load(Buffer(array.dtype, array.size, array), 0, packed_strides(array.shape)))

    @classmethod
    def full(cls, value: float, dtype: DType, shape: Shape = ()) -> "Tensor":
        return cls(shape, Constant(dtype.type(value).item(), dtype))

    @property
    def dtype(self) -> DType:
        return self.expression.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_stored(self) -> bool:
        """Whether an element takes no more than a load."""
        own = self.expression
        return isinstance(own, Constant) or (isinstance(own, Load) and own.index is None)

    def view(self, shape: Sequence[int], strides: Callable[[Shape], Sequence[int]], start: Shape = ()) -> "Tensor":
        """Returns a view that begins at the position `start`. `strides` gives each load's new ones from its old."""

        def moved(load: Load) -> Load:
            offset = load.offset + sum(map(math.prod, zip(start, load.strides, strict=False)))
            new = tuple(stride if size > 1 else 0 for stride, size in zip(strides(load.strides), shape, strict=True))
            return load._replace(offset=offset, strides=new)

        return Tensor(tuple(shape), map_loads(moved, self.expression))

    def expand(self, shape: Shape) -> "Tensor":
        return self if shape == self.shape else self.view(shape, lambda old: (0,) * (len(shape) - len(old)) + old)

    def permute(self, *order: int) -> "Tensor":
        return self.view([self.shape[axis] for axis in order], lambda old: [old[axis] for axis in order])

    def unsqueeze(self, axis: int) -> "Tensor":
        axis %= len(self.shape) + 1
        return self.view((*self.shape[:axis], 1, *self.shape[axis:]), lambda old: (*old[:axis], 0, *old[axis:]))

    def narrow(self, axis: int, start: int, length: int, step: int = 1) -> "Tensor":
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return self.view(shape, lambda old: (*old[:axis], old[axis] * step, *old[axis + 1 :]), (*[0] * axis, start))

    def reshaped(self, shape: Shape) -> "Tensor | None":
        """Returns a view with this shape, or None if the elements would have to move."""
        strides = {load.strides: _restrided(self.shape, load.strides, shape) for load in loads(self.expression)}
        return None if None in strides.values() else self.view(shape, lambda old: strides[old] or ())

    def to(self, dtype: DType) -> "Tensor":
        if isinstance(self.expression, Constant) and math.isfinite(self.expression.value):
            return Tensor(self.shape, Constant(np.array(self.expression.value).astype(dtype).item(), dtype))
        return self if dtype == self.dtype else apply("cast", self, dtype=dtype)

    def where(self, chosen: "Tensor | float", other: "Tensor | float") -> "Tensor":
        return apply("select", self, chosen, other)

    def equals(self, other: "Tensor | float") -> "Tensor":
        return apply("eq", self, other)

    def __add__(self, other: "Tensor | float") -> "Tensor":
        return apply("add", self, other)

    def __sub__(self, other: "Tensor | float") -> "Tensor":
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> "Tensor":
        return apply("sub", other, self)

    def __mul__(self, other: "Tensor | float") -> "Tensor":
        return apply("mul", self, other)

    def __truediv__(self, other: "Tensor | float") -> "Tensor":
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> "Tensor":
        return apply("div", other, self)

    def __neg__(self) -> "Tensor":
        return apply("mul", self, -1)

    def __lt__(self, other: "Tensor | float") -> "Tensor":
        return apply("lt", self, other)

    def __gt__(self, other: "Tensor | float") -> "Tensor":
        return apply("lt", other, self)

    def __le__(self, other: "Tensor | float") -> "Tensor":
        return apply("le", self, other)

    def __ge__(self, other: "Tensor | float") -> "Tensor":
        return apply("le", other, self)

    def __and__(self, other: "Tensor | int") -> "Tensor":
        return apply("and", self, other)

    def __or__(self, other: "Tensor") -> "Tensor":
        return apply("or", self, other)

    def __invert__(self) -> "Tensor":
        return self.equals(False)

    __radd__, __rmul__ = __add__, __mul__


def apply(name: str, *operands: Tensor | float, dtype: DType | None = None) -> Tensor:
    """Returns the elementwise operation `name`, not yet computed."""
    typed = [one.dtype for one in operands[name == "select" :] if isinstance(one, Tensor)]
    kind = typed[0] if typed else FLOAT32
    tensors = [one if isinstance(one, Tensor) else Tensor.full(one, kind) for one in operands]
    shapes = {one.shape for one in tensors} - {()}
    shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
    arguments = tuple(one.expand(shape).expression for one in tensors)
    if name == "mul" and (one := Constant(1, kind)) in arguments:
        return Tensor(shape, arguments[arguments[0] == one])
    return Tensor(shape, Operation(name, dtype or (BOOL if name in COMPARISONS else kind), arguments))


def _restrided(old: Shape, strides: Shape, new: Shape) -> Shape | None:
    """Returns the strides that show the same elements in the same order with the `new` shape, if there are any."""
    runs = list[tuple[int, int]]()  # the length and stride of evenly spaced elements, innermost last
    for size, stride in zip(old, strides, strict=True):
        if runs and size > 1 and runs[-1][1] == size * stride:
            runs[-1] = (runs[-1][0] * size, stride)
        elif size > 1:
            runs.append((size, stride))
    found = list[int]()
    for size in reversed(new):
        length, stride = runs.pop() if size > 1 else (1, 0)
        if length % size:
            return None
        found.append(stride)
        runs += [(length // size, stride * size)] if length > size else []
    return tuple(reversed(found))
