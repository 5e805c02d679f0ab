"""Private states for the global generators, `random` and `numpy.random`, which many simulators use."""

import contextlib
import random
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_PROBE_STEPS = 500
_MOST_STATES = 1024


class _Nesting(threading.local):
    depth = 0


_nesting = _Nesting()


class _State(NamedTuple):
    python: tuple[Any, ...]
    bits: np.random.BitGenerator
    numpy: dict[str, Any] | None  # only if it holds a spare normal draw, since it is slow to set


class PrivateGenerators:
    """A reusable context that swaps in its own state of the global generators, and restores theirs on exit."""

    def __init__(self, seed: int = 0) -> None:
        self._swapped_out = _State(random.Random(seed).getstate(), np.random.MT19937(seed), None)

    def __enter__(self) -> None:
        self._swap()
        _nesting.depth += 1

    def __exit__(self, *exception: object) -> None:
        _nesting.depth -= 1
        self._swap()

    def _swap(self) -> None:
        new = self._swapped_out
        numpy = np.random.get_state(legacy=False)
        self._swapped_out = _State(
            random.getstate(), np.random.mtrand.get_bit_generator(), numpy if numpy["has_gauss"] else None
        )
        random.setstate(new.python)
        np.random.mtrand.set_bit_generator(new.bits)
        if new.numpy:
            np.random.set_state(new.numpy)


def seed_globals(seed: int | None) -> None:
    """Seeds `random` and `numpy.random`, unless `seed` is None."""
    if seed is not None:
        random.seed(seed)
        np.random.seed(seed % 2**32)


def _fingerprint() -> tuple[Any, ...]:
    """Returns a value that changes whenever a global generator is used."""
    numpy = np.random.get_state(legacy=False)
    return random.getstate(), numpy["state"]["key"].tobytes(), numpy["state"]["pos"], numpy["has_gauss"]


class EpisodeGenerators:
    """Calls environments so that each episode's use of the global generators depends only on its seed.

    Swapping states costs more than a simple environment's step. So inside a PrivateGenerators context, a single
    environment only seeds them. Several do the same once they have gone `_PROBE_STEPS` steps without using them.
    """

    def __init__(self, count: int) -> None:
        self._private: dict[int, PrivateGenerators] = {}
        self._needs_private = 1 < count <= _MOST_STATES
        self._probe_steps_left = _PROBE_STEPS if self._needs_private else 0

    def reset(self, env_index: int, seed: int | None, call: Callable[[], Any]) -> Any:
        """Returns `call()`, an environment's reset, with its global generators seeded by `seed`."""
        if self._needs_private or not _nesting.depth:
            self._private[env_index] = self._private.get(env_index) or PrivateGenerators()
        else:
            self._private.pop(env_index, None)
        with self._private.get(env_index) or contextlib.nullcontext():
            seed_globals(seed)
            return self._probe(call) if self._probe_steps_left else call()

    def step(self, env_index: int, call: Callable[[Any, Any], Any], env: Any, action: Any) -> Any:
        """Returns `call(env, action)`, with that environment's state of the global generators."""
        if env_index not in self._private:
            return call(env, action)
        with self._private[env_index]:
            result = self._probe(lambda: call(env, action)) if self._probe_steps_left else call(env, action)
        if self._probe_steps_left == 1 and _nesting.depth:
            self._private = {}
            self._needs_private = False
        self._probe_steps_left = max(0, self._probe_steps_left - 1)
        return result

    def _probe(self, call: Callable[[], Any]) -> Any:
        """Returns `call()`. If it used a global generator, probing ends and the private states stay."""
        before = _fingerprint()
        result = call()
        if _fingerprint() != before:
            self._probe_steps_left = 0
        return result
