"""The patterns in turn, each in a small program with the passes that it is for.

Random draws reach a given pattern too seldom, and then often under settings that keep its pass from firing.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from difftest.catalog.passes import record_of
from difftest.generate.operands import Generator
from difftest.generate.passes import passes_for
from difftest.generate.patterns import PATTERNS, Pattern
from difftest.generate.patterns.steps import now_and_then
from difftest.ir import dtypes
from difftest.ir.case import Case
from difftest.ir.program import STRUCTURAL
from difftest.ir.spec import Spec
from difftest.ops.registry import OPS

TRAITS = ("empty", "symbolic", "symbolic", "dtype", "dtype", "extreme")
_TRIES = 8
# Both dialects take these everywhere. The first is the most likely.
_USUAL = ("float32", "float32", "float64", "float16", "int32", "int64", "int8", "uint8", "bool")


def _result(g: Generator) -> str:
    """Every value that nothing reads, and now and then one that a pass would like to rewrite away."""
    bindings = g.builder.frames[0].bindings
    used = {name for binding in bindings for name in binding.uses()}
    made = {b.name for b in bindings if b.op != "const"}
    computed = [x.name for x in g.tensors() if x.name in made][::-1]
    outputs = [name for name in computed if name not in used] or [g.tensor().name]
    if computed and g.flag(15):
        outputs.append(g.pick(computed))
    return outputs[0] if len(outputs) == 1 else g.builder.emit("tuple", outputs)


def _call_any(g: Generator, ops: Sequence[str]) -> object:
    return g.call(g.pick(ops))


def _plant(g: Generator, pattern: Pattern) -> bool:
    """It raises if the pattern does not fit, which `attempt` turns into None."""
    pattern.plant(g)
    return True


def _give_trait(g: Generator, trait: str) -> None:
    match trait:
        case "empty":
            g.empty = True
        case "extreme":
            g.special, g.builder.least_judged = True, 0.25
        case "dtype":
            g.dtypes = dtypes.ALL
            g.main_dtype = g.pick(dtypes.ALL[1:])
        case "symbolic":
            g.symbolic = True
            for run in g.builder.runs:
                run.sizes.update({name: g.integer(1, 4) for name in "nm"})


def planted(pattern: Pattern, seed: str, ops: Sequence[str] = tuple(OPS), trait: str = "") -> Case | None:
    """The pattern, now and then with a random op before or after it. None if it needs other ops.

    `trait` is one of `TRAITS`, which the program then has wherever the pattern leaves room for it.
    """
    source = random.Random(seed)
    for _ in range(_TRIES):
        g = Generator(source.randrange, ops, ops, _USUAL if source.random() < 0.85 else dtypes.ALL)
        g.special, g.constant_share = g.special and g.flag(30), g.pick([0, 0, 20])
        _give_trait(g, trait)
        if g.flag(15):
            g.builder.attempt(partial(_call_any, g, ops))
        before = len(g.builder.frames[0].bindings)
        if not g.builder.attempt(partial(_plant, g, pattern)):
            continue
        added = g.builder.frames[0].bindings[before:]
        if added and added[-1].op not in STRUCTURAL:
            now_and_then(g, 15, "*", g.tensors()[0])
        case = g.builder.case(_result(g), Spec(), dataflow=not g.flag(4))
        # TVM's own pipeline in place of its passes. It alone lowers once, so a shape learnt late matters to it.
        uncast = any(b.attrs.get("uncast") for b in added)
        whole = pattern.relax.endswith("FuseTIR") and g.flag(95 if uncast else 60)
        passes = passes_for(g, case.program, pattern, fused=whole)
        highest = g.flag(25) or any(record_of(p).least_opt_level for p in passes)
        return replace(
            case, spec=Spec(passes, "target" if whole else "default", opt_level=3 if highest else None)
        )
    return None


def patterned(seed: int, position: int, ops: Sequence[str] = tuple(OPS)) -> Case | None:
    """A round takes every pattern once. Any stretch of the endless sequence can be made on its own."""
    order = random.Random(seed).sample(PATTERNS, len(PATTERNS))
    return planted(order[position % len(order)], f"{seed}/{position}", ops)
