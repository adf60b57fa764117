"""Makes sure that a failure is stock TVM's: in a fresh worker, through the public API, and by its repro script."""

from __future__ import annotations

from dataclasses import replace

from difftest.catalog import paths as known_paths
from difftest.catalog import pipelines, schedules
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session
from difftest.subjects import repro
from difftest.subjects.subject import Subject

_TIMEOUT_PATIENCE = 4  # A timeout counts only if it survives this many times the limit.
_FIRST_RUNS, _FLAKY_RUNS = 3, 10

Failing = tuple[Subject, Verdict]


def rerun(
    session: Session,
    tvm: ProbedInstall,
    subject: Subject,
    failure: Verdict,
    route: Route,
    patience: float = 1,
) -> Verdict:
    """Run the failing path again, beside its original if they are to be compared bit for bit."""
    paths, original = [failure.path], known_paths.named(failure.path).reloads
    if original and failure.status == "round-trip":
        paths.append(original)
    return subject.check(session, tvm, paths, route, patience)[0]


def alone(session: Session, tvm: ProbedInstall, subject: Subject, failure: Verdict) -> Failing | None:
    """The failure as a fresh worker shows it through the public API, or None if it will not.

    One that needs the fast route's LLVM level is a bug at that public setting, and says so in its spec.
    """
    if failure.status == "timeout":
        verdict = rerun(session, tvm, subject, failure, "alone", _TIMEOUT_PATIENCE)
        return (subject, verdict) if verdict.failed else None
    case = subject.case
    unoptimized = subject.edited(
        replace(case, spec=replace(case.spec, llvm_opt_level=case.spec.llvm_opt_level or 0))
    )
    for _ in range(_FIRST_RUNS):
        for candidate in (subject, unoptimized or subject):
            verdict = rerun(session, tvm, candidate, failure, "alone")
            if verdict.failed:
                return candidate, verdict
    return None


def on_every_path(
    session: Session, tvm: ProbedInstall, subject: Subject, failure: Verdict
) -> tuple[list[Verdict], list[Verdict]]:
    """What every path of the dialect does with the subject, and which of them fail like `failure`."""
    others = [path for path in subject.paths_beside(failure.path, tvm) if path != failure.path]
    if failure.status == "timeout" or not others:
        return [failure], [failure]
    session.worker(tvm).retire()
    verdicts = subject.check(session, tvm, subject.paths_beside(failure.path, tvm), "stock")
    verdicts = [failure if verdict.path == failure.path else verdict for verdict in verdicts]
    return verdicts, [verdict for verdict in verdicts if verdict.is_like(failure)]


def as_filed(subject: Subject, failure: Verdict) -> Subject:
    """The subject with only the settings that reach the failing path."""
    spec = pipelines.spec_for(failure.path, subject.case.spec)
    if failure.calls:  # Cutting the program renames its blocks.
        spec = schedules.as_called(spec, failure.calls)
    return subject.edited(reference.retyped(replace(subject.case, spec=spec))) or subject


def _fails(session: Session, tvm: ProbedInstall, subject: Subject, script: str) -> bool:
    return session.run_script(tvm, script, subject.patience) is not None


def _may_be_stale(failure: Verdict) -> bool:
    return failure.status == "wrong-value" and not failure.in_torch


def untried_script_for(session: Session, tvm: ProbedInstall, subject: Subject, failure: Verdict) -> str:
    """For a known bug or a repeat, which nobody is to file. Nothing is run, so it poisons new memory wherever that may matter."""
    script = subject.script(tvm, failure, session.limits.seconds)
    return repro.poisoned(script) if _may_be_stale(failure) else script


def _failure_rate(
    session: Session, tvm: ProbedInstall, subject: Subject, script: str, failure: Verdict
) -> float:
    """The share of fresh processes in which the repro script fails."""
    if failure.status == "timeout":
        return float(_fails(session, tvm, subject, script))
    first_runs = 2 if failure.status == "error" else _FIRST_RUNS  # An error seldom comes and goes.
    results = [_fails(session, tvm, subject, script) for _ in range(first_runs)]
    if not all(results):
        results += [_fails(session, tvm, subject, script) for _ in range(_FLAKY_RUNS - first_runs)]
    return sum(results) / len(results)


def script_and_rate(
    session: Session, tvm: ProbedInstall, subject: Subject, failure: Verdict
) -> tuple[str, float]:
    """The repro script, and how often it fails. It poisons new memory only if it is not reliable without that."""
    script = subject.script(tvm, failure, session.limits.seconds)
    if _may_be_stale(failure):
        if all(_fails(session, tvm, subject, script) for _ in range(_FIRST_RUNS)):
            return script, 1.0
        script = repro.poisoned(script)
    return script, _failure_rate(session, tvm, subject, script, failure)


def script_fails(session: Session, tvm: ProbedInstall, subject: Subject, failure: Verdict) -> bool:
    """Whether the repro script ever fails, at the cost of one run as a rule."""
    script = untried_script_for(session, tvm, as_filed(subject, failure), failure)
    tries = 1 if failure.status == "timeout" else _FLAKY_RUNS
    return any(_fails(session, tvm, subject, script) for _ in range(tries))
