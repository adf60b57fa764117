"""Each op's type rule against TVM's own inference, and lifting against lowering."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest
from handwritten import bind, block, case_of, f32

from difftest.base.errors import BadInput
from difftest.edit import edits
from difftest.generate.sweep import RANKS, single
from difftest.ir import arrays
from difftest.ir.case import Case
from difftest.ir.program import Binding, Function, Param, Program
from difftest.ir.types import parse_type, tensors_in
from difftest.languages import lifting, support
from difftest.ops.registry import OPS
from difftest.oracle import reference
from difftest.oracle.verdicts import mismatch
from difftest.runner.session import source_for


def read_back(session, tvm, dialect, op):
    """A few calls of the op, each with what TVM makes of it."""
    for draw in range(6):
        case = single(op, OPS[op].dtypes[0], RANKS[draw % 3], draw, plain=True)
        if case and not support.program_obstacle(case.program, f"{dialect}.json", tvm.abilities):
            code = support.lower(case.program, dialect, tvm.abilities).code
            reply = session.worker(tvm).request(kind="read", form="script", text=code, describe=True)
            yield (
                case,
                {key: value for message in reply.messages for key, value in message.items()},
                reply.ending,
            )


# TVM ignores meshgrid's `indexing`, and gives an empty slice a negative length: see corpora/known.
MISINFERRED = ("meshgrid", "strided_slice")


@pytest.mark.parametrize("op", OPS)
def test_relax_infers_the_same_type(session, current, op):
    answers = list(read_back(session, current, "relax", op))
    assert answers
    for case, answer, ending in answers:
        assert ending is None, ending.message
        ours = case.program.types()[case.program.main.result]
        if op in MISINFERRED and {"indexing=xy", "empty"} & set().union(*reference.facts_of(case).values()):
            continue
        if all(tensor.is_static for tensor in tensors_in(ours)):
            assert parse_type(answer["result"]) == ours, case


def test_relay_infers_the_same_types(session, legacy):
    checked = set()
    for op in OPS:
        for case, answer, _ in read_back(session, legacy, "relay", op):
            # TVM 0.19 gets ceil_mode wrong, and rejects a few valid calls: both are in the known-bug list.
            if "any" not in (answer.get("result") or "any") and "ceil_mode=True" not in str(
                reference.facts_of(case)
            ):
                ours = case.program.types()[case.program.main.result]
                if all(tensor.is_static for tensor in tensors_in(ours)):
                    assert parse_type(answer["result"]) == ours, case
                    checked.add(op)
    assert len(checked) >= 130


@pytest.mark.parametrize(("dialect", "least"), [("relax", 150), ("relay", 95)])
def test_a_lifted_module_means_what_the_program_meant(request, session, dialect, least):
    tvm, lifted_ops = request.getfixturevalue("current" if dialect == "relax" else "legacy"), set()
    for op in OPS:
        for case, answer, _ in read_back(session, tvm, dialect, op):
            values = list(case.inputs[0].values())
            try:
                program = lifting.lift(
                    answer["functions"], dialect, [arrays.type_of(array) for array in values]
                )
            except (BadInput, KeyError):
                continue
            lifted = Case(program, ({p.name: array for p, array in zip(program.main.params, values)},))
            for ours, theirs in zip(reference.expected(case)[0], reference.expected(lifted)[0], strict=True):
                assert mismatch(theirs.array(), ours) is None, case
            lifted_ops.add(op)
    assert len(lifted_ops) >= least, sorted(OPS.keys() - lifted_ops)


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


def test_every_op_can_be_written_inside_every_structure(session, tvm):
    built = 0
    for op in OPS:
        case = single(op, OPS[op].dtypes[0], 2, 0, plain=True)
        if case and not session.check(tvm, case, ["relax.json"], "fast")[0].failed:
            for inner in nested(case):
                (verdict,) = session.check(tvm, inner, ["relax.json"], "fast")
                assert not (verdict.failed and verdict.stage == "construct"), (op, verdict.message)
                built += verdict.status == "compared"
    assert built > 2 * len(OPS)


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
