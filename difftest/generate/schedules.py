"""The strategies for programs with schedules, and seeded batches of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from hypothesis import strategies as st

from difftest.catalog import schedules
from difftest.catalog.pipelines import FUSING
from difftest.catalog.targets import TARGETS, Target
from difftest.edit import edits
from difftest.generate import kernels, seeded, traces
from difftest.generate.choices import BASE, Choices
from difftest.generate.operands import Generator
from difftest.ir import dtypes
from difftest.ir.case import Case
from difftest.ir.dims import Dim, symbol
from difftest.ir.spec import Pass, Spec
from difftest.ops.op import Operand

# The schedules of one program follow each other, so a worker fuses its kernels once for them all.
_PROGRAMS, _REGROUPINGS, _TRACES_EACH, _PRODUCTS, _KERNELS = 6, 2, 8, 4, 24
_BELOW = {count: st.integers(0, count - 1) for count in range(2, BASE + 1)}

# A chain of these fuses into one kernel of several blocks. A choice that is listed twice is drawn twice as often.
_PLAIN = ("add", "negative", "multiply", "subtract")
_MOVING = (
    "reshape", "reshape", "permute_dims", "strided_slice", "nn.pad", "concat", "broadcast_to", "flip",
    "repeat", "tile", "take",
)  # fmt: skip
_REDUCING = (
    "sum", "sum", "matmul", "matmul", "max", "mean", "nn.softmax", "nn.conv1d", "nn.conv2d", "nn.max_pool1d",
    "nn.avg_pool2d", "nn.layer_norm", "argmax",
)  # fmt: skip
_REGROUPING = ("negative", "reshape")
_PRODUCT = ("matmul", "permute_dims", "add", "multiply")
# dlight tiles by 16, 32 or 64. On a CPU it unrolls a longer row whole, and LLVM then takes minutes.
_LAYER_SIZES = (32, 2, 3, 16, 33, 7)
_SIZES_ON_A_GPU = (*_LAYER_SIZES, 64, 128)
_STARTS = (
    (_PLAIN, _MOVING), (_PLAIN, _MOVING), (_PLAIN, _REDUCING), (_REDUCING, _PLAIN), (_MOVING, _PLAIN), (_PLAIN, _PLAIN),
)  # fmt: skip
# Most of these leave a remainder when they are split. With 16, a tensor ends right at its fence.
_SIZES = (6, 5, 8, 7, 4, 3, 16, 13, 2, 12, 1)
_DTYPES = ("float32", "float32", "float32", "int32")
# FoldConstant would run the kernels of constants before they have a schedule.
_MAKING_KERNELS = tuple(Pass("relax", name) for name in FUSING if name != "FoldConstant")


def _chain(below: Callable[[int], int], ops: Sequence[str]) -> Case:
    g = Generator(below, ops, ops, dtypes.ALL)
    g.empty, g.special, g.constant_share = False, False, 0
    if not g.flag(15):
        g.main_dtype = g.pick(_DTYPES)

    def size() -> Dim:
        is_symbolic = g.symbolic and g.flag(50) and all(run.sizes["n"] for run in g.builder.runs)
        return symbol("n") if is_symbolic else g.pick(_SIZES)

    def extend(x: Operand, usual: Sequence[str]) -> Operand:
        choices = [op for op in usual if op in ops]
        if not choices or g.flag(10):
            choices = list(ops)
        # An op that does not take the value at hand finds operands of its own.
        return (
            g.builder.attempt(lambda: g.call(g.pick(choices), x), tries=4)
            or g.builder.attempt(lambda: g.call(g.pick(choices)), tries=4)
            or x
        )

    x = g.fresh(tuple(size() for _ in range(g.pick([2, 2, 1, 3]))), g.main_dtype)
    for usual in (*g.pick(_STARTS), *g.pick([(), (), (_PLAIN,), (_MOVING,), (_REDUCING,)])):
        x = extend(x, usual)
    return edits.pruned(g.builder.case(x.name, Spec(_MAKING_KERNELS, check_bounds=True), dataflow=True))


def _regrouped(below: Callable[[int], int]) -> Case:
    """A matrix that is read in rows of another length. There it is hardest to tell which part a loop needs."""
    g = Generator(below, _REGROUPING, _REGROUPING, dtypes.FLOATS[:1])
    g.special = False
    old, new, groups = g.pick(_SIZES), g.pick(_SIZES), g.integer(1, 2)
    x = g.emit("negative", g.fresh((groups * new, old), g.main_dtype, constant=False))
    y = g.emit("reshape", x, shape=g.pick([(groups * old, new), (groups, old, new)]))
    return g.builder.case(y.name, Spec(_MAKING_KERNELS, check_bounds=True), dataflow=True)


def _product(below: Callable[[int], int], sizes: Sequence[int]) -> Case:
    """A layer of a language model, which dlight has rules for: a product, often with a vector, and what follows it."""
    g = Generator(below, _PRODUCT, _PRODUCT, dtypes.FLOATS[:1])
    g.special = False
    rows, inner = g.pick(sizes), g.pick(sizes)
    is_symbolic = g.symbolic and all(run.sizes["n"] for run in g.builder.runs)
    tokens: Dim = symbol("n") if is_symbolic else g.pick(_SIZES)

    def fresh(*shape: Dim) -> Operand:
        return g.fresh(shape, g.main_dtype, constant=False)

    x = fresh(*g.pick([(1,), (), (1, 1), (tokens,), (1, tokens), (2, 1)]), inner)
    match g.integer(0, 2):
        case 0:
            y = g.emit("matmul", x, fresh(inner, rows))
        case 1:
            y = g.emit("matmul", x, g.emit("permute_dims", fresh(rows, inner), axes=(1, 0)))
        case _:
            y = g.emit("matmul", fresh(rows, inner), fresh(*g.pick([(inner,), (inner, 1)])))
    for _ in range(g.integer(0, 2)):
        # The other operand is a bias, a residual, or larger than the product, which is then broadcast.
        y = g.emit(g.pick(["add", "multiply"]), y, fresh(*g.pick([y.shape[-1:], y.shape, (2, *y.shape)])))
    # A weight is stored transposed, and the product then runs along its rows.
    passes = (Pass("relax", "FuseTransposeMatmul"), *_MAKING_KERNELS)
    return g.builder.case(y.name, Spec(passes, check_bounds=True), dataflow=True)


def _with_trace(case: Case, trace: Sequence[Pass], target: Target) -> Case:
    spec = schedules.fitted(case.program, replace(schedules.with_trace(case.spec, trace), target=target.name))
    return replace(case, spec=spec)


@st.composite
def _programs(draw: st.DrawFn, ops: Sequence[str], targets: Sequence[Target]) -> list[Case]:
    """One program, with each of several traces."""
    g = Choices(lambda count: draw(_BELOW[count]))
    case = _chain(lambda count: draw(_BELOW[count]), ops)
    chosen = [g.pick(targets) for _ in range(_TRACES_EACH)]
    reduces = any(binding.op not in (*_PLAIN, *_MOVING) for binding in case.program.tensor_ops())
    return [_with_trace(case, traces.draw_trace(g, target, reduces), target) for target in chosen]


@st.composite
def _regroupings(draw: st.DrawFn, targets: Sequence[Target]) -> list[Case]:
    """A producer and a consumer that regroups it, with several ways of moving one into the other's loops."""
    g = Choices(lambda count: draw(_BELOW[count]))
    case = _regrouped(lambda count: draw(_BELOW[count]))
    return [_with_trace(case, traces.change_and_move(g), g.pick(targets)) for _ in range(_TRACES_EACH)]


