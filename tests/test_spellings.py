"""A program means the same in each of its spellings, and Relax's passes really get them."""

from dataclasses import replace

import numpy as np
import pytest
from handwritten import bind, case_of, f32

from difftest.bugs import known, presence
from difftest.generate import partitions, respelled
from difftest.ir.dims import symbol
from difftest.ir.spec import Pass, Spec
from difftest.languages import settings
from difftest.ops.registry import OPS
from difftest.runner import obstacles
from difftest.runner.session import source_for


def example(spelling, *passes):
    case = case_of(
        bind("a = concat x x", axis=0),
        bind("b = reshape a", shape=(3, 4)),
        bind("c = triu b", k=-1),
        x=np.arange(6, dtype="float32").reshape(2, 3),
    )
    return replace(case, spec=Spec(tuple(Pass("relax", name) for name in passes), spelling=spelling))


@pytest.mark.parametrize(
    ("spelling", "text"),
    [
        ("unknown-rank", 'x0: R.Tensor(dtype="float32")'),
        ("unknown-sizes", 'x0: R.Tensor(dtype="float32", ndim=2)'),
        ("unknown-dtype", "x0: R.Tensor((2, 3))"),
        ("named-operands", "R.concat(v0_operand"),
        ("symbolic-operands", "k=-n2"),
    ],
)
def test_a_spelling_keeps_the_results(session, tvm, spelling, text):
    case = example(spelling, "EliminateCommonSubexpr")
    assert Spec.from_json(case.spec.to_json()) == case.spec
    assert text in source_for(case, "relax.vm", tvm).code
    assert text not in source_for(case, "relax.oplist", tvm).code, "a derived path takes no spec"
    for route in ("fast", "stock"):
        verdicts = session.check(tvm, case, ["relax.vm", "relax.json", "relax.oplist"], route)
        assert [verdict.status for verdict in verdicts] == ["compared"] * 3


@pytest.mark.parametrize("op", ["call_tir", "call_dps_packed"])
def test_a_kernel_with_a_spare_result_gives_the_same(session, tvm, op):
    case = case_of(bind(f"z = {op} x y", steps=("subtract",)), x=f32(1, 2), y=f32(5, 7))
    case = replace(case, spec=Spec(spelling="tupled-results"))
    assert "v0_[1]" in source_for(case, "relax.vm", tvm).code
    (verdict,) = session.check(tvm, case, ["relax.vm"], "fast")
    assert verdict.status == "compared", verdict.describe()


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (0, 0, 0)])
def test_a_zero_in_a_reshape_is_a_size(session, current, shape):
    """To Relax, a 0 in a literal shape means the operand's own size."""
    case = case_of(bind("y = reshape x", shape=shape), x=np.zeros((0, 3), "float32"))
    for route in ("fast", "stock"):
        (verdict,) = session.check(current, case, ["relax.vm"], route)
        assert verdict.status == "compared", verdict.describe()


def test_the_types_come_before_the_first_pass_that_makes_kernels(current):
    case = example("unknown-rank", "DeadCodeElimination", "LegalizeOps", "FoldConstant")
    steps = settings.steps(case.spec, source_for(case, "relax.vm", current), "relax.vm")
    assert [step.name for step in steps] == [
        "DeadCodeElimination",
        "UpdateParamType",
        "LegalizeOps",
        "FoldConstant",
    ]


def test_a_program_with_a_symbol_has_no_other_spelling(session, current):
    case = case_of(bind("y = unique x", count=symbol("k")), x=f32(1, 2))
    (verdict,) = session.check(current, replace(case, spec=Spec(spelling="unknown-rank")), ["relax.vm"])
    assert (verdict.status, verdict.message) == ("unsupported", "a spelling takes only fixed sizes")


@pytest.mark.parametrize(
    "sweep", [respelled.loosely_typed, respelled.with_other_operands, partitions.partitioned]
)
def test_the_sweeps_show_only_known_bugs(session, current, sweep):
    bugs, compared = presence.candidates(current, known.load()), 0
    for case in filter(None, (sweep(1, position, tuple(OPS)) for position in range(12))):
        case = replace(case, spec=obstacles.offered(case.spec, current))
        (verdict,) = session.check(current, case, ["relax.vm"], "fast")
        assert not verdict.failed or any(bug.matcher.recognises(case, verdict) for bug in bugs), case
        compared += verdict.status == "compared"
    assert compared >= 6
