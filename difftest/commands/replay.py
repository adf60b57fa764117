"""`difftest run` and `difftest reduce`: checks and reduces the files that a user names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from difftest.base.errors import BadInput, HarnessError, at
from difftest.bugs.known import KnownBug, load
from difftest.campaign import checking, faults
from difftest.campaign.checking import Checked, PathsByInstall
from difftest.campaign.results import Results, default_dir
from difftest.catalog import targets
from difftest.catalog.paths import dialect_of, named, vm_of
from difftest.commands import setup
from difftest.commands.user_checks import reduce_by_command
from difftest.inputs import userfiles, userspecs
from difftest.inputs.userfiles import Choices, Contents
from difftest.report import terminal
from difftest.runner import tools
from difftest.runner.session import Session
from difftest.runner.workers import Limits
from difftest.subjects import deep
from difftest.subjects.modules import ModuleSubject
from difftest.subjects.subject import Subject
from difftest.triage.triager import Triager


@dataclass(frozen=True)
class Options:
    """The flags that both commands have."""

    inputs: Path | None
    passes: Sequence[str]
    spec: Path | None
    tvms: list[str] | None
    paths: list[str] | None
    out: Path | None
    timeout: float
    as_json: bool
    entry: str | None = None
    module: str | None = None
    script_args: Sequence[str] = ()
    targets: Sequence[str] = ()


def _subjects(
    session: Session, where: PathsByInstall, file: Path, options: Options, any_failure: bool = False
) -> Contents:
    tools.require(options.targets)
    choices = Choices(
        options.inputs, options.module, options.entry, any_failure, options.script_args, terminal.say
    )
    contents = userfiles.read(session, list(where), file, choices)
    subjects = contents.subjects
    if options.paths:  # Otherwise a script's module takes only the path that the script took.
        subjects = [replace(s, only=None) if isinstance(s, ModuleSubject) else s for s in subjects]
    for reason in {s.why_whole for s in subjects if isinstance(s, ModuleSubject) and s.why_whole}:
        terminal.say(f"{file}: it is judged as a whole, against the VM with no pass, since {reason}.")
    spec = userfiles.read_spec(options.spec) if options.spec else None
    found: dict[object, Subject] = {}
    with at(f"{file} with {options.spec}" if options.spec else file):
        for subject in subjects:
            for variant in userspecs.configured(subject, spec, options.passes, where, options.targets):
                # Installs that read one module alike give the same cases, and a case runs on every install.
                found[variant if isinstance(variant, ModuleSubject) else variant.case.digest] = variant
    return replace(contents, subjects=list(found.values()))


def _unexplained_script(file: Path, contents: Contents, done: Sequence[Checked]) -> str | None:
    """What to say if the script failed on an install where none of its subjects did."""
    failing = {checked.tvm.name for checked in done if any(v.failed for v in checked.verdicts)}
    for name, failure in contents.script_failures.items():
        if name not in failing:
            return f"{file}: it fails on {name}, but no fault of TVM's shows in what it built: {failure}"
    return None


def _title(file: Path, subject: Subject) -> str:
    title = str(file)
    if isinstance(subject, ModuleSubject) and subject.label:
        title += f": {subject.label}"
    target = targets.named(subject.case.spec.target)
    return title if target is targets.HOST else f"{title}, for {target.name}"


def _check(session: Session, results: Results, where: PathsByInstall, subject: Subject) -> list[Checked]:
    results.tally.count_program(subject.case)
    return checking.check_subject(session, results.tally, where, subject)


def _check_op_by_op(session: Session, results: Results, done: Sequence[Checked]) -> list[Checked]:
    """On the VM, where that ran the subject and found nothing wrong. It counts as no further program."""
    more = []
    for checked in done:
        passed = [v.path for v in checked.verdicts if v.status in ("compared", "inconclusive")]
        vms = [path for path in passed if path == vm_of(dialect_of(path))]
        if vms and (apart := deep.op_by_op(checked.subject)):
            more += checking.check_subject(session, results.tally, {checked.tvm: vms}, apart)
    return more


def _fixes(checked: Checked, bugs: Mapping[str, Sequence[KnownBug]]) -> Iterator[KnownBug]:
    """The known bugs whose reproducer the subject is, if it now passes."""
    passing = [verdict.path for verdict in checked.verdicts if verdict.status == "compared"]
    for bug in bugs[checked.tvm.name]:
        if bug.matcher.paths[0] in passing and bug.reproducer.digest == checked.subject.case.digest:
            yield bug


def _run_subject(
    triager: Triager, results: Results, where: PathsByInstall, title: str, subject: Subject, quiet: bool
) -> list[Checked]:
    done, apart = [], []
    with faults.contained(results, subject.case.digest, subject):
        done = _check(triager.session, results, where, subject)
        apart = _check_op_by_op(triager.session, results, done)
        checking.explain_all(triager, [*done, *apart])
    if not quiet:
        terminal.show_verdicts(title, done)
    if apart and not quiet:
        terminal.show_verdicts(f"{title}, op by op", apart)
    for checked in done:
        for bug in _fixes(checked, triager.known):
            terminal.say(f"Fixed on {checked.tvm.name}: {bug.name}: {bug.cause}")
    return [*done, *apart]


def run(files: Sequence[Path], options: Options, no_known: bool, known: Sequence[Path]) -> int:
    where, complaints = setup.choose(options.tvms, options.paths), []
    with Session(Limits(options.timeout)) as session:
        # Every file is read first, so that a bad one stops the command before anything is written.
        read = [(file, _subjects(session, where, file, options)) for file in files]
        bugs = [] if no_known else load(known)
        with Results(options.out or default_dir(), terminal.announce) as results:
            results.state["no_known"] = no_known
            triager = setup.triager_for_files(session, where, results, bugs)
            try:
                for file, contents in read:
                    done = []
                    for subject in contents.subjects:
                        title = _title(file, subject)
                        done += _run_subject(triager, results, where, title, subject, options.as_json)
                    if complaint := _unexplained_script(file, contents, done):
                        complaints.append(complaint)
            except KeyboardInterrupt:
                results.interrupted = True
            setup.count_cpu(session, results)
            terminal.conclude(results, options.as_json)
    for complaint in complaints:
        terminal.say(complaint)
    # A script that fails is never green.
    return 2 if complaints and not results.new_findings() else results.exit_code()


def _reduce_first_failure(
    session: Session, results: Results, where: PathsByInstall, subjects: Sequence[Subject], budget: int
) -> None:
    triager = Triager(session, {}, results.record, budget, follow_up=False)
    for subject in subjects:
        done = _check(session, results, where, subject)
        done += _check_op_by_op(session, results, done)
        failures = [(checked, verdict) for checked in done for verdict in checked.verdicts if verdict.failed]
        if failures:
            # The converter is wrong so often that its failure is seldom the one that the user came with.
            checked, failure = min(failures, key=lambda item: named(item[1].path).in_torch)
            triager.explain_one(checked.tvm, checked.subject, failure)
        if results.findings:
            return


def reduce(file: Path, options: Options, check: str | None, budget: int) -> int:
    where = setup.choose(options.tvms, options.paths)
    with Session(Limits(options.timeout)) as session:
        contents = _subjects(session, where, file, options, any_failure=True)
        subjects = contents.subjects
        with Results(options.out or default_dir()) as results:
            results.state["no_known"] = True
            extra = {}
            try:
                if check:
                    extra["reduced"] = str(reduce_by_command(session, results, subjects[0], check, budget))
                else:
                    _reduce_first_failure(session, results, where, subjects, budget)
            except KeyboardInterrupt:
                results.interrupted = True
                folder = results.out / ("pending" if results.pending else "reduced")
                terminal.say(f"Interrupted. The best so far is in {folder}")
            setup.count_cpu(session, results)
            if check and not options.as_json:
                terminal.show(f"Reduced to {extra.get('reduced', results.out / 'reduced')}")
            else:
                terminal.conclude(results, options.as_json, **extra)
    if results.interrupted:
        return 130
    if check or results.findings:
        return 0
    if complaint := _unexplained_script(file, contents, []):
        raise BadInput(complaint)
    if not results.tally.compared_anything():
        raise HarnessError(f"{file}: {results.tally.why_nothing_was_compared()}")
    raise BadInput(f"{file}: it shows no failure on these installs and paths, so there is nothing to reduce")
