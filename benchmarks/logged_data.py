"""Whether CQL and IQL improve on the policy that logged their data.

python benchmarks/logged_data.py [CartPole] [Pendulum] [--seeds N] [--first-seed N] [--set KEY=VALUE]...

Each seed logs 50,000 steps of a mediocre, noisy rule to a table. relive learns from that table alone, with no
environment, and its policy is scored on the same 100 episodes as the rule without its noise, and as a network
that plain PyTorch has taught to copy the table.
"""

import argparse
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import relive
from relive.builder.config import parse_assignments

STEPS, CLONING_UPDATES = 50_000, 10_000


def spin_follower(observation):
    """Pushes the way that the pole turns, and never minds the cart."""
    return int(observation[3] > 0)


def timid_swinger(observation):
    """Pumps the swing with under half the torque that it has, and catches the pendulum loosely."""
    cosine, sine, speed = observation
    if cosine > 0.9:
        return np.clip([-6 * sine - 0.8 * speed], -2, 2).astype(np.float32)
    lack = 15 * (1 - cosine) - speed**2 / 2
    return np.array([0.8 * np.sign(speed * lack or 1)], np.float32)


TASKS = {
    "CartPole": ("CartPole-v1", spin_follower, lambda action, rng: rng.integers(2) if rng.random() < 0.3 else action),
    "Pendulum": ("Pendulum-v1", timid_swinger, lambda action, rng: np.clip(action + rng.normal(0, 0.8), -2, 2)),
}


def log(env_id, rule, noise, seed):
    env, rng, rows = gym.make(env_id), np.random.default_rng(seed), []
    observation = env.reset(seed=seed)[0]
    for _ in range(STEPS):
        action = noise(rule(observation), rng)
        following, reward, terminated, truncated, _ = env.step(action)
        rows.append((observation, action, reward, following, terminated, truncated))
        observation = env.reset()[0] if terminated or truncated else following
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
    return {name: np.array(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)}


def clone(table, seed):
    torch.manual_seed(seed)
    seen, actions = torch.from_numpy(table["observations"]), torch.from_numpy(table["actions"])
    mean, spread, is_discrete = seen.mean(0), seen.std(0), actions.ndim == 1
    layers = [nn.Linear(seen.shape[1], 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 1 + is_discrete)]
    network, loss = nn.Sequential(*layers), nn.CrossEntropyLoss() if is_discrete else nn.MSELoss()
    optimizer = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, CLONING_UPDATES)
    for rows in torch.randint(len(seen), (CLONING_UPDATES, 128)):
        optimizer.zero_grad()
        loss(network((seen[rows] - mean) / spread), actions[rows] if is_discrete else actions[rows].float()).backward()
        optimizer.step()
        schedule.step()

    @torch.no_grad()
    def rule(observation):
        outputs = network((torch.from_numpy(observation) - mean) / spread)
        return int(outputs.argmax()) if is_discrete else outputs.clamp(-2, 2).numpy()

    return rule


def compare(name, seed, folder, settings):
    env_id, rule, noise = TASKS[name]
    table, path = log(env_id, rule, noise, seed), folder / f"{name}_{seed}.npz"
    np.savez(path, **table)
    result = relive.train(data=path, seed=seed, out=path.with_suffix(""), progress=False, **settings)
    scores = [relive.evaluate(result.run, env_id, baseline=one) for one in (rule, clone(table, seed))]
    logged = table["rewards"].sum() / (table["terminals"] | table["timeouts"]).sum()
    print(
        f"{name}, seed {seed}: relive {scores[0].mean_return:.1f} in {result.seconds:.0f} s, the rule without noise "
        f"{scores[0].baseline.mean_return:.1f}, cloning {scores[1].baseline.mean_return:.1f}, the data {logged:.1f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(TASKS), metavar="TASK")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.parts:
            for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
                compare(name, seed, Path(folder), parse_assignments(arguments.set))


if __name__ == "__main__":
    main()
