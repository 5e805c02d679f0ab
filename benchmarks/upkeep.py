"""What a default run spends on checkpoints, logs and its report, and its memory once the replay is full.

python benchmarks/upkeep.py [--steps N] [--capacity ROWS]
"""

import argparse
import collections
import functools
import tempfile
import time
from pathlib import Path

import psutil

import relive
from relive.api import train
from relive.training.logging.logger import Logger
from relive.training.loop import Loop

TIMED = {
    "checkpoints": [(Loop, "_save")],
    "logs": [(Logger, name) for name in ("start", "episode", "progress", "validation", "histograms")],
    "report": [(train, "write_run_report")],
}


def timed(function, purpose, spent):
    @functools.wraps(function)
    def wrapper(*arguments, **options):
        started = time.perf_counter()
        try:
            return function(*arguments, **options)
        finally:
            spent[purpose] += time.perf_counter() - started

    return wrapper


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--capacity", type=int, default=10_000)
    arguments = parser.parse_args()
    spent = collections.Counter()
    for purpose, places in TIMED.items():
        for owner, name in places:
            setattr(owner, name, timed(getattr(owner, name), purpose, spent))

    with tempfile.TemporaryDirectory() as folder:
        settings = dict(steps=arguments.steps, replay_capacity=arguments.capacity)
        run = relive.Training("CartPole-v1", out=Path(folder, "run"), **settings)
        started = time.perf_counter()
        for event in run:
            if event.kind == "progress" and event.step % (arguments.steps // 10) == 0:
                memory, fill = psutil.Process().memory_info().rss / 1e6, event.metrics["replay_fill"]
                print(f"step {event.step:,}: {memory:.1f} MB, replay {fill:.0%} full", flush=True)
        total = time.perf_counter() - started
    for purpose, seconds in spent.items():
        print(f"{purpose}: {seconds:.2f} s, {seconds / total:.2%} of {total:.1f} s")


if __name__ == "__main__":
    main()
