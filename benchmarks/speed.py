"""Steps per second of relive, Stable-Baselines3 and SBX on the same workloads, environment included.

python benchmarks/speed.py [--rounds N] [--seconds S] [--workloads NAME...]

Run it on an idle machine. Each timing is a new process, the libraries take turns, and medians are reported. A short
trial first finds Stable-Baselines3's best thread count, and how many steps fill the time for each library.
"""

import argparse
import importlib.metadata
import statistics
import subprocess
import sys
from pathlib import Path

from relive.hardware import usable_cpus

HERE = Path(__file__).parent
WORKLOADS = sorted(path.stem for path in (HERE / "workloads").glob("*.toml"))
PACKAGES = {"relive": "relive", "sb3": "stable-baselines3", "sbx": "sbx-rl"}
BURST = 256  # timed spans are whole bursts of updates
TRIAL_STEPS = {"relive": 16 * BURST, "sb3": 2 * BURST, "sbx": 4 * BURST}


def steps_per_second(library, workload, threads, steps):
    arguments = [library, HERE / "workloads" / f"{workload}.toml", threads, steps]
    done = subprocess.run(
        [sys.executable, HERE / "contestants.py", *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{library} failed on {workload}:\n{done.stderr}")
    return float(done.stdout.split()[-1])


def plan(library, workload, seconds):
    """The library's best thread count, where 0 is its own choice, and the steps to time."""
    counts = sorted({1, min(2, usable_cpus()), usable_cpus()}) if library == "sb3" else [0]
    speed, threads = max((steps_per_second(library, workload, one, TRIAL_STEPS[library]), one) for one in counts)
    return threads, BURST * max(2, round(speed * seconds / BURST))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10, help="length of each timing")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    arguments = parser.parse_args()
    try:
        print(", ".join(f"{package} {importlib.metadata.version(package)}" for package in PACKAGES.values()))
    except importlib.metadata.PackageNotFoundError as missing:
        sys.exit(f'{missing}. Install the peers with: pip install ".[benchmarks]"')

    rows = []
    for workload in arguments.workloads:
        plans = {library: plan(library, workload, arguments.seconds) for library in PACKAGES}
        speeds = {library: [] for library in PACKAGES}
        for _ in range(arguments.rounds):
            for library, (threads, steps) in plans.items():
                speeds[library].append(steps_per_second(library, workload, threads, steps))
                print(f"{workload} {library} threads={threads or 'own'}: {speeds[library][-1]:,.0f}", flush=True)
        ours, sb3, sbx = (statistics.median(speeds[library]) for library in PACKAGES)
        rows.append(f"| {workload} | {ours:,.0f} | {sb3:,.0f} | {sbx:,.0f} | {ours / sb3:.1f}x | {ours / sbx:.1f}x |")

    print("\n| workload | relive | Stable-Baselines3 | SBX | against SB3 | against SBX |\n|---|---|---|---|---|---|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
