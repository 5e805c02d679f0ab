"""Rules for layers and their gradients."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from relive.engine.graph import Graph, Untraceable, Value
from relive.engine.lowering.rules import column_sums, filled, rule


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
    dy = g.reshape(grad, (rows, width))
    flat = g.reshape(x, (rows, width))
    center = g.reshape(mean, (rows, 1))
    gain = g.reshape(rstd, (rows, 1))
    scale = weight or Value(g.constant(np.ones(width), x.dtype), (width,), x.dtype)

    def matrix(op: str, *inputs: Value | str) -> Value:
        return Value(g.emit(op, *inputs), (rows, width), x.dtype)

    def row_mean(values: Value) -> str:  # of values * scale, which one product with a vector gives
        return g.emit("Gemm", values, g.reshape(scale, (1, width)), alpha=1 / width, transB=1)

    scores = matrix("Mul", matrix("Sub", flat, center), gain)
    product = matrix("Mul", dy, scores)
    pull = matrix("Add", matrix("Mul", scores, row_mean(product)), row_mean(dy))
    dx = matrix("Mul", matrix("Sub", matrix("Mul", dy, g.reshape(scale, (width,))), pull), gain)
    return [g.reshape(dx, x.shape), column_sums(g, product, shape), column_sums(g, dy, shape)]


@rule("convolution")
def _convolution(g: Graph, out: Value, x: Value, weight: Value, bias: Any, *options: Any) -> str:
    stride, padding, dilation, is_transposed, _, groups = options
    if is_transposed:
        raise Untraceable("a transposed convolution has no lowering")
    return g.emit("Conv", x, weight, bias or "", strides=stride, pads=padding * 2, dilations=dilation, group=groups)


@rule("convolution_backward")
def _convolution_backward(g: Graph, out: Any, grad: Value, x: Value, weight: Value, _: Any, *options: Any) -> list[Any]:
    stride, padding, dilation, is_transposed, _, groups, _ = options
    if is_transposed or groups != 1:
        raise Untraceable("the gradient of a transposed or grouped convolution has no lowering")
    axes = list(range(2, len(x.shape)))
    spans = zip(x.shape[2:], padding, weight.shape[2:], dilation, stride, strict=True)
    unseen = [(side + 2 * pad - (size - 1) * gap - 1) % step for side, pad, size, gap, step in spans]
    common = {"strides": stride, "pads": padding * 2, "dilations": dilation, "group": 1}
    x_grad = g.emit("ConvTranspose", grad, weight, output_padding=unseen, **common)

    # The weight's gradient is a convolution too, in which the batch and the channels change places.
    def swapped(value: Value | str) -> str:
        return g.emit("Transpose", value, perm=[1, 0, *axes])

    ends = [pad - rest for pad, rest in zip(padding, unseen, strict=True)]
    seen = g.emit("Pad", x, g.constant([*padding, *ends]), "", g.constant(axes))
    common |= {"strides": dilation, "pads": [0] * 2 * len(axes), "dilations": stride}
    weight_grad = swapped(g.emit("Conv", swapped(seen), swapped(grad), **common))
    return [x_grad, weight_grad, g.emit("ReduceSum", grad, g.constant([0, *axes]), keepdims=0)]


def _with_defaults(given: Sequence[Any], *defaults: Any) -> list[Any]:
    return [*given, *defaults[len(given) :]]


def _pooling_window(size: Any, *options: Any) -> dict[str, Any]:
    stride, padding, dilation, ceil_mode = _with_defaults(options, [], [0, 0], [1, 1], False)
    window = {"kernel_shape": size, "strides": stride or size, "pads": padding * 2, "dilations": dilation}
    return window | {"ceil_mode": int(ceil_mode)}


@rule("max_pool2d_with_indices")
def _max_pool(g: Graph, out: Any, x: Value, *options: Any) -> list[str | None]:
    return [g.emit("MaxPool", x, **_pooling_window(*options)), None]


@rule("max_pool2d_with_indices_backward")
def _max_pool_backward(g: Graph, out: Value, grad: Value, x: Value, *options: Any) -> Value:
    """ONNX's indices count through the whole tensor, unlike ATen's, so they are found again."""
    flat, everything = Value("", (math.prod(x.shape),), x.dtype), g.constant([-1])
    _, places = g.emit_many("MaxPool", 2, x, **_pooling_window(*options[:-1]))
    sources = (g.emit("Reshape", one, everything) for one in (places, grad))
    sums = g.emit("ScatterElements", filled(g, flat, 0), *sources, axis=0, reduction="add")
    return g.reshape(Value(sums, flat.shape, x.dtype), x.shape)


@rule("avg_pool2d")
def _average_pool(g: Graph, out: Value, x: Value, size: Any, *options: Any) -> str:
    stride, padding, ceil_mode, counts_padding = _with_defaults(options, [], [0, 0], False, True)
    window = {"kernel_shape": size, "strides": stride or size, "pads": padding * 2}
    return g.emit("AveragePool", x, ceil_mode=int(ceil_mode), count_include_pad=int(counts_padding), **window)


@rule("_adaptive_avg_pool2d")
def _adaptive_average_pool(g: Graph, out: Value, x: Value, size: Sequence[int]) -> str:
    def averaging(old: int, new: int) -> Any:  # [old, new]: the share of each input that each output takes
        places = np.arange(old)[:, None]
        bins = np.arange(new)
        is_inside = (places >= bins * old // new) & (places < -(-(bins + 1) * old // new))
        return is_inside / is_inside.sum(0)

    down = averaging(x.shape[-2], size[0]).T
    across = averaging(x.shape[-1], size[1])
    return g.emit("MatMul", g.constant(down, x.dtype), g.emit("MatMul", x, g.constant(across, x.dtype)))


@rule("constant_pad_nd")
def _pad(g: Graph, out: Value, x: Value, padding: Sequence[int], value: float = 0) -> str:
    axes = [-1 - i for i in range(len(padding) // 2)]
    return g.emit("Pad", x, g.constant([*padding[::2], *padding[1::2]]), g.constant(value, x.dtype), g.constant(axes))
