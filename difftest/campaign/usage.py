"""The CPU time and memory of this process and of all below it."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    """Memory is what is resident, with a page counted for each process that shares it."""

    cpu_seconds: float = 0
    memory_mib: float = 0


def measure(root: int | None = None) -> Usage:
    """Without /proc, only the processes that have ended are seen."""
    children, own = defaultdict[int, list[int]](list), dict[int, tuple[int, int]]()
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            fields, pid = file.read_bytes().rpartition(b")")[2].split(), int(file.parent.name)
            own[pid] = sum(map(int, fields[11:15])), int(fields[21])
            children[int(fields[1])].append(pid)
    tree = [root or os.getpid()]
    if tree[0] not in own:
        return Usage() if root else Usage(sum(os.times()[:4]))
    for pid in tree:
        tree += children[pid]
    ticks, pages = map(sum, zip(*(own[pid] for pid in tree)))
    return Usage(ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE") / 2**20)
