import importlib.util
import itertools
import random
import sys
import types
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
import torch
from helpers import QUICK, command, quick_train
from PIL import Image, ImageSequence

import relive
from relive.envs.rendering.window import Window
from relive.evaluation import monitor
from relive.evaluation import play as showing


class Blind(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (2,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        return np.float32([self.steps, self.np_random.random()])

    def step(self, action):
        self.steps += 1
        return self.observe(), action + self.np_random.random(), False, self.steps == 4, {}


class Lamp(Blind):
    """Its picture has odd sides, and is 50 redder at each step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None, form="rgb"):
        self.render_mode, self.form = render_mode, form

    def render(self):
        if self.render_mode != "rgb_array":
            return None
        pixels = np.full((33, 47, 3), (50 * self.steps, 100, 200), np.uint8)
        return {
            "rgb": pixels,
            "rgba": np.dstack([pixels, pixels[:, :, 0]]),
            "fractions": pixels / 255,
            "grey": pixels[:, :, 0],
            "shrinking": pixels[self.steps :],
            "channels first": pixels.transpose(2, 0, 1),
            "text": "lamp",
            "failing": None if self.steps == 3 else pixels,
        }[self.form]


class Noisy(Lamp):
    """It draws from every global generator, so any other copy that plays could disturb it."""

    def observe(self):
        return np.float32([random.random() + np.random.random(), torch.rand(1).item()])


class TextOnly(Blind):
    metadata = {"render_modes": ["ansi"]}  # noqa: RUF012


def lamp_without_arguments():
    return gym.wrappers.OrderEnforcing(Lamp())


def two_lamps():
    return gym.vector.SyncVectorEnv([Lamp, Lamp])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return quick_train(f"{__file__}:Lamp", tmp_path_factory.mktemp("runs") / "lamp", report=False).run


def read_mp4(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    facts = next(reader)
    return facts, [np.frombuffer(frame, np.uint8).reshape(*facts["size"][::-1], 3) for frame in reader]


def colours(frames):
    return np.array([frame[16, 23] for frame in frames], float)


def lamp_colours(episodes):
    return np.array([(50 * step, 100, 200) for step in range(5)] * episodes)


def test_an_mp4_shows_each_step_of_the_episodes_that_eval_scores(run):
    said = command("play", run, "--video", "a földer/-b:c.mp4", "--episodes", 2, "--seed", 3, "--json")
    assert said.json["returns"] == relive.evaluate(run, episodes=2, seed=3).returns
    facts, frames = read_mp4(Path("a földer/-b:c.mp4").absolute())
    assert (facts["size"], facts["fps"]) == ((48, 34), 10)
    assert facts["pix_fmt"].startswith("yuv420p")
    assert colours(frames) == pytest.approx(lamp_colours(2), abs=6)


@pytest.mark.parametrize("form", ["rgb", "rgba", "fractions", "grey", "shrinking"])
def test_a_gif_shows_any_form_of_picture_at_the_chosen_rate(run, form):
    assert command("play", run, "--video", "p.gif", "--fps", 5, "--set", f"env_kwargs.form={form}").status == 0
    with Image.open("p.gif") as gif:
        assert (gif.size, gif.info["duration"]) == ((47, 33), 200)
        frames = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]
    assert colours(frames) == pytest.approx(lamp_colours(1)[:, [0, 0, 0] if form == "grey" else [0, 1, 2]], abs=1)


@pytest.mark.parametrize("maker", ["lamp_without_arguments", "two_lamps"])
def test_a_function_that_takes_no_render_mode_is_shown_too(run, maker):
    assert command("play", run, f"{__file__}:{maker}", "--video", "p.mp4").status == 0
    assert colours(read_mp4("p.mp4")[1]) == pytest.approx(lamp_colours(1), abs=6)


def test_gymnasiums_own_drawing_is_filmed():
    quick_train("CartPole-v1", "pole", steps=1, report=False, validation=False)
    said = command("play", "pole", "--video", "p.mp4", "--max-steps", 3, "--which", "last")
    assert "cut off" in said.out
    facts, frames = read_mp4("p.mp4")
    assert (facts["size"], facts["fps"], len(frames)) == ((600, 400), 50, 4)
    assert frames[0][10, 10].min() > 240  # the sky
    assert frames[0][310, 300].max() < 15  # the cart


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([f"{__file__}:Blind"], "it has no render method"),
        ([f"{__file__}:TextOnly"], "render modes are only ansi"),
        (["--set", "env_kwargs.form=text"], "returned a str"),
        (["--set", "env_kwargs.form=channels first"], "shape (3, 33, 47)"),
        (["--set", "env_kwargs.form=failing"], "returned None"),
        (["--fps", "0"], "fps must be at least"),
        (["--video", "p.avi"], "must end in .mp4 or .gif"),
        (["--set", "info_sum=cost"], "info_sum cannot apply"),
    ],
)
def test_what_cannot_be_filmed_is_explained_and_leaves_the_old_video(run, words, message):
    Path("p.mp4").write_bytes(b"old")
    said = command("play", run, "--video", "p.mp4", *words)
    assert said.status == 2
    assert message in said.err
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"p.mp4": b"old"}


def test_a_failing_encoder_is_reported(run, monkeypatch):
    monkeypatch.setattr(imageio_ffmpeg, "get_ffmpeg_exe", lambda: sys.executable)  # which knows no such flags
    said = command("play", run, "--video", "p.mp4")
    assert said.status == 2
    assert "ffmpeg failed" in said.err
    assert list(Path().iterdir()) == []


def test_a_missing_extra_is_named(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    monkeypatch.setitem(sys.modules, "pygame", None)
    assert importlib.util.find_spec("pygame") is None
    for words in ([], ["--video", "p.mp4"]):
        assert 'pip install "pygame-ce>=2.5" "imageio-ffmpeg' in command("play", run, *words).err


def test_with_no_screen_a_video_is_suggested(run, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "absent")
    said = command("play", run)
    assert said.status == 2
    assert "no screen" in said.err
    assert "--video" in said.err


def test_a_real_window_plays_to_the_end(run):
    said = command("play", run, "--fps", 200, "--json")
    assert said.json["returns"] == relive.evaluate(run, episodes=5).returns


def test_a_window_whose_process_has_ended_is_closed_and_takes_pictures_quietly():
    window = Window("")
    assert window.is_open
    window._process.kill()
    window._process.wait()
    window.show(np.zeros((400, 400, 3), np.uint8), "", 0)
    window.close()
    assert not window.is_open


class FakeTime:
    def __init__(self):
        self.now = 0.0

    def time(self):
        return self.now

    def sleep(self, seconds):
        self.now += max(seconds, 1e-9)


class FakeWindow:
    def __init__(self, closes_after=10**9, on_show=lambda: None):
        self.shown, self.closes_after, self.on_show = [], closes_after, on_show

    @property
    def is_open(self):
        return len(self.shown) < self.closes_after

    def show(self, picture, title, at):
        self.on_show()
        self.shown.append(types.SimpleNamespace(picture=picture, title=title, at=at))

    def close(self):
        pass


def test_the_window_keeps_the_frame_rate_and_closing_it_ends_cleanly(run, monkeypatch):
    window = FakeWindow(closes_after=7)
    monkeypatch.setattr(showing, "Window", lambda remedy: window)
    monkeypatch.setattr(showing, "time", counters := FakeTime())
    said = command("play", run, "--fps", 4)
    assert [frame.at for frame in window.shown] == pytest.approx([step / 4 for step in range(7)])
    assert counters.now == pytest.approx(1.5)
    assert colours(frame.picture for frame in window.shown) == pytest.approx(lamp_colours(2)[:7])
    assert (said.status, said.out.splitlines()[1:]) == (0, ["The window was closed."])


def test_watching_and_filming_change_nothing_in_the_training(monkeypatch):
    shown = []

    class Counted(Window):
        def show(self, picture, title, at):
            shown.append(title)
            super().show(picture, title, at)

    monkeypatch.setattr(monitor, "Window", Counted)
    for name, settings in {"alone": {}, "seen": dict(watch=True, video_every_steps=150, video_episodes=3)}.items():
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        quick_train(Noisy, name, report=False, **settings)
    for file in ("last.safetensors", "policy.safetensors", "episodes.csv", "validation.csv"):
        assert Path("seen", file).read_bytes() == Path("alone", file).read_bytes()
    assert shown
    assert sorted(path.name for path in Path("seen/videos").iterdir()) == ["step_150.mp4", "step_300.mp4"]
    assert colours(read_mp4("seen/videos/step_300.mp4")[1]) == pytest.approx(lamp_colours(3), abs=6)


def test_the_last_step_is_filmed_if_it_is_due():
    quick_train(Lamp, "run", steps=20, video_every_steps=10, report=False)
    assert sorted(path.name for path in Path("run/videos").iterdir()) == ["step_10.mp4", "step_20.mp4"]


@pytest.mark.parametrize("drawing_seconds", [0.001, 0.05])
def test_watching_keeps_the_environments_speed_within_a_tenth_of_the_time(monkeypatch, drawing_seconds):
    monkeypatch.setattr(monitor, "time", counters := FakeTime())
    window = FakeWindow(on_show=lambda: counters.sleep(drawing_seconds))
    monkeypatch.setattr(monitor, "Window", lambda remedy: window)
    for _ in relive.Training(Lamp, out="run", watch=True, report=False, **QUICK):
        counters.sleep(0.3)  # what training takes between events
    assert len(window.shown) * drawing_seconds < 0.1 * counters.now
    gaps = [second.at - first.at for first, second in itertools.pairwise(window.shown)]
    assert np.median(gaps) == pytest.approx(0.1 if drawing_seconds == 0.001 else 0.8)  # every step, or every eighth
    assert max(gaps) < 1


def test_training_goes_on_when_its_window_is_closed(monkeypatch):
    window = FakeWindow(closes_after=1)
    monkeypatch.setattr(monitor, "Window", lambda remedy: window)
    assert quick_train(Lamp, "run", watch=True, report=False).steps == 400
    assert len({frame.title.partition(":")[0] for frame in window.shown}) == 1  # all from one pause of the training


def test_what_cannot_be_watched_is_refused_before_a_folder_is_made(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "absent")
    lone = Lamp("rgb_array")
    for env, settings, message in [
        (Blind, dict(video_every_steps=100), "cannot be shown"),
        (lone, dict(video_every_steps=100), "video_every_steps needs an environment of its own"),
        (lambda: lone, dict(watch=True), "watch needs an environment of its own"),
        (Lamp, dict(watch=True), "no screen.*video_every_steps"),
    ]:
        with pytest.raises(relive.ReliveError, match=message):
            quick_train(env, "run", executor="eager", **settings)
        assert not Path("run").exists()
