"""Trains on problems with known optima, and prints each run's mark: 0 for the obvious rule and 1 for the best policy.

python benchmarks/marks.py [PROBLEM...] [--seeds N...] [--steps N] [--set NAME=VALUE]...
"""

import argparse
import ast
import functools
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from problems.spaces import Handshake, Staffing, Warehouse, Workshop

import relive

USUAL = {
    "warehouse": Warehouse,
    "warehouse-masked": functools.partial(Warehouse, masked=True),
    "workshop": Workshop,
    "staffing": Staffing,
}
# For the boundary between one joint head and branches.
PROBLEMS = USUAL | {
    f"{name}-{4**parts}": functools.partial(make, parts, *sizes)
    for parts in range(2, 7)
    for name, make, sizes in (("warehouse", Warehouse, [4]), ("handshake", Handshake, []))
}
EPISODES = 100


def mean_return(env, act, start=lambda: None):
    """On the same episodes for every policy."""
    total = 0.0
    for episode in range(EPISODES):
        start()
        (observation, info), is_over = env.reset(seed=10**6 + episode), False
        while not is_over:
            observation, reward, terminated, truncated, info = env.step(act(observation, info))
            total, is_over = total + reward, terminated or truncated
    return total / EPISODES


def changed_by_shuffling(env, policy):
    """How many of a thousand actions change with the order of the jobs."""
    rng, changed = np.random.default_rng(0), 0
    for seed in range(1000):
        observation, _ = env.reset(seed=seed)
        jobs = tuple(observation["jobs"][i] for i in rng.permutation(len(observation["jobs"])))
        changed += int(policy.act(observation) != policy.act(observation | {"jobs": jobs}))
    return changed


def measure(name, seed, steps, settings):
    env, started = PROBLEMS[name](), time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        limits = dict(steps=steps, seed=seed, threads=1, report=False, progress=False)
        policy = relive.train(PROBLEMS[name], out=Path(folder, "run"), **limits | settings).policy
    row = {"problem": name, "seed": seed, "seconds": round(time.process_time() - started), **settings}
    rule, best = (mean_return(env, lambda seen, _, one=one: one(seen)) for one in (env.rule, env.best))
    ours = mean_return(env, lambda seen, info: policy.act(seen, mask=info.get("action_mask")), policy.reset)
    row |= {"rule": round(rule, 2), "best": round(best, 2), "mark": round((ours - rule) / (best - rule), 3)}
    return row | ({"changed_by_shuffling": changed_by_shuffling(env, policy)} if name == "staffing" else {})


def parsed_settings(texts):
    def value(text):
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError):
            return text

    return {name: value(text) for name, _, text in (one.partition("=") for one in texts)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", nargs="*", default=list(USUAL))
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    for problem in arguments.problems:
        for seed in arguments.seeds:
            print(json.dumps(measure(problem, seed, arguments.steps, parsed_settings(arguments.set))), flush=True)
