"""Measures relive's defaults against its peers, and rewrites the tables and figures of docs/reference/scorecard.md.

python benchmarks/scorecard/run.py [--seeds N] [--jobs N] [--tasks NAME...] [--entrants NAME...] [--results FILE]

Each outcome is saved as it arrives, and those already saved are skipped, so the command can be stopped and given again.
Times from two kinds of CPU do not compare. On another, name a new --results file, whose tables are printed.
RLtools runs in an environment of its own, which `make scorecard` sets up.
"""

import argparse
import json
import platform
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from presenting import PROBLEMS, RACES, draw_marks, draw_races, tables, with_tables
from tasks import ENTRANTS, MARKED_ENTRANTS, TASKS

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
RESULTS, PAGE = HERE / "results.jsonl", ROOT / "docs/reference/scorecard.md"
FIRST_SEED = 120  # the defaults were chosen on lower ones
PACKAGES = {"relive": "relive", "sbx-tuned": "sbx-rl", "rltools": "rltools", "random": "gymnasium"}
ENTERED = {name: task.entrants for name, task in TASKS.items()} | dict.fromkeys(PROBLEMS, MARKED_ENTRANTS)


def cpu_name():
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor()


def saved_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def last_line(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return done.stdout.splitlines()[-1]


def outcome(entrant, task, seed):
    python = ROOT / ".venv/rltools/bin/python" if entrant == "rltools" else sys.executable
    package = PACKAGES.get(entrant, "stable-baselines3")
    version = last_line(python, "-c", f"from importlib.metadata import version; print(version({package!r}))")
    if task in TASKS:
        return json.loads(last_line(python, HERE / "entrants.py", entrant, task, seed)) | {"version": version}
    peer = ["--peer"] * (entrant != "relive")
    marked = json.loads(last_line(python, HERE.parent / "marks.py", task, "--seeds", seed, *peer))
    return {"seconds": marked["seconds"], "mark": marked["mark"], "version": version}


def measure(key, path):
    if any(key.items() <= row.items() for row in saved_rows(path)):
        return
    line = json.dumps(key | outcome(**key) | {"cpu": cpu_name()})
    with path.open("a") as file:
        file.write(line + "\n")
    print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3, help="0 only draws what is saved")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, each on one core")
    parser.add_argument("--tasks", nargs="+", choices=ENTERED, default=list(ENTERED), metavar="NAME")
    parser.add_argument("--entrants", nargs="+", choices=ENTRANTS, default=list(ENTRANTS), metavar="NAME")
    parser.add_argument("--results", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    others = {row["cpu"] for row in saved_rows(arguments.results) if row["task"] in RACES} - {cpu_name()}
    if others and arguments.seeds and set(arguments.tasks) & set(RACES):
        parser.error(f"{arguments.results} was measured on {others.pop()}. Name a new file with --results.")

    keys = [
        {"entrant": entrant, "task": task, "seed": seed}
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        for task in arguments.tasks
        for entrant in ENTERED[task]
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
        draw_races(rows, PAGE.with_suffix(".png"))
        draw_marks(rows, PAGE.with_name("marks.png"))


if __name__ == "__main__":
    main()
