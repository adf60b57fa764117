"""Turns source code from the harness into a TVM module."""

from __future__ import annotations
import __future__

import linecache
import sys
import tempfile
import types
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R

from difftest.ir import lazy_annotations
from difftest.worker.compat import TIR, T, relay
from difftest.worker.stages import stage

IMPORTS = {
    "np": np,
    "tvm": tvm,
    "relax": relax,
    "relay": relay,
    "I": I,
    "R": R,
    "T": T,
    "TIR": TIR,
    "TypeVar": TypeVar,
    "stage": stage,  # The source of a model says where the importer starts.
}


def execute(code: str, name: str = "difftest_source") -> dict[str, Any]:
    """Run the code as a module with a file, since TVMScript's decorators read their own source."""
    file = Path(tempfile.mkdtemp()) / "source.py"
    file.write_text(code, encoding="utf-8")
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(IMPORTS if name != "__main__" else {}, __file__=str(file))
    flags = __future__.annotations.compiler_flag if lazy_annotations.are_lazy(code) else 0
    exec(compile(code, file, "exec", flags, dont_inherit=True), vars(module))
    return vars(module)


def run_as_main(code: str, file: str) -> None:
    """Run the code as if it were all that the file holds. TVMScript's decorators read it back from `linecache`."""
    linecache.cache[file] = (len(code), None, code.splitlines(keepends=True), file)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update(IMPORTS, __file__=file)
    exec(compile(code, file, "exec", dont_inherit=True), vars(module))
