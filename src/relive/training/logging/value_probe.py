"""Follows the values of a fixed set of states, which shows learning, or divergence, far more smoothly than returns."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.observation_spec import View
from relive.core.types import Arrays, State, nest
from relive.policy.preprocessing import Sight
from relive.replay.buffer import Ring, row_bytes
from relive.replay.frame_stack import Stacker
from relive.replay.kernels import NO_ROW
from relive.training.compiled_agent import Model

STATES = 1000
_MOST_BYTES = 2**20  # large observations get fewer states, which each checkpoint holds and each log evaluates


def read_states(given: Any, view: View) -> Arrays:
    """From a list of observations, an .npy file of them, or an .npz file with an array for each field.

    Each is seen as an episode's first, with every action legal.
    """
    fields = view.given
    try:
        if isinstance(given, str):
            loaded = np.load(Path(given).expanduser(), mmap_mode="r", allow_pickle=False)
            columns = {fields[0].name: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
            if missing := [field.name for field in fields if field.name not in columns]:
                raise ValueError(f"it has no array {', '.join(missing)}")
            rows = zip(*(columns[field.name] for field in fields), strict=True)
            given = [nest(fields, {field.name: leaf for field, leaf in zip(fields, row, strict=True)}) for row in rows]
        if not len(given):
            raise ValueError("there are none")
        states, sight = {field.name: field.zeros(len(given)) for field in view.seen}, Sight(view)
        stored = {field.name: np.ones_like(field.zeros(1)) for field in view.stored}
        for row, observation in enumerate(given):
            sight.store(observation, stored, 0)
            sight.see(stored, 0, None, states, row)
    except (OSError, ValueError, TypeError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise ReliveError(
            f"probe_states cannot be used: {str(error).rstrip('.')}. Give an .npy file of observations, "
            "an .npz file with an array for each part of a Dict or Tuple, or a list in Python."
        ) from error
    return states


class ValueProbe:
    def __init__(self, model: Model, states: Arrays | None) -> None:
        self._model, self.states = model, states
        self._act: Callable[[], Arrays] | None = None

    def mean_best_value(self, ring: Ring) -> float:
        if self.states is None:
            # Evenly spaced rows with a successor, so no generator is touched and no state is terminal.
            ids = np.arange(ring.oldest, ring.end) % ring.capacity
            ids = ids[ring.following[ids] != NO_ROW]
            view = self._model.replay_view
            count = min(STATES, len(ids), max(1, _MOST_BYTES // row_bytes(view.seen, ring.action_field)))
            slots = ids[np.linspace(0, len(ids) - 1, count).astype(int)]
            self.states = Stacker(ring, view, count).read(slots)
        self._act = self._act or self._model.acting(lambda seen: {"value": self._model.agent.value(seen)}, self.states)
        with self._model.engine.rehearsal():
            return float(self._act()["value"].mean())

    def state(self) -> State:
        return {"states": self.states}

    def restore(self, state: State) -> None:
        self.states = state["states"]
