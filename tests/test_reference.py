"""The reference: its values against torch, its bounds, and what it refuses to judge."""

import numpy as np
import pytest
from handwritten import bind, case_of, f32, value_of

from difftest.base.errors import BadInput, Undefined
from difftest.generate.sweep import RANKS, single
from difftest.ir.dims import symbol
from difftest.ir.outcome import Outcome
from difftest.ops.registry import OPS
from difftest.ops.values import SURE, UNDEFINED, UNSETTLED
from difftest.oracle import reference
from difftest.oracle.verdicts import differs, judge, judge_all, mismatch


def test_torch_has_an_opinion_on_the_batch_norm_of_a_vector():
    from difftest.triage import torch_opinions

    case = case_of(bind("y = nn.batch_norm x w w w w", axis=0, training=False), x=f32(1, 5), w=f32(2, 3))
    assert "torch agrees with the reference" in torch_opinions.remarks(case)[0]


@pytest.mark.parametrize("op", OPS)
def test_torch_agrees(op):
    from difftest.oracle.second_opinion import NoOpinion, ask_torch

    compared = 0
    for draw in range(60):
        dtypes = OPS[op].dtypes
        case = single(op, dtypes[draw % len(dtypes)], RANKS[draw // 3 % len(RANKS)], draw, plain=draw % 3 > 0)
        if case is None:
            continue
        run, binding = reference.runs(case)[0], next(b for b in case.program.walk() if b.op == op)
        args, results = (
            [run.values[name] for name in binding.args],
            list(reference.leaves(run.values[binding.name])),
        )
        if not all(value.data.size for value in (*args, *results)):
            continue
        try:
            answers = ask_torch(binding, args, results, run.sizes)
        except NoOpinion:
            continue
        for answer, value in zip(answers, results):
            assert not (differs(answer, value) & (value.doubt == SURE)).any(), case
            compared += int(value.judged().any())
    assert compared >= 3


@pytest.mark.parametrize(
    "op", ["add", "multiply", "divide", "exp", "sqrt", "sum", "matmul", "nn.conv2d", "nn.softmax"]
)
def test_an_error_of_one_in_ten_thousand_is_caught(op):
    caught = []
    for draw in range(20):
        value = reference.expected(single(op, "float32", 2, draw, plain=True))[0][0]
        assert mismatch(value.array(), value) is None
        if value.data.any():
            caught.append(
                mismatch((value.array() * np.float32(1.0001)).astype(value.dtype), value) is not None
            )
    assert sum(caught) >= 0.9 * len(caught) > 0


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_any_order_of_summation_is_within_the_bound(dtype):
    x = np.random.default_rng(0).normal(0, 3, 50).astype(dtype)
    value = value_of(bind("y = sum x"), x=x)
    for order in (x, x[::-1], np.sort(x), x[np.argsort(-abs(x))]):
        assert mismatch(np.asarray(np.add.accumulate(order)[-1]), value) is None


def test_regrouping_across_ops_is_within_the_bound():
    value = value_of(bind("y = add x a"), bind("z = add y b"), x=f32(1e8), a=f32(-1e8), b=f32(1))
    assert mismatch(f32(1), value) is None
    assert mismatch(f32(0), value) is None  # x + (a + b)
    assert not value.judged().any()


def test_small_integers_and_dyadic_fractions_are_exact():
    value = value_of(bind("y = multiply x x"), bind("z = sum y"), x=f32(1.5, -2.25, 3))
    assert (value.data, value.error) == (16.3125, 0)
    assert mismatch(np.nextafter(np.float32(16.3125), np.float32(17)).reshape(()), value)


@pytest.mark.parametrize(
    ("bindings", "inputs", "doubt"),
    [
        ([bind("y = add x x")], {"x": np.array([100, 1], "int8")}, [UNDEFINED, SURE]),
        ([bind("y = astype x", dtype="uint8")], {"x": f32(-3, 200)}, [UNDEFINED, SURE]),
        ([bind("y = maximum x z")], {"x": f32(np.nan, np.inf), "z": f32(1, 1)}, [UNSETTLED, SURE]),
        ([bind("y = multiply x z")], {"x": f32(np.inf, np.inf), "z": f32(0, 2)}, [UNSETTLED, SURE]),
        ([bind("y = round x")], {"x": f32(2.5, 3.5)}, [UNSETTLED, SURE]),
        ([bind("y = isnan x")], {"x": f32(np.nan, 1)}, [SURE, SURE]),
        ([bind("y = sqrt x"), bind("z = floor y")], {"x": f32(4, 5)}, [UNDEFINED, SURE]),
        ([bind("y = argsort x")], {"x": f32(1, 1, 2)}, [UNSETTLED, UNSETTLED, SURE]),
    ],
)
def test_doubt(bindings, inputs, doubt):
    assert value_of(*bindings, **inputs).doubt.tolist() == doubt


@pytest.mark.parametrize(
    ("binding", "x", "z"),
    [
        (bind("y = divide x z"), [1], [0]),
        (bind("y = floor_mod x z"), [-(2**31)], [-1]),
        (bind("y = take x z"), [1, 2], [2]),
    ],
)
def test_a_program_that_may_trap_is_refused(binding, x, z):
    with pytest.raises(Undefined):
        case_of(binding, x=np.array(x, "int32"), z=np.array(z, "int32"))


def test_an_index_must_be_in_range_even_when_in_doubt():
    value = value_of(bind("y = argmax x"), x=f32(np.nan, np.nan))
    assert mismatch(np.array(1), value) is None
    assert mismatch(np.array(-1), value)[0] == "wrong-value"


def test_ceil_mode_adds_no_window_that_starts_in_the_padding():
    pool = bind("y = nn.max_pool2d x", pool_size=(2, 2), strides=(2, 2), padding=(1,) * 4, ceil_mode=True)
    assert value_of(pool, x=np.ones((1, 1, 3, 3), "float32")).shape == (1, 1, 2, 2)


def test_verdicts_count_what_was_judged():
    expected = [[value_of(bind("y = maximum x x"), x=f32(np.nan))]]
    verdict = judge("relax.vm", Outcome("ok", results=((f32(0),),)), expected)
    assert (verdict.status, verdict.unsettled, verdict.judged, verdict.elements) == (
        "inconclusive",
        True,
        0,
        1,
    )


def test_a_reloaded_binary_must_give_the_same_bits():
    value = value_of(bind("y = exp x"), x=f32(1))
    near = np.nextafter(value.array(), np.float32(3))
    outcomes = {
        "relax.vm": Outcome("ok", results=((value.array(),),)),
        "relax.reload": Outcome("ok", results=((near,),)),
    }
    assert [v.status for v in judge_all(outcomes, [[value]])] == ["compared", "round-trip"]


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (
            "InternalError: Check failed: ndim != 0 (0 vs. 0) : Cannot reduce",
            "TVMError: ndim != 0 (1 vs. 2) : Cannot reduce",
            True,
        ),
        ("TVMError: unknown intrinsic Op(tir.asin)", "TVMError: unknown intrinsic Op(tir.atan)", True),
        (
            "ValueError: expected R.Tensor((1,), float32) for v12",
            "ValueError: expected R.Tensor((2, 3), int8) for v7",
            True,
        ),
        ("ValueError: the axis is out of range", "ValueError: the dtype is not supported", False),
    ],
)
def test_a_signature_leaves_out_what_belongs_to_the_program(one, other, same):
    first, second = (
        judge("relax.vm", Outcome("error", "build", text), []).signature for text in (one, other)
    )
    assert (first == second) == same


