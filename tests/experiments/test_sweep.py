"""A new process takes seconds, so each sweep here is used for several checks."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import psutil
import pytest
from helpers import command, quick_flags, quick_train

from relive.builder.config import parse_assignments
from relive.experiments.sweep.plan import make_plan, parse_grid
from relive.reporting.sweep_index import Plan, SweepFolder

GAME = """
import atexit, os, subprocess, sys, time
import gymnasium as gym

IN_WORKER = sys.argv[0].endswith("processes.py")  # the sweep itself makes each environment once, to check it

class Game(gym.Wrapper):
    def __init__(self, mood="fine", size=1):
        super().__init__(gym.make("CartPole-v1"))
        self.mood = mood
        self.age = 0
        if os.path.exists("mended"):
            self.mood = "fine"
        if self.mood == "raises":
            raise RuntimeError("no <b>licence</b>")
        if self.mood == "dies" and IN_WORKER:
            simulator = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
            print("last words of", simulator.pid)
            os._exit(9)
        if self.mood == "exits" and IN_WORKER:
            sys.exit(0)
        if self.mood == "spoils" and IN_WORKER:
            self.env.unwrapped.reset = lambda: None

    def step(self, action):
        self.age += 1
        if self.age == 150:
            print("chatter")
            atexit.register(print, "exit function")
        if self.mood == "hangs" and IN_WORKER:
            print("hanging")
            time.sleep(300)
        if self.mood == "slow":
            time.sleep(0.1)
        return self.env.step(action)
"""
FLAGS = [*quick_flags(), "--set", "executor=eager", "--out", "sweep"]


@pytest.fixture(autouse=True)
def game(in_scratch_folder):
    Path("game.py").write_text(GAME)


def plan_of(*over, seeds=1, base=None, assignments=()):
    return make_plan({"env": "game.py:Game"} | (base or {}), parse_assignments(assignments), parse_grid(over), seeds)


def statuses(done):
    return [run["status"] for run in done.json["runs"]]


@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("hidden=[64,64],[128]", ["[64,64]", "[128]"]),
        ("gamma=0.9, 0.99", ["0.9", "0.99"]),
        ("epsilon=[[0,1],[5,0.1]],0.1", ["[[0,1],[5,0.1]]", "0.1"]),
        ("env_kwargs={a=1,b='],'},{}", ["{a=1,b='],'}", "{}"]),
        (r"""env_kwargs.x="a,\"b",it's,'c:\',a=b""", [r'"a,\"b"', "it's", r"'c:\'", "a=b"]),
    ],
)
def test_values_are_split_outside_brackets_and_quotes(option, values):
    assert list(parse_grid([option]).values()) == [values]


def test_a_plan_is_the_whole_grid_for_each_seed():
    plan = plan_of(
        "hidden=[64,64],[128]",
        "env-kwargs.size=1,2",
        seeds=2,
        base={"gamma": 0.5},
        assignments=["seed=7", "env_kwargs.mood=calm"],
    )
    assert [
        (run["seed"], run["hidden"], run["env_kwargs"], run["gamma"], run["threads"]) for run in plan.runs.values()
    ] == [
        (seed, hidden, {"mood": "calm", "size": size}, 0.5, 1)
        for seed in (7, 8)
        for hidden in ((64, 64), (128,))
        for size in (1, 2)
    ]
    assert next(iter(plan.runs)) == "1_hidden=64-64_size=1_seed=7"


def test_a_varied_entry_adds_to_the_config_files_table():
    plan = plan_of("env_kwargs.size=1,2", base={"env_kwargs": {"mood": "calm"}})
    assert [run["env_kwargs"] for run in plan.runs.values()] == [{"mood": "calm", "size": size} for size in (1, 2)]


def test_folder_names_are_safe_and_distinct_for_any_value():
    values = ["../../x", "a/b", "a\\b", "A:b", "a:b", "CON", "<b>x</b>", "日本", "中国", "x" * 500, "$(ls) *"]
    plan = plan_of(f"env_kwargs.mood={','.join(values)}")
    assert [run["env_kwargs"]["mood"] for run in plan.runs.values()] == values
    assert len({name.lower() for name in plan.runs}) == len(values)
    assert all(re.fullmatch(r"\d[\w.=+-]{0,120}\d", name, re.ASCII) for name in plan.runs)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--over gamma=0.9,1.5", "With gamma=1.5: gamma must be at most 1"),
        ("--over gama=0.9,1", "Did you mean gamma?"),
        ("--over loss=huber,squared --set huber_delta=2", "With loss=squared: huber_delta cannot apply"),
        ("--over env_kwargs.sise=1,2", "unexpected keyword argument 'sise'"),
        ("--over validation_env=CartPole-v1,Nowhere-v0", "There is no environment Nowhere-v0"),
        ("--over encoder=none,absent.py:Net", "There is no file"),
        ("--set warm_start=absent", "absent, which does not exist"),
        ("--over gamma=0.9,0.90", "are the same settings"),
        ("--over gamma=0.9,", "has an empty value"),
        ("--over gamma", "takes KEY=A,B"),
        ("--over hidden=[64,64", "lacks a closing ]"),
        ("--over gamma=0.9 --over gamma=0.8", "names gamma twice"),
        ("--over steps=1,2 --steps 3", "steps is both fixed and varied"),
        ("--over env_kwargs.size=1,2 --set env_kwargs.size=3", "env_kwargs.size is both fixed and varied"),
        ("--over seed=1,2", "Use --seeds"),
        ("--seeds 0", "--seeds must be a whole number"),
        ("--seeds 1e9", "Give fewer seeds"),
        ("--jobs many", "--jobs must be a whole number"),
        ("--max-minutes 0", "max_minutes must be above 0"),
        ("--set watch=true", "watch cannot apply"),
        ("--out .", "neither a sweep nor an empty folder"),
    ],
)
def test_mistakes_are_refused_before_anything_starts(words, message):
    done = command("sweep", "game.py:Game", *words.split())
    assert done.status == 2 and message in done.err
    assert os.listdir() == ["game.py"]


