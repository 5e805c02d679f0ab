"""`train` and `Training`: events, leaving the loop, run folders and the display."""

import io
import math
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import read_rows
from small_runs import Run, refusal, small
from toy_envs import Counter, Maker

import relive
from relive.core.run_dir import RunFolder

SEEN = np.array([0.01, -0.2, 0.03, 0.1])


def test_events_come_in_order_and_hold_only_finite_numbers():
    run = Run(Counter(7), log_every_steps=25, info_last=["count", "absent"])
    assert (run.events[0].kind, run.events[-1].kind) == ("start", "end")
    assert [event.step for event in run.events] == sorted(event.step for event in run.events)
    assert run.metric("episode", "return") == dict.fromkeys(range(7, 61, 7), 28)
    assert [event.step for event in run.of_kind("progress")] == [25, 50, 60]
    assert all(math.isfinite(value) for event in run.events for value in event.metrics.values())
    assert "never held 'absent'" in run.notices


def test_episodes_csv_has_a_row_for_each_episode():
    rows = read_rows(Run(Counter, envs=2, steps=22, info_sum="count").result.run / "episodes.csv")
    found = [[row[name] for name in ("step", "return", "length", "info_count")] for row in rows]
    assert found == [[step, 15, 5, 15] for step in (9, 10, 19, 20)]


def test_on_event_sees_what_the_loop_does():
    seen = []
    relive.train(Counter, on_event=seen.append, progress=False, **small())
    assert [(one.kind, one.step) for one in seen] == [(one.kind, one.step) for one in Run(Counter).events]
    with pytest.raises(relive.ReliveError, match="on_event must be a function"):
        relive.train(Counter, on_event=[])


@pytest.mark.parametrize("kind", ["start", "episode", "progress", "validation"])
def test_break_saves_and_a_new_loop_ends_as_an_unbroken_run_does(kind):
    settings = small(steps=150, envs=2, log_every_steps=45, validation=True, validation_every_steps=70)
    training = relive.Training("CartPole-v1", **settings)
    for event in training:
        if event.kind == kind:
            break
    assert (training.result.stopped, training.result.steps) == ("caller", event.step)
    assert relive.load(training.run, "last").step == event.step

    assert list(training)[-1].step == 150
    unbroken = relive.train("CartPole-v1", progress=False, **settings)
    assert read_rows(training.run / "episodes.csv") == read_rows(unbroken.run / "episodes.csv")
    assert training.result.policy.values(SEEN).tolist() == unbroken.policy.values(SEEN).tolist()


def test_a_loop_that_is_left_suspended_is_saved_when_the_program_ends():
    program = (
        "import relive; events = iter(relive.Training('CartPole-v1', out='run', executor='eager', log_every_steps=50));"
        "print(next(event.step for event in events if event.step))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert relive.load("run", "last").step == int(done.stdout) > 0


def test_an_exception_in_on_event_saves_closes_and_passes_on():
    def complain(event):
        if event.step >= 30:
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        relive.train(maker := Maker(), out="run", on_event=complain, progress=False, **small())
    assert relive.load("run").step == 30
    assert maker.made[0].is_closed


def test_the_result_comes_only_after_the_loop():
    training = relive.Training(Counter, **small())
    with pytest.raises(relive.ReliveError, match="no result yet"):
        training.result  # noqa: B018
    list(training)
    assert (training.result.steps, training.result.episodes, training.result.updates) == (60, 12, 20)


def test_the_live_policy_follows_training_and_using_it_changes_nothing():
    training, values = relive.Training("CartPole-v1", **small(log_every_steps=10)), {}
    for event in training:
        training.policy.act(SEEN, explore=True)
        values[event.step] = tuple(training.policy.values(SEEN))
    assert len({values[step] for step in (30, 40, 50, 60)}) == 4
    assert values[60] == pytest.approx(Run("CartPole-v1").result.policy.values(SEEN), abs=1e-5)


def test_a_seed_repeats_a_run_and_leaves_the_global_generators_alone():
    def values(seed):
        return Run("CartPole-v1", seed=seed).result.policy.values(SEEN).tolist()

    first = values(0)
    torch.manual_seed(5), np.random.seed(5)
    assert first == values(0) != values(1)
    assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(5))
    assert np.random.random() == np.random.RandomState(5).random()


def test_training_works_outside_the_main_thread():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(Run, Counter).result().result.updates == 20


def test_runs_are_numbered_past_whatever_is_there():
    for name in ("run_old", "run_2", "run_9_copy"):
        Path("runs", name).mkdir(parents=True)
    Path("runs/run_3").touch()
    assert [Run(Counter).result.run for _ in range(2)] == [Path("runs/run_4"), Path("runs/run_5")]


def test_runs_that_start_at_once_get_different_folders():
    with ThreadPoolExecutor(8) as pool:
        names = {folder.path.name for folder in pool.map(lambda _: RunFolder.numbered(), range(40))}
    assert names == {f"run_{number}" for number in range(1, 41)}


def test_nothing_is_overwritten():
    Run(Counter, out="run")
    Path("notes").mkdir()
    Path("notes/mine.txt").write_text("mine")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert "already holds a run" in refusal(Counter, out="run")
    assert "not an empty folder" in refusal(Counter, out="notes")
    assert "not an empty folder" in refusal(Counter, out="notes/mine.txt")
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_without_progress_only_notices_are_printed(capsys):
    relive.train(Counter, progress=False, **small())
    assert capsys.readouterr() == ("", "")
    relive.train(Counter, progress=False, **small(steps=10))
    assert capsys.readouterr().err.startswith("The run ended before its first update")


def test_a_terminal_gets_a_live_bar(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    relive.train(Counter, **small(steps=..., episodes=12, epsilon=0.25, out="[red]run"))
    shown = terminal.getvalue()
    assert re.search(r"step 60  episode 12/12  [\d,.]+ steps/s  0:00 left\s+mean100 15  epsilon 0.25", shown)
    assert "The run is [red]run." in shown
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")  # the cursor is shown again
    assert sys.stderr is terminal
