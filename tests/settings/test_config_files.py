"""Config files as people save them."""

import datetime
from pathlib import Path

import pytest
from helpers import command

from relive import ReliveError
from relive.builder.config import configure, read_config
from relive.settings.toml import toml_text

TEXT = '# réglages\nenv = "CartPole-v1"\nsteps = 100000\nlearning_rate = 0.0005\ndouble = false\nhidden = [64, 32]\n'


def configured(content, given=None, name="config.toml"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return configure(read_config(name), given or {})


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(TEXT, id="plain"),
        pytest.param(TEXT.encode("utf-8-sig"), id="byte-order mark"),
        pytest.param(TEXT.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(TEXT.replace("\n", "\r"), id="CR"),
        pytest.param(TEXT.replace("\n", "\r\n").encode("utf-16"), id="UTF-16"),
        pytest.param(("\ufeff" + TEXT).encode("utf-16-be"), id="UTF-16 big-endian"),
        pytest.param(TEXT.encode("utf-16-le"), id="UTF-16 without a mark"),
        pytest.param(TEXT.rstrip(), id="no last newline"),
        *(
            pytest.param(TEXT.replace(old, new), id=new)
            for old, new in [
                ("100000", "1e5"),
                ("100000", "100_000"),
                ("100000", "100000.0"),
                ("100000", '"100000"'),
                ("0.0005", "5E-4"),
                ("false", "False"),
                ("false", "FALSE  # True is slower"),
                ("false", '"no"'),
                ("learning_rate", "learning-rate"),
                ("steps", "  Steps"),
                ("[64, 32]", '"64,32"'),
                ("[64, 32]", "[\n\t64,\n\t32,\n]\nstop_at = None"),
            ]
        ),
    ],
)
def test_each_way_of_saving_gives_the_same_settings(content):
    config = configured(content)
    assert config.run.changed() == {"env": "CartPole-v1", "steps": 100_000}
    assert config.agent.changed() == {"learning_rate": 0.0005, "double": False, "hidden": (64, 32)}
    assert type(config.run.steps) is int


@pytest.mark.parametrize(
    "content, words",
    [
        (TEXT.encode("cp1252"), "Save it again as UTF-8"),
        ("", "is empty"),
        ("gamma = 0,9", "a point in decimals"),
        ("steps = 100,000", "steps = 100,000"),
        ("steps = 1.5", "whole number"),
        ("env = CartPole-v1", "straight quotes"),
        ("env = “CartPole-v1”", "straight quotes"),
        ("steps\u00a0= 5", "no-break space"),
        ("steps = 1\nsteps = 2", "twice"),
        ("n_step = 1\nn-step = 2", "n_step twice"),
        ("gama = 0.9", "Did you mean gamma"),
        ("gamma = None", "gamma must be a number"),
        ("[training]\nsteps = 5", r"no section \[training\]"),
        ("[agent]\ngamma = 0.9", r"section \[agent\]"),
        (r'warm_start = "C:\Users\me"', "single quotes"),
        (r'warm_start = "runs\first"', "single quotes"),
        (r'wrappers = ["code\new.py:Mine"]', "single quotes"),
        (r'env_kwargs.prices = "data\train.csv"', "single quotes"),
        (r'env_kwargs.folder = "D:\test"', "single quotes"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused_with_its_cause(content, words):
    with pytest.raises(ReliveError, match=words):
        configured(content)


def test_an_environments_arguments_arrive_as_written_and_are_saved_so():
    text = r"""
    [env_kwargs]
    fees = True
    limit = None
    nested = {flags = [True, None], word = "None", none = 'True'}
    separator = "\t"
    path = 'D:\test\prices.csv'
    """
    expected = dict(fees=True, limit=None, nested=dict(flags=[True, None], word="None", none="True"))
    expected |= dict(separator="\t", path="D:\\test\\prices.csv")
    for source, kwargs in ((text, expected), ("env_kwargs.start = 2024-02-01", {"start": datetime.date(2024, 2, 1)})):
        config = configured(source)
        assert config.run.env_kwargs == configured(config.toml()).run.env_kwargs == kwargs


def test_overrides_win_over_the_file():
    config = configured(TEXT + "tau = 0.02", {"steps": 7, "target_sync_steps": 50})
    assert (config.run.steps, config.agent.target_sync_steps, config.agent.hidden) == (7, 50, (64, 32))


def test_paths_with_spaces_and_accents_are_found_beside_the_file():
    (folder := Path("mes expériences")).mkdir()
    (folder / "mon modèle.py").write_text("from run_tools import Drift\n")
    text = 'env = "mon modèle.py:Drift"\nout = "été 1"\nsteps = 2e1\nhidden = [4]\nreport = False'
    (folder / "réglages 1.toml").write_text(text, "utf-16")
    assert command("train", "--config", folder / "réglages 1.toml", "--json").json["run"] == "été 1"
    assert command("resume", "été 1", "--steps", 30, "--json").json["steps"] == 30


@pytest.mark.parametrize("path, words", [("absent.toml", "Check its path"), (".", "Check its path"), ({}, "a path")])
def test_a_config_that_is_no_file_is_refused(path, words):
    with pytest.raises(ReliveError, match=words):
        read_config(path)


def test_only_a_file_of_an_earlier_format_implies_the_joint_head():
    assert configured(toml_text({"A search's best": {"env": "CartPole-v1"}}, {})).agent.action_branches is None
    assert configured('format = 3\nenv = "CartPole-v1"').agent.action_branches is False