def test_the_last_section_of_an_uneven_split_is_smaller():
    case = case_of(bind("y = split x", indices_or_sections=2), x=f32(1, 2, 3, 4, 5))
    assert [value.data.tolist() for value in reference.expected(case)[0]] == [[1, 2, 3], [4, 5]]


def test_an_integer_average_is_unsettled_only_where_it_is_negative_and_inexact():
    x = np.array([[[3, 4], [-3, -4], [-3, -5]]], "int8")
    value = value_of(bind("y = nn.adaptive_avg_pool1d x", output_size=(1,)), x=x)
    assert value.doubt.ravel().tolist() == [SURE, UNSETTLED, SURE]
    assert value.data.ravel()[::2].tolist() == [3, -4]


@pytest.mark.parametrize("step", ["y = broadcast_to x", "y = ones", "y = reshape x"])
def test_a_size_that_nothing_gives_is_bad_input(step):
    attrs = {"dtype": "float32"} if "ones" in step else {}
    with pytest.raises(BadInput):
        case_of(bind(step, shape=(symbol("k"),), **attrs), x=f32(1))


@pytest.mark.parametrize("factors", [(3e38, 2, 0.25), (1e-30, 1e-30, 1e30)])
def test_a_product_of_three_is_undefined_where_two_of_them_leave_the_range(factors):
    x, y, z = map(f32, factors)
    assert value_of(bind("p = einsum x y z", subscripts="i,i,i->i"), x=x, y=y, z=z).doubt == UNDEFINED


def test_a_remembered_result_is_not_taken_for_another():
    def padded(value, x=(1,)):
        return value_of(bind("y = nn.pad x", pad_width=(1, 0), pad_value=value), x=f32(*x))

    assert padded(0.0) is padded(0.0)
    assert np.signbit(padded(-0.0).data[0]) and not np.signbit(padded(0.0).data[0])
    assert padded(0.0, [2]).data[1] == 2
    assert value_of(bind("y = abs x"), x=np.ones(2, "int32").view("float32")).dtype == "float32"
    assert value_of(bind("y = abs x"), x=np.ones(2, "int32")).dtype == "int32"


def test_a_recalled_step_teaches_its_sizes_again():
    x = np.array([3, 1, 3], "int32")
    case = case_of(bind("y = unique x", count=symbol("k")), x=x)
    first, again = (reference.run(case.program, case.inputs[0]) for _ in range(2))
    assert again.values["y"] is first.values["y"]
    assert again.sizes == first.sizes == {"k": 2}
