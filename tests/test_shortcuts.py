"""The fast route tests the same modules as the stock one, and leaves TVM as it found it."""

import random

from handwritten import bind, case_of, f32

from difftest.dialects import support
from difftest.ir.spec import Spec
from difftest.runner.session import source_for
from difftest.strategies.cases import build_case


def test_a_module_made_without_the_parser_is_the_one_that_the_parser_makes(session, tvm):
    cases = [build_case(random.Random(seed).randrange, spec=Spec()) for seed in range(120)]
    codes = [
        source_for(case, "relax.vm", tvm).code
        for case in cases
        if not support.program_obstacle(case.program, "relax.vm", tvm.abilities)
    ]
    script = f"""
import tvm
from difftest.worker import assembly
parsed, assembled = assembly._parsed, 0
assembly._parsed = lambda code: None
for code in {codes!r}:
    if (mod := assembly.construct(code)) is not None:
        tvm.ir.assert_structural_equal(mod, parsed(code))
        assembled += 1
assert assembled > {len(codes) // 4}, assembled
"""
    assert session.ask(tvm, kind="script", code=script).ending is None


def test_tvm_is_stock_again_after_a_fast_request(session, tvm):
    steps = bind("k = const", value=f32(1, 2)), bind("a = exp k"), bind("b = add a x")
    case = case_of(*steps, x=f32(3, 4), spec=Spec(pipeline="fused"))
    folds = f"""
import tvm
from difftest.worker import kernels, modules
kernels._built.clear()
mod = modules.execute({source_for(case, "relax.vm", tvm).code!r})["mod"]
tvm.relax.get_pipeline("zero")(mod)
assert not kernels._built
"""
    assert session.check(tvm, case, ["relax.vm"], "fast")[0].status == "compared"
    assert session.worker(tvm).request(kind="script", code=folds).ending is None


def test_a_remembered_kernel_is_not_taken_for_another(session, tvm):
    for op in ("exp", "negative", "exp"):
        steps = bind("k = const", value=f32(1, 2)), bind(f"a = {op} k"), bind("b = add a x")
        case = case_of(*steps, x=f32(3, 4), spec=Spec(pipeline="fused"))
        paths = [path for path in ("relax.vm", "relay.vm", "relay.interpreter") if path in tvm.paths]
        assert {verdict.status for verdict in session.check(tvm, case, paths, "fast")} == {"compared"}
