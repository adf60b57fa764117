"""A pass may take the factors of a product in another order, and the bounds allow for that."""

import pytest
from handwritten import bind, case_of, f32

from difftest.ir.spec import Pass, Spec
from difftest.oracle import precision, reference


def test_a_folded_scale_may_round_in_the_dtype_of_the_weights(session, legacy):
    steps = bind("a = multiply x s"), bind("y = nn.conv2d a w", out_dtype="float64")
    inputs = {"x": f32(4).reshape(1, 1, 1, 1), "s": f32(6.46875), "w": f32(-0.11432).reshape(1, 1, 1, 1)}
    plain, folded = (
        case_of(*steps, **inputs, spec=Spec(p)) for p in ((), (Pass("relay", "ForwardFoldScaleAxis"),))
    )
    assert precision.expected(plain)[0][0].error < 1e-14 < precision.expected(folded)[0][0].error < 1e-5
    assert session.check(legacy, folded, ["relay.vm"], "fast")[0].status == "compared"


def test_a_bias_may_be_divided_by_a_folded_scale():
    steps = bind("a = multiply x s"), bind("b = add a s"), bind("y = nn.conv2d b x")
    case = case_of(*steps, x=f32(1).reshape(1, 1, 1, 1), s=f32(3), spec=Spec(opt_level=3))
    assert reference.expected(case)[0][0].error == 0 < precision.expected(case)[0][0].error < 1e-5


@pytest.mark.parametrize(
    ("x", "weight", "scale", "judged"),
    [(1, -3e38, -65536, False), (1e-20, 1e20, 1e20, False), (1e30, 1e-30, 1e-20, True), (3, 4, 5, True)],
)
def test_a_scale_that_is_folded_into_weights_may_leave_their_range(session, legacy, x, weight, scale, judged):
    steps = bind("a = nn.conv2d x w", padding=(1, 0, 1, 0)), bind("y = multiply a s")
    inputs = {
        "x": f32(x).reshape(1, 1, 1, 1),
        "w": f32(weight).reshape(1, 1, 1, 1),
        "s": f32(scale).reshape(1, 1, 1),
    }
    case = case_of(*steps, **inputs, spec=Spec((Pass("relay", "BackwardFoldScaleAxis"),)))
    assert precision.expected(case)[0][0].bounded().any() == judged
    assert not session.check(legacy, case, ["relay.vm"], "fast")[0].failed


def test_relay_may_multiply_two_constants_first(session, legacy):
    steps = bind("k = const", value=f32(1e30)), bind("a = multiply x k"), bind("y = multiply a k")
    assert not session.check(legacy, case_of(*steps, x=f32(1e-30, 0)), ["relay.vm"], "fast")[0].failed


def test_products_of_ordinary_numbers_keep_their_bounds_in_any_order():
    steps = bind("a = matmul x x"), bind("y = matmul a x")
    case = case_of(*steps, x=f32(1, 2, 3, 4).reshape(2, 2), spec=Spec((Pass("relax", "AdjustMatmulOrder"),)))
    (result,) = precision.expected(case)[0]
    assert result.bounded().all() and not result.error.any()
