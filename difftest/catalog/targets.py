"""What a program can be built for: one record for each target, and the tools that it takes.

A spec holds a target's name, or for this CPU a string such as `llvm -mcpu=haswell -mattr=+fma`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from difftest.base.errors import BadInput, unknown


@dataclass(frozen=True)
class Tool:
    """A program on PATH, or with `library` a shared library. It comes from one of the three kinds of package."""

    name: str
    library: bool = False
    debian: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    pypi: tuple[str, ...] = ()


@dataclass(frozen=True)
class Target:
    """settings: those of TVM's Target.
    function: its function in `worker.targets`, which stands in for that of the Relax VM.
    like: the target whose code generator it shares. One cause has one id on both.
    threads: its kernels run on a grid of GPU threads. vectors: it has vector types. scalable: it has some whose length is not fixed.
    compiles_at_launch: its runtime does, at any length. So a run that takes too long says nothing of TVM.
    lacks: why it cannot take a dtype or an op, by name.
    library_ulps: how much less accurate than glibc its math library may be.
    """

    name: str
    settings: Mapping[str, Any]
    function: str = ""
    tools: tuple[Tool, ...] = ()
    like: str = ""
    threads: bool = False
    vectors: bool = True
    scalable: bool = False
    compiles_at_launch: bool = False
    lacks: Mapping[str, str] = field(default_factory=dict)
    library_ulps: int = 0


_CXX = Tool("g++", debian=("g++",))
_ARM_TOOLS = (
    Tool("aarch64-linux-gnu-gcc", debian=("gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross")),
    Tool("qemu-aarch64", debian=("qemu-user",)),
)
_RISCV_TOOLS = (
    Tool("riscv64-linux-gnu-gcc", debian=("gcc-riscv64-linux-gnu", "libc6-dev-riscv64-cross")),
    Tool("qemu-riscv64", debian=("qemu-user",)),
)
_POCL = Tool("pocl", library=True, conda=("pocl-cpu=7.1", "ocl-icd"))
_NVCC = Tool(
    "nvcc",
    pypi=(
        "nvidia-cuda-nvcc==13.0.88",
        "nvidia-nvvm==13.0.88",
        "nvidia-cuda-crt==13.0.88",
        "nvidia-cuda-runtime==13.0.96",
        "nvidia-cuda-cccl==13.0.85",
    ),
)

_ARM = {"kind": "llvm", "mtriple": "aarch64-linux-gnu"}
_RISCV = {
    "kind": "llvm",
    "mtriple": "riscv64-linux-gnu",
    "mcpu": "generic-rv64",
    "mabi": "lp64d",
    "mattr": ["+m", "+a", "+f", "+d", "+c", "+v"],
}
_HOST = {"host": {"kind": "llvm"}}

_NOT_IN_C = {"float16": "the C that TVM writes leaves `half` for its user to declare"}
_NOT_ON_A_GPU = dict.fromkeys(
    ("unique", "nonzero", "shape_of", "tensor_to_shape", "dynamic_strided_slice"),
    "it has a result or an operand on the host, where a GPU's kernels cannot reach it",
)
# OpenCL allows pow and erf 16 units in the last place, which is the most for any function that TVM calls.
_GPU_ULPS = 16

HOST = Target("llvm", {"kind": "llvm"})
THREADED = Target("llvm-threads", {"kind": "llvm", "num-cores": 3}, "on_threads")
_RECORDS = (
    HOST,
    THREADED,
    Target("c", {"kind": "c"}, "through_c", (_CXX,), vectors=False, lacks=_NOT_IN_C),
    Target("c-asan", {"kind": "c"}, "under_asan", (_CXX,), like="c", vectors=False, lacks=_NOT_IN_C),
    Target("aarch64", _ARM | {"mattr": ["+neon"]}, "on_aarch64", _ARM_TOOLS),
    Target(
        "aarch64-sve", _ARM | {"mattr": ["+sve"]}, "on_aarch64", _ARM_TOOLS, like="aarch64", scalable=True
    ),
    Target("riscv64", _RISCV, "on_riscv64", _RISCV_TOOLS, scalable=True),
    Target(
        "opencl",
        {"kind": "opencl", **_HOST},
        "on_pocl",
        (_POCL,),
        threads=True,
        compiles_at_launch=True,
        lacks=_NOT_ON_A_GPU | {"float16": "PoCL has no float16"},
        library_ulps=_GPU_ULPS,
    ),
    Target(
        "cuda",
        {"kind": "cuda", "arch": "sm_80", **_HOST},
        "on_cuda",
        (_NVCC,),
        threads=True,
        lacks=_NOT_ON_A_GPU,
        library_ulps=_GPU_ULPS,
    ),
)
TARGETS = {target.name: target for target in _RECORDS}


def named(text: str) -> Target:
    """The record for a spec's target. A string with options is one for this CPU."""
    return TARGETS.get(text, HOST)


FAST_MATH = tuple(
    f"fast-math{flag}" for flag in ("", "-nnan", "-ninf", "-nsz", "-arcp", "-contract", "-reassoc")
)
_OPTIONS = {"mcpu": str, "mattr": list, "num-cores": int, **dict.fromkeys(FAST_MATH, bool)}
_REFUSED = {
    "mtriple": "programs are run here, so they must be built for this machine",
    "opt-level": "set llvm_opt_level",
}


def parse_target(text: str) -> dict[str, Any]:
    """The dictionary form, which is the only one that current TVM takes."""
    if text in TARGETS:
        return dict(TARGETS[text].settings)
    kind, *words = text.split() or [""]
    if kind != HOST.name:
        hint = unknown("target", text[:40], TARGETS)
        raise BadInput(f"the target must start with llvm, or be one of those of --target: {hint}")
    target: dict[str, Any] = {"kind": kind}
    for word in words:
        name, _, value = word.lstrip("-").partition("=")
        if name in _REFUSED:
            raise BadInput(f"the target cannot have -{name}: {_REFUSED[name]}")
        if name not in _OPTIONS:
            raise unknown("target option", name, _OPTIONS)
        form = {str: r"[\w.-]+", list: r"[+-][\w.-]+(,[+-][\w.-]+)*", int: r"[1-9]\d{0,3}", bool: r"1?"}
        if not re.fullmatch(form[_OPTIONS[name]], value, re.ASCII):
            raise BadInput(f"{value[:40]!r} is not a value for the target's -{name}")
        if _OPTIONS[name] is list:
            target[name] = value.split(",")
        elif _OPTIONS[name] is bool:
            target[name] = True
        else:
            target[name] = _OPTIONS[name](value)
    return target
