"""Legal sequences of passes.

A report that rests on an unmet precondition gets closed, so a pass is drawn only where TVM's own
pipelines could run it. Those on high-level ops come first, in any order. Those that lower Relax follow,
in the order of `relax.build`, which takes a module that is lowered in part and does the rest.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from difftest.generate.choices import Choices
from difftest.generate.patterns import PATTERNS, Pattern
from difftest.ir.program import Binding, Program
from difftest.ir.spec import PIPELINES, Pass
from difftest.ops.registry import COMMON
from difftest.oracle.preconditions import misfit

# These change many a program that has no pattern.
_GENERAL = {
    "relax": """CanonicalizeBindings EliminateCommonSubexpr DeadCodeElimination FoldConstant ConvertToDataflow
        TopologicalSort DataflowUseInplaceCalls Normalize NormalizeGlobalVar AttachGlobalSymbol""",
    "relay": """SimplifyExpr FoldConstant EliminateCommonSubexpr DeadCodeElimination ToANormalForm ToGraphNormalForm
        ToBasicBlockNormalForm PartialEvaluate DynamicToStatic RemoveUnusedFunctions FuseOps Legalize
        CanonicalizeOps""",
}
# After LegalizeOps: passes that may come in any order, fusion, and steps that each need all before them.
_ON_KERNELS = ("AttachAttrLayoutFreeBuffers", "SpecializePrimFuncBasedOnCallSite")
_CLEANUPS = ("DeadCodeElimination", "CanonicalizeBindings", "EliminateCommonSubexpr", "TopologicalSort")
_FUSION = PIPELINES["fused"][1:]
_TO_THE_VM = (
    "RewriteDataflowReshape", "ToNonDataflow", "RemovePurityChecking", "CallTIRRewrite",
    "StaticPlanBlockMemory", "LowerAllocTensor", "KillAfterLastUse", "LowerRuntimeBuiltin",
)  # fmt: skip
_LOWERING = (
    "LegalizeOps",
    *_ON_KERNELS,
    "FuseTIR",
    *(name for name in _TO_THE_VM if name != "ToNonDataflow"),
)

_NOT_DRAWN = {
    "relax": {
        "it is no pass": "DataflowBlockPass FunctionPass FusionPattern PatternCheckContext",
        "it changes the signature or the precision of main": """BindParams BindSymbolicVars BundleModelParams
            FastMathTransform Gradient LazyGetInput LazySetOutput LazyTransformParams LiftTransformParams
            ToMixedPrecision UpdateParamStructInfo UpdateParamType""",
        "it needs an external back end, or kernels or patterns from its caller": """AllocateWorkspace AlterOpImpl
            AttachExternModules MergeCompositeFunctions RunCodegen SplitCallTIRByPattern""",
        "it needs a GPU or several devices": """IPCAllReduceRewrite LowerGPUIPCAllocStorage RealizeVDevice
            RewriteCUDAGraph UpdateVDevice""",
        "it needs tuning": """FewShotTuning MetaScheduleApplyDatabase MetaScheduleTuneIRMod MetaScheduleTuneTIR
            SplitLayoutRewritePreproc""",
        "it ends every build, and can run only once": "ComputePrimValue VMShapeLower",
        "it is the old name of LowerRuntimeBuiltin": "VMBuiltinLower",
        "it runs first on every program with a local function": "LambdaLift",
    },
    "relay": {
        "it is no pass on a module": """Defunctionalization FoldConstantExpr FunctionPass InferTypeLocal
            LayoutConfig ToANormalFormExpr ToCPS""",
        "it changes the signature or the precision of main": """ChangeBatch Conv2dToSparse DenseToSparse FastMath
            FirstOrderGradient FlexibleShapeDispatch LazyGradientInit SimplifyFCTranspose ToMixedPrecision""",
        "it needs an external back end, or patterns from its caller": """AnnotateTarget CollagePartition
            InlineCompilerFunctionsBoundTo MarkCompilerFunctionsAsExtern MergeCompilerRegions MergeComposite
            OutlineCompilerFunctionsWithExistingGlobalSymbols PartitionGraph""",
        "it needs the device and memory plans of a build": "ManifestLifetimes PlanDevices",
        "it changes source positions only": "AnnotateSpans CapturePostDfsIndexInSpans",
        "it does nothing below opt level 4, and its three parts are drawn": "BatchingOps",
        "it looks for space_to_batch_nd, or for sparse weights, which no program has": """FlattenAtrousConv
            Conv2dToSparse2""",
        "it runs after every pass": "InferType",
    },
}


def drawn(dialect: str) -> set[str]:
    """The passes that `draw_passes` can give."""
    aimed = " ".join(getattr(pattern, dialect) for pattern in PATTERNS).replace("|", " ")
    implied = (*_LOWERING, *_FUSION, *_TO_THE_VM) if dialect == "relax" else ("DefuseOps",)
    return {*aimed.split(), *_GENERAL[dialect].split(), *implied}


def why_not_drawn(dialect: str, name: str) -> str | None:
    return next((reason for reason, names in _NOT_DRAWN[dialect].items() if name in names.split()), None)


def _other_layouts(g: Choices, dialect: str, program: Program) -> dict[str, list[str]]:
    """For each kind of convolution, mostly the layout that its first call does not have."""
    layouts: dict[str, list[str]] = {}
    for rank, letters in ((2, "HW"), (3, "DHW"), (1, "W"))[: 3 if dialect == "relax" else 2]:
        op = f"nn.conv{rank}d"
        present = [b.attrs["data_layout"] for b in program.walk() if b.op == op]
        if not present and rank != 2:
            continue
        last = (not present or present[0][1] == "C") != g.flag(5)
        data = f"N{letters}C" if last else f"NC{letters}"
        if dialect == "relay":
            layouts[op] = [data, "default"]
            followers = ("nn.max_pool2d", "nn.avg_pool2d", "image.resize2d") if rank == 2 else ()
            layouts |= {name: [data] for name in followers if g.flag(15)}
        else:
            layouts[f"relax.{op}"] = [
                data,
                g.pick([f"O{letters}I", f"{letters}IO"]) if last else f"OI{letters}",
            ]
    return layouts


def _call_patterns(g: Choices, program: Program) -> list[Any]:
    """Patterns that fit the program's last calls, and now and then those that feed them."""
    made = {b.name: b for b in program.walk()}

    def pattern(call: Binding, depth: int) -> list[Any]:
        deeper = depth < 2 and g.flag(85 if call.op == "concat" else 50)
        operands = [operand(made.get(name), deeper, depth) for name in call.args]
        return [call.op, *([["tuple", *operands]] if call.op == "concat" else operands)]

    def operand(producer: Binding | None, deeper: bool, depth: int) -> Any:
        if producer and producer.op == "const" and g.flag(70):
            return "const"
        return pattern(producer, depth + 1) if deeper and producer and producer.op in COMMON else "*"

    calls = [b for b in made.values() if b.op in COMMON][::-1]
    roots = [*calls[:1], *g.shuffled(calls[1:])[: g.flag(40)]]
    return [pattern(call, 0) for call in roots] or [["add", "*", "*"]]


