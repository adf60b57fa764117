"""Keeps a process from outliving the one that started it."""

from __future__ import annotations

import ctypes
import signal
import sys

_PR_SET_PDEATHSIG = 1


def _when_parent_dies(sent: signal.Signals) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, sent)


def die_with_parent() -> None:
    _when_parent_dies(signal.SIGKILL)


def wake_when_parent_dies() -> None:
    """For a process that ends by itself once its socket closes. If it was stopped, it would never notice."""
    _when_parent_dies(signal.SIGCONT)
