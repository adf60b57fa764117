"""Writes the standalone script that shows a failure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from difftest.catalog import paths, pipelines, targets
from difftest.ir import stages
from difftest.ir.case import Case, positional_inputs
from difftest.ir.dtypes import Array
from difftest.ir.spec import Spec
from difftest.ir.stages import Stage
from difftest.languages import settings
from difftest.languages.source import Source, array_literal, quoted
from difftest.ops.values import SURE, Value
from difftest.oracle import precision
from difftest.oracle.verdicts import StandIn, Verdict, differs
from difftest.runner import tools
from difftest.subjects import excerpts
from difftest.worker.stages import POISON

_TITLE = '"""{path}: {status}. Exits non-zero while the bug is there."""'
_HEADER = """import os
os.environ.update(TOPHUB_LOCATION="NONE", TVM_NUM_THREADS="1", OMP_NUM_THREADS="1")"""
_PRINT = 'print("expected:", expected, "actual:", actual, sep="\\n")'


def _all(arrays: Sequence[Array]) -> str:
    return f"[{', '.join(map(array_literal, arrays))}]"


def _value_check(value: Value, actual: Array) -> list[str]:
    """One tolerance for the whole tensor if that is sound and shows the fault; otherwise one element."""
    expected, sure = value.array(), value.doubt == SURE
    wrong = differs(actual, value) & sure
    if not wrong.any():
        return [
            f'expected = "indices below {value.extent}"',
            _PRINT,
            f"assert ((0 <= actual) & (actual < {value.extent})).all()",
        ]
    lines, part = [], value
    with np.errstate(all="ignore"):
        slack = value.error + np.nan_to_num(np.abs(expected.astype(np.float64) - value.data))
        gap = np.abs(actual.astype(np.float64) - value.data)
    if not sure.all() or actual.size > 32 or (value.is_float and (gap[wrong] <= 3 * slack.max()).all()):
        index = tuple(map(int, np.argwhere(wrong)[0]))
        lines, part, slack = [f"actual = actual[{index}]"], value.map(lambda v: v[index]), slack[index]
    lines += [f"expected = {array_literal(part.array())}", _PRINT]
    if not value.is_float or not np.max(slack):
        return [*lines, "assert np.array_equal(actual, expected, equal_nan=True)"]
    return [
        *lines,
        f'assert np.allclose(actual.astype("float64"), expected.astype("float64"), 0, {np.max(slack) * 1.01:.3g}, True)',
    ]


def _check(verdict: Verdict, run: str, expected: Sequence[Value]) -> list[str]:
    """The lines that run the path and test its result."""
    if not verdict.status.startswith("wrong"):
        return ['print("expected: a result")', f'print("actual:", {run})']
    if verdict.place is None:
        return [
            f"expected, actual = {len(expected)}, len({run})  # The number of tensors.",
            _PRINT,
            "assert actual == expected",
        ]
    i, j = verdict.place
    if verdict.status == "wrong-value":
        return [f"actual = {run}[{j}]", *_value_check(expected[j], verdict.results[i][j])]
    if verdict.status == "wrong-shape":
        wanted, field = quoted(expected[j].shape), "shape"
    else:
        wanted, field = quoted(expected[j].dtype), "dtype.name"
    return [f"expected, actual = {wanted}, {run}[{j}].{field}", _PRINT, "assert actual == expected"]


def _running(
    source: Source,
    spec: Spec,
    path: str,
    inputs: Sequence[Sequence[Array]],
    expected: Sequence[Sequence[Value]],
    failure: Verdict,
) -> list[str]:
    """The lines that build `mod` for an executor, run it and test the result."""

    def built(path: str) -> str:
        function = (
            settings.runners(spec, source, failure.path).get(path)
            or paths.named(pipelines.executor_for(path, spec)).function
        )
        return f"{function}(mod, target)"

    convention = settings.convention(spec, source)
    index = failure.place[0] if failure.place else len(inputs) - 1
    lines = [f"run = {built(path)}"]
    if failure.stage == Stage.BUILD and targets.named(spec.target).threads:
        return ['print("expected: a build")', *lines]  # There may be no device to run it on.
    if convention:
        lines.append(f"run = {convention}(run)")
    # What an earlier run leaves in memory may be part of the cause.
    lines += [f"run({_all(earlier)})" for earlier in inputs[:index]]
    lines.append(f"inputs = {source.inputs or _all(inputs[index])}")
    if failure.status != "round-trip" or failure.place is None:
        # An error needs no tensors, unless it is in taking the result apart.
        is_early = not failure.status.startswith("wrong") and failure.stage != Stage.RUN
        return lines + _check(failure, "run(inputs)" if is_early else "flatten(run(inputs))", expected[index])
    original = f"{paths.named(str(paths.named(path).reloads)).function}(mod, target)"
    if convention:
        original = f"{convention}({original})"
    output = failure.place[1]
    return [
        *lines,
        f"expected, actual = flatten({original}(inputs))[{output}], flatten(run(inputs))[{output}]",
        _PRINT,
        "assert actual.tobytes() == expected.tobytes()",
    ]


def script(source: Source, case: Case, failure: Verdict, seconds: float) -> str:
    """`source` defines the case's module. `failure` is as a stock build showed it, and `seconds` the limit for a timeout."""
    spec, record = pipelines.spec_for(failure.path, case.spec), paths.named(failure.path)
    expected: Sequence[Sequence[Value]] = precision.expected(case)
    if record.is_derived:
        # TVM failed on the module that difftest derived, so the script holds that one.
        stand_in = failure.stand_in or StandIn(source.code, str(record.built_on), None, failure.place)
        source, expected = (
            replace(source, code=stand_in.code, prerequisites=()),
            stand_in.expected or expected,
        )
        failure, record = (
            replace(failure, path=stand_in.path, place=stand_in.place),
            paths.named(stand_in.path),
        )
    dialect = source.dialect
    setup = tools.finding_lines(targets.named(spec.target))
    setup.append(f"target = tvm.target.Target({settings.target(spec)})")
    if failure.status == "timeout":
        setup.append(f'__import__("signal").alarm({round(seconds)})  # Ends the process if it hangs.')
    body = [
        f"mod = {dialect}_pass(mod, {step.expression}, target)"
        for step in settings.steps(spec, source, record.name)
    ]
    if stages.is_type_check(failure.stage):
        result = f"{dialect}_result(mod)"
        body = [
            f"expected = {result}",
            *body,
            f"actual = {result}",
            _PRINT,
            "assert_type_kept(expected, actual)",
        ]
        return _assembled(source, spec, failure, setup, body)
    executor = record.name
    if record.kind is paths.Kind.ROUND_TRIP:
        executor = str(record.built_on)
        body += ['print("expected: an equal module")', f"mod = checked_copy(mod, {record.function})"]
    elif record.kind is paths.Kind.SCHEDULE:
        executor = str(record.built_on)
        body += [call.code for call in failure.calls]
    if failure.stage not in (Stage.ROUND_TRIP, Stage.COMPARISON):
        body += _running(source, spec, executor, positional_inputs(case), expected, failure)
    return _assembled(source, spec, failure, setup, body)


