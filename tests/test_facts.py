"""The words that known bugs' triggers are written in."""

import numpy as np
import pytest
from handwritten import bind, block, case_of, f32

from difftest.ir.program import Function
from difftest.ir.spec import Pass, Spec
from difftest.ir.types import parse_type
from difftest.oracle import reference


def held(case, name="y"):
    return {fact for fact in reference.facts_of(case)[name] if fact.startswith("operand")}


@pytest.mark.parametrize(
    ("dtype", "data", "words"),
    [
        ("float32", [], ""),
        ("float32", [-0.0, 87], ""),
        ("float32", [1, -88], "negative beyond-exp"),
        ("float16", [10], "beyond-exp"),
        ("float16", [65504], "limit beyond-exp"),
        ("float32", [np.nan], "limit"),
        ("float32", [np.nan, -1], "limit negative"),
        ("float64", [-np.inf], "limit negative beyond-exp"),
        ("int8", [-127, 126], "negative"),
        ("int8", [-128], "limit negative"),
        ("uint64", [2**64 - 2], ""),
        ("uint64", [2**64 - 1], "limit"),
        ("uint8", [0], "limit"),
    ],
)
def test_what_an_operand_holds(dtype, data, words):
    case = case_of(bind("y = equal a b"), a=np.ones(len(data), dtype), b=np.array(data, dtype))
    assert held(case) == {f"operand1={word}" for word in words.split()}


def test_a_converted_operand_has_the_range_of_a_float16():
    spec = Spec(passes=(Pass("relax", "ToMixedPrecision"),))
    assert held(case_of(bind("y = abs x"), x=f32(10), spec=spec)) == {"operand0=beyond-exp"}


@pytest.mark.parametrize(
    ("runs", "more"), [(False, set()), (True, {"operand1=negative", "operand1=beyond-exp"})]
)
def test_what_a_block_computes_is_known_if_it_runs(runs, more):
    arm = block(bind("k = const", value=f32(-1)), bind("n = negative x"), bind("y = add k n"))
    case = case_of(bind("z = if c", arm, block(bind("e = abs x"))), c=runs, x=f32(100), dataflow=False)
    assert (held(case), held(case, "n")) == ({"operand0=negative"} | more, {"operand0=beyond-exp"})


def test_the_parameter_of_a_function_holds_what_any_call_gives_it():
    body = block(bind("y = argmax p"), params={"p": "int8[1]"})
    calls = bind("u = call a", function="f"), bind("v = call b", function="f")
    a, b = np.array([-1], "int8"), np.array([127], "int8")
    case = case_of(*calls, functions=[Function("f", body, parse_type("int64[]"))], a=a, b=b)
    assert held(case) == {"operand0=negative", "operand0=limit"}


@pytest.mark.parametrize(("axes", "unordered"), [((0, -1), False), ((-1, 0), True), ((-2, 1), False)])
def test_the_order_of_axes_counts_negative_ones_from_the_end(axes, unordered):
    case = case_of(bind("y = permute_dims x", axes=axes), x=np.ones((2, 2), "float32"))
    assert ("unordered:axes" in reference.facts_of(case)["y"]) == unordered
