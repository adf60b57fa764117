"""Checks one subject on every install and path, counts what was compared, and explains what failed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from difftest.base.errors import unknown
from difftest.base.memo import kept_with
from difftest.bugs import steering
from difftest.bugs.matchers import Matcher
from difftest.campaign.tally import Tally, ops_of
from difftest.catalog import routing, targets
from difftest.catalog.paths import PATHS, taking_programs
from difftest.generate.targeting import for_target
from difftest.ir.case import Case
from difftest.ir.stages import Stage
from difftest.languages.source import Additions
from difftest.oracle.verdicts import Verdict
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session
from difftest.subjects.programs import ProgramSubject
from difftest.subjects.subject import Subject
from difftest.triage.triager import Triager

PathsByInstall = Mapping[ProbedInstall, Sequence[str]]


@dataclass(frozen=True)
class Checked:
    """What some paths of one install made of a subject, by one route."""

    tvm: ProbedInstall
    subject: Subject
    verdicts: list[Verdict]
    route: Route


def paths_by_install(installs: Sequence[ProbedInstall], paths: Sequence[str] | None) -> PathsByInstall:
    """The paths to run on each install: those asked for, or all that it has."""
    for path in paths or ():
        if path not in PATHS:
            raise unknown("path", path, PATHS)
    chosen = {}
    for tvm in installs:
        if own := [path for path in tvm.paths if not paths or path in paths]:
            chosen[tvm] = own
    return chosen


def for_programs(where: PathsByInstall) -> PathsByInstall:
    """Only the paths that take programs."""
    chosen = {}
    for tvm, paths in where.items():
        if own := taking_programs(paths):
            chosen[tvm] = own
    return chosen


def _target_row(case: Case) -> str:
    return f"target:{targets.named(case.spec.target).name}"


def _count(
    session: Session, tally: Tally, done: Sequence[Checked], left_out: Mapping[str, list[str]]
) -> None:
    """`left_out` holds, for a path or a target that was given nothing, the status to count."""
    statuses = defaultdict(list, left_out)
    compared_ops = defaultdict[str, set[str]](set)
    ill_typed = False
    for checked in done:
        ops = ops_of(checked.subject.case)
        for verdict in checked.verdicts:
            status = tally.count_verdict(verdict)
            statuses[verdict.path].append(status)
            statuses[_target_row(checked.subject.case)].append(status)
            if verdict.failed or verdict.status == "compared":
                compared_ops[verdict.path] |= ops
            elif verdict.stage == Stage.IMPORT and len(ops) == 1:
                tally.counts[f"refused:{verdict.path}"].update(ops)
            ill_typed |= verdict.failed and verdict.stage == Stage.CONSTRUCT
    tally.count_paths(statuses)
    tally.add({f"op:{path}": ops for path, ops in compared_ops.items()})
    unreferenced = max((verdict.unreferenced for checked in done for verdict in checked.verdicts), default=0)
    routes = {checked.route for checked in done}
    tally.totals.update(stock=int(bool(routes - {"fast", "optimized"})), optimized=int("optimized" in routes))
    tally.totals.update(ill_typed=int(ill_typed), unreferenced_ops=unreferenced)
    tally.count_passes(session.passes)


def check_subject(session: Session, tally: Tally, where: PathsByInstall, subject: Subject) -> list[Checked]:
    """Run the subject whole, with stock builds, on those of the chosen paths that it can be tried on."""
    session.passes.clear()
    done = []
    for tvm, chosen in where.items():
        if paths := [path for path in subject.paths(tvm) if path in chosen]:
            done.append(Checked(tvm, subject, subject.check(session, tvm, paths, "stock"), "stock"))
    _count(session, tally, done, {})
    return done


def explain_all(triager: Triager, done: Sequence[Checked]) -> None:
    for checked in done:
        triager.explain(checked.tvm, checked.subject, checked.verdicts, checked.route)


@kept_with
def _is_costly(matcher: Matcher) -> bool:
    """A crash or a hang costs a process, and the converter has a known bug for nearly every program."""
    return bool({"crash", "timeout"} & set(matcher.symptoms)) or PATHS[matcher.paths[0]].in_torch


def check_program(
    triager: Triager,
    tally: Tally,
    where: PathsByInstall,
    case: Case,
    route: Route,
    *,
    trim: bool = False,
    avoid: bool = False,
    avoid_all: bool = True,
    additions: Additions | None = None,
    on: Sequence[str] = (),
) -> None:
    """With `trim`, a path runs the part that it can take; with `avoid`, less the known bugs' triggers.

    Without `avoid_all`, only the costly ones are avoided.
    `on` names the targets to build it for.
    """
    session, done, steered_paths = triager.session, [], set[str]()
    left_out, steered_targets = defaultdict[str, list[str]](list), set[str]()
    moved = [for_target(case, name) for name in on] or [case]
    session.passes.clear()
    # An install with the Relax converter imports torch, so at first it is the last to be ready.
    for tvm, whole in product(sorted(where, key=lambda tvm: tvm.survey.converter), moved):
        meant = routing.paths_for(whole, where[tvm])
        parts: list[tuple[Case | None, dict[str, bool]]] = [(whole, dict.fromkeys(meant, False))]
        if trim:
            matchers = [bug.matcher for bug in triager.known.get(tvm.name, ())] if avoid else []
            matchers = [matcher for matcher in matchers if avoid_all or _is_costly(matcher)]
            parts = steering.variants(whole, tvm, meant, matchers)
        for part, steered in parts:
            steered_paths.update(path for path, was_steered in steered.items() if was_steered)
            if any(steered.values()):
                steered_targets.add(_target_row(whole))
            if part is None:
                for path, was_steered in steered.items():
                    for row in (path, _target_row(whole)):
                        left_out[row].append("avoided" if was_steered else "unsupported")
                continue
            subject = ProgramSubject(part, additions=additions)
            done.append(Checked(tvm, subject, subject.check(session, tvm, list(steered), route), route))
    done.sort(key=lambda checked: list(where).index(checked.tvm))
    tally.count_program(case)
    tally.totals["steered"] += int(bool(steered_paths))
    tally.add({"steered": steered_paths, **{row: ["steered"] for row in steered_targets}})
    _count(session, tally, done, left_out)
    explain_all(triager, done)
