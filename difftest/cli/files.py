"""`difftest run`, `reduce` and `show`: the commands that take a user's files."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from difftest.base.errors import BadInput, HarnessError, unknown
from difftest.cli import options

_FILE = "A case file, TVMScript (which is Python, and is run as such), Relay text, TVM's JSON or an op list."


def _subjects(
    session: Any, where: Any, file: Path, inputs: Path | None, spec: Path | None, passes: list[str] | None
) -> Any:
    from difftest.base import documents
    from difftest.commands import replay, setup
    from difftest.inputs import userfiles
    from difftest.report import terminal

    subjects = userfiles.read(session, list(where), file, inputs)
    for obstacle in {getattr(subject, "obstacle", "") for subject in subjects} - {""}:
        terminal.say(f"{file}: there is no reference, so paths are compared with each other ({obstacle}).")
    given = setup.read_spec(spec)
    with documents.at(f"{file} with {spec}" if spec else file):
        found = [
            one for subject in subjects for one in replay.configured(subject, given, passes or (), where)
        ]
    # Installs that read one module alike give the same cases, and a case runs on every install.
    return list({getattr(one, "digest", None) or id(one): one for one in found}.values())


def run(
    files: Annotated[list[Path], Argument(metavar="FILE...", help=_FILE)],
    inputs: options.Inputs = None,
    passes: options.Passes = None,
    spec: options.SpecFile = None,
    tvms: options.Tvms = None,
    paths: options.Paths = None,
    no_known: options.NoKnown = False,
    known: options.KnownDirs = None,
    out: options.Out = None,
    timeout: options.Timeout = 30,
    as_json: options.Json = False,
) -> None:
    """Run files on every path with stock builds, and explain each failure."""
    from difftest.campaign import results
    from difftest.commands import replay, setup
    from difftest.report import terminal
    from difftest.runner.session import Session
    from difftest.runner.workers import Limits
    from difftest.triage.triager import Triager

    where = setup.choose(tvms, paths)
    with Session(Limits(timeout)) as session:
        subjects = [
            (file, s) for file in files for s in _subjects(session, where, file, inputs, spec, passes)
        ]
        bugs = setup.known_bugs(session, where, no_known, known)
        with results.Results(out or results.default_dir(), terminal.announce) as done:
            triager = Triager(session, bugs, done.record)
            try:
                for file, subject in subjects:
                    checked = replay.run_subject(triager, done, where, subject, "stock")
                    if not as_json:
                        terminal.show_verdicts(file, checked)
                    for line in replay.fixes(subject, checked, bugs):
                        terminal.say(line)
            except KeyboardInterrupt:
                done.interrupted = True
            setup.count_cpu(session, done)
            terminal.conclude(done, as_json)
    raise typer.Exit(done.exit_code())


def reduce(
    file: Annotated[Path, Argument(metavar="FILE", help=_FILE)],
    inputs: options.Inputs = None,
    passes: options.Passes = None,
    spec: options.SpecFile = None,
    tvms: options.Tvms = None,
    paths: options.Paths = None,
    check: Annotated[
        str | None,
        Option(
            metavar="COMMAND",
            help="Your own test: it exits 0 while a file is still interesting. The file's name is added, or replaces {}.",
        ),
    ] = None,
    budget: Annotated[
        int, Option(min=1, metavar="N", help="The most compiles, or runs of COMMAND, to spend.")
    ] = 400,
    out: options.Out = None,
    timeout: options.Timeout = 120,
    as_json: options.Json = False,
) -> None:
    """Reduce a failing file to a few lines, and name what is to blame. The file itself is left as it is."""
    from difftest.campaign import results
    from difftest.commands import replay, setup
    from difftest.report import terminal
    from difftest.runner.session import Session
    from difftest.runner.workers import Limits
    from difftest.triage.triager import Triager

    where = setup.choose(tvms, paths)
    with Session(Limits(timeout)) as session:
        subjects = _subjects(session, where, file, inputs, spec, passes)
        with results.Results(out or results.default_dir()) as done:
            extra = {}
            try:
                if check:
                    extra["reduced"] = str(
                        replay.reduce_by_command(session, done, subjects[0], check, budget)
                    )
                else:
                    triager = Triager(session, {}, done.record, budget, follow_up=False)
                    for subject in subjects:
                        if not done.findings:
                            replay.run_subject(triager, done, where, subject, "stock", first_only=True)
            except KeyboardInterrupt:
                done.interrupted = True
                terminal.say(
                    f"Interrupted. The best so far is in {done.out / ('pending' if done.pending else 'reduced')}"
                )
            setup.count_cpu(session, done)
            if check and not as_json:
                terminal.show(f"Reduced to {extra.get('reduced', done.out / 'reduced')}")
            else:
                terminal.conclude(done, as_json, **extra)
    if done.interrupted:
        raise typer.Exit(130)
    if not check and not done.findings:
        if not done.tally.compared_anything():
            raise HarnessError(f"{file}: no path can take it")
        raise BadInput(
            f"{file}: it shows no failure on these installs and paths, so there is nothing to reduce"
        )


def show(
    file: Annotated[Path, Argument(metavar="FILE", help="A case file.")],
    form: Annotated[
        str, Option("--as", "--format", metavar="FORM", help="text, tvmscript or relay.")
    ] = "text",
) -> None:
    """Print a case as difftest's own text, as TVMScript or as Relay."""
    from difftest.commands.showing import FORMS, shown

    if form not in FORMS:
        raise unknown("format", form, FORMS)
    print(shown(file, form))
