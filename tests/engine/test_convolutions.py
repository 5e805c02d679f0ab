"""The CPU's path for convolutions against plain PyTorch, and the choice of device and precision."""

import numpy as np
import pytest
import torch
from image_envs import Catch
from run_tools import train
from torch import nn
from torch.nn import functional

import relive
from relive.core import machine_code
from relive.core.schedules import Counters
from relive.nets.encoders import Conv, ImageEncoder, SpatialPooling
from relive.training.device import place

PLAIN = dict(
    image_encoder="nature", resize=None, history=2, hidden=16, batch_size=8, dueling=False, double=False,
    layer_norm=False, normalize_observations=False, normalize_rewards=False, learning_rate_schedule="constant",
    learning_rate=1e-3, adam_epsilon=1e-4, target_sync_updates=10**6, validation=False, device="cpu",
    head="scalar", prioritized=False,
)  # fmt: skip


def learner(out, **settings):
    """Its batch holds made-up transitions."""
    made = relive.Training(Catch, env_kwargs={"cell": 9}, out=out, **PLAIN | settings)._loop.learner
    batch, rng = made.sampler.batch, np.random.default_rng(0)
    for side in (batch.observation, batch.next_observation):
        side["observation"][:] = rng.integers(256, size=side["observation"].shape)
    return made


def usual_layers(first_weights):
    """With channels first and the usual flattening, so the weights are put in that order."""
    network = nn.Sequential(
        nn.Conv2d(6, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU(),
        nn.Flatten(), nn.Linear(64 * 3 * 2, 16), nn.ReLU(), nn.Linear(16, 3),
    )  # fmt: skip
    for theirs, ours in zip(network.parameters(), first_weights, strict=True):
        ours = ours.detach().reshape(16, 3, 2, 64) if ours.shape == (16, 384) else ours.detach()
        theirs.data = (ours.permute(0, 3, 1, 2) if ours.ndim == 4 else ours).reshape(theirs.shape).clone()
    return network


def test_updates_agree_with_conv2d_and_torch_optim():
    ours = learner("run", precision="float32")
    online, target = (usual_layers(ours.compiled.agent.online.parameters()) for _ in range(2))
    batch, optimizer = ours.sampler.batch, torch.optim.Adam(online.parameters(), 1e-3, eps=1e-4)
    now, after = (
        torch.tensor(side["observation"]).permute(0, 3, 1, 2) / 255
        for side in (batch.observation, batch.next_observation)
    )
    wanted = torch.tensor(batch.reward) + torch.tensor(batch.discount) * target(after).amax(1).detach()
    for _ in range(5):
        ours.compiled.updaters[0].step(Counters())
        optimizer.zero_grad()
        (0.5 * functional.mse_loss(online(now)[range(8), batch.action], wanted)).backward()
        optimizer.step()
    assert ours.compiled.engine.executor == "native" and not ours.compiled.engine.notice
    for found, expected in zip(usual_layers(ours.compiled.agent.online.parameters())[:], online, strict=True):
        torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=0, atol=2e-4)
    assert (online[0].weight - target[0].weight).abs().max() > 2e-3


@pytest.mark.parametrize("settings", [{}, dict(head="categorical", noisy=True, double=True), dict(head="implicit")])
def test_bfloat16_rounds_the_gradient_but_keeps_its_direction(settings):
    gradients = []
    for precision in ("float32", "bfloat16"):
        (updater,) = learner(precision, precision=precision, **settings).compiled.updaters
        updater.step(Counters())
        gradients.append(updater.gradient)
    assert 1e-4 < np.linalg.norm(gradients[1] - gradients[0]) / np.linalg.norm(gradients[0]) < 0.3


@pytest.mark.parametrize(
    ("kind", "features", "weights"),
    [("nature", 7 * 7 * 64, 77_984), ("der", 3 * 3 * 64, 54_496), ("impala", 11 * 11 * 32, 97_744)],
)
def test_the_papers_encoders_have_their_sizes_on_atari(kind, features, weights):
    encoder = ImageEncoder(kind, (84, 84, 4))
    assert encoder(torch.zeros(2, 84, 84, 4)).shape == (2, features)
    assert sum(weight.numel() for weight in encoder.parameters()) == weights


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(device="gpu"), "auto, cpu, cuda or cuda:N"),
        (dict(device="cuda", executor="onnx"), "cannot run on"),
        (dict(device="cpu", executor="cuda_graph"), "cannot run on"),
        (dict(precision="bfloat16", executor="onnx"), "only in float32"),
        (dict(device="cuda"), "Set device=auto"),
        (dict(executor="cuda_graph"), "CUDA"),
    ],
)
def test_a_device_that_cannot_serve_is_refused(settings, message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(relive.ReliveError, match=message):
        train("run", **settings)


@pytest.mark.parametrize("kind", ["small", "grid"])
def test_no_pixel_goes_unseen_at_any_size(kind):
    for shape in [(side, side + 3, 1) for side in range(24, 34)]:
        encoder, image = ImageEncoder(kind, shape), torch.ones(1, *shape, requires_grad=True)
        for module in encoder.modules():
            if isinstance(module, Conv):
                module.weight.data.fill_(0.1), module.bias.data.zero_()
        encoder(image).sum().backward()
        assert (image.grad > 0).all()


@pytest.mark.parametrize(("row", "column"), [(0, 0), (1, 6), (4, 3)])
def test_pooling_says_how_strong_a_lone_feature_is_and_where(row, column):
    maps = torch.zeros(1, 5, 9, 3)
    maps[0, row, column, 2] = 7
    peaks, positions, whole = SpatialPooling(5, 9, 2)(maps)[0].split([3, 10 * 3, 5 * 9 * 2])
    at = np.array([row / 2 - 1, column / 4 - 1])
    waves = [wave(cycles * np.pi * at) for cycles in (1, 2) for wave in (np.sin, np.cos)]
    assert peaks.tolist() == [0, 0, 7] and not whole.any()
    np.testing.assert_allclose(positions.reshape(10, 3)[:, 2], np.concatenate([2 * at, *waves]), atol=1e-5)


@pytest.mark.parametrize(("cpu", "is_chosen"), [("znver4", True), ("sapphirerapids", False)])
def test_bfloat16_is_the_default_only_for_images_and_where_it_is_quicker(cpu, is_chosen, monkeypatch):
    def chosen(pixels):
        compiled = relive.Training(Catch, out=f"{pixels}", pixels=pixels, executor="eager")._loop.compiled
        with monkeypatch.context() as patch:
            patch.setattr(machine_code, "host", lambda: machine_code.Target(cpu, "+avx512f,+avx512bf16"))
            return place(compiled.agent, compiled.settings, "auto", None, "cpu", "auto").uses_bfloat16

    assert (chosen(True), chosen(False)) == (is_chosen, False)
