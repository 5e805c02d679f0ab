"""Storing an image loses nothing, only pictures are read as pictures, and no default shifts one."""

import re
import tomllib

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from policy_tools import Exported
from run_tools import differences, resume, train
from small_runs import Run, refusal

import relive
from relive.envs.observations.image_detection import looks_like_image

BRIEF = dict(steps=30, updates_per_step=0.5)


class Shown(gym.Env):
    """Shows what `draw` makes of its generator, and keeps it."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, draw):
        self.observation_space, self.draw, self.shown = space, draw, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        self.shown.append(self.draw(self.np_random))
        return self.shown[-1]

    def step(self, action):
        self.steps += 1
        return self.observe(), float(action), False, self.steps == 7, {}


def patch(rng, side=32, noise=0.0):
    picture = 0.1 + noise * rng.random((side, side, 3))
    top, left = rng.integers(side - 8, size=2)
    picture[top : top + 8, left : left + 8] += 0.35
    return np.float32(picture)


def prices(rng, shape=(30, 26, 4)):
    """[days, goods, measurements]: smooth in time, and in no order across the goods."""
    return np.float32(rng.normal(size=shape).cumsum(0) + rng.normal(0, 50, shape[1:])) * np.float32([1, 1, 10, 1e4])


def box(low, high, *shape, dtype=np.float32):
    return spaces.Box(low, high, shape, dtype)


def unit_pixels():
    return Shown(box(0, 255, 32, 32, 3), patch)


def stored(run, field="observation"):
    return run.buffer.read(run.buffer.oldest, run.buffer.end)[f"observation/{field}"]


def settings_of(run):
    return tomllib.loads((run.result.run / "config.toml").read_text())


@pytest.mark.parametrize(("high", "factor"), [(255, 1), (1, 1), (1, 1e-3), (1, 255), (255, 255)])
def test_a_picture_of_floats_is_stored_exactly_whatever_its_bounds_say(high, factor):
    run = Run(env := Shown(box(0, high, 32, 32, 3), lambda rng: patch(rng) * factor), **BRIEF)
    np.testing.assert_array_equal(stored(run), env.shown)
    assert settings_of(run)["pixels"] and not run.notices


@pytest.mark.parametrize(
    "space",
    [
        box(0, 1, 96, 96, dtype=bool),
        spaces.MultiBinary((96, 96)),
        box(0, 1, 96, 96, dtype=np.uint8),
        box(0, 255, 96, 96, dtype=np.uint8),
        box(0, 3, 96, 96, 1, dtype=np.int64),
    ],
    ids=str,
)
def test_one_marked_pixel_outlasts_the_default_shrinking(space):
    def dot(rng):
        picture = np.zeros(space.shape, space.dtype)
        picture[tuple(rng.integers(96, size=2))] = 1
        return picture

    run = Run(env := Shown(space, dot), **BRIEF)
    means = np.reshape(env.shown, (-1, 48, 2, 48, 2, 1)).mean((2, 4))
    np.testing.assert_allclose(stored(run), means)
    values = Exported(run.result.run)(observation=np.array([[env.shown[0]] * 4]))[1]
    np.testing.assert_allclose(values[0], run.result.policy.values(env.shown[0]), atol=1e-5)


def test_a_cameras_bytes_stay_bytes():
    run = Run(Shown(box(0, 255, 96, 96, 3, dtype=np.uint8), lambda rng: np.uint8(255 * patch(rng, 96))), steps=5)
    assert stored(run).dtype == np.uint8 and stored(run).shape[1:] == (48, 48, 3)


@pytest.mark.parametrize(
    ("space", "draw"),
    [
        (box(-np.inf, np.inf, 100, 80, 4), lambda rng: prices(rng, (100, 80, 4))),
        (box(-np.inf, np.inf, 30, 6, 4), lambda rng: prices(rng, (30, 6, 4))),
        (box(-1e9, 1e9, 4, 30, 26), lambda rng: prices(rng).transpose(2, 0, 1).copy()),
        (box(0, 1, 30, 26, 4), lambda rng: np.float32(0.5 + 0.5 * np.tanh(prices(rng) / [90, 90, 900, 9e5]))),
        (box(0, 1, 30, 30), lambda rng: rng.random((30, 30), np.float32)),
        (box(0, 1000, 8, 8, 3, dtype=np.int64), lambda rng: rng.integers(1000, size=(8, 8, 3))),
        (box(0, np.inf, 8, 8, 3), lambda rng: np.zeros((8, 8, 3), np.float32)),
    ],
)
def test_a_table_of_measurements_is_read_as_its_flattened_numbers_are(space, draw):
    run = Run(env := Shown(space, draw), **BRIEF)
    flat = Run(gym.wrappers.FlattenObservation(Shown(space, draw)), **BRIEF)
    np.testing.assert_array_equal(stored(run), env.shown)
    values = run.result.policy.values(env.shown[0])
    np.testing.assert_allclose(values, flat.result.policy.values(env.shown[0].ravel()), atol=1e-5)


def planes(rng):
    return np.float32(rng.random((6, 7, 2)) < 0.4)


@pytest.mark.parametrize(
    ("space", "draw"),
    [
        (box(0, 1, 32, 32, 3), lambda rng: patch(rng, noise=0.3)),
        (box(-1, 1, 16, 16, 3), lambda rng: 2 * patch(rng, 16, 0.1) - 1),
        (box(-np.inf, np.inf, 3, 32, 32), lambda rng: (patch(rng, noise=0.1).transpose(2, 0, 1) - 0.4) / 0.2),
        (box(0, 1, 32, 32, 3), lambda rng: np.zeros((32, 32, 3), np.float32)),
        (box(0, 1, 32, 32, 3), lambda rng: np.float32(rng.integers(256, size=(32, 32, 3)) / 255)),
        (box(0, 1, 6, 7, 2), planes),
    ],
    ids=["noisy", "small", "standardised", "blank", "once bytes", "a board"],
)
def test_pictures_and_boards_of_floats_are_still_convolved(space, draw):
    assert settings_of(Run(Shown(space, draw), steps=5))["pixels"]


def test_tables_and_noisy_pictures_are_seldom_mistaken_for_each_other():
    rng, space = np.random.default_rng(0), box(-np.inf, np.inf, 1)

    def share_drawn(draw):
        return np.mean([looks_like_image(draw().transpose(2, 0, 1), space, is_large=True) for _ in range(100)])

    assert share_drawn(lambda: prices(rng)) <= 0.02
    assert share_drawn(lambda: patch(rng, noise=0.3)) == 1


def camera_and_table():
    space = spaces.Dict(camera=box(0, 1, 32, 32, 3), table=box(-np.inf, np.inf, 70, 26, 4))
    return Shown(space, lambda rng: {"camera": patch(rng), "table": prices(rng, (70, 26, 4))})


def test_a_table_beside_a_camera_stays_a_table_in_a_resume_and_a_warm_start():
    run = Run(env := camera_and_table(), **BRIEF)
    np.testing.assert_array_equal(stored(run, "table"), [one["table"] for one in env.shown])
    assert settings_of(run)["image_keys"] == ["camera"] and "table has a picture's shape" in run.notices
    assert relive.train(camera_and_table, out=run.result.run, resume=True, steps=40, progress=False).steps == 40
    assert settings_of(Run(camera_and_table, warm_start=run.result.run, steps=5))["image_keys"] == ["camera"]
    assert "image_keys names cam," in refusal(camera_and_table, image_keys=["cam"])


def test_offline_pictures_are_known_by_their_values():
    pictures = np.array([patch(np.random.default_rng(seed)) for seed in range(21)])
    steps = dict(action=np.arange(20) % 2, reward=np.ones(20), terminated=np.ones(20, bool))
    np.savez("log.npz", observation=pictures[:-1], next_observation=pictures[1:], **steps)
    result = relive.train(data="log.npz", steps=2, batch_size=4, executor="eager", report=False, progress=False)
    assert tomllib.loads((result.run / "config.toml").read_text())["pixels"]


def test_a_run_that_stored_floats_as_bytes_resumes_so(tmp_path):
    """Its config is from before there was a choice."""
    settings = dict(env=f"{__file__}:unit_pixels", warmup_steps=20, batch_size=4, executor="eager", round_images=True)
    settings |= dict(epsilon_decay_steps=30, learning_rate_schedule="constant", updates_per_step=0.5, validation=False)
    for name in ("old", "new"):
        train(name, steps=30, **settings)
    config = tmp_path / "old/config.toml"
    config.write_text(re.sub(r"round_images.*\n", "", re.sub(r"^format = \d", "format = 3", config.read_text())))
    for name in ("old", "new"):
        resume(name, steps=40)
    assert differences("old", "new", ["last.safetensors"]) == []
    assert stored(Run(unit_pixels, warm_start="old", hidden=(16,), steps=5)).dtype == np.uint8


class Door(gym.Env):
    """The door is not drawn: it pays to push only in the top half of a 7×7 room."""

    observation_space, action_space = box(0, 1, 7, 7, 4, dtype=bool), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, room = self.np_random.integers(2, 4), np.zeros((7, 7, 4), bool)
        room[self.row, 3, 0] = True
        return room, {}

    def step(self, action):
        return np.zeros((7, 7, 4), bool), float(action == (self.row == 2)), True, False, {}


def test_a_place_that_is_not_drawn_is_learned():
    run = Run(Door, steps=400, warmup_steps=50, batch_size=16, learning_rate=0.003, head="scalar")
    assert settings_of(run)["random_shift_pixels"] == 0
    for row, paid in ((2, [0, 1]), (3, [1, 0])):
        room = np.zeros((7, 7, 4), bool)
        room[row, 3, 0] = True
        assert run.result.policy.values(room) == pytest.approx(paid, abs=0.15)
