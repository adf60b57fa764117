"""Draws mutants, and keeps those that change what TVM makes of some probe.

A probe is only lowered, and never run or judged. So a mutant that gives other code with the same results is kept, and
counts against the search. Probes come from difftest's generators with seeds of their own, so a line that those cannot
reach is dropped: that count is printed, since it is a measure of the generators too.
"""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from mutation.bench import Bench, Line
from mutation.sites import Mutant, mutants_of

from difftest.generate import aimed, sweep
from difftest.generate.choices import Choices
from difftest.generate.models import batches
from difftest.generate.models.variations import Drawing
from difftest.inputs import op_tests
from difftest.ir import frameworks
from difftest.languages import importing, settings, support
from difftest.ops.registry import OPS
from difftest.runner import installs, probing

_PYTHON_PASSES = (
    "FastMathTransform", "FoldBatchnormToConv2D", "FuseTransposeMatmul", "OptimizeLayoutTransform",
    "RemoveRedundantReshape",
)  # fmt: skip
_PROBES_FOR_A_PASS, _PROBES_FOR_A_MUTANT = 6, 6
_OPS_OF_A_FRAMEWORK = 40  # A sample, since a model costs far more to make than a program.
_LOWERING = "mod = relax.transform.LegalizeOps()(relax.backend.DispatchSortScan()(mod))"


def _of_programs(seed: int, families: Sequence[str]) -> Iterator[str]:
    abilities, cases = probing.probe(installs.find(installs.DEFAULT)).abilities, []
    for op in OPS.values() if {"legalization", "topi"} & set(families) else ():
        cases += [sweep.calls_of(op.name, f"probe/{seed}/{i}", True) for i in range(1 + len(op.attrs) // 3)]
    for name in _PYTHON_PASSES if "passes" in families else ():
        cases += [aimed.for_pass("relax", name, ~seed, i, list(OPS)) for i in range(_PROBES_FOR_A_PASS)]
    for case in filter(None, cases):
        if not support.program_obstacle(case.program, "relax.vm", abilities):
            steps = [settings.pass_step(step) for step in case.spec.passes if step.name in _PYTHON_PASSES]
            lines = [f"mod = {step.expression}(mod)" for step in steps]
            yield "\n".join([support.lower(case.program, "relax", abilities).code, *lines, _LOWERING])


def _of_models(seed: int) -> Iterator[str]:
    source, listed = (
        random.Random(f"probe/{seed}"),
        probing.probe(installs.find(installs.DEFAULT)).survey.importers,
    )
    for framework in frameworks.PREFIXES:
        tests = op_tests.of(framework)
        ops = sorted(tests.keys() & set(listed[f"relax.{framework}"]))
        for op in source.sample(ops, _OPS_OF_A_FRAMEWORK):
            if case := batches.build_model(Drawing(Choices(source.randrange), tests), op, [op]):
                yield importing.lower(case, "relax").code


def _lowered(code: str) -> int:
    """A hash of the module, which takes no notice of the names of its variables."""
    import tvm
    import tvm_ffi

    from difftest.worker import modules

    with tvm.target.Target("llvm"):
        return int(tvm_ffi.structural_hash(modules.execute(code)["mod"]))


def _traced(bench: Bench, probes: Sequence[str]) -> dict[Line, list[str]]:
    """For each line, the probes that run it and that clean TVM can lower."""

    def trace(some: Sequence[str]) -> list[set[Line]]:
        found = []
        for code in some:
            try:
                with bench.tracing() as lines:
                    _lowered(code)
            except Exception:
                lines = set()
            found.append(lines)
        return found

    by_line = defaultdict[Line, list[str]](list)
    for start in range(0, len(probes), 20):  # A crash loses only these.
        some = probes[start : start + 20]
        for code, lines in zip(some, bench.forked(partial(trace, some), seconds=300) or ()):
            for line in lines:
                by_line[line].append(code)
    return by_line


def _why_dropped(bench: Bench, mutant: Mutant, probes: Sequence[str]) -> str | None:
    from difftest.worker import warming

    def hashes() -> list[int]:
        return [_lowered(code) for code in probes]

    if not probes:
        return "no probe runs its line"
    if bench.forked(hashes, mutant) == bench.forked(hashes):
        return "it changes no probe's module"
    if bench.forked(partial(_lowered, f"{warming.SOURCE}\nmod = Module\n{_LOWERING}"), mutant) is None:
        return "the install's self-check already fails"
    return None


def screened(
    bench: Bench, seed: int, count: int, families: Sequence[str]
) -> tuple[list[Mutant], Counter[str]]:
    """The families take turns, and no function gets two mutants. Also gives why the others were dropped."""
    probes = list(_of_programs(seed, families))
    if "importers" in families:
        probes += _of_models(seed)
    by_line, source = _traced(bench, probes), random.Random(seed)
    waiting = {family: mutants_of(bench.package, family) for family in families}
    for mutants in waiting.values():
        source.shuffle(mutants)
    kept: list[Mutant] = []
    dropped = Counter[str]()
    while len(kept) < count and any(waiting.values()):
        family = min((f for f in families if waiting[f]), key=lambda f: sum(m.family == f for m in kept))
        mutant = waiting[family].pop()
        if any((other.file, other.function) == (mutant.file, mutant.function) for other in kept):
            continue
        own = by_line.get((mutant.file, mutant.line), [])
        if reason := _why_dropped(bench, mutant, source.sample(own, min(len(own), _PROBES_FOR_A_MUTANT))):
            dropped[reason] += 1
        else:
            kept.append(mutant)
    return kept, dropped
