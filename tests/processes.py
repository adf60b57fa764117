"""Finds and waits for the processes that a test has started."""

import contextlib
import time
from pathlib import Path


def marked_processes(marker, command=""):
    """Those that were started with this MARKER in their environment, and have `command` in their command line."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            marked = f"MARKER={marker}".encode() in (folder / "environ").read_bytes().split(b"\0")
            if marked and command.encode() in (folder / "cmdline").read_bytes():
                found.append(int(folder.name))
    return found


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value
