import itertools
import shutil
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import command, quick_flags, read_rows
from run_tools import (
    SETTINGS,
    Drift,
    checkpoint,
    contents,
    differences,
    resume,
    timeless_progress,
    train,
    train_until,
    weights,
)
from torch import nn

import relive
from relive.builder.config import read_config
from relive.core import hardware
from relive.core.files import load_state
from relive.core.run_dir import RunFolder
from relive.training.storage.checkpoints import Checkpoints

TRAINED_FILES = ("last.safetensors", "episodes.csv")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    train(folder / "unbroken")
    train_until(200, folder / "half")
    return folder


@pytest.fixture
def unbroken(made):
    return made / "unbroken"


@pytest.fixture
def half(made):
    return shutil.copytree(made / "half", Path("half"))


def test_schedules_and_counts_go_on_where_they_were():
    train_until(200, "run", epsilon_decay_steps=400, epsilon_end=0.2, learning_rate=0.01, learning_rate_end_share=0.5)
    assert resume("run") == []
    row = read_rows("run/progress.csv")[2]
    assert (row["step"], row["updates"]) == (300, 100)
    assert row["epsilon"] == pytest.approx(1 - 0.8 * 300 / 400)
    assert row["learning_rate"] == pytest.approx(0.01 - 0.005 * 300 / 400)
    state = checkpoint("run")
    assert state["model"]["updaters"]["0"]["count"] == 150
    assert state["replay"]["end"] == 400 + sum(state["actor"]["begun"])


def test_a_moved_and_renamed_folder_resumes(half, unbroken, monkeypatch):
    Path("année 2").mkdir()
    moved = half.rename("année 2/my run").absolute()
    monkeypatch.chdir("année 2")
    assert resume("my run") == []
    assert differences(unbroken, moved) == []


