"""PyTorch's uniform and normal draws as kernels, on its generator's own state.

So a compiled call draws what eager PyTorch would, and a run can change its executor. The generator is MT19937
(Matsumoto and Nishimura, 1998), and the normal numbers are Box and Muller's.
"""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from relive.core.calls import Stage, bind
from relive.core.jit import kernel
from relive.core.types import Array

_KINDS = {"rand": False, "rand_like": False, "uniform_": False, "randn": True, "randn_like": True, "normal_": True}
# Places in the state, as 32-bit words. Each of the twister's own takes two.
_LEFT, _NEXT, _WORDS, _SIZE, _SHIFT = 2, 4, 6, 624, 397
_SPARE, _HAS_SPARE = _WORDS + 2 * _SIZE + 2, _WORDS + 2 * _SIZE + 6
_STATE_BYTES = 5056


def native_draw(draw: "functools.partial[Tensor]", generator: Tensor, out: Array) -> Stage | None:
    """Returns a call that fills `out` as `draw` would from that state, or None if this PyTorch draws otherwise."""
    is_normal = _KINDS.get(draw.func.__name__.partition(".")[0])
    if is_normal is None or out.dtype != np.float32 or len(generator) != _STATE_BYTES:
        return None

    def on(state: Tensor) -> Stage:
        words = state.numpy().view(np.uint32)
        return bind(_draw, words, words[_SPARE : _SPARE + 2].view(np.float64), out.reshape(-1), is_normal)

    with torch.random.fork_rng(devices=[]):
        trial = on(ours := torch.default_generator.manual_seed(0).get_state())
        for _ in range(2):
            trial()
            if not np.allclose(out, draw().numpy(), atol=1e-4):
                return None
        theirs = torch.rand(2), torch.randn(2)
        torch.set_rng_state(ours)
        return on(generator) if all(map(torch.equal, theirs, (torch.rand(2), torch.randn(2)))) else None


@kernel
def _next(words: Array) -> int:
    words[_LEFT] -= 1
    if words[_LEFT] == 0:
        for i in range(_SIZE):
            mixed = words[_WORDS + 2 * i] & 0x80000000 | words[_WORDS + 2 * ((i + 1) % _SIZE)] & 0x7FFFFFFF
            words[_WORDS + 2 * i] = words[_WORDS + 2 * ((i + _SHIFT) % _SIZE)] ^ mixed >> 1 ^ (mixed & 1) * 0x9908B0DF
        words[_LEFT], words[_NEXT] = _SIZE, 0
    bits = np.int64(words[_WORDS + 2 * words[_NEXT]])
    words[_NEXT] += 1
    bits ^= bits >> 11
    bits ^= bits << 7 & 0x9D2C5680
    bits ^= bits << 15 & 0xEFC60000
    return int(bits ^ bits >> 18)


@kernel
def _draw(words: Array, spare: Array, out: Array, is_normal: bool) -> None:
    size = len(out)
    if is_normal and size < 16:  # in pairs of float64s, of which one may be left for the next call
        for i in range(size):
            if words[_HAS_SPARE]:
                out[i] = spare[0]
            else:
                turn = 2 * math.pi * ((_next(words) & 2**21 - 1) << 32 | _next(words)) * 2.0**-53
                length = math.sqrt(-2 * math.log1p(-((_next(words) & 2**21 - 1) << 32 | _next(words)) * 2.0**-53))
                out[i], spare[0] = length * math.cos(turn), length * math.sin(turn)
            words[_HAS_SPARE] = 1 - words[_HAS_SPARE]
        return
    for i in range(size):
        out[i] = (_next(words) & 2**24 - 1) * 2.0**-24
    for block in range(0, size if is_normal else 0, 16):
        start = min(block, size - 16)
        for i in range(start, size if start < block else 0):  # a last block that overlaps is drawn afresh
            out[i] = (_next(words) & 2**24 - 1) * 2.0**-24
        for i in range(start, start + 8):
            radius = math.sqrt(np.float32(-2) * math.log(np.float32(1) - out[i]))
            angle = np.float32(2 * math.pi) * out[i + 8]
            out[i], out[i + 8] = radius * math.cos(angle), radius * math.sin(angle)
