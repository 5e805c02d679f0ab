"""What a dynamics model has seen of the real environment, read from the replay buffer."""

import numpy as np

from relive.agents.auxiliary.files import DataRange
from relive.core.types import FIRST, NO_TRANSITION, TRUNCATED
from relive.replay.buffer import ReplayBuffer

_MOST_STARTS = 1000
_STARTS_BYTES = 2**22
_SURVEYED_BYTES = 2**26


def survey(buffer: ReplayBuffer) -> DataRange:
    """Returns the range of the buffer's experience, or of its latest rows if there are very many."""
    slots = (
        np.arange(max(buffer.oldest, buffer.end - _SURVEYED_BYTES // buffer.row_bytes), buffer.end) % buffer.capacity
    )
    flags = buffer.flags[slots]
    firsts = slots[flags & FIRST > 0][-min(_MOST_STARTS, max(1, _STARTS_BYTES // buffer.row_bytes)) :]
    starts = {name: column[firsts if len(firsts) else slots[:1]] for name, column in buffer.observation.items()}
    measured = {
        one.name: buffer.observation[one.name][slots] for one in buffer.fields if not (one.counts or one.binary)
    }
    low, high = ({name: np.asarray(end(rows, 0)) for name, rows in measured.items()} for end in (np.min, np.max))
    rewards = buffer.reward[slots][flags & NO_TRANSITION == 0]
    limit = max((_length(buffer, slot) for slot in slots[flags & TRUNCATED > 0][-5:]), default=0)
    return DataRange(starts, low, high, np.array([rewards.min(initial=np.inf), rewards.max(initial=-np.inf)]), limit)


def _length(buffer: ReplayBuffer, slot: int) -> int:
    """Returns the length of the episode that ends at `slot`."""
    steps = 0
    while buffer.previous_ids[slot] >= buffer.oldest:
        slot = buffer.previous_ids[slot] % buffer.capacity
        steps = steps + 1
    return steps
