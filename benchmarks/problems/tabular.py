"""Problems small enough for dynamic programming, so that any policy's return is known exactly."""

import math
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces


@dataclass
class Tabular:
    """`transitions` is [states, actions, states], and `rewards` the same. The states in `ends` terminate."""

    transitions: np.ndarray
    rewards: np.ndarray
    starts: np.ndarray
    steps: int
    observations: np.ndarray | None  # [states, numbers]; with none, the state's number is a category
    noise: float = 0.0  # of a reward
    ends: tuple[int, ...] = ()

    def spaces(self):
        count, actions = self.transitions.shape[:2]
        if self.observations is None:
            return spaces.Discrete(count), spaces.Discrete(actions)
        return spaces.Box(-np.inf, np.inf, self.observations.shape[1:]), spaces.Discrete(actions)

    def q_values(self, policy=None, gamma=1.0):
        """Returns the first step's Q-values of a policy, [states, actions] of probabilities, or of the best."""
        mean, values = (self.transitions * self.rewards).sum(2), np.zeros(len(self.starts))
        for _ in range(self.steps):
            q_values = mean + gamma * self.transitions @ values
            values = q_values.max(1) if policy is None else (policy * q_values).sum(1)
            values[list(self.ends)] = 0
        return q_values

    def exact_return(self, policy):
        policy = np.eye(self.transitions.shape[1])[policy] if policy.ndim == 1 else policy
        return float(self.starts @ (policy * self.q_values(policy)).sum(1))

    def log(self, policy, episodes, seed):
        """Returns a table of these probabilities' episodes."""
        rng = np.random.default_rng(seed)

        def draw(probabilities):
            cumulative = probabilities.cumsum(1)
            return (rng.random(len(cumulative))[:, None] * cumulative[:, -1:] >= cumulative).sum(1)

        episode, state, parts = np.arange(episodes), rng.choice(len(self.starts), episodes, p=self.starts), []
        for step in range(self.steps):
            action = draw(policy[state])
            after = draw(self.transitions[state, action])
            reward = self.rewards[state, action, after] + self.noise * rng.normal(size=len(state))
            is_over = np.isin(after, self.ends)
            parts.append((episode, np.full(len(state), step), state, action, reward, after, is_over))
            episode, state = episode[~is_over], after[~is_over]
        episode, step, state, action, reward, after, is_over = map(np.concatenate, zip(*parts, strict=True))
        seen = np.arange(len(self.starts)) if self.observations is None else self.observations
        table = dict(episode=episode, observation=seen[state], action=action, reward=reward, terminated=is_over)
        table |= dict(next_observation=seen[after], truncated=(step == self.steps - 1) & ~is_over)
        return {name: column[np.argsort(episode, kind="stable")] for name, column in table.items()}


def poisson(mean, most):
    """Returns the probabilities of 0 to `most`, the last of which has the tail."""
    head = [math.exp(-mean) * mean**count / math.factorial(count) for count in range(most)]
    return np.array([*head, max(0, 1 - sum(head))])


def maintenance():
    """A machine wears, earns less and breaks more often. Run it, service it or overhaul it, for a year of weeks."""
    levels = 30
    transitions, rewards = np.zeros((2, 2 * levels, 3, 2 * levels))
    for state, (model, wear) in enumerate(np.ndindex(2, levels)):
        base, risk = model * levels, 0.5 * (wear / levels) ** 3
        for more, chance in enumerate(poisson(1.2 + model, 6)):
            after = base + min(levels - 1, max(1, wear + more))
            transitions[state, 0, after] += (1 - risk) * chance
            rewards[state, 0, after] = 500 - 8 * wear
        transitions[state, 0, base], rewards[state, 0, base] = risk, -2500
        transitions[state, 1, base + wear // 2], rewards[state, 1] = 1, 100
        transitions[state, 2, base], rewards[state, 2] = 1, -300
    starts = np.tile(np.arange(levels) < 10, 2) / 20
    return Tabular(transitions, rewards, starts, 52, np.array(list(np.ndindex(2, levels)), np.float32), noise=60)


def inventory():
    """Order 0, 4, 8 or 12 units, with a fixed cost, against a demand that follows the day of the week."""
    states = list(np.ndindex(7, 25))
    transitions, rewards = np.zeros((2, len(states), 4, len(states)))
    for state, (day, stock) in enumerate(states):
        for action in range(4):
            held = min(24, stock + 4 * action)
            for sold, chance in enumerate(poisson((2, 2, 3, 3, 6, 8, 1)[day], held)):
                after = states.index(((day + 1) % 7, held - sold))
                transitions[state, action, after] = chance
                rewards[state, action, after] = 10 * sold - 16 * action - 15 * (action > 0) - 0.8 * (held - sold)
    starts = np.array([day == 0 and stock < 10 for day, stock in states]) / 10
    return Tabular(transitions, rewards, starts, 28, np.array(states, np.float32))


def retention():
    """A subscriber cools off and may leave. A message or a discount warms them, but messages tire."""
    states = list(np.ndindex(10, 4))
    gone = len(states)
    transitions, rewards = np.zeros((2, gone + 1, 3, gone + 1))
    transitions[gone, :, gone] = 1
    for state, (warmth, fatigue) in enumerate(states):
        for action, (lift, cost) in enumerate(((0.1, 0), (0.65 - 0.2 * fatigue, 0.5), (0.85, 9))):
            leaving = 0.25 * math.exp(-0.45 * warmth) + 0.015 * fatigue
            tired = min(3, fatigue + 1) if action == 1 else max(0, fatigue - 1)
            for change, chance in ((1, lift), (-1, 1 - lift)):
                after = states.index((min(9, max(0, warmth + change)), tired))
                transitions[state, action, after] += (1 - leaving) * chance
            transitions[state, action, gone], rewards[state, action] = leaving, 10 - cost
    starts = np.array([warmth >= 4 and fatigue == 0 for warmth, fatigue in states] + [False]) / 6
    return Tabular(transitions, rewards, starts, 24, np.array([*states, (-1, 0)], np.float32), noise=1, ends=(gone,))


def icu_sepsis():
    """Returns ICU-Sepsis (Choudhary et al., 2024), and its clinicians' policy. It needs: pip install icu-sepsis"""
    import gymnasium as gym
    import icu_sepsis  # noqa: F401

    env = gym.make("Sepsis/ICU-Sepsis-v2").unwrapped
    dynamics = env.dynamics
    problem = Tabular(dynamics["tx_mat"], dynamics["r_mat"], dynamics["d_0"], 200, None, ends=(713, 714, 715))
    return problem, np.array(env.expert_policy)


TABULAR = {"maintenance": maintenance, "inventory": inventory, "retention": retention}
