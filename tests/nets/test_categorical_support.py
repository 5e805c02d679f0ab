"""The categorical head's automatic range of returns."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from small_runs import Run
from toy_envs import Counter

import relive
from relive.agents.default_rules import sized
from relive.agents.factory import build_agent
from relive.core.types import FIRST, TERMINATED, TRUNCATED, Steps
from relive.envs.spaces import Spaces

TASK, STATES = Spaces(spaces.Discrete(4), spaces.Discrete(2)), {"observation": torch.arange(4)}


def new_agent(**settings):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        settings = relive.DQN(**dict(head="categorical", hidden=(16,), gamma=0.5) | settings)
        return build_agent(sized(settings, steps=10, replay_rows=10), TASK)


def play(agent, *episodes, ending=TERMINATED, stream=0):
    """Returns the ends of the range."""
    for rewards in episodes:
        steps = Steps.empty(1 + len(rewards), TASK.fields, TASK.actions.stored_field)
        steps.flags[[0, -1]], steps.reward[1:], steps.stream[:] = (FIRST, ending), rewards, stream
        agent.observe(steps)
    agent.prepare()
    return tuple(agent.support.atoms[[0, -1]].tolist())


def values(agent):
    return agent.act(STATES)["values"].numpy()


def teach(agent, wanted):
    """Fits both networks to a bump around each state's return, a few atoms wide, as repeated projections leave it."""
    atoms = agent.support.atoms
    distances = (atoms - torch.tensor(wanted)[:, None]) / (atoms[1] - atoms[0])
    probs = (-distances.square() / 8).softmax(1).repeat_interleave(2, 0)
    optimizer = torch.optim.Adam(agent.online.parameters(), 0.03)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(agent.online(agent.inputs(STATES)).flatten(0, 1), probs).backward()
        optimizer.step()
    agent.target.load_state_dict(agent.online.state_dict())


@pytest.mark.parametrize("size", [1e-20, 1, 1e20])
@pytest.mark.parametrize(
    ("settings", "episodes", "wanted"),
    [
        (dict(gamma=0.9), [[0, 1]], (0, 2)),
        (dict(gamma=0.9), [[-1], [-1], [3]], (-2, 6)),
        (dict(gamma=0.9), [[1, 1]], (0, 3.8)),
        (dict(gamma=0.9), [[-1] * 200], (-10, 0)),  # no return can lie beyond
        (dict(gamma=0), [[-1, 2]], (-1, 2)),
        (dict(gamma=1), [[1] * 7], (0, 14)),
    ],
)
def test_the_range_fits_the_rewards_at_any_scale(settings, episodes, wanted, size):
    ends = play(new_agent(**settings), *(np.multiply(rewards, size) for rewards in episodes))
    assert np.divide(ends, size) == pytest.approx(wanted, rel=1e-5)


def test_the_range_is_that_of_the_clipped_rewards():
    assert play(new_agent(reward_clip=1), [500], [-0.25]) == (-0.5, 2)


def test_a_sum_runs_on_past_a_time_limit_in_its_own_stream_unless_nothing_is_discounted():
    agent = new_agent(gamma=0.9)
    assert play(agent, [1], ending=TRUNCATED) == play(agent, [1], ending=TRUNCATED, stream=3) == (0, 2)
    assert play(agent, [1], ending=TRUNCATED) == pytest.approx((0, 3.8))
    assert play(new_agent(gamma=1), *[[-1] * 5] * 100, ending=TRUNCATED) == (-10, 0)


def test_an_end_moves_only_outward_and_in_jumps():
    agent = new_agent()
    assert [play(agent, [reward])[1] for reward in (1, 1.5, 0.1, 2, 1)] == [2, 2, 2, 4, 4]


def test_stated_ends_stay():
    assert play(new_agent(value_min=-3, value_max=5), [100, -100]) == (-3, 5)
    assert play(new_agent(value_min=-3), [100], [-100]) == (-3, 200)
    assert play(new_agent(value_max=5), [100], [-100]) == (-200, 5)


def test_stated_ends_hold_after_a_warm_start_from_other_ends():
    first = Run(Counter, head="categorical").result.run
    run = Run(Counter, head="categorical", value_min=-7, value_max=99, warm_start=first)
    assert [run.metric("progress", name)[60] for name in ("value_min", "value_max")] == [-7, 99]


@pytest.mark.parametrize("settings", [{}, dict(dueling=False), dict(dueling_streams=True, noisy=True)], ids=str)
@pytest.mark.parametrize("reward", [2, -3, 10, 1000, -1000])
def test_values_survive_a_widening_to_about_an_atom(settings, reward):
    agent = new_agent(**settings)
    assert play(agent, [1]) == (0, 2)
    teach(agent, [0, 0.6, 1.3, 2])
    before = values(agent)
    low, high = play(agent, [reward])
    assert high - low >= 4
    np.testing.assert_allclose(values(agent), before, atol=1.5 * (high - low) / 50)
    torch.testing.assert_close(agent.target.state_dict(), agent.online.state_dict())


@pytest.mark.parametrize("late", [[1], [-1], [0.001, -0.003]])
def test_values_stay_at_zero_when_the_first_reward_comes_late(late):
    agent = new_agent()
    play(agent, [0])
    teach(agent, [0.0] * 4)
    low, high = play(agent, late)
    np.testing.assert_allclose(values(agent), 0, atol=(high - low) / 50)


def test_values_survive_the_first_move_of_the_end_that_is_not_stated():
    agent = new_agent(value_max=10)
    play(agent, [5])
    teach(agent, [0.0, 2, 5, 9])
    before = values(agent)
    assert play(agent, [-5]) == (-10, 10)
    np.testing.assert_allclose(values(agent), before, atol=0.4)


def test_values_survive_a_change_of_reward_unit():
    agent = new_agent(value_min=-3, value_max=5)
    play(agent, [1])
    teach(agent, [-2.0, 0, 1, 4])
    before = values(agent)
    play(agent, [1000])
    assert agent.scale.unit > 500
    np.testing.assert_allclose(values(agent), before, atol=1e-5)
