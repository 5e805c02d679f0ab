"""What this process may use, which in a container or batch job is less than the machine has."""

import itertools
import math
import os
import sys
from pathlib import Path

import psutil

THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# Slurm, PBS, SGE and LSF.
_ALLOTTED_CPUS = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "NCPUS", "PBS_NUM_PPN", "NSLOTS", "LSB_DJOB_NUMPROC")
_CGROUPS, _OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cpus() -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits += filter(None, map(_variable, _ALLOTTED_CPUS))
    quotas = [_numbers(group / "cpu.max") for group in _groups()]
    quotas += [_numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us") for group in _groups("cpu")]
    limits += [math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2]
    return max(1, min(limits))


def usable_memory_bytes() -> int:
    """All the memory there is, not what is free now, so that the answer is the same on every start."""
    total: int = psutil.virtual_memory().total
    files = [group / name for group in _groups() for name in ("memory.max", "memory.high")]
    files += [group / "memory.limit_in_bytes" for group in _groups("memory")]
    return min([total, *itertools.chain(*map(_numbers, files)), *_slurm_memory(), *_room_under_ulimit()])


def readable_bytes(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count / 1e3:.1f} kB"


def _slurm_memory() -> list[int]:
    """Where it has no cgroups, Slurm kills a job that it sees above this. 0 stands for the whole node."""
    cpus = _variable("SLURM_CPUS_ON_NODE") or _variable("SLURM_CPUS_PER_TASK") or 1
    mebibytes = _variable("SLURM_MEM_PER_NODE") or _variable("SLURM_MEM_PER_CPU") * cpus
    return [mebibytes * 2**20] if mebibytes else []


def _room_under_ulimit() -> list[int]:
    """`ulimit -v` and `-d` count all that is mapped, and the libraries alone map gigabytes."""
    if sys.platform != "linux":
        return []
    import resource

    rooms = []
    for kind, counted in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            room, grain = limit - getattr(psutil.Process().memory_info(), counted), limit // 16
            rooms.append(max(grain, room - room % grain))  # coarse, as what is mapped differs a little between starts
    return rooms


def _groups(controller: str = "") -> list[Path]:
    """This process's cgroup and those above it: a batch job's limits are not at the root.

    Version 1 has a tree for each `controller`, and version 2 has one, with no name.
    """
    entries = (line.split(":", 2) for line in _text(_OWN_CGROUP).splitlines())
    trees = [(entry[1], entry[2]) for entry in entries if len(entry) == 3 and controller in entry[1].split(",")]
    mount, path = trees[0] if trees else (controller, "")
    own = Path(path.lstrip("/"))
    return [_CGROUPS / tree / group for tree in {mount, controller} for group in (own, *own.parents)]


def _variable(name: str) -> int:
    return int(text) if (text := os.environ.get(name, "")).isdecimal() else 0


def _numbers(path: Path) -> list[int]:
    return [int(word) for word in _text(path).split() if word.isdecimal()]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
