import os
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from helpers import command, command_in_new_process, read_rows
from run_tools import resume
from shop_project import BRIEF, SHOP, make_project

import relive
from relive.core import import_paths
from relive.envs.provenance.working_dir import anchored

OWN, OTHER = 7, 1000
NAMED = dict(env="shop.py:Shop", env_kwargs={"prices": "prices.txt"})
AT_IMPORT = SHOP + '\nPRICE = number("prices.txt")\ndef make(): return Shop([PRICE])\n'


@pytest.fixture
def trained(tmp_path, monkeypatch):
    """Trains in one project, and goes to another whose files have the same names."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def train(**settings):
        own, other = make_project("own", OWN, AT_IMPORT), make_project("other", OTHER, AT_IMPORT)
        os.chdir(own)
        relive.train(out="run", progress=False, **BRIEF | settings)
        os.chdir(other)
        sys.modules.pop(import_paths.load_place(f"{own}/shop.py").__name__)  # as in a new process
        return own / "run"

    return train


def rewards(run):
    return {row["return"] for row in read_rows(run / "episodes.csv")}


@pytest.mark.parametrize(
    ("settings", "reward"),
    [
        (NAMED, OWN),
        (dict(env="shop.py:Lazy"), OWN),
        (dict(env="shop.py:make"), OWN),
        (NAMED | dict(wrappers=[{"name": "shop.py:Rebate", "path": "prices.txt"}]), 2 * OWN),
        (NAMED | dict(validation_env_kwargs={"prices": "./prices.txt"}), OWN),
    ],
    ids=["argument", "in step", "at import", "wrapper", "validation"],
)
def test_the_runs_own_file_is_read_from_any_folder(trained, settings, reward):
    run, places = trained(**settings), set()
    assert relive.evaluate(run, episodes=1, csv="steps.csv").mean_return == reward
    relive.resume(run, steps=60, progress=False, on_event=lambda event: places.add(Path.cwd().name))
    assert rewards(run) == {row["validation_return"] for row in read_rows(run / "validation.csv")} == {reward}
    assert places == {"other"}
    assert Path("steps.csv").is_file()


def test_the_same_command_and_the_runs_config_read_it_too(trained):
    run = trained(**NAMED)
    words = f"{run.parent}/shop.py:Shop", "--set", "env_kwargs.prices=prices.txt", "--steps", 40
    assert command("train", *words, "--out", run, "--resume").status == 0
    assert command("train", "--config", run / "config.toml", "--out", "again").status == 0
    assert rewards(run) == rewards(Path("again")) == {OWN}


def test_a_class_that_is_passed_again_reads_it_too(trained):
    shop = runpy.run_path(str(make_project("code", 0) / "shop.py"))["Shop"]
    run = trained(**NAMED | {"env": shop})
    resume(run, env=shop, steps=40)
    assert rewards(run) == set(relive.evaluate(run, shop, episodes=1).returns) == {OWN}


def test_a_path_that_is_given_now_starts_from_the_working_folder(trained):
    run = trained(**NAMED)
    for words in (["--set", "env_kwargs.prices=prices.txt"], ["shop.py:Lazy"]):
        said = command("eval", run, "--episodes", 1, *words, "--json").json
        assert (said["mean_return"], said["warnings"]) == (OTHER, [])
    assert command("eval", run, "--episodes", 1, "--set", "env_kwargs.bonus=1", "--json").json["mean_return"] == OWN + 1


def test_a_project_that_has_moved_takes_its_files_along(trained):
    run = trained(**NAMED)
    moved = Path(shutil.move(run.parent, run.parent.with_name("moved")))
    assert resume(moved / "run", env=f"{moved}/shop.py:Shop", steps=40) == []
    assert rewards(moved / "run") == {OWN}


def test_actors_read_the_runs_own_file(trained):
    run = trained(env="shop.py:Lazy", actors=1)
    resume(run, steps=200)
    assert rewards(run) == {OWN}


def test_a_module_is_the_runs_own_and_not_its_namesake(trained):
    run = trained(**NAMED | {"env": "shop:Shop"})
    del sys.modules["shop"]
    Path("shop.py").write_text("raise SystemExit('the wrong module')")
    assert command_in_new_process("eval", run, "--episodes", 1, "--json").json["mean_return"] == OWN


@pytest.mark.filterwarnings("ignore:The policy was cut off")
def test_a_simulation_runs_on_the_runs_own_model(tmp_path):
    for name, price in (("other", OTHER), ("own", OWN)):
        os.chdir(make_project(tmp_path / name, price))
        relive.train("shop.py:Lazy", out="learned", progress=False, dyna=True, **BRIEF)
    relive.train("relive/Simulated-v0", env_kwargs={"model": "learned"}, out="run", progress=False, **BRIEF)
    os.chdir("../other")
    assert relive.evaluate("../own/run", episodes=1, max_steps=1).mean_return == OWN


def test_a_word_that_is_also_a_folder_here_stays_text():
    Path("test").mkdir()
    with pytest.warns(UserWarning, match=r"write \./test"):
        assert anchored({"split": "test", "data": "./test"}, Path.cwd()) == {
            "split": "test",
            "data": os.path.abspath("test"),
        }
