"""What each ONNX operator does to lazy tensors."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from onnx import helper

from relive.engine.graph import Untraceable
from relive.engine.native.planner import Planner
from relive.engine.native.tensors import INT32, INT64, Constant, Load, Shape, Tensor, apply, loads

Operator = Callable[..., Any]
F = TypeVar("F", bound=Operator)
# These only compute, so they take tensors and attributes alone.
ELEMENTWISE: dict[str, Operator] = {
    "Identity": lambda x: x,
    "Cast": lambda x, to: x.to(helper.tensor_dtype_to_np_dtype(to)),
    "Neg": operator.neg,
    "Not": operator.invert,
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "And": operator.and_,
    "Or": operator.or_,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Equal": Tensor.equals,
    "Where": Tensor.where,
    "IsNaN": lambda x: ~x.equals(x),
    "Abs": lambda x: apply("abs", x) if x.dtype.kind == "f" else apply("max", x, 0 - x) if x.dtype.kind == "i" else x,
    "Sign": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: (x < 0).where(0, x),
    "LeakyRelu": lambda x, alpha: (x < 0).where(x * alpha, x),
    "Sigmoid": lambda x: 1 / (apply("exp", -x) + 1),
}
_SAME = dict(Sqrt="sqrt", Exp="exp", Log="log", Tanh="tanh", Sin="sin", Cos="cos", Atan="atan", Erf="erf", Min="min")
_SAME |= dict(Floor="floor", Ceil="ceil", Round="rint", Max="max")
ELEMENTWISE |= {name: functools.partial(apply, own) for name, own in _SAME.items()}
# These also take the planner first, and as `into` the caller's array that their result is for, if any.
OPERATORS: dict[str, Operator] = {}
_MOST_SELECTED = 8  # up to so many choices, a gather is a chain of selects
_LONGEST_PAIRED = 256  # axis, for the operators that pair each element with all the others


def _elementwise(function: F) -> F:
    ELEMENTWISE[function.__name__.title().replace("_", "")] = function
    return function


def operator_for(*names: str) -> Callable[[F], F]:
    """Registers an operator that needs the planner."""

    def register(function: F) -> F:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


@_elementwise
def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    x = (x < low).where(low, x) if low else x
    return (x > high).where(high, x) if high else x


@_elementwise
def _hard_sigmoid(x: Tensor, alpha: float, beta: float) -> Tensor:
    if alpha > 1e37 and not beta:  # the step in ReLU's gradient
        return (x > 0).where(Tensor.full(1, x.dtype), 0)
    return apply("min", apply("max", x * alpha + beta, 0), 1)


@_elementwise
def _gelu(x: Tensor, approximate: bytes = b"none") -> Tensor:
    if approximate == b"tanh":
        return x * 0.5 * (apply("tanh", (x * x * 0.044715 + 1) * x * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * (apply("erf", x * math.sqrt(0.5)) + 1)


@_elementwise
def _pow(x: Tensor, y: Tensor) -> Tensor:
    exponent = y.expression.value if isinstance(y.expression, Constant) else math.nan
    if exponent in (-4, -3, -2, -1, -0.5):
        return 1 / _pow(x, Tensor.full(-exponent, y.dtype, y.shape))
    if exponent in (1, 2, 3, 4):
        return functools.reduce(operator.mul, [x] * int(exponent)).expand(np.broadcast_shapes(x.shape, y.shape))
    return apply("sqrt", x) if exponent == 0.5 and y.size == 1 else apply("pow", x, y)


def numbers(x: Tensor) -> list[Any]:
    """Returns the values of a tensor that is a constant of the graph, such as a shape."""
    if isinstance(x.expression, Constant):
        return [x.expression.value] * x.size
    assert isinstance(x.expression, Load) and x.expression.buffer.array is not None
    return list(x.expression.buffer.array.reshape(-1).tolist())


def positions(x: Tensor, axis: int, size: int | None = None) -> Tensor:
    """Returns each element's index along `axis`, shaped to broadcast against `x`."""
    length = size or x.shape[axis]
    return Tensor.of(np.arange(length, dtype=INT32).reshape(-1, *[1] * (len(x.shape) - 1 - axis)))


def _finish(p: Planner, x: Tensor, axes: Sequence[int], keepdims: int) -> Tensor:
    return x if keepdims else p.reshape(x, tuple(size for axis, size in enumerate(x.shape) if axis not in axes))


