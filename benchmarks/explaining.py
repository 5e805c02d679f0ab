"""`relive.explain` on trained policies whose right explanation is known.

python benchmarks/explaining.py [--seeds N...]

Each task has 50 useless inputs. Ten of them are noisy copies of one that matters, with a correlation of 0.9.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from gymnasium import spaces
from problems.common import Problem, box

import relive

THRESHOLD = 62.0


class Cluttered(Problem):
    STEPS, USEFUL = 25, ()

    def __init__(self):
        self.observation_space = spaces.Box(-np.inf, np.inf, (50 + len(self.USEFUL),))
        self.copies = [place for place in range(1, 50, 4) if place not in self.USEFUL][:10]

    def observe(self):
        scores = self.np_random.standard_normal(self.observation_space.shape)
        scores[self.copies] = 0.9 * scores[self.USEFUL[0]] + np.sqrt(1 - 0.9**2) * scores[self.copies]
        self.readings = 55 + 15 * scores
        return self.readings.astype(np.float32)


class Alarm(Cluttered):
    """Stopping a line pays above a threshold on one reading, and costs below it."""

    USEFUL, action_space = (23,), spaces.Discrete(2)

    def advance(self, action):
        return float(action) * (self.readings[23] - THRESHOLD) + self.np_random.normal(0, 3)


class Dosing(Cluttered):
    """The right dose follows three readings, with weights of 4, 2 and 1."""

    USEFUL, action_space = (30, 7, 46), box((-1, 1))

    def advance(self, action):
        wanted = (self.readings[list(self.USEFUL)] - 55) @ [4, 2, 1] / 200
        return -abs(float(action[0]) - wanted) + self.np_random.normal(0, 0.05)


def measure(task, seed, folder):
    env = f"{__file__}:{task.__name__}"
    result = relive.train(env, steps=30_000, seed=seed, out=Path(folder, f"{task.__name__}_{seed}"), progress=False)
    started = time.perf_counter()
    found = relive.explain(result)
    seconds = time.perf_counter() - started
    order, shares = list(found.importance), list(found.importance.values())
    ranks = [order.index(f"observation[{place}]") + 1 for place in task.USEFUL]
    worst = min(found.figures.episodes, key=lambda episode: episode.total_reward)
    words = [sys.executable, "-m", *shlex.split(worst.command), "--json"]
    again = json.loads(subprocess.run(words, cwd=folder, capture_output=True, check=True).stdout)["returns"]
    root = found.tree.root
    cells = [task.__name__, seed, ranks, f"{shares[len(ranks) - 1]:.3f}, {shares[len(ranks)]:.3f}"]
    cells += [root.text, f"{found.tree.gain_share:.3f}", again == [min(found.evaluation.returns)], f"{seconds:.1f}"]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--out", help="a folder to keep the runs in")
    arguments = parser.parse_args()
    print("| task | seed | ranks | last useful, first useless | tree's root | its gain | same again | seconds |")
    with tempfile.TemporaryDirectory() as scratch:
        for task in (Alarm, Dosing):
            for seed in arguments.seeds:
                measure(task, seed, arguments.out or scratch)
