"""What this process may use, which in a container or batch job is less than the machine has."""

import itertools
import math
import os
from pathlib import Path

import psutil

THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_ALLOTTED_CPUS = ("SLURM_CPUS_PER_TASK", "NCPUS", "PBS_NUM_PPN", "NSLOTS", "LSB_DJOB_NUMPROC")  # Slurm, PBS, SGE, LSF
_CGROUPS, _OWN_CGROUP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cpus() -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits += [int(count) for name in _ALLOTTED_CPUS if (count := os.environ.get(name, "")).isdecimal()]
    quotas = [*_cgroup("cpu.max"), [n for name in ("quota", "period") for n in _numbers(f"cpu/cpu.cfs_{name}_us")]]
    limits += [math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2]
    return max(1, min(limits))


def usable_memory_bytes() -> int:
    """All the memory there is, not what is free now, so that the answer is the same on every start."""
    total: int = psutil.virtual_memory().total
    return min([total, *itertools.chain(*_cgroup("memory.max")), *_numbers("memory/memory.limit_in_bytes")])


def readable_bytes(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count / 1e3:.1f} kB"


def _cgroup(name: str) -> list[list[int]]:
    """A limit of this process's group and of each group above it. A batch job's limits are not at the root."""
    lines = _text(_OWN_CGROUP).splitlines()
    own = Path(next((line.removeprefix("0::/") for line in lines if line.startswith("0::/")), ""))
    return [_numbers(group / name) for group in (own, *own.parents)]


def _numbers(name: str | Path) -> list[int]:
    return [int(word) for word in _text(_CGROUPS / name).split() if word.isdecimal()]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
