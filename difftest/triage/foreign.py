"""Checks and reduces a user's module as it stands, for when our IR cannot stand in for it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from difftest.base.errors import BadInput
from difftest.inputs.userfiles import Module, ask_to_read, generated
from difftest.ir import archives, dtypes
from difftest.ir.case import digest
from difftest.ir.dtypes import Array
from difftest.ir.outcome import CALIBRATION
from difftest.ir.spec import Spec
from difftest.ir.types import parse_type
from difftest.languages.source import Source
from difftest.ops.values import Value, exact, make
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict, judge_all
from difftest.reduce import bisection
from difftest.reduce.listings import RelayListing, ScriptListing
from difftest.runner import derived
from difftest.runner.session import Route, Session, spec_for
from difftest.subjects import excerpts, repro
from difftest.triage import confirmation
from difftest.triage.findings import Finding


def _within_reach(array: Array) -> Value:
    """With no reference there is no error bound. Paths must agree in half of the dtype's digits."""
    if array.dtype.name not in dtypes.FLOATS:
        return exact(array)
    data = array.astype(np.float64)
    largest = np.abs(data[np.isfinite(data)]).max(initial=0)
    return make(
        array.dtype.name, data, np.isfinite(data) * largest * dtypes.float_info(array.dtype.name)[0] ** 0.5
    )


def check(
    session: Session, module: Module, paths: Sequence[str], route: Route
) -> tuple[list[Verdict], list[list[Value]]]:
    """Against the reference if the module was lifted, and otherwise against the VM with no pass applied."""
    if CALIBRATION in paths:
        others, values = check(session, module, [path for path in paths if path != CALIBRATION], route)
        if module.lifted:
            return [*others, derived.calibrated(session, module.tvm, module.lifted, route, 1)], values
        return [*others, Verdict(CALIBRATION, "unsupported", message="there is no reference")], values
    inputs, baseline = [list(module.inputs.values())], f"{module.source.dialect}.vm"
    outcomes = session.run(module.tvm, module.source, inputs, module.spec, paths, route)
    if module.lifted:
        return judge_all(outcomes, expected := reference.expected(module.lifted)), expected
    plain = module.spec == Spec() and baseline in outcomes
    candidates = (
        outcomes if plain else session.run(module.tvm, module.source, inputs, Spec(), [baseline], route)
    )
    results = candidates[baseline].results or next((o.results for o in outcomes.values() if o.results), ())
    expected = [[_within_reach(array) for array in result] for result in results]
    verdicts = judge_all(outcomes, expected)
    if plain and sum(bool(v.results) for v in verdicts) < 2:
        # The baseline has been compared with nothing but itself.
        verdicts = [replace(v, status="inconclusive") if v.results and not v.failed else v for v in verdicts]
    return verdicts, expected


def listing_of(module: Module) -> RelayListing | ScriptListing | None:
    try:
        return (RelayListing if module.source.dialect == "relay" else ScriptListing)(module.printed)
    except (SyntaxError, StopIteration, RecursionError):
        return None


def _reread(session: Session, module: Module, text: str) -> Module | None:
    """The module after an edit. Parameters that are new get tame values."""
    dialect = module.source.dialect
    try:
        answer = ask_to_read(
            session, module.tvm, "relay" if dialect == "relay" else "script", text, describe=False
        )
        inputs = {
            p["name"]: module.inputs[p["name"]]
            if p["name"] in module.inputs
            else generated(parse_type(p["type"] or ""), 0, 1)  # type: ignore[arg-type]
            for p in answer["params"]
        }
    except BadInput:
        return None
    return Module(
        module.tvm, Source(dialect, answer["code"]), text, inputs, module.spec, obstacle=module.obstacle
    )


def reduce_module(
    session: Session, module: Module, holds: Callable[[Module], bool], keep: Callable[[Module], None]
) -> Module:
    """Drop passes, then bindings. Each improvement goes to `keep`."""
    best = module

    def accept(candidate: Module | None) -> bool:
        nonlocal best
        if candidate is None or not holds(candidate):
            return False
        keep(best := candidate)
        return True

    while any(accept(replace(best, spec=spec)) for spec in best.spec.expanded().simpler()):
        pass
    if (listing := listing_of(module)) is None:
        return best
    whole, answers = best, dict[frozenset[str], bool]()

    def fails(kept: Collection[str]) -> bool:
        if frozenset(kept) not in answers:
            answers[frozenset(kept)] = accept(_reread(session, whole, listing.keeping(set(kept))))
        return answers[frozenset(kept)]

    reads = {statement.name: statement.reads for statement in listing.statements}
    bisection.essential(list(reads), reads, fails)
    return best


def files_of(module: Module) -> dict[str, str | bytes]:
    """TVMScript is code, which a case file never holds, so such a module is saved in its own form."""
    inputs = archives.packed(module.inputs)
    if module.source.dialect == "relay":
        return {"module.relay": module.printed, "inputs.npz": inputs}
    return {"module.py": excerpts.standalone(module.source.code) + "\n", "inputs.npz": inputs}


def _calls(session: Session, module: Module) -> list[str]:
    form = "relay" if module.source.dialect == "relay" else "script"
    try:
        return list(ask_to_read(session, module.tvm, form, module.printed, describe=False)["calls"])
    except (BadInput, KeyError):
        return []


def finding(session: Session, module: Module, failure: Verdict) -> Finding | None:
    """None unless a fresh worker and the repro script both show the failure."""
    tvm, dialect = module.tvm, module.source.dialect
    session.worker(tvm).retire()
    verdicts, expected = check(
        session, module, [path for path in tvm.paths if path.startswith(dialect)], "stock"
    )
    failing = [v for v in verdicts if v.failed and confirmation.alike(v, failure)]
    if not failing:
        return None
    first, ops = derived.with_imported(session, tvm, module.source, failing[0]), _calls(session, module)
    script = repro.script(
        module.source, module.spec, [list(module.inputs.values())], expected, first, session.limits.seconds
    )
    rate = confirmation.failure_rate(session, tvm, script, first)
    passes = [p.name for p in spec_for(first.path, module.spec).steps(dialect)]
    unlifted = "There is no reference for this module, so the expected values are those of the VM with no pass applied."
    made = Finding(
        id=digest([first.path, sorted(set(ops)), passes, first.signature])[:6],
        tvm=tvm.name,
        paths=[v.path for v in failing],
        symptom=first.status,
        ops=ops,
        passes=passes,
        message=first.message,
        environment=tvm.describe(),
        stage=first.stage,
        others={v.path: confirmation.state_of(v, first) for v in verdicts if v not in failing},
        blame=[unlifted] * (module.lifted is None and first.status.startswith("wrong")),
        rate=rate,
        files=files_of(module) | {"repro.py": script},
    )
    return made if rate else None
