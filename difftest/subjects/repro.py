"""Writes the standalone script that shows a failure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from difftest.ir.dtypes import Array
from difftest.ir.outcome import RELOADS
from difftest.ir.spec import Spec
from difftest.languages import source as sources
from difftest.languages.source import Source, array_literal
from difftest.ops.values import SURE, Value
from difftest.oracle.verdicts import Verdict, differs
from difftest.runner import derived
from difftest.runner.session import runner_for, spec_for
from difftest.subjects import excerpts
from difftest.worker.stages import POISON

HEADER = '''"""{title}. Exits non-zero while the bug is there."""
import os
os.environ.update(TOPHUB_LOCATION="NONE", TVM_NUM_THREADS="1", OMP_NUM_THREADS="1")'''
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


def _check(verdict: Verdict, run: str, expected: Sequence[Value] | None) -> list[str]:
    """The lines that run the path and test its result."""
    if not verdict.status.startswith("wrong") or expected is None:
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
    wanted, field = (
        (expected[j].shape, "shape") if verdict.status == "wrong-shape" else (expected[j].dtype, "dtype.name")
    )
    return [
        f"expected, actual = {sources.quoted(wanted)}, {run}[{j}].{field}",
        _PRINT,
        "assert actual == expected",
    ]


def script(
    source: Source,
    spec: Spec,
    inputs: Sequence[Sequence[Array]],
    expected: Sequence[Sequence[Value]] | None,
    verdict: Verdict,
    seconds: float,
) -> str:
    """`verdict` is the failure as a stock build showed it, and `seconds` the limit for a timeout."""
    source, spec, expected, verdict = derived.as_run(source, spec, expected, verdict)
    path, dialect = verdict.path, source.dialect
    spec = spec_for(path, spec)
    setup = [f"target = tvm.target.Target({sources.target(spec)})"]
    if verdict.status == "timeout":
        setup.append(f'__import__("signal").alarm({round(seconds)})  # Ends the process if it hangs.')
    steps = sources.transforms(spec, source, path)
    body = [f"mod = {dialect}_pass(mod, {made}, target)" for _, made in steps]
    if verdict.stage.startswith("type after "):
        result = f"{dialect}_result(mod)"
        body = [
            f"expected = {result}",
            *body,
            f"actual = {result}",
            _PRINT,
            "assert_type_kept(expected, actual)",
        ]
        return _assembled(source, spec, verdict, setup, body)
    if through := excerpts.entry("ROUND_TRIPS", path):
        body += ['print("expected: an equal module")', f"mod = checked_copy(mod, {through})"]
    if verdict.stage not in ("round trip", "comparison"):
        runner = source.additions.runners.get(path)
        runner = runner or excerpts.entry("RUNNERS", runner_for(f"{dialect}.vm" if through else path, spec))
        index = verdict.place[0] if verdict.place else len(inputs) - 1
        body.append(f"run = {runner}(mod, target)")
        if convention := spec.convention():
            body.append(f"run = {convention}(run)")
        body += [f"run({_all(earlier)})" for earlier in inputs[:index]]
        body.append(f"inputs = {_all(inputs[index])}")
        if verdict.status == "round-trip" and verdict.place:
            original = f"{excerpts.entry('RUNNERS', RELOADS[path])}(mod, target)"
            original = f"flatten({f'{convention}({original})' if convention else original}(inputs))"
            body += [
                f"expected, actual = {original}[{verdict.place[1]}], flatten(run(inputs))[{verdict.place[1]}]",
                _PRINT,
            ]
            body.append("assert actual.tobytes() == expected.tobytes()")
        else:
            body += _check(verdict, "flatten(run(inputs))", expected[index] if expected else None)
    return _assembled(source, spec, verdict, setup, body)


def _assembled(source: Source, spec: Spec, verdict: Verdict, setup: list[str], body: list[str]) -> str:
    if context := sources.context(spec, source.dialect):
        body = [f"with tvm.transform.PassContext({_keywords(context)}):", *(f"    {line}" for line in body)]
    main = "\n".join(filter(None, [source.additions.code, *setup, *body]))
    imports, definitions = excerpts.needs([source.code, main])
    shims = [text for text in definitions if not text.startswith("def ")]
    functions = [text for text in definitions if text.startswith("def ")]
    header = HEADER.format(title=f"{verdict.path}: {verdict.status}")
    return (
        "\n\n".join(["\n".join([header, *imports, *shims]), source.code, "\n".join(functions), main]) + "\n"
    )


def poisoned(script: str) -> str:
    """The script with new memory filled as it is in a worker, for a bug that reads what was never written."""
    line = f'__import__("ctypes").CDLL(None).mallopt{POISON}  # glibc fills new memory with one byte.'
    before, target, after = script.rpartition("\ntarget = ")
    return f"{before}\n{line}{target}{after}"


def _keywords(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in arguments.items())
