"""Follows the values of a fixed set of states, which shows learning, or divergence, far more smoothly than returns."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from relive.core.errors import ReliveError
from relive.core.observation_spec import ObservationSpec
from relive.core.types import Arrays, State, nest
from relive.policy.preprocessing import ObservationPreprocessor
from relive.replay.buffer import ReplayBuffer, row_bytes
from relive.replay.frame_stack import FrameStacker
from relive.replay.kernels import NO_ROW
from relive.training.compiled_agent import CompiledAgent

STATES = 1000
_MOST_BYTES = 2**20  # large observations get fewer states, which each checkpoint holds and each log evaluates


def read_states(given: Any, obs_spec: ObservationSpec) -> Arrays:
    """Returns network inputs from a list of observations, an .npy file, or an .npz with an array for each field.

    Each is seen as an episode's first, with every action legal.
    """
    fields = obs_spec.given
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
        states = {field.name: field.zeros(len(given)) for field in obs_spec.seen}
        preprocessor = ObservationPreprocessor(obs_spec)
        stored = {field.name: np.ones_like(field.zeros(1)) for field in obs_spec.stored}
        for row, observation in enumerate(given):
            preprocessor.store(observation, stored, 0)
            preprocessor.see(stored, 0, None, states, row)
    except (OSError, ValueError, TypeError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise ReliveError(
            f"probe_states cannot be used: {str(error).rstrip('.')}. Give an .npy file of observations, "
            "an .npz file with an array for each part of a Dict or Tuple, or a list in Python."
        ) from error
    return states


class ValueProbe:
    """Tracks the mean Q-value of a fixed set of observations."""

    def __init__(self, compiled: CompiledAgent, states: Arrays | None) -> None:
        self._compiled = compiled
        self.states = states
        self._act: Callable[[], Arrays] | None = None

    def mean_best_value(self, buffer: ReplayBuffer) -> float:
        if self.states is None:
            # Evenly spaced rows with a successor, so no generator is touched and no state is terminal.
            ids = np.arange(buffer.oldest, buffer.end) % buffer.capacity
            ids = ids[buffer.next_ids[ids] != NO_ROW]
            obs_spec = self._compiled.replay_spec
            count = min(STATES, len(ids), max(1, _MOST_BYTES // row_bytes(obs_spec.seen, buffer.action_field)))
            slots = ids[np.linspace(0, len(ids) - 1, count).astype(int)]
            self.states = FrameStacker(buffer, obs_spec, count).read(slots)
        self._act = self._act or self._compiled.acting(
            lambda seen: {"value": self._compiled.agent.value(seen)}, self.states
        )
        with self._compiled.engine.preserve_state():
            return float(self._act()["value"].mean())

    def state_dict(self) -> State:
        return {"states": self.states}

    def load_state_dict(self, state: State) -> None:
        self.states = state["states"]
