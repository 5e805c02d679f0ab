"""Seeing through a VAE, and goals that are images."""

import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import command
from run_tools import differences, train, train_until, weights
from small_runs import Run, refusal
from switches import Scene

import relive
from relive.agents.auxiliary.files import VaeFile
from relive.nets.vae import Vae

IMAGES, GOALS = (
    dict(env_kwargs={"observation": "image"}),
    dict(env_kwargs={"observation": "image goal", "continuous": True}),
)
TINY = dict(vae=True, vae_latents=3, vae_hidden=(8,))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    out = tmp_path_factory.mktemp("vae") / "scene.safetensors"
    return relive.train_vae(Scene, out=out, steps=300, updates=250, vae_hidden=(32,), vae_latents=4, **IMAGES)


def vision_of(run):
    return run.training._loop.compiled.agent.vision


def test_the_loss_is_the_squared_error_and_torchs_own_divergence():
    vae, frames = Vae("grid", (5, 6, 2), (7,), 3), torch.randn(4, 5, 6, 2)
    mean, log_std = vae.posterior(frames)
    torch.manual_seed(1)
    error, divergence, _ = vae.losses(frames, 0)
    torch.manual_seed(1)
    posterior = torch.distributions.Normal(mean, log_std.exp())
    torch.testing.assert_close(error, (vae.decode(posterior.rsample(), 0) - frames).square().sum((1, 2, 3)) / 2)
    torch.testing.assert_close(
        divergence, torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1)).sum(1)
    )


def test_pretraining_learns_the_frames(saved):
    assert saved.errors["reconstruction"] < 0.6 * saved.errors["mean_frame"]


def test_no_gradient_of_the_agents_reaches_the_vae_and_the_report_shows_its_frames():
    plan = TINY | IMAGES | dict(epsilon=1, report=True)  # so that both store the same frames
    first, second = (Run(Scene, learning_rate=rate, **plan) for rate in (1e-3, 0.1))
    assert differences(first.result.run, second.result.run, ["vae.safetensors", "last.safetensors"]) == [
        "last.safetensors"
    ]
    assert {"vae_loss", "vae_reconstruction", "vae_kl", "loss"} <= first.of_kind("progress")[-1].metrics.keys()
    assert [updater.count for updater in first.training._loop.compiled.updaters] == [20, 5]
    assert "What the VAE keeps</h2><figure" in (first.result.run / "report.html").read_text(encoding="utf-8")
    assert not any("decoder" in name for name in weights(first.result.run))


def test_frames_are_encoded_when_they_are_drawn_by_the_vae_as_it_is_then():
    run = Run(Scene, **TINY, **IMAGES, history=2)
    learner, vision = run.training._loop.learner, vision_of(run)
    assert run.buffer.observation["observation"].shape[1:] == (8, 10, 3)
    latents = learner.sampler.sample().observation["observation"]
    newest = torch.from_numpy(learner.sampler.reader.batch.observation["observation"][..., 3:])
    np.testing.assert_allclose(latents[:, 1], vision.vae.posterior(vision.scale(newest))[0].detach(), atol=1e-5)


def test_one_runs_vae_serves_a_second_bit_for_bit_and_kept_latents_change_nothing():
    first = Run(Scene, **TINY, **IMAGES).result.run
    shutil.copy(first / "vae.safetensors", "lent.safetensors")
    plan = IMAGES | dict(vae=True, executor="auto", seed=1, history=2)
    kept, raw = Run(Scene, vae_file="lent.safetensors", **plan), Run(Scene, vae_file=first, keep_latents=False, **plan)
    assert kept.buffer.observation["observation"].shape[1:] == (3,)
    assert kept.result.executor == "native"
    for run in (kept, raw):
        assert differences(first, run.result.run, ["vae.safetensors"]) == []
    for name, array in weights(kept.result.run).items():
        np.testing.assert_allclose(array, weights(raw.result.run)[name], atol=2e-4, err_msg=name)
    thawed = Run(Scene, vae_file=first, vae_frozen=False, **plan).result.run
    before, after = (VaeFile.read(run).weights["vae.to_latents.weight"] for run in (first, thawed))
    assert 0 < np.abs(after - before).max() < 0.05


