"""Full disks, and files that are cut short, altered, too new or absurd."""

import errno
import json
import os
import re
import shutil
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import command
from run_tools import checkpoint_files, contents, differences, resume, train, train_until

import relive
from relive.core.files import FORMAT, DamagedFile, load_state, save_state
from relive.training.storage.checkpoints import Checkpoints

SETTINGS = dict(steps=160, validation_every_steps=120, keep_validation_weights=True, checkpoint_every_steps=70)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage")
    train(folder / "unbroken", **SETTINGS)
    train_until(110, folder / "run", **SETTINGS | dict(log_every_steps=110))
    return folder


@pytest.fixture
def run(made):
    """With checkpoints from steps 70 and 110."""
    return shutil.copytree(made / "run", Path("run"))


def latest(run, kind):
    return max(run.glob(f"checkpoint/{kind}_*"))


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


def rewrite_header(path, change):
    """Edits a safetensors file's JSON header, and leaves its data."""
    content = path.read_bytes()
    [length] = struct.unpack("<Q", content[:8])
    header = json.loads(content[8 : 8 + length])
    change(header)
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + content[8 + length :])


def as_newer_format(path):
    def change(header):
        ours = json.loads(header["__metadata__"]["relive"])
        header["__metadata__"]["relive"] = json.dumps(ours | {"format": FORMAT + 1})

    rewrite_header(path, change)


