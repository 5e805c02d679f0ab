"""How often the default settings solve each task within its budget.

python benchmarks/learning.py [--seeds N] [--first-seed N] [--tasks NAME...] [--threads N] [--stop-at RETURN]

Each saved policy is scored on 100 episodes that it has never seen. One JSON line is printed for each run, and a table
at the end.
"""

import argparse
import json
import statistics
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import gymnasium as gym
import numpy as np

import relive
from relive.envs.registration import register_on_demand


@dataclass(frozen=True)
class Task:
    env_id: str
    steps: int
    threshold: float
    reward_factor: float = 1
    observation_factor: float = 1
    observation_shift: float = 0
    seen_elements: tuple = ()
    settings: dict = field(default_factory=dict)

    def make(self):
        if self.env_id not in gym.registry:
            register_on_demand(self.env_id)
        env = gym.make(self.env_id, disable_env_checker=True)
        if self.reward_factor != 1:
            env = gym.wrappers.TransformReward(env, lambda reward: reward * self.reward_factor)
        if self.observation_factor != 1:
            space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float32)
            env = gym.wrappers.TransformObservation(
                env, lambda observation: observation * self.observation_factor + self.observation_shift, space
            )
        if self.seen_elements:
            space = gym.spaces.Box(-np.inf, np.inf, (len(self.seen_elements),), np.float32)
            env = gym.wrappers.TransformObservation(env, lambda whole: whole[list(self.seen_elements)], space)
        return env


CARTPOLE, PENDULUM = ("CartPole-v1", 30_000, 475), ("Pendulum-v1", 10_000, -170)
TASKS = {
    "CartPole": Task(*CARTPOLE),
    "Acrobot": Task("Acrobot-v1", 60_000, -100),
    "MountainCar": Task("MountainCar-v0", 100_000, -120),
    "LunarLander": Task("LunarLander-v3", 200_000, 200),
    "CartPole-large-rewards": Task(*CARTPOLE, reward_factor=1000),
    "CartPole-small-rewards": Task(*CARTPOLE, reward_factor=0.001),
    "CartPole-large-observations": Task(*CARTPOLE, observation_factor=1000, observation_shift=1000),
    "CartPole-small-observations": Task(*CARTPOLE, observation_factor=0.001, observation_shift=1),
    "CartPole-rainbow": Task(*CARTPOLE, settings={"agent": "rainbow"}),
    "CartPole-no-velocities": Task("CartPole-v1", 60_000, 475, seen_elements=(0, 2), settings={"history": 4}),
    "Taxi": Task("Taxi-v4", 60_000, 7),
    "CartPole-sac": Task(*CARTPOLE, settings={"agent": "sac"}),
    "CartPole-ddpg": Task(*CARTPOLE, settings={"agent": "ddpg"}),
    "Pendulum": Task(*PENDULUM),
    "Pendulum-ddpg": Task(*PENDULUM, settings={"agent": "ddpg"}),
    "Pendulum-td3": Task(*PENDULUM, settings={"agent": "td3"}),
    "Pendulum-large-rewards": Task(*PENDULUM, reward_factor=1000),
    "MountainCarContinuous": Task("MountainCarContinuous-v0", 50_000, 90),
    "LunarLanderContinuous": Task("LunarLanderContinuous-v3", 100_000, 200),
    "HalfCheetah": Task("HalfCheetah-v5", 100_000, 6000),
    "Hopper": Task("Hopper-v5", 100_000, 1500),
    # These are scored by their success rate.
    "BitFlipping": Task("relive/BitFlipping-v0", 100_000, 0.95),
    "BitFlipping-no-hindsight": Task("relive/BitFlipping-v0", 100_000, 0.95, settings={"hindsight": False}),
    "FetchReach": Task("FetchReach-v4", 20_000, 0.95),
    "FetchPush": Task("FetchPush-v4", 400_000, 0.9),
}


def score(task, seed, threads, stop_at):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        settings = dict(steps=task.steps, seed=seed, threads=threads, stop_at=stop_at) | task.settings
        result = relive.train(task.make, out=out, progress=False, **settings)
        evaluation = relive.evaluate(result.policy, task.make, episodes=100)
        score = (
            evaluation.mean_return / task.reward_factor if evaluation.success_rate is None else evaluation.success_rate
        )
        return {"score": score, "policy_step": result.policy.step, "seconds": round(result.seconds)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS), metavar="NAME")
    parser.add_argument("--threads", type=int, help="1 lets several of these share a machine")
    parser.add_argument("--stop-at", type=float, help="saves time: ends a run once validation confirms this")
    arguments = parser.parse_args()

    returns = {name: [] for name in arguments.tasks}
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        for name, scores in returns.items():
            outcome = score(TASKS[name], seed, arguments.threads, arguments.stop_at)
            scores.append(outcome["score"])
            print(json.dumps({"task": name, "seed": seed} | outcome), flush=True)

    print("\n| task | steps | threshold | seeds solved | lowest | median |\n|---|---|---|---|---|---|")
    for name, scores in returns.items():
        task = TASKS[name]
        solved = f"{sum(one >= task.threshold for one in scores)} of {len(scores)}"
        lowest, median = min(scores), statistics.median(scores)
        print(f"| {name} | {task.steps:,} | {task.threshold} | {solved} | {lowest:.4g} | {median:.4g} |")


if __name__ == "__main__":
    main()
