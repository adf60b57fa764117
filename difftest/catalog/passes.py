"""What difftest knows of each of TVM's passes. One that has no record needs nothing and changes no result.

The shape of program that a pass rewrites is a pattern in `generate.patterns`, and the sequences in which TVM
runs passes are in `catalog.pipelines`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from difftest.catalog import pass_arguments as draw
from difftest.catalog import pass_needs as needs
from difftest.ir.program import Program
from difftest.ir.spec import Pass


@dataclass(frozen=True)
class TvmPass:
    """How it is drawn:

    general: it changes many a program that has no pattern, so any program may get it.
    arguments: draws its keyword arguments. before_fusion: those that it must have if FuseTIR follows.
    followed_by: the pass that must undo it before a build.
    least_opt_level: below this it is skipped, in part.
    not_drawn: why it is never drawn at random.
    idle: it finds nothing to rewrite here, but takes any module. A sweep checks that it does no harm.

    What it needs:

    misfit: why it would change this program's results by design, or leave what cannot be built.
    misuse: likewise, from the program, its own arguments and the names of the passes after it.
    after: the passes that must come before it.
    refusal: words of its own by which it declines what its caller asked for.

    What it is in a build:

    in_every_build: it is never drawn, since no build goes without it.
    optional: the build runs it, and can do without it. at_level_3: only from opt level 3.

    What it does to results:

    convention: it changes how main is called, and this function of `worker.conventions` makes the call.
    drops_result: main returns nothing after it.
    halves, approximates: it computes in float16; it uses fast approximations.
    regroups: it may take a chain of products in another order. moves_scales: it may scale a product's weights.
    """

    dialect: str
    name: str
    general: bool = False
    arguments: draw.DrawArgs | None = None
    before_fusion: draw.Args = field(default_factory=dict)
    followed_by: str = ""
    least_opt_level: int | None = None
    not_drawn: str = ""
    idle: bool = False
    misfit: Callable[[Program], str | None] | None = None
    misuse: Callable[[Program, Pass, Sequence[str]], str | None] | None = None
    after: tuple[str, ...] = ()
    refusal: str = ""
    in_every_build: bool = False
    optional: bool = False
    at_level_3: bool = False
    convention: str = ""
    drops_result: bool = False
    halves: bool = False
    approximates: bool = False
    regroups: bool = False
    moves_scales: bool = False


def _not_drawn(dialect: str, reason: str, names: str, idle: str = "") -> list[TvmPass]:
    records = [TvmPass(dialect, name, not_drawn=reason) for name in names.split()]
    return records + [TvmPass(dialect, name, not_drawn=reason, idle=True) for name in idle.split()]


_relax, _relay = partial(TvmPass, "relax"), partial(TvmPass, "relay")
# Some passes write impure calls, which neither a dataflow block nor a pure function may hold.
_IMPURE = ("ToNonDataflow", "RemovePurityChecking")
_CHANGES_MAIN = "it changes the signature or the precision of main"
_ENDS_THE_BUILD = "it ends every build, and can run only once"

# Generation picks by position among the general, the optional and those with a convention. So a new one goes last.
_RECORDS = (
    _relax("CanonicalizeBindings", general=True),
    _relax("EliminateCommonSubexpr", general=True, arguments=draw.sometimes(call_only=True)),
    _relax("DeadCodeElimination", general=True),
    _relax("FoldConstant", general=True),
    _relax("ConvertToDataflow", general=True, arguments=draw.least_block_size),
    _relax("TopologicalSort", general=True, arguments=draw.sort_order),
    _relax("DataflowUseInplaceCalls", general=True),
    _relax("Normalize", general=True),
    _relax("NormalizeGlobalVar", general=True),
    _relax("AttachGlobalSymbol", general=True),
    _relax(
        "ConvertLayout",
        arguments=draw.relax_layouts,
        misfit=needs.no_transposed_convolution,
        refusal="Only support static shape for now",
    ),
    _relax("DecomposeOpsForInference", arguments=draw.main_only, misfit=needs.batch_norms_that(train=False)),
    _relax("DecomposeOpsForTraining", arguments=draw.main_only, misfit=needs.batch_norms_that(train=True)),
    _relax(
        "FuseOpsByPattern",
        arguments=draw.call_patterns,
        before_fusion={"bind_constants": False},
        misuse=needs.groups_fit_for_kernels,
        # The caller's pattern cannot be made a function. From FuseOps, which picks its own groups, this is a bug.
        refusal="A cyclic dependency detected",
    ),
    _relax("AdjustMatmulOrder", regroups=True),
    _relax("FoldBatchnormToConv2D", regroups=True),
    _relax("CallTIRRewrite", after=_IMPURE),
    _relax("StaticPlanBlockMemory", after=_IMPURE, optional=True),
    _relax("RewriteDataflowReshape", optional=True),
    _relax("LowerAllocTensor", after=_IMPURE),
    _relax("KillAfterLastUse", after=_IMPURE, optional=True),
    _relax("LowerRuntimeBuiltin", after=(*_IMPURE, "CallTIRRewrite", "LowerAllocTensor")),
    _relax("BundleModelParams", convention="with_bundled_weights", not_drawn=_CHANGES_MAIN),
    _relax("LiftTransformParams", convention="with_lifted_weights", not_drawn=_CHANGES_MAIN),
    _relax("LazyGetInput", convention="with_lazy_weights", not_drawn=_CHANGES_MAIN),
    # Calling back is impure, which a dataflow block forbids.
    _relax(
        "LazySetOutput",
        convention="with_lazy_outputs",
        drops_result=True,
        after=("ToNonDataflow",),
        not_drawn=_CHANGES_MAIN,
    ),
    _relax("ToMixedPrecision", halves=True, misuse=needs.float16_inside_main, not_drawn=_CHANGES_MAIN),
    _relax("FastMathTransform", approximates=True, not_drawn=_CHANGES_MAIN),
    *_not_drawn("relax", "it is no pass", "DataflowBlockPass FunctionPass FusionPattern PatternCheckContext"),
    *_not_drawn("relax", _CHANGES_MAIN, "BindParams BindSymbolicVars Gradient", idle="LazyTransformParams"),
    *_not_drawn(
        "relax",
        "it needs an external back end, or kernels or patterns from its caller",
        "AlterOpImpl AttachExternModules SplitCallTIRByPattern",
        idle="AllocateWorkspace RunCodegen",
    ),
    *_not_drawn(
        "relax",
        "it needs a GPU or several devices",
        "IPCAllReduceRewrite UpdateVDevice",
        idle="LowerGPUIPCAllocStorage RealizeVDevice RewriteCUDAGraph",
    ),
    *_not_drawn(
        "relax",
        "it needs tuning",
        "FewShotTuning MetaScheduleApplyDatabase MetaScheduleTuneIRMod MetaScheduleTuneTIR",
        idle="SplitLayoutRewritePreproc",
    ),
    _relax(
        "MergeCompositeFunctions",
        after=("FuseOpsByPattern",),
        not_drawn="it needs groups, which `generate.partitions` makes",
    ),
    *_not_drawn("relax", "it ends a spelling with unknown types", "UpdateParamStructInfo UpdateParamType"),
    _relax("ComputePrimValue", not_drawn=_ENDS_THE_BUILD, in_every_build=True),
    _relax("VMShapeLower", not_drawn=_ENDS_THE_BUILD, in_every_build=True),
    _relax("VMBuiltinLower", not_drawn="it is the old name of LowerRuntimeBuiltin"),
    _relax(
        "LambdaLift", not_drawn="it runs first on every program with a local function", in_every_build=True
    ),
    _relay("SimplifyExpr", general=True, optional=True),
    _relay("SimplifyExprPostAlterOp", optional=True),
    _relay(
        "FlattenAtrousConv", optional=True, not_drawn="it looks for space_to_batch_nd, which no program has"
    ),
    _relay("AlterOpLayout", optional=True, at_level_3=True),
    _relay("FoldConstant", general=True, arguments=draw.sometimes(fold_qnn=True)),
    _relay("EliminateCommonSubexpr", general=True, optional=True, at_level_3=True),
    _relay("BackwardFoldScaleAxis", optional=True, at_level_3=True, regroups=True),
    _relay("ForwardFoldScaleAxis", optional=True, at_level_3=True, regroups=True, moves_scales=True),
    # It is a sequence of the two above.
    _relay("FoldScaleAxis", least_opt_level=3, regroups=True, moves_scales=True),
    _relay("CanonicalizeCast", optional=True, at_level_3=True),
    _relay("DeadCodeElimination", general=True, arguments=draw.sometimes(inline_once=True)),
    _relay("ToANormalForm", general=True),
    _relay("ToGraphNormalForm", general=True),
    _relay("ToBasicBlockNormalForm", general=True),
    _relay("PartialEvaluate", general=True),
    _relay("DynamicToStatic", general=True),
    _relay("RemoveUnusedFunctions", general=True),
    _relay("FuseOps", general=True, followed_by="DefuseOps"),
    _relay("Legalize", general=True),
    _relay("CanonicalizeOps", general=True, optional=True, at_level_3=True),
    _relay("ConvertLayout", arguments=draw.relay_layouts),
    _relay("EtaExpand", arguments=draw.expansions),
    _relay("SplitArgs", arguments=draw.most_arguments),
    _relay("CombineParallelDense", arguments=draw.dense_branches),
    _relay("CombineParallelConv2D", arguments=draw.always(min_num_branches=2)),
    _relay("CombineParallelBatchMatmul", arguments=draw.always(min_num_branches=2)),
    _relay("FakeQuantizationToInteger", misfit=needs.only_moves_between_quantizations),
    _relay("LambdaLift", misfit=needs.no_closure),
    _relay("ToMixedPrecision", halves=True, misuse=needs.float16_inside_main, not_drawn=_CHANGES_MAIN),
    _relay("FastMath", approximates=True, not_drawn=_CHANGES_MAIN),
    *_not_drawn(
        "relay",
        "it is no pass on a module",
        "Defunctionalization FoldConstantExpr FunctionPass InferTypeLocal LayoutConfig ToANormalFormExpr ToCPS",
    ),
    *_not_drawn(
        "relay",
        _CHANGES_MAIN,
        "ChangeBatch Conv2dToSparse DenseToSparse FirstOrderGradient FlexibleShapeDispatch LazyGradientInit SimplifyFCTranspose",
    ),
    *_not_drawn(
        "relay",
        "it needs an external back end, or patterns from its caller",
        "AnnotateTarget CollagePartition InlineCompilerFunctionsBoundTo MarkCompilerFunctionsAsExtern MergeCompilerRegions "
        "MergeComposite OutlineCompilerFunctionsWithExistingGlobalSymbols PartitionGraph",
    ),
    *_not_drawn("relay", "it needs the device and memory plans of a build", "ManifestLifetimes PlanDevices"),
    *_not_drawn("relay", "it changes source positions only", "AnnotateSpans CapturePostDfsIndexInSpans"),
    _relay("BatchingOps", not_drawn="it does nothing below opt level 4, and its three parts are drawn"),
    _relay("Conv2dToSparse2", not_drawn="it looks for sparse weights, which no program has"),
    _relay("InferType", not_drawn="it runs after every pass", in_every_build=True),
)

_BY_NAME = {(record.dialect, record.name): record for record in _RECORDS}


def named(dialect: str, name: str) -> TvmPass:
    return _BY_NAME.get((dialect, name)) or TvmPass(dialect, name)


def record_of(step: Pass) -> TvmPass:
    return named(step.dialect, step.name)


def of_dialect(dialect: str) -> list[TvmPass]:
    return [record for record in _RECORDS if record.dialect == dialect]


@cache
def general(dialect: str) -> tuple[str, ...]:
    return tuple(record.name for record in of_dialect(dialect) if record.general)


@cache
def optional(dialect: str, opt_level: int | None = 3) -> tuple[str, ...]:
    """The passes that the dialect's build runs at this level, and can do without."""
    high = (opt_level or 0) >= 3
    return tuple(r.name for r in of_dialect(dialect) if r.optional and (high or not r.at_level_3))


@cache
def added_at_level_3(dialect: str) -> tuple[str, ...]:
    return tuple(record.name for record in of_dialect(dialect) if record.at_level_3)


@cache
def idle(dialect: str) -> tuple[str, ...]:
    return tuple(record.name for record in of_dialect(dialect) if record.idle)


def with_a_convention() -> list[TvmPass]:
    return [record for record in _RECORDS if record.convention]


def misfit(dialect: str, name: str, program: Program) -> str | None:
    check = named(dialect, name).misfit
    reason = check(program) if check else None
    return reason and f"{name} {reason}"
