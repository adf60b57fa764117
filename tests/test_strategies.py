"""What generation promises: valid programs, the whole language, repeatable batches, and good shrinking."""

import json
import random
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import find, given, settings

from difftest import programs
from difftest.base.errors import BadInput
from difftest.campaign.plan import Plan
from difftest.campaign.tally import FEATURES, Tally
from difftest.generate import shaped
from difftest.generate.operands import Generator
from difftest.generate.sweep import batched_tour, pairs, singles
from difftest.ir.case import Case
from difftest.ir.dims import symbol
from difftest.ops.registry import OPS, calls
from difftest.oracle import reference

PLAN = Plan(7, {}, tuple(OPS), {})


@given(programs(max_ops=12))
@settings(max_examples=200)
def test_a_program_is_valid_and_survives_its_file(case):
    copy = reference.validated(Case.from_json(json.loads(json.dumps(case.to_json(), allow_nan=False))))
    assert copy.digest == case.digest


def test_batches_reach_every_op_and_feature_and_can_be_judged():
    tally, judged, elements = Tally(), 0, 0
    for case in (case for index in range(25) for case in PLAN.batch(index)):
        tally.count_program(case)
        for value in reference.expected(case)[0]:
            judged, elements = judged + value.judged().sum(), elements + value.data.size
    assert OPS.keys() - tally.counts["ops"].keys() == set()
    assert set(FEATURES) - tally.counts["features"].keys() == set()
    assert judged / elements >= 0.95


def test_a_batch_depends_only_on_its_seed_and_index():
    first = [case.digest for case in PLAN.batch(3)]
    assert not set(first) & {case.digest for case in PLAN.batch(4)}
    assert [case.digest for case in PLAN.batch(3)] == first


@given(programs(ops=["nn.conv2d", "exp"], dtypes=["float64"], control_flow=False))
@settings(max_examples=30)
def test_only_what_was_asked_for_appears(case):
    assert set(calls(case.program)) <= {"nn.conv2d", "exp"}
    assert not any(binding.blocks for binding in case.program.walk())


def test_a_misspelt_op_gets_a_suggestion():
    with pytest.raises(BadInput, match=r"did you mean 'nn\.conv2d'"):
        programs(ops=["conv2d"])


def test_a_users_own_property_shrinks_to_a_small_program():
    case = find(programs(ops=["add", "exp", "sum", "reshape", "matmul"]), lambda c: "sum" in calls(c.program))
    # Hypothesis cannot turn a computed operand into an input, so the producer may stay.
    assert calls(case.program)[-1] == "sum" and len(calls(case.program)) <= 2
    assert len(case.inputs) == 1


def test_an_empty_tensor_with_a_symbol_is_not_taken_for_static():
    g = Generator(random.Random(0).randrange, list(OPS), list(OPS), ("float32",))
    for run in g.builder.runs:
        run.sizes["n"] = 2
    x = g.fresh((0, symbol("n")), "float32")
    assert g.builder.attempt(lambda: g.call("strided_slice", x)) is None


def test_a_round_of_singles_takes_every_dtype():
    cases = [singles(0, position, ["maximum"]) for position in range(5)]
    assert {b.type.dtype for case in cases for b in case.program.walk() if b.op == "maximum"} == set(
        OPS["maximum"].dtypes
    )


def test_a_round_of_pairs_joins_every_two_ops():
    ops, joined = ["exp", "abs", "sum", "flatten", "tanh", "negative"], Counter()
    for position in range(5):
        steps = [b for b in pairs(0, position, ops).program.walk() if b.op in ops]
        joined.update((a.op, b.op) for a, b in pairwise(steps) if a.name in b.args)
    assert len(joined) >= len(ops) ** 2 - 1


def test_a_round_of_batched_tours_gives_ops_a_symbolic_batch():
    batched = set()
    for case in (batched_tour(0, position) for position in range(22)):
        types = case.program.types()
        calls = (b for b in case.program.walk() if b.op in OPS and b.args)
        batched |= {b.op for b in calls if types[b.args[0]].shape[:1] == (symbol("n"),)}
    assert {"nn.attention", "nn.conv2d", "nn.batch_norm", "sum", "exp"} <= batched
    assert len(batched) > len(OPS) * 0.7


PAD_INTO_POOL = ["nn.pad", "nn.avg_pool2d|nn.max_pool2d"]


def test_a_chain_is_in_every_program_and_often_as_a_rewrite_needs_it():
    foldable = []

    @given(programs(chain=PAD_INTO_POOL, ops=["add"]))
    @settings(max_examples=30)
    def holds_it(case):
        assert shaped.holds(case.program.main.bindings, PAD_INTO_POOL)
        pad = next(b for b in case.program.walk() if b.op == "nn.pad")
        foldable.append(pad.attrs["pad_mode"] == "constant" and not any(pad.attrs["pad_width"][:4]))

    holds_it()
    assert sum(foldable) >= 5


@given(programs(like="AdjustMatmulOrder"))
@settings(max_examples=10)
def test_a_program_can_be_like_those_that_a_pass_rewrites(case):
    assert "matmul" in calls(case.program)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chain": ["pad"]}, "nn.pad"),
        ({"chain": []}, "list of op names"),
        ({"chain": ["exp"], "dtypes": ["int8"]}, "no program"),
        ({"like": "AdjustMatmul"}, "AdjustMatmulOrder"),
    ],
)
def test_a_shape_that_cannot_be_made_is_refused(options, message):
    with pytest.raises(BadInput, match=message):
        programs(**options)
