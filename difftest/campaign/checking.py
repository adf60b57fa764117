"""Checks one program on every install and path, counts what was compared, and explains what failed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from difftest.base.errors import unknown
from difftest.bugs import steering
from difftest.campaign.tally import Tally, ops_of
from difftest.ir.case import Case
from difftest.ir.outcome import PATHS
from difftest.oracle.verdicts import Verdict
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route
from difftest.triage import confirmation
from difftest.triage.triager import Triager

PathsByInstall = Mapping[ProbedInstall, Sequence[str]]


def paths_by_install(installs: Sequence[ProbedInstall], paths: Sequence[str] | None) -> PathsByInstall:
    """The paths to run on each install: those asked for, or all that it has."""
    for path in set(paths or ()) - set(PATHS):
        raise unknown("path", path, PATHS)
    chosen = {tvm: [path for path in tvm.paths if not paths or path in paths] for tvm in installs}
    return {tvm: own for tvm, own in chosen.items() if own}


def check_program(
    triager: Triager,
    tally: Tally,
    where: PathsByInstall,
    case: Case,
    route: Route,
    *,
    stock: Collection[str] = (),
    trim: bool = False,
    avoid: bool = False,
) -> list[tuple[ProbedInstall, Verdict]]:
    """With `trim`, a path runs the part that it can take; with `avoid`, less the known bugs' triggers.

    The paths in `stock` take the stock route, whatever the others take.
    """
    session, statuses = triager.session, defaultdict(list)
    checked, any_steered = [], False
    compared = defaultdict[str, set[str]](set)
    session.passes.clear()
    # An install with the Relax converter imports torch, so at first it is the last to be ready.
    for tvm, paths in sorted(where.items(), key=lambda target: "relax.pyfunc" in target[0].paths):
        matchers = [bug.matcher for bug in triager.known.get(tvm.name, ())] if avoid else []
        parts = (
            steering.variants(case, tvm, paths, matchers) if trim else [(case, dict.fromkeys(paths, False))]
        )
        for variant, steered in parts:
            any_steered |= any(steered.values())
            if variant is None:
                for path in steered:
                    statuses[path].append("avoided" if steered[path] else "unsupported")
                continue
            routes = defaultdict[Route, list[str]](list)
            for path in steered:
                routes["stock" if path in stock else route].append(path)
            for own, group in routes.items():
                checked.append((tvm, variant, confirmation.check(session, tvm, variant, group, own), own))
    checked.sort(key=lambda entry: list(where).index(entry[0]))
    for _, variant, verdicts, _ in checked:
        ops = ops_of(variant)
        for verdict in verdicts:
            statuses[verdict.path].append(tally.count_verdict(verdict))
            if verdict.failed or verdict.status == "compared":
                compared[verdict.path] |= ops
    tally.count_program(case)
    tally.count_paths(statuses)
    tally.add({f"op:{path}": ops for path, ops in compared.items()})
    rejected = any(v.failed and v.stage == "construct" for _, _, verdicts, _ in checked for v in verdicts)
    optimized = any(own != "fast" for *_, own in checked)
    tally.totals.update(stock=optimized, steered=any_steered, ill_typed=rejected)
    tally.counts["passes_run"].update({f"{dialect}.{name}" for dialect, name, _ in session.passes})
    tally.counts["passes_changed"].update(
        {f"{dialect}.{name}" for dialect, name, changed in session.passes if changed}
    )
    for tvm, variant, verdicts, own in checked:
        triager.explain(tvm, variant, verdicts, own)
    return [(tvm, verdict) for tvm, _, verdicts, _ in checked for verdict in verdicts]
