"""What a spec's trace comes to: whether it is valid, which targets can follow it, and its text for matchers."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace

from difftest.base.errors import BadInput, at, unknown
from difftest.catalog import targets
from difftest.catalog.primitives import DLIGHT, DLIGHT_RULES, PRIMITIVES
from difftest.catalog.targets import Target
from difftest.ir import traces
from difftest.ir.program import Program
from difftest.ir.spec import Pass, Spec
from difftest.ir.traces import Call
from difftest.ir.types import tensors_in

# The ops that `languages.kernel` can write into one kernel.
KERNEL_OPS = (
    "arange", "expand_dims", "take", "where", "astype", "add", "subtract", "multiply", "divide", "floor_divide",
    "mod", "floor_mod", "minimum", "maximum", "left_shift", "right_shift", "bitwise_and", "bitwise_or",
    "bitwise_xor", "bitwise_not", "logical_and", "logical_or", "logical_not", "equal", "not_equal", "less",
    "less_equal", "greater", "greater_equal", "negative", "abs", "floor", "ceil", "round", "trunc",
)  # fmt: skip


def trace_of(spec: Spec) -> tuple[Pass, ...]:
    return tuple(step for step in spec.passes if step.dialect == traces.DIALECT)


def with_trace(spec: Spec, trace: Iterable[Pass]) -> Spec:
    others = [step for step in spec.passes if step.dialect != traces.DIALECT]
    return replace(spec, passes=(*others, *trace))


def as_called(spec: Spec, calls: Iterable[Call]) -> Spec:
    """The spec with only the steps that TVM accepted, each naming what it was applied to."""
    return with_trace(spec, (Pass(traces.DIALECT, call.name, call.args or {}) for call in calls if call.name))


def is_scheduled(spec: Spec) -> bool:
    """Whether it has a setting that only the path for schedules can follow."""
    return bool(spec.check_bounds or spec.one_kernel or trace_of(spec))


def text(spec: Spec) -> str:
    """One line for each step, such as `split {"loop": {"block": 0, "loop": 1}, "factors": [null, 4]}`."""
    return "".join(f"{step.name} {json.dumps(step.args)}\n" for step in trace_of(spec))


def check(spec: Spec) -> None:
    """Raises BadInput unless every step of the trace is one that must keep the result."""
    for step in trace_of(spec):
        if step.name not in PRIMITIVES:
            raise unknown("primitive", step.name, PRIMITIVES)
        with at(step.name):
            for name in PRIMITIVES[step.name].unchecked:
                if step.args.get(name):
                    raise BadInput(f"with {name}, TVM promises no result")
            for rule in _rules(step):
                if rule not in DLIGHT_RULES:
                    raise unknown("rule", rule, DLIGHT_RULES)


def _rules(step: Pass) -> list[str]:
    rules = step.args.get("rules", []) if step.name == DLIGHT else []
    return rules if isinstance(rules, list) else [rules]


def _misfit(step: Pass, target: Target, program: Program) -> str | None:
    record = PRIMITIVES[step.name]
    device = "gpu" if target.threads else "cpu"
    lacks_threads = not record.on_cpu and not target.threads
    if lacks_threads or not all(rule.startswith(device) for rule in _rules(step)):
        return f"this {step.name} is for another kind of target than {target.name}"
    if record.makes_vectors and not target.vectors:
        return f"{target.name} has no vector types"
    if not target.scalable and any(isinstance(factor, dict) for factor in _factors(step)):
        return f"{target.name} has no scalable vectors"
    if record.narrows:
        for type_ in program.types().values():
            if any(tensor.dtype.endswith("int64") for tensor in tensors_in(type_)):
                return f"{step.name} takes it that there is no int64 data"
    return None


def _factors(step: Pass) -> list[object]:
    factors = step.args.get("factors")
    return factors if isinstance(factors, list) else []


def obstacle(program: Program, spec: Spec) -> str | None:
    """Why the trace cannot be followed on the spec's target, if it cannot."""
    for step in trace_of(spec):
        if reason := _misfit(step, targets.named(spec.target), program):
            return reason
    return None


def fitted(program: Program, spec: Spec) -> Spec:
    """The spec less the steps that `obstacle` would name, and those that only their author could vouch for there."""
    target, kept = targets.named(spec.target), []
    for step in trace_of(spec):
        if not _misfit(step, target, program) and (PRIMITIVES[step.name].on_gpu or not target.threads):
            kept.append(step)
    return with_trace(spec, kept)
