"""What training from a log gains with nothing set, beside the best `conservatism` set by hand.

python benchmarks/log_tuning.py [PROBLEM] [--logs KIND...] [--seeds N...] [--by-hand VALUE...]

Each log has about 30,000 steps. Returns are exact for a tabular problem, and simulated for another. A run by hand has
`adapt=false`, so it trains on the whole log.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from off_policy import SIMULATED, mediocre, noisy, perturbed, simulated_log, simulated_return
from problems.tabular import TABULAR

import relive

STEPS = 30_000
# Whether the behaviour is the best or a mediocre one, and how much noise it has.
LOGS = {"expert": (True, 0.05), "mediocre": (False, 0.2), "noisy": (False, 0.7), "narrow": (False, 0.01)}


def tabular(name, log, seed):
    """Returns the table, its behaviour's return, and a call that gives a policy's."""
    problem, (is_best, noise) = TABULAR[name](), LOGS[log]
    behaviour = noisy(problem, problem.q_values().argmax(1) if is_best else mediocre(problem), noise)
    length = len(problem.log(behaviour, 200, 0)["reward"]) / 200
    table = problem.log(behaviour, round(STEPS / length), seed)
    return table, problem.exact_return(behaviour), lambda one: problem.exact_return(one.act_batch(problem.observations))


def simulated(name, log, seed):
    kind, (is_best, noise) = SIMULATED[name], LOGS[log]

    def behave(env, seen, rng):
        return perturbed(env.action_space, (env.best if is_best else env.rule)(seen), noise, rng)

    env, rng = kind(), np.random.default_rng(0)
    env.reset(seed=0)
    logged = simulated_return(kind, lambda seen: behave(env, seen, rng), 300)
    return simulated_log(kind, behave, seed, STEPS), logged, lambda one: simulated_return(kind, one.act, 300)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problem", nargs="?", default="maintenance")
    parser.add_argument("--logs", nargs="+", default=list(LOGS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--by-hand", type=float, nargs="*", default=[0.003, 0.03, 0.3])
    parser.add_argument("--verbose", action="store_true")
    arguments = parser.parse_args()
    print("| problem | log | seed | logged | gain | estimated | gains by hand | chose | seconds |")
    for log in arguments.logs:
        for seed in arguments.seeds:
            table, logged, truth = (tabular if arguments.problem in TABULAR else simulated)(
                arguments.problem, log, seed
            )
            knob = "conservatism" if table["action"].ndim == 1 else "advantage_weight"
            with tempfile.TemporaryDirectory() as folder:

                def train(name, **settings):
                    given = dict(data=table, seed=seed, threads=1, progress=False, report=False)  # noqa: B023
                    return relive.train(out=Path(folder, name), **given, **settings)

                started, own = time.process_time(), train("own")
                seconds = time.process_time() - started
                others = [train(str(one), adapt=False, **{knob: one}).policy for one in arguments.by_hand]
                if arguments.verbose:
                    print((own.run / "choices.json").read_text())
            gains = [f"{truth(policy) - logged:+.4g}" for policy in (own.policy, *others)]
            estimated = f"{own.estimate.gain:+.4g}, {own.estimate.verdict}"
            cells = [arguments.problem, log, seed, f"{logged:.5g}", gains[0], estimated, ", ".join(gains[1:])]
            print("|", " | ".join(map(str, [*cells, own.choices, round(seconds)])), "|", flush=True)


if __name__ == "__main__":
    main()
