"""What each part of the default recipes buys: `relive sweep` with that part off, on three cheap tasks.

python benchmarks/ablation.py [--seeds N] [--jobs N] [--out DIR] [--tasks NAME...] [--parts NAME...]

The same command goes on where it stopped. A cell is the median over seeds, and their range, of the score that
`relive tune` uses: half the saved policy's validation return, and half the mean of that over the run.
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

from relive.experiments.tune.study import score_of
from relive.reporting.load_runs import read_records

FIRST_SEED = 20
SHOP = f"{Path(__file__).resolve().parents[1]}/examples/stock_control.py:Shop"
# A sparse reward and a noisy one for dqn, and continuous actions for sac.
TASKS = {"MountainCar": ("MountainCar-v0", 20_000), "Shop": (SHOP, 15_000), "Pendulum": ("Pendulum-v1", 4_000)}
SHARED = {
    "nothing": None,
    "layer norm": "layer_norm=false",
    "n-step returns": "n_step=1",
    "held random actions": "hold_max_steps=1",
    "standard scores": "normalize_observations=false",
    "the reward's unit": "normalize_rewards=false",
    "the falling learning rate": "learning_rate_schedule=constant",
}
OF_DQN = {
    "double targets": "double=false",
    "dueling": "dueling=false",
    "the cut in n-step returns": "cut_n_step=false",
    "squared loss": "loss=huber",
}
OF_SAC = {"the second critic": "critics=1"}


def cell(task, part, arguments):
    (env, steps), parts = TASKS[task], SHARED | (OF_SAC if task == "Pendulum" else OF_DQN)
    if part not in parts:
        return ""
    out = arguments.out / task / (parts[part] or "defaults")
    words = [env, "--steps", steps, "--seed", FIRST_SEED, "--seeds", arguments.seeds, "--out", out]
    words += ["--jobs", arguments.jobs, *(["--set", parts[part]] if parts[part] else [])]
    done = subprocess.run([sys.executable, "-m", "relive", "sweep", *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    scores = [score_of(record, steps) for record in read_records([out])]
    return f"{statistics.median(scores):,.0f} ({min(scores):,.0f} to {max(scores):,.0f})".replace("-", "−")


def main():
    parts = list(SHARED | OF_DQN | OF_SAC)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("runs/ablation"))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS), metavar="NAME")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts, metavar="NAME")
    arguments = parser.parse_args()
    print(f"| without | {' | '.join(arguments.tasks)} |\n{'|---' * (1 + len(arguments.tasks))}|")
    for part in arguments.parts:
        print(f"| {part} | {' | '.join(cell(task, part, arguments) for task in arguments.tasks)} |", flush=True)


if __name__ == "__main__":
    main()
