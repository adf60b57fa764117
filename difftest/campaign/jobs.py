"""A job: a process that generates and checks batches of programs with workers of its own."""

from __future__ import annotations

import signal
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from difftest.campaign.checking import Targets, check_program
from difftest.campaign.tally import Tally
from difftest.ir.case import Case
from difftest.ir.errors import HarnessError
from difftest.ir.spec import Spec
from difftest.ops.registry import COMMON
from difftest.runner.session import Route, Session
from difftest.runner.workers import Limits
from difftest.strategies.cases import batch
from difftest.strategies.groups import prescribed
from difftest.strategies.pattern_sweep import patterned
from difftest.strategies.specs import demanding
from difftest.strategies.sweep import elementwise, pairs, singles, tour
from difftest.triage.known import KnownBug
from difftest.triage.triager import Triager
from difftest.worker.server import die_with_parent

# The programs in a batch. At this rate, every pair of common ops has met within ten CPU-minutes.
_RANDOM, _SINGLES, _ELEMENTWISE, _CHAINS, _TOURS, _PATTERNS = 14, 3, 3, 5, 2, 14
_DEMANDING = 2
_STOCK_EVERY = 23  # A prime, so that every kind of program and every op gets its turn.
_UNSTEERED_EVERY = 8


@dataclass(frozen=True)
class Plan:
    """What to fuzz. Batch `i` of a plan always holds the same programs."""

    seed: int
    targets: Targets
    ops: Sequence[str]
    known: Mapping[str, Sequence[KnownBug]]
    spec: Spec | None = None
    shortcuts: bool = True
    limits: Limits = Limits()  # noqa: RUF009

    def batch(self, index: int) -> list[Case]:
        common = [op for op in self.ops if op in COMMON] or self.ops
        swept = [singles(self.seed, _SINGLES * index + i, self.ops) for i in range(_SINGLES)]
        swept += [elementwise(self.seed, _ELEMENTWISE * index + i, self.ops) for i in range(_ELEMENTWISE)]
        swept += [pairs(self.seed, _CHAINS * index + i, common) for i in range(_CHAINS)]
        swept += [tour(self.seed, _TOURS * index + i, self.ops) for i in range(_TOURS)]
        swept += [patterned(self.seed, _PATTERNS * index + i, self.ops) for i in range(_PATTERNS)]
        swept += [demanding(self.seed, _DEMANDING * index + i, self.ops) for i in range(_DEMANDING)]
        swept.append(pairs(self.seed, index, self.ops))
        cases = [*filter(None, swept), *batch(self.seed, index, _RANDOM, self.ops)]
        return list(prescribed(self.spec, cases, f"{self.seed}/{index}", self.ops)) if self.spec else cases

    def route(self, index: int, position: int) -> Route:
        if not self.shortcuts:
            return "separate"
        return "stock" if (index * 7 + position) % _STOCK_EVERY == _STOCK_EVERY - 1 else "fast"

    def avoids_known(self, index: int) -> bool:
        """Some batches do not, so that a known bug's neighbourhood is still searched."""
        return index % _UNSTEERED_EVERY != _UNSTEERED_EVERY - 1


class _Job:
    """It sends (kind, content) pairs. It waits for an answer only to `ready`, `offer` and `done`."""

    def __init__(self, plan: Plan, pipe: Connection, session: Session) -> None:
        self.plan, self.pipe = plan, pipe
        self.triager = Triager(session, plan.known, lambda event: pipe.send(("event", event)))

    def ask(self, kind: str, content: Any = None) -> Any:
        self.pipe.send((kind, content))
        answer, findings = self.pipe.recv()
        for finding in findings:
            self.triager.learn(finding)
        return answer

    def run(self) -> None:
        for tvm in self.plan.targets:
            self.triager.session.worker(tvm).start()
        while (index := self.ask("ready")) is not None:
            try:
                cases = self.plan.batch(index)
            except Exception:
                cases = []
                self.pipe.send(("error", (f"batch-{index}", None, traceback.format_exc())))
            for position in self.ask("offer", (index, [case.program_digest for case in cases])):
                if not self.ask(
                    "done", (index, position, self.check(cases[position], index, position).counts)
                ):
                    return

    def check(self, case: Case, index: int, position: int) -> Tally:
        tally, plan = Tally(), self.plan
        try:
            route = plan.route(index, position)
            check_program(
                self.triager, tally, plan.targets, case, route, trim=True, avoid=plan.avoids_known(index)
            )
        except HarnessError:
            raise
        except Exception:
            self.pipe.send(("error", (case.digest, case.to_json(), traceback.format_exc())))
            for tvm in plan.targets:
                self.triager.session.worker(tvm).retire()
        return tally


def run_job(plan: Plan, pipe: Connection) -> None:
    """The coordinator alone answers Ctrl-C, and ends its jobs with SIGTERM."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    die_with_parent()
    with Session(plan.limits) as session:
        try:
            _Job(plan, pipe, session).run()
        except HarnessError as error:
            pipe.send(("fatal", str(error)))
        except Exception:
            pipe.send(("fatal", f"a fault in difftest itself:\n{traceback.format_exc()}"))
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
