"""`relive train --dry-run` shows what a run would use, and why."""

import tomllib
from pathlib import Path

from helpers import command
from run_tools import contents, train_until

PICTURES = ["switches:Scene", "--set=env_kwargs.observation=image", "--set=env_kwargs.side=30", "--set=tau=0.1"]


def test_it_names_each_values_source_and_writes_nothing():
    said = command("train", *PICTURES, "--agent", "rainbow", "--out", "run", "--dry-run", "--json").json
    assert list(Path().iterdir()) == []
    settings = said["settings"]
    assert settings["tau"] == {"value": 0.1, "default": 0.02, "source": "call or flag", "reason": None}
    assert settings["noisy"]["source"] == "preset rainbow"
    assert (settings["history"]["value"], settings["history"]["source"]) == (4, "rule pictures_discrete")
    assert "gamma" not in settings
    assert "tau" in {one["name"]: one["why"] for one in said["dropped"]}["target_sync_updates"]


def test_its_text_gives_the_reason():
    text = command("train", *PICTURES, "--dry-run").out
    assert "The agent is dqn, from: action space" in text
    assert "one frame shows no motion.\n    history = 4  (default: 1)" in text
    assert "target_sync_updates = 100 from rule pictures_discrete" in text


def test_it_shows_the_values_that_the_run_then_has():
    words = ["train", "Pendulum-v1", "--steps=5", "--set=hidden=4", "--set=report=false", "--set=validation=false"]
    shown = {name: one["value"] for name, one in command(*words, "--dry-run", "--json").json["settings"].items()}
    command(*words, "--out=run")
    stored = tomllib.loads(Path("run/config.toml").read_text())
    assert "warmup_steps" in shown
    assert shown == {name: stored[name] for name in shown}


def test_it_refuses_what_training_would_and_leaves_a_run_as_it_is():
    assert (
        "replay_capacity must be"
        in command("train", "CartPole-v1", "--set=envs=4", "--set=replay_capacity=5", "--dry-run").err
    )
    train_until(0, "run")
    before = contents("run")
    assert "already holds a run" in command("train", "CartPole-v1", "--out=run", "--dry-run").err
    said = command("train", "--out=run", "--resume", "--steps=900", "--dry-run", "--json").json["settings"]
    assert (said["steps"]["value"], said["learning_rate_decay_steps"]["value"]) == (900, 400)
    assert contents("run") == before
