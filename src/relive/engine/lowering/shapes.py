"""Rules that make, move and reshape tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relive.engine.graph import Graph, Untraceable, Value, onnx_type
from relive.engine.lowering.rules import RULES, Rule, filled, rule

FILLS = dict(zeros=0, zeros_like=0, new_zeros=0, zero=0, ones=1, ones_like=1, new_ones=1)
FILLS |= dict(empty=0, empty_like=0, new_empty=0, empty_strided=0, new_empty_strided=0)


def _fill(value: int) -> Rule:
    return lambda g, out, *_, **__: filled(g, out, value)


RULES |= {name: _fill(value) for name, value in FILLS.items()}


@rule("full", "full_like", "new_full", "scalar_tensor", "fill")
def _full(g: Graph, out: Value, *arguments: Any, **_: Any) -> str:
    return filled(g, out, arguments[-1])


@rule("arange")
def _arange(g: Graph, out: Value, *bounds: float, **_: Any) -> str:
    start, end, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return g.emit("Range", *(g.constant(bound, out.dtype) for bound in (start, end, step)))


@rule("alias", "clone", "detach", "_to_copy")
def _same(g: Graph, out: Value, x: Value, **_: Any) -> Value | str:
    return x if x.dtype == out.dtype else g.emit("Cast", x, to=onnx_type(out.dtype))


@rule("copy")
def _copy(g: Graph, out: Value, old: Value, new: Any, non_blocking: bool = False) -> str:
    return filled(g, out, new)


@rule("view", "_unsafe_view", "squeeze", "unsqueeze")
def _obs_spec(g: Graph, out: Value, x: Value, *_: Any) -> Value | str:
    return g.reshape(x, out.shape)


@rule("expand")
def _expand(g: Graph, out: Value, x: Value, *_: Any, **__: Any) -> Value | str:
    return x if x.shape == out.shape else filled(g, out, x)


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


@rule("index")
def _index(g: Graph, out: Value, x: Value, indices: Sequence[Value | None]) -> str:
    used = [(dim, index) for dim, index in enumerate(indices) if index]
    if len(used) != 1 or used[0][1].dtype.kind != "i":
        raise Untraceable("indexing by a mask or by several tensors has no lowering; gather and where have")
    return _index_select(g, out, x, *used[0])


@rule("flip")
def _flip(g: Graph, out: Value, x: Value, dims: Sequence[int]) -> str:
    starts, ends, steps = ([number] * len(dims) for number in (-1, np.iinfo(np.int64).min, -1))
    return g.emit("Slice", x, *map(g.constant, (starts, ends, dims, steps)))


@rule("embedding")
def _embedding(g: Graph, out: Value, table: Value, index: Value, *_: Any) -> str:
    return g.emit("Gather", table, index)


@rule("embedding_dense_backward")
def _embedding_backward(g: Graph, out: Value, grad: Value, index: Value, rows: int, padding: int, scale: bool) -> str:
    if padding >= 0 or scale:
        raise Untraceable("an embedding with padding_idx or scale_grad_by_freq has no lowering")
    places = g.emit("Unsqueeze", g.typed(index, np.int64), g.constant([-1]))
    return g.emit("ScatterND", filled(g, out, 0), places, grad, reduction="add")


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
