"""Elementary functions of float32s as plain arithmetic, so that they run on whole vectors.

Each reduces its argument to a short range, and sums a Taylor series there. NaN and infinity keep their meaning.
"""

import math
from collections.abc import Callable, Sequence

from relive.engine.native.tensors import FLOAT32, FLOAT64, INT32, Tensor, apply

_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_LN2_HIGH = 0.693359375  # so few bits that a multiple of it is exact
_SMALLEST_NORMAL = 2.0**-126
_LOWEST_EXPONENT = -104  # below which exp gives 0
_EXACT_BITS = 6  # of a whole exponent, up to which a power is a product


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    total = Tensor.full(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = apply("fma", total, x, coefficient)
    return total


def _with_sign(size: Tensor, x: Tensor) -> Tensor:
    return (x < 0).where(-size, size)


def exp(x: Tensor) -> Tensor:
    """Returns 2**k * exp(r), where x = k ln 2 + r."""
    is_zero = x < _LOWEST_EXPONENT
    bounded = is_zero.where(0, (x > 89).where(89, x))
    k = apply("rint", bounded * (1 / math.log(2)))
    r = apply("fma", k, _LN2_HIGH - math.log(2), apply("fma", k, -_LN2_HIGH, bounded))
    whole = k.to(INT32)
    half = apply("ashr", whole, 1)  # 2**k itself may be out of range
    scaled = (
        _polynomial(r, [1 / math.factorial(n) for n in range(8)]) * _power_of_two(half) * _power_of_two(whole - half)
    )
    return is_zero.where(0, scaled)


def _power_of_two(k: Tensor) -> Tensor:
    return apply("bits", apply("shl", k + _EXPONENT_BIAS, _MANTISSA_BITS), dtype=FLOAT32)


def log(x: Tensor) -> Tensor:
    """Returns e ln 2 + 2 atanh((m - 1) / (m + 1)), where x = m * 2**e and m is within a factor √2 of 1."""
    is_denormal = x < _SMALLEST_NORMAL
    bits = apply("bits", is_denormal.where(x * 2.0**_MANTISSA_BITS, x), dtype=INT32)
    e = apply("ashr", bits - 0x3F3504F3, _MANTISSA_BITS)  # the bits of √½
    m = apply("bits", bits - apply("shl", e, _MANTISSA_BITS), dtype=FLOAT32)
    s = (m - 1) / (m + 1)
    exponent = e.to(FLOAT32) - is_denormal.where(_MANTISSA_BITS, 0)
    finite = s * _polynomial(s * s, [2 / n for n in range(1, 11, 2)]) + exponent * math.log(2)
    return (x > 0).where((x < math.inf).where(finite, x), x.equals(0).where(-math.inf, math.nan))


def tanh(x: Tensor) -> Tensor:
    """Returns the series near 0, where the usual formula would cancel."""
    size = apply("abs", x)
    series = x * _polynomial(x * x, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
    return (size < 0.3).where(series, _with_sign(1 - 2 / (exp(size + size) + 1), x))


def _sine(x: Tensor, half_turns: float) -> Tensor:
    """Returns sin(x + half_turns * π). The reduction is in float64, so that large angles lose nothing."""
    wide = x.to(FLOAT64)
    k = apply("rint", wide * (1 / math.pi) + half_turns)
    r = (wide - (k - half_turns) * math.pi).to(FLOAT32)
    r = (apply("abs", r) > 2).where(0, r)  # of an angle so large that its phase means nothing
    size = r * _polynomial(r * r, [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)])
    return (apply("floor", k * 0.5) * 2).equals(k).where(size, -size)


def atan(x: Tensor) -> Tensor:
    """Returns the series, after taking the reciprocal of a large argument and halving the angle twice."""
    size = apply("abs", x)
    t = (size > 1).where(1 / size, size)
    for _ in range(2):
        t = t / (apply("sqrt", t * t + 1) + 1)
    angle = t * _polynomial(t * t, [4 * (-1) ** n / (2 * n + 1) for n in range(5)])
    return _with_sign((size > 1).where(math.pi / 2 - angle, angle), x)


def erf(x: Tensor) -> Tensor:
    """Returns the series near 0, and elsewhere formula 7.1.26 of Abramowitz and Stegun."""
    size, square = apply("abs", x), x * x
    terms = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(6)]
    t = 1 / (size * 0.3275911 + 1)
    tail = t * _polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]) * exp(-square)
    return (size < 0.5).where(x * _polynomial(square, terms), _with_sign(1 - tail, x))


def power(x: Tensor, y: Tensor) -> Tensor:
    """Returns x**y, which for a negative x is NaN unless y is whole. A whole result is exact."""
    product, square, count = Tensor.full(1, FLOAT32), apply("abs", x), apply("abs", y).to(INT32)
    for bit in range(_EXACT_BITS):
        product, square = (count & 2**bit).equals(0).where(product, product * square), square * square
    is_exact = apply("floor", y).equals(y) & (apply("abs", y) < 2**_EXACT_BITS) & (product < math.inf)
    size = is_exact.where((y < 0).where(1 / product, product), exp(y * log(apply("abs", x))))
    is_whole, is_even = apply("floor", y).equals(y), (apply("floor", y * 0.5) * 2).equals(y)
    signed = (x < 0).where(is_whole.where(is_even.where(size, -size), (x > -math.inf).where(math.nan, size)), size)
    return (y.equals(0) | x.equals(1)).where(1, signed)


FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "exp": exp,
    "log": log,
    "tanh": tanh,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 0.5),
    "atan": atan,
    "erf": erf,
    "pow": power,
}
