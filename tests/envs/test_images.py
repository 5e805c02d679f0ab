"""Which observations are images, and how they are stored and seen."""

import dataclasses
import shutil
import tomllib

import gymnasium as gym
import numpy as np
import pytest
import torch
from brief_checks import shorten_checks  # noqa: F401
from gymnasium import spaces
from helpers import command
from image_envs import Catch
from PIL import Image
from policy_tools import Exported, network_values
from run_tools import weights
from small_runs import Run, refusal
from torch import nn
from toy_envs import AnySpaces

import relive
from relive.core.observation_spec import MASK
from relive.envs.observations.images import AmbiguousImage, find_images
from relive.envs.spaces import Spaces
from relive.policy.file import PolicyFile

CATCH = "image_envs:Catch"
BRIEF = dict(steps=30, updates_per_step=0.5)


def pixels(*shape, dtype=np.uint8, high=255):
    return spaces.Box(0, high, shape, dtype)


def drawn_from(space):
    return AnySpaces(space, spaces.Discrete(2))


def stored(run, field="observation"):
    return run.buffer.read(run.buffer.oldest, run.buffer.end)[f"observation/{field}"]


def assert_same_runs(first, *others):
    for other in others:
        np.testing.assert_array_equal(stored(first), stored(other))
        np.testing.assert_equal(weights(first.result.run), weights(other.result.run))
        assert first.returns == other.returns and other.result.updates


@pytest.mark.parametrize("settings", [{}, {"grayscale": True, "resize": (25, 27), "random_shift_pixels": 2}])
def test_channels_first_and_last_give_the_very_same_run(settings):
    layouts = ("channels_last", "channels_first")
    assert_same_runs(*(Run(Catch, env_kwargs={"layout": layout}, **BRIEF, **settings) for layout in layouts))


def test_grey_with_and_without_a_channel_axis_gives_the_very_same_run():
    layouts = ("channels_last", "channels_first", "none")
    assert_same_runs(*(Run(Catch, env_kwargs={"layout": layout, "channels": 1}, **BRIEF) for layout in layouts))


@pytest.mark.parametrize(("high", "dtype"), [(1, np.float32), (255, np.float64)])
def test_a_picture_of_floats_can_be_stored_as_bytes_and_gives_the_same_run(high, dtype):
    def floats():
        space = pixels(36, 30, 3, dtype=dtype, high=high)
        return gym.wrappers.TransformObservation(Catch(), lambda image: (image / 255 * high).astype(dtype), space)

    run = Run(floats, round_images=True, **BRIEF)
    assert stored(run).dtype == np.uint8
    assert_same_runs(Run(Catch, **BRIEF), run)

    plain = dict(normalize_observations=False, **BRIEF)
    first = [Run(env, **plain).result.policy.values(env().reset(seed=0)[0]) for env in (Catch, floats)]
    np.testing.assert_allclose(*first, atol=1e-4)


def test_floats_far_outside_their_bounds_are_refused_and_not_cut_off():
    def scaled(factor):
        space = pixels(36, 30, 3, dtype=np.float32, high=1)
        return gym.wrappers.TransformObservation(Catch(), lambda image: np.float32(image * factor), space)

    assert "from 0 to 250, but its space says 0 to 1" in refusal(scaled(1), round_images=True)
    assert stored(Run(scaled(1.2 / 255), round_images=True, steps=5)).max() == 255


@pytest.mark.parametrize("space", [pixels(7, 7, 2, dtype=np.float32, high=1), spaces.Box(-1, 1, (30, 30, 1))])
def test_other_floats_keep_every_digit(space):
    env = drawn_from(space)
    np.testing.assert_array_equal(stored(Run(env, resize=None, **BRIEF)), env.observations)


