"""A run that is copied together with its project uses the copy's files."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from helpers import command, read_rows
from run_tools import resume
from shop_project import BRIEF, edit, make_project

import relive
from relive.builder.config import read_config

OWN, EDITED = 7, 50
NAMED = dict(env="shop.py:Shop", env_kwargs={"prices": "prices.txt"})


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    os.chdir(make_project("project", OWN))
    return Path.cwd()


def train(out="runs/x", **settings):
    relive.train(out=out, progress=False, **BRIEF | (settings or NAMED))


def copy(project, to="../copy"):
    os.chdir(shutil.copytree(project, (project / to).resolve()))


def evaluated(run="runs/x"):
    said = command("eval", run, "--episodes", 1, "--json").json
    return said["mean_return"], " ".join(said["warnings"])


def test_an_unchanged_copy_is_no_change(project):
    train()
    copy(project)
    assert evaluated() == (OWN, "")
    assert resume("runs/x", steps=60) == []
    assert read_config("runs/x/config.toml")["env"] == f"{Path.cwd() / 'shop.py'}:Shop"


@pytest.mark.parametrize("is_absolute", [False, True])
def test_the_copys_data_is_read_and_named(project, is_absolute):
    train(env="shop.py:Shop", env_kwargs={"prices": str(project / "prices.txt") if is_absolute else "prices.txt"})
    copy(project)
    Path("prices.txt").write_text(str(EDITED))
    reward, warning = evaluated()
    assert reward == EDITED and "prices.txt" in warning
    assert "prices.txt" in " ".join(resume("runs/x", steps=60))
    assert read_rows("runs/x/episodes.csv")[-1]["return"] == EDITED
    assert evaluated(project / "runs/x") == (OWN, "")


def test_the_copys_code_is_run_and_named_from_any_folder(project):
    train()
    copy(project)
    edit("shop.py", "self.price + self.bonus - FEE", f"{EDITED}.0")
    os.chdir(project)
    reward, warning = evaluated("../copy/runs/x")
    assert reward == EDITED and "the source of Shop" in warning


def test_a_file_that_the_copy_lacks_is_not_taken_from_the_original(project):
    train()
    copy(project)
    Path("shop.py").unlink()
    assert f"There is no file {Path.cwd() / 'shop.py'}" in command("eval", "runs/x").err


def test_a_run_that_is_copied_alone_keeps_its_project(project):
    train()
    assert evaluated(shutil.copytree("runs", "../backup/runs") + "/x") == (OWN, "")


def test_a_run_that_never_lay_in_its_project_keeps_it(project):
    other = make_project("../other", EDITED)
    train(out=other / "runs/x")
    os.chdir(other)
    assert evaluated() == (OWN, "")
