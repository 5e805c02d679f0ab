"""The problems in benchmarks/problems are a sound yardstick: valid, repeatable, and with a best that is best."""

import functools
import importlib.util
import itertools
import sys
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env, data_equivalence

# By its path: with benchmarks/ on sys.path, every script there could shadow a module in the other tests.
SPEC = importlib.util.spec_from_file_location("problems", Path(__file__).parents[2] / "benchmarks/problems/__init__.py")
problems = sys.modules["problems"] = importlib.util.module_from_spec(SPEC)
SPEC.loader.exec_module(problems)
PROBLEMS = problems.PROBLEMS

every_problem = pytest.mark.parametrize("name", PROBLEMS)


@functools.cache
def made(name):
    """Shared, so that each is solved once."""
    return PROBLEMS[name]()


def episode(env, act, seed):
    """Each step's observation, info, action, reward and next info."""
    (observation, info), is_over, steps = env.reset(seed=seed), False, []
    while not is_over:
        action = act(observation, info)
        later, reward, terminated, truncated, later_info = env.step(action)
        steps.append((observation, info, action, reward, later_info))
        observation, info, is_over = later, later_info, terminated or truncated
    return steps


def returns(env, act):
    episodes = (episode(env, act, seed) for seed in range(max(2, env.EPISODES // 40)))
    return np.array([sum(info.get("expected_reward", reward) for *_, reward, info in steps) for steps in episodes])


def following(policy):
    return lambda observation, _: policy(observation)


def at_random(env):
    rng, space = np.random.default_rng(0), env.action_space

    def act(_, info):
        if isinstance(space, spaces.Box):
            return np.float32(space.low + (space.high - space.low) * rng.random(space.shape))
        if isinstance(space, spaces.MultiDiscrete):
            return rng.integers(space.nvec)
        legal = info["action_mask"].nonzero()[0] if "action_mask" in info else range(space.n)
        return int(legal[int(rng.random() * len(legal))])

    return act


def leaning(env, sign):
    """The best policy, with amounts moved by a fifth of their spread, or with every third choice moved by one."""
    space, count = env.action_space, itertools.count()
    if isinstance(space, spaces.Box):
        shift = sign * np.std([step[2] for step in episode(env, following(env.best), 0)], 0) / 5
        return lambda observation, _: (env.best(observation) + shift).clip(space.low, space.high)

    def act(observation, info):
        action = env.best(observation)
        if next(count) % 3:
            return action
        if isinstance(space, spaces.MultiDiscrete):
            return (action + sign).clip(0, space.nvec - 1)
        moved = min(max(action + sign, 0), int(space.n) - 1)
        return moved if "action_mask" not in info or info["action_mask"][moved] else action

    return act


@functools.cache
def best_returns(name):
    return returns(made(name), following(made(name).best))


@every_problem
@pytest.mark.filterwarnings("ignore:.*(symmetric and normalized|infinity)")  # the units are natural on purpose
def test_it_passes_gymnasiums_check(name):
    check_env(PROBLEMS[name](), skip_render_check=True)


@every_problem
def test_it_repeats_from_a_seed_whatever_came_before(name):
    used, fresh = made(name), PROBLEMS[name]()
    episode(used, following(used.best), 0)
    first, again = (episode(env, following(env.best), 1)[:100] for env in (used, fresh))
    assert data_equivalence(first, again, exact=True)


@every_problem
def test_a_seed_draws_the_same_noise_whatever_the_actions(name):
    env, states = made(name), []
    for act in (following(env.rule), at_random(env)):
        episode(env, act, 2)
        states.append(env.np_random.bit_generator.state)
    assert states[0] == states[1]


@every_problem
@pytest.mark.parametrize("policy", ["rule", "best"])
def test_its_policies_act_legally_and_from_the_observations_alone(name, policy):
    env = made(name)
    steps = episode(env, following(getattr(env, policy)), 3)[:200]
    env.reset(seed=4)  # the hidden state is now another episode's, and stands still
    for observation, info, action, *_ in steps:
        assert observation in env.observation_space
        assert action in env.action_space
        assert "action_mask" not in info or info["action_mask"][action]
        assert np.array_equal(getattr(env, policy)(observation), action)


@every_problem
def test_the_best_beats_the_rule_and_random_play(name):
    env = made(name)
    rule, random = (returns(env, act).mean() for act in (following(env.rule), at_random(env)))
    assert best_returns(name).mean() > max(rule, random)


@every_problem
@pytest.mark.parametrize("sign", [-1, 1])
def test_leaning_either_way_does_not_beat_the_best(name, sign):
    gains = returns(made(name), leaning(made(name), sign)) - best_returns(name)
    assert gains.mean() <= gains.std(ddof=1) / len(gains) ** 0.5


@pytest.mark.parametrize("name", ["offers", "freight"])
def test_the_expected_reward_is_the_mean_of_the_reward(name):
    env = made(name)
    act = at_random(env)
    steps = [step for seed in range(8000 // env.STEPS) for step in episode(env, act, seed)]
    rewards, expected = np.array([(reward, info["expected_reward"]) for *_, reward, info in steps]).T
    assert rewards.mean() == pytest.approx(expected.mean(), rel=0.15)


@pytest.mark.parametrize(
    ("name", "discount", "is_enough"),
    [
        ("leaks", 0.99, False),
        ("leaks", 0.999, True),
        ("aquifer", 0.99, False),
        ("aquifer", 0.999, True),
        ("heating", 0.95, True),
    ],
)
def test_it_needs_the_horizon_that_it_claims(name, discount, is_enough):
    env = PROBLEMS[name]()
    env.DISCOUNT = discount
    rule, discounted = (returns(env, following(policy)).mean() for policy in (env.rule, env.best))
    mark = (discounted - rule) / (best_returns(name).mean() - rule)
    assert mark > 0.9 if is_enough else mark < 0.5
