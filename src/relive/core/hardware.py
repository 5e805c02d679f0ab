"""The CPUs and memory that this process may use, which in a container or batch job are less than the machine's."""

import itertools
import math
import os
import sys
from pathlib import Path

import psutil

THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# Slurm, PBS, SGE and LSF.
_ALLOTTED_CPUS = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NCPUS", "PBS_NUM_PPN", "NSLOTS", "LSB_DJOB_NUMPROC")
_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUP = Path("/proc/self/cgroup")


def usable_cpus() -> int:
    """Returns the number of CPUs allowed by affinity, cgroup quotas and the batch scheduler."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits += filter(None, map(_int_variable, _ALLOTTED_CPUS))
    quotas = [_read_ints(group / "cpu.max") for group in _cgroup_folders()]
    quotas += [
        _read_ints(group / "cpu.cfs_quota_us") + _read_ints(group / "cpu.cfs_period_us")
        for group in _cgroup_folders("cpu")
    ]
    limits += [math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2]
    return max(1, min(limits))


def usable_memory_bytes() -> int:
    """Returns the memory allowed by the machine, cgroups, Slurm and ulimit.

    It is the total, not what is free now, so that the answer is the same on every start.
    """
    total: int = psutil.virtual_memory().total
    files = [group / name for group in _cgroup_folders() for name in ("memory.max", "memory.high")]
    files += [group / "memory.limit_in_bytes" for group in _cgroup_folders("memory")]
    return min([total, *itertools.chain(*map(_read_ints, files)), *_slurm_memory(), *_ulimit_headroom()])


def readable_bytes(count: float) -> str:
    """Returns a byte count as text in decimal units, such as "1.5 GB"."""
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count / 1e3:.1f} kB"


def _slurm_memory() -> list[int]:
    """Returns Slurm's memory limit, if any, which it enforces even without cgroups. 0 means the whole node."""
    cpus = _int_variable("SLURM_CPUS_ON_NODE") or _int_variable("SLURM_CPUS_PER_TASK") or 1
    mebibytes = _int_variable("SLURM_MEM_PER_NODE") or _int_variable("SLURM_MEM_PER_CPU") * cpus
    return [mebibytes * 2**20] if mebibytes else []


def _ulimit_headroom() -> list[int]:
    """Returns the bytes left under `ulimit -v` and `-d`, which count the gigabytes that libraries map."""
    if sys.platform != "linux":
        return []
    import resource

    headrooms = []
    for kind, counted in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            headroom = limit - getattr(psutil.Process().memory_info(), counted)
            grain = limit // 16  # coarse, as what is mapped differs a little between starts
            headrooms.append(max(grain, headroom - headroom % grain))
    return headrooms


def _cgroup_folders(controller: str = "") -> list[Path]:
    """Returns this process's cgroup and its ancestors, since a batch job's limits are not at the root.

    Version 1 has a tree for each `controller`, and version 2 has one, with no name.
    """
    entries = (line.split(":", 2) for line in _read_text(_OWN_CGROUP).splitlines())
    trees = [(entry[1], entry[2]) for entry in entries if len(entry) == 3 and controller in entry[1].split(",")]
    mount, path = trees[0] if trees else (controller, "")
    own = Path(path.lstrip("/"))
    return [_CGROUPS / tree / group for tree in {mount, controller} for group in (own, *own.parents)]


def _int_variable(name: str) -> int:
    return int(text) if (text := os.environ.get(name, "")).isdecimal() else 0


def _read_ints(path: Path) -> list[int]:
    return [int(word) for word in _read_text(path).split() if word.isdecimal()]


def _read_text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