@pytest.mark.parametrize(
    ("space", "layout"),
    [
        (pixels(210, 160, 3), "channels_last"),
        (pixels(3, 210, 160), "channels_first"),
        (pixels(4, 84, 84), "channels_first"),
        (pixels(84, 84), "no_channels"),
        (pixels(8, 8, 12), "channels_last"),
        (pixels(6, 7, 2), "channels_last"),
        (spaces.MultiBinary((12, 8, 8)), "channels_first"),
        (pixels(4, 30, 40, 3), "channels_last"),
        (pixels(4, 3, 30, 40), "channels_first"),
        (pixels(2, 10, 10, 4), "channels_last"),
        (pixels(128), None),
        (pixels(3, 3, 2), None),
        (spaces.Box(-1, 1, (30, 30)), None),
        (spaces.MultiDiscrete(np.full((6, 6), 3)), None),
        (spaces.Dict(place=pixels(2), action_mask=spaces.MultiBinary((8, 8))), None),
    ],
)
def test_a_shape_tells_whether_it_is_an_image_and_where_its_channels_are(space, layout):
    found = find_images(Spaces(space, spaces.Discrete(2)), None)
    assert [image.layout for image in found] == [layout] * bool(layout)


@pytest.mark.parametrize("shape", [(10, 10, 10), (6, 8, 7), (3, 64, 3), (2, 8, 8, 8)])
def test_these_shapes_could_be_either(shape):
    with pytest.raises(AmbiguousImage):
        find_images(Spaces(pixels(*shape), spaces.Discrete(2)), None)


def test_an_ambiguous_shape_is_asked_about():
    def cube():
        return drawn_from(pixels(6, 6, 6))

    plain = Run(cube, **BRIEF)
    assert "channels first or last?" in plain.notices and "read as plain numbers" in plain.notices
    answered = Run(cube, pixels=False, **BRIEF)
    assert not answered.notices
    assert_same_runs(plain, answered)
    for setting in ({"pixels": True}, {"resize": 5}, {"image_encoder": "grid"}, {"random_shift_pixels": 1}):
        assert 'image_layout="channels_first"' in refusal(cube, **setting)
    for layout, axes in (("channels_last", (0, 1, 2, 3)), ("channels_first", (0, 2, 3, 1))):
        run = Run(env := cube(), image_layout=layout, **BRIEF)
        np.testing.assert_array_equal(stored(run), np.transpose(env.observations, axes))


@pytest.mark.parametrize(
    ("space", "settings", "expected"),
    [
        (pixels(7, 7, 3), {}, (False, 0.95, 1, 30)),
        (spaces.Dict(grid=pixels(16, 16), facing=spaces.Discrete(4)), {}, (False, 0.95, 1, 30)),
        (pixels(7, 7, 3), {"gamma": 0.5, "epsilon": 0.1}, (False, 0.5, 1, None)),
        (pixels(7, 7, 3), {"pixels": False}, (False, 0.99, 100, 32)),
        (pixels(7, 7, 3), {"pixels": True}, (True, 0.99, 100, 32)),
        (pixels(7, 7, 3), {"image_encoder": "grid"}, (True, 0.99, 100, 32)),
        (pixels(16, 17), {}, (True, 0.99, 100, 32)),
        (pixels(7, 7, 3, dtype=bool, high=1), {}, (True, 0.99, 100, 32)),
        (pixels(147), {}, (False, 0.99, 100, 32)),
    ],
)
def test_a_small_grid_of_codes_has_defaults_of_its_own(space, settings, expected):
    """Its epsilon falls over half of the 60 steps, and otherwise over a fifth of them and the warm-up's 20."""
    run = Run(drawn_from(space), **settings).result.run
    saved = tomllib.loads((run / "config.toml").read_text())
    assert tuple(map(saved.get, ("pixels", "gamma", "hold_max_steps", "epsilon_decay_steps"))) == expected


@pytest.mark.parametrize("settings", [{}, {"pixels": True}])
def test_a_warm_start_reads_a_grid_of_codes_as_its_source_did(settings):
    first = Run(drawn_from(pixels(7, 7, 3)), **settings).result
    second = Run(drawn_from(pixels(7, 7, 3)), warm_start=first.run).result
    assert tomllib.loads((second.run / "config.toml").read_text())["pixels"] == bool(settings)


