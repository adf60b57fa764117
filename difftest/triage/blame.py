"""Says where in a reduced subject the fault is: the first wrong op, the fusion that it needs, a pass, or a target."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from difftest.catalog import passes, paths, pipelines, schedules, targets
from difftest.edit import edits
from difftest.ir.outcome import BY_CHANCE
from difftest.ir.stages import Stage
from difftest.ir.types import is_data, tensors_in
from difftest.languages import settings
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict
from difftest.runner import tools
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session
from difftest.subjects.subject import Subject
from difftest.triage import imports, torch_opinions


def first_divergence(session: Session, tvm: ProbedInstall, subject: Subject, verdict: Verdict) -> str | None:
    """Run the program again with every intermediate value as an output."""
    steps = [b for b in edits.steps(subject.case.program.main) if is_data(b.type)]
    if len(steps) > 1:
        exposed = subject.edited(reference.retyped(edits.returning(subject.case, [b.name for b in steps])))
        if exposed is None:
            return None
        (verdict,) = exposed.check(session, tvm, [verdict.path], "alone")
        if verdict.status == "compared":
            return (
                "Making the intermediate values outputs cures it, so fusion or memory planning is suspected."
            )
    if not steps or verdict.place is None:
        return None
    owners = [b for b in steps for _ in tensors_in(b.type)]
    owner = owners[min(verdict.place[1], len(owners) - 1)]
    return f"The first value that diverges is the result of {owner.op_names[-1]}."


def _cured(session: Session, tvm: ProbedInstall, subject: Subject, failure: Verdict, **settings: Any) -> bool:
    spec = replace(pipelines.expanded(subject.case.spec), **settings)
    changed = subject.edited(replace(subject.case, spec=spec))
    return changed is not None and changed.check(session, tvm, [failure.path], "fast")[0].status == "compared"


def guilty_group(session: Session, tvm: ProbedInstall, subject: Subject, failure: Verdict) -> str | None:
    """If the failure needs fusion, the narrowest range of ops whose fusion is enough."""
    ops = [b.op_names[-1] for b in subject.case.program.tensor_ops()]
    dialect = paths.dialect_of(failure.path)
    fuses = dialect == "relay" or "FuseOps" in pipelines.running(subject.case.spec, dialect)
    if len(ops) < 2 or not fuses or not _cured(session, tvm, subject, failure, fuse=False):
        return None

    def cured(start: int, end: int) -> bool:
        return _cured(session, tvm, subject, failure, start_index=start, end_index=end)

    if not cured(0, 0):
        return "Turning fusion off cures it."
    end = bisect_left(range(len(ops)), True, key=lambda end: not cured(0, end))
    start = bisect_left(range(1, end), True, key=lambda start: cured(start, end))
    return f"It needs the fusion of {' + '.join(ops[start:end])} (start_index {start}, end_index {end})."


def guilty_pass(session: Session, tvm: ProbedInstall, subject: Subject, failure: Verdict) -> str | None:
    """A pass inside the build without which the subject is right."""
    spec = subject.case.spec
    for name in passes.optional(paths.dialect_of(failure.path), spec.opt_level):
        if _cured(session, tvm, subject, failure, disabled_passes=(*spec.disabled_passes, name)):
            return f"Disabling {name} cures it."
    return None


def guilty_targets(session: Session, tvm: ProbedInstall, subject: Subject, failure: Verdict) -> str | None:
    """Which targets have the failure. One that plain `llvm` has too is tried only on those that the run uses."""
    case, own = subject.case, targets.named(subject.case.spec.target)
    others = [name for name in tools.at_hand() if name != own.name]
    if own is targets.HOST:
        others = [name for name in others if name in session.targets]
    if not others or not paths.named(failure.path).any_target or failure.status == "timeout":
        return None
    groups = {"affected": [own.name]}
    for name in others:
        spec = replace(case.spec, target=name)
        moved = subject.edited(replace(case, spec=spec))
        if moved is None or schedules.trace_of(schedules.fitted(case.program, spec)) != schedules.trace_of(
            spec
        ):
            groups.setdefault("not tried", []).append(name)
            continue
        (verdict,) = moved.check(session, tvm, [failure.path], "alone")
        both_stray = verdict.status in BY_CHANCE and failure.status in BY_CHANCE
        if verdict.is_like(failure) or both_stray:
            state = "affected"
        elif verdict.failed:
            state = f"fails with {verdict.status}"
        else:
            state = {"compared": "not affected", "built": "built, and not run"}.get(
                verdict.status, "not tried"
            )
        groups.setdefault(state, []).append(name)
    return f"Targets: {'; '.join(f'{state}: ' + ', '.join(names) for state, names in groups.items())}."


def _of_the_trace(subject: Subject, failure: Verdict) -> str | None:
    if not schedules.trace_of(subject.case.spec):
        return None
    lines = "; ".join(call.code for call in failure.calls if call.name)
    return f"It needs each step of this schedule: {lines}"


def _may_be_in_the_build(session: Session, tvm: ProbedInstall, subject: Subject, failure: Verdict) -> bool:
    if not paths.named(failure.path).blames_build or failure.status == "timeout":
        return False
    # The search takes the fast route, so the failure must show there.
    return failure.stage in ("", Stage.BUILD, Stage.RUN) and not _cured(session, tvm, subject, failure)


def _some_build_is_right(verdicts: Sequence[Verdict]) -> bool:
    builds = (v for v in verdicts if paths.named(v.path).kind is not paths.Kind.CONVERTER)
    return any(verdict.status == "compared" and verdict.results for verdict in builds)


def _needs_more_than_ops(subject: Subject) -> bool:
    spec = subject.case.spec
    return schedules.is_scheduled(spec) or targets.named(spec.target) is not targets.HOST


def blame(
    session: Session, tvm: ProbedInstall, subject: Subject, verdicts: Sequence[Verdict], first: Verdict
) -> list[str]:
    """`verdicts` are those of every path, and `first` is the failure at hand."""
    if not subject.tests_tvm:
        return []
    of_import = imports.blame(session, tvm, subject, first)
    notes = [of_import, _of_the_trace(subject, first), guilty_targets(session, tvm, subject, first)]
    is_one_call = of_import and len(subject.case.program.tensor_ops()) < 2
    if is_one_call or schedules.trace_of(subject.case.spec):
        return [note for note in notes if note]  # No other op can be to blame.
    if _may_be_in_the_build(session, tvm, subject, first):
        notes += [guilty_group(session, tvm, subject, first), guilty_pass(session, tvm, subject, first)]
    source = subject.source(first.path, tvm)
    spec = pipelines.spec_for(first.path, subject.case.spec)
    if spec.pipeline == "target" and not settings.calls_target_pipeline(spec, source, first.path):
        notes.append(
            "The script's passes are those of `relax.get_default_pipeline(target)`, which legalizes only once."
        )
    if first.status.startswith("wrong"):
        if not subject.case.spec.one_kernel:  # That has one result.
            notes.append(first_divergence(session, tvm, subject, first))
        # Where a target or the one kernel is needed, the plain build is right.
        if not of_import and not _some_build_is_right(verdicts) and not _needs_more_than_ops(subject):
            notes += torch_opinions.remarks(subject.case)
    return [note for note in notes if note]
