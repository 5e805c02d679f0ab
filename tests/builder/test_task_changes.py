import os
import runpy
import shutil
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import pandas as pd
import pytest
from helpers import command
from run_tools import resume
from shop_project import BRIEF, SHOP, edit, make_project

import relive
from relive.core import import_paths

NAMED = dict(env="shop.py:Shop", env_kwargs={"prices": "prices.txt", "bonus": 3})


@pytest.fixture(autouse=True)
def project(in_scratch_folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    make_project(".", 7)


def train(**settings):
    relive.train(out="run", progress=False, **BRIEF | settings)


def warnings_of_eval(*words):
    return " ".join(command("eval", "run", "--episodes", 1, *words, "--json").json["warnings"])


@pytest.mark.parametrize(
    ("env", "file", "old", "new", "named"),
    [
        ("Shop", "prices.txt", "7", "2", "the file prices.txt"),
        ("Lazy", "prices.txt", "7", "2", "the file prices.txt"),
        ("Shop", "shop.py", "- FEE", "- FEE - 5", "the source of Shop"),
        ("Lazy", "shop.py", "- FEE", "- FEE - 5", "the source of Shop"),
        ("Shop", "shop.py", "FEE = 0", "FEE = 5", "the source of FEE"),
        ("Shop", "shop.py", "return float(Path", "return -5 + float(Path", "the source of number"),
        ("Shop", "run/config.toml", "bonus = 3", "bonus = -2", "env_kwargs.bonus (was 3, now -2)"),
    ],
)
def test_a_change_is_named_and_only_scores_of_the_new_task_count(env, file, old, new, named):
    train(env=f"shop.py:{env}", env_kwargs={"bonus": 3} | ({"prices": "prices.txt"} if env == "Shop" else {}))
    earlier = Path("run/policy.safetensors").read_bytes()
    edit(file, old, new)
    assert warnings_of_eval().endswith(f"changed: {named}.")

    events = []
    result = relive.resume("run", steps=60, progress=False, on_event=events.append)
    assert any(named in event.message for event in events)
    assert (result.validation_return, result.policy.step) == (5, 60)  # though the first policy had scored 10
    assert earlier in [path.read_bytes() for path in Path("run").rglob("*.safetensors")]
    assert resume("run", steps=70) == []
    assert warnings_of_eval() == ""


def test_comments_layout_and_other_code_are_no_change():
    train(**NAMED)
    edit("shop.py", '"""One day."""', '"""A day."""  # of trade\n\n')
    edit("shop.py", "UNUSED = 1", "UNUSED = 2\ndef rule(observation): return 0")
    edit("shop.py", "reward + self.rebate", "reward")
    os.utime("prices.txt", (0, 0))
    assert warnings_of_eval() == ""
    assert resume("run", steps=40) == []


def test_a_file_that_has_only_moved_is_no_change():
    train(**NAMED)
    shutil.move("prices.txt", "2024.txt")
    edit("run/config.toml", "prices.txt", "2024.txt")
    assert warnings_of_eval() == ""
    edit("2024.txt", "7", "8")
    assert "env_kwargs.prices" in warnings_of_eval()


@pytest.mark.parametrize("actors", [0, 1])
def test_a_file_that_the_environment_writes_is_no_change(actors):
    Path("orders.txt").write_text("earlier\n")
    train(env="shop.py:Shop", env_kwargs={"prices": "prices.txt", "log": "orders.txt"}, actors=actors)
    assert warnings_of_eval() == warnings_of_eval() == ""


def test_a_kill_leaves_the_files_that_were_found_in_use():
    Path("orders.txt").touch()
    for event in relive.Training("shop.py:Lazy", env_kwargs={"log": "orders.txt"}, out="live", **BRIEF):
        if event.step == 10 and not Path("run").exists():
            shutil.copytree("live", "run")
    edit("prices.txt", "7", "8")
    assert warnings_of_eval().endswith("changed: the file prices.txt.")


@pytest.mark.parametrize(
    ("imports", "use"), [("from fees import FEE", "FEE"), ("from fees import *", "FEE"), ("import fees", "fees.FEE")]
)
def test_a_module_of_the_users_counts_too(imports, use):
    Path("fees.py").write_text("RATE = 1\nFEE = 2 * RATE\n")
    Path("shop.py").write_text(SHOP.replace("FEE = 0", imports).replace("- FEE", f"- {use}"))
    try:
        train(**NAMED)
        edit("fees.py", "RATE = 1", "RATE = 3")
        assert warnings_of_eval().endswith("changed: the source of RATE.")
    finally:
        del sys.modules["fees"]


def test_a_file_that_is_read_at_import_counts_too():
    Path("shop.py").write_text(SHOP.replace("FEE = 0", "FEE = float(np.loadtxt(Path(__file__).parent / 'fee.txt'))"))
    Path("fee.txt").write_text("1")
    import_paths.load_place("shop.py")  # as a script does, before it trains
    train(**NAMED)
    edit("fee.txt", "1", "2")
    assert warnings_of_eval().endswith("changed: the file fee.txt.")


def test_what_the_caller_sets_for_an_evaluation_is_no_news():
    train(**NAMED)
    Path("test.txt").write_text("9")
    with warnings.catch_warnings(action="error"):
        assert relive.evaluate("run", episodes=1, env_kwargs={"prices": "test.txt"}).mean_return == 9
    assert warnings_of_eval("shop.py:Lazy") == ""


def test_arguments_that_are_passed_in_python_are_compared():
    shop = runpy.run_path("shop.py")["Shop"]
    train(env=lambda: gym.wrappers.TimeLimit(shop([1, 2], bonus=3), 5))
    assert resume("run", env=lambda: gym.wrappers.TimeLimit(shop([1, 2], bonus=3), 5), steps=35) == []
    notice = " ".join(resume("run", env=lambda: gym.wrappers.TimeLimit(shop([1, 2], bonus=4), 6), steps=40))
    assert "Shop's bonus (was 3, now 4)" in notice
    assert "TimeLimit's max_episode_steps (was 5, now 6)" in notice


def test_the_arguments_of_an_id_are_compared_even_inside_a_lambda():
    train(env=lambda: gym.make("FrozenLake-v1"))
    assert resume("run", env=lambda: gym.make("FrozenLake-v1", is_slippery=True), steps=35) == []
    notices = resume("run", env=lambda: gym.make("FrozenLake-v1", is_slippery=False), steps=40)
    assert "is_slippery (was True, now False)" in " ".join(notices)


def test_another_file_in_place_of_the_runs_is_named():
    edit("shop.py", "self.price = self.first_price()", "self.price, self.prices = self.first_price(), None")
    shop = runpy.run_path("shop.py")["Shop"]
    Path("2024.txt").write_text("9")
    train(env=lambda: shop("prices.txt"))
    assert "the file 2024.txt" in " ".join(resume("run", env=lambda: shop("2024.txt"), steps=40))


def test_a_data_frame_is_compared_by_its_content():
    train(env="shop.py:Shop", env_kwargs={"prices": pd.DataFrame({"a": [1, 2]})})
    assert resume("run", env_kwargs={"prices": pd.DataFrame({"a": [1, 2]})}, steps=35) == []
    assert "env_kwargs.prices" in " ".join(resume("run", env_kwargs={"prices": pd.DataFrame({"a": [1, 3]})}, steps=40))


@pytest.mark.parametrize("content", ["", "[]", '{"working_folder": 3}'])
def test_a_damaged_record_is_written_again(content):
    train(**NAMED)
    Path("run/environment.json").write_text(content)
    assert resume("run", steps=40) == []
    edit("prices.txt", "7", "8")
    assert "prices.txt" in warnings_of_eval()


def test_a_run_that_had_reached_stop_at_is_not_solved_on_a_changed_task():
    train(**NAMED, steps=600, stop_at=9, validation_every_steps=20)
    assert relive.resume("run", progress=False).stopped == "stop_at"
    edit("prices.txt", "7", "2")
    result = relive.resume("run", progress=False)
    assert (result.stopped, result.steps, result.validation_return) == ("steps", 600, 5)


def test_a_finished_run_is_scored_again_on_a_changed_task():
    train(**NAMED)
    edit("prices.txt", "7", "2")
    assert relive.resume("run", progress=False).validation_return == 5