def test_a_controller_on_pictures_sees_motion_and_resumes_exactly_while_it_adapts():
    scene = dict(env=Scene, env_kwargs=dict(observation="image", side=30))
    file = relive.train_vae(out="eyes.safetensors", steps=30, updates=2, vae_latents=3, vae_hidden=(8,), **scene).path
    plan = scene | dict(vae=True, vae_file=file, adapt=True, steps=150)
    policy = train("whole", **plan).policy
    train_until(110, "broken", **plan)
    train_until(10**9, "broken", **plan)
    assert differences("whole", "broken") == []

    space = Scene(**scene["env_kwargs"]).observation_space
    space.seed(0)
    first, second, last = (space.sample() for _ in range(3))
    values = []
    for before in (first, second):
        policy.reset()
        policy.act(before)
        values.append(policy.values(last))
    assert not np.array_equal(*values)


def test_a_vae_that_is_missing_or_does_not_fit_is_an_error(saved):
    assert "There is no gone.safetensors" in refusal(Scene, vae=True, vae_file="gone.safetensors", **IMAGES)
    assert "vae.safetensors. As vae_file" in refusal(Scene, vae=True, vae_file=Run(Scene).result.run, **IMAGES)
    message = refusal("relive/PixelGrid-v0", vae=True, vae_file=saved.path)
    assert "is for images of 8×10×3" in message and "observation is 32×32×3" in message
    assert "vae_latents = 4, not 9" in refusal(Scene, vae=True, vae_file=saved.path, vae_latents=9, **IMAGES)
    assert "vae cannot apply: there is no image" in refusal(Scene, vae=True)
    assert "without vae_file" in refusal(Scene, vae=True, vae_frozen=True, **IMAGES)
    assert "needs a Dict observation with two images" in refusal(Scene, vae=True, latent_goals=True, **IMAGES)
    assert "There is no image" in command("vae", "CartPole-v1", "--steps", 30, "--out", "v.safetensors").err


@pytest.mark.parametrize("share", [0, 1])
def test_the_reward_is_minus_the_latent_distance_to_an_achieved_or_a_drawn_goal(saved, share):
    plan = dict(vae=True, vae_file=saved.path, latent_goals=True, practice_goal_share=share, batch_size=256)
    run = Run(Scene, **plan, **GOALS, warmup_steps=58)
    batch, vae = run.training._loop.learner.sampler.sample(), vision_of(run).vae
    goals = batch.observation["desired_goal"]
    distances = np.linalg.norm(batch.next_observation["observation"] - goals, axis=1)
    np.testing.assert_allclose(batch.reward, -distances, atol=1e-5)
    assert np.array_equal(goals, batch.next_observation["desired_goal"])
    was_achieved = (goals[:, None] == run.buffer.observation["observation"][: run.buffer.end]).all(2).any(1)
    assert was_achieved.mean() == pytest.approx(0 if share else 0.8, abs=0.1)
    if share:
        np.testing.assert_allclose(goals.std(0), vae.spread, rtol=0.25)


def test_it_never_reads_the_real_reward_and_its_policy_takes_a_goal_image(saved):
    def make(factor):
        return gym.wrappers.TransformReward(Scene(**GOALS["env_kwargs"]), lambda reward: factor * reward)

    plan = dict(vae=True, vae_file=saved.path, latent_goals=True)
    first, second = (Run(make, env_kwargs={"factor": factor}, **plan).result for factor in (1, -1000))
    assert differences(first.run, second.run, ["last.safetensors", "episodes.csv"]) == ["episodes.csv"]
    seen, policy = make(1).reset(seed=0)[0], relive.load(first.run)
    assert policy.act(seen) != policy.act(seen | {"desired_goal": seen["observation"]})


@pytest.mark.parametrize("env_id", ["relive/PixelGrid-v0", "relive/PixelReach-v0", "relive/Errands-v0"])
def test_the_bundled_tasks_start_at_random_and_random_play_seldom_succeeds(env_id):
    from relive.envs.factory import EnvSource

    env, starts, successes = EnvSource(env_id).make(), set(), 0
    env.action_space.seed(0)
    for seed in range(200):
        starts.add(gym.spaces.flatten(env.observation_space, env.reset(seed=seed)[0]).tobytes())
        while not any((outcome := env.step(env.action_space.sample()))[2:4]):
            assert outcome[0] in env.observation_space
        successes += outcome[4]["is_success"]
    assert len(starts) > 25
    assert successes < 20


def test_a_saved_vae_is_never_thawed_or_started_afresh_in_silence(saved):
    plan = dict(vae=True, vae_file=saved.path, **IMAGES)
    assert "vae_beta cannot apply: a vae_file stays frozen" in refusal(Scene, vae_beta=8, **plan)
    first = Run(Scene, **TINY, **IMAGES)
    notices = Run(Scene, **TINY, **IMAGES, warm_start=first.result.run).of_kind("notice")
    assert any("no VAE's decoder, so that starts afresh" in notice.message for notice in notices)
