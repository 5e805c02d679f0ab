"""The effects that the papers report, on tasks small enough to know the answers, with relive's own learner.

python benchmarks/effects.py [--seeds N]
"""

import argparse
import itertools

import numpy as np
import torch
from gymnasium import spaces

import relive
from relive.agents.default_rules import sized
from relive.core.schedules import Counters
from relive.core.types import FIRST, TERMINATED, Steps
from relive.envs.spaces import Spaces
from relive.replay.buffer import ReplayBuffer
from relive.training.compiled_agent import CompiledAgent
from relive.training.learner import Learner

HEADS = ("categorical", "quantile", "implicit")
LOW, HIGH, CHANCE_OF_HIGH = -1.0, 3.0, 0.25


class Student:
    """A learner whose replay holds given episodes. Each starts in state 0, and is a list of (action, reward, state)."""

    def __init__(self, episodes, states, actions, updates, seed, **settings):
        rows = []
        for episode in episodes:
            rows += [(FIRST, 0, 0, 0), *((0, *step) for step in episode[:-1]), (TERMINATED, *episode[-1])]
        task = Spaces(spaces.Discrete(states), spaces.Discrete(actions))
        steps = Steps.empty(len(rows), task.fields, task.actions.stored_field)
        steps.flags[:], steps.action[:], steps.reward[:], steps.observation["observation"][:] = zip(*rows, strict=True)
        agent = relive.DQN(n_step=1, warmup_steps=0, updates_per_step=1, **settings)
        agent = sized(agent, steps=updates, replay_rows=len(rows))
        self.compiled, self.counters = CompiledAgent(agent, task, seed, "auto", threads=1), Counters()
        self.learner = Learner(
            self.compiled, self.compiled.samplers(ReplayBuffer(task.fields, task.actions.stored_field, len(rows)), seed)
        )
        self.learner.store(steps)
        self.states = {"observation": torch.arange(states)}

    def learn(self, updates):
        for _ in range(updates):
            self.counters.steps += 1
            self.learner.learn(self.counters, episode_ended=False)

    def values(self):
        return self.compiled.agent.act(self.states)["values"].numpy()


def cliffwalk_updates(prioritized, seed, states=10, most=200_000):
    """Updates until the values' mean squared error is under 0.001 on Blind Cliffwalk (Schaul et al., 2016).

    One action in each state leads on and the other ends the episode. Only the last step onward pays. The replay holds
    every sequence of actions once, so that one transition in 2 ** (states + 1) has the reward.
    """
    gamma, onward, episodes = 1 - 1 / states, np.arange(states) % 2, []
    for actions in itertools.product(range(2), repeat=states):
        length = next((state + 1 for state in range(states) if actions[state] != onward[state]), states)
        pays = [state == states - 1 and actions[state] == onward[state] for state in range(length)]
        episodes.append([(actions[state], pays[state], (state + 1) % states) for state in range(length)])
    truth = np.zeros((states, 2))
    truth[np.arange(states), onward] = gamma ** np.arange(states)[::-1]

    linear = dict(hidden=(), dueling=False, normalize_rewards=False, learning_rate_schedule="constant")
    replay_ratio = dict(batch_size=4, learning_rate=0.01, tau=1.0, gamma=gamma)
    # Nearly every error here falls to 0, so a higher floor would make the draws all but uniform.
    replay = dict(prioritized=True, priority_floor=1e-6) if prioritized else {}
    student = Student(episodes, states, 2, most, seed, **replay, **linear, **replay_ratio)
    while student.counters.updates < most and np.mean((student.values() - truth) ** 2) > 1e-3:
        student.learn(50)
    return student.counters.updates


def maximization_bias(double, seed, actions=16, updates=2500):
    """How far above the truth, 0, a state is valued that leads to a choice among bets, each as likely to pay 1 as -1.

    The replay has each outcome equally often, so the only error in the bets' values is the noise of learning.
    """
    episodes = [[(bet, 0, 1), (bet, pay, 0)] for bet in range(actions) for pay in (-1, 1)]
    linear = dict(hidden=(), dueling=False, normalize_rewards=False, learning_rate_schedule="constant")
    replay_ratio = dict(batch_size=16, learning_rate=0.05, target_sync_updates=100, gamma=1.0)
    student = Student(episodes, 2, actions, updates, seed, double=double, **linear, **replay_ratio)
    student.learn(500)
    estimates = []
    while student.counters.updates < updates:
        student.learn(20)
        estimates.append(student.values()[0].mean())
    return float(np.mean(estimates))


def two_point_returns(head, seed, updates=1500, **settings):
    """The returns and their chances that a head learns for a state one step before a bet on LOW or HIGH."""
    pays = [HIGH] + [LOW] * round(1 / CHANCE_OF_HIGH - 1)
    episodes = [[(action, 0, 1), (action, pay / 0.5, 0)] for action in range(2) for pay in pays]
    settings = dict(head=head, gamma=0.5, hidden=(32,), batch_size=32, learning_rate=0.003) | settings
    student = Student(episodes, 2, 2, updates, seed, **settings)
    student.learn(updates)
    agent = student.compiled.agent
    with torch.no_grad():
        outputs = agent.online(agent.inputs(student.states), (torch.arange(200)[None] + 0.5) / 200)[0, 0]
    if head == "categorical":
        return agent.support.atoms.numpy(), outputs.softmax(0).numpy()
    return agent.scale.undo(outputs).numpy(), np.full(len(outputs), 1 / len(outputs))


def summarize(returns, probs, within=0.5):
    """The chances of a return near LOW and near HIGH, and the mean return."""
    return *(float(probs[np.abs(returns - point) < within].sum()) for point in (LOW, HIGH)), float(returns @ probs)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)

    print("Blind Cliffwalk: updates needed, as the median (and range) over seeds. A run gives up at 200,000")
    for states in (8, 10, 12):
        counts = [[cliffwalk_updates(prioritized, seed, states) for seed in seeds] for prioritized in (False, True)]
        uniform, prioritized = (f"{np.median(one):,.0f} ({min(one):,} to {max(one):,})" for one in counts)
        ratio = np.median(counts[0]) / np.median(counts[1])
        print(f"  {states} states: uniform {uniform}, prioritised {prioritized}, {ratio:.1f} times fewer", flush=True)

    print("Maximisation bias: the value learned where the truth is 0, as the mean (and range)")
    for double in (False, True):
        biases = [maximization_bias(double, seed) for seed in seeds]
        name = "double" if double else "single"
        print(f"  {name}: {np.mean(biases):.3f} ({min(biases):.3f} to {max(biases):.3f})", flush=True)

    print(f"Two-point returns: the chance within 0.5 of {LOW:g}, the same of {HIGH:g}, and the mean")
    print(f"  truth: {1 - CHANCE_OF_HIGH:.3f}, {CHANCE_OF_HIGH:.3f}, {LOW + CHANCE_OF_HIGH * (HIGH - LOW):.3f}")
    for head in HEADS:
        low, high, mean = np.mean([summarize(*two_point_returns(head, seed)) for seed in seeds], 0)
        print(f"  {head}: {low:.3f}, {high:.3f}, {mean:.3f}", flush=True)


if __name__ == "__main__":
    main()
