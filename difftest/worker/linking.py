"""Turns a build into callable code with `ld` alone. LLVM's JIT always optimizes, and TVM's own export starts g++."""

from __future__ import annotations

import subprocess
import tempfile
from typing import Any

import tvm

_HOST = tvm.get_global_func("tvm.codegen.llvm.GetDefaultTargetTriple", allow_missing=True)


class _Linker:
    def __call__(self, output: str, objects: list[str], **_: Any) -> None:
        command = ["ld", "-shared", "-Bsymbolic", "--strip-debug", "-o", output, *objects]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def get_target_triple(self) -> str:
        """Knowing this, TVM writes a module that has no kernels as an object file too, and not as C."""
        return str(_HOST())


def linked(library: Any) -> Any:
    """The library, written out and loaded back."""
    folder = tempfile.mkdtemp()
    library.export_library(f"{folder}/library.so", fcompile=_Linker(), workspace_dir=folder)
    return tvm.runtime.load_module(f"{folder}/library.so")


def borrow(module: Any, libraries: list[Any]) -> None:
    """Make the module find its kernels in these libraries, in place of its own."""
    module.clear_imports()
    for library in libraries:
        module.import_module(library)
