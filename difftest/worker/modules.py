"""Turns source code from the harness into a TVM module."""

from __future__ import annotations
import __future__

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
