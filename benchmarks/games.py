"""What the defaults for images score on Atari and MinAtar games, and how long they take.

python benchmarks/games.py ENV... [--steps N] [--minutes N] [--seeds N...] [--episodes N] [--set KEY=VALUE]... [--peer]

Each run is `relive train` in a new process, timed from start to exit. Its saved policy is then scored on whole games
that it has never seen. One JSON line is printed for each run.
With --peer it trains Stable-Baselines3's DQN on an Atari game for --minutes, on OMP_NUM_THREADS threads.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# RL Baselines3 Zoo's for Atari, but for a warm-up and a fall of ε that fit a run of minutes.
PEER = dict(learning_rate=1e-4, buffer_size=100_000, train_freq=4, target_update_interval=1000, learning_starts=10_000)
PEER_EPSILON, PEER_EXPLORING_SHARE = 0.01, 0.1


def relive(*words):
    done = subprocess.run([sys.executable, "-m", "relive", *map(str, words), "--json"], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def run_relive(env, seed, arguments, folder):
    run, started = Path(folder, f"{env.replace('/', '-')}-{seed}"), time.perf_counter()
    lengths = {"steps": arguments.steps, "max_minutes": arguments.minutes}
    settings = [f"{name}={value}" for name, value in lengths.items() if value] + arguments.set
    result = relive("train", env, "--seed", seed, "--out", run, *(f"--set={one}" for one in settings))
    minutes = round((time.perf_counter() - started) / 60, 1)
    score = relive("eval", run, "--episodes", arguments.episodes)
    return dict(steps=result["steps"], minutes=minutes, mean_return=score["mean_return"], capped=score["capped"])


def run_peer(env, seed, arguments):
    import ale_py  # noqa: F401
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecFrameStack

    def progress():
        return (time.perf_counter() - started) / (60 * arguments.minutes)

    model = DQN("CnnPolicy", VecFrameStack(make_atari_env(env, seed=seed), 4), seed=seed, device="cpu", **PEER)
    model.exploration_schedule = lambda _: max(PEER_EPSILON, 1 - progress() / PEER_EXPLORING_SHARE)
    started = time.perf_counter()
    model.learn(10**9, callback=lambda *_: progress() < 1)
    # As the Zoo does, it scores with ε, which gets a policy out of loops.
    games = VecFrameStack(make_atari_env(env, seed=10**6 + seed), 4)
    mean, _ = evaluate_policy(model, games, arguments.episodes, deterministic=False)
    return dict(steps=model.num_timesteps, minutes=arguments.minutes, mean_return=float(mean))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("envs", nargs="+", metavar="ENV")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--keep", help="a folder to leave the runs in")
    parser.add_argument("--peer", action="store_true")
    arguments = parser.parse_args()
    if arguments.peer and not arguments.minutes:
        parser.error("--peer needs --minutes.")

    with tempfile.TemporaryDirectory() as scratch:
        for env in arguments.envs:
            for seed in arguments.seeds:
                if arguments.peer:
                    outcome = run_peer(env, seed, arguments)
                else:
                    outcome = run_relive(env, seed, arguments, arguments.keep or scratch)
                print(json.dumps({"env": env, "seed": seed} | outcome), flush=True)


if __name__ == "__main__":
    main()
