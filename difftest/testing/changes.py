"""The test that `--difftest-changed` adds: the search of `difftest fuzz --changed`, in pytest's own process."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from difftest.base.errors import BadInput, HarnessError
from difftest.bugs import known
from difftest.campaign import checking, expecting
from difftest.campaign.aiming import change as changes
from difftest.campaign.aiming import scope
from difftest.campaign.aiming.account import Account
from difftest.campaign.aiming.plan import AimedPlan
from difftest.campaign.plan import Plan
from difftest.campaign.tally import Tally
from difftest.ir.case import Case
from difftest.ops.registry import OPS
from difftest.runner import installs, probing
from difftest.runner.session import Session
from difftest.runner.workers import Limits
from difftest.testing.failures import failure
from difftest.testing.trials import reduced_case
from difftest.triage.events import Event
from difftest.triage.findings import Finding
from difftest.triage.triager import Triager

PROGRAMS = {"dev": 200, "ci": 200, "nightly": 2000}


class ChangeSearch:
    """`settings` are the plugin's, and `out` is where a repro goes."""

    def __init__(
        self, settings: Mapping[str, Any], revision: str, out: Path, say: Callable[[str], None]
    ) -> None:
        names = list(dict.fromkeys(settings.get("tvm") or [installs.DEFAULT]))
        if len(names) > 1:
            raise BadInput("--difftest-changed reads the source tree of one install: name only that one")
        tvm, asked = probing.probe(installs.find(names[0])), settings.get("path")
        where = checking.paths_by_install([tvm], asked)
        if not where:
            raise HarnessError(f"nothing was compared: {tvm.name} has none of the chosen paths")
        change, limits = (
            changes.read(tvm, revision, where[tvm]),
            Limits(settings.get("timeout", Limits.seconds)),
        )
        bugs = []
        if not settings.get("no-known") and change.can_be_reached:
            with Session(limits) as session:
                bugs = expecting.expected(session, tvm, known.load(settings.get("known", ())), say, change)
        self.seed = settings.get("seed", secrets.randbelow(10**9))
        self._programs = settings.get("programs", PROGRAMS[settings["profile"]])
        self._out, self._tally = out, Tally()
        where = where if asked else scope.paths_for(change, where)
        self._plan = AimedPlan.of(Plan(self.seed, where, tuple(OPS), {tvm.name: bugs}, limits=limits), change)

    def account(self) -> dict[str, Any]:
        return Account(self._plan.change, self._tally).to_json()

    def _cases(self) -> Iterator[tuple[Case, int, int]]:
        """Each batch has some, unless nothing can be made for an aim. So this many batches are enough."""
        for index in range(self._programs):
            for position, case in enumerate(self._plan.batch(index)):
                yield case, index, position

    def run(self) -> None:
        """Raises `Failure` at the first new finding."""
        if not self._plan.change.can_be_reached:
            return
        events: list[Event] = []
        with self._plan.watching() as plan, Session(plan.limits) as session:
            triager = Triager(session, plan.known, events.append)
            # Nobody reads the write-up of a known bug here.
            triager.made = {f"known/{bug.name}" for bugs in plan.known.values() for bug in bugs}
            for case, index, position in islice(self._cases(), self._programs):
                plan.check(triager, self._tally, case, index, position)
                for event in events:
                    if isinstance(event, Finding) and not event.is_old:
                        raise failure("TVM gets this wrong", reduced_case(event), event, self._out / event.id)
                events.clear()
