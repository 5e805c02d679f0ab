"""Orders kernels into waves of independent ones, shares each wave among threads, and places their temporaries."""

import collections
import itertools
from collections.abc import Sequence

import numpy as np

from relive.core.calls import Call, join
from relive.core.machine_code import Target
from relive.core.types import Array
from relive.engine.native.codegen import compile_kernel
from relive.engine.native.planner import Kernel
from relive.engine.native.tensors import Buffer, Load, Tensor, loads
from relive.engine.native.threads import parallel

_LINE = 64  # bytes
# The least work that is worth sharing: in all; and in a wave, whose rows may already be in the other core's cache.
_FEWEST_CYCLES, _SHARED_CYCLES = 200_000, 2000


def link(kernels: Sequence[Kernel], target: Target, threads: int) -> Call:
    """Returns one call that runs those of the kernels whose results reach a caller's array."""
    kernels = _needed(kernels)
    if threads > 1 and sum(kernel.cycles(target.lanes) for kernel in kernels) < _FEWEST_CYCLES:
        threads = 1
    waves = _waves(kernels) if threads > 1 else [[kernel] for kernel in kernels]
    memory = _place(waves)

    def call(kernel: Kernel) -> Call:
        function, operands = compile_kernel(kernel, target)
        arrays = [memory[one.buffer][one.offset :] for one in operands]
        return Call(function, *arrays, failure=_out_of_range)

    calls = list[Call]()
    for wave in waves:
        cycles = sum(kernel.cycles(target.lanes) for kernel in wave) if threads > 1 else 0
        if cycles < _SHARED_CYCLES:
            calls += map(call, wave)
        else:
            shares = _shares(wave, target.lanes, threads)
            calls.append(parallel([join([*map(call, share)]) for share in shares if share], cycles / threads))
    return join(calls)


def _out_of_range() -> Exception:
    return IndexError("An index is out of range, in a gather, a scatter or an embedding of the network or its loss.")


def _reads(kernel: Kernel) -> list[Buffer]:
    index = [] if kernel.out.index is None else [kernel.out.index]
    return [load.buffer for load in loads(kernel.expression, *index)]


def _needed(kernels: Sequence[Kernel]) -> list[Kernel]:
    read, kept = set[Buffer](), list[Kernel]()
    for kernel in reversed(kernels):
        if kernel.out.buffer.array is not None or kernel.out.buffer in read:
            kept.append(kernel)
            read.update(_reads(kernel))
    return kept[::-1]


def _waves(kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    """Puts each kernel in the first wave after those that write what it uses, or read what it writes."""
    written, used = collections.Counter[Buffer](), collections.Counter[Buffer]()
    waves = collections.defaultdict[int, list[Kernel]](list)
    for kernel in kernels:
        reads, out = _reads(kernel), kernel.out.buffer
        wave = max([used[out], *(written[buffer] for buffer in reads)])
        waves[wave].append(kernel)
        written[out] = wave + 1
        for buffer in (out, *reads):
            used[buffer] = max(used[buffer], wave + 1)
    return [waves[wave] for wave in sorted(waves)]


def _shares(wave: list[Kernel], lanes: int, threads: int) -> list[list[Kernel]]:
    """Gives each thread the same part of each kernel, so that its rows of the batch stay in its own cache."""
    shares = [list[Kernel]() for _ in range(threads)]
    cycles = [0.0] * threads
    for kernel in wave:
        parts = _split(kernel, lanes, threads)
        for i, part in enumerate(parts):
            thread = i if len(parts) > 1 else cycles.index(min(cycles))
            shares[thread].append(part)
            cycles[thread] += part.cycles(lanes)
    return shares


def _split(kernel: Kernel, lanes: int, threads: int) -> list[Kernel]:
    """A fold is never split, so each sum has one order, on any number of threads."""
    if kernel.out.index is not None or kernel.cycles(lanes) < _SHARED_CYCLES / 2:
        return [kernel]
    units = [lanes if stride == 1 else 1 for stride in kernel.out.strides]
    axes = [axis for axis, unit in enumerate(units) if axis not in kernel.reduced and kernel.shape[axis] >= 2 * unit]
    if not axes:
        return [kernel]
    axis = max(axes, key=lambda one: (one == kernel.batch, abs(kernel.out.strides[one])))
    size, unit = kernel.shape[axis], units[axis]
    edges = sorted({min(size, unit * round(size * i / threads / unit)) for i in range(threads)} | {size})
    parts = list[Kernel]()
    for start, end in itertools.pairwise(edges):
        part, out = (Tensor(kernel.shape, one).narrow(axis, start, end - start) for one in kernel[1:3])
        assert isinstance(out.expression, Load)
        parts.append(kernel._replace(shape=part.shape, expression=part.expression, out=out.expression))
    return parts


def _place(waves: list[list[Kernel]]) -> dict[Buffer, Array]:
    """Returns each buffer's memory. A temporary takes that of the last one freed, which is still in the cache."""
    uses = [[buffer for one in wave for buffer in (one.out.buffer, *_reads(one))] for wave in waves]
    last = {buffer: i for i, buffers in enumerate(uses) for buffer in buffers}
    free = collections.defaultdict[int, list[int]](list)
    starts, end = dict[Buffer, int](), 0

    def size(buffer: Buffer) -> int:
        return -(-buffer.size * buffer.dtype.itemsize // _LINE) * _LINE

    for i, buffers in enumerate(uses):
        temporaries = [buffer for buffer in dict.fromkeys(buffers) if buffer.array is None]
        for buffer in temporaries:
            if buffer not in starts:
                starts[buffer] = free[size(buffer)].pop() if free[size(buffer)] else end
                end = max(end, starts[buffer] + size(buffer))
        for buffer in temporaries:
            if last[buffer] == i:
                free[size(buffer)].append(starts[buffer])
    arena = np.zeros(end + _LINE, np.uint8)
    arena = arena[-arena.ctypes.data % _LINE :]
    memory = {buffer: arena[start : start + size(buffer)].view(buffer.dtype) for buffer, start in starts.items()}
    return memory | {buffer: buffer.array.reshape(-1) for buffer in last if buffer.array is not None}