def by_area(images, height, width):
    """Each old pixel is cut into equal parts, so that a new one is a plain mean of whole parts."""
    fine = np.asarray(images, float).repeat(height, 1).repeat(width, 2)
    return fine.reshape(len(fine), height, -1, width, fine.shape[2] // width, fine.shape[3]).mean((2, 4))


@pytest.mark.parametrize(("resize", "size"), [(6, (6, 5)), ((7, 9), (7, 9)), ((15, 8), (15, 8)), (40, (12, 10))])
def test_resizing_averages_over_areas(resize, size):
    run = Run(env := drawn_from(pixels(12, 10, 3)), resize=resize, **BRIEF)
    assert np.abs(stored(run) - by_area(env.observations, *size)).max() < 0.502


def test_grey_and_halving_agree_with_pillow():
    grey = Run(env := drawn_from(pixels(32, 28, 3)), grayscale=True, resize=None, **BRIEF)
    images = [Image.fromarray(one).convert("L") for one in env.observations]
    gaps = np.abs(stored(grey)[..., 0] - np.array(images, float))
    assert gaps.max() <= 1 and gaps.mean() < 0.01
    small = Run(drawn_from(pixels(32, 28, 3)), grayscale=True, resize=16, **BRIEF)
    assert np.abs(stored(small)[..., 0] - np.array([one.reduce(2) for one in images], float)).max() <= 1


@pytest.mark.parametrize("layout", ["channels_last", "channels_first", "none"])
def test_frames_that_a_wrapper_stacked_give_the_same_run_as_history(layout):
    settings = dict(env_kwargs={"layout": layout}, grayscale=layout != "none", normalize_observations=False, **BRIEF)
    stacked = Run(Catch, wrappers=[{"name": "FrameStackObservation", "stack_size": 4}], **settings)
    remembered = Run(Catch, history=4, **settings)
    assert stored(stacked).shape[3] == 4 * stored(remembered).shape[3] == 4
    np.testing.assert_equal(weights(stacked.result.run), weights(remembered.result.run))


def test_each_frame_is_stored_once_as_bytes():
    run = Run(env := drawn_from(pixels(30, 26, 3)), history=4, resize=None, **BRIEF)
    np.testing.assert_array_equal(stored(run), env.observations)
    assert [column.nbytes for column in run.buffer.observation.values()] == [run.buffer.capacity * 30 * 26 * 3]


def test_images_in_a_dict_are_converted_alike_in_training_a_policy_and_an_export():
    space = spaces.Dict(
        front=pixels(3, 28, 32), speed=spaces.Box(-1, 1, (2,)), more=spaces.Dict(rear=pixels(2, 24, 24, 3))
    )
    run = Run(env := drawn_from(space), grayscale=True, resize=16, history=2, **BRIEF)
    luma = np.array([0.299, 0.587, 0.114])
    front = np.array([one["front"] for one in env.observations])
    rear = np.array([one["more"]["rear"] for one in env.observations])
    speed = np.array([one["speed"] for one in env.observations])
    assert np.abs(stored(run, "front") - by_area(front.transpose(0, 2, 3, 1) @ luma[:, None], 14, 16)).max() < 0.502
    assert np.abs(stored(run, "more.rear") - by_area((rear @ luma).transpose(0, 2, 3, 1), 16, 16)).max() < 0.502
    np.testing.assert_array_equal(stored(run, "speed"), speed)

    seen = {name: np.concatenate(stored(run, name)[:2], 2)[None] for name in ("front", "more.rear")}
    right = network_values(run, seen | {"speed": speed[None, :2]})
    policy = relive.load(run.result.run)
    policy.act(env.observations[0])
    np.testing.assert_allclose(policy.values(env.observations[1]), right[0], atol=1e-5)
    inputs = {"front": front[None, :2], "more.rear": rear[None, :2], "speed": speed[None, :2]}
    np.testing.assert_allclose(Exported(run.result.run)(**inputs)[1], right, atol=1e-5)


@pytest.mark.parametrize(
    "space",
    [
        pixels(30, 30, dtype=np.float16, high=1),
        spaces.Box(0, 1, (2, 6, 6), bool),
        spaces.MultiBinary((6, 6)),
        spaces.Box(-5, 5, (6, 6, 2), np.int64),
        spaces.Box(-5, 5, (2, 6, 6), np.float64),
        pixels(2, 6, 6, dtype=np.uint16),
    ],
    ids=lambda space: str(space.dtype),
)
def test_an_image_of_any_type_trains_and_exports(space):
    run = Run(env := drawn_from(space), pixels=True, history=2, **BRIEF)
    assert not run.notices and stored(run).ndim == 4
    values = Exported(run.result.run)(observation=np.array([[env.observations[0]] * 2]))[1]
    np.testing.assert_allclose(values[0], run.result.policy.values(env.observations[0]), atol=1e-5)


@pytest.mark.parametrize("encoder", ["nature", "der", "small", "grid", "impala", "pooled"])
def test_every_encoder_trains_all_its_weights_and_acts_as_it_was_trained(encoder):
    settings = dict(env_kwargs={"cell": 8}, image_encoder=encoder, resize=None, history=1, seed=1)
    before, run = Run(Catch, steps=10, **settings), Run(Catch, **BRIEF, **settings)
    first, last = weights(before.result.run), weights(run.result.run)
    convolutions = [name for name in last if last[name].ndim == 4]
    assert convolutions and not any(np.array_equal(first[name], last[name]) for name in convolutions)
    image = Catch(cell=8).reset(seed=0)[0]
    right = network_values(run, {"observation": image[None]})[0]
    np.testing.assert_allclose(relive.load(run.result.run).values(image), right, atol=1e-4)


def test_catch_is_learned_from_its_pixels():
    settings = dict(steps=2500, warmup_steps=200, updates_per_step=0.25, batch_size=32, hidden=(32,), history=1)
    settings |= dict(learning_rate=2e-3, target_sync_updates=25, resize=6, image_encoder="grid")
    policy = Run(Catch, **settings).result.policy
    assert relive.evaluate(policy, Catch, episodes=30).mean_return > 0.5  # random play scores -0.6


@pytest.mark.parametrize(
    ("settings", "axes"),
    [({}, (0, 1, 2)), ({"pixels": True, "history": 1, "resize": None}, (2, 0, 1))],
    ids=["as given", "channels first"],
)
def test_a_users_encoder_gets_images_as_given_unless_pixels_is_set(settings, axes):
    told, given = [], []

    class Encoder(nn.Module):
        def __init__(self, observation_space):
            super().__init__()
            told.append(observation_space.shape)

        def forward(self, images):
            given.append(images)
            return images.flatten(1)

    run = Run(Catch, encoder=Encoder, normalize_observations=False, **BRIEF, **settings)
    image = Catch().reset(seed=0)[0]
    network_values(run, {"observation": image[None]})
    assert told == [image.transpose(axes).shape]
    assert given[-1].dtype == torch.float32
    np.testing.assert_allclose(given[-1][0], image.transpose(axes) / (255 if settings else 1), rtol=1e-6)


class Branching(nn.Module):
    """It cannot be saved as a graph."""

    def forward(self, images):
        return images.flatten(1) * (1 if images.sum() > 0 else 0.5)


def test_a_policy_without_a_graph_keeps_its_images_history_and_masks():
    image, legal = Catch().reset(seed=0)[0], [True, False, True]
    settings = dict(env_kwargs={"masked": True}, pixels=True, resize=6, history=2, probe_states=[image], **BRIEF)
    run = Run(Catch, encoder=Branching, **settings)
    assert "no acting graph" in run.notices
    small = stored(run)[0], np.uint8(by_area(image[None], 6, 5)[0].round())
    seen = {"observation": np.concatenate(small, 2)[None], MASK: np.array([legal])}
    policy = relive.load(run.result.run, encoder=Branching)
    policy.act(small[0].repeat(6, 0).repeat(6, 1), mask=legal)
    right = np.where(legal, network_values(run, seen)[0], -np.inf)
    np.testing.assert_allclose(policy.values(image, mask=legal), right, atol=1e-5)


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        ("CartPole-v1", {"grayscale": True}, "grayscale cannot apply: there is no image"),
        ("CartPole-v1", {"pixels": True}, "pixels cannot apply: there is no image"),
        ("CartPole-v1", {"image_encoder": "nature"}, "image_encoder cannot apply: there is no image"),
        (Catch, {"pixels": False, "resize": 20}, "resize"),
        (Catch, {"resize": 0}, "resize must be"),
        (Catch, {"resize": (20, 0)}, "resize must be"),
        (Catch, {"resize": (20, 20, 3)}, "resize must be"),
        (Catch, {"image_layout": "NCHW"}, "channels_first"),
        (Catch, {"image_layout": "channels_first", "grayscale": True}, "has 36 channels"),
        (Catch, {"image_encoder": "nature"}, "at least 36×36"),
        (Catch, {"image_encoder": "resnet"}, "impala"),
        (Catch, {"image_encoder": "grid", "encoder": nn.Flatten()}, "image_encoder"),
        (Catch, {"env_kwargs": {"channels": 2}, "grayscale": True}, "has 2 channels"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(env, settings, words):
    assert words in refusal(env, **settings)


@pytest.mark.parametrize(
    "change", [{"size": (0, 5)}, {"size": (5,)}, {"layout": "up"}, {"name": "other"}, {"to_bytes": "all"}]
)
def test_a_policy_file_with_an_impossible_image_is_damaged(change, tmp_path):
    file = PolicyFile.read(Run(Catch, steps=5).result.run / "policy.safetensors")
    obs_spec = dataclasses.replace(file.obs_spec, images=(dataclasses.replace(file.obs_spec.images[0], **change),))
    dataclasses.replace(file, obs_spec=obs_spec).save(tmp_path / "odd.safetensors")
    with pytest.raises(relive.ReliveError, match="not a valid policy"):
        relive.load("odd.safetensors")


@pytest.mark.usefixtures("brief_check")
def test_check_says_how_images_would_be_read():
    flags = ["--set=env_kwargs.layout=channels_first", "--set=grayscale=true", "--set=resize=18", "--set=history=2"]
    said = command("check", CATCH, *flags)
    assert said.status == 0  # the ball shows that the end is near
    words = "observation [3, 36, 30], with channels first, is stored as uint8 [18, 15, 1], and seen 2 at a time"
    assert words in said.out and "Unless the observation shows it coming" in said.out
    cube = command("check", CATCH, "--set=env_kwargs.cell=1", "--json")
    assert cube.json["images"] == [] and "channels first or last?" in cube.json["notes"][0]
    codes = command("check", CATCH, "--set=env_kwargs.cell=1", "--set=env_kwargs.layout=none", "--json")
    assert codes.json["images"] == [] and "read as plain numbers. For convolutions" in codes.json["notes"][0]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        dict(env_kwargs={"cell": 1}, image_layout="channels_last", pixels=True),
        dict(head="scalar", image_encoder="small"),
    ],
    ids=str,
)
def test_a_warm_start_takes_the_network_that_its_policy_has(settings):
    given = {name: settings[name] for name in settings.keys() - {"head", "image_encoder"}}
    given |= dict(steps=2, validation=False, executor="eager")
    first = relive.train(Catch, out="first", warmup_steps=9, **given | settings)
    image = Catch(**given.get("env_kwargs", {})).reset(seed=0)[0]
    for source in ("first", shutil.copy("first/policy.safetensors", "alone")):
        second = relive.train(Catch, out=f"from_{source}", warm_start=source, warmup_steps=9, **given)
        np.testing.assert_allclose(second.policy.values(image), first.policy.values(image), atol=1e-5)


def test_an_automatic_encoder_is_the_default_one():
    settings = dict(steps=2, validation=False, executor="eager", image_encoder="auto")
    assert any("positions" in name for name in weights(relive.train(Catch, out="run", **settings).run))
