"""A run saves where its settings came from, and `--config` and resume go by that record."""

import json
from pathlib import Path

import pytest
from run_tools import resume, train, train_until
from switches import Scene

import relive
from relive.builder.config import configure, read_config
from relive.core import import_paths

PICTURES = dict(env=Scene, env_kwargs=dict(observation="image", side=30), executor="eager", validation=False)


def sources(run):
    return {name: one["source"] for name, one in json.loads(Path(run, "sources.json").read_text())["settings"].items()}


def edit(path, old, new):
    text = Path(path).read_text(encoding="utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new), encoding="utf-8")


def again(**flags):
    return configure(read_config("run/config.toml"), flags).agent


def test_each_layer_is_named_and_a_resume_keeps_the_record():
    train("first", steps=4, gamma=0.9)
    Path("mine.toml").write_text("n_step = 2\n")
    plain = dict(noisy=False, head="scalar")  # so that the first run's weights fit
    train("run", agent="rainbow", config="mine.toml", warm_start="first", steps=4, **plain)
    before = sources("run")
    expected = {
        "steps": "call or flag",
        "n_step": "config file",
        "prioritized": "preset rainbow",
        "gamma": "warm start",
        "hold_max_steps": "rule fine_tuning",
        "tau": "default",
    }
    assert {name: before[name] for name in expected} == expected
    resume("run", steps=8)
    assert sources("run") == before


def test_a_value_stated_at_its_default_outlasts_a_new_preset_where_a_guess_would_lose_it():
    train_until(0, "run", double=True)
    assert (again(agent="nature-dqn").double, again(agent="nature-dqn").dueling) == (True, False)
    Path("run/sources.json").write_text("{")
    assert again(agent="nature-dqn").double is False


def test_a_rules_value_gives_way_to_a_flag_unless_it_was_edited():
    train_until(0, "run", **PICTURES)
    assert again().target_sync_updates == 100
    assert (again(tau=0.1).tau, again(tau=0.1).target_sync_updates) == (0.1, None)
    with pytest.raises(relive.ReliveError, match="trained with"):
        resume("run", tau=0.02)
    edit("run/config.toml", "target_sync_updates = 100", "target_sync_updates = 50")
    with pytest.raises(relive.ReliveError, match="tau cannot apply"):
        again(tau=0.1)


def test_a_run_without_a_record_resumes_and_is_given_no_guess():
    train_until(0, "run", agent="rainbow")
    Path("run/sources.json").unlink()
    assert again(noisy=False).epsilon is None
    resume("run", steps=4)
    assert not Path("run/sources.json").exists()


def test_public_classes_are_stored_by_their_public_names():
    train("run", relive.BitFlipping, steps=4)
    assert read_config("run/config.toml")["env"] == "relive:BitFlipping"
    assert import_paths.name_of(relive.Simulated) == "relive:Simulated"
    resume("run", steps=8)
    assert relive.load("run", "last").step == 8


def test_a_run_that_names_an_inner_module_of_the_last_release_resumes():
    model = Path(__file__).parents[1] / "compat/samples/model_3/run"
    train("run", relive.Simulated, env_kwargs={"model": str(model)}, steps=4, validation=False)
    edit("run/config.toml", '"relive:Simulated"', '"relive.api.simulation:Simulated"')
    resume("run", steps=8)
    assert relive.load("run", "last").step == 8
    assert 'env = "relive:Simulated"' in Path("run/config.toml").read_text(encoding="utf-8")
