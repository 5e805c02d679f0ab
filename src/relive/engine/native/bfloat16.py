"""Rewrites large matrix products and convolutions to multiply in bfloat16. Their sums and results stay in float32.

Two bfloat16s share a 32-bit word, and one instruction adds both their products to a sum. So each operand is packed in
pairs along an axis that is summed over, and that axis is halved. A buffer is packed whole, as windows of it overlap.
"""

import math
from collections.abc import Sequence

from relive.engine.native.planner import Kernel
from relive.engine.native.tensors import FLOAT32, INT32, Buffer, Load, Operation, Shape

_FEWEST_PRODUCTS = 2**21
_FEWEST_USES = 16  # of an element, on average, for which packing it pays


def in_bfloat16(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Returns the kernels, with those that gain from it rewritten, each after the kernels that pack its operands."""
    result, packed = list[Kernel](), dict[Buffer, dict[int, Buffer]]()
    for kernel in kernels:
        if (axis := _paired_axis(kernel)) is not None:
            operands = []
            for load in _factors(kernel):
                distance, copies = load.strides[axis], packed.setdefault(load.buffer, {})
                if distance not in copies:
                    result.append(_packing(load.buffer, distance))
                    copies[distance] = result[-1].out.buffer
                operands.append(_packed_load(load, copies[distance], axis))
            shape = (*kernel.shape[:axis], kernel.shape[axis] // 2, *kernel.shape[axis + 1 :])
            kernel = kernel._replace(shape=shape, expression=Operation("dot", FLOAT32, tuple(operands)))
        result.append(kernel)
        packed.pop(kernel.out.buffer, None)
    return result


def _factors(kernel: Kernel) -> tuple[Load, ...]:
    """Returns the two operands of a sum of products, or none for any other kernel."""
    term = kernel.expression
    if not (kernel.fold == "add" and isinstance(term, Operation) and (term.name, term.dtype) == ("mul", FLOAT32)):
        return ()
    return term.arguments if all(isinstance(one, Load) and one.index is None for one in term.arguments) else ()


def _paired_axis(kernel: Kernel) -> int | None:
    factors, products = _factors(kernel), math.prod(kernel.shape)
    fewest = max(_FEWEST_PRODUCTS, _FEWEST_USES * sum(one.buffer.size for one in factors))
    if not factors or kernel.vector in kernel.reduced or products < fewest:
        return None
    axes = [axis for axis in kernel.reduced if all(_pairs_line_up(one, kernel.shape, axis) for one in factors)]
    return max(axes, key=lambda axis: kernel.shape[axis], default=None)


def _pairs_line_up(load: Load, shape: Shape, axis: int) -> bool:
    """Returns whether each even position along `axis` lies in the first half of a block of twice that axis' stride."""
    distance = load.strides[axis]
    if distance <= 0 or shape[axis] % 2:
        return False
    spans = [stride * (size - 1) for stride, size in zip(load.strides, shape, strict=True)]
    within = [span for i, span in enumerate(spans) if i != axis and load.strides[i] % (2 * distance)]
    start = load.offset % (2 * distance)
    lowest, highest = (start + sum(end(span, 0) for span in within) for end in (min, max))
    is_in_whole_blocks = (
        load.offset + sum(max(span, 0) for span in spans) < _blocks(load.buffer, distance) * 2 * distance
    )
    return lowest >= 0 and highest < distance and is_in_whole_blocks


def _blocks(buffer: Buffer, distance: int) -> int:
    return buffer.size // (2 * distance)


def _packing(buffer: Buffer, distance: int) -> Kernel:
    """Returns the kernel that pairs elements `distance` apart: [blocks, 2, distance] to [blocks, distance]."""
    blocks = _blocks(buffer, distance)
    out = Buffer(INT32, blocks * distance)
    if distance == 1:
        return Kernel((blocks,), Operation("pack_neighbors", INT32, (Load(buffer, 0, (2,)),)), Load(out, 0, (1,)), 0)
    halves = tuple(Load(buffer, start, (2 * distance, 1)) for start in (0, distance))
    return Kernel((blocks, distance), Operation("pack", INT32, halves), Load(out, 0, (distance, 1)), 1)


def _packed_load(load: Load, packed: Buffer, axis: int) -> Load:
    block = 2 * load.strides[axis]
    strides = tuple(stride if stride % block else stride // 2 for stride in load.strides)
    return Load(packed, load.offset // block * block // 2 + load.offset % block, strides)
