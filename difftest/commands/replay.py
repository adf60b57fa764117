"""`difftest run` and `difftest reduce`: checks and reduces the files that a user names."""

from __future__ import annotations

import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from difftest.base import documents
from difftest.base.errors import BadInput, unknown
from difftest.bugs.known import KnownBug
from difftest.campaign.checking import PathsByInstall, check_program
from difftest.campaign.results import Results
from difftest.inputs import userspecs
from difftest.inputs.userfiles import Module
from difftest.ir.case import Case
from difftest.ir.outcome import dialect_of
from difftest.ir.spec import Pass, Spec
from difftest.oracle.verdicts import Verdict
from difftest.reduce.problem import Problem
from difftest.reduce.reducer import reduce
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session
from difftest.triage import confirmation, foreign
from difftest.triage.triager import Triager

Subject = Case | Module
Checked = list[tuple[ProbedInstall, Verdict]]


def _named_passes(names: Sequence[str], dialects: Sequence[str], where: PathsByInstall) -> Iterator[Pass]:
    """A name applies in each dialect that has it, unless it says which, as in `relay.FoldConstant`."""
    offered = {f"{d}.{name}" for tvm in where for d in dialects for name in tvm.facts["passes"].get(d, ())}
    for name in names:
        found = [full.split(".") for full in sorted(offered) if name in (full, full.partition(".")[2])]
        if not found:
            raise unknown(
                "pass", name, offered if "." in name else (full.partition(".")[2] for full in offered)
            )
        yield from (Pass(*parts) for parts in found)  # type: ignore[arg-type]


def configured(
    subject: Subject, spec: Spec | None, passes: Sequence[str], where: PathsByInstall
) -> list[Subject]:
    """The subject with `--spec` in place of its own, and each `--pass` added: once for each variant."""
    own = [subject.source.dialect] if isinstance(subject, Module) else None
    dialects = own or sorted({dialect_of(path) for paths in where.values() for path in paths})
    spec = spec or subject.spec
    spec = replace(spec, passes=(*spec.passes, *_named_passes(passes, dialects, where)))
    userspecs.check_spec(spec, where)
    return list(userspecs.compilations(subject, spec))


def _own_paths(module: Module, where: PathsByInstall) -> list[str]:
    return [path for path in where.get(module.tvm, ()) if dialect_of(path) == module.source.dialect]


def _distinct(verdicts: Sequence[Verdict]) -> list[Verdict]:
    failures = [v for v in verdicts if v.failed]
    return [
        v
        for i, v in enumerate(failures)
        if not any(confirmation.alike(v, earlier) for earlier in failures[:i])
    ]


def _keep_module(results: Results, name: str) -> Callable[[Module], None]:
    def keep(module: Module) -> None:
        for file, content in foreign.files_of(module).items():
            documents.write_text(results.out / name / file, content)

    return keep


def _explain_module(
    triager: Triager, results: Results, module: Module, failure: Verdict, route: Route
) -> None:
    """Through our IR if the failure survives lifting, and otherwise on the module's own text."""
    session = triager.session
    if module.lifted:
        verdict = confirmation.rerun(session, module.tvm, module.lifted, failure, route)
        if verdict.signature == failure.signature:
            return triager.explain(module.tvm, module.lifted, [verdict], route)
    start = session.compiles

    def holds(candidate: Module) -> bool:
        if session.compiles - start > triager.budget:
            return False
        return foreign.check(session, candidate, [failure.path], "stock")[0][0].signature == failure.signature

    best = foreign.reduce_module(session, module, holds, _keep_module(results, "reduced"))
    if finding := foreign.finding(session, best, failure):
        finding.compiles = session.compiles - start
        results.record(finding)
    else:
        results.keep("unconfirmed", failure.path, None, failure.describe())


def run_subject(
    triager: Triager,
    results: Results,
    where: PathsByInstall,
    subject: Subject,
    route: Route,
    first_only: bool = False,
) -> Checked:
    """Check the subject and explain its failures: all of them, or only that on the most ordinary path."""
    session, tally = triager.session, results.tally
    if isinstance(subject, Case):
        if not first_only:
            return check_program(triager, tally, where, subject, route)
        checked = [
            (tvm, v) for tvm, paths in where.items() for v in session.check(tvm, subject, paths, route)
        ]
    else:
        checked = [
            (subject.tvm, v) for v in foreign.check(session, subject, _own_paths(subject, where), route)[0]
        ]
    tally.totals["programs"] += 1
    for _, verdict in checked:
        tally.count_paths({verdict.path: [tally.count_verdict(verdict)]})
    # The converter is wrong so often that its failure is seldom the one that the user came with.
    ordered = sorted(
        (item for item in checked if item[1].failed), key=lambda item: item[1].path == "relax.pyfunc"
    )
    if isinstance(subject, Module):
        for failure in _distinct([verdict for _, verdict in ordered])[: 1 if first_only else None]:
            _explain_module(triager, results, subject, failure, "fast")
    else:
        for tvm, failure in ordered[:1]:
            triager.investigate(tvm, subject, failure, "fast")
    return checked


def reduce_by_command(
    session: Session, results: Results, subject: Subject, command: str, budget: int
) -> Path:
    """Reduce while `command FILE` exits 0. Returns the reduced file, which is kept up to date throughout."""
    trials = 0

    def accepts(files: dict[str, str | bytes]) -> bool:
        nonlocal trials
        trials += 1
        with tempfile.TemporaryDirectory(prefix="difftest-") as folder:
            for name, content in files.items():
                documents.write_text(Path(folder, name), content)
            file = shlex.quote(str(Path(folder, next(iter(files)))))
            line = command.replace("{}", file) if "{}" in command else f"{command} {file}"
            if subprocess.run(line, shell=True, stdin=subprocess.DEVNULL, capture_output=True).returncode:
                return False
        for name, content in files.items():
            documents.write_text(results.out / "reduced" / name, content)
        return True

    def files_of(candidate: Subject) -> dict[str, str | bytes]:
        if isinstance(candidate, Module):
            return foreign.files_of(candidate)
        return {"case.json": documents.dumps(candidate.to_json()) + "\n"}

    if (results.out / "reduced").exists():
        raise BadInput(f"{results.out / 'reduced'} holds an earlier result; choose another --out")
    if not accepts(files_of(subject)):
        raise BadInput("the --check command must exit 0 on the file as it is, and it does not")
    if isinstance(subject, Module):
        foreign.reduce_module(
            session, subject, lambda module: trials <= budget and accepts(files_of(module)), lambda _: None
        )
    else:
        reduce(Problem(subject, lambda case: accepts(files_of(case)), budget))
    return results.out / "reduced" / next(iter(files_of(subject)))


def fixes(subject: Subject, checked: Checked, bugs: Mapping[str, Sequence[KnownBug]]) -> Iterator[str]:
    """If the subject is a known bug's reproducer, a line for each install on which it now passes."""
    if not isinstance(subject, Case):
        return
    for tvm, verdict in checked:
        for bug in bugs[tvm.name] if verdict.status == "compared" else ():
            if verdict.path == bug.matcher.paths[0] and bug.reproducer.digest == subject.digest:
                yield f"Fixed on {tvm.name}: {bug.name}: {bug.cause}"
