"""Turns source code from the harness into a TVM module."""

from __future__ import annotations
import __future__

import re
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
from difftest.worker import importers
from difftest.worker.compat import T, relay

IMPORTS = {"np": np, "tvm": tvm, "relax": relax, "relay": relay, "I": I, "R": R, "T": T, "TypeVar": TypeVar}
# What the source of a model may name besides. The frameworks are loaded only for code that names them.
_IMPORTERS = {name: function for name, function in vars(importers).items() if "_from_" in name}
_FRAMEWORKS = {
    "onnx": "import onnx.parser\nfrom onnx import TensorProto, helper, numpy_helper",
    "torch": "import torch",
}


def execute(code: str, name: str = "difftest_source") -> dict[str, Any]:
    """Run the code as a module with a file, since TVMScript's decorators read their own source."""
    file = Path(tempfile.mkdtemp()) / "source.py"
    file.write_text(code, encoding="utf-8")
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update(IMPORTS if name != "__main__" else {}, __file__=str(file))
    if name != "__main__" and (found := re.search(r"^mod = \w+_from_(onnx|torch)\(", code, re.MULTILINE)):
        vars(module).update(_IMPORTERS)
        exec(_FRAMEWORKS[found[1]], vars(module))
    flags = __future__.annotations.compiler_flag if lazy_annotations.are_lazy(code) else 0
    exec(compile(code, file, "exec", flags, dont_inherit=True), vars(module))
    return vars(module)
