"""Buries real bugs in random programs of 30 to 200 ops, and reduces them again.

    python benchmarks/reduction.py [--hypothesis]

Each bug is a reproducer from corpora/known, which is also its known minimum. With --hypothesis, each is
also buried by a Hypothesis strategy in about 30 ops, and left to Hypothesis's own shrinker.
"""

from __future__ import annotations

import contextlib
import random
import statistics
import sys
from collections.abc import Callable
from dataclasses import replace

from hypothesis import HealthCheck, find, settings
from hypothesis import strategies as st

from difftest.bugs import known
from difftest.bugs.known import KnownBug
from difftest.edit import edits
from difftest.generate import structure
from difftest.generate.builder import Rejected
from difftest.generate.operands import Generator
from difftest.ir.case import Case
from difftest.ir.program import Binding
from difftest.ops.op import Operand
from difftest.ops.registry import calls
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict
from difftest.reduce.problem import Problem
from difftest.reduce.reducer import reduce
from difftest.runner import installs, probing
from difftest.runner.session import Session

BUGS = """
    if-arm-storage fuse-nested-tuple combine-parallel-matmul-vector empty-slice norm-ignores-flags eye-like-dtype
    bool-equal attention-scale-dtype median-keepdims repeat-scalar text-nll-loss converter-leakyrelu
    pad-ignores-mode adaptive-pool-values relay-float64-to-half text-pad
"""
# No known bug touches these, so the buried one is the only failure.
HOST_OPS = (
    "add",
    "subtract",
    "multiply",
    "maximum",
    "abs",
    "tanh",
    "sigmoid",
    "nn.relu",
    "flip",
    "concat",
    "matmul",
)
SHRINK_LIMIT = 120


class GaveUp(BaseException):
    pass


def bury(bug: Case, below: Callable[[int], int], go_on: Callable[[Generator, int], bool]) -> Case:
    """Random ops, then the bug, reading computed values, then random ops that read its results."""
    g = Generator(below, HOST_OPS, HOST_OPS, ("float32",))
    g.symbolic = g.empty = g.special = False
    builder = g.builder

    def host_call() -> Operand:
        result = g.call(g.pick(HOST_OPS))
        if builder.frames[0].bindings[-1].attrs.get("out_dtype"):
            raise Rejected("the converter has a known bug with that")
        return result

    def pad() -> None:
        start = len(builder.frames[0].bindings)
        while go_on(g, sum(b.op != "const" for b in builder.frames[0].bindings[start:])):
            builder.attempt(host_call)

    pad()
    names = {}
    for param in bug.program.main.params:
        name = builder.input(param.type, [bug.inputs[0][param.name]] * len(builder.runs))  # type: ignore[arg-type]
        names[param.name] = builder.attempt(lambda: builder.emit("maximum", [name, name])) or name  # noqa: B023
    names |= {b.name: f"bug_{b.name}" for b in bug.program.walk()}
    block = edits.renaming(names)(bug.program.main).map(lambda b: replace(b, name=names[b.name]))
    for binding in block.bindings:
        for run in builder.runs:
            run.values[binding.name] = run.evaluate(binding, run.values)
        builder.record(binding)
    pad()
    result = Binding("result", "tuple", (structure.finish(g), block.result))
    builder.record(result)
    return reference.retyped(builder.case(result.name, bug.spec, bug.program.main.dataflow))


def shrink_with_hypothesis(bug: Case, fails: Callable[[Case], bool]) -> tuple[int, int] | None:
    """The ops left and the compiles spent, once a failing program of 30 ops or more has been found."""
    answers: dict[str, bool] = {}
    sizes: list[int] = []

    @st.composite
    def buried(draw: st.DrawFn) -> Case:
        return bury(bug, lambda n: draw(st.integers(0, n - 1)), lambda g, count: count < 25 and g.flag(96))

    def failing(case: Case) -> bool:
        size = len(calls(case.program))
        if not sizes and size < 30:
            return False
        if case.digest not in answers:
            if len(answers) > SHRINK_LIMIT:
                raise GaveUp
            answers[case.digest] = fails(case)
        if answers[case.digest]:
            sizes.append(size)
        return answers[case.digest]

    options = settings(
        database=None, deadline=None, suppress_health_check=list(HealthCheck), max_examples=500
    )
    with contextlib.suppress(GaveUp, Exception):
        find(buried(), failing, settings=options, random=random.Random(0))
    return (min(sizes), len(answers) - 1) if sizes else None


def measure(session: Session, bug: KnownBug, size: int) -> tuple[int, int, int, str]:
    tvm = probing.probe(installs.find("default" if "0.27" in bug.versions else bug.versions[0]))

    def check(case: Case) -> Verdict:
        return session.check(tvm, case, bug.matcher.paths[:1], "fast")[0]

    signature = check(bug.case).signature

    def fails(case: Case) -> bool:
        return check(case).signature == signature

    for seed in range(20):
        draws = random.Random(f"{bug.name}/{seed}")
        case = bury(bug.case, draws.randrange, lambda _, count: count < size // 2)
        if (verdict := check(case)).signature == signature:
            break
    else:
        raise SystemExit(f"{bug.name} does not survive being buried")
    problem = Problem(case, fails, 400)
    reduce(problem, verdict.place)
    other = shrink_with_hypothesis(bug.case, fails) if "--hypothesis" in sys.argv else None
    beside = f"{other[0]} ops after {other[1]} compiles" if other else "-"
    return len(calls(case.program)), len(calls(problem.best.program)), problem.trials, beside


def main() -> None:
    bugs, names = {bug.name: bug for bug in known.load()}, BUGS.split()
    compiles, misses = [], 0
    print(
        f"{'bug':32}{'buried in':>10}{'minimum':>9}{'reduced to':>12}{'compiles':>10}  Hypothesis's shrinker"
    )
    with Session() as session:
        for i, name in enumerate(names):
            least = len(calls(bugs[name].case.program))
            before, after, trials, beside = measure(session, bugs[name], 30 + i * 7 % len(names) * 11)
            compiles.append(trials)
            misses += after > least + 1
            print(f"{name:32}{before:10}{least:9}{after:12}{trials:10}  {beside}", flush=True)
    print(
        f"{len(names) - misses} of {len(names)} within one op of the minimum; median {statistics.median(compiles):g} compiles"
    )


if __name__ == "__main__":
    main()
