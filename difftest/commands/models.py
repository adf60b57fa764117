"""`difftest models`, and the round of whole models in a nightly campaign."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from difftest.base.errors import HarnessError, unknown
from difftest.bugs.known import load
from difftest.campaign import checking, faults
from difftest.campaign.checking import Checked, PathsByInstall
from difftest.campaign.results import Results, default_dir
from difftest.commands import setup
from difftest.inputs import models
from difftest.inputs.models import MODELS
from difftest.report import terminal
from difftest.runner.session import Session
from difftest.triage.triager import Triager


def check_model(
    triager: Triager, results: Results, where: PathsByInstall, name: str, small: bool = False
) -> list[Checked]:
    """Run the model on those of its paths that were chosen. Counts and findings go to `results`."""
    done = []
    for tvm, chosen in where.items():
        paths = [path for path in MODELS[name].paths if path in chosen]
        if not paths:
            continue
        try:
            subject = models.subject(triager.session, tvm, name, small)
        except HarnessError as error:  # The run that this is part of still gets its summary.
            results.keep("harness_errors", f"{name}-{tvm.name}", None, str(error))
            continue
        if subject is None:
            terminal.say(f"{name} is left out on {tvm.name}, which has no torch.")
            results.tally.count_paths({path: ["unsupported"] for path in paths})
        else:
            done += checking.check_subject(triager.session, results.tally, {tvm: paths}, subject)
    checking.explain_all(triager, done)
    return done


def run(
    names: Sequence[str],
    small: bool,
    where: PathsByInstall,
    no_known: bool,
    known: Sequence[Path],
    out: Path | None,
    as_json: bool,
) -> int:
    bugs = [] if no_known else load(known)
    with Session() as session, Results(out or default_dir(), terminal.announce) as results:
        results.state["no_known"] = no_known
        triager = setup.triager_for_files(session, where, results, bugs)
        try:
            for name in dict.fromkeys(names or MODELS):
                done = []
                with faults.contained(results, name):
                    done = check_model(triager, results, where, name, small)
                if done:
                    results.tally.totals["programs"] += 1
                if done and not as_json:
                    terminal.show_verdicts(name, done)
        except KeyboardInterrupt:
            results.interrupted = True
        setup.count_cpu(session, results)
        terminal.conclude(results, as_json)
    return results.exit_code()


def check_names(names: Sequence[str]) -> None:
    for name in names:
        if name not in MODELS:
            raise unknown("model", name, MODELS)