class FillingDisk:
    """Takes `room` writes. Of each later one it takes half, and then fails."""

    def __init__(self, room, patch):
        self.room, self.failed_at = room, None
        real_open, disk = Path.open, self

        class File:
            def __init__(self, path, file):
                self.path, self.file = path, file

            def __getattr__(self, name):
                return getattr(self.file, name)

            def __enter__(self):
                return self

            def __exit__(self, *exception):
                self.file.close()

            def write(self, content):
                disk.room -= bool(content)
                if disk.room >= 0 or not content:
                    return self.file.write(content)
                self.file.write(content[: len(content) // 2])
                disk.failed_at = disk.failed_at or self.path.name
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        def open(path, mode="r", *arguments, **options):
            file = real_open(path, mode, *arguments, **options)
            return File(path, file) if mode in ("wb", "ab") else file

        patch.setattr(Path, "open", open)


def test_a_disk_that_fills_at_any_write_loses_nothing_saved(made):
    kinds = set()
    for room in range(100):
        run = shutil.copytree(made / "run", Path(f"run_{room}"))
        with pytest.MonkeyPatch.context() as patch:
            disk = FillingDisk(room, patch)
            finished = command("resume", run, "--set=checkpoint_every_steps=none")
        if not disk.failed_at:
            break
        assert finished.status == 2 and os.strerror(errno.ENOSPC) in finished.err and "relive resume" in finished.err
        assert relive.load(run).step >= 110 <= relive.load(run, "last").step
        state, notices = Checkpoints(run / "checkpoint").load(None)
        assert state["clock"]["steps"] >= 110 and not notices and not list(run.rglob("*.partial"))
        if (kind := disk.failed_at.replace("_", ".").partition(".")[0]) not in kinds:
            kinds.add(kind)
            assert not [notice for notice in resume(run) if "already finished" not in notice]
            assert differences(made / "unbroken", run) == []
    assert kinds == {
        "config",
        "environment",
        "events",
        "episodes",
        "validation",
        "progress",
        "sources",
        "step",
        "score",
        "replay",
        "state",
        "policy",
        "last",
    }


def test_a_full_disk_at_the_start_leaves_a_folder_that_can_be_used(made):
    for room in (0, 1):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(relive.ReliveError, match="Free some disk space"):
            FillingDisk(room, patch)
            train("run", **SETTINGS, resume=True)
    train("run", **SETTINGS, resume=True)
    assert differences(made / "unbroken", "run") == []


@pytest.mark.parametrize("kind", ["checkpoint", "replay", "policy"])
def test_no_cut_or_flipped_bit_goes_unnoticed(run, kind):
    path = run / "policy.safetensors" if kind == "policy" else latest(run, "state" if kind == "checkpoint" else kind)
    whole = path.read_bytes()
    places = [*range(40), *range(40, len(whole), len(whole) // 150), len(whole) - 1]
    for content in [*(whole[:place] for place in places), *(flipped(whole, place) for place in places), whole + b"\0"]:
        path.write_bytes(content)
        with pytest.raises(relive.ReliveError, match=path.name):
            load_state(path, kind)


DAMAGES = {
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "altered": lambda path: path.write_bytes(flipped(path.read_bytes(), path.stat().st_size - 9)),
    "swapped": lambda path: shutil.copy(min(path.parent.glob("replay_*")), path),
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("kind", ["state", "replay"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(made, run, kind, damage):
    DAMAGES[damage](path := latest(run, kind))
    [notice] = resume(run)
    assert path.name in notice and "before it, from step 70" in notice
    assert differences(made / "unbroken", run) == []


@pytest.mark.parametrize("pattern", ["state_*", "replay_*"])
def test_with_no_good_checkpoint_nothing_starts_afresh(run, pattern):
    for path in run.glob(f"checkpoint/{pattern}"):
        DAMAGES["cut"](path)
    before = contents(run)
    finished = command("train", "--out", run, "--resume")
    assert finished.status == 2 and "No checkpoint" in finished.err and "warm_start" in finished.err
    assert contents(run) == before


def test_a_run_trimmed_to_its_policy_is_not_trained_over(run):
    shutil.rmtree(run / "checkpoint")
    for table in run.glob("*.csv"):
        table.unlink()
    with pytest.raises(relive.ReliveError, match="No checkpoint"):
        resume(run)
    assert relive.load(run).step == 110


@pytest.mark.parametrize("damage", [DAMAGES["cut"], DAMAGES["altered"], Path.unlink], ids=["cut", "altered", "gone"])
def test_resume_mends_a_damaged_policy(made, damage):
    run = shutil.copytree(made / "unbroken", Path("run"))
    damage(run / "policy.safetensors")
    finished = command("eval", run)
    assert finished.status == 2 and "policy.safetensors" in finished.err and "relive resume run" in finished.err
    resume(run)
    assert differences(made / "unbroken", run) == []


def test_a_newer_format_is_refused_and_left_alone(made, run):
    as_newer_format(checkpoint_files(run)[-1])
    as_newer_format(run / "last.safetensors")
    before = contents(run)
    for attempt in (lambda: resume(run), lambda: relive.load(run, "last")):
        with pytest.raises(relive.ReliveError, match=rf"format {FORMAT + 1}, from a newer relive.*Upgrade"):
            attempt()
    assert contents(run) == before

    checkpoint_files(run)[-1].rename("aside")  # as the message suggests
    resume(run)
    assert differences(made / "unbroken", run) == []


def test_a_newer_config_is_refused(run):
    text = (run / "config.toml").read_text()
    (run / "config.toml").write_text(re.sub(r"format = \d+", "format = 99", text))
    with pytest.raises(relive.ReliveError, match=r"format 99.*Upgrade"):
        resume(run)


def saved_again(change):
    """With a checksum that fits, as a faulty writer would leave it."""

    def rewrite(path):
        state = load_state(path, "policy")
        change(state)
        save_state(path, "policy", state)

    return rewrite


def with_huge_tensor(state):
    model = onnx.load_from_string(state["graph"].tobytes())
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([10**6, 10**6, 3]), "huge"))
    model.graph.node.append(onnx.helper.make_node("Expand", ["values", "huge"], ["expanded"]))
    state["graph"] = np.frombuffer(model.SerializeToString(), np.uint8)


ABSURD = {
    "header length": lambda path: path.write_bytes(struct.pack("<Q", 2**60) + path.read_bytes()[8:]),
    "array shape": lambda path: rewrite_header(path, lambda header: header["graph"].update(shape=[10**13])),
    "array end": lambda path: rewrite_header(
        path, lambda header: header["graph"].update(shape=[10**13], data_offsets=[0, 10**13])
    ),
    "observation": saved_again(lambda state: state["observation"][0].update(shape=[10**6, 10**6])),
    "large observation": saved_again(lambda state: state["observation"][0].update(shape=[10**7])),
    "negative observation": saved_again(lambda state: state["observation"][0].update(shape=[-(10**12)])),
    "actions": saved_again(lambda state: state["actions"]["fields"][0].update(counts=[10**12])),
    "graph": saved_again(with_huge_tensor),
    "missing weight": saved_again(lambda state: state["weights"].popitem()),
}


@pytest.mark.parametrize("name", ABSURD)
def test_an_absurd_policy_is_refused_before_memory_is_taken(run, name):
    ABSURD[name](run / "policy.safetensors")
    relive.load(run, "last")  # so that imports are not counted
    tracemalloc.start()
    try:
        with pytest.raises(DamagedFile, match=r"policy\.safetensors"):
            relive.load(run)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("change", [{"end": 10**15}, {"oldest": -(10**15)}, {"segments": []}])
def test_a_checkpoint_that_declares_rows_it_lacks_gives_way(run, change):
    state = load_state(path := checkpoint_files(run)[-1], "checkpoint")
    save_state(path, "checkpoint", state | {"replay": state["replay"] | change})
    [notice] = resume(run)
    assert "declares more rows" in notice and "from step 70" in notice
