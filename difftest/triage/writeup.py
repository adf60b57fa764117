"""Turns a reduced and confirmed subject into a finding."""

from __future__ import annotations

from collections.abc import Sequence

from difftest.base.errors import BadInput, HarnessError
from difftest.bugs import presence
from difftest.bugs.known import KnownBug
from difftest.catalog import targets
from difftest.ops.registry import calls
from difftest.oracle.verdicts import Verdict
from difftest.runner import installs, probing
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session
from difftest.subjects.programs import ProgramSubject
from difftest.subjects.subject import Subject
from difftest.triage import confirmation, identity
from difftest.triage.blame import blame
from difftest.triage.findings import Finding


def other_installs(tvm: ProbedInstall) -> list[ProbedInstall]:
    """The default install and the pinned releases that work."""
    found = []
    for name in installs.names():
        try:
            install = installs.find(name)
            if name != tvm.name and (install.pinned or name == installs.DEFAULT):
                found.append(probing.probe(install))
        except (HarnessError, BadInput):
            continue
    return found


def state_of(verdict: Verdict, failure: Verdict) -> str:
    if verdict.failed:
        return "affected" if verdict.is_worded_like(failure) else f"fails with {verdict.status}"
    return "agrees" if verdict.status == "compared" else verdict.status


def _on_other_installs(
    session: Session, subject: Subject, failure: Verdict, others: Sequence[ProbedInstall]
) -> dict[ProbedInstall, str]:
    states = {}
    for other in others:
        if failure.path in subject.paths(other):
            state = state_of(confirmation.rerun(session, other, subject, failure, "alone"), failure)
            states[other] = "not affected" if state == "agrees" else state
    return states


def finding(
    session: Session,
    tvm: ProbedInstall,
    subject: Subject,
    verdicts: list[Verdict],
    failing: list[Verdict],
    others: Sequence[ProbedInstall],
) -> Finding | None:
    """`verdicts` are those of every path, and `failing` the ones that fail alike. None if the repro script never fails."""
    first = failing[0]
    subject = confirmation.as_filed(subject, first)
    script, rate = confirmation.script_and_rate(session, tvm, subject, first)
    if not rate:
        return None
    states = {tvm: "affected"} | _on_other_installs(session, subject, first, others)
    matcher = identity.matcher_for(subject.case, failing)
    return Finding(
        id=identity.finding_id(subject.case, first, subject.passes(first.path)),
        tvm=tvm.name,
        paths=[v.path for v in failing],
        symptom=first.status,
        ops=calls(subject.case.program),
        passes=subject.passes(first.path),
        message=first.message,
        environment=tvm.describe(),
        stage=first.stage,
        others={v.path: state_of(v, first) for v in verdicts if v not in failing},
        versions={f"{other.name} ({other.version})": state for other, state in states.items()},
        releases=sorted({presence.label(other) for other, state in states.items() if state == "affected"}),
        blame=[*blame(session, tvm, subject, verdicts, first), *subject.notes(session, tvm, first)],
        conditions=identity.conditions(subject.case),
        rate=rate,
        target=targets.named(subject.case.spec.target).name,
        matcher=matcher.to_json() if matcher else None,
        files=subject.files() | {"repro.py": script},
    )


def known_finding(session: Session, tvm: ProbedInstall, bug: KnownBug) -> Finding:
    """A known bug as a finding, shown by its own reproducer."""
    paths, subject = [path for path in bug.matcher.paths if path in tvm.paths], ProgramSubject(bug.case)
    may_stray = presence.may_stray(bug, paths[0])
    (verdict,) = subject.check(session, tvm, paths[:1], "alone" if may_stray else "separate")
    if may_stray:
        session.worker(tvm).retire()
    return Finding(
        id=bug.id,
        tvm=tvm.name,
        paths=paths,
        symptom=verdict.status if verdict.failed else bug.matcher.symptoms[0],
        ops=calls(bug.case.program),
        passes=subject.passes(paths[0]),
        message=verdict.message,
        environment=tvm.describe(),
        stage=verdict.stage,
        releases=list(bug.versions),
        blame=[bug.cause],
        matcher=bug.matcher.to_json(),
        known=bug.name,
        target=targets.named(bug.case.spec.target).name,
        files=subject.files() | {"repro.py": confirmation.untried_script_for(session, tvm, subject, verdict)},
    )
