"""Legal sequences of passes.

A report that rests on an unmet precondition gets closed, so a pass is drawn only where TVM's own
pipelines could run it. Those on high-level ops come first, in any order. Those that lower Relax follow,
in the order of `relax.build`, which takes a module that is lowered in part and does the rest.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from difftest.catalog import passes
from difftest.catalog.pipelines import CLEANUPS, FUSING, ON_KERNELS, TO_THE_VM
from difftest.generate.choices import Choices
from difftest.generate.patterns import PATTERNS, Pattern
from difftest.ir.program import Program
from difftest.ir.spec import DIALECTS, Pass

# Each of these Relax passes stands for a start of the build that reaches it. ToNonDataflow takes any module.
_GOALS = ("LegalizeOps", *ON_KERNELS, "FuseTIR", *(name for name in TO_THE_VM if name != "ToNonDataflow"))


def drawn(dialect: str) -> set[str]:
    """The passes that `draw_passes` can give."""
    names = set(passes.general(dialect))
    for pattern in PATTERNS:
        names.update(getattr(pattern, dialect).replace("|", " ").split())
    names.update(record.followed_by for record in passes.of_dialect(dialect) if record.followed_by)
    if dialect == "relax":
        names.update(FUSING, ON_KERNELS, TO_THE_VM)
    return names


def _lowering(g: Choices, goals: Sequence[str]) -> list[str]:
    """A start of Relax's build that includes all of the goals."""
    legalization, *fusion = FUSING
    names = [legalization, *(name for name in ON_KERNELS if name in goals)]
    if g.flag(15):
        names.append(g.pick(CLEANUPS))
    if "FuseTIR" in goals or g.flag(15):
        if g.flag(10):
            fusion.remove("FoldConstant")
        names += fusion
    reached = [place + 1 for place, name in enumerate(TO_THE_VM) if name in goals]
    return names + list(TO_THE_VM[: max(reached, default=0)])


def _legal_order(g: Choices, dialect: str, wanted: Sequence[str], fused: bool) -> list[str]:
    goals = [name for name in wanted if dialect == "relax" and name in _GOALS]
    names = []
    for name in wanted:
        folds_in_fusion = name == "FoldConstant" and "FuseTIR" in goals
        if name in goals or folds_in_fusion:
            continue
        names.append(name)
        if follower := passes.named(dialect, name).followed_by:
            names.append(follower)
    if goals and not fused:
        names += _lowering(g, goals)
    return names


def _in_dialect(g: Choices, dialect: str, wanted: Iterable[str], program: Program, fused: bool) -> list[Pass]:
    fitting = [name for name in dict.fromkeys(wanted) if not passes.misfit(dialect, name, program)]
    names = _legal_order(g, dialect, fitting, fused)
    steps = []
    for name in names:
        record = passes.named(dialect, name)
        args = record.arguments(g, program) if record.arguments else {}
        if fused or "FuseTIR" in names:
            args |= record.before_fusion
        steps.append(Pass(dialect, name, args))
    return steps


def _aimed(g: Choices, pattern: Pattern, dialect: str) -> list[str]:
    return [g.pick(choices.split("|")) for choices in getattr(pattern, dialect).split()]


def passes_for(g: Choices, program: Program, pattern: Pattern, fused: bool = False) -> tuple[Pass, ...]:
    """The pattern's own passes, and now and then one more after them."""
    steps = []
    for dialect in DIALECTS:
        names = _aimed(g, pattern, dialect)
        extra = g.pick(passes.general(dialect))
        if g.flag(15):
            names.append(extra)
        steps += _in_dialect(g, dialect, names, program, fused)
    return tuple(steps)


def draw_passes(g: Choices, program: Program, planted: Sequence[Pattern], fused: bool) -> tuple[Pass, ...]:
    """`fused` says that the fusing pipeline follows, which needs a module that is not yet lowered."""
    steps = []
    for dialect in DIALECTS:
        names = []
        for pattern in planted:
            for name in _aimed(g, pattern, dialect):
                if not g.flag(15):
                    names.append(name)
        for _ in range(g.pick([0, 0, 0, 1, 2])):
            names.append(g.pick(passes.general(dialect)))
        if dialect == "relax" and g.flag(15):
            names.append(g.pick(_GOALS))
        steps += _in_dialect(g, dialect, g.shuffled(names), program, fused)
    return tuple(steps)
