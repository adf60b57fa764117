"""Each pass is drawn, legally, with a pattern that makes it fire on real TVM."""

import random

import numpy as np
import pytest
from handwritten import bind, case_of, f32

from difftest.base.errors import BadInput
from difftest.campaign.broad import BroadPlan
from difftest.catalog import pipelines
from difftest.catalog.passes import named
from difftest.generate import variants
from difftest.generate.choices import Choices
from difftest.generate.passes import draw_passes, drawn
from difftest.generate.pattern_sweep import patterned, planted
from difftest.generate.patterns import PATTERNS, Pattern
from difftest.generate.patterns.steps import chain, variable
from difftest.generate.sweep import single
from difftest.ir.spec import DIALECTS, Pass, Spec
from difftest.ops.registry import OPS
from difftest.oracle import preconditions, reference

DRAWS = 8
# A module that comes from TVM's parser is already normal.
NEVER_NEEDED = {"Normalize", "NormalizeGlobalVar"}


def dialects_of(tvm):
    return [dialect for dialect in DIALECTS if dialect in tvm.survey.passes]


def cases_with(dialect, name):
    """Seeded draws that have the pass, from the patterns that name it if there are any."""
    own = [p for p in PATTERNS if name in getattr(p, dialect).replace("|", " ").split()]
    for draw in range(DRAWS):
        for i, pattern in enumerate(own or PATTERNS[::-1]):
            case = planted(pattern, f"{name}/{i}/{draw}")
            if any((p.dialect, p.name) == (dialect, name) for p in case.spec.passes):
                yield case


def test_a_round_plants_every_pattern_in_a_valid_program():
    for position in range(len(PATTERNS)):
        case = patterned(5, position)
        reasons = {preconditions.obstacle(case.program, case.spec, dialect) for dialect in DIALECTS}
        # An op that is drawn after the pattern may read its tensor of unknown shape.
        assert not any(reason and "whose shape" not in reason for reason in reasons)
        assert reference.validated(case).digest == case.digest == patterned(5, position).digest


def test_a_pattern_uses_only_the_ops_asked_for():
    ops = ["matmul", "add"]
    cases = list(filter(None, (patterned(0, position, ops) for position in range(0, len(PATTERNS), 3))))
    used = {b.op for case in cases for b in case.program.walk()}
    assert set(ops) <= used <= {*ops, "const", "tuple", "item", "call", "lambda", "apply", "if"}


def test_every_pass_is_drawn_or_has_a_reason_why_not(tvm):
    for dialect in dialects_of(tvm):
        for name in tvm.survey.passes[dialect]:
            assert (name in drawn(dialect)) != bool(named(dialect, name).not_drawn), f"{dialect}.{name}"


def test_every_pass_that_is_drawn_fires(session, tvm):
    """A round trip that comes back equal is not built, so this compiles nothing."""
    for dialect in dialects_of(tvm):
        session.passes.clear()
        wanted = drawn(dialect) & set(tvm.survey.passes[dialect]) - NEVER_NEEDED
        for name in sorted(wanted, reverse=True):
            cases = cases_with(dialect, name)
            while not session.passes[dialect, name, True]:
                case = next(cases, None)
                assert case, f"{dialect}.{name} changed nothing"
                session.check(tvm, case, [f"{dialect}.json"], "fast")
        assert len(wanted) >= {"relax": 36, "relay": 30}[dialect]


def _views_and_arithmetic(g):
    x = g.emit("add", *(variable(g, (2, 3), "float32") for _ in range(2)))
    g.emit("sort", g.emit("multiply", g.emit("flatten", x), g.emit("reshape", x, shape=(6,))))


@pytest.mark.parametrize(
    "goal",
    [
        "AttachAttrLayoutFreeBuffers", "SpecializePrimFuncBasedOnCallSite", "FuseTIR", "RewriteDataflowReshape",
        "RemovePurityChecking", "CallTIRRewrite", "StaticPlanBlockMemory", "LowerAllocTensor", "KillAfterLastUse",
        "LowerRuntimeBuiltin",
    ],
)  # fmt: skip
def test_the_build_finishes_a_module_that_is_lowered_in_part(session, current, goal):
    case = planted(
        Pattern(_views_and_arithmetic, goal), "1", ["add", "multiply", "flatten", "reshape", "sort"]
    )
    assert goal in pipelines.running(case.spec, "relax")
    assert [verdict.status for verdict in session.check(current, case, ["relax.vm"], "fast")] == ["compared"]


@pytest.mark.parametrize(
    ("op", "dialect", "names", "reason"),
    [
        ("add", "relax", "ToNonDataflow CallTIRRewrite RemovePurityChecking", "after RemovePurityChecking"),
        ("add", "relax", "RemovePurityChecking KillAfterLastUse", "after ToNonDataflow"),
        ("nn.conv2d_transpose", "relax", "ConvertLayout", "does not legalize"),
        ("quantize", "relay", "FakeQuantizationToInteger", "rounds"),
    ],
)
def test_an_unmet_precondition_is_named(op, dialect, names, reason):
    program = single(op, "float32", 4, 0, plain=True).program
    assert reason in preconditions.obstacle(
        program, Spec(tuple(Pass(dialect, name) for name in names.split())), dialect
    )


