"""Windows refuses to write or replace a file that another program has open. These tests imitate that."""

import io
import os
import shutil
from pathlib import Path

import pytest
from helpers import command, read_rows
from run_tools import SETTINGS, Drift, differences, resume, timeless_progress, train, train_until
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import relive

LOGS = ["episodes.csv", "progress.csv", "validation.csv"]


@pytest.fixture
def held(monkeypatch):
    """The names of the files that are locked. They can still be read."""
    names = set()

    def refusing(module, name, target):
        real = getattr(module, name)

        def call(*arguments, **options):
            if isinstance(path := target(*arguments), str | Path) and Path(path).name in names:
                raise PermissionError(13, "Permission denied", str(path))
            return real(*arguments, **options)

        monkeypatch.setattr(module, name, call)

    refusing(io, "open", lambda path, mode="r", *rest: path if set(mode) & set("wa+") else None)
    refusing(os, "replace", lambda source, target: target)
    refusing(os, "truncate", lambda path, size: path)
    return names


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / "whole", validation_every_steps=200).run


def train_holding(held, names, until, on_release=lambda: None):
    """Locks the files from step 100 on. Returns the notices."""
    notices, is_done = [], False
    for event in relive.Training(Drift, out="run", validation_every_steps=200, checkpoint_every_steps=150, **SETTINGS):
        notices += [event.message] * (event.kind == "notice")
        if event.step >= until and not is_done:
            held.clear()
            on_release()
            is_done = True
        elif 100 <= event.step < until:
            held.update(names() if callable(names) else names)
    return notices


def assert_whole(unbroken):
    assert differences(unbroken, "run") == []
    assert timeless_progress(unbroken) == timeless_progress("run")
    assert list(Path("run").glob("*.waiting.*")) == []


def test_rows_are_written_once_a_log_is_free(held, unbroken):
    notices = train_holding(held, LOGS, until=320)
    assert_whole(unbroken)
    assert sum("episodes.csv is open in another program" in notice for notice in notices) == 1


def test_rows_outlast_a_run_that_ends_while_its_logs_are_locked(held, unbroken):
    train_holding(held, LOGS, until=1000)
    assert len(read_rows("run/episodes.csv")) < len(read_rows(unbroken / "episodes.csv"))
    held.clear()
    resume("run")
    assert_whole(unbroken)


def test_a_run_resumes_while_its_logs_are_locked(held, unbroken):
    train_until(150, "run", validation_every_steps=200)
    with open("run/episodes.csv", "a") as file:  # as a kill leaves it
        file.write("99,99,9")
    held.update(LOGS)
    assert train_until(300, "run", validation_every_steps=200).steps >= 300
    held.clear()
    resume("run")
    assert_whole(unbroken)


@pytest.mark.parametrize(
    "spelling", [{"\n": "\r\n"}, {"\n": "\r"}, {",": ";", ".": ","}, {",": "\t"}, {"\n": "\n,,\n"}], ids=str
)
def test_a_log_that_the_spreadsheet_saved_keeps_all_its_rows(held, unbroken, spelling):
    def save():
        path = Path("run/episodes.csv")
        path.write_bytes(path.read_text().translate(str.maketrans(spelling)).encode("utf-8-sig"))

    train_holding(held, LOGS, until=320, on_release=save)
    assert_whole(unbroken)


def test_tensorboard_misses_nothing_while_its_file_is_locked(held):
    train_holding(held, lambda: [min(Path("run/tensorboard").iterdir()).name], until=1000)
    scalars = EventAccumulator("run/tensorboard").Reload().Scalars("episodes")
    assert [scalar.step for scalar in scalars] == [row["step"] for row in read_rows("run/progress.csv")]


def test_a_locked_policy_is_replaced_later_and_the_newer_one_is_loaded_meanwhile(held, unbroken):
    notices = train_holding(held, ["policy.safetensors", "last.safetensors", "config.toml"], until=1000)
    assert any("the newer content is in last.waiting.safetensors" in notice for notice in notices)
    assert relive.load("run", "last").step == 400
    assert relive.load("run").step == relive.load(unbroken).step
    resume("run")  # which writes config.toml too
    held.clear()
    resume("run")
    assert_whole(unbroken)


def test_a_locked_output_is_named_and_left_as_it_was(held, unbroken):
    shutil.copy(unbroken / "episodes.csv", "steps.csv")
    held.add("steps.csv")
    assert "open in another program, close it" in command("eval", unbroken, "--episodes", 1, "--csv", "steps.csv").err
    assert Path("steps.csv").read_bytes() == (unbroken / "episodes.csv").read_bytes()
