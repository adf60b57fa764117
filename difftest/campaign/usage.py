"""The CPU time and memory of a process and of all below it."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import psutil


class Usage(NamedTuple):
    """Memory is what is resident, with a page counted for each process that shares it."""

    cpu_seconds: float = 0
    memory_mib: float = 0


def measure(root: int | None = None) -> Usage:
    """By default, of this process. One that has ended counts in its parent's time, once that has waited for it."""
    try:
        top = psutil.Process(root)
        tree = [top, *top.children(recursive=True)]
    except psutil.Error:
        return Usage()
    seconds, resident = 0.0, 0
    for process in tree:
        with contextlib.suppress(psutil.Error):  # It may end at any moment.
            times = process.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
            resident += process.memory_info().rss
    return Usage(seconds, resident / 2**20)
