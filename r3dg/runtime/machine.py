"""How much of the machine this process may use."""

import math
import os
import sys
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
MODELS_BYTES = 1.2e9  # the memory that any run takes
WORKER_BYTES = 0.25e9  # what each busy thread adds


def workers() -> int:
    """Returns as many threads as the cores and the memory allow."""
    fit_in_memory = (memory_bytes() - MODELS_BYTES) / WORKER_BYTES
    return max(1, int(min(cores(), fit_in_memory)))


def cores() -> int:
    """Returns the number of cores that this process may run on, or its container's quota if that is less."""
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else (os.cpu_count() or 1)
    limits = _cgroup_limits("cpu.max")
    if not limits:  # version 1 of control groups has a file for each of the two numbers
        limits = _cgroup_limits("cpu/cpu.cfs_quota_us") + _cgroup_limits("cpu/cpu.cfs_period_us")
    if len(limits) != 2:
        return count
    quota, period = limits
    return min(count, math.ceil(quota / period))


def memory_bytes() -> float:
    """Returns the installed memory, or the container's limit if that is less."""
    installed = math.inf if sys.platform == "win32" else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *_cgroup_limits("memory.max"), *_cgroup_limits("memory/memory.limit_in_bytes")])


def _cgroup_limits(name: str) -> list[int]:
    """Returns the numbers in a control group's file. It leaves out "max" and -1, which mean no limit."""
    file = CGROUP / name
    if not file.exists():
        return []
    return [int(word) for word in file.read_text().split() if word.isdigit()]
