"""Numba decorators for the small loops that NumPy cannot run quickly."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys

F = TypeVar("F", bound=Callable[..., Any])


class _FaultTolerantCache(FunctionCache):
    """A Numba cache that recompiles, rather than fails, when a power cut or a full disk has damaged its file."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Starts only Numba's runtime. Numba itself would import its whole compiler, and SciPy, to read a file."""
        try:
            rtsys.initialize(context)
            return self._load_overload(signature, context)  # type: ignore[no-untyped-call]
        except Exception:  # unpickling damaged bytes can raise anything
            with contextlib.suppress(OSError):
                self.flush()  # type: ignore[no-untyped-call]
            return None

    def save_overload(self, *arguments: Any) -> None:
        with contextlib.suppress(Exception):  # it reads the index too, which may be damaged and read-only
            super().save_overload(*arguments)  # type: ignore[no-untyped-call]


def kernel(function: F, **options: Any) -> F:
    """Returns `function` compiled by `numba.njit` with `options`, and cached on disk where that is possible."""
    # NumPy's error model leaves out the test for division by zero, which would stop vectorising.
    options["error_model"] = "numpy"
    compiled = numba.njit(**options)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable, so compile on every start
        compiled._cache = _FaultTolerantCache(function)  # type: ignore[no-untyped-call]
    return cast(F, compiled)


def vector_kernel(function: F) -> F:
    """Returns a `kernel` that may reorder its arithmetic to use SIMD. NaN and infinity keep their meaning."""
    return kernel(function, fastmath={"reassoc", "contract", "nsz"})
