"""The agents under a real Lightning Trainer."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from lightning import Trainer
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.strategies import strategy
from run_tools import Drift, train, weights
from torch.utils.data import DataLoader

import relive
from relive.lightning import AgentModule, ReplayDataset

SETTINGS = dict(steps=120, warmup_steps=40, hidden=(8,), batch_size=8, adam_epsilon=1e-4, replay_capacity=100)
CASES = {
    "prioritised dqn": dict(prioritized=True, gradient_clip_norm=0.5, weight_decay=0.1, target_sync_updates=7),
    "sac": dict(env_kwargs={"continuous": True}, updates_per_step=0.5, envs=2),
}


def fit(compiled, checkpoint=None, **options):
    quiet = dict(enable_progress_bar=False, enable_model_summary=False, logger=False, accelerator="cpu", max_epochs=-1)
    trainer = Trainer(**quiet | options)
    trainer.fit(compiled, ckpt_path=checkpoint)
    return trainer


@pytest.mark.parametrize("settings", CASES.values(), ids=CASES)
def test_a_fit_learns_what_relives_own_loop_does(settings):
    settings = SETTINGS | settings | dict(validation=False)
    result, compiled = train("run", executor="eager", **settings), AgentModule(Drift, executor="eager", **settings)
    fit(compiled)
    assert (compiled._counters.steps, compiled._counters.updates) == (result.steps, result.updates) == (120, 40)
    ours = compiled._compiled.weights()
    for name, theirs in weights("run").items():
        np.testing.assert_allclose(ours[name], theirs, rtol=1e-3, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("settings", CASES.values(), ids=CASES)
def test_it_resumes_exactly_from_lightnings_checkpoint_without_unpickling(settings):
    def module():
        return AgentModule("run_tools:Drift", samples_per_epoch=80, validation_episodes=1, **SETTINGS | settings)

    whole, first, second = module(), module(), module()
    fit(whole, default_root_dir="whole")
    shutil.copy(fit(first, max_epochs=2).checkpoint_callback.best_model_path, "half.ckpt")
    assert first._counters.updates == 20
    assert "relive" in torch.load("half.ckpt", weights_only=True)
    fit(second, "half.ckpt", default_root_dir="second")
    assert second._counters == whole._counters
    for name, tensor in whole.state_dict().items():
        assert torch.equal(tensor, second.state_dict()[name]), name

    seen = np.float32([0.3, -1, 2])
    first.save_policy("policy.safetensors")
    for policy in (AgentModule.load_from_checkpoint("half.ckpt").policy, relive.load("policy.safetensors")):
        assert policy.act(seen) == first.policy.act(seen)
    with pytest.raises(relive.ReliveError, match=r"gamma=0\.99"):
        fit(AgentModule(Drift, gamma=0.5, **SETTINGS | settings), "half.ckpt")


@pytest.mark.parametrize("way", ["ckpt_path", "load_from_checkpoint"])
def test_the_optimisers_state_comes_back_beside_the_weights_whatever_the_trainers_device(way, monkeypatch):
    def module():
        return AgentModule("run_tools:Drift", samples_per_epoch=80, validation=False, **SETTINGS)

    move = strategy._optimizer_to_device  # the meta device stands in for a GPU
    monkeypatch.setattr(strategy, "_optimizer_to_device", lambda optimizer, _: move(optimizer, torch.device("meta")))
    fit(whole := module(), enable_checkpointing=False)
    fit(module(), max_epochs=2, enable_checkpointing=False).save_checkpoint("half.ckpt")
    second = module() if way == "ckpt_path" else AgentModule.load_from_checkpoint("half.ckpt")
    fit(second, "half.ckpt" if way == "ckpt_path" else None, enable_checkpointing=False)
    for name, tensor in whole.state_dict().items():
        assert torch.equal(tensor, second.state_dict()[name]), name


def test_lightnings_logger_gets_the_scores():
    fit(AgentModule(Drift, samples_per_epoch=160, **SETTINGS), logger=CSVLogger("logs"), log_every_n_steps=10)
    with next(Path("logs").rglob("metrics.csv")).open() as file:
        rows = list(csv.DictReader(file))
    steps = [row for row in rows if row["loss"]]
    assert [float(row["steps"]) for row in steps] == [62, 82, 102, 120]
    assert all(row[name] for row in steps for name in ("return", "return_mean100", "length", "epsilon"))
    assert any(row["validation_return"] for row in rows)


def test_settings_that_are_the_trainers_are_refused():
    with pytest.raises(relive.ReliveError, match="checkpoint_every_steps cannot apply under Lightning"):
        AgentModule(Drift, checkpoint_every_steps=5)
    with pytest.raises(relive.ReliveError, match="32-true"):
        fit(AgentModule(Drift, **SETTINGS), precision="64-true")


def test_the_dataset_warms_up_and_gives_a_set_number_of_weighted_samples():
    replay = relive.Replay(spaces.Box(0, 99, (1,)), spaces.Discrete(2), 50, seed=0, prioritized=True, alpha=1)

    def collect():
        replay.start([len(replay)])
        replay.add(0, len(replay), [0], terminated=True)

    data = ReplayDataset(
        replay, batch_size=400, samples_per_epoch=1000, warmup_steps=2, collect=collect, beta=lambda: 1
    )
    batches = []
    for batch in DataLoader(data, batch_size=None):
        replay.update_priorities(batch["ids"], 1 + 2 * batch["reward"])
        batches.append(batch)
    assert (len(replay), len(batches), len(data)) == (2, 3, 3)
    assert [batch["reward"].sum() for batch in batches] == [200, 300, 300]  # drawn 1 : 1, and then 1 : 3
    assert torch.allclose(batches[2]["weight"], 1 - batches[2]["reward"] * 2 / 3)
    with pytest.raises(relive.ReliveError, match="has 2 transitions, and needs 9"):
        next(iter(ReplayDataset(replay, warmup_steps=9)))


def test_a_module_without_validation_loads_and_a_longer_run_stretches_no_schedule():
    fit(AgentModule("run_tools:Drift", validation=False, **SETTINGS)).save_checkpoint("model.ckpt")
    assert AgentModule.load_from_checkpoint("model.ckpt").policy.step == 120
    with pytest.raises(relive.ReliveError, match="learning_rate_decay_steps=120"):
        fit(AgentModule(Drift, validation=False, **SETTINGS | {"steps": 200}), "model.ckpt")


@pytest.mark.parametrize(
    "setting",
    [dict(gamma="auto"), dict(average_weights=True), dict(input_penalty=1), dict(adaptive_regularization=True)],
)
def test_adaptations_that_lightnings_loop_would_skip_are_refused(setting):
    with pytest.raises(relive.ReliveError, match=f"{next(iter(setting))}.* cannot apply under Lightning"):
        AgentModule("CartPole-v1", hidden=8, **setting)
