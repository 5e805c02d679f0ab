"""Steps per second of relive, Stable-Baselines3 and SBX on the same workloads, environment included.

python benchmarks/speed.py [--rounds N] [--length N] [--workloads NAME...] [--device cuda] [--sb3-threads N...]

Run it on an idle machine. Each timing is a new process, the libraries take turns, and medians are reported.
Stable-Baselines3 is timed at each thread count, and its best median counts.
"""

import argparse
import importlib.metadata
import statistics
import subprocess
import sys
from pathlib import Path

from relive.core.hardware import usable_cpus

HERE = Path(__file__).parent
WORKLOADS = sorted(path.stem for path in (HERE / "workloads").glob("*.toml"))
PACKAGES = {"relive": "relive", "sb3": "stable-baselines3", "sbx": "sbx-rl"}
# Whole bursts of 256 steps, in numbers that take each library about as long.
TIMED_STEPS = {"relive": 64 * 256, "sb3": 8 * 256, "sbx": 16 * 256}
OWN_STEPS = {"pong": {"relive": 2800, "sb3": 1200}, "sac": {"relive": 2000, "sb3": 500, "sbx": 1500}}
OWN_STEPS["ppo"] = {"relive": 50 * 2048, "sb3": 8 * 2048}  # whole rollouts


def steps_per_second(library, workload, threads, steps, device):
    arguments = [library, HERE / "workloads" / f"{workload}.toml", threads, steps, device]
    done = subprocess.run(
        [sys.executable, HERE / "contestants.py", *map(str, arguments)], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{library} failed on {workload}:\n{done.stderr}")
    return float(done.stdout.split()[-1])


def best_medians(workload, timed_steps, arguments):
    # 0 threads leaves the choice to the library.
    threads = {"sb3": arguments.sb3_threads or sorted({1, 2, usable_cpus()})}
    speeds = {(library, count): [] for library in timed_steps for count in threads.get(library, [0])}
    for _ in range(arguments.rounds):
        for (library, count), found in speeds.items():
            steps = arguments.length * timed_steps[library]
            found.append(steps_per_second(library, workload, count, steps, arguments.device))
            print(f"{workload} {library} threads={count or 'own'}: {found[-1]:,.0f}", flush=True)
    return {
        library: max(statistics.median(found) for (name, _), found in speeds.items() if name == library)
        for library in timed_steps
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--length", type=int, default=1, help="multiplies the steps of each timing")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--device", default="cpu", help="for relive and Stable-Baselines3")
    parser.add_argument("--sb3-threads", type=int, nargs="+", help="the counts to try (default: 1, 2 and all)")
    arguments = parser.parse_args()
    timed_steps = {name: OWN_STEPS.get(name, TIMED_STEPS) for name in arguments.workloads}
    packages = dict.fromkeys(PACKAGES[library] for steps in timed_steps.values() for library in steps)
    try:
        print(", ".join(f"{package} {importlib.metadata.version(package)}" for package in packages))
    except importlib.metadata.PackageNotFoundError as missing:
        sys.exit(f'{missing}. Install the peers with: pip install ".[benchmarks]"')

    rows = []
    for workload, steps in timed_steps.items():
        speeds = best_medians(workload, steps, arguments)
        cells = [f"{speeds[library]:,.0f}" if library in speeds else "" for library in PACKAGES]
        cells += [f"{speeds['relive'] / speeds[peer]:.2f}x" if peer in speeds else "" for peer in ("sb3", "sbx")]
        rows.append(f"| {workload} | {' | '.join(cells)} |")

    print("\n| workload | relive | Stable-Baselines3 | SBX | against SB3 | against SBX |\n|---|---|---|---|---|---|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
