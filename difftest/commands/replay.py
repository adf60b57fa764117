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
from difftest.catalog.paths import Kind, dialect_of, named
from difftest.commands import own_passes, setup
from difftest.commands.user_checks import reduce_by_command
from difftest.inputs import expectations, userfiles, userspecs
from difftest.inputs.userfiles import Choices, Contents
from difftest.ir.stages import Stage
from difftest.oracle.verdicts import Verdict
from difftest.report import terminal
from difftest.runner import tools
from difftest.runner.installs import DEFAULT
from difftest.runner.session import Session
from difftest.runner.workers import Limits
from difftest.subjects import deep
from difftest.subjects.modules import ModuleSubject
from difftest.subjects.programs import ProgramSubject
from difftest.subjects.subject import Subject
from difftest.triage.contrast import Contrast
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
    expected: Path | None = None
    against: str | None = None
    targets: Sequence[str] = ()


def _begin(options: Options) -> tuple[PathsByInstall, Session]:
    """The paths to check, and a session. With --against, a failure counts only if that install lacks it."""
    limits = Limits(options.timeout)
    if options.against is None:
        # A user's pass is written for one TVM.
        tvms = options.tvms or (
            [DEFAULT] if own_passes.split(options.passes)[1] and not options.paths else None
        )
        return setup.choose(tvms, options.paths), Session(limits)
    both = setup.choose_pair(options.tvms or [], options.against, options.paths)
    tested, against = sorted(both, key=lambda tvm: tvm.name == options.against)
    return {tested: both[tested]}, Contrast(tested, against, limits)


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
        subjects = [
            replace(s, only=None) if isinstance(s, ModuleSubject | ProgramSubject) else s for s in subjects
        ]
    for reason in {s.why_whole for s in subjects if isinstance(s, ModuleSubject) and s.why_whole}:
        terminal.say(f"{file}: it is judged only as a whole, since {reason}.")
    if options.expected:
        subjects = [expectations.held_to(subject, options.expected) for subject in subjects]
    built_in, own = own_passes.split(options.passes)
    additions = own_passes.load(session, [tvm for tvm in where if any(s.paths(tvm) for s in subjects)], own)
    spec = userfiles.read_spec(options.spec) if options.spec else None
    found: dict[object, Subject] = {}
    with at(f"{file} with {options.spec}" if options.spec else file):
        for subject in subjects:
            for variant in userspecs.configured(subject, spec, built_in, where, options.targets):
                assert isinstance(variant, ModuleSubject | ProgramSubject)
                variant = replace(variant, additions=additions)
                # Installs that read one module alike give the same cases, and a case runs on every install.
                found[variant if isinstance(variant, ModuleSubject) else variant.case.digest] = variant
    return replace(contents, subjects=list(found.values()))


def _unexplained_script(file: Path, contents: Contents, done: Sequence[Checked]) -> str | None:
    """What to say if the script failed on an install where none of its subjects did."""
    failing = {checked.tvm.name for checked in done if any(v.failed for v in checked.verdicts)}
    for name, failure in contents.script_failures.items():
        lacking = [
            v.message for c in done if c.tvm.name == name for v in c.verdicts if v.stage == Stage.IMPORT
        ]
        if name not in failing and lacking:
            return (
                f"{file}: the importer of {name} says that it lacks something: {lacking[0].splitlines()[0]}"
            )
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


def _inspected(session: Session, results: Results, checked: Checked, verdict: Verdict) -> list[Checked]:
    inspection = deep.inspect(session, checked.tvm, checked.subject, verdict)
    if inspection is None:
        return []
    results.tally.totals.update(ops_in_depth=inspection.ops, ops_judged_in_depth=inspection.judged_ops)
    for suspect in inspection.suspects:
        (own,) = suspect.check(session, checked.tvm, [verdict.path], "stock")
        if own.failed:
            results.tally.count_paths({own.path: ["failed"]})
            return [Checked(checked.tvm, suspect, [own], "stock")]
    results.tally.count_paths({verdict.path: [results.tally.count_verdict(inspection.verdict)]})
    return [replace(checked, verdicts=[inspection.verdict])]


def _check_op_by_op(session: Session, results: Results, done: Sequence[Checked]) -> list[Checked]:
    """On one path that builds, in each dialect of each install. It counts as no further program."""
    more = []
    for checked in done:
        builds = [v for v in checked.verdicts if named(v.path).kind in (Kind.EXECUTOR, Kind.IMPORTER)]
        first_of_each = {dialect_of(verdict.path): verdict for verdict in reversed(builds)}
        for verdict in first_of_each.values():
            if deep.is_called_for(checked.subject, verdict):
                more += _inspected(session, results, checked, verdict)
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
        # What is learnt from the first wrong op then accounts for the whole, at little cost.
        checking.explain_all(triager, [*apart, *done])
    if not quiet:
        terminal.show_verdicts(title, done)
    if apart and not quiet:
        terminal.show_verdicts(f"{title}, op by op", apart)
    for checked in done:
        for bug in _fixes(checked, triager.known):
            terminal.say(f"Fixed on {checked.tvm.name}: {bug.name}: {bug.cause}")
    return [*done, *apart]


def run(files: Sequence[Path], options: Options, no_known: bool, known: Sequence[Path]) -> int:
    (where, session), complaints = _begin(options), []
    with session:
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
            own_passes.say_which_never_fired(read[0][1].subjects[0].additions, results.tally)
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
        done = [*_check_op_by_op(session, results, done), *done]
        failures = [(checked, verdict) for checked in done for verdict in checked.verdicts if verdict.failed]
        if failures:
            # The converter is wrong so often that its failure is seldom the one that the user came with.
            checked, failure = min(failures, key=lambda item: named(item[1].path).in_torch)
            triager.explain_one(checked.tvm, checked.subject, failure)
        if results.findings:
            return


def reduce(file: Path, options: Options, check: str | None, budget: int) -> int:
    where, session = _begin(options)
    with session:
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
