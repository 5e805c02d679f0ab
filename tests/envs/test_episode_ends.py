"""Terminations, time limits, autoresets, and episodes that go on and on."""

import itertools
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from small_runs import Run, refusal, small
from toy_envs import Constant, Counter

import relive

SUB_ENVS = [(1, "terminated"), (3, "truncated"), (4, "both"), (7, "terminated")]


@pytest.mark.parametrize(
    ("length", "ending", "value"), [(4, "truncated", 5), (1, "truncated", 5), (1, "terminated", 1), (1, "both", 1)]
)
def test_only_termination_stops_the_bootstrap(length, ending, value):
    env = Constant(length, ending)
    run = Run(env, gamma=0.8, steps=700, updates_per_step=1, learning_rate=0.03, tau=0.3, executor="auto")
    assert run.result.policy.values(env.observe()) == pytest.approx([value, value], rel=0.02)


def env_makers():
    return [partial(Counter, length, ending, name=env_index) for env_index, (length, ending) in enumerate(SUB_ENVS)]


def transitions_on_paper(env_index):
    length, ending = SUB_ENVS[env_index]
    for episode, step in ((episode, step) for episode in itertools.count() for step in range(1, length + 1)):
        end = ending.replace("both", "terminated") if step == length else ""
        yield [env_index, episode, step - 1], step, [env_index, episode, step], end


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_stores_the_same_transitions(mode, copy):
    env = SyncVectorEnv(env_makers(), copy=copy, autoreset_mode=mode)
    run = Run(env, steps=203, info_last="count")
    stored = run.transitions()
    assert len(stored) == 203
    for env_index, inner in enumerate(env.envs):
        own = [one for one in stored if one.observation[0] == env_index]
        assert len(own) > 25
        wanted = list(itertools.islice(transitions_on_paper(env_index), len(own)))
        assert [(one.observation, one.reward, one.next_observation, one.end) for one in own] == wanted
        assert [one.action for one in own] == inner.actions[: len(own)]
    for episode in run.of_kind("episode"):
        length = SUB_ENVS[int(episode.metrics["env"])][0]
        found = [episode.metrics[name] for name in ("length", "info_count", "return")]
        assert found == [length, length, length * (length + 1) / 2]


def test_copies_store_those_transitions_too():
    makers = iter(env_makers())
    stored = Run(lambda: next(makers)(), envs=4, steps=120).transitions()
    for env_index in range(4):
        own = [(one.observation, one.reward, one.next_observation, one.end) for one in stored[env_index::4]]
        assert own == list(itertools.islice(transitions_on_paper(env_index), 30))


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED])  # all that Gymnasium allows
def test_a_wrapper_of_observations_also_covers_an_episodes_last(mode):
    inner = SyncVectorEnv(env_makers(), autoreset_mode=mode)
    stored = Run(gym.wrappers.vector.TransformObservation(inner, lambda seen: seen + 100)).transitions()
    assert {tuple(np.subtract(one.next_observation, one.observation)) for one in stored} == {(0, 0, 1)}


def test_vector_environments_in_different_modes_do_not_confuse_each_other():
    first = SyncVectorEnv(env_makers(), autoreset_mode=AutoresetMode.SAME_STEP)
    SyncVectorEnv(env_makers(), autoreset_mode=AutoresetMode.NEXT_STEP)
    stored = Run(first).transitions()
    assert {tuple(np.subtract(one.next_observation, one.observation)) for one in stored} == {(0, 0, 1)}


def test_a_native_vector_environment_stores_no_reset_as_a_step():
    stored = Run(gym.make_vec("CartPole-v1", 3, "vector_entry_point"), steps=300).transitions()
    assert sum(one.end == "terminated" for one in stored) > 3
    for one in stored:
        position, speed = one.observation[:2]
        assert one.reward == 1
        assert one.next_observation[0] == pytest.approx(position + 0.02 * speed, abs=1e-5)


def test_a_vector_environment_that_resets_every_sub_environment_is_refused():
    class Careless(SyncVectorEnv):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)

    assert "ignores reset_mask" in refusal(Careless(env_makers(), autoreset_mode=AutoresetMode.DISABLED))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_evaluation_gives_each_sub_environment_the_same_share(mode):
    policy = Run(Counter).result.policy
    evaluation = relive.evaluate(policy, SyncVectorEnv(env_makers(), autoreset_mode=mode), episodes=12)
    assert evaluation.lengths == [1, 3, 4, 7] * 3
    assert evaluation.returns == [1, 6, 10, 28] * 3


@pytest.mark.parametrize("length", [70, None])
def test_an_episode_may_outlast_the_replay_buffer(length):
    run = Run(Counter(length), steps=200, replay_capacity=16, log_every_steps=50)
    assert run.metric("progress", "updates") == {50: 15, 100: 40, 150: 65, 200: 90}
    last = 60 if length else 200
    assert [one.reward for one in run.transitions()] == list(range(last - 14, last + 1))


def test_the_smallest_replay_buffer_allowed_always_has_something_to_learn_from():
    assert "above 8" in refusal(Counter, envs=4, replay_capacity=8)
    for mode in AutoresetMode:
        env = SyncVectorEnv([partial(Counter, 1)] * 4, autoreset_mode=mode)
        for event in (training := relive.Training(env, **small(replay_capacity=9, log_every_steps=1))):
            assert training._loop.learner.buffer.transitions or not event.step


def test_evaluation_caps_an_endless_episode_and_says_so():
    run = Run(partial(Constant, None))
    with pytest.warns(UserWarning, match="cut off at 30 steps"):
        evaluation = relive.evaluate(run.result.policy, Constant(None), episodes=2, max_steps=30)
    assert (evaluation.returns, evaluation.capped) == ([30, 30], 2)
    with pytest.warns(UserWarning, match="cut off at 10,000 steps"):
        assert relive.evaluate(relive.load(run.result.run), Constant(None), episodes=1).lengths == [10_000]


def test_a_time_limit_is_not_reported_as_the_cap():
    env = gym.wrappers.TimeLimit(Constant(None), 12)
    evaluation = relive.evaluate(Run(env).result.policy, env, episodes=2)
    assert (evaluation.lengths, evaluation.capped) == ([12, 12], 0)
