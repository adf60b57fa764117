"""Makes sure that a failure is stock TVM's, and turns a reduced case into a finding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from difftest.base import documents
from difftest.base.errors import BadInput, HarnessError
from difftest.bugs import presence
from difftest.bugs.known import KnownBug
from difftest.ir.case import Case, positional_inputs
from difftest.ir.outcome import RELOADS, dialect_of
from difftest.ops.registry import calls
from difftest.oracle import precision, reference
from difftest.oracle.verdicts import Verdict
from difftest.runner import installs, probing
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session, source_for, spec_for
from difftest.subjects import repro
from difftest.triage import identity
from difftest.triage.blame import blame
from difftest.triage.findings import Finding

TIMEOUT_PATIENCE = 4  # A timeout counts only if it survives this many times the limit.
_FIRST_RUNS, _FLAKY_RUNS = 3, 10


def check(
    session: Session, tvm: ProbedInstall, case: Case, paths: Sequence[str], route: Route, patience: float = 1
) -> list[Verdict]:
    """A worker that was killed from outside has said nothing about the case, so it gets a second try."""
    verdicts = session.check(tvm, case, paths, route, patience)
    killed = any(v.status == "crash" and v.message.startswith(("SIGKILL", "SIGTERM")) for v in verdicts)
    return session.check(tvm, case, paths, route, patience) if killed else verdicts


def rerun(
    session: Session, tvm: ProbedInstall, case: Case, failure: Verdict, route: Route, patience: float = 1
) -> Verdict:
    """Run the failing path again, beside its original if they are to be compared bit for bit."""
    beside = [RELOADS[failure.path]] if failure.status == "round-trip" and failure.path in RELOADS else []
    return check(session, tvm, case, [failure.path, *beside], route, patience)[0]


def alone(session: Session, tvm: ProbedInstall, case: Case, failure: Verdict) -> tuple[Case, Verdict] | None:
    """The failure as a fresh worker shows it through the public API, or None if it will not.

    One that needs the fast route's LLVM level is a bug at that public setting, and says so in its spec.
    """
    if failure.status == "timeout":
        verdict = rerun(session, tvm, case, failure, "alone", TIMEOUT_PATIENCE)
        return (case, verdict) if verdict.failed else None
    unoptimized = replace(case, spec=replace(case.spec, llvm_opt_level=case.spec.llvm_opt_level or 0))
    for candidate in (case, unoptimized) * _FIRST_RUNS:
        if (verdict := rerun(session, tvm, candidate, failure, "alone")).failed:
            return candidate, verdict
    return None


def failure_rate(session: Session, tvm: ProbedInstall, script: str, verdict: Verdict) -> float:
    """The share of fresh processes in which the repro script fails."""

    def fails() -> bool:
        return session.ask(tvm, kind="script", code=script).ending is not None

    if verdict.status == "timeout":
        return float(fails())
    results = [fails() for _ in range(2 if verdict.status == "error" else _FIRST_RUNS)]
    if not all(results):
        results += [fails() for _ in range(_FLAKY_RUNS - len(results))]
    return sum(results) / len(results)


def script_fails(session: Session, tvm: ProbedInstall, case: Case, verdict: Verdict) -> bool:
    """Whether `finding` would accept the case, at the cost of one run as a rule."""
    script = script_for(session, tvm, _as_filed(case, verdict), verdict)
    tries = 1 if verdict.status == "timeout" else _FLAKY_RUNS
    return any(session.ask(tvm, kind="script", code=script).ending for _ in range(tries))


def _as_filed(case: Case, verdict: Verdict) -> Case:
    return reference.retyped(replace(case, spec=spec_for(verdict.path, case.spec)))


def in_converter(verdict: Verdict) -> bool:
    """Once the module is constructed, the Relax converter shares no code with the other paths."""
    return verdict.path == "relax.pyfunc" and verdict.stage != "construct"


def alike(verdict: Verdict, failure: Verdict) -> bool:
    """Whether two paths fail in one way."""
    apart = in_converter(verdict) or in_converter(failure)
    return verdict.signature == failure.signature and (not apart or verdict.path == failure.path)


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


def script_for(session: Session, tvm: ProbedInstall, case: Case, verdict: Verdict) -> str:
    source = source_for(case, verdict.path, tvm)
    expected = precision.expected(case)
    script = repro.script(
        source, case.spec, positional_inputs(case), expected, verdict, session.limits.seconds
    )
    may_be_stale = verdict.status == "wrong-value" and not in_converter(verdict)
    if may_be_stale and not all(session.ask(tvm, kind="script", code=script).ending for _ in range(2)):
        return repro.poisoned(script)
    return script


def _files(case: Case, script: str) -> dict[str, str | bytes]:
    return {"case.json": documents.dumps(case.to_json()) + "\n", "repro.py": script}


def survey(
    session: Session, tvm: ProbedInstall, case: Case, failure: Verdict
) -> tuple[list[Verdict], list[Verdict]]:
    """What every path of the dialect does with the case, and which of them fail like `failure`."""
    if failure.status == "timeout":
        return [failure], [failure]
    session.worker(tvm).retire()
    paths = [path for path in tvm.paths if dialect_of(path) == dialect_of(failure.path)]
    verdicts = [failure if v.path == failure.path else v for v in check(session, tvm, case, paths, "stock")]
    return verdicts, [v for v in verdicts if alike(v, failure)]


def finding(
    session: Session,
    tvm: ProbedInstall,
    case: Case,
    verdicts: list[Verdict],
    failing: list[Verdict],
    others: Sequence[ProbedInstall],
) -> Finding | None:
    """None if the repro script never fails."""
    first = failing[0]
    case = _as_filed(case, first)
    script = script_for(session, tvm, case, first)
    rate = failure_rate(session, tvm, script, first)
    if not rate:
        return None
    states = {tvm: "affected"}
    for other in others:
        if first.path in other.paths:
            states[other] = state_of(rerun(session, other, case, first, "alone"), first).replace(
                "agrees", "not affected"
            )
    matcher = identity.matcher_for(case, failing)
    return Finding(
        id=identity.finding_id(case, first),
        tvm=tvm.name,
        paths=[v.path for v in failing],
        symptom=first.status,
        ops=calls(case.program),
        passes=identity.passes_of(case, first.path),
        message=first.message,
        environment=tvm.describe(),
        stage=first.stage,
        others={v.path: state_of(v, first) for v in verdicts if v not in failing},
        versions={f"{other.name} ({other.version})": state for other, state in states.items()},
        releases=sorted({presence.label(other) for other, state in states.items() if state == "affected"}),
        blame=blame(session, tvm, case, verdicts, first),
        rate=rate,
        matcher=matcher.to_json() if matcher else None,
        files=_files(case, script),
    )


def known_finding(session: Session, tvm: ProbedInstall, bug: KnownBug) -> Finding:
    """A known bug as a finding, shown by its own reproducer."""
    paths = [path for path in bug.matcher.paths if path in tvm.paths]
    (verdict,) = session.check(tvm, bug.case, paths[:1], "alone")
    return Finding(
        id=bug.id,
        tvm=tvm.name,
        paths=paths,
        symptom=verdict.status if verdict.failed else bug.matcher.symptoms[0],
        ops=calls(bug.case.program),
        passes=identity.passes_of(bug.case, paths[0]),
        message=verdict.message,
        environment=tvm.describe(),
        stage=verdict.stage,
        releases=list(bug.versions),
        blame=[bug.cause],
        matcher=bug.matcher.to_json(),
        known=bug.name,
        files=_files(bug.case, script_for(session, tvm, bug.case, verdict)),
    )
