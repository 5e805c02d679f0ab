"""How long a user waits, from process start to exit, for `relive --help` and for a solved task.

python benchmarks/waiting.py [--task CartPole|Pendulum] [--seeds N] [--sb3-threads N]

Stable-Baselines3 trains with RL Baselines3 Zoo's tuned settings for the task, for as many steps as those say.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time

TUNED_DQN = """
import sys, torch
from stable_baselines3 import DQN
torch.set_num_threads(int(sys.argv[1]))
DQN(
    "MlpPolicy", "CartPole-v1", learning_rate=2.3e-3, batch_size=64, buffer_size=100_000, learning_starts=1000,
    gamma=0.99, target_update_interval=10, train_freq=256, gradient_steps=128, exploration_fraction=0.16,
    exploration_final_eps=0.04, policy_kwargs={"net_arch": [256, 256]}, device="cpu", seed=0,
).learn(50_000)
"""
TUNED_SAC = """
import sys, torch
from stable_baselines3 import SAC
torch.set_num_threads(int(sys.argv[1]))
SAC("MlpPolicy", "Pendulum-v1", learning_rate=1e-3, device="cpu", seed=0).learn(20_000)
"""
# relive's arguments, and the peer's program. Pendulum registers no threshold.
TASKS = {"CartPole": (["CartPole-v1"], TUNED_DQN), "Pendulum": (["Pendulum-v1", "--stop-at=-170"], TUNED_SAC)}


def seconds(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        done = subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - started, done.stdout.decode().partition("\n")[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--task", choices=TASKS, default="CartPole")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--sb3-threads", type=int, default=1, help="the best count, which speed.py prints")
    arguments = parser.parse_args()

    print(f"relive --help: {statistics.median(seconds('-m', 'relive', '--help')[0] for _ in range(5)):.2f} s")
    ours, (words, peer) = [], TASKS[arguments.task]
    for seed in range(arguments.seeds):
        took, outcome = seconds("-m", "relive", "train", *words, "--seed", seed)
        ours.append(took)
        print(f"relive train {' '.join(words)} --seed {seed}: {took:.1f} s. {outcome}", flush=True)
    theirs, median = seconds("-c", peer, arguments.sb3_threads)[0], statistics.median(ours)
    print(f"Stable-Baselines3: {theirs:.1f} s, which is {theirs / median:.1f} times relive's median of {median:.1f} s")


if __name__ == "__main__":
    main()
