"""What commands do before their work: find the installs, the paths, the spec and the known bugs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from difftest.base.errors import BadInput, HarnessError
from difftest.bugs import presence
from difftest.bugs.known import KnownBug
from difftest.campaign import checking
from difftest.campaign.checking import PathsByInstall
from difftest.campaign.results import Results
from difftest.catalog.paths import PATHS, Kind, dialect_of
from difftest.catalog.releases import WITH_RELAY
from difftest.oracle.frameworks import apart
from difftest.report.terminal import say
from difftest.runner import installs, machine, obstacles, probing
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session
from difftest.triage.triager import Triager


def choose(tvms: list[str] | None, paths: list[str] | None) -> PathsByInstall:
    checking.paths_by_install([], paths)  # A misspelt path is reported before any install is started.
    machine.require_sound()
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(probing.probe, installs.select(tvms)))
    where = checking.paths_by_install(found, paths)
    wants_relay = any(dialect_of(path) == "relay" for path in paths) if paths else not tvms
    if wants_relay and not any(tvm.survey.relay for tvm in found):
        say(
            f"The relay.* paths are left out, since they need TVM {WITH_RELAY.name}: {installs.how_to_get_relay()}."
        )
    for tvm in where:
        if not tvm.survey.fast:
            say(
                f"{tvm.name}: the shortcuts do not work here (is `ld` missing?), so every build is a stock one."
            )
    if not where:
        raise HarnessError("nothing was compared: no chosen install has any of the chosen paths")
    return where


def with_frameworks(where: PathsByInstall) -> PathsByInstall:
    """Less the importers whose framework an install lacks. It says what is missing."""
    chosen = {}
    for tvm, paths in where.items():
        lacking = {
            path: obstacles.of_importer(path, tvm) for path in paths if PATHS[path].kind is Kind.IMPORTER
        }
        for path, reason in lacking.items():
            if reason:
                say(f"{path} is left out: {reason}.")
        if own := [path for path in paths if not lacking.get(path)]:
            chosen[tvm] = own
    if not chosen:
        raise HarnessError("nothing was compared: no chosen install has the framework of a chosen path")
    return chosen


def choose_pair(tvms: list[str], against: str, paths: list[str] | None) -> PathsByInstall:
    """The install under test and the one to compare it with, on the paths that both have."""
    if len(tested := set(tvms or [installs.DEFAULT]) - {against}) != 1:
        raise BadInput(f"--against compares two installs: name one other than {against!r} with --tvm")
    where = choose([*tested, against], paths)
    shared = [path for path in PATHS if len(where) == 2 and all(path in own for own in where.values())]
    if not shared:
        raise HarnessError("nothing was compared: the two installs share none of the chosen paths")
    return dict.fromkeys(where, shared)


def triager_for_files(
    session: Session, where: PathsByInstall, results: Results, bugs: Sequence[KnownBug]
) -> Triager:
    """Nothing is steered off a known bug here, so its reproducer is tried only when a failure looks like it."""

    def still_has(tvm: ProbedInstall, bug: KnownBug) -> bool:
        return bool(presence.present(session, tvm, [bug], say))

    for tvm in where:
        if bugs and not tvm.release and not probing.nearest_release(tvm):
            say(presence.pattern_only_notice(tvm))
    listed = {tvm.name: presence.candidates(tvm, bugs) for tvm in where}
    return Triager(session, listed, results.record, still_has=still_has)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count_cpu(session: Session, results: Results) -> None:
    """Ends the workers first, since a descendant's time is known only once it has ended."""
    session.close()
    apart.close()
    results.tally.add({"totals": {"cpu_seconds": sum(os.times()[:4])}})
