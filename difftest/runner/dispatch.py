"""Hands source code to the workers of several installs, and gathers an outcome for each path."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

from difftest.catalog import paths as known_paths
from difftest.catalog import pipelines, schedules, targets
from difftest.ir.dtypes import Array
from difftest.ir.outcome import Outcome
from difftest.ir.spec import Spec
from difftest.ir.stages import Stage
from difftest.ir.traces import Call
from difftest.languages import settings
from difftest.languages.source import Source
from difftest.runner.probing import ProbedInstall
from difftest.runner.workers import Limits, Reply, Worker
from difftest.worker.messages import Check, PassRan, PathBegan, PathEnded, Refused, Request, RunScript

# fast: see `worker.shortcuts`.
# optimized: the same, but LLVM optimizes the kernels as it does in a stock build.
# stock: TVM's public API. A path and its reload share a build, and an equal round trip is not built again.
# separate: one stock build for each path.
# alone: the same, each in a fresh process.
Route = Literal["fast", "optimized", "stock", "separate", "alone"]
# The routes that take the shortcuts, and LLVM's opt level on each.
_LLVM_LEVELS = {"fast": 0, "optimized": 3}


def _request(
    source: Source, inputs: Sequence[Sequence[Array]], spec: Spec, paths: Sequence[str], route: Route
) -> Check:
    """`spec` holds the settings that reach these paths, which all take the same steps."""
    builders = {*paths, *filter(None, (known_paths.named(path).built_on for path in paths))}
    fast = route in _LLVM_LEVELS
    drops_result = any(record.drops_result for record in pipelines.conventions(spec))
    return Check(
        dialect=source.dialect,
        code=source.code,
        additions=source.additions.code,
        runners=settings.runners(spec, source, paths[0]),
        steps=settings.steps(spec, source, paths[0]),
        target=settings.target(replace(spec, llvm_opt_level=_LLVM_LEVELS[route]) if fast else spec),
        context=settings.context(spec, source, paths[0]),
        convention=settings.convention(spec, source),
        keeps_type=not (drops_result or source.retyping),
        executors={path: pipelines.executor_for(path, spec) for path in builders},
        paths=paths,
        inputs=inputs,
        fast=fast,
        share=fast or route == "stock",
        trace=[(step.name, step.args) for step in schedules.trace_of(spec)],
    )


class Dispatcher:
    """One worker for each install, started when first needed. Use it as a context manager."""

    def __init__(self, limits: Limits | None = None) -> None:
        self.limits = limits or Limits()
        self.compiles = 0
        self.passes: Counter[tuple[str, str, bool]] = Counter()  # By dialect, name, and whether it changed.
        self.targets: set[str] = set()  # Those that it has built for.
        self._workers: dict[str, Worker] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def worker(self, tvm: ProbedInstall) -> Worker:
        if tvm.name not in self._workers:
            self._workers[tvm.name] = Worker(tvm.install, self.limits)
        return self._workers[tvm.name]

    def ask(self, tvm: ProbedInstall, request: Request, patience: float = 1) -> Reply:
        """Send a request to a process of its own. `patience` multiplies the time limit."""
        worker = self.worker(tvm)
        worker.retire()
        reply = worker.request(request, patience)
        worker.retire()
        return reply

    def run_script(self, tvm: ProbedInstall, code: str, patience: float = 1) -> Outcome | None:
        """How the script fails in a fresh process, if it does."""
        return self.ask(tvm, RunScript(code), patience).ending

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
        if source.framework:
            self.worker(tvm).will_need(source.framework)
        target = targets.named(spec.target)
        self.targets.add(target.name)
        has_shortcuts = tvm.survey.fast and spec.llvm_opt_level is None and target is targets.HOST
        if route in _LLVM_LEVELS and not has_shortcuts:
            route = "stock"
        preparations = {}
        for path in paths:
            own = pipelines.spec_for(path, spec)
            preparations[path] = own, settings.steps(own, source, path)
        outcomes: dict[str, Outcome] = {}
        while waiting := [path for path in paths if path not in outcomes]:
            first = waiting[0]
            group = [path for path in waiting if preparations[path] == preparations[first]]
            if route == "alone":
                group = [first]
            request = _request(source, inputs, preparations[first][0], group, route)
            self.compiles += 1
            if route == "alone" or source.foreign:
                self.worker(tvm).retire()
            reply = self.worker(tvm).request(request, patience)
            if source.foreign:
                self.worker(tvm).retire()
            ending = reply.ending
            if (
                ending
                and target.compiles_at_launch
                and (ending.status, ending.stage) == ("timeout", Stage.RUN)
            ):
                reply = replace(reply, ending=replace(ending, status="skipped"))
            outcomes |= self._outcomes(reply, source.dialect, group, tvm)
        return outcomes

    def _outcomes(
        self, reply: Reply, dialect: str, paths: list[str], tvm: ProbedInstall
    ) -> dict[str, Outcome]:
        outcomes, under_way = {}, paths
        calls: list[Call] = []
        for note in reply.notes:
            match note:
                case PassRan(name, changed, own_dialect):
                    self.passes[own_dialect or dialect, name, changed] += 1
                case Call():
                    calls.append(note)
                case Refused():
                    calls.pop()
                case PathBegan(path):
                    under_way = [path]
                case PathEnded(path, outcome):
                    outcomes[path] = outcome
        if reply.ending:
            if reply.ending.status == "timeout":
                # The paths that are left would each wait for the same build.
                outcomes |= {path: Outcome("skipped") for path in paths if path not in outcomes}
            outcomes |= dict.fromkeys(under_way, reply.ending)
        if calls:
            outcomes = {path: replace(outcome, calls=calls) for path, outcome in outcomes.items()}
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
        start = max(printed.find("error: "), 0)
        return replace(outcome, message=f"DiagnosticError: {printed[start:][:2000]}")
