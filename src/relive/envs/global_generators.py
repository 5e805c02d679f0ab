"""Private states for `random` and `numpy.random`, from which many simulators draw in place of `np_random`."""

import contextlib
import random
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_TRIAL_STEPS, _MOST_STATES = 500, 1024


class _Nesting(threading.local):
    depth = 0


_nesting = _Nesting()


class _State(NamedTuple):
    python: tuple[Any, ...]
    bits: np.random.BitGenerator
    numpy: dict[str, Any] | None  # only if it holds a spare normal draw, since it is slow to set


class PrivateGenerators:
    """Within `with`, the global generators go on from where the last `with` left them. Outside, they are untouched."""

    def __init__(self, seed: int = 0) -> None:
        self._other = _State(random.Random(seed).getstate(), np.random.MT19937(seed), None)

    def __enter__(self) -> None:
        self._swap()
        _nesting.depth += 1

    def __exit__(self, *exception: object) -> None:
        _nesting.depth -= 1
        self._swap()

    def _swap(self) -> None:
        new, numpy = self._other, np.random.get_state(legacy=False)
        self._other = _State(
            random.getstate(), np.random.mtrand.get_bit_generator(), numpy if numpy["has_gauss"] else None
        )
        random.setstate(new.python)
        np.random.mtrand.set_bit_generator(new.bits)
        if new.numpy:
            np.random.set_state(new.numpy)


def seed_globals(seed: int | None) -> None:
    if seed is not None:
        random.seed(seed)
        np.random.seed(seed % 2**32)


def _fingerprint() -> tuple[Any, ...]:
    """Changes with each draw from a private state."""
    numpy = np.random.get_state(legacy=False)
    return random.getstate(), numpy["state"]["key"].tobytes(), numpy["state"]["pos"], numpy["has_gauss"]


class EpisodeGenerators:
    """Calls environments so that what each episode draws from the global generators follows from its seed alone.

    Swapping states costs more than a simple environment's step. So where the generators are private already, one
    environment just seeds them, and several do the same once they have long drawn nothing.
    """

    def __init__(self, count: int) -> None:
        self._own: dict[int, PrivateGenerators] = {}
        self._needs_own = 1 < count <= _MOST_STATES
        self._steps_on_trial = _TRIAL_STEPS if self._needs_own else 0

    def reset(self, env_index: int, seed: int | None, call: Callable[[], Any]) -> Any:
        if self._needs_own or not _nesting.depth:
            self._own[env_index] = self._own.get(env_index) or PrivateGenerators()
        else:
            self._own.pop(env_index, None)
        with self._own.get(env_index) or contextlib.nullcontext():
            seed_globals(seed)
            return self._watched(call) if self._steps_on_trial else call()

    def step(self, env_index: int, call: Callable[[Any, Any], Any], env: Any, action: Any) -> Any:
        if env_index not in self._own:
            return call(env, action)
        with self._own[env_index]:
            result = self._watched(lambda: call(env, action)) if self._steps_on_trial else call(env, action)
        if self._steps_on_trial == 1 and _nesting.depth:
            self._own, self._needs_own = {}, False
        self._steps_on_trial = max(0, self._steps_on_trial - 1)
        return result

    def _watched(self, call: Callable[[], Any]) -> Any:
        before, result = _fingerprint(), call()
        if _fingerprint() != before:
            self._steps_on_trial = 0
        return result
