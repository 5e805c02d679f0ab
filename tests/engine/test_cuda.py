"""The GPU's executors against the CPU's, which other tests hold to a plain DQN. All skip without a GPU."""

import numpy as np
import pytest
import torch
from helpers import read_rows
from image_envs import Catch
from run_tools import Drift, differences, resume, timeless_progress, train, train_until, weights
from torch import nn

import relive

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class Shifting(Drift):
    """Rewards grow, so the reward unit and a categorical head's range both move."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward * (1 if self.total_steps < 130 else 30), *rest


class WithState(nn.Sequential):
    def __init__(self, dropout=0.0):
        layers = nn.Linear(3, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(dropout), nn.Linear(8, 3)
        super().__init__(*layers)


class ReadsAValue(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)

    def forward(self, observation):
        return super().forward(observation / max(1.0, observation.abs().max().item()))


# Exploration is wholly random, so that rounding cannot change what is stored.
WITHOUT_DRAWS = {
    "defaults": {},
    "growing rewards": dict(env=Shifting),
    "categorical": dict(env=Shifting, head="categorical", munchausen=True),
    "quantile": dict(head="quantile", dueling_streams=True),
    "prioritized": dict(prioritized=True, priority_alpha=0.0),
    "hard sync": dict(target_sync_updates=7, weight_decay=2.0),
    "clip by norm": dict(gradient_clip_norm=0.1, adam_epsilon=0.01),
    "clip by value": dict(gradient_clip_value=0.01, adam_epsilon=0.01),
    "rmsprop": dict(optimizer="rmsprop", rmsprop_momentum=0.5, rmsprop_centered=True, rmsprop_epsilon=0.01),
    "rmsprop in root": dict(optimizer="rmsprop", rmsprop_epsilon=1e-4, rmsprop_epsilon_in_root=True),
    "batch norm": dict(network=WithState, hidden=None),
    "images": dict(env=Catch, env_kwargs=dict(masked=True), updates_per_step=0.5, adam_epsilon=1e-3),
}
WITH_DRAWS = {
    "rainbow from pixels": dict(
        env=Catch, agent="rainbow", envs=3, random_shift_pixels=2, env_kwargs=dict(masked=True)
    ),
    "implicit": dict(head="implicit", munchausen=True, exploration="boltzmann", history=2),
    "impala in bfloat16": dict(env=Catch, image_encoder="impala", precision="bfloat16"),
    "dropout": dict(network=lambda: WithState(0.2), hidden=None),
    "eager": dict(noisy=True, executor="eager"),
}


@pytest.mark.parametrize("executor", ["cuda_graph", "eager"])
@pytest.mark.parametrize("case", WITHOUT_DRAWS)
def test_the_gpu_learns_what_the_cpu_does(case, executor):
    settings = dict(steps=200, epsilon=1.0, cut_n_step=False, validation=False, precision="float32")
    settings |= WITHOUT_DRAWS[case]
    train("cpu", device="cpu", **settings)
    assert train("gpu", device="cuda", executor=executor, **settings).executor == executor
    ours, theirs = weights("gpu"), weights("cpu")
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-2, atol=2e-3, err_msg=name)
    logged = [read_rows(f"{run}/progress.csv")[-1] for run in ("gpu", "cpu")]
    for name in ("loss", "target", "gradient_norm", "value"):
        assert logged[0][name] == pytest.approx(logged[1][name], rel=0.02, abs=1e-3)


@pytest.mark.parametrize("case", WITH_DRAWS)
def test_a_run_repeats_and_resumes_exactly_with_or_without_validation(case):
    settings = dict(device="cuda", steps=300, updates_per_step=0.5) | WITH_DRAWS[case]
    validated = settings | dict(validation_every_steps=100, validation_episodes=2)
    before = torch.cuda.get_rng_state()
    train("whole", **validated)
    assert torch.equal(torch.cuda.get_rng_state(), before)
    train_until(188, "broken", **validated, checkpoint_every_steps=47)
    train_until(10**9, "broken", **validated)
    assert differences("whole", "broken") == []
    assert timeless_progress("broken") == timeless_progress("whole")
    train("unvalidated", **settings, validation=False)
    for name, array in weights("whole").items():
        np.testing.assert_array_equal(weights("unvalidated")[name], array)


def test_a_table_repeats_exactly():
    for out in ("first", "second"):
        relive.train("FrozenLake-v1", agent="tabular", device="cuda", steps=500, out=out, report=False)
    for name, array in weights("first").items():
        np.testing.assert_array_equal(weights("second")[name], array)


def test_a_graph_draws_fresh_noise_on_each_call():
    training = relive.Training(Drift, noisy=True, device="cuda", out="run")
    act = training._loop.actor._act
    assert len({act()["values"].tobytes() for _ in range(5)}) == 5


def test_auto_takes_the_gpu_for_images_and_the_cpu_for_a_small_network():
    assert train("images", env=Catch).executor == "cuda_graph"
    assert train("vectors").executor == "native"


def test_a_run_moves_between_devices():
    train("run", env=Catch, agent="rainbow", device="cuda")
    for steps, device in ((500, "cpu"), (600, "cuda:0")):
        (notice,) = resume("run", steps=steps, device=device)
        assert "rounding may differ" in notice
        assert relive.load("run", "last").step == steps


def test_the_saved_policy_gives_the_gpus_values():
    training = relive.Training(Catch, steps=400, device="cuda", out="run", report=False)
    list(training)
    observation, _ = Catch().reset(seed=0)
    saved = relive.load("run", "last")
    np.testing.assert_allclose(saved.values(observation), training.policy.values(observation), atol=0.01)


def test_what_cannot_be_captured_runs_eagerly_and_says_why():
    events = []
    result = train("run", network=ReadsAValue, hidden=None, device="cuda", on_event=events.append)
    assert result.executor == "eager" and result.updates > 100
    assert any("no CUDA graph" in event.message for event in events)
    with pytest.raises(relive.ReliveError, match="cannot be captured"):
        train("refused", network=ReadsAValue, hidden=None, executor="cuda_graph")


@pytest.mark.parametrize("prioritized", [False, True])
def test_divergence_is_an_error_and_the_last_checkpoint_stays(prioritized):
    with pytest.raises(relive.ReliveError, match="NaN or infinite"):
        train("run", device="cuda", learning_rate=1e30, prioritized=prioritized, checkpoint_every_steps=30)
    assert all(np.isfinite(array).all() for array in weights("run").values())


def test_a_gpu_that_is_not_there_is_refused():
    with pytest.raises(relive.ReliveError, match="numbered from 0"):
        train("run", device="cuda:99")
