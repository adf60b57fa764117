"""The state of the request at hand: its stage, and the builds that its paths share."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence, Set
from functools import wraps
from typing import Any

from difftest.ir.stages import Stage
from difftest.worker.messages import StageBegan

# While a program runs, glibc fills new memory with one byte, so a kernel that reads it is wrong every time.
POISON = (-6, 63)
_MALLOPT = getattr(ctypes.CDLL(None), "mallopt", None)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_RUNNING = (Stage.LOAD, Stage.RUN)


class _Request:
    stage: str = ""
    note: Callable[[object], None] = print  # Writes to the journal.
    runners: Sequence[Any] = ()  # The stock function of each path that it asks for.
    builds: dict[Any, Any] | None = None
    unchecked: Set[str] | None = frozenset()  # See `kernels.unchecked`.


current = _Request()


def fill_new_memory(byte: int) -> None:
    """With 0, it is left as it comes."""
    if _MALLOPT:
        _MALLOPT(POISON[0], byte)


def keep_freed_memory() -> None:
    """Each proof by Z3 takes megabytes and frees them, and fetching them from the system again is a tenth of a check."""
    if _MALLOPT:
        _MALLOPT(_M_TRIM_THRESHOLD, 2**28)
        _MALLOPT(_M_MMAP_THRESHOLD, 2**25)


def stage(name: str) -> None:
    """Say what starts now, so that a crash has a place. It is a `Stage`, or the name of a step."""
    if (name in _RUNNING) != (current.stage in _RUNNING):
        fill_new_memory(POISON[1] if name in _RUNNING else 0)
    current.stage = name
    current.note(StageBegan(name))


def shared(build: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Build a module once for all the paths of a request, unless the request forbids sharing."""

    @wraps(build)
    def once(mod: Any, target: Any) -> Any:
        if current.builds is None:
            return build(mod, target)
        key = build, id(mod)
        if key not in current.builds:
            try:
                current.builds[key] = mod, build(mod, target), None
            except Exception as error:
                current.builds[key] = mod, current.stage, error
        _, result, failure = current.builds[key]
        if failure is not None:
            stage(result)
            raise failure
        return result

    return once