def _args(g: Choices, dialect: str, name: str, program: Program) -> dict[str, Any]:
    def sometimes(**args: Any) -> dict[str, Any]:
        return args if g.flag(30) else {}

    match dialect, name:
        case _, "ConvertLayout":
            return {"desired_layouts": _other_layouts(g, dialect, program)}
        case "relax", "FuseOpsByPattern":
            return {"patterns": _call_patterns(g, program), **sometimes(bind_constants=False)}
        case "relax", "TopologicalSort":
            order, start = g.pick(["depth-first", "breadth-first"]), g.pick(["inputs", "outputs"])
            return {"order": order, "direction": f"from-{start}"}
        case "relax", "EliminateCommonSubexpr":
            return sometimes(call_only=True)
        case "relax", "ConvertToDataflow":
            return sometimes(min_size=g.pick([1, 3]))
        case "relax", "DecomposeOpsForInference" | "DecomposeOpsForTraining" if not program.functions:
            return sometimes(func_name="main")
        case "relay", "DeadCodeElimination":
            return sometimes(inline_once=True)
        case "relay", "FoldConstant":
            return sometimes(fold_qnn=True)
        case "relay", "EtaExpand":
            return {"expand_global_var": True, **sometimes(expand_constructor=True)}
        case "relay", "SplitArgs":
            return {"max_function_args": g.integer(3, 5)}
        case "relay", "CombineParallelDense":
            return {"min_num_branches": 2, "to_batch": not g.flag()}
        case "relay", "CombineParallelConv2D" | "CombineParallelBatchMatmul":
            return {"min_num_branches": 2}
    return {}


def _lowering(g: Choices, goals: Sequence[str]) -> list[str]:
    """A start of Relax's build that includes all of the goals."""
    names = ["LegalizeOps", *(name for name in _ON_KERNELS if name in goals)]
    names += [g.pick(_CLEANUPS)] if g.flag(15) else []
    if "FuseTIR" in goals or g.flag(15):
        names += [name for name in _FUSION if name != "FoldConstant" or not g.flag(10)]
    reached = [i + 1 for i, name in enumerate(_TO_THE_VM) if name in goals]
    return names + list(_TO_THE_VM[: max(reached, default=0)])


def _in_dialect(g: Choices, dialect: str, names: Iterable[str], program: Program, fused: bool) -> list[Pass]:
    names = [name for name in dict.fromkeys(names) if not misfit(dialect, name, program)]
    goals = [name for name in names if dialect == "relax" and name in _LOWERING]
    names = [
        name for name in names if name not in goals and not (name == "FoldConstant" and "FuseTIR" in goals)
    ]
    if dialect == "relay" and "FuseOps" in names:
        names.insert(names.index("FuseOps") + 1, "DefuseOps")
    if goals and not fused:
        names += _lowering(g, goals)
    # FuseTIR takes no group with a constant bound in it.
    fixed = {"FuseOpsByPattern": {"bind_constants": False}} if fused or "FuseTIR" in names else {}
    return [Pass(dialect, name, _args(g, dialect, name, program) | fixed.get(name, {})) for name in names]


def _aimed(g: Choices, pattern: Pattern, dialect: str) -> list[str]:
    return [g.pick(choices.split("|")) for choices in getattr(pattern, dialect).split()]


def passes_for(g: Choices, program: Program, pattern: Pattern, fused: bool = False) -> tuple[Pass, ...]:
    """The pattern's own passes, and now and then one more after them."""
    passes = []
    for dialect, general in _GENERAL.items():
        names = _aimed(g, pattern, dialect) + [g.pick(general.split())] * g.flag(15)
        passes += _in_dialect(g, dialect, names, program, fused)
    return tuple(passes)


def draw_passes(g: Choices, program: Program, planted: Sequence[Pattern], fused: bool) -> tuple[Pass, ...]:
    """`fused` says that the fusing pipeline follows, which needs a module that is not yet lowered."""
    passes = []
    for dialect, general in _GENERAL.items():
        names = [name for pattern in planted for name in _aimed(g, pattern, dialect) if not g.flag(15)]
        names += [g.pick(general.split()) for _ in range(g.pick([0, 0, 0, 1, 2]))]
        names += [g.pick(_LOWERING)] if dialect == "relax" and g.flag(15) else []
        passes += _in_dialect(g, dialect, g.shuffled(names), program, fused)
    return tuple(passes)
