"""Compiles the small loops that NumPy cannot run quickly."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F, **options: Any) -> F:
    # NumPy's error model leaves out the test for division by zero, which would stop vectorising.
    options["error_model"] = "numpy"
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no folder is writable, so compile on every start
        return cast(F, numba.njit(**options)(function))


def vector_kernel(function: F) -> F:
    """A kernel that may reorder its arithmetic. NaN and infinity keep their meaning."""
    return kernel(function, fastmath={"reassoc", "contract", "nsz"})
