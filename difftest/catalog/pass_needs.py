"""What some passes need of a program or of the passes around them. A failure without it is no bug of TVM's.

Each function says what is lacking, or gives None. A pass's record in `catalog.passes` names its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from difftest.ir.program import Program
from difftest.ir.spec import Pass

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


def batch_norms_that(train: bool) -> Callable[[Program], str | None]:
    def misfit(program: Program) -> str | None:
        for binding in program.tensor_ops():
            # The mode of an opaque one is not known, so it fits neither pass.
            if "nn.batch_norm" in binding.op_names and binding.attrs.get("training") != train:
                return "imposes its own mode on every batch norm"
        return None

    return misfit


def no_transposed_convolution(program: Program) -> str | None:
    if any(op.endswith("_transpose") for binding in program.tensor_ops() for op in binding.op_names):
        return "can give a transposed convolution a layout that Relax does not legalize"
    return None


def only_moves_between_quantizations(program: Program) -> str | None:
    calls = program.tensor_ops()
    if not any(op in ("quantize", "qnn.quantize") for binding in calls for op in binding.op_names):
        return None
    rest = [binding for binding in calls if binding.op not in MOVES]
    if [binding.op for binding in rest] == ["dequantize", "quantize"] and rest[0].args[1:] == rest[1].args[
        1:
    ]:
        return None
    return "rounds arithmetic, and a change of scale, in its own way"


def no_closure(program: Program) -> str | None:
    if any(binding.op == "lambda" and binding.captures() for binding in program.walk()):
        return "comes late in Relay's build, whose earlier passes break a closure that is lifted"
    return None


def float16_inside_main(program: Program, own: Pass, later: Sequence[str]) -> str | None:
    if own.args.get("fp16_input_names") or "bfloat16" in own.args.values():
        return "the precision policy covers conversion to float16 inside main only"
    return None


def groups_fit_for_kernels(program: Program, own: Pass, later: Sequence[str]) -> str | None:
    """FuseTIR takes every group for kernels on variables. FuseOpsByPattern also makes them for external back ends."""
    if "FuseTIR" not in later:
        return None
    if "LegalizeOps" not in later[: later.index("FuseTIR")]:
        return "FuseTIR needs the groups of FuseOpsByPattern legalized"
    if own.args.get("bind_constants", True) and any(binding.op == "const" for binding in program.walk()):
        return "FuseTIR takes no group with a constant bound in it"
    return None
