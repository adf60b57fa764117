"""A user's tests, written against the first release's Python API. pytest runs this file in a project of its own."""

import numpy as np
import pytest
from hypothesis import given, settings

import difftest
from difftest import Checker, Failure, Untested, programs
from difftest.extend import (
    Domain,
    Op,
    Sampler,
    TensorType,
    Value,
    add,
    divide,
    exact,
    monotone,
    multiply,
    rearrange,
    require,
    smooth,
    subtract,
    unary,
)

CASE = "sum.json"


def test_an_op_can_be_declared():
    def infer(attrs, x: TensorType) -> TensorType:
        require(x.rank == 1, "it takes a vector")
        return TensorType(x.shape, x.dtype)

    def evaluate(attrs, x: Value) -> Value:
        two = exact(2, x.dtype)
        same = divide(multiply(subtract(add(x, two), two), two), two)
        return rearrange(lambda positions: positions[::-1], monotone(np.maximum, same, two))

    def sample(g: Sampler):
        return [g.tensor(1, 1, domain=Domain(low=0, high=8, nonzero=True))], {}

    op = Op("reversed", infer, evaluate, sample, dtypes=("float32",), attrs={})
    assert op.infer(None, TensorType((2,), "float32")).shape == (2,)
    assert op.evaluate(None, exact([1.0, 3.0], "float32")).data.tolist() == [3, 2]
    assert unary("halved", lambda x: divide(x, exact(2, x.dtype))).name == "halved"
    assert callable(smooth)


@settings(max_examples=2)
@given(programs(ops=["add"], dtypes=["float32"], min_ops=1, max_ops=2, control_flow=False))
def test_programs_agree(difftest: Checker, case):
    assert case.to_json()["format"] == "difftest-case"
    difftest.assert_agrees(case, paths=["relax.vm"], tvm="quick")


def test_a_wrong_pass_fails(difftest: Checker):
    options = {"args": {"op": "subtract"}, "after": ["Normalize"], "dialect": "relax", "paths": ["relax.vm"]}
    with pytest.raises(Failure) as caught:
        difftest.assert_pass(CASE, "my_passes:Swap", tvm="quick", **options)
    assert isinstance(caught.value, AssertionError)
    assert caught.value.repro.is_file()
    assert caught.value.case.to_json()["spec"] == {"version": 1}


def test_a_wrong_path_fails(difftest: Checker):
    with pytest.raises(Failure):
        difftest.assert_path(CASE, "my_passes:vm_of_swapped", dialect="relax", tvm="quick")


def test_the_names():
    assert issubclass(Untested, UserWarning)
    assert {"Checker", "Failure", "Untested", "programs"} <= set(difftest.__all__)
