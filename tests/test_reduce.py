"""The reducer, against predicates that need no TVM."""

import random

import numpy as np
import pytest
from handwritten import bind, block, case_of, f32

from difftest.catalog import pipelines
from difftest.edit import edits
from difftest.generate.cases import build_case
from difftest.ir.case import Case
from difftest.ir.dims import symbol
from difftest.ir.program import Block, Param, Program
from difftest.ir.spec import Pass, Spec
from difftest.ir.types import TensorType
from difftest.ops.registry import calls
from difftest.oracle import reference
from difftest.reduce.problem import Problem
from difftest.reduce.reducer import reduce


def reduced(case, holds, budget=300):
    def checked(candidate):
        reference.validated(candidate)
        return holds(candidate)

    assert holds(case)
    problem = Problem(case, checked, budget)
    reduce(problem)
    return problem


def feeds(producer, consumer):
    def holds(case):
        sources = {b.name for b in case.program.walk() if b.op == producer}
        return any(b.op == consumer and sources & set(b.args) for b in case.program.walk())

    return holds


@pytest.mark.parametrize("seed", range(12))
def test_a_two_op_fault_comes_out_of_a_large_program(seed):
    case = build_case(random.Random(seed).randrange, min_ops=60, max_ops=100)
    ops = {b.name: b.op for b in case.program.walk() if b.op in calls(case.program)}
    pair = random.Random(seed).choice(
        [(ops[a], b.op) for b in case.program.walk() for a in b.args if {a, b.name} <= ops.keys()]
    )
    best = reduced(case, feeds(*pair)).best
    assert len(calls(best.program)) <= 3
    assert (len(best.inputs), best.spec) == (1, Spec())


def test_two_thousand_ops_take_few_trials():
    names = ["exp" if i == 700 else "sqrt" if i == 701 else ("abs", "tanh")[i % 2] for i in range(2000)]
    case = case_of(*(bind(f"v{i + 1} = {op} v{i}") for i, op in enumerate(names)), v0=f32(1, 2))
    problem = reduced(case, feeds("exp", "sqrt"))
    assert calls(problem.best.program) == ["exp", "sqrt"]
    assert problem.trials < 40


def test_only_what_matters_survives():
    x = np.random.default_rng(0).normal(size=(2, 4, 5, 5))
    conv = bind("y = nn.conv2d x w", strides=(2, 2), padding=(1, 0, 1, 2), dilation=(2, 1))
    passes = tuple(Pass("relax", name) for name in ("Normalize", "FoldConstant", "DeadCodeElimination"))
    case = case_of(conv, bind("z = tanh y"), x=x, w=x[:, :, :2, :2], spec=Spec(passes, "fused", 3))

    def holds(candidate):
        strided = any(b.attrs.get("strides", (1,))[0] > 1 for b in candidate.program.walk())
        return strided and "FuseOps" in [p.name for p in pipelines.expanded(candidate.spec).passes]

    best = reduced(case, holds).best
    (binding,) = best.program.walk()
    assert (binding.attrs["padding"], binding.attrs["dilation"]) == ((0, 0, 0, 0), (1, 1))
    assert best.spec == Spec((Pass("relax", "FuseOps"),))
    assert [(a.dtype.name, a.size) for a in best.inputs[0].values()] == [("float32", 1)] * 2


def test_control_flow_that_does_not_matter_is_removed():
    arms = block(bind("a = exp x"), bind("b = sqrt a")), block(bind("c = abs x"))
    best = reduced(case_of(bind("y = if flag", *arms), x=f32(1), flag=True), feeds("exp", "sqrt")).best
    assert [b.op for b in best.program.walk()] == ["exp", "sqrt"]


def test_the_budget_is_kept_and_no_case_is_tried_twice():
    tried = []
    case = build_case(random.Random(1).randrange, min_ops=40, max_ops=40)
    problem = Problem(case, lambda candidate: tried.append(candidate.digest) or False, 9)
    reduce(problem)
    assert (len(tried), len(set(tried)), problem.best) == (9, 9, case)


def test_cutting_a_binding_keeps_the_values_around_it():
    case = case_of(bind("a = add x x"), bind("b = square a"), bind("c = negative b"), x=f32(1, 2))
    cut = edits.without(case, {"b"})
    assert calls(cut.program) == ["add", "negative"]
    assert [value.data.tolist() for value in reference.expected(cut)[0]] == [[-4, -16], [2, 4]]


def test_cutting_settles_symbols_that_nothing_else_gives():
    case = case_of(bind("a = concat x x"), bind("b = abs a"), x=f32(1, 2), types={"x": "float32[n]"})
    cut = edits.without(case, {"a"})
    assert reference.expected(cut)[0][0].data.tolist() == [1, 2, 1, 2]


def test_a_failure_that_needs_a_symbol_keeps_one_plain_axis():
    n = symbol("n")
    params = Param("x", TensorType((n,), "float32")), Param("y", TensorType((3, 4 * n, 2), "float32"))
    inputs = {"x": np.ones(9, "float32"), "y": np.ones((3, 36, 2), "float32")}
    case = reference.retyped(Case(Program(Block(params, (bind("z = exp y"),), "z")), (inputs,)))

    def holds(candidate):
        return any(b.op == "exp" and not b.type.is_static for b in candidate.program.walk())

    best = reduced(case, holds).best
    assert [str(param.type) for param in best.program.main.params] == ["float32[n]"]
    assert best.inputs[0]["y"].shape == (1,)
