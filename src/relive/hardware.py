"""What this process may use, which in a container or batch job is less than the machine has."""

import math
import os
from pathlib import Path

import psutil


def usable_cpus() -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits += [int(count) for count in [os.environ.get("SLURM_CPUS_PER_TASK", "")] if count.isdigit()]
    quota = _cgroup("cpu.max") or _cgroup("cpu/cpu.cfs_quota_us") + _cgroup("cpu/cpu.cfs_period_us")
    if len(quota) == 2:
        limits.append(math.ceil(quota[0] / quota[1]))
    return max(1, min(limits))


def usable_memory_bytes() -> int:
    """All the memory there is, not what is free now, so that the answer is the same on every start."""
    total: int = psutil.virtual_memory().total
    return min([total, *_cgroup("memory.max"), *_cgroup("memory/memory.limit_in_bytes")])


def readable_bytes(count: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count / 1e3:.1f} kB"


def _cgroup(name: str) -> list[int]:
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split() if word.isdigit()]
    except OSError:
        return []
