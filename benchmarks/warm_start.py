"""Whether a warm start keeps what its policy earned while it learns, and improves once the task has changed.

python benchmarks/warm_start.py [TASK ...] [--seeds 0 1] [--steps N] [--changed-steps N] [--train] [--set KEY=VALUE]

Scores are shares of the frozen policy's gain over random play, all on the same seeded episodes.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

import relive

FIRST_STEPS = 5000


class Building(gym.Env):
    """Heat a house to 20 °C for four days, an hour at a time. Changed, its heater is stronger and its walls better."""

    def __init__(self, continuous=False, changed=False):
        self.observation_space = gym.spaces.Box(-50, 50, (4,), np.float32)
        self.action_space = gym.spaces.Box(0, 3, (1,)) if continuous else gym.spaces.Discrete(4)
        self.power, self.leak = (1.6, 0.04) if changed else (1.0, 0.08)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.inside, self.season = 0, self.np_random.uniform(17, 22), self.np_random.uniform(-8, 10)
        return self.observe(), {}

    def observe(self):
        angle = 2 * np.pi * self.hour / 24
        self.outside = self.season - 4 * np.cos(angle) + self.np_random.normal()
        return np.array([self.inside, self.outside, np.sin(angle), np.cos(angle)], np.float32)

    def step(self, action):
        heat, self.hour = float(np.sum(action)), self.hour + 1
        self.inside += self.power * heat - self.leak * (self.inside - self.outside) + 0.1 * self.np_random.normal()
        return self.observe(), -abs(self.inside - 20) - 0.2 * heat, False, self.hour == 96, {}


class Stock(gym.Env):
    """Order for tomorrow against a random demand. Changed, the demand is half as large again."""

    def __init__(self, continuous=False, changed=False):
        self.observation_space = gym.spaces.Box(0, 40, (2,), np.float32)
        self.action_space = gym.spaces.Box(0, 8, (1,)) if continuous else gym.spaces.Discrete(9)
        self.demand = 9 if changed else 6

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.stock = 0, 10.0
        return np.array([self.stock, 0], np.float32), {}

    def step(self, action):
        order, demand = 2 * float(np.sum(action)), self.np_random.poisson(self.demand)
        sold = min(self.stock, demand)
        reward = 3 * sold - order - 0.3 * (self.stock - sold) - (demand - sold)
        self.day, self.stock = self.day + 1, min(40, self.stock - sold + order)
        return np.array([self.stock, self.day % 7], np.float32), reward, False, self.day == 60, {}


def cartpole(changed=False):
    """Changed, the track slopes."""
    env = gym.make("CartPole-v1")
    return Slope(env) if changed else env


class Slope(gym.Wrapper):
    def step(self, action):
        self.unwrapped.state = np.array(self.unwrapped.state) + np.array([0, 0.06, 0, 0])
        return super().step(action)


def pendulum(changed=False):
    """Changed, its angle is read 0.4 radians off."""
    env = gym.make("Pendulum-v1")
    turn = np.array([[np.cos(0.4), -np.sin(0.4), 0], [np.sin(0.4), np.cos(0.4), 0], [0, 0, 1]], np.float32)
    return gym.wrappers.TransformObservation(env, turn.__matmul__, env.observation_space) if changed else env


def acrobot(changed=False):
    """Changed, its motor is wired the other way."""
    env = gym.make("Acrobot-v1")
    return gym.wrappers.TransformAction(env, lambda action: 2 - action, env.action_space) if changed else env


def inverted_pendulum(changed=False):
    """Changed, its motor pulls to one side."""
    env = gym.make("InvertedPendulum-v5", max_episode_steps=250)
    return gym.wrappers.TransformAction(env, lambda action: action + 1, env.action_space) if changed else env


# How to make each, and the steps that its policy is trained for.
TASKS = {
    "cartpole": (cartpole, 30_000),
    "building": (Building, 20_000),
    "stock": (Stock, 20_000),
    "pendulum": (pendulum, 10_000),
    "building-continuous": (lambda changed=False: Building(True, changed), 10_000),
    "stock-continuous": (lambda changed=False: Stock(True, changed), 10_000),
    # These took no part in choosing the defaults.
    "acrobot": (acrobot, 30_000),
    "inverted-pendulum": (inverted_pendulum, 10_000),
}


class Seeded(gym.Wrapper):
    """Plays the episodes 0, 1, 2 and so on whoever resets it, and keeps their returns and last steps."""

    def __init__(self, env):
        super().__init__(env)
        self.returns, self.ends, self.steps = [], [], 0

    def reset(self, *, seed=None, options=None):
        self.total = 0.0
        return super().reset(seed=10**6 + len(self.returns))

    def step(self, action):
        outcome = _, reward, terminated, truncated, _ = super().step(action)
        self.total, self.steps = self.total + reward, self.steps + 1
        if terminated or truncated:
            self.returns.append(self.total)
            self.ends.append(self.steps)
        return outcome


def returns_of(act, env, episodes):
    env = Seeded(env)
    env.action_space.seed(0)
    for _ in range(episodes):
        observation, is_over = env.reset()[0], False
        while not is_over:
            observation, _, *ends, _ = env.step(act(observation) if act else env.action_space.sample())
            is_over = any(ends)
    return np.array(env.returns)


def learn_online(env, steps, **settings):
    with relive.Online(env.observation_space, env.action_space, report=False, **settings) as agent:
        observation = env.reset()[0]
        for _ in range(steps):
            action, ticket = agent.act(observation)
            observation, reward, terminated, truncated, _ = env.step(action)
            agent.reward(ticket, reward)
            if terminated or truncated:
                agent.end(observation, terminated=terminated)
                observation = env.reset()[0]


def learn_by_train(env, steps, **settings):
    relive.train(lambda: env, steps=steps, validation=False, report=False, progress=False, **settings)


def shares(learn, make_env, source, steps, spans, settings):
    """For each span of steps, over the episodes that ended in it."""
    with tempfile.TemporaryDirectory() as out:
        learn(env := Seeded(make_env()), steps, warm_start=source, out=out, **settings)
    ours, ends = np.array(env.returns), np.array(env.ends)
    frozen, random = (returns_of(act, make_env(), len(ours)) for act in (relive.load(source).act, None))
    for start, end in spans:
        mine, given, probability = (one[(start < ends) & (ends <= end)].mean() for one in (ours, frozen, random))
        yield f"{(mine - probability) / (given - probability):.1%} ({mine:.1f} against {given:.1f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), metavar="TASK")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--changed-steps", type=int, default=20_000)
    parser.add_argument("--train", action="store_true", help="start relive.train from it, in place of Online")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--sources", type=Path, default=Path("runs/warm_start"), help="where trained runs are kept")
    given = parser.parse_args()
    learn = learn_by_train if given.train else learn_online
    for seed, name in itertools.product(given.seeds, given.tasks):
        (make_env, source_steps), source = TASKS[name], given.sources / f"{name}_{seed}"
        if not source.exists():
            relive.train(make_env, steps=source_steps, seed=seed, out=source, report=False, progress=False)
        settings, figures = dict(one.split("=") for one in given.set) | {"seed": seed}, []
        if steps := given.steps:
            first, whole = shares(learn, make_env, source, steps, [(0, FIRST_STEPS), (0, steps)], settings)
            figures += [f"first {FIRST_STEPS:,} steps {first}", f"all {steps:,} {whole}"]
        if steps := given.changed_steps:
            last = [(0.75 * steps, steps)]
            (late,) = shares(learn, lambda make=make_env: make(changed=True), source, steps, last, settings)
            figures.append(f"changed, last quarter of {steps:,} {late}")
        print(f"{name}, seed {seed}: {'; '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
