"""A mask of branches at an episode's end, where it may allow nothing."""

import numpy as np
import pytest
from small_runs import Run, refusal
from switches import Depot


class Closing(Depot):
    """One branch has no legal choice once an episode is over, or already at its third step."""

    def __init__(self, actions, is_early=False):
        super().__init__(actions, masked=True)
        self.is_early = is_early

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        if terminated or truncated or (self.is_early and self.env.time == 3):
            info["action_mask"][2][:] = False
        return observation, reward, terminated, truncated, info


@pytest.mark.parametrize(
    ("agent", "actions", "settings"),
    [
        ("dqn", "branches", dict(dueling=True, munchausen=True)),
        ("dqn", "branches", dict(dueling=True, memory="recurrent", recurrent_size=4, sequence_steps=4)),
        ("sac", "mixed branches", {}),
    ],
)
def test_a_branch_with_no_choice_spoils_no_value_once_the_episode_is_over(agent, actions, settings):
    run = Run(Closing, agent, env_kwargs=dict(actions=actions), **settings | dict(batch_size=32, updates_per_step=0.5))
    observation, info = Closing(actions).reset(seed=0)
    values = run.result.policy.values(observation, mask=info["action_mask"])
    assert run.result.updates > 10 and np.abs(values[np.concatenate(info["action_mask"])]).max() < 100


def test_a_branch_with_no_choice_is_an_error_before_that():
    assert "allows no action, but" in refusal(Closing, env_kwargs=dict(actions="branches", is_early=True))
