import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from relive.core import hardware

MIB = 2**20


@pytest.fixture(autouse=True)
def large_machine(monkeypatch):
    monkeypatch.setattr(hardware.os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr(hardware, "_CGROUPS", Path("groups"))
    monkeypatch.setattr(hardware, "_OWN_CGROUP", Path("own"))
    for name in [*hardware._ALLOTTED_CPUS, *(name for name in os.environ if name.startswith("SLURM_"))]:
        monkeypatch.delenv(name, raising=False)


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{content}\n")


@pytest.mark.parametrize("cpu_tree", ["cpu", "cpu,cpuacct"])
def test_a_job_under_cgroup_v1_keeps_to_the_limits_above_its_own_group(cpu_tree):
    job = "slurm/uid_7/job_42"
    write({
        "own": f"11:cpuset:/other\n6:memory:/{job}/step_0/task_0\n4:cpu,cpuacct:/{job}/step_0\n1:name=systemd:/x\n0::/",
        "groups/memory/memory.limit_in_bytes": 9223372036854771712,
        f"groups/memory/{job}/memory.limit_in_bytes": 300 * MIB,
        f"groups/memory/{job}/step_0/task_0/memory.limit_in_bytes": 9223372036854771712,
        f"groups/{cpu_tree}/{job}/step_0/cpu.cfs_quota_us": -1,
        f"groups/{cpu_tree}/{job}/step_0/cpu.cfs_period_us": 100000,
        f"groups/{cpu_tree}/{job}/cpu.cfs_quota_us": 400000,
        f"groups/{cpu_tree}/{job}/cpu.cfs_period_us": 100000,
    })  # fmt: skip
    assert (hardware.usable_cpus(), hardware.usable_memory_bytes()) == (4, 300 * MIB)


def test_a_container_sees_its_own_group_as_the_root():
    write({"own": "6:memory:/docker/abc", "groups/memory/memory.limit_in_bytes": 200 * MIB})
    assert hardware.usable_memory_bytes() == 200 * MIB


def test_memory_stays_below_where_cgroup_v2_throttles():
    write({"own": "0::/job", "groups/job/memory.max": "max", "groups/job/memory.high": 100 * MIB})
    assert hardware.usable_memory_bytes() == 100 * MIB


@pytest.mark.parametrize(("variables", "mebibytes"), [({"MEM_PER_NODE": 500}, 500), ({"MEM_PER_CPU": 100}, 300)])
def test_slurms_own_variables_limit_a_job_that_has_no_cgroup(monkeypatch, variables, mebibytes):
    for name, value in (variables | {"CPUS_ON_NODE": 3}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert (hardware.usable_cpus(), hardware.usable_memory_bytes()) == (3, mebibytes * MIB)


def test_slurms_zero_means_the_whole_node(monkeypatch):
    whole = hardware.usable_memory_bytes()
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")
    assert hardware.usable_memory_bytes() == whole


WIDE = """
import gymnasium as gym, psutil, resource, relive, relive.builder.build
from gymnasium.wrappers import TransformObservation

limit = psutil.Process().memory_info().{counted} + 2 * 2**30
resource.setrlimit(resource.{kind}, (limit, limit))
space = gym.spaces.Box(-9, 9, (5000,))
env = lambda: TransformObservation(gym.make("CartPole-v1"), lambda seen: seen.repeat(1250), space)
settings = dict(steps=1_000_000, max_minutes=1e-6, hidden=[8], report=False, progress=False)
try:
    relive.train(env, replay_capacity=150_000, **settings)
except relive.ReliveError as error:
    print(error)
relive.train(env, out="run", **settings)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce these limits")
@pytest.mark.parametrize(("kind", "counted"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_the_replay_buffer_fits_under_a_ulimit(kind, counted):
    script = WIDE.format(kind=kind, counted=counted)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "A replay of 150,000 rows needs 3.0 GB" in done.stdout
    assert 2**28 < 20_000 * tomllib.loads(Path("run/config.toml").read_text())["replay_capacity"] < 2**30