def test_no_pass_lowers_a_module_before_the_fusing_pipeline():
    pattern = Pattern(chain("add"), "KillAfterLastUse FuseTIR AdjustMatmulOrder")
    program = planted(pattern, "0").program
    draws = [draw_passes(Choices(random.Random(i).randrange), program, [pattern], True) for i in range(30)]
    names = {p.name for passes in draws for p in passes if p.dialect == "relax"}
    assert "AdjustMatmulOrder" in names and not names & {"LegalizeOps", "FuseTIR", "KillAfterLastUse"}


def test_a_decomposition_meets_only_batch_norms_of_its_own_mode():
    pattern = Pattern(chain("nn.batch_norm"), "DecomposeOpsForInference DecomposeOpsForTraining")
    met = set()
    for case in (planted(pattern, str(seed), ["nn.batch_norm"]) for seed in range(20)):
        modes = {b.attrs["training"] for b in case.program.walk() if b.op == "nn.batch_norm"}
        met |= {(p.name, mode) for p in case.spec.passes if "Decompose" in p.name for mode in modes}
    assert met == {("DecomposeOpsForInference", False), ("DecomposeOpsForTraining", True)}


def _by_pattern(patterns):
    return {
        "version": 1,
        "passes": [{"dialect": "relax", "name": "FuseOpsByPattern", "args": {"patterns": patterns}}],
    }


@pytest.mark.parametrize(
    "patterns", [None, [], ["*"], [[]], [["add", 1]], [["add')(os", "*"]], [["add", ["*"]]]]
)
def test_a_bad_pattern_of_calls_is_refused(patterns):
    with pytest.raises(BadInput, match="pattern"):
        Spec.from_json(_by_pattern(patterns))


def test_a_pattern_of_calls_groups_what_it_fits(session, current):
    steps = bind("k = const", value=f32(1, 2)), bind("a = add x k"), bind("b = concat a x")
    for pattern, status, changed in [
        (["concat", ["tuple", ["add", "*", "const"], "*"]], "compared", 1),
        (["add", "const", "const"], "compared", 0),
        (["no_such_op", "*"], "unsupported", 0),
    ]:
        session.passes.clear()
        case = case_of(*steps, x=f32(3, 4), spec=Spec.from_json(_by_pattern([pattern])))
        assert session.check(current, case, ["relax.vm"], "fast")[0].status == status
        assert session.passes["relax", "FuseOpsByPattern", True] == changed


@pytest.mark.parametrize(
    ("bound", "later", "reason"),
    [
        (False, "FuseTIR", "legalized"),
        (True, "LegalizeOps FuseTIR", "constant"),
        (False, "LegalizeOps FuseTIR", None),
        (True, "LegalizeOps", None),
    ],
)
def test_only_plain_groups_of_a_pattern_reach_fuse_tir(session, current, bound, later, reason):
    grouping = Pass("relax", "FuseOpsByPattern", {"patterns": [["add", "*", "*"]], "bind_constants": bound})
    spec = Spec((grouping, *(Pass("relax", name) for name in later.split())))
    case = case_of(bind("k = const", value=f32(1, 2)), bind("a = add x k"), x=f32(3, 4), spec=spec)
    (verdict,) = session.check(current, case, ["relax.vm"], "fast")
    assert verdict.status == ("unsupported" if reason else "compared") and (reason or "") in verdict.message


def test_a_pattern_that_cannot_be_made_a_function_is_unsupported(session, current):
    steps = bind("a = exp x"), bind("b = negative a"), bind("c = add a b")
    case = case_of(*steps, x=f32(1), spec=Spec.from_json(_by_pattern([["add", ["exp", "*"], "*"]])))
    (verdict,) = session.check(current, case, ["relax.vm"], "fast")
    assert verdict.status == "unsupported" and "cyclic" in verdict.message


@pytest.mark.parametrize(("fill", "fits"), [(-1.5, False), (300.0, False), (-0.5, True), (255.0, True)])
def test_a_constant_fill_value_must_fit_its_dtype(fill, fits):
    steps = bind("k = const", value=np.array(fill, "float32")), bind("y = full_like x k")
    case = case_of(*steps, x=np.zeros(1, "uint8"))
    assert (preconditions.obstacle(case.program, case.spec, "relax") is None) == fits


def test_the_opening_batch_has_every_op_and_every_pass_that_has_programs(current):
    cases = BroadPlan(4, {current: ["relax.vm"]}, tuple(OPS), {}).batch(0)
    ops = {b.op for case in cases for b in case.program.walk()}
    running = set().union(*(pipelines.running(case.spec, "relax") for case in cases))
    assert len(OPS.keys() - ops) <= 2  # A draw may find no operands that fit.
    assert drawn("relax") - running == set()


@pytest.mark.parametrize(
    "make", [variants.later_patterns, variants.stressed, variants.run_twice, variants.among_idle_passes]
)
def test_the_variants_are_valid_programs(make):
    cases = list(filter(None, (make(5, position, tuple(OPS)) for position in range(18))))
    assert len(cases) >= 14  # Now and then no draw fits a pattern.
    assert all(reference.validated(case).digest == case.digest for case in cases)


def test_a_pass_is_run_twice_but_the_end_of_the_lowering_is_not():
    repeated = set()
    for case in filter(None, (variants.run_twice(0, position, tuple(OPS)) for position in range(40))):
        names = [step.name for step in case.spec.passes if step.dialect == "relax"]
        repeated |= {name for name in names if names.count(name) > 1}
    assert {"FuseTIR", "ConvertLayout"} <= repeated and not repeated & set(pipelines.TO_THE_VM)
