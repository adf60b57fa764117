"""The paths that hand TVM another module than the case's own: the op lists and calibration.

A failure there carries that module as its stand-in, so its repro script holds none of difftest's code.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from difftest.ir.case import Case, positional_inputs
from difftest.ir.outcome import BUILT_ON, CALIBRATION, OPLISTS
from difftest.ir.spec import Spec
from difftest.languages import support
from difftest.languages.partition import partition
from difftest.languages.source import Source, Unsupported
from difftest.ops.values import Value
from difftest.oracle import reference
from difftest.oracle.verdicts import StandIn, Verdict, judge
from difftest.runner.probing import ProbedInstall

if TYPE_CHECKING:
    from difftest.runner.session import Route, Session

# TVM keeps one record for each function, and says so.
_REPEATED_CALL = "Repeated function call"


def calibrated(session: Session, tvm: ProbedInstall, case: Case, route: Route, patience: float) -> Verdict:
    """Check every subgraph's inputs and outputs against the reference's intermediate values.

    A function that is called twice is offered as it is. Once TVM has declined it, each call gets a copy.
    """
    if reason := support.program_obstacle(case.program, CALIBRATION, tvm.abilities):
        return Verdict(CALIBRATION, "unsupported", message=reason)
    inputs = positional_inputs(case)
    for share in (True, False):
        try:
            parts = partition(case.program, tvm.abilities, share)
        except Unsupported as error:
            return Verdict(CALIBRATION, "unsupported", message=str(error))
        outcome = session.run(tvm, parts.source, inputs, Spec(), [CALIBRATION], route, patience)[CALIBRATION]
        if not (parts.repeats_a_call and _REPEATED_CALL in outcome.message):
            break
    expected = [
        list(reference.leaves([run.values[n] for n in parts.recorded])) for run in reference.runs(case)
    ]
    verdict = judge(CALIBRATION, outcome, expected)
    stand_in = StandIn(parts.source.code, CALIBRATION, expected, verdict.place)
    return replace(verdict, place=None, stand_in=stand_in)


def with_imported(session: Session, tvm: ProbedInstall, source: Source, verdict: Verdict) -> Verdict:
    """A failure on an op-list path is one of the VM, on the module that was imported."""
    if not verdict.failed or verdict.path not in OPLISTS:
        return verdict
    reply = session.ask(tvm, kind="export", code=source.code, copy=True)
    code = source.code if reply.ending else reply.messages[-1]["copy"]
    return replace(verdict, stand_in=StandIn(code, BUILT_ON[verdict.path], None, verdict.place))


def as_run(
    source: Source, spec: Spec, expected: Sequence[Sequence[Value]] | None, verdict: Verdict
) -> tuple[Source, Spec, Sequence[Sequence[Value]] | None, Verdict]:
    """What a repro script must show in place of these."""
    if verdict.path not in BUILT_ON:
        return source, spec, expected, verdict
    own = verdict.stand_in or StandIn(source.code, BUILT_ON[verdict.path], None, verdict.place)
    shown = replace(verdict, path=own.path, place=own.place)
    return Source(source.dialect, own.code), Spec(), own.expected or expected, shown
