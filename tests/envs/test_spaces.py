"""Every kind of space, and values that do not fit theirs."""

import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from small_runs import Run, refusal
from toy_envs import AnySpaces, Counter, Tabular, box

import relive
from relive.envs.spaces import fields_of, space_of

OBSERVATIONS = {
    "discrete": spaces.Discrete(3, start=-1),
    "multi_discrete": spaces.MultiDiscrete([[2, 3], [4, 2]], np.int32, start=[[0, -1], [5, 0]]),
    "multi_binary": spaces.MultiBinary((2, 2)),
    "scalar": box(),
    "matrix": box(2, 3),
    "float64": box(2, dtype=np.float64),
    "bool": spaces.Box(0, 1, (3,), bool),
    "odd_types": spaces.Tuple([spaces.Box(0, 99, (2,), dtype) for dtype in ["float16", "uint8", "uint16", "int64"]]),
    "nested": spaces.Dict(a=spaces.Dict(b=box(2), c=spaces.Tuple([spaces.Discrete(2), box()])), d=box(1)),
    "odd_keys": spaces.Dict({key: box(1) for key in ["arm/angle", "arm", "a.b", "größe (m)", "action", "values"]}),
}
ACTIONS = {
    "discrete": (spaces.Discrete(3, start=-1), 3),
    "int32": (spaces.Discrete(2, dtype=np.int32), 2),
    "single": (spaces.Discrete(1), 1),
    "multi_discrete": (spaces.MultiDiscrete([2, 3], np.int16, start=[5, -1]), 6),
    "matrix": (spaces.MultiDiscrete([[2, 1], [1, 2]]), 4),
    "multi_binary": (spaces.MultiBinary(3), 8),
}


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_observations_are_stored_exactly_and_reach_the_saved_policy(name):
    env = AnySpaces(OBSERVATIONS[name], spaces.Discrete(2))
    run = Run(env, executor="auto")
    assert run.result.updates == 20
    rows = run.buffer.read(0, run.buffer.end)
    for field in fields_of(env.observation_space):
        given = env.observations
        for key in field.path:
            given = [one[key] for one in given]
        np.testing.assert_array_equal(rows[f"observation/{field.name}"], np.array(given), strict=True)

    saved = relive.load(run.result.run)
    values = np.array([saved.values(one) for one in env.observations])
    np.testing.assert_allclose(values, [run.training.policy.values(one) for one in env.observations], atol=1e-5)
    assert len(np.unique(values, axis=0)) > 2


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_a_space_is_rebuilt_from_its_fields(name):
    space = OBSERVATIONS[name]
    rebuilt = space_of(fields_of(space))
    assert type(rebuilt) is type(space)
    assert all(space.sample() in rebuilt for _ in range(10))


@pytest.mark.parametrize("name", ACTIONS)
def test_actions_cover_their_space_in_its_own_type_and_shape(name):
    space, count = ACTIONS[name]
    env = AnySpaces(box(2), space)
    policy = Run(env, steps=150, warmup_steps=130, hold_max_steps=1).result.policy
    for action in [*env.actions, policy.act(np.zeros(2))]:
        assert action in space
        assert (action.dtype, action.shape) == (space.dtype, space.shape)
    assert len({action.tobytes() for action in env.actions}) == len(policy.values(np.zeros(2))) == count


def test_discrete_spaces_that_start_at_minus_one_are_learned():
    class Echo(AnySpaces):
        def step(self, action):
            is_right = action == self.observations[-1]
            return self.observe(), float(is_right), True, False, {}

    env = Echo(spaces.Discrete(3, start=-1), spaces.Discrete(3, start=-1))
    policy = Run(
        env, steps=700, hidden=(32,), batch_size=16, learning_rate=0.01, epsilon=1, executor="auto"
    ).result.policy
    assert [policy.act(seen) for seen in (-1, 0, 1)] == [-1, 0, 1]
    np.testing.assert_allclose([policy.values(seen) for seen in (-1, 0, 1)], np.eye(3), atol=0.1)


def test_an_environment_may_reuse_its_observation_and_spoil_its_action():
    class Messy(Counter):
        array = np.zeros(3, np.float32)

        def observe(self):
            self.array[:] = super().observe()
            return self.array

        def step(self, action):
            outcome = super().step(action.tolist())
            action[:] = 9
            return outcome

    env = Messy(None)
    env.action_space = spaces.MultiDiscrete([2, 3])
    stored = Run(env).transitions()
    assert [(one.observation[2], one.next_observation[2]) for one in stored] == [(i, i + 1) for i in range(60)]
    assert [list(divmod(one.action, 3)) for one in stored] == env.actions


@pytest.mark.parametrize("reward", [2, np.int8(2), np.float64(2), np.array(2.0), np.array([[2]]), [2.0]], ids=repr)
def test_a_reward_becomes_a_float(reward):
    env = Counter(100)
    env.reward = lambda: reward
    run = Run(env, steps=100, warmup_steps=98)
    assert run.returns == [200]  # which an int8 could not hold
    assert type(run.returns[0]) is float
    assert {one.reward for one in run.transitions()} == {2}


