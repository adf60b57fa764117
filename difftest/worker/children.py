"""Runs a program's kernels in a child process, under an emulator or a sanitizer, while the VM stays in this one.

Repro scripts are cut from this file, so keep each function short and plain.
"""

from __future__ import annotations

import functools
import resource
import signal
import struct
import subprocess
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tvm

from difftest.worker.fences import lowered_apart, run_calling
from difftest.worker.paths import Runner

DRIVER = Path(__file__).with_name("driver.c").read_text(encoding="utf-8")


def compile_or_raise(*command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"Compilation error:\n{done.stderr}")


def encoded(arg: Any) -> bytes:
    """An argument as the driver reads it. The first word is the index of its type in TVM's FFI."""
    if not hasattr(arg, "numpy"):
        return struct.pack("qd", 3, arg) if isinstance(arg, float) else struct.pack("qq", 1, arg)
    dtype, data = tvm.DataType(arg.dtype), arg.numpy().tobytes()
    words = [7, dtype.type_code, dtype.bits, len(arg.shape), *arg.shape, len(data)]
    return struct.pack(f"{len(words)}q", *words) + data


def call_in_child(child: Any, log: Path, names: list[str], name: str, *args: Any) -> None:
    child.stdin.write(struct.pack("qq", names.index(name), len(args)) + b"".join(map(encoded, args)))
    child.stdin.flush()
    if not child.stdout.read(1):
        code, said = child.wait(), log.read_text(errors="replace").strip("=\n")
        if code == 3:
            raise RuntimeError(said)
        if code < 0 or said.startswith("qemu-"):  # It puts its name before a failed assertion of its own.
            raise RuntimeError(f"the emulator itself died: {said or code}")
        raise RuntimeError(f"the kernel died: {signal.Signals(code - 128).name if code > 128 else said}")
    for arg in args:
        if hasattr(arg, "numpy"):
            before = arg.numpy()
            after = child.stdout.read(before.nbytes)
            if after != before.tobytes():  # One tensor may be two of the arguments.
                arg.copyfrom(np.frombuffer(after, before.dtype).reshape(before.shape))


def without_memory_limit() -> None:
    """A sanitizer reserves terabytes of addresses, and so does a GPU's driver."""
    most = resource.getrlimit(resource.RLIMIT_AS)[1]
    resource.setrlimit(resource.RLIMIT_AS, (most, most))


def in_child(mod: Any, target: Any, link: Callable[[Any, Path], list[str]]) -> Runner:
    """`link` joins the kernels with driver.c in a folder, and gives the command that runs the result."""
    builder, kernels = lowered_apart(mod, target)
    here: dict[Any, Any] = {}
    there: dict[Any, Any] = {}
    for name, kernel in kernels.functions_items():
        # One that calls back into TVM's runtime, as a sort does, must stay beside that.
        # So must one that returns a number, since the driver passes only tensors back.
        stays = "call_packed" in kernel.script() or not isinstance(kernel.ret_type, tvm.ir.TupleType)
        (here if stays else there)[name] = kernel
    others = tvm.IRModule(here) if here else None
    if not there:
        return run_calling(builder, [], print, others)
    names, folder = [name.name_hint for name in there], Path(tempfile.mkdtemp())
    symbols = [f"__tvm_ffi_{name}" for name in names]
    table = "".join(f"int {symbol}(void *, void *, int, void *);\n" for symbol in symbols)
    table += f"int (*KERNELS[])(void *, void *, int, void *) = {{{', '.join(symbols)}}};\n"
    (folder / "driver.c").write_text(table + DRIVER)
    command = link(tvm.tirx.build(tvm.IRModule(there), target), folder)
    with open(folder / "log", "wb") as log:
        pipe = subprocess.PIPE
        child = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=log, preexec_fn=without_memory_limit
        )
    run = run_calling(builder, names, functools.partial(call_in_child, child, folder / "log", names), others)
    weakref.finalize(run, child.communicate)
    return run


def emulated(mod: Any, target: Any, machine: str, cpu: str) -> Runner:
    def link(library: Any, folder: Path) -> list[str]:
        library.write_to_file(f"{folder}/kernels.o")
        files = f"{folder}/driver.c", f"{folder}/kernels.o"
        compile_or_raise(f"{machine}-linux-gnu-gcc", "-static", *files, "-lm", "-o", f"{folder}/driver")
        return [f"qemu-{machine}", "-cpu", cpu, f"{folder}/driver"]

    return in_child(mod, target, link)


def on_aarch64(mod: Any, target: Any) -> Runner:
    return emulated(mod, target, "aarch64", "max,sve256=on")


def on_riscv64(mod: Any, target: Any) -> Runner:
    return emulated(mod, target, "riscv64", "rv64,v=true,vlen=256,vext_spec=v1.0")


def under_asan(mod: Any, target: Any) -> Runner:
    import tvm_ffi

    def link(library: Any, folder: Path) -> list[str]:
        (folder / "kernels.cc").write_text(library.inspect_source())
        places = (
            tvm.libinfo.find_include_path(),
            tvm_ffi.libinfo.find_include_path(),
            tvm_ffi.libinfo.find_dlpack_include_path(),
        )
        files = f"{folder}/kernels.cc", "-x", "c", f"{folder}/driver.c"
        flags = "-fsanitize=address", "-w", *(f"-I{place}" for place in places)
        compile_or_raise("g++", *flags, *files, "-o", f"{folder}/driver")
        return ["env", "ASAN_OPTIONS=detect_leaks=0:symbolize=0:print_legend=0", f"{folder}/driver"]

    return in_child(mod, target, link)
