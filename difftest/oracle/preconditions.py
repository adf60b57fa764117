"""What TVM and its passes require of a program and of the passes before them. A failure without it is no bug of TVM's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from difftest.catalog import passes, pipelines
from difftest.ir.dtypes import INTS
from difftest.ir.program import Program
from difftest.ir.spec import Spec
from difftest.ir.types import tensors_in
from difftest.ops.bounds import cast
from difftest.ops.registry import ELEMENTWISE
from difftest.ops.values import exact

_SHAPE_ARITHMETIC = ("add", "subtract", "multiply", "concat")


def _folding_tells_every_shape(program: Program, uncast: set[str]) -> bool:
    """Whether each such shape is made from constants, and its tensor meets only elementwise ops on its way out."""
    folded, unknown = set[str](), set[str]()
    for b in program.main.bindings:
        if b.op in ("const", *_SHAPE_ARITHMETIC) and folded.issuperset(b.args):
            folded.add(b.name)
            continue
        if b.name in uncast:
            data, shape = b.args
            fits = shape in folded and data not in unknown
        elif unknown.isdisjoint(b.uses()):
            continue
        elif b.op == "tuple":
            fits = b.name == program.main.result
        else:
            fits = b.op in ELEMENTWISE and unknown.issuperset(b.args)
        if not fits:
            return False
        unknown.add(b.name)
    return uncast <= unknown


def _shapeless(program: Program, names: Sequence[str]) -> str | None:
    """Relax legalizes no op on a tensor of unknown shape. So folding must be able to tell every such shape."""
    uncast = {b.name for b in program.walk() if b.op == "tensor_to_shape" and b.attrs["uncast"]}
    if not uncast:
        return None
    folds = program.main.dataflow and tuple(names[-3:]) == pipelines.FUSING[-3:]
    if folds and _folding_tells_every_shape(program, uncast):
        return None
    return "an op reads a tensor whose shape no constant folding will tell"


def _unfit_fill(program: Program) -> str | None:
    """TVM converts a constant fill value as it compiles, and refuses one whose conversion is undefined."""
    constants = {b.name: b.attrs["value"] for b in program.walk() if b.op == "const"}
    for b in program.walk():
        if b.op in ("full", "full_like") and b.args[-1] in constants:
            (result,) = tensors_in(b.type)
            with np.errstate(all="ignore"):
                if result.dtype in INTS and cast(exact(constants[b.args[-1]]), result.dtype).doubt:
                    return "a constant fill value does not fit the dtype"
    return None


def obstacle(program: Program, spec: Spec, dialect: str) -> str | None:
    """The first precondition that is not met, if there is one."""
    steps = pipelines.steps(spec, dialect)
    names = [step.name for step in steps]
    if reason := _unfit_fill(program):
        return reason
    if dialect == "relax" and (reason := _shapeless(program, names)):
        return reason
    done = set[str]()
    if not any(block.dataflow for block in program.blocks()):
        done.add("ToNonDataflow")  # It would have nothing to do.
    for place, step in enumerate(steps):
        record = passes.record_of(step)
        for name in record.after:
            if name not in done:
                return f"{step.name} must come after {name}"
        if reason := passes.misfit(dialect, step.name, program):
            return reason
        if record.misuse and (reason := record.misuse(program, step, names[place + 1 :])):
            return reason
        done.add(step.name)
    return None
