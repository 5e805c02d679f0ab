"""Actors in other processes: the steps that they send, that runs repeat, and how their faults end."""

import functools
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from actor_envs import Counter
from helpers import command, read_rows
from run_tools import Drift, differences, resume, train, train_until
from small_runs import Run, refusal

import relive

SHORT = dict(steps=200, warmup_steps=40, actor_request_steps=16, validation=False, tensorboard=False)
TRACED = dict(executor="auto")  # so that actors start without torch
NO_VALIDATION = ["last.safetensors", "episodes.csv"]


def survivors(wait_seconds=0):
    """Returns those still alive of the processes that stepped a Counter, or that it started."""

    def is_alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    pids, deadline = {int(path.stem) for path in Path().glob("*.pid")} - {os.getpid()}, time.monotonic() + wait_seconds
    assert pids
    while any(map(is_alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return list(filter(is_alive, pids))


def assert_all_true(run, count):
    transitions = run.transitions()
    assert len(transitions) == count
    for (name, step, _), action, reward, next_ids, end in transitions:
        assert (next_ids, reward, end) == ([name, step + 1, action], action, "truncated" * (step == 9))


def test_actors_deliver_true_steps_at_the_configured_replay_ratio_and_are_logged_apart():
    run = Run(
        Counter,
        actors=3,
        envs=2,
        steps=240,
        actor_request_steps=8,
        epsilon_ladder=0.5,
        log_every_steps=120,
        executor="auto",
    )
    assert_all_true(run, 240)
    assert (run.result.updates, run.notices) == (110, "")
    assert len({one.observation[0] for one in run.transitions()}) == 24  # no two environments share a seed
    episodes = read_rows(run.result.run / "episodes.csv")
    assert sorted(row["env"] for row in episodes) == sorted([*range(6)] * 4)
    assert {(row["actor"], row["env"] // 2, row["epsilon"]) for row in episodes} == {
        (actor, actor, 0.5 ** (1 + 3.5 * actor)) for actor in range(3)
    }
    last = read_rows(run.result.run / "progress.csv")[-1]
    own = [row["return"] for row in episodes if row["actor"] == 1 and row["step"] > 120]
    assert (last["actor_1_return"], last["actor_2_epsilon"]) == (pytest.approx(np.mean(own)), 0.5**8)
    assert command("report", run.result.run).status == 0
    assert "actor 2" in (run.result.run / "report.html").read_text(encoding="utf-8")
    assert [path.read_text() for path in Path().glob("*.pid")] == ["False"] * 3  # none needed torch
    assert {path.stem for path in Path().glob("*.pid")} < {path.stem for path in Path().glob("*.closed")}
    assert survivors() == []


@pytest.mark.parametrize(("every", "changes"), [(None, True), (10**6, False)])
def test_actors_act_with_the_weights_of_the_set_interval(every, changes):
    """Action 3 pays most. Greedy actors find that only if new weights reach them."""
    settings = dict(epsilon=0, gamma=0, warmup_steps=64, learning_rate=0.03, executor="auto", batch_size=32)
    run = Run(Counter, actors=1, steps=400, actor_request_steps=16, weights_every_steps=every, seed=2, **settings)
    actions = [one.action for one in run.transitions()]
    assert np.mean(np.equal(actions[64:80], 3)) < 0.9  # by the first weights
    assert (np.mean(np.equal(actions[-100:], 3)) > 0.95) == changes


CASES = {
    "four actors": dict(actors=4, weights_every_steps=40, validation=True, validation_every_steps=50, noisy=True),
    "sac with goals": dict(actors=2, env="sample_envs:Slider", envs=3, history=2, updates_per_step=0.3),
    "a3c, validated apart": dict(
        actors=1, agent="a3c", warmup_steps=None, validation=True, validation_process=True, validation_every_steps=50
    ),
    "a game": dict(actors=1, env="player_envs:Crowded", env_kwargs={"noisy": True}, exploration="boltzmann"),
}


@pytest.mark.parametrize("settings", CASES.values(), ids=CASES)
def test_a_run_repeats_and_resumes_exactly(settings):
    """The broken run's first part is a second run with the same seed."""
    settings = SHORT | settings | dict(checkpoint_every_steps=133)
    assert train("unbroken", **settings).updates > 10
    assert train_until(133, "broken", **settings).steps == 133
    assert resume("broken") == []
    assert differences("unbroken", "broken") == []


def test_a_script_needs_no_guard_and_may_give_a_lambda_or_register_an_id():
    Path("script.py").write_text(
        "import gymnasium as gym, relive\n"
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "print('the script ran')\n"
        "class Mine(CartPoleEnv):\n"
        "    def step(self, action):\n"
        "        return (lambda seen, _, *rest: (seen, PAY, *rest))(*super().step(action))\n"
        "PAY = 7.0\n"
        "gym.register('Mine-v0', '__main__:Mine', max_episode_steps=3)\n"
        "settings = dict(actors=1, steps=30, warmup_steps=30, report=False, progress=False, validation=False)\n"
        "relive.train('Mine-v0', out='id', **settings)\n"
        "gym.register('CartPole-v1', Mine, max_episode_steps=2)\n"
        "relive.train(lambda: gym.make('CartPole-v1'), out='lambda', **settings)\n"
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "the script ran\n"), done.stderr
    assert [{row["return"] for row in read_rows(f"{run}/episodes.csv")} for run in ("id", "lambda")] == [{21}, {14}]


@pytest.mark.parametrize(("fault", "words"), [("kill", "was killed by SIGKILL"), ("hang", "no sign of life for 3 s")])
def test_a_lost_actor_is_replaced_and_its_open_episode_is_cut_short(fault, words):
    kwargs = dict(fault=fault, has_helper=True)
    run = Run(Counter, env_kwargs=kwargs, actors=1, steps=64, actor_request_steps=8, actor_timeout_seconds=3, **TRACED)
    assert words in run.notices
    assert "replaced (1 of at most 3 times)" in run.notices
    assert_all_true(run, 64)
    names = [one.observation[0] for one in run.transitions()]
    assert [names.count(name) for name in dict.fromkeys(names)] == [10, 10, 4, 10, 10, 10, 10]
    assert survivors(5) == []


def test_after_the_stated_replacements_the_run_is_saved_and_stops():
    settings = dict(env_kwargs=dict(fault="kill", times=2), actors=1, actor_restarts=1, actor_request_steps=8)
    with pytest.raises(relive.ReliveError, match=r"Actor 0 was killed by SIGKILL, and actor_restarts=1"):
        train("run", Counter, **SHORT | settings)
    assert survivors() == []
    assert relive.load("run", "last").step == 48


def test_an_exception_in_an_actor_comes_with_its_traceback_after_a_checkpoint():
    settings = SHORT | dict(env_kwargs=dict(fault="raise"), actors=1, actor_request_steps=8)
    with pytest.raises(ZeroDivisionError, match="the simulator broke") as raised:
        train("run", Counter, **settings)
    assert "in _misbehave" in str(raised.value.__cause__)
    assert "last saved at step 24" in raised.value.__notes__[0]
    assert survivors() == []
    assert resume("run") == []
    train("unbroken", Counter, **settings)
    assert differences("unbroken", "run", NO_VALIDATION) == []


def test_no_process_outlives_a_killed_learner_even_if_it_hangs():
    environment = Path(__file__).parents[1] / "support/actor_envs.py"
    words = ["train", f"{environment}:Counter", "--out", "run", "--steps", "200", "--set", "actors=2"]
    words += [f"--set={one}" for one in ("env_kwargs.fault=spin", "env_kwargs.has_helper=true", "validation=false")]
    with subprocess.Popen([sys.executable, "-m", "relive", *words], stderr=subprocess.DEVNULL) as learner:
        while learner.poll() is None and not (Path("fault_0").exists() and len(list(Path().glob("*.pid"))) == 4):
            time.sleep(0.05)
        assert len(survivors()) == 4
        learner.kill()
    assert survivors(20) == []
    assert command("resume", "run", "--json").json["steps"] == 200


def test_a_validation_process_gives_the_results_that_this_one_does():
    settings = dict(steps=400, validation_every_steps=100, keep_validation_weights=True)
    train("here", **settings)
    train("apart", validation_process=True, **settings)
    assert differences("here", "apart") == differences("here", "apart", ["weights/step_200.safetensors"]) == []
    result = train("early", validation_process=True, stop_at=-99, **settings)
    assert (result.stopped, result.steps, result.policy.step) == ("stop_at", 300, 200)


@pytest.mark.parametrize("settings", [dict(actor_devices=["cpu", "cpu"]), dict(executor="eager")])
def test_a_large_batch_is_acted_on_in_chunks_with_the_same_result(settings):
    common = dict(envs=11, steps=330, validation=False, executor=settings.get("executor", "auto"))
    train("whole", **common)
    train("split", acting_chunk_rows=3, **common | settings)
    assert differences("whole", "split", ["episodes.csv"]) == []


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (Drift(), dict(actors=2), "already made, and another process needs its own"),
        (
            functools.partial(lambda lock: Drift(), threading.Lock()),
            dict(actors=1),
            "cannot be sent to another process",
        ),
        (Drift, dict(weights_every_steps=5), "cannot apply without actors"),
        (Drift, dict(ray_address="local"), "cannot apply without actors"),
        (Drift, dict(actors=1, actor_devices="gpu"), "cpu, cuda or cuda:N"),
        (Drift, dict(agent="TRPO"), "no agent TRPO. Use ppo"),
    ],
)
def test_what_cannot_be_distributed_is_refused(env, settings, words):
    assert words in refusal(env, **settings)
    assert not Path("runs").exists()


def test_a_long_replay_on_resume_is_no_hang_and_the_executor_may_change():
    def slow():
        return gym.wrappers.TransformReward(Counter(), lambda reward: time.sleep(0.03) or reward)

    train("run", slow, **SHORT | dict(actors=1, envs=16, steps=128, actor_timeout_seconds=3))
    assert [one for one in resume("run", env=slow, steps=150, executor="eager") if "rounding" not in one] == []


def test_an_exception_in_validation_comes_after_a_checkpoint():
    with pytest.raises(ZeroDivisionError) as raised:
        train("run", validation_env_kwargs={"fails_at": 3}, validation_every_steps=150)
    assert "last saved at step 152" in raised.value.__notes__[0]  # where the training episode ended
