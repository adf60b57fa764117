"""How a generated program is to be compiled. Few settings leave their default at once, so that each meets ordinary ones."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from difftest.catalog import passes
from difftest.generate import structure
from difftest.generate.choices import Choices
from difftest.generate.groups import clipped
from difftest.generate.operands import Generator
from difftest.generate.passes import draw_passes
from difftest.generate.patterns import Pattern
from difftest.ir import dtypes
from difftest.ir.case import Case
from difftest.ir.program import Program
from difftest.ir.spec import DIALECTS, Pass, Spec
from difftest.ir.types import symbols_of
from difftest.oracle import precision

# A machine that lacks one of these leaves the target at its default: see `runner.obstacles.offered`.
_TARGETS = (
    "llvm -mcpu=haswell", "llvm -mcpu=haswell", "llvm -mcpu=x86-64-v2", "llvm -mattr=+avx", "llvm -mattr=+f16c",
    "llvm -mattr=+avx2,+fma", "llvm -mcpu=skylake-avx512", "llvm -mcpu=cascadelake",
)  # fmt: skip
_OPTIONS = ("disable_vectorize", "disable_storage_rewrite", "disable_cse_tir")
# Conversion to float16 starts from these.
_HEAVY = ("matmul", "matmul", "nn.conv2d", "nn.conv1d", "nn.conv2d_transpose")
_APPROXIMATED = ("exp", "erf", "tanh", "nn.softmax")


def _fusion(g: Choices, program: Program) -> dict[str, Any]:
    ops = [b.op for b in program.tensor_ops()] or ["add"]
    start = g.integer(0, len(ops) - 1)
    choices: list[dict[str, Any]] = [
        {"max_group_size": g.integer(2, 4)},
        {"start_index": start, "end_index": g.integer(start, len(ops))},
        {"excluded_ops": (g.pick(ops),)},
        {"min_group_size": g.integer(3, 4)},
    ]
    return g.pick(choices)


def _rare_settings(g: Choices, program: Program, spec: Spec) -> dict[str, Any]:
    match g.integer(0, 5):
        case 0 | 1 | 2:
            return {"target": g.pick(_TARGETS)}
        case 3:
            names = [g.pick(passes.optional(dialect, spec.opt_level)) for dialect in DIALECTS]
            return {"disabled_passes": tuple(names)}
        case 4:
            option = g.pick(_OPTIONS)  # Its prefix depends on TVM's version.
            return {"backend_options": ((f"tir.{option}", True), (f"tirx.{option}", True))}
    return _fusion(g, program) if spec.pipeline != "default" else {"fuse": False}


def draw_spec(g: Choices, program: Program, planted: Sequence[Pattern]) -> Spec:
    fused = g.flag(30)
    steps = draw_passes(g, program, planted, fused)
    pipeline = g.pick(["fused", "target"]) if fused else "default"
    opt_level = g.pick([3, 3, 1, 0]) if g.flag(40) else None
    spec = Spec(steps, pipeline, opt_level)
    return replace(spec, **_rare_settings(g, program, spec)) if g.flag(30) else spec


def _add_one_of(g: Generator, ops: Sequence[str]) -> None:
    for _ in range(4):  # Most ops do not take the tensors at hand.
        if g.builder.attempt(lambda: g.call(g.pick(ops))):
            return


def _grown(
    seed: str, ops: Sequence[str], types: Sequence[str], core: Sequence[str], symbolic: bool = False
) -> tuple[Generator, Case]:
    """A few ops around one or two of `core`."""
    g = Generator(random.Random(seed).randrange, ops, ops, types)
    g.symbolic, g.special = g.symbolic and symbolic, False
    wanted = [op for op in core if op in ops] or ops
    rounds = [ops, wanted]
    for _ in range(g.integer(1, 3)):
        rounds.append(g.pick([ops, ops, wanted]))
    for choices in rounds:
        _add_one_of(g, choices)
    result = g.builder.attempt(lambda: structure.finish(g)) or g.fresh((), g.main_dtype).name
    return g, g.builder.case(result, Spec(), dataflow=True)


def _turn_for(dialect: str, name: str) -> str:
    record = passes.named(dialect, name)
    if record.halves:
        return "float16"
    return "fast math" if record.approximates else name


def demanding(seed: int, position: int, ops: Sequence[str], dialect: str = "", name: str = "") -> Case | None:
    """In turn, a program for each setting that takes only some: lower precision, and another signature.

    With the dialect and name of such a pass, every turn is that pass's.
    """
    key = f"{seed}/{position}/spec"
    turns = ("float16", *(record.name for record in passes.with_a_convention()), "float16", "fast math")
    turn = _turn_for(dialect, name) if name else turns[position % len(turns)]
    if turn == "float16":
        g, case = _grown(key, ops, ("float32",), _HEAVY)
        spec = Spec(float16=True, clip_float16=g.flag(25))
    elif turn == "fast math":
        g, case = _grown(key, ops, dtypes.FLOATS[:2], _APPROXIMATED)
        target = "llvm -fast-math-reassoc -fast-math-contract -fast-math-arcp" if g.flag() else "llvm"
        spec = Spec((Pass("relax", "FastMathTransform"), Pass("relay", "FastMath")), target=target)
    else:
        g, case = _grown(key, ops, dtypes.ALL, ops, symbolic=turn != "LiftTransformParams")
        if turn == "LiftTransformParams" and any(map(symbols_of, case.program.types().values())):
            return None  # It would pass their sizes in parameters of their own.
        spec = Spec(tuple(Pass("relax", name) for name in (*passes.named("relax", turn).after, turn)))
    case = clipped(replace(case, spec=replace(spec, pipeline="fused" if g.flag(25) else "default")))
    return None if precision.obstacle(case) else case
