"""Night over night: runs the findings of an earlier campaign again, and carries them into this one.

`Results.classify` then tells what is new, still there, fixed or back again.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from difftest.base import documents
from difftest.base.errors import BadInput, at
from difftest.bugs.known import KnownBug
from difftest.campaign import builds, faults
from difftest.campaign.checking import PathsByInstall
from difftest.campaign.results import Results
from difftest.campaign.store import Campaign, learned_from
from difftest.ir.case import Case
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session
from difftest.subjects.programs import ProgramSubject
from difftest.triage import confirmation
from difftest.triage.findings import Finding
from difftest.triage.triager import LearnedMatcher

_RUNS, _FLAKY_RUNS = 3, 30  # That must all pass before a finding is called fixed.
_MOST_REMEMBERED = 200  # Fixed findings, the latest first.


def read(folder: Path, out: Path) -> Results:
    if folder.resolve() == out.resolve():
        raise BadInput(f"{folder}: the baseline cannot also be the output folder")
    return Results(folder).load()


def _case_of(finding: Finding) -> Case | None:
    if "case.json" not in finding.files:
        return None
    with at(f"the baseline's {finding.folder}/case.json"):
        return reference.validated(Case.from_json(documents.parse(str(finding.files["case.json"]))))


def _fails(session: Session, tvm: ProbedInstall, finding: Finding, case: Case | None) -> bool | None:
    """None if it cannot be run. The case goes before the script, which is written for one version's API."""
    failure = Verdict(finding.paths[0], finding.symptom)
    for _ in range(_FLAKY_RUNS if finding.rate < 1 else _RUNS):
        if case is None:
            if session.run_script(tvm, finding.files["repro.py"]):
                return True
            continue
        verdict = confirmation.rerun(session, tvm, ProgramSubject(case), failure, "alone")
        if verdict.status != "compared":
            return True if verdict.failed else None
    return False


def _as_known(finding: Finding, case: Case | None, bugs: Sequence[KnownBug]) -> KnownBug | None:
    verdict = Verdict(finding.paths[0], finding.symptom, message=finding.message)
    return next((bug for bug in bugs if case is not None and bug.matcher.recognises(case, verdict)), None)


def _install_for(finding: Finding, where: PathsByInstall, baseline: Results) -> ProbedInstall | None:
    """Its own, or else the first that has its path. One that ran beside its own and never had it shows no fix."""

    def never_had_it(tvm: ProbedInstall) -> bool:
        spared = finding.versions.get(f"{tvm.name} ({tvm.version})") == "not affected"
        return spared and not finding.fixed and builds.label(tvm) in baseline.state.get("builds", ())

    able = [tvm for tvm in where if finding.paths[0] in tvm.paths and not never_had_it(tvm)]
    return next((tvm for tvm in able if tvm.name == finding.tvm), able[0] if able else None)


def _history(baseline: Results) -> list[Finding]:
    """What the baseline has open, and then what was fixed by its time."""
    live = {f.id: f for f in baseline.findings.values() if not f.is_old}
    order = {id_: place for place, id_ in enumerate(baseline.state.get("baseline", ()))}
    fixed = sorted((f for f in baseline.fixed.values() if f.id not in live), key=lambda f: order.get(f.id, 0))
    return [*live.values(), *fixed[:_MOST_REMEMBERED]]


def carry_over(
    session: Session,
    results: Campaign,
    baseline: Results,
    where: PathsByInstall,
    known: Mapping[str, Sequence[KnownBug]],
    say: Callable[[str], None],
) -> None:
    """A finding that cannot be run here stays as it was. One that has become a known bug stays in the report as that."""
    history = _history(baseline)
    results.state["baseline"] = {f.id: "fixed" if f.fixed else "open" for f in history}
    results.save()
    history = [f for f in history if not (results.find(f"findings/{f.id}") or results.find(f"fixed/{f.id}"))]
    if history:
        say(f"Running the findings of {baseline.out} again: {len(history)}.")
    for finding in history:
        tvm, case = _install_for(finding, where, baseline), _case_of(finding)
        fails = None
        if tvm:
            with (
                results.outside_batches(),
                faults.contained(results, finding.id, ProgramSubject(case) if case else None),
            ):
                fails = _fails(session, tvm, finding, case)
        if fails is None:
            say(f"{finding.id} cannot be run on these installs, so it stays as it was.")
        elif fails and tvm and (bug := _as_known(finding, case, known.get(tvm.name, ()))):
            results.add(replace(finding, known=bug.name, fixed=False, blame=[bug.cause]), quietly=True)
            continue
        if fails:
            results.state["standing"] = sorted({*results.state.get("standing", ()), finding.id})
            results.save()
        results.add(replace(finding, fixed=finding.fixed if fails is None else not fails), quietly=True)
    results.state["carried"] = True
    results.save()


def learned(results: Results) -> list[LearnedMatcher]:
    """From the baseline's findings that still fail, so that each cause keeps its id and is not reduced again."""
    standing = (results.findings.get(f"findings/{id_}") for id_ in sorted(results.state.get("standing", ())))
    return learned_from([finding for finding in standing if finding])
