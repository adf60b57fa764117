"""Differential testing for the TVM compiler.

The public Python API is what `__all__` names, here and in `difftest.extend`, and the `difftest` fixture
of the pytest plugin. Everything else may change in any release.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from difftest.generate.cases import programs
    from difftest.testing.checker import Checker
    from difftest.testing.failures import Failure, Untested
    from difftest.testing.strategies import models

__all__ = ["Checker", "Failure", "Untested", "models", "programs"]

_HOMES = {
    "Checker": "testing.checker",
    "Failure": "testing.failures",
    "Untested": "testing.failures",
    "models": "testing.strategies",
    "programs": "generate.cases",
}


def __getattr__(name: str) -> Any:
    # On demand, so that the command line and pytest start without Hypothesis and NumPy.
    if name in _HOMES:
        return getattr(importlib.import_module(f"difftest.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'difftest' has no attribute {name!r}")
