"""Whether a long run keeps its speed and its memory, with the usual logs, validation and checkpoints.

python benchmarks/endurance.py [--steps N]

Speed is in CPU time. The machine's own speed drifts, so a fixed piece of work is timed beside each part of the run.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import relive

PARTS = 8
# The defaults, but with fewer updates, and a replay that is full early so that any later growth is a leak.
SETTINGS = dict(updates_per_step=0.125, replay_capacity=200_000, threads=1)


def fixed_work_seconds():
    started, values = time.process_time(), np.ones(64, np.float32)
    for _ in range(2000):
        values = np.maximum(values, 0)
    return time.process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=2_000_000)
    steps = parser.parse_args().steps
    print("| up to step | steps a second | the fixed work, in ms | MB held |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        training = relive.Training("CartPole-v1", steps=steps, out=Path(folder, "run"), **SETTINGS)
        since, started, yardsticks = 0, time.process_time(), []
        for event in training:
            if event.kind != "progress":
                continue
            yardsticks.append(fixed_work_seconds())
            if event.step >= since + steps // PARTS:
                speed = (event.step - since) / (time.process_time() - started - sum(yardsticks))
                held = psutil.Process().memory_info().rss / 1e6
                print(f"| {event.step:,} | {speed:,.0f} | {1000 * np.mean(yardsticks):.2f} | {held:.1f} |", flush=True)
                since, started, yardsticks = event.step, time.process_time(), []
        print(f"The saved policy scored {training.result.validation_return} in validation.")


if __name__ == "__main__":
    main()
