"""What the command line promises to people and to scripts."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from helpers import command, command_in_new_process
from small_runs import SMALL

FLAGS = [f"--set={name}={value}" for name, value in SMALL.items() if name != "steps"]
ENV = "toy_envs:Counter"


def train(*words):
    return command("train", *words, *FLAGS)


def test_json_has_the_promised_keys():
    done = train(ENV, "--steps", 60, "--json")
    assert done.status == 0
    assert done.json["seconds"] > 0
    wanted = {"run": str(Path("runs/run_1")), "steps": 60, "updates": 20, "executor": "eager", "stopped": "steps"}
    assert {name: done.json[name] for name in wanted} == wanted


def test_flags_and_set_reach_the_run_in_any_order():
    words = ["--steps", "1e2", "--seed", 7, ENV, "--stop-at", "-1e2", "--out", "my run", "--agent", "dqn"]
    done = train(*words, "--set", "env_kwargs.length=2", "--set", "env_kwargs.ending=truncated", "--set", "N-Step = 2")
    config = tomllib.loads(Path("my run/config.toml").read_text(encoding="utf-8"))
    wanted = dict(steps=100, seed=7, stop_at=-100, n_step=2, env_kwargs={"length": 2, "ending": "truncated"})
    assert {name: config[name] for name in wanted} == wanted
    assert re.search("relive eval ['\"]my run", done.out)


def test_progress_is_plain_lines_on_stderr_when_that_is_no_terminal():
    done = train(ENV, "--steps", 60, "--set", "epsilon=0.25")
    assert re.search(r"^step 60/60  [\d,.]+ steps/s  0:00 left  mean100 15  epsilon 0.25$", done.err, re.MULTILINE)
    assert not set(done.err + done.out) & {"\r", "\x1b"}
    assert done.out.startswith("Finished at step 60")


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("", "relive --help"),
        ("trian CartPole-v1", "train"),
        ("train", "Name an environment"),
        ("train Cartpole-v1", "CartPole-v1"),
        ("train CartPole-v1 Acrobot-v1", "Did not expect Acrobot-v1"),
        ("train CartPole-v1 --steps", "expected one argument"),
        ("train CartPole-v1 --steps many", "steps must be a whole number"),
        ("train CartPole-v1 --steps -5", "at least 1"),
        ("train CartPole-v1 --step 5", "Did you mean --steps?"),
        ("train CartPole-v1 --stop_at 5", "Did you mean --stop-at?"),
        ("train CartPole-v1 --gama 0.9", "--set gamma=VALUE"),
        ("train CartPole-v1 --learning-rate=0.1", "--set learning_rate=VALUE"),
        ("train --gamma 0.9 CartPole-v1", "--set gamma=VALUE"),
        ("train CartPole-v1 gamma=0.9", "--set gamma=VALUE"),
        ("train CartPole-v1 --set gamma=0.9 n_step=2", "--set n_step=VALUE"),
        ("train CartPole-v1 --buffer-size 5", "replay_capacity"),
        ("train CartPole-v1 --set gamma", "KEY=VALUE"),
        ("train CartPole-v1 --set gamma=", "gamma must be a number"),
        ("train CartPole-v1 --set gamma.x=1", "gamma must be a number"),
        ("train CartPole-v1 --set gamma=1 --set gamma=0", "twice"),
        ("train CartPole-v1 --set steps=5 --steps 6", "Keep one"),
        ("train CartPole-v1 --set output=here", "Did you mean out?"),
        ("train CartPole-v1 --set self=1", "self"),
        ("train CartPole-v1 --set resume=true", "not a setting"),
        ("train CartPole-v1 --set encoder=Net", "file.py:Name"),
        ("train CartPole-v1 --agent MaskablePPO", "Use ppo"),
        ("train CartPole-v1 --config absent.toml", "absent.toml"),
        ("train CartPole-v1 --resume", "--out"),
        ("resume absent", "not a run folder"),
    ],
)
def test_a_mistake_exits_2_with_a_few_lines(words, remedy):
    for flags in ([], ["--json"]):
        done = command(*words.split(), *flags)
        assert (done.status, done.out) == (2, "")
        assert done.err.startswith("Error: ")
        assert remedy in done.err
        assert len(done.err.splitlines()) <= 3
    assert not Path("runs").exists()


@pytest.mark.parametrize("place", ["__init__", "reset", "step"])
def test_an_exception_in_the_users_code_keeps_its_traceback(place):
    lines = ["from toy_envs import Counter", "class Env(Counter):", f"    def {place}(self, *args, **kwargs):"]
    Path("mine.py").write_text("\n".join([*lines, "        raise ValueError('my own fault')"]))
    with pytest.raises(ValueError, match="my own fault") as raised:
        train("mine.py:Env", "--json")
    assert (Path(raised.traceback[-1].path).name, raised.traceback[-1].name) == ("mine.py", place)


NOISY = """
import atexit, ctypes, os, sys
import gymnasium as gym

print("on import")
atexit.register(print, "at exit")

def make():
    print("from Python")
    os.write(1, b"from a descriptor")
    sys.__stdout__.write("from the first stream")
    if os.name == "posix":
        ctypes.CDLL(None).puts(b"from C")  # held in C's own buffer until the process ends
    return gym.make("CartPole-v1")
"""


def test_json_is_alone_on_stdout_however_the_environment_prints():
    Path("noisy.py").write_text(NOISY)
    done = command_in_new_process("train", "noisy.py:make", "--steps", 30, "--json", *FLAGS)
    assert done.json["steps"] == 30
    for words in ("on import", "at exit", "from Python", "from a descriptor", "from the first stream"):
        assert words in done.err


@pytest.mark.parametrize(
    ("words", "status", "slow"),
    [
        (["--help"], 0, {"torch", "numpy", "gymnasium", "relive.agents.registry"}),
        (["train", "CartPole-v1", "--set", "gama=1"], 2, {"torch"}),
        (["train", "CartPole-v1", "--dry-run"], 0, {"torch"}),
    ],
)
def test_help_and_mistakes_do_not_wait_for_torch(words, status, slow):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "relive", *words], capture_output=True, text=True)
    imported = set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))
    assert done.returncode == status
    assert "relive.cli.main" in imported
    assert not imported & slow
    assert "Traceback" not in done.stderr
