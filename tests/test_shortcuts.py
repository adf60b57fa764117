"""The fast route tests the same modules as the stock one, and leaves TVM as it found it."""

import random

import numpy as np
import pytest
from handwritten import bind, case_of, f32

from difftest.bugs import known
from difftest.generate.cases import build_case
from difftest.ir.spec import Spec
from difftest.languages import support
from difftest.runner.session import source_for
from difftest.worker.messages import RunScript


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
    assert session.run_script(tvm, script) is None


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
    assert session.worker(tvm).request(RunScript(folds)).ending is None


def test_a_remembered_kernel_is_not_taken_for_another(session, tvm):
    for op in ("exp", "negative", "exp"):
        steps = bind("k = const", value=f32(1, 2)), bind(f"a = {op} k"), bind("b = add a x")
        case = case_of(*steps, x=f32(3, 4), spec=Spec(pipeline="fused"))
        paths = [path for path in ("relax.vm", "relay.vm", "relay.interpreter") if path in tvm.paths]
        assert {verdict.status for verdict in session.check(tvm, case, paths, "fast")} == {"compared"}


def test_the_quick_readers_give_what_the_stock_ones_give(session, tvm):
    cases = [build_case(random.Random(seed).randrange, spec=Spec(), max_ops=4) for seed in range(25)]
    codes = [
        source_for(case, "relax.vm", tvm).code
        for case in cases
        if not support.program_obstacle(case.program, "relax.vm", tvm.abilities)
    ]
    script = f"""
import tvm
from difftest.worker import assembly, kernels, paths
def copy(mod, through):
    try:
        return through(mod)
    except Exception:
        return None
read = 0
for code in {codes!r}:
    if (mod := copy(code, assembly.construct)) is None:
        continue
    mod = copy(mod, tvm.relax.transform.LegalizeOps()) or mod
    for through in (paths.through_script, paths.through_json):
        with kernels.cheaply():
            quick = copy(mod, through)
        stock = copy(mod, through)
        assert (quick is None) == (stock is None), code
        if stock is not None:
            assert quick.script() == stock.script(), code
            read += 1
assert read > {len(codes)}, read
"""
    assert session.run_script(tvm, script) is None


@pytest.mark.parametrize("name", ["meshgrid-xy-type", "median-keepdims", "eye-like-dtype"])
def test_a_kernel_that_does_not_fit_its_call_keeps_its_checks(session, current, name):
    (bug,) = (bug for bug in known.load() if bug.name == name)
    fast, stock = (session.check(current, bug.case, ["relax.vm"], route)[0] for route in ("fast", "stock"))
    assert fast.failed and fast.signature == stock.signature


def test_only_kernels_that_fit_their_calls_lose_their_checks(session, tvm):
    steps = bind("a = exp x"), bind("b = abs y"), bind("c = tuple a b")
    case = case_of(*steps, x=f32(1, 2), y=f32(3), types={"y": "float32[n]"})
    script = f"""
import tvm
from difftest.worker import argument_checks, assembly
mod = assembly.construct({source_for(case, "relax.vm", tvm).code!r})
with tvm.target.Target("llvm"):
    (name,) = argument_checks.needless_in_relax(tvm.relax.get_pipeline("default_build")(mod))
assert name.endswith("exp")
"""
    assert session.run_script(tvm, script) is None


def test_relay_keeps_the_checks_of_an_op_that_is_lowered_to_another_type(session, legacy):
    script = """
from tvm import relay, te
from difftest.worker.argument_checks import lowered_as_declared
def call(*shape):
    return relay.transform.InferTypeLocal(made := relay.exp(relay.var("x", shape=shape))) and made
assert lowered_as_declared(call(2, 3), [te.placeholder((2, 3))])
assert not lowered_as_declared(call(2, 3), [te.placeholder((3, 2))])
assert not lowered_as_declared(call(2, 3), [te.placeholder((2, 3), "float64")])
assert not lowered_as_declared(call(relay.Any()), [te.placeholder((te.var(),))])
"""
    assert session.run_script(legacy, script) is None


def test_relays_shared_lowering_builds_whatever_the_stock_compilers_build(session, legacy):
    """A build that fails here would be made again by stock TVM, and only the speed would tell."""
    cases = [build_case(random.Random(seed).randrange, spec=Spec(), max_ops=4) for seed in range(40)]
    jobs = [
        (path, source_for(case, path, legacy).code)
        for case in cases
        for path in ("relay.vm", "relay.graph")
        if not support.program_obstacle(case.program, path, legacy.abilities)
    ]
    script = f"""
import tvm
from difftest.worker import kernels, modules, paths, relay_builds, stages
target, built = tvm.target.Target("llvm -opt-level=0"), []
for path, code in {jobs!r}:
    build, stages.current.builds = relay_builds.reloaded_vm if path == "relay.vm" else relay_builds.graph, {{}}
    try:
        with kernels.cheaply():
            build(modules.execute(code)["mod"], target)
    except Exception as error:
        try:
            getattr(paths, path.replace(".", "_"))(modules.execute(code)["mod"], target)
        except Exception:
            continue
        raise AssertionError(path + code) from error
    built.append(code)
assert len(built) > 20 and all(any(part in code for code in built) for part in ("relay.Any", ".let(", "relay.If"))
"""
    assert session.run_script(legacy, script) is None


@pytest.mark.parametrize("name", ["relay-graph-let-tuple", "relay-graph-nested-item"])
def test_the_graph_compilers_own_bugs_show_on_the_fast_route(session, legacy, name):
    (bug,) = (bug for bug in known.load() if bug.name == name)
    graph, vm = session.check(legacy, bug.case, ["relay.graph", "relay.vm"], "fast")
    assert graph.failed and vm.status == "compared"


def test_an_executable_that_does_not_load_again_still_runs_on_the_fast_route(session, tvm):
    steps = bind("k = const", value=np.zeros((1, 0), "float32")), bind("a = exp x"), bind("b = tuple k a")
    case = case_of(*steps, x=f32(1, 2))
    script = f"""
import tvm
from difftest.worker import assembly, paths, shortcuts, stages
stages.current.runners = [paths.relax_vm, paths.relax_vm_compiled, paths.relax_reload]
mod = assembly.construct({source_for(case, "relax.vm", tvm).code!r})
assert {{"bytecode", "compiled"}} <= shortcuts._relax_builds(mod, tvm.target.Target("llvm")).keys()
"""
    assert session.run_script(tvm, script) is None
    verdicts = session.check(tvm, case, ["relax.vm", "relax.vm-compiled"], "fast")
    assert {verdict.status for verdict in verdicts} == {"compared"}


def test_relays_prelude_keeps_only_the_functions_that_a_program_calls(session, legacy):
    cases = (build_case(random.Random(seed).randrange, spec=Spec()) for seed in range(500))
    case = next(
        case
        for case in cases
        if any(b.op == "list.foldl" for b in case.program.main.bindings)
        and not support.program_obstacle(case.program, "relay.vm", legacy.abilities)
    )
    script = f"""
from difftest.worker import assembly, modules
code = {source_for(case, "relay.vm", legacy).code!r}
quick, stock = assembly.construct(code), modules.execute(code)["mod"]
assert quick.get_global_var("foldl") and len(quick.functions) < len(stock.functions) / 4
"""
    assert session.run_script(legacy, script) is None
