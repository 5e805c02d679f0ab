"""Times one library on one workload, and prints its steps per second. `speed.py` runs this in a new process.

python benchmarks/contestants.py LIBRARY WORKLOAD.toml THREADS TIMED_STEPS
"""

import sys
import tempfile
import time
import tomllib
from pathlib import Path

# Timing starts once the warm-up, compilation and a few bursts of updates are behind.
SETTLING_STEPS = 1024


def time_relive(workload, path, threads, first, last, folder):
    import relive

    marks = {}
    training = relive.Training(config=path, out=Path(folder, "run"), steps=last + 1, threads=threads or None)
    # Events come at least once an episode, so the marks are the first at or after each end.
    for event in training:
        for mark in (first, last):
            if event.step >= mark and mark not in marks:
                marks[mark] = (event.step, time.perf_counter())
    return (marks[last][0] - marks[first][0]) / (marks[last][1] - marks[first][1])


def peer_arguments(workload, folder):
    burst = workload.get("update_every_steps", 1)
    return dict(
        learning_rate=workload["learning_rate"],
        buffer_size=workload["replay_capacity"],
        learning_starts=workload["warmup_steps"],
        batch_size=workload["batch_size"],
        train_freq=burst,
        gradient_steps=round(burst * workload["updates_per_step"]),
        target_update_interval=workload["target_sync_steps"],
        exploration_initial_eps=workload["epsilon"],
        exploration_final_eps=workload["epsilon"],
        tensorboard_log=folder,
        seed=0,
    )


def time_peer(model, first, last):
    model.learn(first)
    steps, started = model.num_timesteps, time.perf_counter()
    model.learn(last - first, reset_num_timesteps=False)
    model.predict(model.observation_space.sample(), deterministic=True)  # JAX may still be computing
    return (model.num_timesteps - steps) / (time.perf_counter() - started)


def time_sb3(workload, path, threads, first, last, folder):
    import torch
    from stable_baselines3 import DQN

    torch.set_num_threads(threads)
    network = {"net_arch": workload["hidden"]}
    model = DQN("MlpPolicy", workload["env"], policy_kwargs=network, device="cpu", **peer_arguments(workload, folder))
    return time_peer(model, first, last)


def time_sbx(workload, path, threads, first, last, folder):
    from sbx import DQN

    network = {"net_arch": workload["hidden"]}
    model = DQN("MlpPolicy", workload["env"], policy_kwargs=network, **peer_arguments(workload, folder))
    return time_peer(model, first, last)


LIBRARIES = {"relive": time_relive, "sb3": time_sb3, "sbx": time_sbx}

if __name__ == "__main__":
    library, path, threads, steps = sys.argv[1:]
    workload = tomllib.loads(Path(path).read_text())
    first = workload["warmup_steps"] + SETTLING_STEPS
    with tempfile.TemporaryDirectory() as folder:
        print(LIBRARIES[library](workload, path, int(threads), first, first + int(steps), folder))
