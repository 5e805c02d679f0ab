"""Actors and sweeps on a real Ray cluster of two nodes, in a network that has only loopback."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

# A namespace for processes too, so that none can be left behind.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c"]
ISOLATED += ['ip link set lo up && "$@"', "sh"]


def can_isolate():
    return shutil.which("unshare") and subprocess.run([*ISOLATED, "true"], capture_output=True).returncode == 0


@pytest.mark.skipif(not can_isolate(), reason="no network namespace can be made here, to keep Ray off the network")
def test_a_cluster_runs_a_sweep_and_a_training_that_loses_a_node():
    scenes = Path(__file__).with_name("ray_scenes.py")
    done = subprocess.run([*ISOLATED, sys.executable, scenes, "2400"], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-5000:]
    outcome = json.loads(Path("outcome.json").read_text())
    sweep, train = outcome["sweep"], outcome["train"]

    assert sweep["statuses"] == ["finished"] * 2
    assert min(*sweep["scores"], train["score"]) > 30  # random play gets 22
    assert (train["nodes"], train["steps"], train["stored"]) == (2, 2400, 2400)
    assert any("was lost by Ray" in notice and "is replaced" in notice for notice in train["notices"])
