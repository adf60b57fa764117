"""Whole models as fixed workloads. `worker/workloads/` defines them, each with its own reference.

Bounds that hold for every order of summation grow too wide over many layers to judge anything. So the
reference runs in float64 and in float32, and the gap between the two measures how much rounding matters to
that output of that model. TVM may be `SLACK` times as far off: it adds long sums term by term where BLAS
adds in blocks, and it folds batch norms into the weights. That comes to under 1e-3 of an output's spread.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import difftest.worker
from difftest.base.errors import HarnessError
from difftest.campaign.checking import PathsByInstall
from difftest.campaign.results import Results
from difftest.ir import archives
from difftest.ir.case import digest
from difftest.ir.dtypes import Array
from difftest.ir.outcome import RELOADS
from difftest.ir.spec import Spec
from difftest.languages.source import Source
from difftest.ops.values import Value, make
from difftest.oracle.verdicts import Verdict, judge_all
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session
from difftest.subjects import excerpts, repro
from difftest.triage import confirmation
from difftest.triage.findings import Finding

SLACK = 32
_PATIENCE = 20  # A model takes as long to build as dozens of programs.
_PATHS = {
    "relay": ("relay.vm", "relay.graph", "relay.reload", "relay.graph-reload"),
    "relax": ("relax.vm", "relax.reload", "relax.json", "relax.text", "relax.oplist"),
}
_FILES = {"relay": "relay_nets.py", "relax": "torch_nets.py"}
MODELS: Mapping[str, str] = {
    "resnet": "relay",
    "mobilenet": "relay",
    "convnet": "relax",
    "transformer": "relax",
}

_COMPARISON = """for expected, actual, tolerance in zip({expected}, flatten(run(model.inputs)), {tolerances}, strict=True):
    print("expected:", expected, "actual:", actual, sep="\\n")
    assert (actual.shape, actual.dtype) == (expected.shape, "float32")
    assert np.abs(actual - expected).max() <= tolerance"""


@dataclass(frozen=True, eq=False)
class Workload:
    name: str
    source: Source
    inputs: Sequence[Array]
    expected: Sequence[Value]


def _bounded(exact: Array, rounded: Array) -> Value:
    """The floor is for a reference that happens to round well."""
    noise = max(np.abs(rounded - exact).max(), np.abs(exact).max() * np.finfo("float32").eps)
    return make("float32", exact, np.full(exact.shape, SLACK * noise))


def workload(session: Session, tvm: ProbedInstall, name: str, small: bool) -> Workload | None:
    """None if the install lacks torch."""
    dialect = MODELS[name]
    text = (Path(difftest.worker.__file__).with_name("workloads") / _FILES[dialect]).read_text(
        encoding="utf-8"
    )
    code = f"{text}\n\nmodel = {name}(small={small})"
    reply = session.worker(tvm).request(_PATIENCE, kind="workload", code=code)
    if reply.ending:
        if "No module named 'torch'" in reply.ending.message:
            return None
        raise HarnessError(f"the reference of {name} fails on {tvm.name}: {reply.ending.message}")
    (answer,) = reply.messages
    expected = [_bounded(*pair) for pair in zip(answer["float64"], answer["float32"])]
    return Workload(name, Source(dialect, f"{code}\nmod = model.module()"), answer["inputs"], expected)


def _script(model: Workload, verdict: Verdict, seconds: float) -> str:
    through = excerpts.entry("ROUND_TRIPS", verdict.path)
    runner = excerpts.entry("RUNNERS", verdict.path) or excerpts.entry(
        "RUNNERS", f"{model.source.dialect}.vm"
    )
    lines = [f'__import__("signal").alarm({round(seconds)})'] * (verdict.status == "timeout")
    lines += [f"mod = checked_copy(mod, {through})"] * bool(through)
    if verdict.stage not in ("round trip", "comparison"):
        lines += ['target = tvm.target.Target("llvm")', f"run = {runner}(mod, target)"]
        expected, tolerances = 'model.reference("float64")', [float(v.error.max()) for v in model.expected]
        if verdict.status == "round-trip":
            expected = (
                f"flatten({excerpts.entry('RUNNERS', RELOADS[verdict.path])}(mod, target)(model.inputs))"
            )
            tolerances = [0.0] * len(tolerances)
        lines.append(_COMPARISON.format(expected=expected, tolerances=tolerances))
    main = "\n".join(lines)
    imports, definitions = excerpts.needs([main])
    header = repro.HEADER.format(title=f"{verdict.path}: {verdict.status} in {model.name}")
    return "\n\n".join([f"{header}\n{model.source.code}", "\n".join([*imports, *definitions]), main]) + "\n"


def _finding(
    session: Session,
    tvm: ProbedInstall,
    model: Workload,
    verdicts: Sequence[Verdict],
    failing: Sequence[Verdict],
) -> Finding | None:
    """None unless the repro script fails in a fresh process."""
    first = failing[0]
    script = _script(model, first, session.limits.seconds * _PATIENCE)
    if not session.ask(tvm, patience=_PATIENCE, kind="script", code=script).ending:
        return None
    inputs = archives.packed({"data" if model.source.dialect == "relay" else "x": model.inputs[0]})
    return Finding(
        id=digest([model.name, first.path, first.signature])[:6],
        tvm=tvm.name,
        paths=[v.path for v in failing],
        symptom=first.status,
        ops=[model.name],
        passes=[],
        message=first.message,
        environment=tvm.describe(),
        stage=first.stage,
        others={v.path: confirmation.state_of(v, first) for v in verdicts if v not in failing},
        blame=[
            "This is the whole model. `difftest reduce model.py --inputs inputs.npz` tries to narrow it down."
        ],
        files={"model.py": model.source.code + "\n", "inputs.npz": inputs, "repro.py": script},
    )


def _check(
    session: Session, results: Results, tvm: ProbedInstall, model: Workload, paths: list[str]
) -> list[Verdict]:
    outcomes = session.run(tvm, model.source, [model.inputs], Spec(), paths, "stock", _PATIENCE)
    verdicts = judge_all(outcomes, [model.expected])
    failures = [v for v in verdicts if v.failed]
    while failures:
        failing = [v for v in failures if confirmation.alike(v, failures[0])]
        failures = [v for v in failures if v not in failing]
        if finding := _finding(session, tvm, model, verdicts, failing):
            results.record(finding)
        else:
            results.keep("unconfirmed", f"{model.name}-{failing[0].path}", None, failing[0].describe())
    return verdicts


def check_models(
    session: Session,
    results: Results,
    where: PathsByInstall,
    names: Sequence[str] = tuple(MODELS),
    small: bool = False,
) -> dict[str, list[tuple[ProbedInstall, Verdict]]]:
    """Run each model on those of its paths that were chosen. Counts and findings go to `results`."""
    checked: dict[str, list[tuple[ProbedInstall, Verdict]]] = {}
    for name in names:
        for tvm, chosen in where.items():
            if not (paths := [path for path in _PATHS[MODELS[name]] if path in chosen]):
                continue
            try:
                model = workload(session, tvm, name, small)
            except HarnessError as error:  # The run that this is part of still gets its summary.
                results.keep("harness_errors", f"{name}-{tvm.name}", None, str(error))
                continue
            lacking = [Verdict(path, "unsupported", message="this install has no torch") for path in paths]
            verdicts = _check(session, results, tvm, model, paths) if model else lacking
            session.worker(tvm).retire()  # A model leaves the process large.
            checked.setdefault(name, []).extend((tvm, verdict) for verdict in verdicts)
        statuses: dict[str, list[str]] = {}
        for _, verdict in checked.get(name, ()):
            statuses.setdefault(verdict.path, []).append(results.tally.count_verdict(verdict))
        results.tally.count_paths(statuses)
    return checked
