"""Measures relive's defaults against its peers, and rewrites the tables and the figure of docs/reference/scorecard.md.

python benchmarks/scorecard/run.py [--seeds N] [--jobs N] [--tasks NAME...] [--entrants NAME...] [--results FILE]

Each outcome is saved as it arrives, and those already saved are skipped, so the command can be stopped and given again.
Times from two kinds of CPU do not compare. On another, name a new --results file, whose tables are printed.
"""

import argparse
import importlib.metadata
import json
import platform
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from presenting import draw, tables, with_tables
from tasks import ENTRANTS, TASKS

HERE = Path(__file__).parent
RESULTS, PAGE = HERE / "results.jsonl", HERE.resolve().parents[1] / "docs/reference/scorecard.md"
FIRST_SEED = 100  # the defaults were chosen on lower ones
PACKAGES = {"relive": "relive", "sbx-tuned": "sbx-rl", "random": "gymnasium"}


def cpu_name():
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor()


def saved_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def measure(key, path):
    if any(key.items() <= row.items() for row in saved_rows(path)):
        return
    done = subprocess.run([sys.executable, HERE / "entrants.py", *map(str, key.values())], capture_output=True)
    if done.returncode:
        sys.exit(f"{key} failed:\n{done.stderr.decode()}")
    version = importlib.metadata.version(PACKAGES.get(key["entrant"], "stable-baselines3"))
    line = json.dumps(key | json.loads(done.stdout.splitlines()[-1]) | {"version": version, "cpu": cpu_name()})
    with path.open("a") as file:
        file.write(line + "\n")
    print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5, help="0 only draws what is saved")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, each on one core")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS), metavar="NAME")
    parser.add_argument("--entrants", nargs="+", choices=ENTRANTS, default=list(ENTRANTS), metavar="NAME")
    parser.add_argument("--results", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    others = {row["cpu"] for row in saved_rows(arguments.results) if not TASKS[row["task"]].steps} - {cpu_name()}
    if others and arguments.seeds and not all(TASKS[task].steps for task in arguments.tasks):
        parser.error(f"{arguments.results} was measured on {others.pop()}. Name a new file with --results.")

    keys = [
        {"entrant": entrant, "task": task, "seed": seed}
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        for task in arguments.tasks
        for entrant in TASKS[task].entrants
        if entrant in arguments.entrants
    ]
    pool = ThreadPoolExecutor(arguments.jobs)
    try:
        list(pool.map(lambda key: measure(key, arguments.results), keys))
    finally:
        pool.shutdown(cancel_futures=True)

    rows = saved_rows(arguments.results)
    print(*tables(rows).values(), sep="\n\n")
    if arguments.results == RESULTS:
        PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8"), rows), encoding="utf-8")
        draw(rows, PAGE.with_suffix(".png"))


if __name__ == "__main__":
    main()
