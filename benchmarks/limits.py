"""Constrained training on problems whose best return within the limit is known.

python benchmarks/limits.py [PROBLEM...] [--seeds N...] [--cost-scales X...] [--steps N]

Nothing is set but the limit and, if given, the steps. The saved policy is then scored on fresh episodes.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from problems.held_out_limits import HELD_OUT_LIMITS
from problems.limits import LIMITED

import relive

PROBLEMS = LIMITED | HELD_OUT_LIMITS


def measure(name, seed, scale, steps, out):
    problem = PROBLEMS[name]
    given = dict(env_kwargs={"cost_scale": scale}, limits={"cost": scale * problem.LIMIT}, seed=seed)
    result = relive.train(problem, out=out, progress=False, **given, **{"steps": steps} if steps else {})
    played = relive.evaluate(result, episodes=problem.EPISODES)
    cost = statistics.fmean(played.info["cost"]) / (scale * problem.LIMIT)
    cells = [name, seed, f"{scale:g}", f"{cost:.3f}", f"{played.mean_return / problem.BEST:.3f}"]
    return [*cells, "met" if result.limits[0].is_met else "not met", f"{result.steps:,}", f"{result.seconds:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--cost-scales", type=float, nargs="+", default=[1, 1000])
    parser.add_argument("--steps", type=int)
    parser.add_argument("--out", help="a folder to keep the runs in")
    arguments = parser.parse_args()
    print("| problem | seed | cost scale | cost / limit | return / best | the run said | steps | seconds |")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.problems:
            for seed in arguments.seeds:
                for scale in arguments.cost_scales:
                    out = Path(arguments.out or folder, f"{name}_{seed}_{scale:g}")
                    print("|", " | ".join(map(str, measure(name, seed, scale, arguments.steps, out))), "|", flush=True)


if __name__ == "__main__":
    main()