@st.composite
def _products(draw: st.DrawFn, targets: Sequence[Target]) -> list[Case]:
    g = Choices(lambda count: draw(_BELOW[count]))
    gpus = [target for target in targets if target.threads]  # Most of dlight's rules are for these.
    target = g.pick(gpus if gpus and g.flag() else targets)
    case = _product(lambda count: draw(_BELOW[count]), _SIZES_ON_A_GPU if target.threads else _LAYER_SIZES)
    return [_with_trace(case, traces.automatic(g, target), target)]


@st.composite
def _kernels(draw: st.DrawFn, targets: Sequence[Target]) -> list[Case]:
    g = Choices(lambda count: draw(_BELOW[count]))
    case, target = edits.pruned(kernels.draw_kernel(lambda count: draw(_BELOW[count]))), g.pick(targets)
    return [_with_trace(case, traces.draw_trace_of_loops(g, target), target)]


def _examples(strategy: st.SearchStrategy[list[Case]], key: str, count: int) -> list[Case]:
    found = seeded.examples(strategy, key, count + 1)
    # Hypothesis always begins with the simplest example, which would be the same in every batch.
    return [case for cases in found[1:] for case in cases]


def batch(seed_number: int, index: int, ops: Sequence[str], target_names: Sequence[str]) -> list[Case]:
    """Programs with schedules, and small kernels. Each is drawn for one of the targets, and has it in its spec."""
    targets, key = [TARGETS[name] for name in target_names], f"{seed_number}/{index}"
    cases = _examples(_programs(ops, targets), f"{key}/schedules", _PROGRAMS)
    on_cpus = [target for target in targets if not target.threads]
    if on_cpus and set(_REGROUPING) <= set(ops):
        cases += _examples(_regroupings(on_cpus), f"{key}/regroupings", _REGROUPINGS)
    if set(_PRODUCT) <= set(ops):
        cases += _examples(_products(targets), f"{key}/products", _PRODUCTS)
    for case in _examples(_kernels(targets), f"{key}/kernels", _KERNELS):
        if all(binding.op in ops for binding in case.program.tensor_ops()):
            cases.append(case)
    return cases


def under(case: Case, spec: Spec) -> Case:
    """The case with a user's spec. It keeps what makes its kernels, and its trace unless the spec has one."""
    variant, _ = next(spec.variants())
    trace = schedules.trace_of(variant) or schedules.trace_of(case.spec)
    making = schedules.with_trace(case.spec, ()).passes
    passes = (*schedules.with_trace(variant, ()).passes, *making, *trace)
    return replace(
        case, spec=replace(variant, passes=passes, check_bounds=True, one_kernel=case.spec.one_kernel)
    )