def _assembled(source: Source, spec: Spec, verdict: Verdict, setup: list[str], body: list[str]) -> str:
    if context := settings.context(spec, source, verdict.path):
        body = [f"with tvm.transform.PassContext({_keywords(context)}):", *(f"    {line}" for line in body)]
    main = "\n".join(filter(None, [source.additions.code, *setup, *body]))
    imports, definitions = excerpts.needs([source.code, main])
    shims = [text for text in definitions if not text.startswith("def ")]
    functions = [text for text in definitions if text.startswith("def ")]
    if not any(text.partition("(")[0].removeprefix("def ") in source.code for text in functions):
        functions, main = excerpts.inlined(functions, main)
    header = [*imports, *shims]
    # Only a plain Relax build neither downloads tuning logs nor starts threads.
    record = paths.named(verdict.path)
    is_plain = (
        record.dialect == "relax" and not record.in_torch and targets.named(spec.target) is targets.HOST
    )
    if not is_plain:
        header.insert(0, _HEADER)
    code = excerpts.without_stages(source.code).replace("\n\nmod = Module", "\nmod = Module")
    parts = ["\n".join(header), code, "\n".join([*functions, main])]
    title = _TITLE.format(path=verdict.path, status=verdict.status)
    return title + "\n" + excerpts.with_first_import("\n\n".join(filter(None, parts))) + "\n"


def poisoned(script: str) -> str:
    """The script with new memory filled as it is in a worker, for a bug that reads what was never written."""
    line = f'__import__("ctypes").CDLL(None).mallopt{POISON}  # glibc fills new memory with one byte.'
    before, target, after = script.rpartition("\ntarget = ")
    return f"{before}\n{line}{target}{after}"


def _keywords(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in arguments.items())
