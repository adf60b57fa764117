"""Runs cases on installs and judges the outcomes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from difftest.ir.case import Case, positional_inputs
from difftest.ir.dtypes import Array
from difftest.ir.outcome import BUILT_ON, CALIBRATION, OPLISTS, RELOADED, Outcome, dialect_of
from difftest.ir.spec import Spec
from difftest.languages import source as sources
from difftest.languages import support
from difftest.languages.source import Source
from difftest.oracle import precision, preconditions
from difftest.oracle.verdicts import Verdict, judge_all
from difftest.runner import derived
from difftest.runner.probing import ProbedInstall
from difftest.runner.refusals import refusal
from difftest.runner.workers import Limits, Reply, Worker

# fast: see `worker.shortcuts`.
# stock: TVM's public API. A path and its reload share a build, and an equal round trip is not built again.
# separate: one stock build for each path.
# alone: the same, each in a fresh process.
Route = Literal["fast", "stock", "separate", "alone"]
_PLAIN = Spec()


def takes_spec(path: str) -> bool:
    """The Python converters and the derived paths take high-level modules only, so no pass is applied on their way."""
    return not path.endswith(".pyfunc") and path not in BUILT_ON


def spec_for(path: str, spec: Spec) -> Spec:
    return spec.for_dialect(dialect_of(path)) if takes_spec(path) else _PLAIN


def runner_for(path: str, spec: Spec) -> str:
    """The path whose executor does the work. With `serialize`, an executor runs what was written out."""
    return RELOADED.get(path, path) if spec.serialize else path


def source_for(case: Case, path: str, tvm: ProbedInstall) -> Source:
    apart = sources.kept_apart(case.program, spec_for(path, case.spec))
    return support.lower(case.program, dialect_of(path), tvm.abilities, apart)


def obstacle(case: Case, path: str, tvm: ProbedInstall) -> str | None:
    """Why the path cannot take the case, if it cannot."""
    return (
        refusal(spec_for(path, case.spec), tvm, path)
        or preconditions.obstacle(case.program, spec_for(path, case.spec), dialect_of(path))
        or precision.obstacle(case)
        or support.program_obstacle(case.program, path, tvm.abilities)
    )


class Session:
    """One worker for each install, started when first needed. Use it as a context manager."""

    def __init__(self, limits: Limits | None = None) -> None:
        self.limits = limits or Limits()
        self.compiles = 0
        self.passes: Counter[tuple[str, str, bool]] = Counter()  # By dialect, name, and whether it changed.
        self._workers: dict[str, Worker] = {}

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def worker(self, tvm: ProbedInstall) -> Worker:
        return self._workers.setdefault(tvm.name, Worker(tvm.install, self.limits))

    def ask(self, tvm: ProbedInstall, **request: Any) -> Reply:
        """Send a request to a process of its own."""
        worker = self.worker(tvm)
        worker.retire()
        reply = worker.request(**request)
        worker.retire()
        return reply

    def check(
        self,
        tvm: ProbedInstall,
        case: Case,
        paths: Sequence[str],
        route: Route = "stock",
        patience: float = 1,
    ) -> list[Verdict]:
        """One verdict for each path, in the order given."""
        usual = [path for path in paths if path != CALIBRATION]  # That one runs a module of its own.
        outcomes = self._run_case(tvm, case, usual, route, patience)
        verdicts = {v.path: v for v in judge_all(outcomes, precision.expected(case))}
        for path in OPLISTS:
            # Only a failure that is being confirmed needs a stand-in.
            if route == "alone" and path in verdicts and verdicts[path].failed:
                verdicts[path] = derived.with_imported(self, tvm, source_for(case, path, tvm), verdicts[path])
        if CALIBRATION in paths:
            verdicts[CALIBRATION] = derived.calibrated(self, tvm, case, route, patience)
        return [verdicts[path] for path in paths]

    def _run_case(
        self, tvm: ProbedInstall, case: Case, paths: Sequence[str], route: Route, patience: float
    ) -> dict[str, Outcome]:
        """The program is written out once for all the paths that take the same source."""
        outcomes: dict[str, Outcome] = {}
        able: dict[tuple[str, frozenset[str]], list[str]] = {}
        apart = sources.kept_apart(case.program, case.spec)
        for path in paths:
            if reason := obstacle(case, path, tvm):
                outcomes[path] = Outcome("unsupported", message=reason)
            else:
                able.setdefault((dialect_of(path), apart if takes_spec(path) else frozenset()), []).append(
                    path
                )
        for group in able.values():
            source = source_for(case, group[0], tvm)
            outcomes |= self.run(tvm, source, positional_inputs(case), case.spec, group, route, patience)
        return outcomes

    def run(
        self,
        tvm: ProbedInstall,
        source: Source,
        inputs: Sequence[Sequence[Array]],
        spec: Spec,
        paths: Sequence[str],
        route: Route = "stock",
        patience: float = 1,
    ) -> dict[str, Outcome]:
        """Run paths of one dialect. After a crash, the paths that are left go on in a new process."""
        worker, outcomes = self.worker(tvm), dict[str, Outcome]()
        fast = route == "fast" and tvm.facts["fast"] and spec.llvm_opt_level is None
        while waiting := [path for path in paths if path not in outcomes]:
            own = spec_for(waiting[0], spec)
            preparation = {
                path: (spec_for(path, spec), sources.transforms(own, source, path)) for path in waiting
            }
            group = [path for path in waiting if preparation[path] == preparation[waiting[0]]]
            group = group[:1] if route == "alone" else group
            if route == "alone":
                worker.retire()
            self.compiles += 1
            reply = worker.request(
                patience,
                kind="check",
                dialect=source.dialect,
                code=source.code,
                additions=source.additions.code,
                runners=dict(source.additions.runners),
                transforms=preparation[waiting[0]][1],
                target=sources.target(replace(own, llvm_opt_level=0) if fast else own),
                context=sources.context(own, source.dialect),
                convention=own.convention(),
                executors={path: runner_for(path, own) for path in (*group, f"{source.dialect}.vm")},
                paths=group,
                inputs=inputs,
                fast=fast,
                share=route in ("fast", "stock"),
            )
            outcomes |= self._outcomes(reply, source.dialect, group, tvm)
        return outcomes

    def _outcomes(
        self, reply: Reply, dialect: str, paths: list[str], tvm: ProbedInstall
    ) -> dict[str, Outcome]:
        outcomes, begun = {}, None
        for message in reply.messages:
            if "pass" in message:
                self.passes[dialect, message["pass"], message["changed"]] += 1
            elif "begin" in message:
                begun = message["begin"]
            else:
                results = tuple(map(tuple, message.get("results", ())))
                outcomes[message["path"]] = Outcome(
                    message["status"], message.get("stage", ""), message.get("message", ""), results
                )
        if reply.ending:
            if reply.ending.status == "timeout":
                # The paths that are left would each wait for the same build.
                outcomes |= {path: Outcome("skipped") for path in paths if path not in outcomes}
            outcomes |= dict.fromkeys([begun] if begun else paths, reply.ending)
        return {path: self._with_diagnostics(tvm, outcome) for path, outcome in outcomes.items()}

    def complaint(self, tvm: ProbedInstall, ending: Outcome) -> str:
        """Why the last request stopped short, in words for the user."""
        return self._with_diagnostics(tvm, ending).message or ending.status

    def _with_diagnostics(self, tvm: ProbedInstall, outcome: Outcome) -> Outcome:
        """Some of TVM's parsers and type checkers print the real error, and raise a placeholder."""
        if "check diagnostic render for output" not in outcome.message:
            return outcome
        # The source line that follows the message can be very long.
        printed = re.sub(r"\x1b\[[\d;]*m", "", self.worker(tvm).output(2**24))
        printed = re.sub(r"(?m)^.*(Warning:|not been tuned|not optimized|are not used).*\n?", "", printed)
        return replace(
            outcome, message=f"DiagnosticError: {printed[max(printed.find('error: '), 0) :][:2000]}"
        )
