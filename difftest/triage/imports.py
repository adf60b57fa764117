"""Tells a fault of an importer from one of the compiler, by putting the imported module through our own reference."""

from __future__ import annotations

import re
from dataclasses import replace

from difftest.base.errors import BadInput
from difftest.catalog import paths
from difftest.edit import isolation, models
from difftest.ir import frameworks
from difftest.ir.case import Case, positional_inputs
from difftest.ir.dtypes import Array
from difftest.ir.outcome import Outcome
from difftest.ir.stages import Stage
from difftest.ops.registry import calls
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict, judge
from difftest.runner import readings
from difftest.runner.measuring import Measurer
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session
from difftest.subjects.programs import ProgramSubject
from difftest.subjects.subject import Subject
from difftest.triage.confirmation import Failing

_MOST_OPS = 12  # Our reference takes long over a real model, so such a one is reduced first.


def _is_past_the_importer(failure: Verdict) -> bool:
    return paths.named(failure.path).kind is paths.Kind.IMPORTER and failure.stage != Stage.IMPORT


def _imported(session: Session, tvm: ProbedInstall, subject: Subject, path: str) -> Case | None:
    """The module that the importer makes, if our IR can hold it."""
    try:
        reading = readings.read(session, tvm, "script", subject.source(path, tvm).code, describe=True)
        case = reading.lifted(positional_inputs(subject.case), Measurer(session, tvm))
    except BadInput:
        return None
    return replace(case, spec=subject.case.spec)


def _means_the_same(imported: Case, model: Case, path: str) -> bool:
    results = [[value.array() for value in values] for values in reference.expected(imported)]
    return not judge(path, Outcome("ok", results=results), reference.expected(model)).failed


def compilers_part(
    session: Session, tvm: ProbedInstall, subject: Subject, failure: Verdict
) -> Failing | None:
    """The failure as one of the imported module on the VM, if the importer has no part in it."""
    if (
        not _is_past_the_importer(failure)
        or not subject.tests_tvm
        or len(subject.case.program.tensor_ops()) > _MOST_OPS
    ):
        return None
    imported = _imported(session, tvm, subject, failure.path)
    if (
        imported is None
        or imported.program.opaques()
        or not _means_the_same(imported, subject.case, failure.path)
    ):
        return None
    ops = ", ".join(dict.fromkeys(calls(subject.case.program)))
    origin = f"The compiler is at fault, and not the importer: {failure.path} makes a right module of {ops}."
    module = ProgramSubject(imported, origin=f"{subject.origin} {origin}".strip())
    vm = paths.vm_of(paths.dialect_of(failure.path))
    (verdict,) = module.check(session, tvm, [vm], "stock")
    return (module, verdict) if verdict.failed else None


def blame(session: Session, tvm: ProbedInstall, subject: Subject, failure: Verdict) -> str | None:
    """For a failure that has no `compilers_part`."""
    if paths.named(failure.path).kind is not paths.Kind.IMPORTER:
        return None
    if not _is_past_the_importer(failure):
        place = re.search(r"^\w+\.py, line .*", failure.message, re.MULTILINE)
        return f"The importer is at fault: it fails at {place[0]}." if place else "The importer is at fault."
    is_small = len(subject.case.program.tensor_ops()) <= _MOST_OPS
    imported = _imported(session, tvm, subject, failure.path) if is_small else None
    if imported is None or any(value.doubt.any() for value in reference.expected(imported)[0]):
        return "The importer or the compiler may be at fault: difftest's own reference cannot judge the imported module."
    if _means_the_same(imported, subject.case, failure.path):
        return "The importer's module means what the model does, and fails only in the form that the importer gave it."
    if unknown := [
        name for opaque in imported.program.opaques() if not opaque.independent for name in opaque.calls
    ]:
        return f"The importer is at fault, unless the compiler is wrong on its {', '.join(dict.fromkeys(unknown))}."
    made = ", ".join(dict.fromkeys(calls(imported.program))) or "no op"
    return f"The importer is at fault: its module ({made}) is wrong by difftest's own reference too."


def _decomposed(subject: Subject, failure: Verdict, stock: bool = False) -> tuple[Case, list[Array]] | None:
    """None unless it is a small model that torch decomposes before the importer gets it."""
    case, record = subject.case, paths.named(failure.path)
    if (record.dialect, record.takes) != ("relax", frameworks.TORCH) or case.program.opaques():
        return None
    # Importing torch takes seconds.
    import torch

    from difftest.languages import torch_models
    from difftest.worker import quick_export

    if torch_models.is_undecomposed(case) or len(case.program.tensor_ops()) > _MOST_OPS:
        return None
    export = torch.export.export if stock else quick_export.export
    try:
        return torch_models.decomposed(isolation.with_weights_as_inputs(case), export)
    except BadInput:
        return None


def decomposed_part(
    session: Session, tvm: ProbedInstall, subject: Subject, failure: Verdict
) -> Failing | None:
    """The failure as one of the ops that the importer really got. Many of torch's ops come to the same few."""
    found = _decomposed(subject, failure)
    if found is None or not (made := models.calls(found[0])) or not subject.tests_tvm:
        return None
    try:
        whole = models.with_attr(
            replace(found[0], spec=subject.case.spec), made[0], frameworks.UNDECOMPOSED, True
        )
        part = ProgramSubject(reference.retyped(whole), origin=subject.origin)
    except BadInput:
        return None
    (verdict,) = part.check(session, tvm, [failure.path], "fast")
    return (part, verdict) if verdict.signature == failure.signature else None


def is_torchs_own(subject: Subject, failure: Verdict) -> bool:
    """Whether torch's decomposition of the model already differs from the model, before TVM sees it."""
    # The failure was confirmed on a stock export, and a quick one could excuse it with a fault of its own.
    found = _decomposed(subject, failure, stock=True) if failure.status.startswith("wrong") else None
    if found is None:
        return False
    return judge(failure.path, Outcome("ok", results=[found[1]]), reference.expected(subject.case)).failed
