"""How well a learned model predicts, what planning with one solves and saves, and how tables learn."""

import statistics

import numpy as np
from trials import main, steps_to_reach, train

import relive

# Sutton and Barto (2018), example 8.1.
TEXTBOOK = dict(
    agent="tabular", gamma=0.95, learning_rate=0.1, learning_rate_schedule="constant", epsilon=0.1, hold_max_steps=1,
    env_kwargs={"max_steps": 100_000}, validation=False,
)  # fmt: skip
NEAR_BEST_STEPS = 25  # the best path has 14, and an ε of 0.1 adds two or three


def errors(seeds):
    """From 20,000 steps of random play. A DQN is then trained inside each model of CartPole, and never outside."""
    for env in ("CartPole-v1", "Acrobot-v1"):
        models = [relive.train_model(env, out=f"{env}_{seed}.safetensors", seed=seed) for seed in seeds]
        for steps in ("step_1", "step_10"):
            share = statistics.median(one.errors[steps] / one.errors[f"{steps}_no_change"] for one in models)
            worst = statistics.median(one.errors[f"{steps}_worst_share"] for one in models)
            print(
                f"{env}, {steps}: {share:.4%} of the error of no change; {worst:.4%} in the worst element", flush=True
            )
    inside = [
        train("relive/Simulated-v0", env_kwargs={"model": f"CartPole-v1_{seed}.safetensors"}, steps=50_000, seed=seed)[
            0
        ]
        for seed in seeds
    ]
    print("DQN from inside the model:", [relive.evaluate(one.policy, "CartPole-v1").mean_return for one in inside])


def lookahead(seeds):
    results = steps_to_reach("CartPole-v1", 475, seeds, "lookahead on CartPole", agent="lookahead", steps=30_000)
    print("  which then score", [relive.evaluate(one.run).mean_return for one in results], flush=True)


def dyna(seeds):
    """More updates are an easier way to save steps, so they are tried with no model too."""
    for env, stop_at, steps in (("CartPole-v1", 475, 15_000), ("Acrobot-v1", -100, 30_000)):
        for settings in ({}, {"updates_per_step": 2}, {"updates_per_step": 2, "dyna": True}):
            plan = dict(steps=steps, validation_every_steps=500) | settings
            steps_to_reach(env, stop_at, seeds, f"{env} with {settings}", **plan)


def maze(seeds):
    """As in the book, the curves of several runs are averaged: here ten, for each of the seeds."""
    for planning_steps, episodes in ((0, 40), (5, 12), (50, 8)):
        firsts = []
        for seed in seeds:
            lengths = [_lengths(planning_steps, episodes, 10 * seed + repeat) for repeat in range(10)]
            is_near = np.mean(lengths, 0) <= NEAR_BEST_STEPS
            firsts.append(1 + int(is_near.argmax()) if is_near.any() else np.inf)
        print(f"{planning_steps} planning steps: median {statistics.median(firsts)} episodes of {firsts}", flush=True)


def _lengths(planning_steps, episodes, seed):
    events, plan = [], dict(planning_steps=planning_steps, episodes=episodes, seed=seed, replay_capacity=50_000)
    train("relive/GridWorld-v0", on_event=events.append, **TEXTBOOK | plan)
    return [event.metrics["length"] for event in events if event.kind == "episode"]


def cliff(seeds):
    results = [train("CliffWalking-v1", agent="tabular", steps=10_000, seed=seed)[0] for seed in seeds]
    print("CliffWalking:", [relive.evaluate(one.run, episodes=1).mean_return for one in results], flush=True)


if __name__ == "__main__":
    main(__doc__, errors, lookahead, dyna, maze, cliff)
