"""Compiled loops over the links between the buffer's rows. A row's slot, or index, is its id modulo the capacity."""

from relive.core.jit import kernel
from relive.core.types import EXPLORED, FIRST, TERMINATED, TRUNCATED, UNREWARDED, Array
from relive.replay.rng import random_below

NO_ROW = -1
OLDEST, END, TRANSITIONS = range(3)  # the places in a buffer's `span`


@kernel
def link_rows(
    span: Array,
    streams: Array,
    new_flags: Array,
    new_rewards: Array,
    tails: Array,
    flags: Array,
    rewards: Array,
    previous_ids: Array,
    next_ids: Array,
) -> None:
    """Appends rows to their streams' episodes, and moves `span` on."""
    capacity = len(flags)
    oldest = span[OLDEST]
    change = 0
    for i in range(len(streams)):
        row = span[END] + i
        slot = row % capacity
        if row - oldest == capacity:
            oldest += 1
            change -= next_ids[slot] != NO_ROW
        before = NO_ROW if new_flags[i] & FIRST else tails[streams[i]]
        flags[slot] = new_flags[i]
        rewards[slot] = new_rewards[i]
        previous_ids[slot] = before
        next_ids[slot] = NO_ROW
        if before >= oldest and not new_flags[i] & UNREWARDED:
            next_ids[before % capacity] = row
            change += 1
        tails[streams[i]] = NO_ROW if new_flags[i] & (TERMINATED | TRUNCATED) else row
    span[OLDEST] = oldest
    span[END] += len(streams)
    span[TRANSITIONS] += change


@kernel
def has_history(slot: int, history: int, oldest: int, previous_ids: Array) -> bool:
    """Returns whether the buffer still holds this row's whole frame stack."""
    for _ in range(history - 1):
        if previous_ids[slot] < oldest:
            return bool(previous_ids[slot] == NO_ROW)
        slot = previous_ids[slot] % len(previous_ids)
    return True


@kernel
def walk_back(slots: Array, oldest: int, previous_ids: Array, past: Array) -> None:
    """Fills each row of `past` with a slot and those before it, oldest first, repeating the first of the episode."""
    for i in range(len(slots)):
        slot = slots[i]
        for age in range(past.shape[1] - 1, -1, -1):
            past[i, age] = slot
            if previous_ids[slot] >= oldest:
                slot = previous_ids[slot] % len(previous_ids)


@kernel
def draw_starts(
    generator: Array, span: Array, previous_ids: Array, next_ids: Array, history: int, slots: Array
) -> bool:
    """Fills `slots` uniformly from the rows that have a successor and their history. False if none turns up."""
    oldest, end = span[OLDEST], span[END]
    filled = 0
    tries_left = 100 * (end - oldest)
    while filled < len(slots) and (filled or tries_left):
        slot = (oldest + int(random_below(generator, end - oldest))) % len(next_ids)
        tries_left -= 1
        if next_ids[slot] != NO_ROW and has_history(slot, history, oldest, previous_ids):
            slots[filled] = slot
            filled += 1
    return filled == len(slots)


@kernel
def latest_starts(span: Array, previous_ids: Array, next_ids: Array, history: int, slots: Array) -> bool:
    """Fills `slots` with the starts of the latest transitions, and repeats those if they are too few."""
    oldest, end = span[OLDEST], span[END]
    found = 0
    capacity = len(previous_ids)
    for row in range(end - 1, oldest - 1, -1):
        start = previous_ids[row % capacity]
        if found == len(slots):
            break
        if (
            start >= oldest
            and next_ids[start % capacity] == row
            and has_history(start % capacity, history, oldest, previous_ids)
        ):
            slots[found] = start % capacity
            found += 1
    for i in range(found, len(slots) if found else 0):
        slots[i] = slots[i - found]
    return found > 0


@kernel
def link_within(starts: Array, nexts: Array, successor: Array, is_followed: Array) -> None:
    """Fills `successor` with the transition that starts where each one ends. Later ones come first."""
    for i in range(len(starts)):
        successor[i] = i
        is_followed[i] = 0
        for later in range(i - 1, -1, -1):
            if starts[later] == nexts[i]:
                successor[i] = later
                is_followed[i] = 1
                break


@kernel
def fold_windows(
    slots: Array,
    flags: Array,
    rewards: Array,
    next_ids: Array,
    gamma: Array,
    steps: Array,
    stop_before_explored: bool,
    reward_clip: float,
    ends: int,
    reward: Array,
    discount: Array,
) -> None:
    """Computes n-step returns: walks up to steps[0] links from each start in slots[0], summing discounted rewards.

    slots[1] gets the row to bootstrap from, and slots[2] the row that holds the first action. steps[1] gets the
    number of links that were taken.
    Nothing counts beyond a row with one of the flags in `ends`.
    A successor is newer than its row, so a walk never meets an overwritten one.
    """
    capacity = len(flags)
    for i in range(slots.shape[1]):
        slot = slots[0, i]
        total = 0.0
        weight = 1.0
        slots[2, i] = next_ids[slot] % capacity
        steps[1, i] = 0
        for taken in range(steps[0, i]):
            if next_ids[slot] == NO_ROW:
                break
            after = next_ids[slot] % capacity
            if taken and stop_before_explored and flags[after] & EXPLORED:
                break
            total += weight * min(max(rewards[after], -reward_clip), reward_clip)
            weight *= gamma[0]
            slot = after
            steps[1, i] += 1
            if flags[slot] & ends:
                weight = 0.0
                break
        slots[1, i] = slot
        reward[i] = total
        discount[i] = weight


@kernel
def unfold_windows(starts: Array, flags: Array, next_ids: Array, stop_before_explored: bool, steps: Array) -> None:
    """Fills each row of `steps` with the slots that `fold_windows` would sum over, and then with NO_ROW."""
    steps[:] = NO_ROW
    for i in range(len(starts)):
        slot = starts[i]
        for taken in range(steps.shape[1]):
            if next_ids[slot] == NO_ROW:
                break
            slot = next_ids[slot] % len(flags)
            if taken and stop_before_explored and flags[slot] & EXPLORED:
                break
            steps[i, taken] = slot
