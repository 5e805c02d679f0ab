"""Keypoints, and a VAE that keeps a ball of one pixel by them."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import relive
from relive.agents.auxiliary.files import VaeFile
from relive.agents.auxiliary.vae.module import _noise_variance
from relive.nets.keypoints import Dots, small_objects


def test_only_what_is_small_and_not_always_there_is_a_small_object():
    background, frames = torch.zeros(20, 24, 1), torch.zeros(1, 20, 24, 1)
    background[2, 20] = 4  # a lamp
    frames[0, 8:16, 2:9] = 4  # a block
    frames[0, 18, 10:22] = 4  # a line
    frames[0, 0, 0] = frames[0, 5:7, 14:16] = 2
    assert (small_objects(frames, background)[0] > 0.5).nonzero().tolist() == [
        [0, 0],
        [5, 14],
        [5, 15],
        [6, 14],
        [6, 15],
    ]


def test_a_keypoint_is_at_a_lone_object_from_the_start_and_absent_without_one():
    torch.manual_seed(0)
    frames = torch.zeros(2, 21, 40, 1)
    frames[0, 15, 4] = 1
    keypoints = Dots((21, 40, 1), 1)(frames, small_objects(frames, 0)).detach()
    presence = keypoints[0, 0, 2]
    assert presence > 0.7
    assert (keypoints[0, 0, :2] / presence).tolist() == pytest.approx([(15 - 10) / 20, (4 - 19.5) / 20])
    assert not keypoints[1].any()


class Balls(gym.Env):
    """A paddle, and a red ball and a green one of a pixel each, all at random places."""

    observation_space, action_space = gym.spaces.Box(0, 255, (24, 24, 3), np.uint8), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        picture, (left, *places) = np.zeros((24, 24, 3), np.uint8), self.np_random.integers(19, size=5)
        picture[-3:, left : left + 6] = picture[(*places[:2], 0)] = picture[(*places[2:], 1)] = 255
        return picture, {}

    def step(self, action):
        return self.reset()[0], 0.0, bool(self.np_random.random() < 0.1), False, {}


SMALL = dict(steps=3000, vae_hidden=(32,), vae_latents=4, vae_batch_size=16, progress=False)


def test_a_vae_keeps_two_tiny_balls_apart():
    saved = relive.train_vae(Balls, out="eyes.safetensors", updates=2500, **SMALL)
    assert saved.errors["missed_small_objects"] < 0.3
    assert not saved.warning
    assert VaeFile.read(saved.path).settings["vae_keypoints"] == 3


def test_a_sensors_noise_is_told_from_what_changes():
    torch.manual_seed(0)
    frames = torch.zeros(50, 24, 24, 1)
    frames[::2, 5:15, 5:15] = 4
    assert _noise_variance(frames) == 0
    assert _noise_variance(frames + 0.5 * torch.randn(frames.shape)) == pytest.approx(0.25, rel=0.1)


def test_without_keypoints_it_loses_them_and_says_so(capsys):
    saved = relive.train_vae(Balls, out="eyes.safetensors", updates=500, vae_keypoints=0, **SMALL)
    assert saved.errors["missed_changes"] < 0.5 < saved.errors["missed_small_objects"]
    assert "of the small objects" in saved.warning and saved.warning in capsys.readouterr().err
    given = dict(vae=True, vae_file=saved.path, steps=2100, updates_per_step=0.01, validation=False, report=False)
    assert any("The VAE has failed" in event.message for event in relive.Training(Balls, **given))


@pytest.mark.parametrize(
    ("shares", "rounds"), [([0.05], 1), ([0.4, 0.3, 0.29], 3), ([0.8, 0.6, 0.4, 0.2], 4), ([0.4, 0.08], 2)]
)
def test_it_trains_on_while_that_helps(shares, rounds, monkeypatch):
    left = iter(shares)
    monkeypatch.setattr("relive.api.pretrain.train._ROUND_UPDATES", 2)
    monkeypatch.setattr(
        "relive.agents.auxiliary.vae.module.VaeModule.missed_shares", lambda *_: {"changes": next(left)}
    )
    saved = relive.train_vae(Balls, out="eyes.safetensors", **SMALL | dict(steps=100))
    assert saved.errors["missed_changes"] == shares[rounds - 1]
