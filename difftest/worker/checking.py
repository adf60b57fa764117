"""Answers a `Check`: makes the module, takes the steps, and runs each path."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import tvm

from difftest.catalog.paths import Kind, named
from difftest.ir.outcome import Outcome
from difftest.ir.stages import Stage, type_check_after
from difftest.worker import (
    assembly,
    conventions,
    failures,
    kernels,
    modules,
    oplist,
    paths,
    scheduling,
    shortcuts,
    steps,
    targets,
)
from difftest.worker.compat import same_structure
from difftest.worker.messages import Check, PassRan, PathBegan, PathEnded
from difftest.worker.stages import current, stage

# What the expression of a step may name, besides TVM.
_STEPS = {
    f.__name__: f
    for f in (
        conventions.mark_weights,
        steps.unfuse_below,
        steps.with_parameter_types,
        steps.without_back_ends,
        paths.through_json,
    )
}
_RUNNERS = targets.FUNCTIONS | {"relax_vm_with_target_pipeline": paths.relax_vm_with_target_pipeline}
_last_prepared: dict[str, Any] = {}


def tensors_of(result: Any) -> list[Any]:
    arrays = paths.flatten(result)
    for array in arrays:
        if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
            raise TypeError(f"the result is not a tensor: {str(array)[:200]}")
    return arrays


def _stock_function(path: str) -> Any:
    return getattr(paths, named(path).function, None)


def _runner(path: str, request: Check, names: dict[str, Any]) -> Any:
    own = request.runners.get(path)
    stock = eval(own, names) if own else _stock_function(request.executors[path])
    return shortcuts.STAND_INS.get(stock, stock) if request.fast else stock


def _run_path(path: str, mod: Any, target: Any, request: Check, names: dict[str, Any]) -> Outcome:
    record = named(path)
    if record.kind is Kind.OP_LIST:
        mod, path = oplist.checked_copy(mod), str(record.built_on)
        # A copy with the same flat graph is compiled only where the original is not.
        if request.share and (request.fast or path in request.paths):
            return Outcome("ok")
    elif record.kind is Kind.ROUND_TRIP:
        mod, path = paths.checked_copy(mod, _stock_function(path)), str(record.built_on)
        if request.share:
            return Outcome("ok")
    elif record.kind is Kind.SCHEDULE:
        mod, path = scheduling.follow(mod, request.trace, target), str(record.built_on)
    run = _runner(path, request, names)(mod, target)
    if run is None and not request.additions:  # There is no device to run it on.
        return Outcome("built")
    if request.convention:
        run = getattr(conventions, request.convention)(run)
    stage(Stage.RUN)
    return Outcome("ok", results=[tensors_of(run(inputs)) for inputs in request.inputs])


def _take_steps(mod: Any, target: Any, request: Check, names: dict[str, Any]) -> Generator[object, None, Any]:
    """Returns the module, and the complaint about the pass that changed its result's type for good, if one did."""
    if not request.steps:
        return mod, None
    if request.dialect == "relax":
        apply, result_type = paths.relax_pass, steps.relax_result
    else:
        apply, result_type = paths.relay_pass, steps.relay_result
    first, mistyped = result_type(mod), None
    for step in request.steps:
        stage(step.name)
        before = mod.clone()  # Some passes edit the module that they are given.
        mod = apply(mod, eval(step.expression, names), target)
        if step.is_pass:
            yield PassRan(step.name, changed=not same_structure(before, mod))
        try:
            if not same_structure(first, result_type(mod)):
                steps.assert_type_kept(first, result_type(mod))
            mistyped = None
        except AssertionError as error:
            mistyped = mistyped or Outcome("ok", type_check_after(step.name), failures.describe(error))
    return mod, mistyped if request.keeps_type else None


def _prepared(target: Any, request: Check, names: dict[str, Any]) -> Generator[object, None, Any]:
    """As `_take_steps`, from the code. The schedules of one program come in a row, and the fast route prepares it once."""
    key = repr((request.code, request.steps, request.target, request.context))
    is_shared = request.fast and request.trace and not request.additions
    if is_shared and key in _last_prepared:
        return _last_prepared[key]
    mod = assembly.construct(request.code) if request.fast else modules.execute(request.code)["mod"]
    prepared = yield from _take_steps(mod, target, request, names)
    if is_shared:
        _last_prepared.clear()
        _last_prepared[key] = prepared
    return prepared


def check(request: Check) -> Iterator[object]:
    current.builds = {} if request.share else None
    current.runners = [_stock_function(path) for path in request.paths]
    stage(Stage.SETTINGS)
    target = tvm.target.Target(request.target)
    with tvm.transform.PassContext(**request.context), kernels.cheaply() if request.fast else nullcontext():
        stage(Stage.CONSTRUCT)
        names = modules.IMPORTS | _STEPS | _RUNNERS
        exec(request.additions, names)
        mod, mistyped = yield from _prepared(target, request, names)
        for path in request.paths:
            yield PathBegan(path)
            try:
                outcome = _run_path(path, mod, target, request, names)
                if mistyped:
                    outcome = replace(mistyped, results=outcome.results)
            except Exception as error:
                outcome = failures.outcome_of(error)
            mistyped = None  # One path tells of it.
            yield PathEnded(path, outcome)
