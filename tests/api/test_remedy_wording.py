"""A remedy is worded for the interface in use: keywords and calls in Python, flags and commands in a shell."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import QUICK, command, quick_train

import relive
from relive.builder.config import configure, parse_assignments
from relive.core.errors import as_command, as_option, as_setting, using_command_line

COMMAND_LINE_WORDS = re.compile(r"--[a-z]|relive (train|resume|eval|check|export|report|record|sweep|model|vae)\b")

# The call, the same mistake on the command line, and the remedy that each gets.
MISTAKES = [
    (relive.train, "train", 'relive.train("CartPole-v1")', "relive train CartPole-v1"),
    (lambda: relive.train("CartPole-v1", out="run"), "train CartPole-v1 --out run", "resume=True", "--resume"),
    (lambda: relive.train("CartPole-v1", resume=True), "train CartPole-v1 --resume", "out=DIR", "--out DIR"),
    (lambda: relive.resume("run", gamma=0.5), "resume run --set gamma=0.5", 'warm_start="run"', "--set warm_start=run"),
    (lambda: relive.resume("empty"), "resume empty", "`relive.train`", "`relive train`"),
    (
        lambda: relive.train("Pendulum-v1", "dqn"),
        "train Pendulum-v1 --agent dqn",
        'wrappers=[{"name": "DiscretizeAction", "bins": 5}]',
        """--set 'wrappers=[{name="DiscretizeAction", bins=5}]'""",
    ),
    (
        lambda: relive.train("CartPole-v1", "tabular"),
        "train CartPole-v1 --agent tabular",
        "as in bin_ranges=[[",
        "as in --set 'bin_ranges=[[",
    ),
    (lambda: relive.train("CartPole-v1", bins=3), "train CartPole-v1 --set bins=3", 'agent="', "--agent "),
    (lambda: relive.export("run", out="a.txt"), "export run --out a.txt", "out must end in", "--out must end in"),
    (lambda: relive.report("run", out="a.txt"), "report run --out a.txt", 'out="report.html"', "--out report.html"),
    (lambda: relive.report("empty"), "report empty", "Result of `relive.train`", "`relive train`"),
    (lambda: relive.evaluate("run", csv="empty"), "eval run --csv empty", "csv is the folder", "--csv is the folder"),
    (
        lambda: relive.record("run", steps=1, out="run"),
        "record run --steps 1 --out run",
        "another out",
        "another --out",
    ),
    (
        lambda: relive.record("run", steps=1, out="a.csv"),
        "record run --steps 1 --out a.csv",
        'relive.evaluate(RUN, csv="steps.csv")',
        "relive eval RUN --csv steps.csv",
    ),
]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    quick_train("CartPole-v1", folder / "run", steps=50)
    (folder / "empty").mkdir()
    return folder


@pytest.mark.parametrize(("call", "words", "in_python", "in_shell"), MISTAKES, ids=[row[1] for row in MISTAKES])
def test_a_mistake_gets_the_remedy_of_its_interface(project, monkeypatch, call, words, in_python, in_shell):
    monkeypatch.chdir(project)
    said = command(*shlex.split(words))
    assert said.status == 2 and in_shell in said.err
    with pytest.raises(relive.ReliveError) as raised:  # after the command, whose wording must not linger
        call()
    assert in_python in str(raised.value) and not COMMAND_LINE_WORDS.search(str(raised.value))


def test_a_warning_gets_the_remedy_of_its_interface(project):
    with pytest.warns(UserWarning, match=r"steps\. max_steps sets this length"):
        relive.evaluate(project / "run", episodes=1, max_steps=2)
    assert "--max-steps sets this length" in command("eval", project / "run", "--episodes=1", "--max-steps=2").out


def test_the_call_that_a_stopped_training_offers_finishes_it():
    training = relive.Training("CartPole-v1", out="it's a run", **QUICK | dict(max_minutes=1e-9))
    *_, end = training
    assert training.result.stopped == "max_minutes"
    assert eval(end.message.partition("To go on: ")[2], {"relive": relive}).steps == QUICK["steps"]


@pytest.mark.skipif(os.name == "nt", reason="the words are split as a POSIX shell does")
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("actors", 4),
        ("action_masks", False),
        ("hidden", [8, 8]),
        ("wrappers", [{"name": "TimeLimit", "max_episode_steps": 9}]),
        ("env_kwargs.shop", "Ann's $HOME"),
        ("warm_start", Path("my runs/a")),
    ],
)
def test_both_wordings_of_a_setting_give_the_same_run(name, value):
    from_python = eval(f"dict({as_setting(name, value)})")
    with using_command_line():
        flag, assignment = shlex.split(as_setting(name, value))
    base = {"env": "CartPole-v1", "agent": "dqn"}
    assert flag == "--set"
    assert configure(base, from_python).toml() == configure(base, parse_assignments([assignment])).toml()
    assert configure(base, from_python).toml() != configure(base, {}).toml()


def test_options_and_commands_in_both_wordings():
    def wordings():
        return [as_option("stop_at", 5), as_option("resume", True), as_command("vae"), as_command("eval", "-a", seed=1)]

    assert wordings() == ["stop_at=5", "resume=True", "relive.train_vae", 'relive.evaluate("-a", seed=1)']
    with using_command_line():
        assert wordings() == ["--stop-at 5", "--resume", "relive vae", "relive eval ./-a --seed 1"]


def test_a_commands_worker_processes_word_remedies_as_it_does():
    script = "from relive.core.errors import as_option; print(as_option('out'))"
    with using_command_line():
        assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "--out"
