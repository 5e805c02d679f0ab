"""How well a log alone tells what a policy would earn.

python benchmarks/off_policy.py [PROBLEM]... [--seeds N...]

Each seed logs about 50,000 steps of a mediocre, noisy behaviour, without its probabilities, and eight policies are
judged from that. The truth is exact for the tabular problems, and from 2,000 simulated episodes for the others.
"""

import argparse
import functools
import time

import numpy as np
from problems import PROBLEMS
from problems.held_out_logs import HELD_OUT_LOGS
from problems.tabular import TABULAR, icu_sepsis

from relive.data.holdout import Pieces
from relive.data.load import load_dataset
from relive.envs.spaces import Spaces
from relive.estimation.estimator import LogEstimator

STEPS = 50_000
SIMULATED = PROBLEMS | HELD_OUT_LOGS


def mediocre(problem):
    """Returns the best policy for a short horizon, as an action for each state."""
    return problem.q_values(gamma=0.5).argmax(1)


def noisy(problem, actions, epsilon):
    count = problem.transitions.shape[1]
    return (1 - epsilon) * np.eye(count)[actions] + epsilon / count


@functools.cache
def tabular_case(name):
    """Returns the spaces, a call that logs, and each policy with its true return."""
    problem, behaviour = icu_sepsis() if name == "icu-sepsis" else (TABULAR[name](), None)
    rng, q_values = np.random.default_rng(0), problem.q_values()
    if behaviour is None:
        behaviour = noisy(problem, mediocre(problem), 0.3)
    tried = np.where(behaviour > 0.05, q_values, np.nan)
    tried[np.isnan(tried).all(1), 0] = 0
    best, worst, usual = np.nanargmax(tried, 1), np.nanargmin(tried, 1), behaviour.argmax(1)
    draws = rng.random(len(best))
    tables = [best, usual, worst, *(np.where(draws < share, best, usual) for share in (0.35, 0.7))]
    tables += [np.where(draws < share, worst, usual) for share in (0.1, 0.25, 0.5)]
    length = len(problem.log(behaviour, 200, 0)["reward"]) / 200
    seen = np.arange(len(best))[:, None] if problem.observations is None else problem.observations
    states = {tuple(row): state for state, row in enumerate(seen.tolist())}

    def policy(table):
        return lambda observation: table[states[tuple(np.ravel(observation).tolist())]]

    policies = [(policy(table), problem.exact_return(table)) for table in tables]
    steps = 4 * STEPS if name == "icu-sepsis" else STEPS  # as many patients as its source has, about 20,000
    return problem.spaces(), functools.partial(problem.log, behaviour, round(steps / length)), policies


def simulated_log(kind, behave, seed, steps=STEPS):
    """`behave` gives an action from the environment, an observation and a generator."""
    env, rng, rows = kind(), np.random.default_rng(seed), []
    observation, is_over = env.reset(seed=10**6 + seed)[0], False
    while len(rows) < steps or not is_over:
        action = behave(env, observation, rng)
        following, reward, terminated, truncated, _ = env.step(action)
        rows.append((observation, action, reward, following, terminated, truncated))
        observation = env.reset()[0] if (is_over := terminated or truncated) else following
    names = ("observation", "action", "reward", "next_observation", "terminated", "truncated")
    return {name: np.array(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)}


def perturbed(space, action, size, rng):
    """Returns a random action with probability `size`, or adds noise of that share of half the range."""
    if hasattr(space, "n"):
        return rng.integers(space.n) if rng.random() < size else action
    noise = size * (space.high - space.low) / 2 * rng.normal(size=space.shape)
    return np.clip(action + noise, space.low, space.high).astype(np.float32)


def simulated_return(kind, policy, episodes=2000):
    env, total = kind(), 0.0
    for episode in range(episodes := min(episodes, 200_000 // kind.STEPS) * (20 if kind.STEPS == 1 else 1)):
        observation, is_over = env.reset(seed=episode)[0], False
        while not is_over:
            observation, reward, terminated, truncated, info = env.step(policy(observation))
            total, is_over = total + info.get("expected_reward", reward), terminated or truncated
    return total / episodes


@functools.cache
def simulated_case(name):
    kind = SIMULATED[name]
    env = kind()
    env.reset(seed=0)
    space = env.action_space

    def blend(share, other):
        def policy(observation):
            if hasattr(space, "n"):  # a fixed part of the states
                return (other if float(np.sum(observation)) * 997 % 1 < share else env.rule)(observation)
            return ((1 - share) * np.array(env.rule(observation)) + share * other(observation)).astype(np.float32)

        return policy

    def idle(observation):
        return 0 if hasattr(space, "n") else space.low

    if hasattr(env, "policies"):
        given = env.policies()
        rules = list(given.values() if isinstance(given, dict) else given)
    else:
        rules = [blend(share, lambda seen: np.array(env.best(seen))) for share in (0, 0.25, 0.5, 0.75, 1)]
        rules += [blend(share, idle) for share in (0.1, 0.2, 0.4)]

    def log(seed):
        return simulated_log(kind, lambda env, seen, rng: perturbed(space, env.rule(seen), 0.3, rng), seed)

    return (env.observation_space, space), log, [(rule, simulated_return(kind, rule, 1000)) for rule in rules]


def judged(name, seed):
    """Returns each policy's estimate and true return."""
    spaces, log, policies = (simulated_case if name in SIMULATED else tabular_case)(name)
    dataset = load_dataset(log(seed), {}, spaces := Spaces(*spaces))
    estimator = LogEstimator(Pieces.of(dataset, 0), spaces)
    (observations,), (field,) = estimator.dataset.observation.values(), spaces.actions.fields
    for policy, truth in policies:
        actions = np.array([policy(one) for one in observations]).reshape(-1, *field.shape)
        yield estimator.estimate(spaces.actions.encode({field.name: actions})), truth


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", nargs="*", default=["icu-sepsis", *TABULAR, *HELD_OUT_LOGS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    parser.add_argument("--verbose", action="store_true")
    arguments = parser.parse_args()
    print("| problem | Spearman, by seed | intervals that hold the truth | no verdict | wrong verdicts | seconds |")
    for name in arguments.problems:
        started, correlations, pairs = time.process_time(), [], []
        for seed in arguments.seeds:
            pairs += (own := list(judged(name, seed)))
            ranks = np.argsort(np.argsort([(one.estimated_return, truth) for one, truth in own], 0), 0)
            correlations.append(f"{np.corrcoef(ranks.T)[0, 1]:.2f}")
        for one, truth in pairs if arguments.verbose else ():
            figures = " ".join(f"{mean:.4g} [{low:.4g}, {high:.4g}]" for mean, low, high in one.estimates.values())
            print(f"  {truth:.4g}: {figures} logged {one.logged_return:.4g}, {one.unsupported:.3f} {one.verdict}")
        held = sum(one.interval[0] <= truth <= one.interval[1] for one, truth in pairs)
        wrong = sum(one.verdict == ("worse" if truth > one.logged_return else "better") for one, truth in pairs)
        cells = [name, ", ".join(correlations), f"{held} of {len(pairs)}", sum(not one.verdict for one, _ in pairs)]
        print("|", " | ".join(map(str, [*cells, wrong, round(time.process_time() - started)])), "|", flush=True)


if __name__ == "__main__":
    main()