def test_an_observation_of_another_type_is_converted():
    env = Counter(None)
    env.observe = lambda: [0, 0.5, env.count]
    assert [one.observation for one in Run(env).transitions()] == [[0, 0.5, step] for step in range(60)]


class Spoiled(gym.Wrapper):
    """From its 37th step on, gives another observation or reward."""

    def __init__(self, env, index, value):
        super().__init__(env)
        self.index, self.value, self.steps = index, value, 0

    def step(self, action):
        outcome, self.steps = list(self.env.step(action)), self.steps + 1
        if self.steps >= 37:
            outcome[self.index] = self.value
        return tuple(outcome)


@pytest.mark.parametrize(
    ("space", "index", "value", "words"),
    [
        (box(2), 0, np.array([0, np.nan], np.float32), "observation holds NaN or infinity"),
        (box(2), 0, np.array([np.inf, -np.inf], np.float32), "observation holds NaN or infinity"),
        (box(2), 0, np.array([0, 1e300]), "observation holds NaN or infinity"),
        (box(100), 0, np.full(100, np.inf, np.float32), "observation holds NaN or infinity"),
        (spaces.Dict(a=box(), b=box()), 0, {"a": 0, "b": np.nan}, "field 'b' holds NaN"),
        (spaces.Dict(a=box(), b=box()), 0, {"a": 0}, "no part 'b'"),
        (box(2), 0, np.zeros(3), "shape (3,), but its space says (2,)"),
        (box(2), 0, None, "is a NoneType"),
        (spaces.Discrete(3), 0, 3, "3, outside its space"),
        (box(2), 0, (np.zeros(2), {}), "(observation, info) that reset returns"),
        (spaces.Box(0, 1, (2, 3)), 0, np.zeros((3, 2)), "Transpose it"),
        (spaces.Box(0, 255, (2,), np.uint8), 0, [0, 0.25], "such as 0.25"),
        (spaces.Discrete(3), 0, 0.5, "cannot hold"),
        (spaces.Box(0, 255, (1,), np.uint8), 0, [300], "cannot hold"),
        (box(2), 1, np.nan, "reward is nan"),
        (box(2), 1, -np.inf, "reward is -inf"),
        (box(2), 1, 1e300, "reward is 1e+300"),
        (box(2), 1, np.zeros(2), "reward must be one number"),
        (box(2), 1, None, "reward must be one number"),
        (box(2), 2, np.array([False, False]), "terminated and truncated must each be"),
        (box(2), 3, {"lives": 3}, "terminated and truncated must each be"),
    ],
)
def test_a_bad_value_is_an_error_that_names_its_field_and_step(space, index, value, words):
    message = refusal(Spoiled(AnySpaces(space, spaces.Discrete(2)), index, value))
    assert "step 37:" in message
    assert words in message


def test_a_nan_reward_leaves_the_run_saved_at_the_step_before():
    refusal(Spoiled(Counter(), 1, np.nan), checkpoint_every_steps=10, out="run")
    policy = relive.load("run")
    assert policy.step == 36
    assert np.isfinite(policy.values(np.zeros(3))).all()


def test_a_loss_that_is_not_finite_names_the_step_and_spoils_no_checkpoint():
    def explode(network, batch, values):
        return (values.sum() * 0 - 1).log()

    message = refusal(Counter, extra_loss=explode, checkpoint_every_steps=10, out="run")
    assert re.search("loss .* NaN or infinite at step 22", message)
    assert np.isfinite(relive.load("run").values(np.zeros(3))).all()


@pytest.mark.parametrize(
    ("observations", "actions", "words"),
    [
        (spaces.Text(5), spaces.Discrete(2), "TransformObservation"),
        (spaces.Dict(a=box(), mission=spaces.Text(5)), spaces.Discrete(2), "mission is a Text"),
        (spaces.Dict(), spaces.Discrete(2), "is empty"),
        (spaces.Discrete(10**9), spaces.Discrete(2), "1,000,000,000 categories"),
        (spaces.Dict({"a.b": box(), "a": spaces.Dict(b=box())}), spaces.Discrete(2), "same dotted name"),
        (spaces.Sequence(spaces.Sequence(box())), spaces.Discrete(2), "a Sequence within a Sequence"),
        (box(), spaces.MultiBinary(50_001), "100,002 choices in all, and the limit is 100,000"),
        (box(), spaces.Sequence(spaces.Discrete(2)), "An action cannot be a Sequence"),
    ],
)
def test_a_space_that_cannot_be_used_is_refused(observations, actions, words):
    assert words in refusal(AnySpaces(observations, actions))


def test_a_replay_buffer_too_large_is_refused_with_a_capacity_that_fits(tmp_path):
    env = Tabular([[[(1, None, 0)]]])
    message = refusal(env, replay_capacity=10**13)
    assert "370.0 TB" in message  # two int64s, a reward, flags and two links in each row
    assert not (tmp_path / "runs").exists()
    fitting = int(re.search(r"replay_capacity=(\d+)", message)[1])
    assert Run(env, replay_capacity=fitting).result.steps == 60
