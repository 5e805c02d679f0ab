"""Steps per second of relive, Stable-Baselines3 and SBX on the same workloads, environment included.

python benchmarks/speed.py [--rounds N] [--length N] [--workloads NAME...]

Run it on an idle machine. Each timing is a new process, the libraries take turns, and medians are reported.
Stable-Baselines3 is timed at each thread count, and its best median counts.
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
# Whole bursts of 256 steps, in numbers that take each library about as long.
TIMED_STEPS = {"relive": 64 * 256, "sb3": 8 * 256, "sbx": 16 * 256}


def steps_per_second(library, workload, threads, steps):
    arguments = [library, HERE / "workloads" / f"{workload}.toml", threads, steps]
    done = subprocess.run(
        [sys.executable, HERE / "contestants.py", *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{library} failed on {workload}:\n{done.stderr}")
    return float(done.stdout.split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--length", type=int, default=1, help="multiplies the steps of each timing")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    arguments = parser.parse_args()
    try:
        print(", ".join(f"{package} {importlib.metadata.version(package)}" for package in PACKAGES.values()))
    except importlib.metadata.PackageNotFoundError as missing:
        sys.exit(f'{missing}. Install the peers with: pip install ".[benchmarks]"')

    rows = []
    for workload in arguments.workloads:
        # 0 threads leaves the choice to the library.
        entrants = [("relive", 0), *(("sb3", count) for count in sorted({1, 2, usable_cpus()})), ("sbx", 0)]
        speeds = {entrant: [] for entrant in entrants}
        for _ in range(arguments.rounds):
            for (library, threads), found in speeds.items():
                found.append(steps_per_second(library, workload, threads, arguments.length * TIMED_STEPS[library]))
                print(f"{workload} {library} threads={threads or 'own'}: {found[-1]:,.0f}", flush=True)
        ours, sb3, sbx = (
            max(statistics.median(found) for (name, _), found in speeds.items() if name == library)
            for library in PACKAGES
        )
        rows.append(f"| {workload} | {ours:,.0f} | {sb3:,.0f} | {sbx:,.0f} | {ours / sb3:.1f}x | {ours / sbx:.1f}x |")

    print("\n| workload | relive | Stable-Baselines3 | SBX | against SB3 | against SBX |\n|---|---|---|---|---|---|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
