"""What every agent and preset promises. One that is added to the registry is tested here with no further work."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from helpers import command
from run_tools import SETTINGS, DictDrift, Drift, differences, timeless_progress, train, train_until, weights
from torch import nn

import relive
from relive.agents.registry import AGENTS
from relive.engine.runtime import open_session


class NoisyNetwork(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 3))


COMMON = dict(steps=300, validation_every_steps=100, validation_episodes=3, log_every_steps=50)
VARIANTS = {
    "defaults": {},
    "three environments": dict(envs=3),
    "dict observation": dict(env=DictDrift),
    "bursts": dict(update_every_steps=32, updates_per_step=0.3),
    "bursts by episode": dict(update_every_episodes=2),
    "hard sync": dict(target_sync_updates=17),
    "rmsprop": dict(optimizer="rmsprop", rmsprop_momentum=0.5, rmsprop_centered=True),
    "dropout and batch norm": dict(network=NoisyNetwork, hidden=None),
    "replay that wraps": dict(replay_capacity=70, envs=2),
    "eager": dict(executor="eager"),
}
CASES = [
    pytest.param((agent, variant), id=f"{agent}, {variant}")
    for agent, kind in AGENTS.items()
    for variant, settings in VARIANTS.items()
    if settings.keys() - {"env", "envs", "executor"} <= kind.describe().keys()
]


@functools.cache
def needs_continuous_actions(agent):
    try:
        train_until(0, f"trial of {agent}", agent=agent, **without_unknown(agent))
    except relive.ReliveError as error:
        if "action" not in str(error):
            raise
        return True
    return False


def without_unknown(agent):
    return dict.fromkeys(SETTINGS.keys() - AGENTS[agent].describe().keys() - {"steps", "log_every_steps", "report"})


@dataclass
class Case:
    settings: dict
    run: Path  # unbroken
    observations: list
    actions: list  # by the networks in memory when that run ended
    values: list  # likewise, where actions are discrete


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    agent, variant = request.param
    folder = tmp_path_factory.mktemp("conformance")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        continuous = needs_continuous_actions(agent)
    settings = dict(env=Drift, agent=agent, env_kwargs={"continuous": continuous})
    settings |= without_unknown(agent) | COMMON | VARIANTS[variant]
    given = {name: value for name, value in (SETTINGS | settings).items() if value is not None}
    training = relive.Training(out=folder / "run", **given)
    assert [event.message for event in training if event.kind == "notice"] == []
    env = settings["env"](continuous=continuous)
    observations = [env.reset(seed=seed)[0] for seed in range(40)]
    actions = [training.policy.act(observation) for observation in observations]
    values = [] if continuous else [training.policy.values(observation) for observation in observations]
    return Case(settings, folder / "run", observations, actions, values)


def test_the_same_seed_gives_the_same_run(case):
    train("again", **case.settings)
    assert differences(case.run, "again") == []
    assert timeless_progress("again") == timeless_progress(case.run)


@pytest.mark.parametrize("case", [case for case in CASES if case.id.endswith("defaults")], indirect=True)
def test_another_seed_gives_another_run(case):
    train("other", **case.settings, seed=1)
    assert {"last.safetensors", "episodes.csv"} <= set(differences(case.run, "other"))


def test_resume_is_exact(case):
    # In the warm-up and while learning; with three environments, each in the middle of a round.
    for step in (47, 188):
        assert train_until(step, "broken", **case.settings, checkpoint_every_steps=47).steps == step
    assert train_until(10**9, "broken", **case.settings).stopped == "steps"
    assert differences(case.run, "broken") == []
    assert timeless_progress("broken") == timeless_progress(case.run)


def test_traced_equals_eager(case):
    short = case.settings | dict(steps=170, validation_every_steps=None, validation_episodes=None, validation=False)
    results = [train(executor, **short | dict(executor=executor)) for executor in ("onnx", "eager")]
    assert [result.executor for result in results] == ["onnx", "eager"]
    assert results[0].updates == results[1].updates > 10
    traced, eager = weights("onnx"), weights("eager")
    # A bias before batch norm has no true gradient, and the optimiser blows its rounding up into whole steps.
    drifting = ("0.bias", "running_mean") if "network" in case.settings else ()
    for name in (name for name in eager if not name.endswith(drifting)):
        np.testing.assert_allclose(traced[name], eager[name], rtol=1e-3, atol=2e-4, err_msg=name)


def test_an_exported_policy_acts_as_the_trained_one(case):
    assert command("export", case.run, "--which", "last", "--out", "policy.onnx").status == 0
    named = [seen if isinstance(seen, dict) else {"observation": seen} for seen in case.observations]
    batch = {name: np.array([seen[name] for seen in named]) for name in named[0]}
    np.testing.assert_allclose(
        open_session(Path("policy.onnx").read_bytes()).run(None, batch)[0], case.actions, atol=1e-5
    )


def test_a_loaded_policy_acts_as_the_trained_one(case):
    policy = relive.load(case.run, which="last")
    np.testing.assert_allclose([policy.act(seen) for seen in case.observations], case.actions, atol=1e-5)
    for seen, values in zip(case.observations, case.values, strict=False):
        np.testing.assert_allclose(policy.values(seen), values, rtol=1e-4, atol=1e-5)
