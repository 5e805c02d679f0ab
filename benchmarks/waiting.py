"""How long a user waits, from process start to exit, for `relive --help` and for CartPole.

python benchmarks/waiting.py [--seeds N]

Stable-Baselines3 trains for 50,000 steps with RL Baselines3 Zoo's tuned settings for CartPole.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time

TUNED_SB3 = """
import sys, torch
from stable_baselines3 import DQN
torch.set_num_threads(int(sys.argv[1]))
DQN(
    "MlpPolicy", "CartPole-v1", learning_rate=2.3e-3, batch_size=64, buffer_size=100_000, learning_starts=1000,
    gamma=0.99, target_update_interval=10, train_freq=256, gradient_steps=128, exploration_fraction=0.16,
    exploration_final_eps=0.04, policy_kwargs={"net_arch": [256, 256]}, device="cpu", seed=0,
).learn(50_000)
"""


def seconds(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        done = subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - started, done.stdout.decode().partition("\n")[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--sb3-threads", type=int, default=1, help="the best count, which speed.py prints")
    arguments = parser.parse_args()

    print(f"relive --help: {statistics.median(seconds('-m', 'relive', '--help')[0] for _ in range(5)):.2f} s")
    ours = []
    for seed in range(arguments.seeds):
        took, outcome = seconds("-m", "relive", "train", "CartPole-v1", "--seed", seed)
        ours.append(took)
        print(f"relive train CartPole-v1 --seed {seed}: {took:.1f} s. {outcome}", flush=True)
    theirs, median = seconds("-c", TUNED_SB3, arguments.sb3_threads)[0], statistics.median(ours)
    print(f"Stable-Baselines3: {theirs:.1f} s, which is {theirs / median:.1f} times relive's median of {median:.1f} s")


if __name__ == "__main__":
    main()
