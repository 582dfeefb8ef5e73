"""How much of the machine this process may use."""

import math
import os
import sys
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
MODELS_BYTES, WORKER_BYTES = 1.2e9, 0.25e9  # a run's memory, and what each busy thread adds


def workers() -> int:
    """As many threads as the cores and the memory allow."""
    return max(1, int(min(cores(), (memory_bytes() - MODELS_BYTES) / WORKER_BYTES)))


def cores() -> int:
    """Those that it may run on, or its container's quota if that is less."""
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quota = _limits("cpu.max") or _limits("cpu/cpu.cfs_quota_us") + _limits("cpu/cpu.cfs_period_us")
    return min(count, math.ceil(quota[0] / quota[1])) if len(quota) == 2 else count


def memory_bytes() -> float:
    installed = math.inf if sys.platform == "win32" else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *_limits("memory.max"), *_limits("memory/memory.limit_in_bytes")])


def _limits(name: str) -> list[int]:
    """The numbers in a control group's file. No limit is written as "max" or -1."""
    file = CGROUP / name
    return [int(word) for word in file.read_text().split() if word.isdigit()] if file.exists() else []
