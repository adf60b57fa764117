"""Finds the tools of each target: on the machine, or where `runner.toolsets` has put them."""

from __future__ import annotations

import ctypes.util
import os
import shutil
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from difftest.base.errors import HarnessError, unknown
from difftest.catalog.targets import TARGETS, Target, Tool
from difftest.runner import installs


def folder() -> Path:
    """`bin` in it has a launcher for each program, and `conda` is an environment with the libraries."""
    return Path(os.environ.get("DIFFTEST_TOOLS") or installs.home() / "tools").absolute()


def _library_variables() -> dict[str, str]:
    vendors = folder() / "conda/etc/OpenCL/vendors"
    if not vendors.is_dir():
        return {}
    return {"OCL_ICD_VENDORS": str(vendors), "OPENCL_LIBRARY": str(folder() / "conda/lib/libOpenCL.so.1")}


def with_tools(env: dict[str, str]) -> dict[str, str]:
    """A worker's environment, in which it finds them."""
    programs = os.pathsep.join([env.get("PATH", os.defpath), str(folder() / "bin")])
    return env | _library_variables() | {"PATH": programs}


def finding_lines(target: Target) -> list[str]:
    """Python by which a repro script finds those of the target's tools that are not the machine's own."""
    lines = []
    if any((folder() / "bin" / tool.name).exists() for tool in target.tools):
        lines.append(f"os.environ['PATH'] += {os.pathsep + str(folder() / 'bin')!r}")
    if any(tool.library for tool in target.tools) and _library_variables():
        lines.append(f"os.environ.update({_library_variables()!r})")
    return lines


@cache
def _on_the_machine(library: str) -> bool:
    return ctypes.util.find_library(library) is not None


def is_there(tool: Tool) -> bool:
    if tool.library:
        return (folder() / f"conda/lib/lib{tool.name}.so").exists() or _on_the_machine(tool.name)
    return (folder() / "bin" / tool.name).exists() or shutil.which(tool.name) is not None


def why_missing(target: Target) -> str | None:
    lacking = [tool.name for tool in target.tools if not is_there(tool)]
    if not lacking:
        return None
    return f"the target {target.name} needs {' and '.join(lacking)}: run `difftest tvm tools {target.name}`"


def at_hand() -> list[str]:
    return [name for name, target in TARGETS.items() if not why_missing(target)]


def records_of(names: Sequence[str]) -> list[Target]:
    """Raises BadInput for a name that is no target's."""
    for name in names:
        if name not in TARGETS:
            raise unknown("target", name, TARGETS)
    return [TARGETS[name] for name in dict.fromkeys(names)]


def require(names: Sequence[str]) -> None:
    """Raises HarnessError, with the command that gets them, if a target's tools are missing."""
    for target in records_of(names):
        if reason := why_missing(target):
            raise HarnessError(reason)