def test_a_sweep_is_found_again_and_never_mixed_with_another():
    def start(*words):  # out of time at once, so that it only claims its folder
        return command("sweep", "CartPole-v1", "--max-minutes", "1e-9", "--json", *words)

    first = start("--over", "gamma=0.9,0.8")
    assert (first.status, first.json["stopped"], statuses(first)) == (0, "max_minutes", ["unfinished"] * 6)
    folder = first.json["sweep"]
    assert start("--over", "gamma=0.8,0.90", "--jobs", "1", "--resume").json["sweep"] == folder
    assert start("--over", "gamma=0.9,0.7").json["sweep"] != folder
    other = start("--over", "gamma=0.9,0.7", "--out", folder)
    assert other.status == 2 and "holds a different sweep: it has gamma = 0.8, 0.9, not 0.7, 0.9" in other.err

    with SweepFolder(folder).claimed(SweepFolder(folder).read_plan()):
        assert "is in use" in start("--over", "gamma=0.9,0.8").err
    plan = Path(folder, "sweep.json")
    for content, message in [
        (json.dumps({"format": 99}), "from a newer relive"),
        (plan.read_text()[:50], "Could not read"),
    ]:
        plan.write_text(content)
        assert message in start("--over", "gamma=0.9,0.8", "--out", folder).err


def test_a_sweep_of_the_first_format_goes_on_with_its_meaning():
    """It left defaults out, and its runs knew nothing of images and masks."""
    usual = {"agent": "dqn", "seed": 0, "env": "CartPole-v1", "threads": 1}
    runs = {"1_gamma=0.9_seed=0": usual | {"gamma": 0.9}, "2_gamma=0.99_seed=0": usual}
    Path("old").mkdir()
    Path("old/sweep.json").write_text(json.dumps({"format": 1, "varied": ["gamma"], "runs": runs}))
    words = ["sweep", "CartPole-v1", "--seeds", "1", "--max-minutes", "1e-9", "--out", "old", "--over"]
    assert command(*words, "gamma=0.9,0.99").status == 0
    assert "holds a different sweep" in command(*words, "gamma=0.9,0.8").err
    settings = SweepFolder("old").read_plan().settings("2_gamma=0.99_seed=0")
    assert (settings["pixels"], settings["action_masks"], settings["atari"]) == (False, False, False)


def test_failures_are_shown_and_retried_and_stop_nothing_else(monkeypatch):
    words = [
        "sweep",
        "game.py:Game",
        "--seeds",
        1,
        "--seed",
        3,
        "--over",
        "env_kwargs.mood=raises,dies,exits,spoils,fine",
        *FLAGS,
    ]
    done = command(*words, "--json")
    assert (done.status, statuses(done)) == (1, ["failed"] * 4 + ["finished"])
    raises, dies, exits, spoils, fine = done.json["runs"]
    assert raises["error"] == "RuntimeError: no <b>licence</b>" and 'game.py", line' in done.err
    assert "status 9" in dies["error"] and "old Gym interface" in spoils["error"]
    assert "no &lt;b&gt;licence&lt;/b&gt;" in Path("sweep/report.html").read_text(encoding="utf-8")
    assert exits["error"] == "SystemExit: 0"
    assert 'game.py", line' in Path(raises["log"]).read_text()
    assert re.search("chatter.*exit function", Path(fine["log"]).read_text(), re.DOTALL)
    simulator = int(Path(dies["log"]).read_text().rpartition("last words of")[2])
    if os.name == "posix" and psutil.pid_exists(simulator):
        assert not is_alive(psutil.Process(simulator))
    assert all(Path(picture).read_bytes().startswith(b"\x89PNG") for picture in done.json["pictures"])

    run = Path(fine["run"])
    assert tomllib.loads((run / "config.toml").read_text())["threads"] == 1
    quick_train("CartPole-v1", "alone", seed=3, executor="eager")
    assert (run / "episodes.csv").read_bytes() == Path("alone/episodes.csv").read_bytes()

    written = (run / "policy.safetensors").stat().st_mtime_ns
    times = iter([0, 0])  # time is up just after the runs have been started
    monkeypatch.setattr("relive.experiments.sweep.run.perf_counter", lambda: next(times, 61))
    again = command(*words, "--max-minutes", 1, "--jobs", 4)
    assert "skipping 1 finished run, resuming 0 and starting 4" in again.err
    assert "5_mood=fine_seed=3" in again.out and "run the same command again" in again.out
    assert (run / "policy.safetensors").stat().st_mtime_ns == written
    assert not psutil.Process().children()


