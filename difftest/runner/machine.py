"""On a machine that is short of something, TVM fails in many ways, and none of them is a finding."""

from __future__ import annotations

import errno
import mmap
import os
import resource
import tempfile

import psutil

from difftest.base.errors import HarnessError

# Each is well above what the build of a small program takes.
_SCRATCH_BYTES = 16 * 2**20
_SPARE_HANDLES = 32
_MEMORY_BYTES = 256 * 2**20


def require_sound() -> None:
    """Raises HarnessError with the cause. Workers have this process's limits. The self-check tries the linker."""
    _require_handles()
    _require_scratch()
    _require_memory()


def _require_handles() -> None:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit != resource.RLIM_INFINITY and limit - psutil.Process().num_fds() < _SPARE_HANDLES:
        raise HarnessError(f"too few file handles: the limit is {limit}; raise it with `ulimit -n`")


def _require_scratch() -> None:
    folder = "the temporary folder"
    try:
        folder = tempfile.gettempdir()
        with tempfile.TemporaryFile() as file:
            os.posix_fallocate(file.fileno(), 0, _SCRATCH_BYTES)
    except OSError as error:
        cause = "the disk is full" if error.errno == errno.ENOSPC else "scratch files cannot be written"
        hint = "raise `ulimit -f`" if error.errno == errno.EFBIG else "make room there, or set TMPDIR"
        raise HarnessError(f"{folder}: {cause} ({error.strerror}); {hint}") from None


def _require_memory() -> None:
    try:
        mmap.mmap(-1, _MEMORY_BYTES).close()
    except OSError:
        raise HarnessError("out of memory: too little address space is allowed; raise `ulimit -v`") from None
    if (available := psutil.virtual_memory().available) < _MEMORY_BYTES:
        raise HarnessError(f"out of memory: only {available // 2**20} MiB are available")
