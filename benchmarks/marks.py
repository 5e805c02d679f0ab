"""Trains on problems with known optima, and prints each run's mark: 0 for the obvious rule and 1 for the best policy.

python benchmarks/marks.py PROBLEM_OR_GROUP... [--seeds N...] [--steps N] [--set NAME=VALUE]... [--peer]

The groups are spaces, boundary, yardstick, held-out, held-out-spaces and held-out-images. Never tune on held-out ones.
With --peer it trains Stable-Baselines3's default PPO, with normalisation and rescaled actions, or its MaskablePPO.
"""

import argparse
import ast
import functools
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import RescaleAction
from problems import PROBLEMS
from problems.held_out import HELD_OUT
from problems.held_out_images import HELD_OUT_IMAGES
from problems.held_out_spaces import HELD_OUT_SPACES
from problems.spaces import Handshake, Staffing, Warehouse, Workshop

GROUPS = {
    "spaces": {
        "warehouse": Warehouse,
        "warehouse-masked": functools.partial(Warehouse, masked=True),
        "workshop": Workshop,
        "staffing": Staffing,
    },
    "boundary": {
        f"{name}-{4**parts}": functools.partial(make, parts, *sizes)
        for parts in range(3, 7)
        for name, make, sizes in (("warehouse", Warehouse, [4]), ("handshake", Handshake, []))
    },
    "yardstick": PROBLEMS,
    "held-out-spaces": {f"held-out/{name}": make for name, make in HELD_OUT_SPACES.items()},
    "held-out-images": {f"held-out/{name}": make for name, make in HELD_OUT_IMAGES.items()},
    "held-out": {f"held-out/{name}": make for name, make in HELD_OUT.items()},
}
MAKERS = {name: make for group in GROUPS.values() for name, make in group.items()}


def mean_return(env, act, start=lambda: None):
    """On the same episodes for every policy."""
    total, episodes = 0.0, getattr(env, "EPISODES", 100)
    for episode in range(episodes):
        start()
        (observation, info), is_over = env.reset(seed=10**6 + episode), False
        while not is_over:
            observation, reward, terminated, truncated, info = env.step(act(observation, info.get("action_mask")))
            total, is_over = total + info.get("expected_reward", reward), terminated or truncated
    return float(total / episodes)


@functools.cache
def rule_and_best(name):
    env = MAKERS[name]()
    return [mean_return(env, lambda seen, _, one=one: one(seen)) for one in (env.rule, env.best)]


def changed_by_shuffling(env, policy):
    """How many of a thousand actions change with the order of the jobs."""
    rng, changed = np.random.default_rng(0), 0
    for seed in range(1000):
        observation, _ = env.reset(seed=seed)
        jobs = tuple(observation["jobs"][i] for i in rng.permutation(len(observation["jobs"])))
        changed += int(policy.act(observation) != policy.act(observation | {"jobs": jobs}))
    return changed


def train_relive(make, seed, steps, settings):
    import relive

    with tempfile.TemporaryDirectory() as folder:
        limits = dict(steps=steps, seed=seed, threads=1, report=False, progress=False)
        return relive.train(make, out=Path(folder, "run"), **limits | settings)


class Peer:
    def __init__(self, make, seed, steps):
        import torch
        from sb3_contrib import MaskablePPO
        from stable_baselines3 import PPO
        from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

        torch.set_num_threads(1)
        env = make()
        is_masked = "action_mask" in env.reset(seed=seed)[1]
        env.action_masks = lambda: np.array(env.info()["action_mask"], bool)
        # Its manual asks for continuous actions from -1 to 1.
        self.rescaled = RescaleAction(env, np.float32(-1), np.float32(1)) if isinstance(env.action_space, Box) else None
        self.scaler = VecNormalize(
            DummyVecEnv([lambda: self.rescaled or env]), norm_obs=bool(env.observation_space.shape)
        )
        self.model = (MaskablePPO if is_masked else PPO)("MlpPolicy", self.scaler, seed=seed, device="cpu").learn(steps)

    def reset(self):
        pass

    def act(self, observation, mask):
        masks = {} if mask is None else {"action_masks": np.array(mask, bool)}
        action, _ = self.model.predict(self.scaler.normalize_obs(np.asarray(observation)), deterministic=True, **masks)
        return self.rescaled.action(action) if self.rescaled else action


def measure(name, seed, steps, settings, is_peer=False):
    make, started = MAKERS[name], time.process_time()
    trained = Peer(make, seed, steps) if is_peer else train_relive(make, seed, steps, settings)
    policy = trained if is_peer else trained.policy
    row = {"problem": name, "seed": seed, "seconds": round(time.process_time() - started), **settings}
    rule, best = rule_and_best(name)
    ours = mean_return(make(), lambda seen, mask: policy.act(seen, mask=mask), policy.reset)
    row |= {"mark": round((ours - rule) / (best - rule), 3), "chose": getattr(trained, "choices", {})}
    return row | ({"changed_by_shuffling": changed_by_shuffling(make(), policy)} if name == "staffing" else {})


def parsed_settings(texts):
    def value(text):
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError):
            return text

    return {name: value(text) for name, _, text in (one.partition("=") for one in texts)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", nargs="+", choices=[*GROUPS, *MAKERS], metavar="PROBLEM_OR_GROUP")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--peer", action="store_true")
    arguments = parser.parse_args()
    settings = parsed_settings(arguments.set)
    for name in (name for given in arguments.problems for name in GROUPS.get(given, [given])):
        for seed in arguments.seeds:
            print(json.dumps(measure(name, seed, arguments.steps, settings, arguments.peer)), flush=True)


if __name__ == "__main__":
    main()
