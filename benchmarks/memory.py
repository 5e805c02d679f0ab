"""Times recurrent agents to a score on partly observed tasks. It needs `pip install popgym sb3-contrib`.

python benchmarks/memory.py [TASK...] [--seeds N...] [--peer SECONDS | --speed] [--set NAME=VALUE]...

The clock is the process's CPU time on one core, less that of the judge, which plays 20 episodes every 10,000 steps
and, if they reach the target, 100 more. With --peer it runs sb3-contrib's RecurrentPPO, for at most that long.
With --speed it gives the default agent's steps per second with each memory.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from marks import parsed_settings

STEPS, JUDGE_EVERY = 500_000, 10_000
TARGETS = {"PositionOnlyCartPoleHard": 0.9, "RepeatFirstEasy": 0.9, "RepeatPreviousEasy": 0.9, "Pendulum": -250}


def make(task):
    if task == "Pendulum":  # without its velocity
        space = gym.spaces.Box(-1, 1, (2,))
        return gym.wrappers.TransformObservation(gym.make("Pendulum-v1"), lambda seen: seen[:2], space)
    import popgym  # noqa: F401

    return gym.make(f"popgym-{task}-v0")


class Judge:
    def __init__(self, task, most_seconds):
        self.env, self.target, self.most_seconds = make(task), TARGETS[task], most_seconds
        self.started, self.episodes, self.curve, self.outcome = time.process_time(), 0, [], {}

    def mean_return(self, new_player, episodes):
        total = 0.0
        for _ in range(episodes):
            self.episodes += 1
            act, (observation, _), is_over = new_player(), self.env.reset(seed=10**6 + self.episodes), False
            while not is_over:
                observation, reward, terminated, truncated, _ = self.env.step(act(observation))
                total, is_over = total + reward, terminated or truncated
        return float(total / episodes)

    def ends_run(self, step, new_player):
        if step < JUDGE_EVERY * (len(self.curve) + 1):
            return False
        paused = time.process_time()
        seconds, score = paused - self.started, self.mean_return(new_player, 20)
        score = self.mean_return(new_player, 100) if score >= self.target else score
        self.curve.append(round(score, 2))
        self.outcome = {"solved": score >= self.target, "steps": step, "seconds": round(seconds), "curve": self.curve}
        self.started += time.process_time() - paused
        return score >= self.target or seconds > self.most_seconds


def run_relive(task, seed, judge, settings):
    import relive

    def new_player():
        policy.reset()
        return policy.act

    with tempfile.TemporaryDirectory() as folder:
        given = dict(memory="recurrent", steps=STEPS, seed=seed, threads=1, report=False) | settings
        training = relive.Training(lambda: make(task), out=Path(folder, "run"), **given)
        policy = training.policy
        for event in training:
            if judge.ends_run(event.step, new_player):
                break


def steps_per_second(task, seed, memory):
    import relive

    with tempfile.TemporaryDirectory() as folder:
        given = dict(memory=memory, steps=12_000, seed=seed, threads=1, report=False, validation=False)
        training = relive.Training(lambda: make(task), out=Path(folder, "run"), **given)
        clock = {event.step: time.process_time() for event in training if event.kind == "progress"}
    return round(10_000 / (clock[12_000] - clock[2000]))


def run_peer(task, seed, judge):
    import torch
    from sb3_contrib import RecurrentPPO

    torch.set_num_threads(1)
    model = RecurrentPPO("MlpLstmPolicy", make(task), seed=seed, device="cpu")

    def new_player():
        state = None

        def act(observation):
            nonlocal state
            action, state = model.predict(np.asarray(observation), state, deterministic=True)
            return action if action.ndim else action.item()

        return act

    model.learn(STEPS, callback=lambda *_: not judge.ends_run(model.num_timesteps, new_player))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=list(TARGETS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--peer", type=float, metavar="SECONDS")
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--most-seconds", type=float, default=float("inf"))
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    settings = parsed_settings(arguments.set)
    for task in arguments.tasks:
        for seed in arguments.seeds:
            if arguments.speed:
                print(task, {one: steps_per_second(task, seed, one) for one in ("none", "traces", "recurrent")})
                continue
            judge = Judge(task, arguments.peer or arguments.most_seconds)
            run_peer(task, seed, judge) if arguments.peer else run_relive(task, seed, judge, settings)
            entrant = "RecurrentPPO" if arguments.peer else "relive"
            print(json.dumps({"entrant": entrant, "task": task, "seed": seed, **settings, **judge.outcome}), flush=True)
