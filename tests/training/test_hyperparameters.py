"""Hyperparameters that change during a run."""

import numpy as np
import pytest
from run_tools import SETTINGS, Drift, differences, weights

import relive

PLAN = SETTINGS | dict(steps=400, warmup_steps=100, log_every_steps=100, validation=False)


def run(out, changes, at=200, stop=None, continuous=False, **settings):
    training = relive.Training(Drift, out=out, env_kwargs={"continuous": continuous}, **PLAN | settings)
    for event in training:
        if (event.kind, event.step) == (("progress", at) if at else ("start", 0)):
            training.hyperparameters.update(changes)
        if event.kind == "progress" and event.step == stop:
            break
    return training


@pytest.mark.parametrize(
    ("name", "value", "settings"),
    [
        ("learning_rate", 0.01, dict(learning_rate_schedule="constant")),
        ("gamma", 0.5, dict(clamp_targets=True)),
        ("gamma", 0.5, dict(head="categorical")),
        ("tau", 0.5, {}),
        ("weight_decay", 3.0, {}),
        ("updates_per_step", 0.3, {}),
        ("conservatism", 2.0, dict(conservatism=0.1)),
        ("action_penalty", 2.0, dict(continuous=True, action_penalty=0.1)),
    ],
)
def test_a_change_before_the_first_step_learns_what_the_setting_would(name, value, settings):
    run("changed", {name: value}, at=0, **settings)
    run("stated", {}, **settings | {name: value})
    run("neither", {}, **settings)
    assert differences("changed", "stated", ["last.safetensors"]) == []
    assert differences("changed", "neither", ["last.safetensors"]) != []


@pytest.mark.parametrize(("ratio", "updates"), [(2, 50 + 400), (0.1, 50 + 20)])
def test_a_new_replay_ratio_applies_only_to_new_steps(ratio, updates):
    assert run("run", {"updates_per_step": ratio}, updates_per_step=0.5).result.updates == updates


def test_a_resume_keeps_the_changes():
    changes = dict(updates_per_step=1 / 3, gamma=0.7, learning_rate=0.02, priority_beta=0.1, conservatism=1)
    settings = dict(prioritized=True, conservatism=0.1, clamp_targets=True)
    run("whole", changes, **settings)
    run("broken", changes, stop=300, **settings)
    relive.resume("broken", progress=False)
    assert all(np.array_equal(array, weights("broken")[name]) for name, array in weights("whole").items())


def test_deleting_one_brings_its_schedule_back():
    settings = dict(learning_rate=0.01, learning_rate_end_share=0)
    live = run("run", {"learning_rate": 0.5}, stop=300, **settings).hyperparameters
    assert live["learning_rate"] == 0.5
    del live["learning_rate"]
    assert live["learning_rate"] == pytest.approx(0.01 / 4)


@pytest.mark.parametrize(
    ("changes", "settings", "words"),
    [
        ({"batch_size": 8}, {}, "cannot change during this run.*These can: gamma, learning_rate"),
        ({"gamma": 2}, {}, "gamma must be at most 1"),
        ({"gamma": 0.5}, dict(dyna=True), "one discount"),
    ],
)
def test_what_cannot_change_is_refused(changes, settings, words):
    with pytest.raises(relive.ReliveError, match=words):
        run("run", changes, at=0, **settings)
