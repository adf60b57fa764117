"""Runs a program with its kernels apart from the VM, and with fences round their operands.

Repro scripts are cut from this file, so keep each function short and plain.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from tvm import relax

from difftest.ir.stages import Stage
from difftest.worker.paths import Runner, run_relax
from difftest.worker.stages import stage

LIBC = ctypes.CDLL(None)


def lowered_apart(mod: Any, target: Any) -> tuple[Any, Any]:
    """The first half of `relax.build`: the VM's code, and the kernels that it calls."""
    stage(Stage.BUILD)
    with target:
        lowered = relax.get_pipeline("default_build")(mod)
    builder = relax.ExecBuilder()
    return builder, relax.vm_build._vmcodegen(builder, lowered)


def run_calling(builder: Any, names: list[str], call: Callable[..., Any], others: Any = None) -> Runner:
    """A VM that has only the kernels in `others` finds the named ones among the global functions."""
    for name in names:
        tvm.register_global_func(name, functools.partial(call, name), override=True)
    return run_relax(relax.vm_build._vmlink(builder, "llvm", others).mod)


def fenced_copy(operand: Any) -> tuple[Any, list[Any]]:
    """A copy of a tensor between two stretches of forbidden pages, and the marked bytes on either side of it.

    Kernels take it that data is aligned to 64 bytes, so up to 63 of the marks lie between it and the second stretch.
    """
    data, fence = operand.numpy().tobytes(), 64 * mmap.PAGESIZE
    room = (len(data) // mmap.PAGESIZE + 1) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * fence), "uint8")
    for place in (0, fence + room):
        LIBC.mprotect(ctypes.c_void_p(pages.ctypes.data + place), ctypes.c_size_t(fence), 0)
    inside, start = pages[fence:-fence], (room - max(len(data), 1)) // 64 * 64
    inside[:] = 0x5A
    inside[start : start + len(data)] = np.frombuffer(data, "uint8")
    copy = tvm.runtime.from_dlpack(inside[start:])._create_view(operand.shape, operand.dtype)
    return copy, [inside[:start], inside[start + len(data) :]]


def call_fenced(library: Any, name: str, *args: Any) -> Any:
    copies = {i: fenced_copy(arg) for i, arg in enumerate(args) if hasattr(arg, "numpy")}
    result = library[name](*[copies[i][0] if i in copies else arg for i, arg in enumerate(args)])
    for i, (copy, marks) in copies.items():
        if any((side != 0x5A).any() for side in marks):
            raise RuntimeError(f"out of bounds: the kernel {name} writes outside its operand {i}")
        args[i].copyfrom(copy)
    return result


def fenced(mod: Any, target: Any) -> Runner:
    """A kernel that strays far from an operand dies of SIGSEGV."""
    builder, kernels = lowered_apart(mod, target)
    names = [name.name_hint for name in kernels.get_global_vars()]
    library = tvm.tirx.build(kernels, target) if names else None
    return run_calling(builder, names, functools.partial(call_fenced, library))
