"""How each ATen operation is written in ONNX.

A rule gets the graph, the operation's real result (for its shape and type), and the operation's arguments with
Values in place of tensors. It returns the result's name or Value, or a list of them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relive.engine.graph import Graph, Untraceable, Value, onnx_type

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}

UNARY = dict(
    neg="Neg", abs="Abs", sqrt="Sqrt", exp="Exp", log="Log", tanh="Tanh", sigmoid="Sigmoid", relu="Relu",
    sign="Sign", sgn="Sign", reciprocal="Reciprocal", sin="Sin", cos="Cos", atan="Atan", erf="Erf", floor="Floor",
    ceil="Ceil", logical_not="Not",
)  # fmt: skip
BINARY = dict(
    mul="Mul", minimum="Min", maximum="Max", clamp_min="Max", clamp_max="Min", bmm="MatMul", mv="MatMul",
    dot="MatMul", logical_and="And", logical_or="Or", bitwise_and="And", bitwise_or="Or",
)  # fmt: skip
COMPARISONS = dict(eq="Equal", lt="Less", le="LessOrEqual", gt="Greater", ge="GreaterOrEqual")
REDUCTIONS = dict(mean="ReduceMean", amax="ReduceMax", amin="ReduceMin", logsumexp="ReduceLogSumExp")
FILLS = dict(zeros=0, zeros_like=0, new_zeros=0, zero=0, ones=1, ones_like=1, new_ones=1)
FILLS |= dict(empty=0, empty_like=0, new_empty=0)


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _elementwise(op: str) -> Rule:
    return lambda g, out, *operands: g.emit(op, *(g.typed(operand, out.dtype) for operand in operands))


def _comparison(op: str) -> Rule:
    def lower(g: Graph, out: Value, a: Value, b: Any) -> str:
        dtype = np.result_type(a.dtype, b.dtype if isinstance(b, Value) else b)
        return g.emit(op, g.typed(a, dtype), g.typed(b, dtype))

    return lower


def _reduction(op: str) -> Rule:
    def lower(g: Graph, out: Value, x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> str:
        axes = [g.constant(dim)] if dim and x.shape else []
        return g.emit(op, g.typed(x, out.dtype), *axes, keepdims=int(keepdim))

    return lower


def _filled(g: Graph, out: Value, value: Any) -> str:
    return g.emit("Expand", g.typed(value, out.dtype), g.constant(out.shape))


def _fill(value: int) -> Rule:
    return lambda g, out, *_, **__: _filled(g, out, value)


RULES |= {name: _elementwise(op) for name, op in (UNARY | BINARY).items()}
RULES |= {name: _comparison(op) for name, op in COMPARISONS.items()}
RULES |= {name: _reduction(op) for name, op in REDUCTIONS.items()}
RULES |= {name: _fill(value) for name, value in FILLS.items()}


# Arithmetic


def _column_sums(g: Graph, matrix: Value, shape: Sequence[int]) -> Value:
    """As a product with a row of ones, which ONNX Runtime does several times faster than ReduceSum."""
    rows, columns = matrix.shape
    ones = _filled(g, Value("", (1, rows), matrix.dtype), 1)
    return g.reshape(Value(g.emit("Gemm", ones, matrix), (1, columns), matrix.dtype), shape)


@rule("sum")
def _sum(g: Graph, out: Value, x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Value | str:
    if len(x.shape) == 2 and dim == [0] and x.dtype == out.dtype == np.float32:
        return _column_sums(g, x, out.shape)
    name: str = _reduction("ReduceSum")(g, out, x, dim, keepdim)
    return name


def _times(g: Graph, out: Value, x: Any, factor: float) -> str:
    name = g.typed(x, out.dtype)
    return name if factor == 1 else g.emit("Mul", name, g.constant(factor, out.dtype))


@rule("add")
def _add(g: Graph, out: Value, a: Any, b: Any, alpha: float = 1) -> str:
    return g.emit("Add", g.typed(a, out.dtype), _times(g, out, b, alpha))


@rule("sub")
def _sub(g: Graph, out: Value, a: Any, b: Any, alpha: float = 1) -> str:
    return g.emit("Sub", g.typed(a, out.dtype), _times(g, out, b, alpha))


@rule("rsub")
def _rsub(g: Graph, out: Value, a: Any, b: Any, alpha: float = 1) -> str:
    return _sub(g, out, b, a, alpha)


@rule("div")
def _div(g: Graph, out: Value, a: Any, b: Any, rounding_mode: str | None = None) -> str:
    if rounding_mode:
        raise Untraceable("rounded division has no lowering")
    return g.emit("Div", g.typed(a, out.dtype), g.typed(b, out.dtype))


@rule("pow")
def _pow(g: Graph, out: Value, base: Any, exponent: Any) -> str:
    x = g.typed(base, out.dtype)
    if exponent in (1, 2):
        return x if exponent == 1 else g.emit("Mul", x, x)
    return g.emit("Pow", x, g.typed(exponent, out.dtype))


@rule("rsqrt")
def _rsqrt(g: Graph, out: Value, x: Value) -> str:
    return g.emit("Reciprocal", g.emit("Sqrt", x))


@rule("log1p")
def _log1p(g: Graph, out: Value, x: Value) -> str:
    return g.emit("Log", _add(g, out, x, 1))


@rule("expm1")
def _expm1(g: Graph, out: Value, x: Value) -> str:
    return g.emit("Sub", g.emit("Exp", x), g.constant(1, out.dtype))


@rule("clamp", "hardtanh")
def _clamp(g: Graph, out: Value, x: Value, min: Any = None, max: Any = None) -> str:
    if not any(isinstance(limit, Value) for limit in (min, max)):
        limits = ["" if limit is None else g.constant(limit, out.dtype) for limit in (min, max)]
        return g.emit("Clip", g.typed(x, out.dtype), *limits)
    raised = g.typed(x, out.dtype) if min is None else RULES["maximum"](g, out, x, min)
    return raised if max is None else g.emit("Min", raised, g.typed(max, out.dtype))


@rule("ne")
def _ne(g: Graph, out: Value, a: Value, b: Any) -> str:
    return g.emit("Not", RULES["eq"](g, out, a, b))


@rule("isnan")
def _isnan(g: Graph, out: Value, x: Value) -> str:
    return g.emit("IsNaN", x)


@rule("where")
def _where(g: Graph, out: Value, condition: Value, a: Any, b: Any) -> str:
    return g.emit("Where", condition, g.typed(a, out.dtype), g.typed(b, out.dtype))


@rule("masked_fill")
def _masked_fill(g: Graph, out: Value, x: Value, mask: Value, value: Any) -> str:
    return _where(g, out, mask, value, x)


@rule("cumsum")
def _cumsum(g: Graph, out: Value, x: Value, dim: int, dtype: Any = None) -> str:
    return g.emit("CumSum", g.typed(x, out.dtype), g.constant(dim))


@rule("argmax")
def _argmax(g: Graph, out: Value, x: Value, dim: int, keepdim: bool = False) -> str:
    return g.emit("ArgMax", x, axis=dim, keepdims=int(keepdim))


def _extreme(reduce: str, find: str) -> Rule:
    def lower(g: Graph, out: Any, x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            return g.emit(reduce, x, keepdims=0)
        values = g.emit(reduce, x, g.constant([dim]), keepdims=int(keepdim))
        return [values, g.emit(find, x, axis=dim, keepdims=int(keepdim))]

    return lower


RULES |= {"max": _extreme("ReduceMax", "ArgMax"), "min": _extreme("ReduceMin", "ArgMin")}


# Making, moving and reshaping


@rule("full", "full_like", "new_full", "scalar_tensor", "fill")
def _full(g: Graph, out: Value, *arguments: Any, **_: Any) -> str:
    return _filled(g, out, arguments[-1])


@rule("arange")
def _arange(g: Graph, out: Value, *bounds: float, **_: Any) -> str:
    start, end, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return g.emit("Range", *(g.constant(bound, out.dtype) for bound in (start, end, step)))


@rule("alias", "clone", "detach", "_to_copy")
def _same(g: Graph, out: Value, x: Value, **_: Any) -> Value | str:
    return x if x.dtype == out.dtype else g.emit("Cast", x, to=onnx_type(out.dtype))


@rule("copy")
def _copy(g: Graph, out: Value, old: Value, new: Any, non_blocking: bool = False) -> str:
    return _filled(g, out, new)


@rule("view", "_unsafe_view", "squeeze", "unsqueeze")
def _view(g: Graph, out: Value, x: Value, *_: Any) -> Value | str:
    return g.reshape(x, out.shape)


@rule("expand")
def _expand(g: Graph, out: Value, x: Value, *_: Any, **__: Any) -> Value | str:
    return x if x.shape == out.shape else _filled(g, out, x)


@rule("permute")
def _permute(g: Graph, out: Value, x: Value, dims: Sequence[int]) -> Value | str:
    order = [dim % len(x.shape) for dim in dims]
    if order == sorted(order):
        return x
    return g.transpose(x) if len(order) == 2 else g.emit("Transpose", x, perm=order)


@rule("transpose", "t")
def _transpose(g: Graph, out: Value, x: Value, first: int = 0, second: int = -1) -> Value | str:
    order = list(range(len(x.shape)))
    if order:
        order[first], order[second] = order[second], order[first]
    return _permute(g, out, x, order)


@rule("cat")
def _cat(g: Graph, out: Value, parts: Sequence[Value], dim: int = 0) -> str:
    return g.emit("Concat", *(g.typed(part, out.dtype) for part in parts if 0 not in part.shape), axis=dim)


@rule("stack")
def _stack(g: Graph, out: Value, parts: Sequence[Value], dim: int = 0) -> str:
    widened = [g.emit("Unsqueeze", g.typed(part, out.dtype), g.constant([dim])) for part in parts]
    return g.emit("Concat", *widened, axis=dim)


@rule("split", "split_with_sizes", "unsafe_split")
def _split(g: Graph, out: list[Value], x: Value, sizes: Any, dim: int = 0) -> list[str]:
    return g.emit_many("Split", len(out), x, g.constant([part.shape[dim] for part in out]), axis=dim)


@rule("slice")
def _slice(g: Graph, out: Value, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    if x.shape == out.shape:
        return x
    bounds = slice(start, end, step).indices(x.shape[dim])
    return g.emit("Slice", x, *(g.constant([number]) for number in (*bounds[:2], dim, step)))


@rule("slice_backward")
def _slice_backward(g: Graph, out: Value, grad: Value, sizes: Any, dim: int, start: int, end: int, step: int) -> str:
    if step != 1:
        raise Untraceable("the gradient of a strided slice has no lowering")
    before = slice(start, end).indices(out.shape[dim])[0]
    padding = g.constant([before, out.shape[dim] - before - grad.shape[dim]])
    return g.emit("Pad", grad, padding, "", g.constant([dim]))


@rule("select")
def _select(g: Graph, out: Value, x: Value, dim: int, index: int) -> str:
    return g.emit("Gather", x, g.constant(index), axis=dim)


@rule("select_backward")
def _select_backward(g: Graph, out: Value, grad: Value, sizes: Any, dim: int, index: int) -> str:
    before = index % out.shape[dim]
    padding = g.constant([before, out.shape[dim] - before - 1])
    return g.emit("Pad", g.emit("Unsqueeze", grad, g.constant([dim])), padding, "", g.constant([dim]))


@rule("unbind")
def _unbind(g: Graph, out: list[Value], x: Value, dim: int = 0) -> list[str]:
    return [_select(g, part, x, dim, index) for index, part in enumerate(out)]


@rule("repeat")
def _repeat(g: Graph, out: Value, x: Value, repeats: Sequence[int]) -> str:
    return g.emit("Tile", g.reshape(x, (1,) * (len(repeats) - len(x.shape)) + x.shape), g.constant(repeats))


@rule("index_select")
def _index_select(g: Graph, out: Value, x: Value, dim: int, index: Value) -> str:
    return g.emit("Gather", x, index, axis=dim)


@rule("embedding")
def _embedding(g: Graph, out: Value, table: Value, index: Value, *_: Any) -> str:
    return g.emit("Gather", table, index)


@rule("embedding_dense_backward")
def _embedding_backward(g: Graph, out: Value, grad: Value, index: Value, rows: int, padding: int, scale: bool) -> str:
    if padding >= 0 or scale:
        raise Untraceable("an embedding with padding_idx or scale_grad_by_freq has no lowering")
    places = g.emit("Unsqueeze", g.typed(index, np.int64), g.constant([-1]))
    return g.emit("ScatterND", _filled(g, out, 0), places, grad, reduction="add")


@rule("gather")
def _gather(g: Graph, out: Value, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> str:
    return g.emit("GatherElements", x, index, axis=dim)


@rule("scatter_add")
def _scatter_add(g: Graph, out: Value, x: Value, dim: int, index: Value, source: Value) -> str:
    return g.emit("ScatterElements", x, index, source, axis=dim, reduction="add")


@rule("scatter")
def _scatter(g: Graph, out: Value, x: Value, dim: int, index: Value, source: Any) -> str:
    values = g.emit("Expand", g.typed(source, out.dtype), g.constant(index.shape))
    return g.emit("ScatterElements", x, index, values, axis=dim)


# Layers and their gradients


@rule("mm")
def _mm(g: Graph, out: Value, a: Value, b: Value) -> str:
    return g.emit("Gemm", a.name, b.name, transA=int(a.transposed), transB=int(b.transposed))


@rule("addmm")
def _addmm(g: Graph, out: Value, bias: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> str:
    flips = {"transA": int(a.transposed), "transB": int(b.transposed)}
    return g.emit("Gemm", a.name, b.name, bias, alpha=float(alpha), beta=float(beta), **flips)


@rule("threshold_backward")
def _threshold_backward(g: Graph, out: Value, grad: Value, x: Value, threshold: float) -> str:
    if threshold:
        return g.emit("Where", g.emit("Greater", x, g.constant(threshold, x.dtype)), grad, g.constant(0, out.dtype))
    # So steep a ramp is a step from 0 to 1, in one vectorised node. Where is several times slower.
    return g.emit("Mul", grad, g.emit("HardSigmoid", x, alpha=1e38, beta=0.0))


@rule("tanh_backward")
def _tanh_backward(g: Graph, out: Value, grad: Value, y: Value) -> str:
    return g.emit("Mul", grad, g.emit("Sub", g.constant(1, out.dtype), g.emit("Mul", y, y)))


@rule("sigmoid_backward")
def _sigmoid_backward(g: Graph, out: Value, grad: Value, y: Value) -> str:
    return g.emit("Mul", grad, g.emit("Sub", y, g.emit("Mul", y, y)))


@rule("leaky_relu")
def _leaky_relu(g: Graph, out: Value, x: Value, slope: float = 0.01) -> str:
    return g.emit("LeakyRelu", x, alpha=float(slope))


@rule("gelu")
def _gelu(g: Graph, out: Value, x: Value, approximate: str = "none") -> str:
    return g.emit("Gelu", x, approximate=approximate)


@rule("_softmax", "_safe_softmax")
def _softmax(g: Graph, out: Value, x: Value, dim: int, *_: Any) -> str:
    return g.emit("Softmax", x, axis=dim)


@rule("_log_softmax")
def _log_softmax(g: Graph, out: Value, x: Value, dim: int, *_: Any) -> str:
    return g.emit("LogSoftmax", x, axis=dim)


@rule("native_layer_norm")
def _layer_norm(g: Graph, out: Any, x: Value, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> list[str]:
    scale = weight or g.constant(np.ones(shape), x.dtype)
    return g.emit_many("LayerNormalization", 3, x, scale, bias or "", axis=-len(shape), epsilon=eps)


@rule("native_layer_norm_backward")
def _layer_norm_backward(
    g: Graph, out: Any, grad: Value, x: Value, shape: Sequence[int], mean: Value, rstd: Value, weight: Any, *_: Any
) -> list[Value | str]:
    width = math.prod(shape)
    rows = math.prod(x.shape) // width
    dy, flat = g.reshape(grad, (rows, width)), g.reshape(x, (rows, width))
    center, gain = g.reshape(mean, (rows, 1)), g.reshape(rstd, (rows, 1))
    scale = weight or Value(g.constant(np.ones(width), x.dtype), (width,), x.dtype)

    def matrix(op: str, *inputs: Value | str) -> Value:
        return Value(g.emit(op, *inputs), (rows, width), x.dtype)

    def row_mean(values: Value) -> str:  # of values * scale, which one product with a vector gives
        return g.emit("Gemm", values, g.reshape(scale, (1, width)), alpha=1 / width, transB=1)

    scores = matrix("Mul", matrix("Sub", flat, center), gain)
    product = matrix("Mul", dy, scores)
    pull = matrix("Add", matrix("Mul", scores, row_mean(product)), row_mean(dy))
    dx = matrix("Mul", matrix("Sub", matrix("Mul", dy, g.reshape(scale, (width,))), pull), gain)
    return [g.reshape(dx, x.shape), _column_sums(g, product, shape), _column_sums(g, dy, shape)]


@rule("convolution")
def _convolution(g: Graph, out: Value, x: Value, weight: Value, bias: Any, *options: Any) -> str:
    stride, padding, dilation, is_transposed, _, groups = options
    if is_transposed:
        raise Untraceable("a transposed convolution has no lowering")
    return g.emit("Conv", x, weight, bias or "", strides=stride, pads=padding * 2, dilations=dilation, group=groups)


@rule("max_pool2d_with_indices")
def _max_pool(g: Graph, out: Any, x: Value, size: Any, *options: Any) -> list[str | None]:
    stride, padding, dilation, ceil_mode = (*options, *([], [0, 0], [1, 1], False)[len(options) :])
    window = {"kernel_shape": size, "strides": stride or size, "pads": padding * 2, "dilations": dilation}
    return [g.emit("MaxPool", x, ceil_mode=int(ceil_mode), **window), None]