@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
def test_a_sweep_that_is_interrupted_or_killed_saves_its_runs_and_ends_as_if_unbroken():
    words = ["sweep", "game.py:Game", "--seeds", "1", "--set", "env_kwargs.mood=slow", *FLAGS]

    log = Path("sweep/logs/seed=0.log")

    def training_starts():
        return len(re.findall("^(?:Training|Resuming) ", log.read_text(), re.MULTILINE)) if log.exists() else 0

    def stopped_by(send, is_training=True):
        """Its exit status and output, once it and its children have ended."""
        starts = training_starts()
        with subprocess.Popen(
            [sys.executable, "-m", "relive", *words],
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as sweep:
            try:
                deadline = time.monotonic() + 180
                while not psutil.Process(sweep.pid).children() or (is_training and training_starts() == starts):
                    assert sweep.poll() is None and time.monotonic() < deadline
                    time.sleep(0.05)
                children = psutil.Process(sweep.pid).children()
                assert len(children) == 1
                send(sweep)
                out = sweep.communicate(timeout=120)[0]
            finally:
                sweep.kill()
        while alive := [child for child in children if is_alive(child)]:
            assert sweep.returncode == -signal.SIGKILL and time.monotonic() < deadline, alive
            time.sleep(0.05)
        return sweep.returncode, out

    status, out = stopped_by(lambda sweep: os.killpg(sweep.pid, signal.SIGINT))  # as a terminal sends Ctrl-C
    assert status == 130 and "run the same command again" in out
    assert stopped_by(subprocess.Popen.terminate, is_training=False)[0] == 143
    assert stopped_by(subprocess.Popen.kill)[0] == -signal.SIGKILL

    Path("mended").touch()
    done = command(*words, "--resume", "--json")
    assert (done.status, statuses(done)) == (0, ["finished"]) and "resuming 1 and starting 0" in done.err
    saved = re.findall(r"saved at step (\d+)", log.read_text())
    resumed = re.findall(r"Resuming \S+ from step (\d+)", log.read_text())
    assert len(saved) == 2 and resumed == saved
    quick_train("CartPole-v1", "alone", executor="eager")
    assert Path("sweep/seed=0/episodes.csv").read_bytes() == Path("alone/episodes.csv").read_bytes()
    (group,) = done.json["groups"]
    assert group["validation"]["return"]["iqm"] == json.loads(Path("alone/score.json").read_text())["return"]


@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
def test_a_second_interrupt_kills_a_run_that_hangs():
    words = ["sweep", "game.py:Game", "--seeds", "1", "--set", "env_kwargs.mood=hangs", *FLAGS]
    log = Path("sweep/logs/seed=0.log")
    with subprocess.Popen([sys.executable, "-m", "relive", *words]) as sweep:
        try:
            while not (log.exists() and "hanging" in log.read_text()):
                assert sweep.poll() is None
                time.sleep(0.05)
            (run,) = psutil.Process(sweep.pid).children()
            sweep.send_signal(signal.SIGINT)
            with pytest.raises(subprocess.TimeoutExpired):  # it waits for the run to save
                sweep.wait(1)
            sweep.send_signal(signal.SIGINT)
            assert sweep.wait() == 130
        finally:
            sweep.kill()
    assert not is_alive(run)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("words", [["sweep"], ["tune", "--trials", 1, "--over", "n_step=1,2"]], ids=["sweep", "tune"])
def test_results_from_before_the_environment_was_edited_are_not_passed_off_as_new(words):
    def start(*more):
        return command(*words, "game.py:Game", *FLAGS[:-2], "--seeds", 1, "--json", *more)

    def folder(done):
        return done.json.get("sweep") or done.json["folder"]

    first = folder(start())
    Path("game.py").write_text(f"{GAME}\n# only a comment\n")
    assert folder(start()) == first
    Path("game.py").write_text(GAME.replace("self.env.step(action)", "self.env.step(1 - action)"))
    refused = start("--out", first)
    assert (refused.status, "the source of Game" in refused.err) == (2, True)
    assert folder(start("--max-minutes", 1e-9)) != first


def test_only_an_earlier_sweep_implies_the_joint_head():
    runs = {"1_seed=0": {"agent": "dqn", "seed": 0, "env": "CartPole-v1"}}
    assert Plan([], runs).settings("1_seed=0") == runs["1_seed=0"]
    assert Plan([], runs, format=3).settings("1_seed=0")["action_branches"] is False
