"""`difftest fuzz`."""

import os
import re
import secrets
import time
from typing import Annotated

import typer
from typer import Option

from difftest.cli import options
from difftest.ir.errors import BadInput

_PLAIN_PROGRESS_SECONDS = 15


def parse_duration(text: str) -> float:
    units = {"": 1, "s": 1, "m": 60, "h": 3600}
    if not re.fullmatch(r"\d+(\.\d+)?|(\d+(\.\d+)?[smh])+", text):
        raise BadInput(f"--time {text!r} is not a duration such as 90s, 10m or 1h30m")
    return sum(float(number) * units[unit] for number, unit in re.findall(r"([\d.]+)([smh]?)", text))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def fuzz(
    duration: Annotated[
        str | None, Option("--time", metavar="60s", help="How long to run. Default: 60s.")
    ] = None,
    programs: Annotated[
        int | None, Option(min=0, metavar="N", help="Stop after this many distinct programs.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Default: a new one each run.")] = None,
    tvms: options.Tvms = None,
    paths: options.Paths = None,
    ops: Annotated[list[str] | None, Option("--op", metavar="NAME", help="Generate only these ops.")] = None,
    spec: options.SpecFile = None,
    jobs: Annotated[int | None, Option(min=1, metavar="N", help="Default: one for each core.")] = None,
    out: options.Out = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    no_known: options.NoKnown = False,
    known: options.KnownDirs = None,
    no_shortcuts: Annotated[bool, Option("--no-shortcuts", help="One stock build for each path.")] = False,
    timeout: options.Timeout = 30,
    as_json: options.Json = False,
) -> None:
    """Generate programs, run each on every path that can take it, and report where they disagree."""
    from difftest.campaign import results, userspecs
    from difftest.campaign.coordinator import Coordinator
    from difftest.campaign.jobs import Plan
    from difftest.cli import setup, terminal
    from difftest.ir import documents
    from difftest.ops.registry import OPS
    from difftest.runner.session import Session
    from difftest.runner.workers import Limits
    from difftest.strategies.cases import checked_names

    seconds = parse_duration(duration) if duration else 60 if programs is None else None
    chosen_ops = checked_names("op", [op.removeprefix("relax.") for op in ops or ()], list(OPS))
    if resume and out is None:
        raise BadInput("--resume needs --out, the folder of the run to go on with")
    fixed_spec, where = setup.read_spec(spec), setup.choose(tvms, paths)
    with documents.at(spec):
        for note in userspecs.fuzzing_notes(fixed_spec, where) if fixed_spec else ():
            terminal.say(note)
    with Session(Limits(timeout)) as session:
        bugs = setup.known_bugs(session, where, no_known, known)
    with results.Results(out or results.default_dir(), terminal.announce) as run:
        if resume and (run.out / "campaign.json").exists():
            run.load()
            if seed not in (None, run.state.get("seed", seed)):
                raise BadInput(f"{run.out}: that run has the seed {run.state['seed']}, not {seed}")
        seed = run.state.get("seed", secrets.randbelow(10**9) if seed is None else seed)
        plan = Plan(seed, where, chosen_ops, bugs, fixed_spec, not no_shortcuts, Limits(timeout))
        terminal.say(
            f"Fuzzing with seed {seed} on " + " and ".join(f"{tvm.name} (TVM {tvm.version})" for tvm in where)
        )
        start = printed = time.monotonic()

        def tick() -> None:
            nonlocal printed
            now, new = time.monotonic(), len(run.new_findings())
            line = f"{now - start:.0f}s: {run.tally.totals['programs']} programs, {new} new findings, {len(run.findings) - new} known"
            if terminal.notes.is_terminal:
                terminal.progress(line)
            elif now > printed + _PLAIN_PROGRESS_SECONDS:
                printed = now
                terminal.say(line)

        try:
            Coordinator(plan, run, seconds, programs).run(jobs or _cores(), tick)
        finally:
            terminal.progress("")
        run.tally.add({"totals": {"cpu_seconds": setup.cpu_seconds()}})
        terminal.conclude(run, as_json)
    raise typer.Exit(run.exit_code())


COMMANDS = (fuzz,)
