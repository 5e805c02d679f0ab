"""Follows the ranges of all the observations that a run has stored."""

import numpy as np

from relive.core.observation_spec import ObservationSpec
from relive.core.types import State, Steps
from relive.policy.ranges import Ranges
from relive.replay.buffer import ReplayBuffer

_CHUNK_ROWS = 4096


class RangeTracker:
    """Reads rows from the replay buffer only when it is asked, or before they are overwritten."""

    def __init__(self, buffer: ReplayBuffer, obs_spec: ObservationSpec) -> None:
        self._buffer = buffer
        self._obs_spec = obs_spec
        self._ranges = Ranges.empty(obs_spec)
        self._read = 0  # the ids below this have been

    def before_add(self, steps: Steps) -> None:
        """Called before the buffer takes `steps`."""
        end = self._buffer.end + len(steps.flags)
        if end - self._read > self._buffer.capacity:
            self._catch_up()
            self._ranges = self._ranges.widened(steps.observation)
            self._read = end

    def include(self, earlier: Ranges) -> None:
        """Adds what the policy of a warm start had seen."""
        self._ranges = self._ranges.joined(earlier)

    def ranges(self) -> Ranges:
        """Returns the ranges so far."""
        self._catch_up()
        return self._ranges

    def _catch_up(self) -> None:
        buffer = self._buffer
        for start in range(max(self._read, buffer.oldest), buffer.end, _CHUNK_ROWS):
            slots = np.arange(start, min(start + _CHUNK_ROWS, buffer.end)) % buffer.capacity
            rows = {field.name: buffer.observation[field.name][slots] for field in self._ranges.fields}
            self._ranges = self._ranges.widened(rows)
        self._read = buffer.end

    def state_dict(self) -> State:
        return self.ranges().arrays

    def load_state_dict(self, state: State | None) -> None:
        """Without a state, the ranges are those of what the buffer still holds."""
        saved = Ranges.read(state, self._obs_spec)
        self._ranges = saved or Ranges.empty(self._obs_spec)
        self._read = self._buffer.end if saved else 0
