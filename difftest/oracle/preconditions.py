"""What TVM and its passes require of a program and of the passes before them. A failure without it is no bug of TVM's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from difftest.ir.dtypes import INTS
from difftest.ir.program import Program
from difftest.ir.spec import Pass, Spec
from difftest.ir.types import tensors_in
from difftest.ops.bounds import cast
from difftest.ops.facts import captures
from difftest.ops.registry import ELEMENTWISE
from difftest.ops.values import exact

# These only move or pick elements, so quantized ones come through them unchanged.
MOVES = (
    "reshape",
    "permute_dims",
    "expand_dims",
    "squeeze",
    "strided_slice",
    "max",
    "min",
    "nn.relu",
    "split",
)

_SHAPE_ARITHMETIC = ("add", "subtract", "multiply", "concat")

# The passes below write impure calls, which neither a dataflow block nor a pure function may hold.
_IMPURE = ("ToNonDataflow", "RemovePurityChecking")
_COMES_AFTER = {
    "CallTIRRewrite": _IMPURE,
    "StaticPlanBlockMemory": _IMPURE,
    "LowerAllocTensor": _IMPURE,
    "KillAfterLastUse": _IMPURE,
    "LazySetOutput": ("ToNonDataflow",),
    "LowerRuntimeBuiltin": (*_IMPURE, "CallTIRRewrite", "LowerAllocTensor"),
}


def misfit(dialect: str, name: str, program: Program) -> str | None:
    """Why the pass changes this program's results by design, or leaves what cannot be built, if it does."""
    calls = program.tensor_ops()
    match dialect, name:
        case "relax", "DecomposeOpsForInference" | "DecomposeOpsForTraining":
            if any(
                b.attrs["training"] != name.endswith("Training") for b in calls if b.op == "nn.batch_norm"
            ):
                return f"{name} imposes its own mode on every batch norm"
        case "relax", "ConvertLayout" if any(b.op.endswith("_transpose") for b in calls):
            return "ConvertLayout can give a transposed convolution a layout that Relax does not legalize"
        case "relay", "FakeQuantizationToInteger" if any(b.op == "quantize" for b in calls):
            rest = [b for b in calls if b.op not in MOVES]
            if [b.op for b in rest] != ["dequantize", "quantize"] or rest[0].args[1:] != rest[1].args[1:]:
                return f"{name} rounds arithmetic, and a change of scale, in its own way"
        case "relay", "LambdaLift" if any(captures(b) for b in program.walk() if b.op == "lambda"):
            return "Relay's build lifts closures late, and its earlier passes break one that is lifted"
    return None


def _shapeless(program: Program, passes: Sequence[Pass]) -> str | None:
    """Relax legalizes no op on a tensor of unknown shape. So folding must be able to tell every such shape."""
    uncast = {b.name for b in program.walk() if b.op == "tensor_to_shape" and b.attrs["uncast"]}
    if not uncast:
        return None
    names, folded, unknown = [p.name for p in passes], set[str](), set[str]()
    fits = program.main.dataflow and names[-3:] == ["FoldConstant", "FuseOps", "FuseTIR"]
    for b in program.main.bindings:
        if b.op in ("const", *_SHAPE_ARITHMETIC) and folded.issuperset(b.args):
            folded.add(b.name)
        elif b.name in uncast:
            fits &= b.args[1] in folded and b.args[0] not in unknown
            unknown.add(b.name)
        elif not unknown.isdisjoint(b.uses()):
            fits &= (
                b.name == program.main.result
                if b.op == "tuple"
                else b.op in ELEMENTWISE and unknown.issuperset(b.args)
            )
            unknown.add(b.name)
    return (
        None
        if fits and uncast <= unknown
        else "an op reads a tensor whose shape no constant folding will tell"
    )


def _unfit_groups(program: Program, passes: Sequence[Pass]) -> str | None:
    """FuseTIR takes every group for kernels on variables. FuseOpsByPattern also makes them for external back ends."""
    names = [p.name for p in passes]
    for index, p in enumerate(passes):
        if p.name == "FuseOpsByPattern" and "FuseTIR" in (later := names[index:]):
            if "LegalizeOps" not in later[: later.index("FuseTIR")]:
                return "FuseTIR needs the groups of FuseOpsByPattern legalized"
            if p.args.get("bind_constants", True) and any(b.op == "const" for b in program.walk()):
                return "FuseTIR takes no group with a constant bound in it"
    return None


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
    passes = spec.steps(dialect)
    if reason := _unfit_fill(program):
        return reason
    if dialect == "relax" and (reason := _shapeless(program, passes) or _unfit_groups(program, passes)):
        return reason
    done = set() if any(block.dataflow for block in program.blocks()) else {"ToNonDataflow"}
    for p in passes:
        if missing := [name for name in _COMES_AFTER.get(p.name, ()) if name not in done]:
            return f"{p.name} must come after {missing[0]}"
        if reason := misfit(p.dialect, p.name, program):
            return reason
        done.add(p.name)
    return None
