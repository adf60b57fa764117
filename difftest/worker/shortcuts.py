"""The fast route: the same executors, fed with unoptimized machine code that is linked once.

LLVM's optimizer and JIT take most of a stock build's time. Here the target's opt level is 0, each
build is written out and linked by `ld` alone, and the executable in memory borrows the kernels of
the loaded copy, so nothing is compiled twice. Each library is loaded with its own symbol scope.
"""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Callable
from typing import Any

import tvm

from difftest.worker import paths
from difftest.worker.compat import imports_of
from difftest.worker.paths import Runner
from difftest.worker.stages import shared, stage

# Knowing this, TVM writes a module that has no kernels as an object file too, and not as C.
_HOST = tvm.get_global_func("tvm.codegen.llvm.GetDefaultTargetTriple", allow_missing=True)
_HOST = _HOST and str(_HOST())


def _link(output: str, objects: list[str], **_: Any) -> None:
    subprocess.run(["ld", "-shared", "-Bsymbolic", "-o", output, *objects], check=True, capture_output=True)


_link.get_target_triple = lambda: _HOST  # type: ignore[attr-defined]


def _linked(library: Any) -> Any:
    stage("reload")
    file = tempfile.mkdtemp() + "/library.so"
    library.export_library(file, fcompile=_link)
    return tvm.runtime.load_module(file)


@shared
def _relax_library(mod: Any, target: Any) -> Any:
    return _linked(paths.relax_build(mod, target))


def _relax_vm(mod: Any, target: Any) -> Runner:
    executable = paths.relax_build(mod, target).mod
    try:
        kernels = imports_of(_relax_library(mod, target))
    except Exception:
        return paths.relax_vm(mod, target)  # That failure belongs to relax.reload alone.
    executable.clear_imports()
    for library in kernels:
        executable.import_module(library)
    return paths.run_relax(executable)


def _relax_vm_compiled(mod: Any, target: Any) -> Runner:
    stage("build")
    return paths.run_relax(_linked(tvm.relax.build(mod, target, exec_mode="compiled")))


RUNNERS: dict[str, Callable[[Any, Any], Runner]] = {
    **paths.RUNNERS,
    "relax.vm": _relax_vm,
    "relax.vm-compiled": _relax_vm_compiled,
    "relax.reload": lambda mod, target: paths.run_relax(_relax_library(mod, target)),
}
