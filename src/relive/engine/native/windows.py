"""Convolutions and pooling, as folds over a view of overlapping windows. No window is copied."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from relive.engine.graph import Untraceable
from relive.engine.native.operators import operator_for, padded
from relive.engine.native.planner import Planner
from relive.engine.native.tensors import Tensor


def _windows(x: Tensor, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Tensor:
    """Returns [batch, channels, *places, *sizes] from [batch, channels, *sides]."""
    spans = zip(x.shape[2:], sizes, strides, dilations, strict=True)
    places = [(side - (size - 1) * dilation - 1) // stride + 1 for side, size, stride, dilation in spans]
    steps = [*strides, *dilations]
    return x.view(
        (*x.shape[:2], *places, *sizes), lambda old: [*old[:2], *map(math.prod, zip(old[2:] * 2, steps, strict=True))]
    )


def _with_border(p: Planner, x: Tensor, pads: Sequence[int], value: float) -> Tensor:
    rank = len(x.shape) - 2
    return p.stored(padded(p, x, {2 + i: (pads[i], pads[rank + i]) for i in range(rank)}, value))


def _correlate(p: Planner, windows: Tensor, weight: Tensor, into: Tensor | None = None) -> Tensor:
    """Returns [batch, filters, *places]. weight: [filters, channels, *sizes]."""
    rank = len(weight.shape) - 2
    shape = (windows.shape[0], weight.shape[0], *windows.shape[2 : 2 + rank])
    for _ in range(rank):
        weight = weight.unsqueeze(2)
    terms = windows.unsqueeze(1) * weight
    return p.reshape(p.compute(terms, "add", [2, *range(3 + rank, 3 + 2 * rank)], into), shape)


@operator_for("Conv")
def _convolution(p: Planner, x: Tensor, weight: Tensor, bias: Tensor | None = None, *, into: Any, **options: Any) -> Tensor:
    if options["group"] != 1:
        raise Untraceable("a grouped convolution has no machine code")
    windows = _windows(_with_border(p, x, options["pads"], 0), weight.shape[2:], options["strides"], options["dilations"])
    maps = _correlate(p, windows, p.stored(weight))
    return maps + p.reshape(p.stored(bias), (bias.size, *[1] * (len(x.shape) - 2))) if bias else maps


@operator_for("ConvTranspose")
def _transposed_convolution(p: Planner, x: Tensor, weight: Tensor, *, into: Any, **options: Any) -> Tensor:
    """Each phase of the stride is a plain convolution with its own taps of the weight, in reverse."""
    strides, pads, sizes = options["strides"], options["pads"], weight.shape[2:]
    rank = len(sizes)
    if options["group"] != 1 or set(options["dilations"]) != {1}:
        raise Untraceable("the gradient of a grouped or dilated convolution has no machine code")
    ends = zip(x.shape[2:], strides, sizes, options["output_padding"], pads[rank:], strict=True)
    sides = [(side - 1) * stride + size + extra - cut for side, stride, size, extra, cut in ends]
    before = [(size - 1) // stride for size, stride in zip(sizes, strides, strict=True)]
    after = [max(0, -(-side // stride) - own) for side, stride, own in zip(sides, strides, x.shape[2:], strict=True)]
    x, weight = _with_border(p, x, [*before, *after], 0), p.stored(weight).permute(1, 0, *range(2, 2 + rank))
    out = p.empty((x.shape[0], weight.shape[0], *(side - cut for side, cut in zip(sides, pads, strict=False))), x.dtype, 1)
    for phases in itertools.product(*map(range, strides)):
        source, taps, part = x, weight, out
        for i, (phase, stride) in enumerate(zip(phases, strides, strict=True)):
            count = len(range(phase, sizes[i], stride))
            first = -((phase - pads[i]) // stride)
            length = len(range(first * stride + phase, sides[i], stride))
            part = part.narrow(2 + i, first * stride + phase - pads[i], length, stride)
            taps = taps.narrow(2 + i, phase + (count - 1) * stride, count, -stride)
            source = source.narrow(2 + i, before[i] + first - count + 1, length + count - 1)
        if part.size and taps.size:
            _correlate(p, _windows(source, taps.shape[2:], [1] * rank, [1] * rank), taps, part)
        else:
            p.write(Tensor.full(0, x.dtype, part.shape), part)
    return out


def _pooled(p: Planner, x: Tensor, fold: str, border: float, options: dict[str, Any]) -> Tensor:
    if options["ceil_mode"]:
        raise Untraceable("pooling with ceil_mode has no machine code")
    sizes, rank = options["kernel_shape"], len(x.shape) - 2
    x = _with_border(p, x, options["pads"], border)
    windows = _windows(x, sizes, options["strides"], options.get("dilations", [1] * rank))
    return p.reshape(p.compute(windows, fold, range(2 + rank, 2 + 2 * rank)), windows.shape[: 2 + rank])


@operator_for("MaxPool")
def _max_pool(p: Planner, x: Tensor, *, into: Any, **options: Any) -> Tensor:
    return _pooled(p, x, "max", -math.inf, options)


@operator_for("AveragePool")
def _average_pool(p: Planner, x: Tensor, *, into: Any, **options: Any) -> Tensor:
    ones = Tensor.full(1, x.dtype, (1, 1, *x.shape[2:]))
    return _pooled(p, x, "add", 0, options) / _pooled(p, ones, "add", options["count_include_pad"], options)
