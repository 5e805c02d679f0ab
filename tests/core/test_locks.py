"""A run's lock on a file system that has no flock."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from relive import ReliveError
from relive.core import run_dir
from relive.core.run_dir import RunFolder

fcntl = pytest.importorskip("fcntl")
LEASE_SECONDS = 1.5

KILLED_ON_ANOTHER_NODE = f"""
import errno, fcntl, os, socket
socket.gethostname = lambda: "another-node"

def refuse(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.flock = refuse
from relive.core import run_dir
run_dir._LEASE_SECONDS = {LEASE_SECONDS}
lock = run_dir.RunFolder("run").lock()
os._exit(0)
"""


def fail_flock(monkeypatch, number):
    import filelock  # noqa: F401  # which may try flock as it is imported

    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(run_dir, "_LEASE_SECONDS", LEASE_SECONDS, raising=False)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_one_training_gets_the_folder_and_a_second_is_kept_out(number, monkeypatch):
    fail_flock(monkeypatch, number)
    run = RunFolder("run")
    lock = run.lock()
    run.check_unused()
    with pytest.raises(ReliveError, match="in use by another training"):
        run.lock()
    lock.release()
    run.lock().release()


def test_a_kill_on_another_node_does_not_block_a_resume(monkeypatch):
    subprocess.run([sys.executable, "-c", KILLED_ON_ANOTHER_NODE], check=True)
    assert any(b"another-node" in file.read_bytes() for file in Path("run").iterdir())
    fail_flock(monkeypatch, errno.ENOSYS)
    RunFolder("run").lock().release()


def test_any_other_failure_to_lock_is_reported(monkeypatch):
    fail_flock(monkeypatch, errno.EIO)
    with pytest.raises(ReliveError, match=os.strerror(errno.EIO)):
        RunFolder("run").lock()
