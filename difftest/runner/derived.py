"""The paths that hand TVM another module than the case's own: the op lists and calibration.

A failure there carries that module as its stand-in, so its repro script holds none of difftest's code.
"""

from __future__ import annotations

from dataclasses import replace

from difftest.catalog import paths
from difftest.ir.case import Case, positional_inputs
from difftest.ir.spec import Spec
from difftest.languages.partition import partition
from difftest.languages.source import Source, Unsupported
from difftest.oracle import reference
from difftest.oracle.verdicts import StandIn, Verdict, judge
from difftest.runner.dispatch import Dispatcher, Route
from difftest.runner.probing import ProbedInstall
from difftest.worker.messages import Copy, Export

# TVM keeps one record for each function, and says so.
_REPEATED_CALL = "Repeated function call"


def calibrated(
    dispatcher: Dispatcher, tvm: ProbedInstall, case: Case, path: str, route: Route, patience: float
) -> Verdict:
    """Check every subgraph's inputs and outputs against the reference's intermediate values.

    A function that is called twice is offered as it is. Once TVM has declined it, each call gets a copy.
    """
    inputs = positional_inputs(case)
    for share in (True, False):
        try:
            parts = partition(case.program, tvm.abilities, share)
        except Unsupported as error:
            return Verdict(path, "unsupported", message=str(error))
        outcome = dispatcher.run(tvm, parts.source, inputs, Spec(), [path], route, patience)[path]
        if not (parts.repeats_a_call and _REPEATED_CALL in outcome.message):
            break
    expected = []
    for run in reference.runs(case):
        expected.append(list(reference.leaves([run.values[name] for name in parts.recorded])))
    verdict = judge(path, outcome, expected)
    stand_in = StandIn(parts.source.code, path, expected, verdict.place)
    return replace(verdict, place=None, stand_in=stand_in)


def with_imported(dispatcher: Dispatcher, tvm: ProbedInstall, source: Source, failure: Verdict) -> Verdict:
    """A failure on an op-list path is one of the VM, on the module that was imported."""
    copy = dispatcher.ask(tvm, Export(source.code, copy=True)).find(Copy)
    executor = str(paths.named(failure.path).built_on)
    return replace(
        failure, stand_in=StandIn(copy.code if copy else source.code, executor, None, failure.place)
    )
