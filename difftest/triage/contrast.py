"""Regression hunting: a session in which a failure counts only if the other of two installs lacks it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from difftest.catalog.paths import named
from difftest.ir.case import Case
from difftest.languages.source import Additions, Source
from difftest.oracle.verdicts import Verdict
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Route, Session
from difftest.runner.workers import Limits
from difftest.triage import likeness


class Contrast(Session):
    """A failure that both installs have is inconclusive, so reduction cannot slip from a regression into one."""

    def __init__(self, tested: ProbedInstall, against: ProbedInstall, limits: Limits | None = None) -> None:
        super().__init__(limits)
        self.against = against
        self.partners = {tested.name: against, against.name: tested}

    def check(
        self,
        tvm: ProbedInstall,
        case: Case,
        paths: Sequence[str],
        route: Route = "stock",
        patience: float = 1,
        source: Source | None = None,
        additions: Additions | None = None,
    ) -> list[Verdict]:
        verdicts = super().check(tvm, case, paths, route, patience, source, additions)
        partner = self.partners.get(tvm.name)
        if partner is None:
            return verdicts
        failed = [v.path for v in verdicts if v.failed and v.path in partner.paths]
        # A reloaded binary is judged beside its original.
        originals = [named(path).reloads for path in failed]
        asked = [path for path in paths if path in failed or path in originals]
        theirs = {v.path: v for v in super().check(partner, case, asked, route, patience, source, additions)}

        def ask_again(path: str, other_route: Route) -> Verdict:
            return Session.check(self, partner, case, [path], other_route, patience, source, additions)[0]

        for place, verdict in enumerate(verdicts):
            if verdict.path not in failed:
                continue
            if partner is self.against:  # Any other failure is a regression.
                rerun = partial(ask_again, verdict.path)
                counts = not likeness.shares(case, verdict, theirs[verdict.path], route, rerun)
            else:  # Only a right result is a fix.
                counts = theirs[verdict.path].status == "compared"
            if not counts:
                verdicts[place] = replace(
                    verdict, status="inconclusive", message=f"{partner.name} does no better"
                )
        return verdicts
