"""Each test reads a remedy out of a message, and does what it says."""

import re
import shlex
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from helpers import command
from shop_project import BRIEF, SHOP, edit, make_project

import relive

PARTS = """
import pandas as pd, torch
from shop import Shop
env_kwargs = validation_env_kwargs = {"prices": pd.DataFrame({"price": [3.0, 4.0]})}
env = validation_env = lambda **kwargs: Shop(**kwargs or {"prices": [7]})
wrappers = lambda env: env
encoder = lambda: torch.nn.Linear(1, 3)
heuristic = lambda observation: 0.0
"""
FLAGS = [f"--set={name}={value}" for name, value in BRIEF.items()]


@pytest.fixture(autouse=True)
def project(in_scratch_folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    make_project(".", 7)
    Path("parts.py").write_text(PARTS)
    yield
    sys.modules.pop("shop", None)


def train(env="shop.py:Lazy", **settings):
    relive.train(env, out="my run", progress=False, **BRIEF | settings)


def refused(*words):
    said = command(*words)
    assert said.status == 2, said.err
    return said.err


def done(*words):
    said = command(*words)
    assert said.status == 0, said.err
    return said


def offered(message):
    """The first command in it."""
    return shlex.split(re.search(r"(?:`relive|: relive) ([^`\n]+)", message)[1])


def offered_flags(message):
    """With this project's names in place of the examples."""
    flags = re.search(r"--set \w+=file.py:Name( --set \w+=file.py:Name)*", message)[0]
    return re.sub(r"(\w+)=file.py:Name", r"\1=parts.py:\1", flags).split()


def unnamed(*names):
    parts = {}
    exec(PARTS.replace("from shop import Shop", SHOP), parts)
    return {name: [parts[name]] if name == "wrappers" else parts[name] for name in names}


@pytest.mark.parametrize("names", [["env_kwargs"], ["env"], ["wrappers"], ["env", "env_kwargs", "wrappers"]])
def test_what_was_passed_in_python_can_be_given_to_each_command_that_plays(names):
    given = unnamed(*names)
    train(**{"env": "shop.py:Shop" if "env_kwargs" in names else "shop.py:Lazy"} | given)
    for words in (["eval", "--episodes", 1], ["record", "--steps", 1, "--out", "data"]):
        words = [words[0], "my run", *words[1:], "--json"]
        assert done(*words, *offered_flags(refused(*words))).json["mean_return"] == 7
    with pytest.raises(relive.ReliveError) as error:
        relive.evaluate("my run")
    asked_for = re.findall(r"(\w+)=\.\.\.", str(error.value))
    assert relive.evaluate("my run", episodes=1, **{name: given[name] for name in asked_for}).mean_return == 7


@pytest.mark.parametrize(
    "name", ["env_kwargs", "env", "wrappers", "validation_env", "validation_env_kwargs", "encoder", "heuristic"]
)
def test_what_was_passed_in_python_can_be_given_to_resume_and_to_a_repeat(name):
    train(**{"env": "shop.py:Shop" if name == "env_kwargs" else "shop.py:Lazy"} | unnamed(name))
    for words in (["train", "--config", "my run/config.toml", "--out", "again"], ["resume", "my run", "--steps", 40]):
        assert done(*words, *offered_flags(refused(*words)), "--json").json["validation_return"] == 7


def test_data_that_was_passed_in_python_is_asked_for_as_a_path():
    train(probe_states=[np.zeros(1, np.float32)])
    words = ["train", "--config", "my run/config.toml"]
    np.save("states.npy", np.zeros((1, 1), np.float32))
    done(*words, *re.search(r"--set \w+=PATH", refused(*words))[0].replace("PATH", "states.npy").split())


def test_the_commands_that_a_run_offers_work():
    stopped = done("train", "shop.py:Lazy", "--out", "my run", "--max-minutes", 1e-9, *FLAGS)
    finished = done(*offered(stopped.out))
    assert "Finished at step 30" in finished.out
    done(*offered(finished.out))
    again = done(*offered(refused("train", "shop.py:Lazy", "--out", "my run")))
    extension = [word.replace("NEW_TOTAL", "50") for word in offered(again.err)]
    assert done(*extension, "--json").json["steps"] == 50

    Path("my run/policy.safetensors").write_bytes(b"")
    done(*offered(refused("eval", "my run")))
    recorded = done("record", "my run", "--steps", 20, "--out", "my data")
    done(*offered(recorded.out), "--steps", 5, "--set=report=false", "--set=hidden=[4]")


def test_a_setting_that_cannot_change_can_in_a_warm_start():
    train()
    flag = re.search(r"--set 'warm_start=.*'", refused("resume", "my run", "--set", "gamma=0.5"))[0]
    done("train", "shop.py:Lazy", *FLAGS, "--set", "gamma=0.5", *shlex.split(flag))


def test_an_edited_setting_can_be_put_back():
    train()
    edit("my run/config.toml", "batch_size = 4", "batch_size = 5")
    edit("my run/config.toml", "batch_size = 5", re.search(r"Put back (.*?)\. ", refused("resume", "my run"))[1])
    done("resume", "my run")


@pytest.mark.parametrize(
    ("words", "remedy", "kept"),
    [
        (["Pendulum-v1", "--agent", "dqn"], r"--set 'wrappers=.*'", 3),
        (["CartPole-v1", "--set", "replay_capacity=1e13"], r"(?<=\. )replay_capacity=\d+", 1),
        (["CartPole-v9"], r"(?<=Use )CartPole-v\d", 0),
    ],
)
def test_settings_that_training_offers_are_taken(words, remedy, kept):
    message = refused("train", *words, *FLAGS)
    flags = shlex.split(re.search(remedy, message)[0])
    done("train", *words[:kept], *FLAGS, *["--set"] * flags[0].startswith("replay"), *flags)


def test_the_agent_that_is_offered_for_a_setting_suits_the_actions():
    assert "--agent" not in refused("train", "Pendulum-v1", "--set", "dueling=true")
    words = ["train", "Pendulum-v1", *FLAGS, "--set", "expectile=0.8"]
    done(*words, *re.search(r"--agent \w+", refused(*words))[0].split())


def test_a_file_that_is_no_policy_is_named_for_what_it_is():
    train(dyna=True)
    done("export", "my run", "--out", "policy.onnx")
    torch.save({"weight": torch.zeros(1)}, "net.pt")
    safetensors.numpy.save_file({"weight": np.zeros(1)}, "net.safetensors")
    with zipfile.ZipFile("ppo.zip", "w") as archive:
        archive.writestr("_stable_baselines3_version", "2.0")
    kinds = {
        "policy.onnx": "an ONNX export",
        "net.pt": "a PyTorch or Lightning checkpoint",
        "net.safetensors": "another program's safetensors file",
        "ppo.zip": "a Stable-Baselines3 model",
        "my run/model.safetensors": "a model of an environment",
    }
    for file, kind in kinds.items():
        message = refused("eval", file)
        assert f"{file} is {kind}" in message
        assert "damaged" not in message
    done("eval", re.search(r"Give the run's folder, (.*)\.", message)[1])
