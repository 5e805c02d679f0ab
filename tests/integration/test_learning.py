"""With default settings, the saved policy and its values match dynamic programming."""

import numpy as np
import pytest
from toy_envs import Tabular, value_iteration

import relive

# In each state the second action pays more nineteen times in twenty. It is worth the risk only in state 1.
GAMBLES = [
    [[(1, 1, 1)], [(0.95, 1, 2), (0.05, None, -100)]],
    [[(1, None, 1)], [(0.95, None, 8), (0.05, None, -40)]],
]


def corridor(pay, first=0):
    """Four states. In each, leave with its prize, or pay a toll for a slippery step towards the next."""
    onward = [[(0.8, state + 1, -pay), (0.2, state, -pay)] for state in range(first, first + 3)]
    onward.append([(1, None, 6 * pay)])
    return [[[(1, None, prize * pay)], go] for prize, go in zip([3, 1, 9, 1], onward, strict=True)]


class LateOpening(Tabular):
    """Two corridors. Episodes start in the second only once the default warm-up is well over."""

    def __init__(self, table):
        super().__init__(table, starts=range(4))
        self.steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 1400:
            self.starts = range(8)
        return super().step(action)


def learned(env, steps, seed=0, **settings):
    quiet = dict(progress=False, report=False, tensorboard=False)
    return relive.load(relive.train(env, steps=steps, seed=seed, **quiet, **settings).run)


def assert_matches(policy, table, states, tolerance):
    wanted = value_iteration(table, relive.DQN().gamma)[states]
    np.testing.assert_allclose([policy.values(state) for state in states], wanted, atol=tolerance)
    assert [policy.act(state) for state in states] == wanted.argmax(1).tolist()


def test_a_rare_large_penalty_counts_at_its_expected_cost():
    # Huber loss or clipped rewards would make the first gamble look better than the safe action.
    assert_matches(learned(lambda: Tabular(GAMBLES), 5000), GAMBLES, [0, 1], tolerance=2)


@pytest.mark.parametrize(("early", "late"), [(0, 0.001), (1, 1000)])
def test_rewards_may_first_appear_or_grow_after_the_warm_up(early, late):
    table = corridor(early) + corridor(late, first=4)
    policy = learned(LateOpening(table), 5000, validation_env=Tabular(table, starts=range(8)))
    assert_matches(policy, table, [4, 5, 6, 7], tolerance=late)  # the closest two actions are 3.3 apart
