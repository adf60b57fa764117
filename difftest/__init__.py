"""Differential testing for the TVM compiler.

The public Python API is what `__all__` names. Everything else may change in any release.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from difftest.strategies.cases import programs

__all__ = ["programs"]


def __getattr__(name: str) -> Any:
    # On demand, so that the command line starts without Hypothesis and NumPy.
    if name == "programs":
        from difftest.strategies.cases import programs

        return programs
    raise AttributeError(f"module 'difftest' has no attribute {name!r}")