@pytest.mark.parametrize(
    "settings",
    [
        dict(validation=False),
        dict(validation_every_steps=37, validation_epsilon=0.3, keep_validation_weights=True),
        dict(checkpoint_every_seconds=0.02),
        dict(log_every_steps=7, histogram_every_steps=33),
        dict(tensorboard=False, log_every_steps=10_000),
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_watching_and_saving_change_nothing_that_is_learned(unbroken, settings):
    train("run", **settings)
    assert differences(unbroken, "run", TRAINED_FILES) == []


def test_the_saved_config_repeats_the_run(unbroken):
    assert command("train", "--config", unbroken / "config.toml", "--out", "again").status == 0
    assert differences(unbroken, "again", (*TRAINED_FILES, "config.toml")) == []


def test_one_command_starts_goes_on_and_says_which(unbroken):
    words = ["train", "run_tools:Drift", *quick_flags(), "--set=report=false", "--out", "my run", "--resume", "--json"]
    first = command(*words, "--max-minutes", "1e-9")
    assert (first.status, first.json["stopped"]) == (0, "max_minutes")
    assert 0 < first.json["steps"] < 400
    assert "starting a new run" in first.err
    assert f"To go on: relive resume {RunFolder('my run').quoted}" in first.err
    assert "max_minutes" not in Path("my run/config.toml").read_text()

    second = command(*words)
    assert f"Resuming my run from step {first.json['steps']}." in second.err
    assert (second.json["steps"], second.json["stopped"]) == (400, "steps")

    third = command(*words)
    assert (third.status, third.json["steps"]) == (0, 400)
    assert "already finished" in third.err
    assert differences(unbroken, "my run") == []


def test_settings_left_automatic_keep_their_first_values():
    automatic = dict(steps=None, stop_at=None, validation_share=None, warmup_steps=None, replay_capacity=None)
    for _ in range(2):
        relive.train("CartPole-v1", out="run", resume=True, max_minutes=1e-9, report=False, hidden=[4], **automatic)
        stored = read_config("run/config.toml")
        assert [stored[name] for name in list(automatic)[:4]] == [50_000, 475, 0.15, 1000]


def test_extending_a_finished_run_stretches_no_schedule(unbroken):
    train("run", steps=250, epsilon_decay_steps=180, learning_rate_decay_steps=400)
    assert command("resume", "run", "--steps", "4e2", "--json").json["steps"] == 400
    assert differences(unbroken, "run", TRAINED_FILES) == []
    resume("run", steps=500)
    assert read_rows("run/progress.csv")[-1]["learning_rate"] == pytest.approx(0.05 * 1e-3)
    assert read_config("run/config.toml")["steps"] == 500


def test_a_solved_run_stays_solved_until_it_is_given_more():
    settings = dict(stop_at=-50, validation_every_steps=150)
    first = train("run", **settings)
    assert (first.stopped, first.policy.step) == ("stop_at", 150) and first.steps < 150 + 23  # its episode's end
    assert train("run", **settings, resume=True).steps == first.steps
    assert relive.resume("run", steps=None, progress=False).steps == first.steps
    shutil.copytree("run", "copy")
    longer, harder = relive.resume("run", steps=350, progress=False), relive.resume("copy", stop_at=50, progress=False)
    assert (longer.steps, longer.stopped, harder.steps, harder.stopped) == (350, "steps", 400, "steps")


def test_a_run_limited_by_episodes_is_extended_by_either_limit():
    assert train("run", steps=None, episodes=12).episodes == 12
    assert relive.resume("run", episodes=15, progress=False).episodes == 15
    assert relive.resume("run", steps=450, progress=False).steps == 450


def test_one_lucky_episode_solves_nothing():
    result = train("run", validation=False, stop_at=-50, steps=5000)
    assert (result.stopped, result.episodes) == ("stop_at", 100)


@pytest.mark.parametrize(
    "settings, words",
    [
        (dict(gamma=0.5), "gamma = 0.99, and cannot resume with 0.5"),
        (dict(agent=relive.DQN(n_step=1)), "n_step = 4"),
        (dict(seed=1), "seed = 0"),
        (dict(envs=2), "envs = 1"),
        (dict(env="CartPole-v1"), "cannot resume with CartPole-v1"),
        (dict(env_kwargs={"actions": 2}), "env_kwargs"),
        (dict(wrappers=["FlattenObservation"]), "wrappers"),
        (dict(steps=150), "already taken 200 steps"),
        (dict(gama=0.5), "Did you mean gamma"),
        (dict(env=lambda: Drift(shape=(5,))), "differs from this run.s in observation"),
        (dict(env=lambda: Drift(actions=2)), "does not fit"),
    ],
)
def test_a_conflict_is_refused_and_changes_nothing(half, settings, words):
    before = contents(half)
    with pytest.raises(relive.ReliveError, match=words):
        resume(half, **settings)
    assert contents(half) == before


def test_agreeing_and_harmless_settings_are_accepted(half, unbroken):
    assert resume(half, gamma="0.99", hidden=[16], log_every_steps=30, histogram_every_steps=50, steps=300) == []
    assert resume(half, tensorboard=False, steps=400) == []
    assert differences(unbroken, half, TRAINED_FILES) == []
    assert [row["step"] for row in read_rows(half / "progress.csv")][:4] == [100, 200, 210, 240]


@pytest.mark.parametrize(
    "edit, words",
    [
        (lambda text: text.replace("gamma = 0.99", "gamma = 0.5"), "Put back gamma = 0.99"),
        (lambda text: text.replace("hidden = [16]", "hidden = [1000000, 1000000]"), r"Put back hidden = \[16\]"),
        (lambda text: text[: text.index("\nbatch_size")], "Put back batch_size = 8"),
        (lambda text: text[: text.index("agent =")], "cut short"),
    ],
)
def test_an_edited_config_cannot_change_the_run_unnoticed(half, edit, words):
    (half / "config.toml").write_text(edit((half / "config.toml").read_text()))
    with pytest.raises(relive.ReliveError, match=words):
        resume(half)


def test_a_config_of_the_users_own_is_not_taken_for_a_run():
    Path("mine").mkdir()
    Path("mine/config.toml").write_text(text := 'env = "CartPole-v1"  # my notes\n')
    finished = command("train", "--config", "mine/config.toml", "--out", "mine", "--resume")
    assert (finished.status, Path("mine/config.toml").read_text()) == (2, text)
    assert "another --out" in finished.err


@pytest.mark.parametrize(
    "name, make",
    [
        ("env", lambda: lambda: Drift()),
        ("env", Drift),
        ("encoder", lambda: lambda: nn.Linear(3, 5)),
        ("wrappers", lambda: [lambda env: gym.wrappers.TimeLimit(env, 9)]),
    ],
    ids=["lambda", "instance", "encoder", "wrapper"],
)
def test_code_without_a_name_is_asked_for_again(name, make):
    train("unbroken", **{name: make()})
    train_until(200, "run", **{name: make()})
    with pytest.raises(relive.ReliveError, match=f"Pass it again: {name}="):
        resume("run")
    assert resume("run", **{name: make()}) == []
    assert differences("unbroken", "run") == []


def test_an_object_passed_on_resume_does_not_erase_the_codes_name(half):
    resume(half, env=lambda: Drift())
    assert read_config(half / "config.toml")["env"].endswith("run_tools.py:Drift")


def test_code_that_has_moved_is_named_again():
    source = "from run_tools import Drift\nfrom gymnasium import Wrapper\n"
    Path("old.py").write_text(source)
    train_until(200, "run", "old.py:Drift", wrappers=["old.py:Wrapper"])
    Path("old.py").rename("new.py")
    assert "old.py" in command("resume", "run").err
    assert command("resume", "run", "--set=env=new.py:Drift", "--set=wrappers=new.py:Wrapper").status == 0
    assert "old.py" not in Path("run/config.toml").read_text()


class Unseeded(Drift):
    def reset(self, *, seed=None, options=None):
        return super().reset()


@pytest.mark.parametrize(
    "settings, cause",
    [
        (dict(env=lambda: gym.vector.SyncVectorEnv([Drift, Drift])), "vector environment"),
        (dict(env=Unseeded), "chance of its own"),
        (dict(env=Drift, replay_on_resume=False), "replay_on_resume is off"),
    ],
    ids=["vector", "unseeded", "forbidden"],
)
def test_an_inexact_resume_says_why_and_joins_no_episodes(settings, cause):
    training = relive.Training(out="run", **SETTINGS | settings, checkpoint_every_steps=1, validation=False)
    ended_at = 0
    for event in training:
        ended_at = event.step if event.kind == "episode" else ended_at
        if event.step >= 20 and event.step > ended_at:  # inside an episode
            break
    first_new_row = checkpoint("run")["replay"]["end"]
    [notice] = resume("run", env=settings["env"], checkpoint_every_steps=None)
    assert "not exact" in notice and cause in notice
    state = checkpoint("run")
    assert state["clock"]["steps"] == 400
    previous = load_state(Path("run/checkpoint", state["replay"]["segments"][0]["file"]), "replay")
    assert not set(previous["previous"][first_new_row:]) & set(range(first_new_row))


def test_no_action_is_repeated_when_that_is_forbidden(half):
    env = Drift()
    resume(half, env=iter([env, Drift()]).__next__, replay_on_resume=False)
    assert env.total_steps == 200


def test_other_rounding_is_announced(half):
    [notice] = resume(half, executor="eager")
    assert "executor native" in notice and "executor eager" in notice and "rounding may differ" in notice


@pytest.mark.parametrize("step", [1, 57, 333])
def test_an_error_in_the_environment_saves_every_step_before_it(unbroken, step):
    with pytest.raises(ZeroDivisionError) as caught:
        train("run", lambda: Drift(fails_at=step), validation_env=Drift)
    assert caught.value.__notes__ == [f'The run was last saved at step {step - 1}. To go on: relive.resume("run")']
    assert checkpoint("run")["clock"]["steps"] == relive.load("run", "last").step == step - 1
    assert resume("run", env=Drift) == []
    assert differences(unbroken, "run") == []
    assert timeless_progress("run") == timeless_progress(unbroken)


@pytest.mark.parametrize(
    "settings", [{}, dict(envs=3, history=2, prioritized=True, noisy=True), dict(agent="a3c", envs=8)]
)
@pytest.mark.parametrize(("method", "call"), [("reset", 3), ("reset", 12), ("step", 200)])
def test_a_resume_after_an_error_in_any_call_is_exact(settings, method, call):
    calls = itertools.count(1)

    def breaking():
        env = Drift()
        sound = getattr(env, method)

        def broken(*arguments, **named):
            try:
                return sound(*arguments, **named) if next(calls) != call else {}["part"]
            except KeyError:
                raise OSError("the simulator broke")  # noqa: B904, as the error before it must still be shown

        setattr(env, method, broken)
        return env

    fresh = dict.fromkeys(["warmup_steps", "updates_per_step", "batch_size"]) if "agent" in settings else {}
    with pytest.raises(OSError, match="simulator broke") as caught:
        train("run", breaking, validation_env=Drift, **settings | fresh)
    assert isinstance(caught.value.__context__, KeyError) and not caught.value.__suppress_context__
    assert checkpoint("run")["clock"]["steps"] > 0 or call == 3
    assert resume("run", env=Drift) == []
    train("unbroken", **settings | fresh)
    assert differences("unbroken", "run") == []


def test_the_environments_error_is_lost_neither_to_a_break_nor_to_a_failed_save(monkeypatch):
    def refuse(*_):
        raise relive.ReliveError("The disk is full.")

    with pytest.raises(ZeroDivisionError):
        for event in relive.Training(lambda: Drift(fails_at=9), out="left", **SETTINGS):
            if event.kind == "checkpoint" and event.step:
                break
    training = relive.Training(lambda: Drift(fails_at=9), out="full", **SETTINGS)
    monkeypatch.setattr(Checkpoints, "save", refuse)
    with pytest.raises(ZeroDivisionError) as caught:
        list(training)
    assert "disk is full" in caught.value.__notes__[0] and "last saved at step 0" in caught.value.__notes__[1]


def test_an_error_in_a_vector_environment_saves():
    def vector(fails_at=None):
        return gym.vector.SyncVectorEnv([lambda: Drift(fails_at=fails_at)] * 2, autoreset_mode="SameStep")

    with pytest.raises(ZeroDivisionError):
        train("run", lambda: vector(100), validation_env=Drift)
    assert checkpoint("run")["clock"]["steps"] == 2 * 99
    assert "not exact" in " ".join(resume("run", env=vector))
    assert checkpoint("run")["clock"]["steps"] == 400


def test_an_error_in_the_callers_hook_saves():
    def hook(event):
        if event.step == 200:
            raise KeyError("tracker")

    with pytest.raises(KeyError):
        train("run", on_event=hook)
    assert checkpoint("run")["clock"]["steps"] == 200


def test_a_new_loop_over_a_training_misses_no_event():
    def lasting(events):
        return [(event.kind, event.step) for event in events if event.kind in ("episode", "progress", "validation")]

    settings = SETTINGS | dict(validation_every_steps=200)
    training, seen = relive.Training(Drift, out="run", **settings), []
    for event in training:
        seen.append(event)
        if event.kind == "validation":  # that step's progress is still to come
            break
    assert lasting([*seen, *training]) == lasting(relive.Training(Drift, out="unbroken", **settings))


def test_each_validations_weights_are_kept_on_request():
    train("run", validation_every_steps=150, keep_validation_weights=True, checkpoint_every_steps=250)
    assert list(RunFolder("run").kept_weights()) == [150, 300, 400]
    train_until(300, "stopped", validation_every_steps=150)
    kept, then = weights("run", "weights/step_300"), weights("stopped")
    assert all(np.array_equal(kept[name], then[name]) for name in then)
    assert relive.load("run", which=300).step == 300
    with pytest.raises(relive.ReliveError, match="150, 300, 400"):
        relive.load("run", which=200)

    max(Path("run/checkpoint").glob("state_*")).unlink()  # as if it had crashed after step 250
    relive.resume("run", max_minutes=1e-9, progress=False)
    assert list(RunFolder("run").kept_weights()) == [150]


def test_each_lane_of_a_vector_environment_plays_an_equal_share(unbroken):
    def limited(steps):
        return lambda: gym.wrappers.TimeLimit(Drift(), steps)

    vector = gym.vector.SyncVectorEnv([limited(1), limited(2)])
    assert sorted(relive.evaluate(unbroken, vector, episodes=10).lengths) == [1] * 5 + [2] * 5


def test_runs_that_start_at_once_get_their_own_folders():
    for name in ("run_old", "run_2"):
        Path("runs", name).mkdir(parents=True)
    barrier, names = threading.Barrier(8), []

    def start():
        barrier.wait()
        names.append(RunFolder.numbered().path.name)

    threads = [threading.Thread(target=start) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(names) == {f"run_{number}" for number in range(3, 11)}
    assert train(None, steps=5).run == Path("runs/run_11")


def test_an_existing_run_or_folder_is_never_overwritten(half):
    before = contents(half)
    with pytest.raises(relive.ReliveError, match="already holds a run"):
        train(half)
    with pytest.raises(relive.ReliveError, match="not an empty folder"):
        train(half / "checkpoint", resume=True)
    assert contents(half) == before


@pytest.fixture
def large_machine(monkeypatch):
    monkeypatch.setattr(hardware.os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr(hardware, "_CGROUPS", Path("groups"))
    monkeypatch.setattr(hardware, "_OWN_CGROUP", Path("own"))
    for name in hardware._ALLOTTED_CPUS:
        monkeypatch.delenv(name, raising=False)


def test_a_batch_jobs_limits_are_found_above_its_own_group(large_machine):
    assert hardware.usable_cpus() == 64
    Path("own").write_text("0::/job/step\n")
    Path("groups/job/step").mkdir(parents=True)
    Path("groups/job/step/cpu.max").write_text("max 100000\n")
    Path("groups/job/cpu.max").write_text("250000 100000\n")
    Path("groups/job/memory.max").write_text("123456789\n")
    assert (hardware.usable_cpus(), hardware.usable_memory_bytes()) == (3, 123456789)


@pytest.mark.parametrize("variable", ["SLURM_CPUS_PER_TASK", "NSLOTS"])
def test_threads_stay_within_the_cpus_allotted(large_machine, monkeypatch, variable, capsys):
    monkeypatch.setenv(variable, "1")
    train("run", threads=8, steps=5)
    assert "not 8: no more CPUs are allotted" in capsys.readouterr().err
    assert "threads 1" in checkpoint("run")["platform"]
