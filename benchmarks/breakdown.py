"""Where a step's time goes on each workload, and what share of the CPU's matrix-multiply peak the whole loop uses.

python benchmarks/breakdown.py [WORKLOAD...]

Run it on an idle machine. It times the loop's own parts, so it reads names that are not public.
"""

import collections
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

import relive
from relive.engine.executors import Engine

WORKLOADS = {path.stem: path for path in sorted(Path(__file__).with_name("workloads").glob("*.toml"))}
SETTLING_SECONDS, TIMED_SECONDS = 2, 8
PARTS = ("environment", "acting", "storing", "updating", "the rest")


def peak_flops(threads):
    """The best of many large products, by PyTorch or by relive. On AMD's CPUs, PyTorch's is far below the peak."""
    torch.set_num_threads(threads)
    pair, out = np.ones((2, 384, 384), np.float32), {"product": np.ones((384, 384), np.float32)}
    native = Engine(torch.nn.Module(), "native", 1, 0).compile(lambda x: {"product": x[0] @ x[1]}, pair, out)
    matrix = torch.randn(1024, 1024)
    timings = [(lambda: matrix @ matrix, 2 * 1024**3), (native, threads * 2 * 384**3)]
    return max(flops / min(timeit.repeat(call, number=1, repeat=100)) for call, flops in timings)


def flops_per_update(loop):
    """Of its products and convolutions alone."""
    total = 0
    for updater in loop.compiled.updaters:
        with FlopCounterMode(display=False) as counter:
            loop.compiled.engine.probe(updater._differentiate, loop.learner.sampler.batch)
        total += counter.get_total_flops() / updater.update.every
    return total


def time_calls(owner, name, part, seconds):
    function = getattr(owner, name)

    def timed(*arguments):
        started = time.perf_counter()
        result = function(*arguments)
        seconds[part] += time.perf_counter() - started
        return result

    setattr(owner, name, timed)


def run_for(events, seconds, least_updates, counters):
    started = time.perf_counter()
    while time.perf_counter() - started < seconds or counters.updates < least_updates:
        next(events)
    return time.perf_counter() - started


def row(name, folder):
    training = relive.Training(config=WORKLOADS[name], out=Path(folder, name), steps=10**7)
    loop, events, seconds = training._loop, iter(training), collections.Counter()
    flops, engine, counters = flops_per_update(loop), loop.compiled.engine, loop.counters
    time_calls(loop.actor, "collect", "collecting", seconds)
    time_calls(loop.actor.env_batch, "begin", "environment", seconds)
    time_calls(loop.actor.env_batch, "receive", "environment", seconds)
    time_calls(loop.learner, "store", "storing", seconds)
    time_calls(loop.learner.executor, "stage", "updating", seconds)

    run_for(events, SETTLING_SECONDS, 20, counters)
    seconds.clear()
    steps, updates = counters.steps, counters.updates
    whole = run_for(events, TIMED_SECONDS, 0, counters)
    steps, updates = counters.steps - steps, counters.updates - updates
    seconds["acting"] = seconds.pop("collecting") - seconds["environment"]
    seconds["the rest"] = whole - seconds.total()
    events.close()

    peak = peak_flops(engine.threads)
    cells = [name, f"{1e6 * whole / steps:,.0f}", *(f"{seconds[part] / whole:.0%}" for part in PARTS)]
    return [*cells, f"{flops * updates / whole / peak:.0%} of {peak / 1e9:.0f} GFLOP/s on {engine.threads}"]


if __name__ == "__main__":
    print(f"| workload | µs a step | {' | '.join(PARTS)} | share of the peak, and threads |\n{'|---' * 8}|")
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or WORKLOADS:
            print(f"| {' | '.join(row(name, folder))} |", flush=True)
