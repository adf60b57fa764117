"""Whole models as subjects. `worker/workloads/` defines them, each with its own reference.

Bounds that hold for every order of summation grow too wide over many layers to judge anything. So the
reference runs in float64 and in float32, and the gap between the two measures how much rounding matters to
that output of that model. TVM may be `SLACK` times as far off: it adds long sums term by term where BLAS
adds in blocks, and it folds batch norms into the weights. That comes to under 1e-3 of an output's spread.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

import difftest.worker
from difftest.base.errors import HarnessError
from difftest.catalog.paths import PATHS
from difftest.edit import isolation
from difftest.inputs.wholes import whole_case
from difftest.ir.case import Case
from difftest.ir.dtypes import Array
from difftest.ir.opaque import Evaluation
from difftest.languages.source import Source
from difftest.ops.values import Value, make
from difftest.runner import readings
from difftest.runner.measuring import Measurer
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session
from difftest.subjects.modules import ModuleSubject
from difftest.worker.messages import ModelResults, RunModel

SLACK = 32
_PATIENCE = 20  # A model takes as long to build as dozens of programs.


@dataclass(frozen=True)
class Model:
    """`file` is the workload that has a function of the model's name. `input` names its one parameter."""

    dialect: str
    file: str
    input: str

    @property
    def paths(self) -> list[str]:
        return [path.name for path in PATHS.values() if path.whole_models and path.dialect == self.dialect]


_FROM_RELAY, _FROM_TORCH = Model("relay", "relay_nets.py", "data"), Model("relax", "torch_nets.py", "x")
MODELS = {"resnet": _FROM_RELAY, "mobilenet": _FROM_RELAY, "convnet": _FROM_TORCH, "transformer": _FROM_TORCH}


def _bounded(exact: Array, rounded: Array) -> Value:
    """The floor is for a reference that happens to round well."""
    noise = max(np.abs(rounded - exact).max(), np.abs(exact).max() * np.finfo("float32").eps)
    return make("float32", exact, np.full(exact.shape, SLACK * noise))


def subject(session: Session, tvm: ProbedInstall, name: str, small: bool) -> ModuleSubject | None:
    """None if the install lacks torch."""
    model = MODELS[name]
    text = (Path(difftest.worker.__file__).with_name("workloads") / model.file).read_text(encoding="utf-8")
    code = f"{text}\n\nmodel = {name}(small={small})"
    reply = session.ask(tvm, RunModel(code), _PATIENCE)
    if (
        reply.ending
        and reply.ending.message.startswith("ModuleNotFoundError")
        and "torch" in reply.ending.message
    ):
        return None
    if reply.ending:
        raise HarnessError(f"the reference of {name} fails on {tvm.name}: {reply.ending.message}")
    results = reply.the(ModelResults)
    expected = tuple(map(_bounded, results.in_float64, results.in_float32))
    source = Source(model.dialect, f"{code}\nmod = model.module()", foreign=True, inputs="model.inputs")

    @cache
    def lifted() -> Case:
        """Only a model that fails is lifted, since our reference takes long over one."""
        reading = readings.read(session, tvm, "script", source.code, describe=True, patience=_PATIENCE)
        return reading.lifted([results.inputs], Measurer(session, tvm))

    return ModuleSubject(
        whole_case(model.dialect, [name], results.inputs, Evaluation(expected), independent=True),
        tvm,
        source,
        [model.input],
        forms=[lambda: isolation.side_by_side(lifted()), lambda: isolation.with_weights_as_inputs(lifted())],
        why_whole="a model's own framework is its reference",
        only=model.paths,
        patience=_PATIENCE,
    )
