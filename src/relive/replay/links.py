"""The loops that write and follow the links between a ring's rows. A row's slot is its id modulo the capacity."""

import numpy as np

from relive.experience import EXPLORED, FIRST, TERMINATED, TRUNCATED, Array
from relive.kernels import kernel

NO_ROW = -1


@kernel
def link_rows(
    first_id: int,
    oldest: int,
    streams: Array,
    new_flags: Array,
    new_rewards: Array,
    tails: Array,
    flags: Array,
    rewards: Array,
    previous: Array,
    following: Array,
) -> int:
    """Appends rows to their streams' episodes. Returns the change in the number of transitions."""
    capacity, change = len(flags), 0
    for i in range(len(streams)):
        row = first_id + i
        slot = row % capacity
        if row - oldest == capacity:
            oldest += 1
            change -= following[slot] != NO_ROW
        before = NO_ROW if new_flags[i] & FIRST else tails[streams[i]]
        flags[slot], rewards[slot], previous[slot], following[slot] = new_flags[i], new_rewards[i], before, NO_ROW
        if before >= oldest:
            following[before % capacity] = row
            change += 1
        tails[streams[i]] = NO_ROW if new_flags[i] & (TERMINATED | TRUNCATED) else row
    return change


@kernel
def draw_starts(generator: Array, oldest: int, end: int, following: Array, slots: Array) -> None:
    """Fills slots[0] uniformly from the rows that have a successor. There must be one."""
    state, filled = generator[0], 0
    while filled < slots.shape[1]:
        # SplitMix64 (Steele et al., 2014): handing a NumPy generator to a kernel costs more than the whole draw.
        state += np.uint64(0x9E3779B97F4A7C15)
        bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        slot = (oldest + np.int64(bits % np.uint64(end - oldest))) % len(following)
        if following[slot] != NO_ROW:
            slots[0, filled] = slot
            filled += 1
    generator[0] = state


@kernel
def fold_windows(
    slots: Array,
    flags: Array,
    rewards: Array,
    following: Array,
    gamma: float,
    n_step: int,
    stop_before_explored: bool,
    reward_clip: float,
    reward: Array,
    discount: Array,
) -> None:
    """Walks up to `n_step` links from each start in slots[0], summing discounted rewards.

    slots[1] gets the row to bootstrap from, and slots[2] the row that holds the first action.
    A successor is newer than its row, so a walk never meets an overwritten one.
    """
    capacity = len(flags)
    for i in range(slots.shape[1]):
        slot, total, weight = slots[0, i], 0.0, 1.0
        slots[2, i] = following[slot] % capacity
        for taken in range(n_step):
            if following[slot] == NO_ROW:
                break
            after = following[slot] % capacity
            if taken and stop_before_explored and flags[after] & EXPLORED:
                break
            total += weight * min(max(rewards[after], -reward_clip), reward_clip)
            weight *= gamma
            slot = after
        slots[1, i], reward[i] = slot, total
        discount[i] = 0.0 if flags[slot] & TERMINATED else weight
