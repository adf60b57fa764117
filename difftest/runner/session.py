"""Runs a case on the paths of an install, and judges the outcomes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property

from difftest.catalog import pipelines
from difftest.catalog.paths import Kind, dialect_of, named, vm_of
from difftest.ir import frameworks
from difftest.ir.case import Case, positional_inputs
from difftest.ir.outcome import Outcome
from difftest.ir.spec import Spec
from difftest.ir.stages import Stage
from difftest.languages import importing, kernel, settings, spellings, support
from difftest.languages.source import Additions, Source
from difftest.oracle import precision, reference
from difftest.oracle.verdicts import Verdict, judge_all
from difftest.runner import derived, obstacles, probing
from difftest.runner.dispatch import Dispatcher
from difftest.runner.dispatch import Route as Route
from difftest.runner.probing import ProbedInstall


def source_for(case: Case, path: str, tvm: ProbedInstall) -> Source:
    if frameworks.of_program(case.program):
        return importing.lower(case, dialect_of(path))
    if case.spec.one_kernel:
        return kernel.lower(case.program, case.spec.one_kernel)
    spec = pipelines.spec_for(path, case.spec)
    apart = settings.kept_apart(case.program, spec)
    if spec.spelling:
        return spellings.lower(case.program, spec.spelling, tvm.abilities, apart)
    return support.lower(case.program, dialect_of(path), tvm.abilities, apart)


def _with_what_was_unreferenced(verdict: Verdict, case: Case, additions: Additions | None) -> Verdict:
    unreferenced = case.program.count_unreferenced()
    if not unreferenced or verdict.status == "unsupported":
        return verdict
    verdict = replace(verdict, unreferenced=unreferenced)
    if verdict.status in ("wrong-shape", "wrong-dtype") and reference.opaque_failures(case):
        return replace(verdict, status="inconclusive", message="the type of its result is not known")
    all_measured = all(b.opaque and not b.opaque.independent for b in case.program.tensor_ops())
    as_measured = verdict.path == vm_of(dialect_of(verdict.path)) and case.spec == Spec() and not additions
    if verdict.status == "compared" and all_measured and as_measured:
        return replace(verdict, status="inconclusive", message="it was compared only with itself", judged=0)
    return verdict


def _excusing_loose_types(outcome: Outcome, source: Source) -> Outcome:
    """An op may refuse an operand whose type is known only in part."""
    if source.retyping and (outcome.status, outcome.stage) == ("error", Stage.CONSTRUCT):
        return replace(outcome, status="unsupported")
    return outcome


class Session(Dispatcher):
    @cached_property
    def _release_near(self) -> Callable[[ProbedInstall], ProbedInstall | None]:
        return cache(probing.nearest_release)

    def _is_a_new_refusal(self, tvm: ProbedInstall, case: Case, verdict: Verdict) -> bool:
        """Whether an own build's importer states a limit for a model that the nearest release gets right."""
        if (verdict.status, verdict.stage) != ("unsupported", Stage.IMPORT):
            return False
        release = self._release_near(tvm)
        if release is None:
            return False
        (theirs,) = Session.check(self, release, case, [verdict.path], "fast")
        return theirs.status == "compared"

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
        """One verdict for each path, in the order given.

        source: what TVM gets in place of the program as we write it. additions: a user's own passes and paths.
        """
        outcomes: dict[str, Outcome] = {}
        calibrated: list[Verdict] = []
        # The program is written out once for all the paths that take the same source.
        groups: dict[tuple[str, bool], list[str]] = {}
        spec_shapes_source = bool(settings.kept_apart(case.program, case.spec) or case.spec.spelling)
        for path in paths:
            record = named(path)
            # Calibration cuts the program up, so it always runs what we write.
            is_calibration = record.kind is Kind.CALIBRATION
            if reason := obstacles.of_case(case, path, tvm, written=source is None or is_calibration):
                outcomes[path] = Outcome("unsupported", message=reason)
            elif is_calibration:
                calibrated.append(derived.calibrated(self, tvm, case, path, route, patience))
            else:
                groups.setdefault((record.dialect, spec_shapes_source and record.takes_spec), []).append(path)
        for group in groups.values():
            own = source or source_for(case, group[0], tvm)
            if additions:
                own = replace(own, additions=additions)
            ran = self.run(tvm, own, positional_inputs(case), case.spec, group, route, patience)
            outcomes |= {path: _excusing_loose_types(outcome, own) for path, outcome in ran.items()}

        verdicts = {v.path: v for v in (*judge_all(outcomes, precision.expected(case)), *calibrated)}
        for path, verdict in verdicts.items():
            if self._is_a_new_refusal(tvm, case, verdict):
                verdicts[path] = replace(verdict, status="error")
            # Only a failure that is being confirmed needs a stand-in.
            if route == "alone" and verdict.failed and named(path).kind is Kind.OP_LIST:
                verdicts[path] = derived.with_imported(
                    self, tvm, source or source_for(case, path, tvm), verdict
                )
        return [_with_what_was_unreferenced(verdicts[path], case, additions) for path in paths]
