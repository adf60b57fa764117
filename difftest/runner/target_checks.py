"""Tries each target on one small program, for `difftest tvm check`."""

from __future__ import annotations

import numpy as np

from difftest.catalog import paths
from difftest.catalog.targets import Target
from difftest.ir.case import Case
from difftest.ir.program import Binding, Block, Param, Program
from difftest.ir.spec import Spec
from difftest.ir.types import TensorType
from difftest.oracle import reference
from difftest.runner.probing import ProbedInstall
from difftest.runner.session import Session


def _small_case(target: Target) -> Case:
    main = Block((Param("x", TensorType((5,), "float32")),), (Binding("y", "add", ("x", "x")),), "y")
    inputs = {"x": np.arange(5, dtype="float32")}
    return reference.retyped(Case(Program(main), (inputs,), Spec(target=target.name)))


def state_of(session: Session, tvm: ProbedInstall, target: Target) -> str:
    """Whether the target works with this install, in a few words."""
    (verdict,) = session.check(tvm, _small_case(target), [paths.vm_of("relax")])
    if verdict.status == "unsupported":
        return f"not here: {verdict.message}"
    if verdict.failed:
        return f"broken: {verdict.describe()}"
    return "ok: it compiles, and there is no device to run it" if verdict.status == "built" else "ok"
