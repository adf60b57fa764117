"""Each op's type rule against TVM's own inference, and lifting against lowering."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest
from handwritten import bind, block, case_of, f32

from difftest.base.errors import BadInput
from difftest.commands.support import ungenerated
from difftest.edit import edits
from difftest.generate.sweep import RANKS, single
from difftest.ir import arrays
from difftest.ir.case import Case
from difftest.ir.description import Description
from difftest.ir.program import Binding, Function, Param, Program
from difftest.ir.types import parse_type, tensors_in
from difftest.languages import support
from difftest.languages.lifting import Lifting, lift
from difftest.ops.registry import OPS
from difftest.ops.ungenerated import stated_reason
from difftest.oracle import reference
from difftest.oracle.verdicts import mismatch
from difftest.runner.readings import Reading
from difftest.runner.session import source_for
from difftest.worker.messages import ModuleRead, Read


def calls_of(op, dialect, tvm):
    """A few calls of the op that can be written in the dialect."""
    for draw in range(6):
        case = single(op, OPS[op].dtypes[0], RANKS[draw % 3], draw, plain=True)
        if case and not support.program_obstacle(case.program, f"{dialect}.json", tvm.abilities):
            yield case


def read_back(session, tvm, dialect, case):
    """What TVM makes of the case as we write it."""
    code = support.lower(case.program, dialect, tvm.abilities).code
    reply = session.worker(tvm).request(Read("script", code, describe=True))
    assert reply.ending is None, (reply.ending.message, case)
    return Reading(reply.the(ModuleRead), "", reply.the(Description), "")


def is_misinferred(dialect, op, case):
    """Each is in the known-bug list."""
    facts = set().union(*reference.facts_of(case).values())
    if dialect == "relay":
        return "ceil_mode=True" in facts or (op == "strided_slice" and "empty" in facts)
    return op in ("meshgrid", "strided_slice") and bool({"indexing=xy", "empty"} & facts)


def same_type(reading, case):
    """None if either side leaves a size to the run."""
    ours, theirs = case.program.types()[case.program.main.result], reading.module.result
    if theirs is None or "any" in theirs or not all(tensor.is_static for tensor in tensors_in(ours)):
        return None
    return parse_type(theirs) == ours


def same_meaning(reading, dialect, case):
    """None if the lifted module has an opaque binding."""
    values = list(case.inputs[0].values())
    program = lift(Lifting(reading.description, dialect, [arrays.type_of(v) for v in values], measure=None))
    if program.opaques():
        return None
    lifted = Case(program, ({p.name: array for p, array in zip(program.main.params, values)},))
    pairs = zip(reference.expected(case)[0], reference.expected(reference.retyped(lifted))[0], strict=True)
    return all(mismatch(theirs.array(), ours) is None for ours, theirs in pairs)


NOT_IN_RELAY = [
    "square", "nn.gelu", "nn.gelu_tanh", "nn.selu", "nn.silu", "nn.softplus", "atan2", "log_add_exp",
    "nn.pixel_shuffle", "slice_scatter", "index_put", "eye", "eye_like", "hamming_window", "outer",
    "median", "nn.attention", "nn.attention_bias", "nn.rms_norm", "call_tir", "call_dps_packed",
    "image.grid_sample", "image.affine_grid", "vision.roi_align", "vision.roi_pool", "grad.no_grad",
    "grad.start_checkpoint", "grad.end_checkpoint", "grad.max_pool2d_backward", "grad.avg_pool2d_backward",
    "grad.take_backward", "grad.nll_loss_backward", "vision.get_valid_counts", "vision.multibox_transform_loc",
    "memory.view", "call_inspect", "erased",
]  # fmt: skip
# The size of the result depends on the values.
SIZED_BY_THE_RUN = ["dynamic_strided_slice", "unique", "nonzero", "tensor_to_shape"]
# As we spell these, they come back with an opaque binding.
OPAQUE_IN_RELAX = [
    "layout_transform",
    "shape_of",
    "call_tir",
    "call_dps_packed",
    "memory.view",
    "call_inspect",
    "erased",
    *SIZED_BY_THE_RUN,
]
OPAQUE_IN_RELAY = [
    "round", "variance", "std", "collapse_sum_to", "layout_transform", "meshgrid",
    "tril", "triu", "dynamic_strided_slice", "gather_nd", "scatter_nd", "index_tensor", "one_hot",
    "zeros_like", "ones_like", "full", "full_like", "arange", "einsum", "sort", "argsort", "topk",
    "bucketize", "unique", "nonzero", "nn.dropout", "nn.cross_entropy_with_logits",
    "nn.group_norm", "nn.instance_norm", "nn.batch_norm", "quantize", "dequantize", "match_cast",
    "shape_of", "size",
]  # fmt: skip
PAIRS = [("relax", op) for op in OPS] + [("relay", op) for op in OPS if op not in NOT_IN_RELAY]


@pytest.mark.parametrize(("dialect", "op"), PAIRS)
def test_tvm_infers_the_same_type_and_the_lifted_module_means_the_same(request, session, dialect, op):
    tvm = request.getfixturevalue("current" if dialect == "relax" else "legacy")
    types, meanings = set(), set()
    for case in calls_of(op, dialect, tvm):
        if not is_misinferred(dialect, op, case):
            reading = read_back(session, tvm, dialect, case)
            types.add(same_type(reading, case))
            meanings.add(same_meaning(reading, dialect, case))
    assert types - {None} == (set() if op in SIZED_BY_THE_RUN else {True})
    opaque = OPAQUE_IN_RELAX if dialect == "relax" else OPAQUE_IN_RELAY
    assert meanings - {None} == (set() if op in opaque else {True})


def test_relay_can_write_every_other_op(legacy):
    assert [op for op in OPS if not any(calls_of(op, "relay", legacy))] == NOT_IN_RELAY


def test_relax_learns_an_unsized_axis_only_at_run_time(session, tvm):
    pooling = bind("y = nn.max_pool1d x", pool_size=(2,), strides=(2,), unsized=(2,))
    case = case_of(pooling, x=f32(1, 2, 4, 3, 9).reshape(1, 1, 5))
    assert 'R.match_cast(x0, R.Tensor((1, 1, n0), "float32"))' in source_for(case, "relax.vm", tvm).code
    paths = [path for path in ("relax.vm", "relay.vm") if path in tvm.paths]
    assert {verdict.status for verdict in session.check(tvm, case, paths, "fast")} == {"compared"}


def test_relay_is_given_a_stride_for_each_axis_of_a_slice(session, legacy):
    cut = bind("y = strided_slice x", axes=(2, 1, 0), begin=(0, 0, 1), end=(1, 1, 2))
    case = case_of(cut, x=f32(1, 2, 3, 4).reshape(2, 2, 1))
    assert session.check(legacy, case, ["relay.vm"], "fast")[0].status == "compared"


def nested(case):
    """The case's work in a local function, in a branch, and in a function of its own."""
    main = case.program.main
    body, result = replace(main, params=()), case.program.types()[main.result]
    own = {p.name: Param(f"{p.name}_own", p.type) for p in main.params}
    renamed = edits.renaming({name: p.name for name, p in own.items()})(body)
    function = Function("work", replace(renamed, params=tuple(own.values())), result)
    other = block(Binding("again", "call", tuple(own), {"function": "work"}))
    twin = edits.renaming({b.name: f"{b.name}_twin" for b in body.walk()})(body)
    twin = twin.map(lambda b: replace(b, name=f"{b.name}_twin"))
    for steps, functions in (
        ((bind("f = lambda", body), bind("y = apply f")), ()),
        ((bind("c = const", value=np.array(True)), bind("y = if c", body, twin)), ()),
        (other.bindings, (function,)),
    ):
        program = Program(replace(main, bindings=steps, result=steps[-1].name), functions)
        with contextlib.suppress(BadInput):  # Only the top level of main may define a symbol.
            yield reference.retyped(replace(case, program=program))


