"""What relive.Online learns from late and lost rewards, how quickly it acts, and whether its memory stays flat.

python benchmarks/online.py [learning] [latency] [memory] [visitors] [--seeds N]
"""

import argparse
import collections
import statistics
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil

import relive

LONGEST_DELAY, LOSS_CHANCE = 50, 0.1


class Post:
    """Delivers rewards late, out of order or never."""

    def __init__(self, agent, rng):
        self._agent, self._rng, self._due, self._now = agent, rng, collections.defaultdict(list), 0

    def send(self, ticket, reward):
        if self._rng.random() >= LOSS_CHANCE:
            self._due[self._now + self._rng.integers(LONGEST_DELAY + 1)].append((ticket, reward))
        for letter in self._due.pop(self._now, ()):
            self._agent.reward(*letter)
        self._now += 1


def play_cartpole(folder, steps, seed):
    """Returns the agent, and how long each call of act took."""
    env, seconds = gym.make("CartPole-v1"), []
    with relive.Online(env.observation_space, env.action_space, steps=steps, seed=seed, out=folder) as agent:
        post, observation = Post(agent, np.random.default_rng(seed)), env.reset(seed=seed)[0]
        for _ in range(steps):
            started = time.perf_counter()
            action, ticket = agent.act(observation)
            seconds.append(time.perf_counter() - started)
            observation, reward, terminated, truncated, _ = env.step(action)
            post.send(ticket, reward)
            if terminated or truncated:
                agent.end(observation, terminated=terminated)
                observation = env.reset()[0]
    return agent, seconds


def learning(folder, seeds):
    for seed in range(seeds):
        agent, _ = play_cartpole(folder / f"learning_{seed}", 50_000, seed)
        score = relive.evaluate(agent.policy, "CartPole-v1").mean_return
        print(f"CartPole, seed {seed}: {score:.1f}, with {agent.counts['dropped_steps']:,} steps dropped", flush=True)


def latency(folder, seeds):
    seconds = play_cartpole(folder / "latency", 10_000, 0)[1][2000:]  # after the warm-up, which skips the network
    median, slow = 1e6 * statistics.median(seconds), 1e6 * np.quantile(seconds, 0.99)
    print(f"act: {median:.0f} µs at the median, and {slow:.0f} µs at the 99th percentile", flush=True)


def memory(folder, seeds, users=10_000, steps=1_000_000):
    """A user leaves after 20 steps on average, half of them without a word, and a new one comes."""
    rng, space = np.random.default_rng(0), gym.spaces.Box(-1, 1, (4,))
    settings = dict(steps=steps, replay_capacity=50_000, updates_per_step=0.02, out=folder / "memory")
    with relive.Online(space, gym.spaces.Discrete(3), **settings) as agent:
        post, present, seen = Post(agent, rng), list(range(users)), rng.uniform(-1, 1, (1000, 4)).astype(np.float32)
        for step in range(1, steps + 1):
            place, probability = rng.integers(users), rng.random()
            post.send(agent.act(seen[step % 1000], user=present[place])[1], 1.0)
            if probability < 0.025:
                agent.end(seen[0], user=present[place])
            if probability < 0.05:
                present[place] = users + step
            if step % (steps // 10) == 0:
                print(
                    f"{step:>9,} steps: {psutil.Process().memory_info().rss / 1e6:.1f} MB, {agent.counts}", flush=True
                )


def visitors(folder, seeds, users=1_000_000):
    """Each takes one step, has its reward and is never heard of again. The replay is full within the first tenth."""
    space, seen = gym.spaces.Box(-1, 1, (4,)), np.zeros(4, np.float32)
    settings = dict(replay_capacity=50_000, updates_per_step=0.01, report=False, out=folder / "visitors")
    with relive.Online(space, gym.spaces.Discrete(3), **settings) as agent:
        for user in range(1, users + 1):
            action, ticket = agent.act(seen, user=user)
            agent.reward(ticket, float(action == 2))
            if user % (users // 10) == 0:
                print(
                    f"{user:>9,} users: {psutil.Process().memory_info().rss / 1e6:.1f} MB, {agent.counts}", flush=True
                )


def main():
    parts = {part.__name__: part for part in (learning, latency, memory, visitors)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="PART")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.parts:
            parts[name](Path(folder), arguments.seeds)


if __name__ == "__main__":
    main()
