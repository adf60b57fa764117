"""Legal sequences of passes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from difftest.ir.program import Program
from difftest.ir.spec import Pass
from difftest.strategies.choices import Choices
from difftest.strategies.patterns import Pattern

# These have no precondition and keep main's signature, so any of them may follow any other.
_ANY_PROGRAM = {
    "relax": """CanonicalizeBindings EliminateCommonSubexpr DeadCodeElimination FoldConstant ConvertToDataflow
        TopologicalSort DataflowUseInplaceCalls Normalize NormalizeGlobalVar AttachGlobalSymbol""",
    "relay": """SimplifyExpr FoldConstant EliminateCommonSubexpr DeadCodeElimination ToANormalForm ToGraphNormalForm
        ToBasicBlockNormalForm PartialEvaluate DynamicToStatic RemoveUnusedFunctions FuseOps""",
}
# These come last, since the passes above are written for high-level ops.
_LOWERINGS = (
    ("LegalizeOps",),
    ("LegalizeOps", "RewriteDataflowReshape"),
    ("ToNonDataflow",),
    ("LegalizeOps", "DeadCodeElimination"),
)


def _args(g: Choices, dialect: str, name: str) -> dict[str, Any]:
    match name:
        case "ConvertLayout" if dialect == "relax":
            return {"desired_layouts": {"relax.nn.conv2d": g.pick([["NHWC", "OHWI"], ["NCHW", "OIHW"]])}}
        case "ConvertLayout":
            return {"desired_layouts": {"nn.conv2d": [g.pick(["NHWC", "NCHW"]), "default"]}}
        case "TopologicalSort":
            return {
                "order": g.pick(["depth-first", "breadth-first"]),
                "direction": g.pick(["from-inputs", "from-outputs"]),
            }
        case "SplitArgs":
            return {"max_function_args": 3}
    return {"min_num_branches": 2} if dialect == "relay" and name.startswith("CombineParallel") else {}


def _keeps_meaning(name: str, program: Program) -> bool:
    """Two passes impose one mode on every batch norm, by design."""
    modes = {b.attrs["training"] for b in program.walk() if b.op == "nn.batch_norm"}
    return {"DecomposeOpsForInference": True, "DecomposeOpsForTraining": False}.get(name) not in modes


def draw_passes(g: Choices, program: Program, planted: Sequence[Pattern], fused: bool) -> tuple[Pass, ...]:
    """`fused` says that the fusing pipeline follows, which needs a module that is not yet lowered."""
    passes = []
    for dialect, general in _ANY_PROGRAM.items():
        aimed = [name for pattern in planted for name in getattr(pattern, dialect).split()]
        names = [name for name in dict.fromkeys(aimed) if not g.flag(25)]
        names += [g.pick(general.split()) for _ in range(g.pick([0, 0, 0, 1, 2]))]
        names = [name for name in g.shuffled(list(dict.fromkeys(names))) if _keeps_meaning(name, program)]
        if dialect == "relay" and "FuseOps" in names:
            names.insert(names.index("FuseOps") + 1, "DefuseOps")
        passes += [Pass(dialect, name, _args(g, dialect, name)) for name in names]
    if not fused and g.flag(10):
        passes += [Pass("relax", name) for name in g.pick(_LOWERINGS)]
    return tuple(passes)
