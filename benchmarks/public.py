"""Trains on public tasks that are not games, with nothing set but the steps, and scores the saved policy.

python benchmarks/public.py TASK... [--seeds N...] [--set NAME=VALUE]...

They need: pip install gym-invmgmt icu-sepsis popgym bsuite
"""

import argparse
import functools
import importlib
import json
import time

import gymnasium as gym
import numpy as np
from marks import parsed_settings, train_relive


class DeepSea(gym.Env):
    """bsuite's own, behind Gymnasium's interface. The best return is 0.99, and any without the treasure at most 0."""

    def __init__(self, size):
        from bsuite.environments import deep_sea

        self.sea = deep_sea.DeepSea(size, mapping_seed=42)
        self.observation_space = gym.spaces.Box(0, 1, (size, size))
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.sea.reset().observation, {}

    def step(self, action):
        step = self.sea.step(int(action))
        return step.observation, step.reward, step.last(), False, {}


def registered(package, env_id):
    importlib.import_module(package)
    return gym.make(env_id)


# How to make it, the steps, the episodes that score it, and the target.
TASKS = {
    "multi-echelon": (functools.partial(registered, "gym_invmgmt", "GymInvMgmt/MultiEchelon-v0"), 50_000, 100, 450),
    "icu-sepsis": (functools.partial(registered, "icu_sepsis", "Sepsis/ICU-Sepsis-v2"), 500_000, 20_000, 0.81),
    "repeat-first": (functools.partial(registered, "popgym", "popgym-RepeatFirstEasy-v0"), None, 200, 0.9),
    "position-only": (functools.partial(registered, "popgym", "popgym-PositionOnlyCartPoleHard-v0"), None, 100, 0.9),
    "deep-sea": (functools.partial(DeepSea, 20), None, 2, 0.9),
}


def measure(name, seed, settings):
    make, steps, episodes, target = TASKS[name]
    started = time.process_time()
    result = train_relive(make, seed, steps, settings)
    seconds, env, policy, returns = round(time.process_time() - started), make(), result.policy, []
    for episode in range(episodes):
        policy.reset()
        (observation, _), is_over, total = env.reset(seed=10**6 + episode), False, 0.0
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
            total, is_over = total + float(reward), terminated or truncated
        returns.append(total)
    row = {"task": name, "seed": seed, "steps": result.steps, "seconds": seconds, **settings}
    score = {"return": round(np.mean(returns), 3), "error": round(np.std(returns) / episodes**0.5, 3)}
    return row | score | {"target": target, "chose": result.choices}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="+", choices=TASKS, metavar="TASK")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100])
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    for name in arguments.tasks:
        for seed in arguments.seeds:
            print(json.dumps(measure(name, seed, parsed_settings(arguments.set))), flush=True)


if __name__ == "__main__":
    main()
