"""Convolutions and pooling, as folds over a view of overlapping windows. No window is copied."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relive.engine.graph import Untraceable
from relive.engine.native.operators import operator_for, padded, positions
from relive.engine.native.planner import Planner
from relive.engine.native.tensors import INT32, INT64, Tensor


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
def _convolution(
    p: Planner, x: Tensor, weight: Tensor, bias: Tensor | None = None, *, into: Any, **options: Any
) -> Tensor:
    if options["group"] != 1:
        raise Untraceable("a grouped convolution has no machine code")
    windows = _windows(
        _with_border(p, x, options["pads"], 0), weight.shape[2:], options["strides"], options["dilations"]
    )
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
    out = p.empty(
        (x.shape[0], weight.shape[0], *(side - cut for side, cut in zip(sides, pads, strict=False))), x.dtype, 1
    )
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


def _pooling_windows(p: Planner, x: Tensor, border: float, options: dict[str, Any]) -> Tensor:
    if options["ceil_mode"]:
        raise Untraceable("pooling with ceil_mode has no machine code")
    x = _with_border(p, x, options["pads"], border)
    return _windows(x, options["kernel_shape"], options["strides"], options.get("dilations", [1, 1]))


def _pooled(p: Planner, windows: Tensor, fold: str) -> Tensor:
    return p.reshape(p.compute(windows, fold, [4, 5]), windows.shape[:4])


@operator_for("MaxPool")
def _max_pool(p: Planner, x: Tensor, *, into: Any, **options: Any) -> list[Tensor]:
    """Returns the largest of each window, and the first place where it is, counted through all of `x`."""
    windows = _pooling_windows(p, x, -math.inf, options)
    largest = _pooled(p, windows, "max")
    is_largest = windows.equals(largest.unsqueeze(4).unsqueeze(5)) | ~windows.equals(windows)
    plane = Tensor.of(np.arange(x.shape[2] * x.shape[3], dtype=INT32).reshape(1, 1, *x.shape[2:]))
    last = plane.size - 1
    within = _pooled(p, is_largest.where(_pooling_windows(p, plane, last, options), last), "min")
    return [largest, within.to(INT64) + (positions(x, 0) * x.shape[1] + positions(x, 1)).to(INT64) * plane.size]


@operator_for("AveragePool")
def _average_pool(p: Planner, x: Tensor, *, into: Any, **options: Any) -> Tensor:
    ones = _pooling_windows(p, Tensor.full(1, x.dtype, (1, 1, *x.shape[2:])), options["count_include_pad"], options)
    return _pooled(p, _pooling_windows(p, x, 0, options), "add") / _pooled(p, ones, "add")