# TVM 0.19 fails on these even at the top level. Both are in the known-bug list.
FAILING_ON_019 = ("nn.max_pool1d", "dequantize")


def writable_ops(tvm):
    left_out = FAILING_ON_019 if tvm.survey.relay else ()
    return [op for op in OPS if op not in left_out and any(calls_of(op, "relax", tvm))]


def test_every_op_can_be_written_inside_every_structure(session, tvm):
    not_compared = []
    for op in writable_ops(tvm):
        for inner in nested(next(calls_of(op, "relax", tvm))):
            (verdict,) = session.check(tvm, inner, ["relax.json"], "fast")
            if verdict.status != "compared":
                not_compared.append((op, verdict.status))
    # TVMScript's `emit_te` cannot add a kernel to the module from a local function.
    assert not_compared == [("call_tir", "unsupported")]


@pytest.mark.parametrize(
    ("dims", "size", "status"),
    [
        ("n,m,1", "m*n", "compared"),
        ("n,n,m", "m*n*n", "unsupported"),
        ("m,n + 1,n", "m*n*n + m*n", "unsupported"),
    ],
)
def test_relax_is_not_asked_to_prove_intricate_sizes_equal(session, current, dims, size, status):
    sizes = {"n": 2, "m": 3}
    x = np.ones(eval(dims, sizes), "float32")
    types = {"x": f"float32[{dims}]", "y": f"float32[{size}]"}
    case = case_of(bind("a = flatten x"), bind("b = add y a"), x=x, y=x.ravel(), types=types)
    assert session.check(current, case, ["relax.vm"], "fast")[0].status == status


@pytest.mark.parametrize("route", ["fast", "stock"])
@pytest.mark.parametrize("branching", [False, True])
def test_a_large_constant_is_kept_from_the_parser(session, tvm, route, branching):
    """Written out at each use, it takes the parser longer than the time limit."""
    values = np.random.default_rng(0).integers(-5, 6, (33_000, 2), "int32")
    arms = block(bind("a = abs k")), block(bind("b = add k k"))
    last = bind("y = if flag", *arms) if branching else bind("y = maximum k k")
    case = case_of(bind("k = const", value=values), last, flag=True)
    assert len(source_for(case, "relax.vm", tvm).code.partition("class Module")[2]) < 1000
    assert session.check(tvm, case, ["relax.vm"], route)[0].status == "compared"


def test_every_op_of_relax_is_generated_or_has_a_reason_why_not(current):
    missing = ungenerated(current, set())["relax"]
    assert [op for op in missing if not stated_reason(op)] == []