def _reduction(fold: str, before: Operator = lambda x: x, is_mean: bool = False) -> Operator:
    def reduce(p: Planner, x: Tensor, axes: Tensor | None = None, *, keepdims: int = 1, into: Any) -> Tensor:
        along = [axis % len(x.shape) for axis in numbers(axes)] if axes else range(len(x.shape))
        result = p.compute(before(x), fold, along, None if is_mean else into)
        return _finish(p, result / (x.size // result.size) if is_mean else result, along, keepdims)

    return reduce


OPERATORS |= {
    "ReduceSum": _reduction("add"),
    "ReduceMean": _reduction("add", is_mean=True),
    "ReduceSumSquare": _reduction("add", lambda x: x * x),
    "ReduceMax": _reduction("max"),
    "ReduceMin": _reduction("min"),
}


@operator_for("ReduceLogSumExp")
def _log_sum_exp(p: Planner, x: Tensor, axes: Tensor | None = None, *, keepdims: int = 1, into: Any) -> Tensor:
    along = [axis % len(x.shape) for axis in numbers(axes)] if axes else range(len(x.shape))
    x = p.stored(x)
    largest = p.compute(x, "max", along)
    shift = p.stored((apply("abs", largest) < math.inf).where(largest, 0))
    return _finish(p, apply("log", p.compute(apply("exp", x - shift), "add", along)) + shift, along, keepdims)


@operator_for("Softmax")
def _softmax(p: Planner, x: Tensor, *, axis: int, into: Any) -> Tensor:
    x, axes = p.stored(x), [axis % len(x.shape)]
    weights = p.stored(apply("exp", x - p.compute(x, "max", axes)))
    return weights * p.stored(1 / p.compute(weights, "add", axes))


@operator_for("LogSoftmax")
def _log_softmax(p: Planner, x: Tensor, *, axis: int, into: Any) -> Tensor:
    x, axes = p.stored(x), [axis % len(x.shape)]
    shifted = x - p.compute(x, "max", axes)
    return shifted - p.stored(apply("log", p.compute(apply("exp", shifted), "add", axes)))


@operator_for("LayerNormalization")
def _layer_norm(
    p: Planner, x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int, epsilon: float, into: Any
) -> list[Tensor]:
    axes = range(axis % len(x.shape), len(x.shape))
    count = math.prod(x.shape[axis:])
    x = p.stored(x)
    mean = p.stored(p.compute(x, "add", axes) / count)
    centred = x - mean
    gain = p.stored(1 / apply("sqrt", p.compute(centred * centred, "add", axes) / count + epsilon))
    scaled = centred * gain * p.stored(scale)
    return [scaled + p.stored(bias) if bias else scaled, mean, gain]


def _arg_extreme(fold: str) -> Operator:
    def find(p: Planner, x: Tensor, *, axis: int, keepdims: int, into: Any) -> Tensor:
        x, axis = p.stored(x), axis % len(x.shape)
        is_best = x.equals(p.compute(x, fold, [axis])) | ~x.equals(x)
        first = p.compute(is_best.where(positions(x, axis), x.shape[axis] - 1), "min", [axis])
        return _finish(p, first, [axis], keepdims).to(INT64)

    return find


OPERATORS |= {"ArgMax": _arg_extreme("max"), "ArgMin": _arg_extreme("min")}


def _pairs(p: Planner, x: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the elements along `axis`, all the others along a new axis after it, and the indices of both."""
    if x.shape[axis] > _LONGEST_PAIRED:
        raise Untraceable("it sorts or accumulates along too long an axis")
    own, others = p.stored(x).unsqueeze(axis + 1), p.stored(x).unsqueeze(axis)
    return own, others, positions(own, axis), positions(others, axis + 1)


@operator_for("CumSum")
def _cumulative_sum(p: Planner, x: Tensor, along: Tensor, *, into: Any) -> Tensor:
    axis = numbers(along)[0] % len(x.shape)
    _, others, i, j = _pairs(p, x, axis)
    return p.reshape(p.compute((j <= i).where(others, 0), "add", [axis + 1]), x.shape)


@operator_for("TopK")
def _top_k(p: Planner, x: Tensor, k: Tensor, *, axis: int, largest: int, into: Any) -> list[Tensor]:
    """An element's rank is the number of others that come before it. NaN counts as the largest."""
    axis %= len(x.shape)
    own, others, i, j = _pairs(p, x, axis)
    high, low = (others, own) if largest else (own, others)
    is_tie = own.equals(others) | (~own.equals(own) & ~others.equals(others))
    is_before = is_tie.where(j < i, (high > low) | ~high.equals(high))
    ranks = p.reshape(p.compute(is_before.to(INT32), "add", [axis + 1]), x.shape)
    sources = (p.stored(x), positions(x, axis).to(INT64).expand(x.shape))
    ordered = [p.empty(x.shape, source.dtype) for source in sources]
    for source, out in zip(sources, ordered, strict=True):
        p.scatter(source, _indexed(out, ranks, axis))
    return [one.narrow(axis, 0, numbers(k)[0]) for one in ordered]


@operator_for("MatMul")
def _matmul(p: Planner, a: Tensor, b: Tensor, *, into: Any) -> Tensor:
    left = p.stored(a).unsqueeze(0) if len(a.shape) == 1 else p.stored(a)
    right = p.stored(b).unsqueeze(1) if len(b.shape) == 1 else p.stored(b)
    terms = left.unsqueeze(-1) * right.unsqueeze(-3)
    shape = (*terms.shape[:-3], *a.shape[-2:-1], *b.shape[1:][-1:])
    is_outer = a.shape[-1] == 1
    return p.reshape(terms if is_outer else p.compute(terms, "add", [len(terms.shape) - 2], into), shape)


@operator_for("Gemm")
def _gemm(p: Planner, a: Tensor, b: Tensor, bias: Tensor | None = None, *, into: Any, **options: Any) -> Tensor:
    a, b = (x.permute(1, 0) if options.get(flag) else x for x, flag in ((a, "transA"), (b, "transB")))
    alpha, beta = (float(options.get(name, 1)) for name in ("alpha", "beta"))
    product = _matmul(p, a, b, into=None if bias or alpha != 1 else into) * alpha
    return product + p.stored(bias) * beta if bias else product


@operator_for("Reshape")
def _reshape(p: Planner, x: Tensor, shape: Tensor, *, into: Any) -> Tensor:
    sizes = numbers(shape)
    return p.reshape(x, tuple(x.size // -math.prod(sizes) if size < 0 else size for size in sizes))


@operator_for("Unsqueeze")
def _unsqueeze(p: Planner, x: Tensor, axes: Tensor, *, into: Any) -> Tensor:
    return x.unsqueeze(*numbers(axes))


@operator_for("Transpose")
def _transpose(p: Planner, x: Tensor, *, perm: list[int], into: Any) -> Tensor:
    return x.permute(*perm)


@operator_for("Expand")
def _expand(p: Planner, x: Tensor, shape: Tensor, *, into: Any) -> Tensor:
    wider = np.broadcast_shapes(x.shape, tuple(numbers(shape)))
    return (p.stored(x) if math.prod(wider) > x.size else x).expand(wider)


@operator_for("Tile")
def _tile(p: Planner, x: Tensor, repeats: Tensor, *, into: Any) -> Tensor:
    pairs = list(zip(numbers(repeats), x.shape, strict=True))
    spread = p.stored(x).view(sum(pairs, ()), lambda old: [stride for one in old for stride in (0, one)])
    return p.reshape(spread, tuple(map(math.prod, pairs)))


@operator_for("Range")
def _range(p: Planner, *bounds: Tensor, into: Any) -> Tensor:
    start, end, step = (numbers(one)[0] for one in bounds)
    return Tensor.of(np.arange(start, end, step).astype(bounds[0].dtype))


@operator_for("Slice")
def _slice(p: Planner, x: Tensor, *bounds: Tensor, into: Any) -> Tensor:
    for start, end, axis, step in zip(*map(numbers, bounds), strict=True):
        chosen = range(x.shape[axis])[start:end:step]
        x = x.narrow(axis % len(x.shape), chosen.start, len(chosen), step)
    return x


@operator_for("Split")
def _split(p: Planner, x: Tensor, sizes: Tensor, *, axis: int, into: Any) -> list[Tensor]:
    lengths = numbers(sizes)
    return [x.narrow(axis % len(x.shape), sum(lengths[:i]), length) for i, length in enumerate(lengths)]


def _assembled(p: Planner, shape: Shape, parts: Sequence[Tensor]) -> Tensor:
    """Returns a temporary that is laid out as the largest of the parts that will fill it."""
    largest = max(parts, key=lambda part: part.size)
    runs = [load.strides.index(1) for load in loads(largest.expression) if 1 in load.strides]
    return p.empty(shape, largest.dtype, 0 if 0 in runs or shape[-1] < p.lanes or not runs else runs[0])


@operator_for("Concat")
def _concat(p: Planner, *parts: Tensor, axis: int, into: Any) -> Tensor:
    axis %= len(parts[0].shape)
    lengths = [part.shape[axis] for part in parts]
    out = _assembled(p, (*parts[0].shape[:axis], sum(lengths), *parts[0].shape[axis + 1 :]), parts)
    for i, part in enumerate(parts):
        p.write(part, out.narrow(axis, sum(lengths[:i]), lengths[i]))
    return out


def padded(p: Planner, x: Tensor, widths: dict[int, tuple[int, int]], value: float) -> Tensor:
    """Returns `x` with this many elements before and after it along some axes. A negative number crops."""
    for axis, (before, after) in widths.items():
        x = x.narrow(axis, max(0, -before), x.shape[axis] + min(0, before) + min(0, after))
    widths = {axis: (max(0, before), max(0, after)) for axis, (before, after) in widths.items()}
    shape = tuple(size + sum(widths.get(axis, ())) for axis, size in enumerate(x.shape))
    if shape == x.shape:
        return x
    inside = out = _assembled(p, shape, [x])
    for axis, (before, after) in widths.items():
        for edge in (inside.narrow(axis, 0, before), inside.narrow(axis, shape[axis] - after, after)):
            p.write(Tensor.full(value, x.dtype, edge.shape), edge)
        inside = inside.narrow(axis, before, x.shape[axis])
    p.write(x, inside)
    return out


@operator_for("Pad")
def _pad(p: Planner, x: Tensor, pads: Tensor, value: Tensor | None, axes: Tensor, *, into: Any) -> Tensor:
    widths, along = numbers(pads), numbers(axes)
    by_axis = {axis % len(x.shape): (widths[i], widths[i + len(along)]) for i, axis in enumerate(along)}
    return padded(p, x, by_axis, numbers(value)[0] if value else 0)


def _checked(index: Tensor, size: int) -> Tensor:
    return apply("index", index.to(INT64), size)


def _indexed(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """Returns the elements of the stored `x` whose position along `axis` is `index`, and is their own elsewhere."""
    load = x.view(index.shape, lambda old: (*old[:axis], 0, *old[axis + 1 :])).expression
    if not isinstance(load, Load) or not isinstance(x.expression, Load):
        return Tensor(index.shape, load)
    return Tensor(index.shape, load._replace(index=(index * x.expression.strides[axis]).expression))


def _pick(p: Planner, x: Tensor, index: Tensor, axis: int) -> Tensor:
    size = x.shape[axis]
    x, index = p.stored(x), _checked(index, size)
    if not 1 < size <= _MOST_SELECTED:
        return _indexed(x, index, axis)
    index = p.stored(index.to(INT32))
    first = Tensor.full(0, INT32, index.shape)
    choices = [x.narrow(axis, i, 1).view(first.shape, lambda old: old) for i in range(size)]
    return functools.reduce(lambda rest, i: index.equals(i).where(choices[i], rest), range(1, size), choices[0])


@operator_for("GatherElements")
def _gather_elements(p: Planner, x: Tensor, index: Tensor, *, axis: int, into: Any) -> Tensor:
    return _pick(p, x, index, axis % len(x.shape))


@operator_for("Gather")
def _gather(p: Planner, x: Tensor, index: Tensor, *, axis: int = 0, into: Any) -> Tensor:
    axis %= len(x.shape)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    shape = (*before, *index.shape, *after)
    if isinstance(index.expression, Constant) and index.size == 1:
        return p.reshape(x.narrow(axis, int(index.expression.value) % size, 1), shape)
    index = p.stored((index < 0).where(index + size, index)).unsqueeze(0)
    spread = index.view((*before, *index.shape, *after), lambda old: (*[0] * axis, *old, *[0] * len(after)))
    x, zeros = p.stored(x), [0] * (len(index.shape) - 1)
    table = x.view((*before, size, *index.shape[1:], *after), lambda old: (*old[: axis + 1], *zeros, *old[axis + 1 :]))
    return p.reshape(_indexed(table, _checked(spread, size), axis), shape)


def _scattered(p: Planner, out: Tensor, index: Tensor, updates: Tensor, axis: int, reduction: bytes) -> None:
    places = _indexed(out, _checked(p.stored(index), out.shape[axis]), axis)
    updates = p.stored(updates).view(index.shape, lambda old: old)
    p.scatter(places + updates if reduction == b"add" else updates, places)


@operator_for("ScatterElements")
def _scatter_elements(
    p: Planner, x: Tensor, index: Tensor, updates: Tensor, *, axis: int, reduction: bytes = b"none", into: Any
) -> Tensor:
    axis %= len(x.shape)
    if index.shape == updates.shape == (*x.shape[:axis], 1, *x.shape[axis + 1 :]):  # the gradient of a gather
        is_chosen = p.stored(_checked(index, x.shape[axis]).to(INT32)).equals(positions(x, axis))
        return is_chosen.where(x + p.stored(updates) if reduction == b"add" else p.stored(updates), x)
    out = p.write(x, p.empty(x.shape, x.dtype))
    _scattered(p, out, index, updates, axis, reduction)
    return out


@operator_for("ScatterND")
def _scatter_rows(p: Planner, x: Tensor, index: Tensor, updates: Tensor, *, reduction: bytes, into: Any) -> Tensor:
    out, rows = p.write(x, p.empty(x.shape, x.dtype)), (index.size, x.shape[1])
    index = p.stored(p.reshape(index, (index.size, 1))).expand(rows)
    _scattered(p, out, index, p.reshape(updates, rows), 0, reduction)
    return out
