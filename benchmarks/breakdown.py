"""Where a step's time goes on each workload, and what share of the CPU's matrix-multiply peak the whole loop uses.

python benchmarks/breakdown.py [WORKLOAD...]

Run it on an idle machine. It times the loop's own parts, so it reads names that are not public.
"""

import collections
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

import relive

WORKLOADS = {path.stem: path for path in sorted(Path(__file__).with_name("workloads").glob("*.toml"))}
SETTLING_SECONDS, TIMED_SECONDS = 2, 8
PARTS = ("environment", "acting", "storing", "drawing", "gradient", "optimiser", "the rest")


def peak_flops(threads, dtype):
    """The best of many large products."""
    torch.set_num_threads(threads)
    matrix, best = torch.randn(1024, 1024).to(dtype), float("inf")
    for _ in range(40):
        started = time.perf_counter()
        matrix @ matrix
        best = min(best, time.perf_counter() - started)
    return 2 * 1024**3 / best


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
    training = relive.Training(config=WORKLOADS[name], out=Path(folder, name), steps=10**7, log_every_steps=256)
    loop, events, seconds = training._loop, iter(training), collections.Counter()
    flops, engine, counters = flops_per_update(loop), loop.compiled.engine, loop.counters
    time_calls(loop.actor, "collect", "collecting", seconds)
    time_calls(loop.actor.env_batch, "begin", "environment", seconds)
    time_calls(loop.actor.env_batch, "receive", "environment", seconds)
    time_calls(loop.learner, "store", "storing", seconds)
    time_calls(loop.learner.sampler, "sample", "drawing", seconds)
    for updater in loop.compiled.updaters:
        time_calls(updater, "step", "updating", seconds)
        time_calls(updater, "_compute_gradient", "gradient", seconds)

    run_for(events, SETTLING_SECONDS, 20, counters)
    seconds.clear()
    steps, updates = counters.steps, counters.updates
    whole = run_for(events, TIMED_SECONDS, 0, counters)
    steps, updates = counters.steps - steps, counters.updates - updates
    seconds["acting"] = seconds.pop("collecting") - seconds["environment"]
    seconds["optimiser"] = seconds.pop("updating") - seconds["gradient"]
    seconds["the rest"] = whole - seconds.total()
    events.close()

    peak = peak_flops(engine.threads, torch.bfloat16 if engine.uses_bfloat16 else torch.float32)
    cells = [name, f"{1e6 * whole / steps:,.0f}", *(f"{seconds[part] / whole:.0%}" for part in PARTS)]
    return [*cells, f"{flops * updates / whole / peak:.0%} of {peak / 1e9:.0f} GFLOP/s on {engine.threads}"]


if __name__ == "__main__":
    print(f"| workload | µs a step | {' | '.join(PARTS)} | share of the peak, and threads |\n{'|---' * 10}|")
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or WORKLOADS:
            print(f"| {' | '.join(row(name, folder))} |", flush=True)
