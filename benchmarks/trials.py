"""What the benchmarks of learning share: short runs in a scratch folder, and a command line of named parts."""

import argparse
import contextlib
import math
import statistics
import tempfile
import time

import relive


def train(env, **settings):
    """On one thread, so that several of these can share a machine. Returns the Result, and its CPU seconds."""
    started, quiet = time.process_time(), dict(progress=False, report=False, tensorboard=False, threads=1)
    result = relive.train(env, out=tempfile.mkdtemp(dir="."), **quiet | settings)
    return result, time.process_time() - started


def steps_to_reach(env, stop_at, seeds, title, **settings):
    """Until validation confirms `stop_at`. A run that never gets there counts as infinite."""
    runs = [train(env, stop_at=stop_at, seed=seed, **settings) for seed in seeds]
    steps = [result.steps if result.stopped == "stop_at" else math.inf for result, _ in runs]
    seconds = statistics.median(seconds for _, seconds in runs)
    print(f"{title}: median {statistics.median(steps):,.0f} steps of {steps}, and {seconds:.0f} s", flush=True)
    return [result for result, _ in runs]


def main(description, *parts):
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(by_name), metavar="PART", help=", ".join(by_name))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=10, help="the defaults were chosen on lower ones")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in arguments.parts:
            by_name[name](range(arguments.first_seed, arguments.first_seed + arguments.seeds))
