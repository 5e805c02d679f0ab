"""The replay's memory as Atari frames arrive, and the cost of drawing and updating priorities as it grows.

python benchmarks/replay.py [--rows N] [--rounds N]
"""

import argparse
import time

import numpy as np
import psutil
from gymnasium import spaces

import relive
from relive.core.types import FIRST, TERMINATED, Field, Steps
from relive.replay.buffer import ReplayBuffer
from relive.replay.prioritized import PrioritizedSelector
from relive.replay.rng import new_generator

FRAME = Field("observation", (), (84, 84, 1), "uint8", is_image=True)
ACTION = Field("action", (), (), "int64")
EPISODE_ROWS, BATCH, CALLS = 1000, 32, 2000


def new_ring(field, capacity):
    buffer = ReplayBuffer((field,), ACTION, capacity)
    return buffer, PrioritizedSelector(buffer, alpha=0.6, floor=1e-6)


def fill(buffer, priorities, rows):
    episode = Steps.empty(EPISODE_ROWS, buffer.fields, ACTION)
    episode.flags[[0, -1]] = FIRST, TERMINATED
    episode.observation["observation"][:] = 87
    while buffer.end < rows:
        buffer.add(episode)
        priorities.on_add(episode)


def show_memory(rows):
    fill(*new_ring(FRAME, 10), 1)  # so that loading the compiled loops is not counted
    process = psutil.Process()
    before = process.memory_info().rss
    buffer, priorities = new_ring(FRAME, rows)
    print(f"Resident memory, beyond the program's own {before / 1e9:.3f} GB, for {rows:,} prioritised 84x84 frames")
    for count in (0, rows // 10, rows):
        fill(buffer, priorities, count)
        print(f"  at {count:,} rows: {(process.memory_info().rss - before) / 1e9:.3f} GB", flush=True)


def bare_tree(rows, rng):
    buffer, priorities = new_ring(Field("observation", (), (), "uint8"), rows)
    fill(buffer, priorities, rows)
    priorities.update_priorities(np.arange(buffer.oldest, buffer.end), rng.exponential(size=buffer.rows))
    generator, slots, ids = new_generator(0), np.zeros(BATCH, np.int64), np.zeros(BATCH, np.int64)
    weights = np.zeros(BATCH, np.float32)
    select = priorities.selecting(generator, slots, ids, weights)

    def call(errors):
        select()
        priorities.update_priorities(ids, errors)

    return call


def public_replay(rows, rng):
    replay = relive.Replay(spaces.Box(0, 1, (4,)), spaces.Discrete(2), rows, seed=0, prioritized=True)
    observation = np.zeros(4, np.float32)
    for row in range(rows):
        if row % EPISODE_ROWS:
            replay.add(0, 1.0, observation)
        else:
            replay.start(observation)
    replay.update_priorities(np.arange(rows), rng.exponential(size=rows))
    return lambda errors: replay.update_priorities(replay.sample(BATCH).ids, errors)


def show_costs(rows, rounds):
    rng, sizes = np.random.default_rng(0), (rows // 10, rows)
    print(f"Drawing {BATCH} rows and updating their priorities, as the median of {rounds} rounds")
    for name, build in (("the bare tree", bare_tree), ("relive.Replay", public_replay)):
        calls, seconds = [build(size, rng) for size in sizes], np.zeros((rounds, 2))
        # The two sizes take turns, so that a busy moment slows both.
        for turn, side in np.ndindex(seconds.shape):
            all_errors, started = rng.exponential(size=(CALLS, BATCH)), time.perf_counter()
            for errors in all_errors:
                calls[side](errors)
            seconds[turn, side] = (time.perf_counter() - started) / CALLS
        small, large = np.median(seconds, 0) * 1e6
        costs = f"{small:.1f} µs at {sizes[0]:,} rows, {large:.1f} µs at {sizes[1]:,}"
        print(f"  {name}: {costs}, {large / small:.2f} times as much", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    show_memory(arguments.rows)
    show_costs(arguments.rows, arguments.rounds)


if __name__ == "__main__":
    main()
