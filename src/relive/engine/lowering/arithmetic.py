"""Rules for elementwise operations and reductions."""

import math
from typing import Any

import numpy as np

from relive.engine.graph import Graph, Untraceable, Value
from relive.engine.lowering.rules import RULES, Rule, column_sums, rule

UNARY = dict(
    neg="Neg", abs="Abs", sqrt="Sqrt", exp="Exp", log="Log", tanh="Tanh", sigmoid="Sigmoid", relu="Relu",
    sign="Sign", sgn="Sign", reciprocal="Reciprocal", sin="Sin", cos="Cos", atan="Atan", erf="Erf", floor="Floor",
    ceil="Ceil", round="Round", logical_not="Not",
)  # fmt: skip
BINARY = dict(
    mul="Mul", minimum="Min", maximum="Max", clamp_min="Max", clamp_max="Min", bmm="MatMul", mv="MatMul",
    dot="MatMul", logical_and="And", logical_or="Or", bitwise_and="And", bitwise_or="Or",
)  # fmt: skip
COMPARISONS = dict(eq="Equal", lt="Less", le="LessOrEqual", gt="Greater", ge="GreaterOrEqual")
REDUCTIONS = dict(mean="ReduceMean", amax="ReduceMax", amin="ReduceMin", logsumexp="ReduceLogSumExp")


def _operand(g: Graph, out: Value, x: Any) -> str:
    """Returns an operand, shaped for speed: the runtime broadcasts a 1 by 1 matrix faster than a bare number."""
    is_over_column = not isinstance(x, Value) and out.shape[1:] == (1,)
    return g.constant([[x]], out.dtype) if is_over_column else g.typed(x, out.dtype)


def _elementwise(op: str) -> Rule:
    return lambda g, out, *operands: g.emit(op, *(_operand(g, out, operand) for operand in operands))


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


RULES |= {name: _elementwise(op) for name, op in (UNARY | BINARY).items()}
RULES |= {name: _comparison(op) for name, op in COMPARISONS.items()}
RULES |= {name: _reduction(op) for name, op in REDUCTIONS.items()}


@rule("sum")
def _sum(g: Graph, out: Value, x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Value | str:
    if len(x.shape) == 2 and dim == [0] and x.dtype == out.dtype == np.float32:
        return column_sums(g, x, out.shape)
    name: str = _reduction("ReduceSum")(g, out, x, dim, keepdim)
    return name


def _times(g: Graph, out: Value, x: Any, factor: float) -> str:
    name = _operand(g, out, x)
    return name if factor == 1 else g.emit("Mul", name, _operand(g, out, factor))


@rule("add")
def _add(g: Graph, out: Value, a: Any, b: Any, alpha: float = 1) -> str:
    return g.emit("Add", _operand(g, out, a), _times(g, out, b, alpha))


@rule("sub")
def _sub(g: Graph, out: Value, a: Any, b: Any, alpha: float = 1) -> str:
    return g.emit("Sub", _operand(g, out, a), _times(g, out, b, alpha))


@rule("rsub")
def _rsub(g: Graph, out: Value, a: Any, b: Any, alpha: float = 1) -> str:
    return _sub(g, out, b, a, alpha)


@rule("div")
def _div(g: Graph, out: Value, a: Any, b: Any, rounding_mode: str | None = None) -> str:
    if rounding_mode:
        raise Untraceable("rounded division has no lowering")
    return g.emit("Div", _operand(g, out, a), _operand(g, out, b))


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


@rule("clamp")
def _clamp(g: Graph, out: Value, x: Value, min: Any = None, max: Any = None) -> str:
    if not any(isinstance(limit, Value) for limit in (min, max)):
        limits = ["" if limit is None else g.constant(limit, out.dtype) for limit in (min, max)]
        return g.emit("Clip", g.typed(x, out.dtype), *limits)
    raised = g.typed(x, out.dtype) if min is None else RULES["maximum"](g, out, x, min)
    return raised if max is None else g.emit("Min", raised, g.typed(max, out.dtype))


@rule("hardtanh")
def _hardtanh(g: Graph, out: Value, x: Value, min: float = -1, max: float = 1) -> str:
    return _clamp(g, out, x, min, max)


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


@rule("var", "var_mean")
def _variance(g: Graph, out: Any, x: Value, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    axes = [one % len(x.shape) for one in dim or range(len(x.shape))]
    count = math.prod(x.shape[axis] for axis in axes)
    mean = g.emit("ReduceMean", x, g.constant(axes))
    squares = g.emit("ReduceSumSquare", g.emit("Sub", x, mean), g.constant(axes), keepdims=int(keepdim))
    variance = g.emit("Div", squares, g.constant(count - (1 if correction is None else correction), x.dtype))
    return variance if isinstance(out, Value) else [variance, g.emit("Reshape", mean, g.constant(out[1].shape))]


@rule("sort")
def _sort(g: Graph, out: Any, x: Value, dim: int = -1, descending: bool = False, stable: Any = None) -> list[str]:
    return _topk(g, out, x, x.shape[dim], dim, descending)


@rule("topk")
def _topk(g: Graph, out: Any, x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[str]:
    return g.emit_many("TopK", 2, x, g.constant([k]), axis=dim, largest=int(largest))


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
