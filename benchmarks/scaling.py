"""What actors gain in speed, what they cost in steps, and what learning from fresh segments solves.

python benchmarks/scaling.py [waiting] [whole] [ray] [balanced] [lag] [fresh] [--seeds N]

The first four are timed, so run them on an idle machine. `ray` starts a local
cluster; on Linux, docs/dev/development.md shows how to give it a network of its own.
"""

import argparse
import functools
import statistics
import tempfile
import time
from pathlib import Path

import gymnasium as gym

import relive
from relive.actors.remote import ray_cluster

WORKLOAD = Path(__file__).parent / "workloads" / "dqn-small.toml"
TIMED_SECONDS = 6


class Slow(gym.Wrapper):
    def __init__(self, waits=0.0, computes=0.0):
        super().__init__(gym.make("CartPole-v1"))
        self._waits, self._computes = waits, computes

    def step(self, action):
        if self._waits:
            time.sleep(self._waits)
        done = time.thread_time() + self._computes
        while time.thread_time() < done:
            pass
        return super().step(action)


def steps_per_second(folder, env, **settings):
    """After the warm-up, environment and learning included."""
    out, start = tempfile.mkdtemp(dir=folder), None
    training = relive.Training(env, config=WORKLOAD, out=out, steps=10**7, warmup_steps=100, report=False, **settings)
    for event in training:
        now = time.perf_counter()
        if start is None and event.step >= 300:
            start = event.step, now
        if start and now - start[1] > TIMED_SECONDS:
            return (event.step - start[0]) / (now - start[1])
    raise AssertionError("the run ended before it was timed")


def waiting(folder, seeds, **settings):
    one, eight = (steps_per_second(folder, functools.partial(Slow, waits=0.005), actors=n, **settings) for n in (1, 8))
    print(f"A wait of 5 ms {settings or ''}: 1 actor {one:,.0f}, 8 actors {eight:,.0f} steps/s: {eight / one:.2f}x")


def whole(folder, seeds):
    """From the call to its return, with starting and validation, and nothing else set."""
    seconds = {}
    for actors in (6, 1):
        started, env = time.perf_counter(), functools.partial(Slow, waits=0.008)
        relive.train(env, steps=15_000, actors=actors, out=tempfile.mkdtemp(dir=folder), progress=False)
        seconds[actors] = time.perf_counter() - started
    print(f"A wait of 8 ms: 1 actor {seconds[1]:.0f} s, 6 actors {seconds[6]:.0f} s: {seconds[1] / seconds[6]:.2f}x")


def ray(folder, seeds):
    with ray_cluster.connected("local"):
        waiting(folder, seeds, ray_address="local")


def _seconds_of_each(folder):
    """For a step: CartPole's own, and the learner's, which is all that an actor leaves it to do."""
    events = []
    plan = dict(config=WORKLOAD, steps=20_000, warmup_steps=100, actors=1, on_event=events.append)
    train(folder, **plan)
    rows = [event.metrics for event in events if event.kind == "progress"][2:]
    learner = statistics.median((1 - row["env_time_share"]) / row["steps_per_second"] for row in rows)
    env = Slow()
    env.reset(seed=0)
    started = time.perf_counter()
    for step in range(20_000):
        if any(env.step(step % 2)[2:4]):
            env.reset()
    return (time.perf_counter() - started) / 20_000, learner


def balanced(folder, seeds):
    pole, learner = _seconds_of_each(folder)
    env = functools.partial(Slow, computes=learner - pole)
    rounds = [[steps_per_second(folder, env, actors=actors) for actors in (0, 1)] for _ in range(3)]
    alone, beside = map(statistics.median, zip(*rounds, strict=True))
    print(f"{1e6 * learner:.0f} µs each: alone {alone:,.0f}, 1 actor {beside:,.0f} steps/s: {beside / alone:.2f}x")


def train(folder, **settings):
    return relive.train("CartPole-v1", out=tempfile.mkdtemp(dir=folder), progress=False, report=False, **settings)


def lag(folder, seeds):
    settings = dict(steps=30_000, stop_at=475, validation_every_steps=1000)
    for actors in (0, 4):
        steps = [train(folder, actors=actors, seed=seed, **settings).steps for seed in range(seeds)]
        print(f"Steps to solve CartPole with {actors} actors: median {statistics.median(steps):,.0f} of {steps}")


def fresh(folder, seeds):
    for agent in ("n-step-q", "a3c"):
        results = [train(folder, agent=agent, actors=2, seed=seed) for seed in range(seeds)]
        scores = [round(relive.evaluate(result.run).mean_return) for result in results]
        print(f"{agent}, 2 actors: {scores}, after {[result.steps for result in results]} steps", flush=True)


def main():
    parts = {part.__name__: part for part in (waiting, whole, ray, balanced, lag, fresh)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=[name for name in parts if name != "ray"], metavar="PART")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.parts:
            parts[name](folder, arguments.seeds)


if __name__ == "__main__":
    main()
