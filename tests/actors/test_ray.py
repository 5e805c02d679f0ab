"""Actors and sweeps on a real Ray cluster of two nodes, in a network that has only loopback."""

import ipaddress
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from relive import ReliveError
from relive.actors.remote import ray_cluster

# A namespace for processes too, so that none can be left behind.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c"]
ISOLATED += ['ip link set lo up && "$@"', "sh"]


def can_isolate():
    return shutil.which("unshare") and subprocess.run([*ISOLATED, "true"], capture_output=True).returncode == 0


@pytest.mark.skipif(not can_isolate(), reason="no network namespace can be made here, to keep Ray off the network")
def test_a_cluster_runs_a_sweep_and_a_training_that_loses_a_node():
    scenes = Path(__file__).parents[1] / "support/ray_scenes.py"
    done = subprocess.run([*ISOLATED, sys.executable, scenes, "2400"], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-5000:]
    outcome = json.loads(Path("outcome.json").read_text())
    sweep, train = outcome["sweep"], outcome["train"]

    assert sweep["statuses"] == ["finished"] * 2
    assert min(*sweep["scores"], train["score"]) > 30  # random play gets 22
    assert (train["nodes"], train["steps"], train["stored"]) == (2, 2400, 2400)
    assert any("was lost by Ray" in notice and "is replaced" in notice for notice in train["notices"])

    exposure = outcome["exposure"]
    assert exposure["listening"]
    assert all(ipaddress.ip_address(one.removeprefix("::ffff:")).is_loopback for one in exposure["listening"])
    assert (exposure["is_private"], exposure["owner"]) == (True, "2")
    assert "authenticat" in exposure["stranger"].lower()


def test_a_local_cluster_keeps_to_loopback_though_ray_was_imported_first(monkeypatch):
    """Ray is not started, and its probe of the network is replaced."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "1")
    ray, found = pytest.importorskip("ray"), []
    monkeypatch.setattr(ray._private.services, "node_ip_address_from_perspective", lambda *_: "routable")
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", True)

    def look(*_, **__):
        found.append((ray.util.get_node_ip_address(), os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]))

    monkeypatch.setattr(ray, "init", look)
    monkeypatch.setattr(ray, "shutdown", lambda: None)
    with ray_cluster.connected("local"):
        pass
    look()
    assert found == [("127.0.0.1", "0"), ("routable", "1")]  # the program's later clusters are its own affair
    monkeypatch.delattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER")
    with pytest.raises(ReliveError, match="off the network"), ray_cluster.connected("local"):
        pass
