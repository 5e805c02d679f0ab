"""Steps per second of relive, Stable-Baselines3, SBX and RLtools on the same workloads, environment included.

python benchmarks/speed.py [--rounds N] [--length N] [--workloads NAME...] [--device cuda] [--sb3-threads N...]
    [--rltools PYTHON] [--precision float32]

Run it on an idle machine. Each timing is a new process, the libraries take turns, and medians are reported.
Stable-Baselines3 and RLtools are timed at each thread count, and the best median counts. RLtools cannot run beside
PyTorch, so it has a Python of its own, with "rltools[mkl]" and Gymnasium, which `make benchmarks` sets up.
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
PEERS = {"sb3": "Stable-Baselines3", "sbx": "SBX", "rltools": "RLtools"}
# Whole bursts and rollouts, in numbers that take each library about as long.
TIMED_STEPS = {
    "dqn-small": {"relive": 100_000, "sb3": 4000, "sbx": 4000},
    "dqn-wide": {"relive": 128 * 256, "sb3": 16 * 256, "sbx": 32 * 256},
    "pong": {"relive": 2800, "sb3": 600},
    "ppo": {"relive": 80 * 2048, "sb3": 8 * 2048, "sbx": 16 * 2048},
    "sac": {"relive": 2000, "sb3": 400, "sbx": 600},
    "sac-small": {"relive": 20_000, "sb3": 800, "sbx": 2000, "rltools": 10_000},
}


def steps_per_second(library, workload, threads, steps, arguments):
    python = arguments.rltools if library == "rltools" else sys.executable
    words = [library, HERE / "workloads" / f"{workload}.toml", threads, steps, arguments.device, arguments.precision]
    done = subprocess.run([python, HERE / "contestants.py", *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{library} failed on {workload}:\n{done.stderr}")
    return float(done.stdout.split()[-1])


def best_medians(workload, timed_steps, arguments):
    # 0 threads leaves the choice to the library.
    threads = {"sb3": arguments.sb3_threads or sorted({1, 2, usable_cpus()}), "rltools": [1, 2]}
    speeds = {(library, count): [] for library in timed_steps for count in threads.get(library, [0])}
    for _ in range(arguments.rounds):
        for (library, count), found in speeds.items():
            steps = arguments.length * timed_steps[library]
            found.append(steps_per_second(library, workload, count, steps, arguments))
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
    parser.add_argument("--precision", default="auto", help="relive's; the peers have only float32")
    parser.add_argument("--device", default="cpu", help="for relive and Stable-Baselines3")
    parser.add_argument("--sb3-threads", type=int, nargs="+", help="the counts to try (default: 1, 2 and all)")
    parser.add_argument("--rltools", help="the Python that has RLtools; without one, it is left out")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    libraries = {"relive", *arguments.peers} - (set() if arguments.rltools else {"rltools"})
    timed_steps = {
        name: {one: steps for one, steps in TIMED_STEPS[name].items() if one in libraries}
        for name in arguments.workloads
    }
    packages = [package for library, package in PACKAGES.items() if library in libraries]
    try:
        print(", ".join(f"{package} {importlib.metadata.version(package)}" for package in packages))
    except importlib.metadata.PackageNotFoundError as missing:
        sys.exit(f'{missing}. Install the peers with: pip install ".[benchmarks]"')

    rows = []
    for workload, steps in timed_steps.items():
        speeds = best_medians(workload, steps, arguments)
        cells = [f"{speeds[one]:,.0f}: {speeds['relive'] / speeds[one]:.2f}x" if one in speeds else "" for one in PEERS]
        rows.append(f"| {workload} | {speeds['relive']:,.0f} | {' | '.join(cells)} |")

    print(f"\n| workload | relive | {' | '.join(PEERS.values())} |\n|---|---|---|---|---|")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
