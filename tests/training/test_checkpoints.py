"""The replay on disk, the lock, and real kills."""

import random
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import command
from run_tools import SETTINGS, Drift, checkpoint, contents, differences, resume, train, train_until

import relive
from relive.core.types import FIRST, Field, Steps
from relive.replay.buffer import ReplayBuffer
from relive.training.storage import checkpoints
from relive.training.storage.checkpoints import Checkpoints

FIELDS, ACTION = (Field("observation", (), (), "int64"),), Field("action", (), (), "int64")
STATE = {"clock": {"steps": 0}}


@pytest.fixture
def buffer(monkeypatch):
    """Holds 100 rows, and is saved in segments of 10."""
    buffer = ReplayBuffer(FIELDS, ACTION, 100)
    monkeypatch.setattr(checkpoints, "SEGMENT_BYTES", 10 * buffer.row_bytes)
    return buffer


def add_rows(buffer, count):
    """Each row's observation is its id, and an episode has seven."""
    for _ in range(count):
        steps = Steps.empty(1, FIELDS, ACTION)
        steps.observation["observation"][0], steps.flags[0] = buffer.end, FIRST * (buffer.end % 7 == 0)
        buffer.add(steps)


def loaded_rows(capacity=100):
    buffer = ReplayBuffer(FIELDS, ACTION, capacity)
    notices = Checkpoints(Path("saved")).load(buffer)[1]
    return buffer.read(buffer.oldest, buffer.end)["observation/observation"].tolist(), notices


def segment_starts(pattern="*"):
    return sorted(int(file.stem.split("_")[2]) for file in Path("saved").glob(f"replay_{pattern}"))


def test_only_new_rows_are_written(buffer):
    saver = Checkpoints(Path("saved"))
    add_rows(buffer, 65)
    saver.save(STATE, buffer)
    add_rows(buffer, 12)
    saver.save(STATE, buffer)
    assert segment_starts("000002_*") == [60, 70]

    saver = Checkpoints(Path("saved"))  # and the same after a resume
    saver.load(ReplayBuffer(FIELDS, ACTION, 100))
    saver.save(STATE, buffer)
    assert segment_starts("000003_*") == [70]


def test_the_last_two_checkpoints_load_and_nothing_else_is_kept(buffer):
    saver, rng, ends = Checkpoints(Path("saved")), random.Random(0), []
    for _ in range(25):
        add_rows(buffer, rng.choice([0, 1, 9, 10, 37, 130]))
        saver.save(STATE, buffer)
        ends.append(buffer.end)
        assert loaded_rows() == (list(range(max(0, buffer.end - 100), buffer.end)), [])
    states = sorted(Path("saved").glob("state_*"))
    assert len(states) == 2
    assert segment_starts()[0] > ends[-2] - 110
    states[-1].unlink()
    assert loaded_rows()[0] == list(range(ends[-2] - 100, ends[-2]))


def test_a_smaller_ring_takes_the_latest_rows(buffer):
    add_rows(buffer, 95)
    Checkpoints(Path("saved")).save(STATE, buffer)
    assert loaded_rows(capacity=23)[0] == list(range(72, 95))


def test_a_segment_deleted_during_training_is_written_again(buffer):
    saver = Checkpoints(Path("saved"))
    add_rows(buffer, 35)
    saver.save(STATE, buffer)
    Path("saved/replay_000001_10.safetensors").unlink()
    saver.save(STATE, buffer)
    assert loaded_rows() == (list(range(35)), [])


def test_a_damaged_segment_of_both_checkpoints_costs_only_the_rows_up_to_it(buffer):
    saver = Checkpoints(Path("saved"))
    for _ in range(2):
        add_rows(buffer, 35)
        saver.save(STATE, buffer)
    Path("saved/replay_000001_10.safetensors").write_bytes(b"junk")
    rows, [notice] = loaded_rows()
    assert rows == list(range(20, 70))
    assert "replay_000001_10" in notice and "last 50 rows" in notice and "not exact" in notice


def test_a_run_whose_replay_wraps_over_many_segments_resumes_exactly(monkeypatch):
    monkeypatch.setattr(checkpoints, "SEGMENT_BYTES", 1000)
    settings = dict(replay_capacity=110, envs=2, checkpoint_every_steps=41)
    train("unbroken", **settings)
    train_until(287, "run", **settings)
    assert len(checkpoint("run")["replay"]["segments"]) >= 5
    assert resume("run") == []
    assert differences("unbroken", "run") == []


def test_a_run_in_use_is_refused():
    training = relive.Training(Drift, out="run", **SETTINGS)
    before = contents("run")
    with pytest.raises(relive.ReliveError, match="in use by another training"):
        resume("run")
    assert contents("run") == before
    assert list(training)[-1].step == 400


HOLDER = """
import multiprocessing
from relive.core.run_dir import RunFolder
def simulate():
    print("held", flush=True)
    with open(0, closefd=False) as commands:
        commands.read()
lock = RunFolder("run").lock()
if "fork" in multiprocessing.get_all_start_methods():  # as an environment may, with a worker that outlives it
    multiprocessing.get_context("fork").Process(target=simulate).start()
else:
    simulate()
"""


def test_another_process_is_refused_but_a_killed_one_never_blocks():
    train_until(100, "run")
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline().strip() == b"held"
            refused = command("resume", "run")
        finally:
            holder.kill()
            holder.wait()
        assert refused.status == 2 and "in use" in refused.err
        assert command("resume", "run", "--json").json["steps"] == 400


def test_a_start_that_was_killed_before_its_first_checkpoint_starts_again():
    train("unbroken")
    Path("run/checkpoint").mkdir(parents=True)
    Path("run/config.toml").write_bytes(Path("unbroken/config.toml").read_bytes())
    Path("run/checkpoint/state_000001.safetensors.partial").write_bytes(b"half")
    assert "starting a new run" in command("resume", "run").err
    assert differences("unbroken", "run") == []
    assert not list(Path("run").rglob("*.partial"))


def test_a_killed_process_resumes_exactly():
    kills = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/kills.py"))
    small = ["--set=hidden=[16]", "--set=batch_size=8", "--set=report=false"]
    killed, unbroken = Path("killed"), Path("unbroken")
    words = [*kills["training_words"]("CartPole-v1", 3000, killed), *small]
    often, rng = [*words, "--set=checkpoint_every_steps=20"], random.Random(0)
    assert kills["kill_once"](often, killed, "checkpoint", 700, rng) != []
    kills["kill_once"](often, killed, "training", kills["logged_step"](killed) + 100, rng)
    assert 700 <= checkpoint(killed)["clock"]["steps"] < 3000
    assert command(*words, "--set=checkpoint_every_steps=none").status == 0
    assert command(*kills["training_words"]("CartPole-v1", 3000, unbroken), *small).status == 0
    assert differences(unbroken, killed) == []
