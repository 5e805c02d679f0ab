"""The running statistics of observations and rewards, against NumPy."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from toy_envs import box

import relive
from relive.agents.factory import build_agent
from relive.core.observation_spec import Image, ObservationSpec
from relive.core.types import FIRST, Steps
from relive.envs.spaces import Spaces, fields_of
from relive.nets.inputs import Inputs
from relive.nets.scaling.normalization import RewardNormalizer


def prepared(space, seen, asked=None, groups=1, standardize=True):
    inputs = Inputs(ObservationSpec(fields_of(space)), standardize)
    for group in np.array_split(seen, groups):
        inputs.observe({"observation": group})
    inputs.publish()
    return inputs({"observation": torch.from_numpy(seen if asked is None else asked)})["observation"].numpy()


@pytest.mark.parametrize(
    ("dtype", "scale", "shift"),
    [("float32", 1, 0), ("float32", 1e-20, 0), ("float32", 1e20, 0), ("float64", 1e-3, 1e7), ("int64", 50, 2**40)],
)
def test_observations_become_standard_scores_in_any_units(dtype, scale, shift):
    seen = (np.random.default_rng(0).normal(size=(300, 2, 2)) * [1, 3] * scale + shift).astype(dtype)
    wide = seen.astype(np.float64) - shift
    space = spaces.Box(-np.inf, np.inf, (2, 2), dtype)
    np.testing.assert_allclose(prepared(space, seen), (wide - wide.mean(0)) / wide.std(0), atol=1e-4)
    assert np.array_equal(prepared(space, seen, groups=7), prepared(space, seen))


def test_outliers_are_limited_and_an_element_that_never_varied_is_ignored():
    seen, asked = np.array([[-1, 7], [1, 7]], np.float32), np.array([[1e9, 7], [-1e9, 8]], np.float32)
    assert prepared(box(2), seen, asked).tolist() == [[10, 0], [-10, 0]]


def test_categories_become_one_hot_and_bits_stay_as_they_are():
    space = spaces.MultiDiscrete([2, 3], start=[5, -1])
    assert prepared(space, np.array([[5, 1], [6, -1]])).tolist() == [[1, 0, 0, 0, 1], [0, 1, 1, 0, 0]]
    assert prepared(spaces.MultiBinary(2), np.array([[0, 1], [1, 1]], np.int8)).tolist() == [[0, 1], [1, 1]]
    assert prepared(box(1), np.array([[30], [50]], np.float32), standardize=False).tolist() == [[30], [50]]


def feed(scale, rewards, flags=0):
    scale.observe(np.array(rewards, np.float32), np.broadcast_to(flags, len(rewards)).astype(np.uint8))
    return scale.publish()


@pytest.mark.parametrize("clip", [None, 0.5])
@pytest.mark.parametrize("size", [1e-25, 1, 1e25])
def test_the_reward_unit_is_the_rms_of_real_steps(size, clip):
    rewards, flags = np.random.default_rng(0).normal(size=200), np.arange(200) % 4 == 0
    scale = RewardNormalizer(clip and clip * size)
    feed(scale, rewards * size, FIRST * flags)
    counted = rewards[~flags].clip(-(clip or 99), clip or 99)
    assert scale.unit.item() / size == pytest.approx(np.sqrt(np.mean(counted**2)))


def test_the_unit_waits_for_a_reward_and_then_only_grows_in_jumps():
    scale = RewardNormalizer(None)
    assert (feed(scale, [0] * 3), scale.unit.item()) == (1, 1)
    assert (feed(scale, [0.5]), scale.unit.item()) == (1, 0.25)
    assert (feed(scale, [0.5] * 5), scale.unit.item()) == (1, 0.25)
    assert (feed(scale, [0] * 90), scale.unit.item()) == (1, 0.25)
    rms = np.sqrt((6 * 0.25 + 100**2) / 100)
    assert (feed(scale, [100]), scale.unit.item()) == pytest.approx((0.25 / rms, rms))


def test_a_very_rare_reward_is_at_most_twenty_units():
    scale = RewardNormalizer(None)
    feed(scale, [0] * 10_000 + [-60])
    assert scale.unit.item() == 3


@pytest.mark.parametrize("dueling", [False, True])
def test_values_keep_their_meaning_when_the_unit_grows(dueling):
    env = Spaces(spaces.Discrete(4), spaces.Discrete(3))
    agent, seen = build_agent(relive.DQN(hidden=(8,), dueling=dueling), env), {"observation": torch.arange(4)}

    def values_after(reward):
        steps = Steps.empty(10, env.fields, env.actions.stored_field)
        steps.reward[:] = reward
        agent.observe(steps)
        agent.prepare()
        with torch.no_grad():
            return agent.act(seen)["values"], agent.target(agent.inputs(seen)) * agent.scale.unit

    before, after = values_after(3), values_after(3000)
    assert agent.scale.unit > 2000
    torch.testing.assert_close(after, before)


@pytest.mark.parametrize("is_shifted", [False, True])
def test_an_image_loses_its_mean_and_each_channel_gets_the_same_range(is_shifted):
    frames = np.random.default_rng(0).integers([0, 100, 7], [256, 120, 8], (40, 6, 5, 3)).astype(np.uint8)
    fields, image = fields_of(spaces.Box(0, 255, (6, 5, 3), np.uint8)), Image("observation", "channels_last", (6, 5))
    inputs = Inputs(ObservationSpec(fields, images=(image,), history=2), True, is_shifted)
    for group in np.array_split(frames, 3):
        inputs.observe({"observation": group})
    inputs.publish()
    stacks = torch.from_numpy(np.concatenate([frames[:-1], frames[1:]], 3))
    each = (frames - frames.mean((0, 1, 2) if is_shifted else 0)) * [4 / 255, 4 / 19, 0]  # the last never varies
    expected = np.concatenate([each[:-1], each[1:]], 3)
    np.testing.assert_allclose(inputs({"observation": stacks})["observation"], expected, atol=1e-4)
