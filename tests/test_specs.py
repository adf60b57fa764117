"""Each field of a compile spec has a real effect in each dialect, or is refused there with the reason."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from handwritten import bind, case_of, f32, saved
from hypothesis import given
from hypothesis import strategies as st

from difftest.base.errors import BadInput
from difftest.catalog import passes, pipelines
from difftest.generate import groups
from difftest.ir.dims import symbol
from difftest.ir.groups import Group, Input
from difftest.ir.spec import Pass, Spec
from difftest.ir.stages import Step
from difftest.ir.types import TensorType
from difftest.languages import settings
from difftest.languages import source as sources
from difftest.oracle import precision, preconditions, reference
from difftest.oracle.verdicts import Verdict
from difftest.reduce.problem import Problem
from difftest.reduce.reducer import reduce
from difftest.runner import obstacles
from difftest.runner.session import source_for
from difftest.subjects import excerpts, repro
from difftest.subjects.programs import ProgramSubject
from difftest.triage import confirmation

X = np.arange(16, dtype="float32").reshape(4, 4) / 3
STEPS = bind("a = exp x"), bind("b = negative a"), bind("c = abs b"), bind("d = sqrt c")


def spec_of(**fields):
    spec = Spec.from_json({"version": 1, **fields})
    pipelines.check(spec)
    return spec


def chain(**fields):
    (case,) = groups.cases_of(case_of(*STEPS, x=X, spec=spec_of(**fields)))
    return case


def product(**fields):
    (case,) = groups.cases_of(case_of(bind("y = matmul x w"), x=X, w=X + 0.1, spec=spec_of(**fields)))
    return case


@pytest.fixture(params=["relax", "relay"])
def on(request):
    """An install, and the path of its dialect's VM."""
    return request.getfixturevalue("current" if request.param == "relax" else "legacy"), f"{request.param}.vm"


@pytest.fixture
def machine_code(session, on):
    """The LLVM module, or assembly, that a case is built to. The case must give the right result too."""
    tvm, path = on

    def build(case, form="ll"):
        assert session.check(tvm, case, [path], "fast")[0].status == "compared"
        source, spec = source_for(case, path, tvm), pipelines.spec_for(path, case.spec)
        steps = [
            f"mod = {source.dialect}_pass(mod, {step.expression}, target)"
            for step in settings.steps(spec, source, path)
        ]
        library = (
            "relay.vm.compile(mod, target).lib"
            if path == "relay.vm"
            else "relax.build(mod, target).mod.imports[0]"
        )
        code = [
            source.code,
            f"target = tvm.target.Target({settings.target(spec)})",
            f"with tvm.transform.PassContext(**{settings.context(spec, source, path)}):",
            *(f"    {line}" for line in (*steps, f"library = {library}")),
            f"print((getattr(library, 'get_source', None) or library.inspect_source)({form!r}))",
        ]
        assert session.run_script(tvm, excerpts.standalone("\n".join(code))) is None
        return session.worker(tvm).output(2**22)

    return build


def kernels(code):
    """For each kernel, which ops of the chain it holds."""
    names = set(re.findall(r"^define .*@(?:__tvm_ffi_)?(\w+)\(", code, re.MULTILINE))
    found = (re.findall(r"exp|negative|abs|sqrt", name) for name in names if not name.endswith("_compute_"))
    return sorted(" ".join(ops) for ops in found if ops)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"fuse": True}, ["exp negative abs sqrt"]),
        ({"fuse": False, "pipeline": "fused"}, ["abs", "exp", "negative", "sqrt"]),
        ({"pipeline": "fused", "disabled_passes": ["FuseOps"]}, ["abs", "exp", "negative", "sqrt"]),
        ({"fusion": {"excluded_ops": ["negative"]}}, ["abs sqrt", "exp", "negative"]),
        ({"fusion": {"max_group_size": 2}}, ["abs sqrt", "exp negative"]),
        ({"fusion": {"start_index": 1, "end_index": 3}}, ["exp", "negative abs", "sqrt"]),
    ],
)
def test_fusion_settings_decide_the_kernels(machine_code, fields, expected):
    assert kernels(machine_code(chain(**fields))) == expected


@pytest.mark.parametrize("on", ["relax"], indirect=True)
def test_a_small_group_is_not_fused(machine_code):
    assert kernels(machine_code(chain(fusion={"min_group_size": 4}))) == ["exp negative abs sqrt"]
    assert len(kernels(machine_code(chain(fusion={"min_group_size": 5})))) == 4


def test_relay_refuses_a_least_group_size(session, legacy):
    (verdict,) = session.check(legacy, chain(fusion={"min_group_size": 2}), ["relay.vm"])
    assert (verdict.status, "no least group size" in verdict.message) == ("unsupported", True)


def test_the_target_decides_the_instructions(machine_code, on):
    if obstacles.of_target("llvm -mattr=+avx", on[0]):
        pytest.skip("needs AVX")
    assert "vsqrt" in machine_code(chain(target="llvm -mattr=+avx"), "asm")
    assert "vsqrt" not in machine_code(chain(), "asm")


def test_a_cpu_that_this_machine_lacks_is_refused(session, current):
    # No CPU has both AMD's old extensions and AVX-512.
    (verdict,) = session.check(current, chain(target="llvm -mcpu=bdver2 -mattr=+avx512f"), ["relax.vm"])
    assert verdict.status == "unsupported"


def test_back_end_options_are_passed_through(machine_code, on):
    option = next(name for name in on[0].survey.options if name.endswith(".disable_assert"))
    assert len(machine_code(chain(backend_options={option: True}))) < len(machine_code(chain())) / 2


def test_disabled_passes_do_not_run(machine_code, on):
    """Each dialect has a pass that spares the kernel for a reshape or for a product with one."""
    steps = (
        bind("k = const", value=f32(1)),
        bind("a = multiply x k"),
        bind("b = reshape a", shape=(16,)),
        bind("c = exp b"),
    )
    usual = machine_code(case_of(*steps, x=X))
    changed = machine_code(
        case_of(*steps, x=X, spec=Spec(disabled_passes=passes.optional("relax") + passes.optional("relay")))
    )
    assert usual != changed


def test_serializing_builds_a_copy_and_runs_the_reloaded_binary(session, on):
    tvm, path = on
    case = chain(serialize=True)
    (verdict,) = session.check(tvm, case, [path])
    script, _ = confirmation.script_and_rate(session, tvm, ProgramSubject(case), verdict)
    assert verdict.status == "compared"
    assert "load_json" in script and "load_module" in script
    assert session.run_script(tvm, script) is None


@pytest.mark.parametrize("name", [record.name for record in passes.with_a_convention()])
def test_a_pass_that_changes_the_signature_is_followed(session, tvm, name):
    steps = bind("t = exp w"), bind("y = add x t"), bind("r = tuple y t")
    case = case_of(*steps, x=X, w=X, spec=Spec((Pass("relax", name),)), dataflow=name != "LazySetOutput")
    session.passes.clear()
    verdicts = session.check(tvm, case, ["relax.vm", "relax.vm-compiled", "relax.reload"], "fast")
    assert [v.describe() for v in verdicts] == ["compared"] * 3
    assert ("relax", name, True) in session.passes
    assert (
        session.run_script(
            tvm, confirmation.untried_script_for(session, tvm, ProgramSubject(case), verdicts[0])
        )
        is None
    )


def test_float16_moves_the_result_within_its_own_bounds_only(session, on):
    tvm, path = on
    case = product(float16=True)
    (verdict,) = session.check(tvm, case, [path], "fast")
    strict, loose = reference.expected(case)[0][0], precision.expected(case)[0][0]
    assert (verdict.status, verdict.judged) == ("compared", 16)
    assert (np.abs(verdict.results[0][0] - strict.data) > strict.error).any()
    assert (loose.error < 0.02 * loose.data).all()


def test_clipping_keeps_a_large_input_finite(session, on):
    tvm, path = on
    steps = (bind("y = matmul x w"),)
    inputs = {"x": f32(1e6).reshape(1, 1), "w": f32(2**-4).reshape(1, 1)}
    results = {}
    for clip in (False, True):
        (case,) = groups.cases_of(case_of(*steps, **inputs, spec=spec_of(float16=True, clip_float16=clip)))
        (verdict,) = session.check(tvm, case, [path], "fast")
        results[clip] = verdict.status, verdict.results[0][0].item()
    assert results == {False: ("inconclusive", np.inf), True: ("compared", 65504 / 16)}


def test_float16_is_refused_beside_other_floats(session, current):
    case = case_of(bind("y = exp x"), x=X.astype("float64"), spec=Spec(float16=True))
    assert "is a float32" in session.check(current, case, ["relax.vm"])[0].message


def test_fast_math_has_bounds_of_its_own(session, on):
    tvm, path = on
    spec = Spec((Pass("relax", "FastMathTransform"), Pass("relay", "FastMath")), target="llvm -fast-math")
    case = case_of(bind("a = erf x"), bind("b = exp x"), bind("r = tuple a b"), x=X * 7 - 17, spec=spec)
    assert session.check(tvm, case, [path])[0].status == "compared"
    assert precision.expected(case)[0][0].error.max() < 2**-15
    assert "finite" in precision.obstacle(case_of(bind("a = erf x"), x=f32(np.inf), spec=spec))


def test_a_pass_that_changes_the_result_type_is_caught_even_if_the_values_are_right(session, current):
    case = chain()
    # It declares a wrong shape and leaves the computation alone.
    code = (
        "def lying(mod):\n"
        "    f, mod = mod['main'], mod.clone()\n"
        "    call = relax.op.call_pure_packed('vm.builtin.copy', f.body.body, ty_args=relax.TensorType((5, 4), 'float32'))\n"
        "    mod['main'] = relax.Function(f.params, relax.SeqExpr(f.body.blocks, call), relax.AnyType(), attrs=f.attrs)\n"
        "    return relax.transform.Normalize()(mod)\n"
    )
    source = replace(
        source_for(case, "relax.vm", current), additions=sources.Additions(code, (Step("lying", "lying"),))
    )
    outcome = session.run(current, source, [[X]], Spec(), ["relax.vm"])["relax.vm"]
    assert (outcome.status, outcome.stage) == ("ok", "type after lying")
    script = repro.script(source, case, Verdict("relax.vm", "error", outcome.stage), 30)
    assert "type changed" in session.run_script(current, script).message


GROUPS = [
    {"input_sets": [[{"shape": [2, 3], "dtype": "float64"}], [{"shape": [], "dtype": "float32"}]]},
    {"input_sets": [[{"shape": [5], "dtype": "int8", "scale": 0.25, "zero_point": -3}]], "float16": True},
]


def test_each_input_set_of_each_group_is_a_case():
    cases = list(groups.cases_of(case_of(*STEPS, x=X, spec=spec_of(groups=GROUPS))))
    assert [(str(c.program.main.params[0].type), c.spec) for c in cases] == [
        ("float64[2,3]", Spec()),
        ("float32[]", Spec()),
        ("int8[5]", Spec(float16=True)),
    ]
    (quantized,) = cases[2].inputs[0].values()
    assert np.allclose(reference.expected(cases[2])[0][0].data, np.exp((quantized + 3) * 0.25) ** 0.5)


def test_run_and_fuzz_take_a_spec_with_groups(cli, tmp_path):
    (tmp_path / "spec.json").write_text(json.dumps({"version": 1, "fuse": True, "groups": GROUPS}))
    options = "--spec", "spec.json", "--path", "relax.vm", "--json"
    ran = cli("run", saved(chain(), tmp_path / "case.json"), *options)
    assert (ran.returncode, json.loads(ran.stdout)["paths"]["relax.vm"]["compared"]) == (0, 3)
    fuzzed = cli("fuzz", "--programs", 9, "--seed", 0, "--jobs", 1, "--op", "exp", "--op", "add", *options)
    summary = json.loads(fuzzed.stdout)
    assert (fuzzed.returncode, summary["paths"]["relax.vm"]["compared"]) == (0, 9)
    assert summary["ops"]["dequantize"] and summary["passes"]["relax.ToMixedPrecision"]["ran"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"backend_options": {"tirx.disable_vectorise": True}}, "did you mean 'tirx.disable_vectorize'"),
        ({"fusion": {"excluded_ops": ["matmull"]}}, "did you mean 'matmul'"),
        ({"groups": [{"input_sets": [[{"shape": [2], "dtype": "int32"}]]}]}, "input set 1"),
    ],
)
def test_a_spec_that_does_not_fit_is_bad_input(cli, tmp_path, fields, message):
    (tmp_path / "spec.json").write_text(json.dumps({"version": 1, **fields}))
    done = cli("run", saved(chain(), tmp_path / "case.json"), "--spec", "spec.json")
    assert (done.returncode, message in done.stderr, "spec.json" in done.stderr) == (2, True, True)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"fusion": {"max_group_sise": 2}}, "did you mean 'max_group_size'"),
        ({"max_group_size": 2}, "belongs inside"),
        ({"groups": [{"flaot16": True}]}, "did you mean 'float16'"),
        (
            {"groups": [{"input_sets": [[{"shape": [1], "dtype": "int8", "scael": 1}]]}]},
            "did you mean 'scale'",
        ),
        (
            {"groups": [{"input_sets": [[{"shape": [1], "dtype": "float32", "scale": 1}]]}]},
            "quantized input needs",
        ),
        ({"target": "metal"}, "must start with llvm"),
        ({"target": "llvm -mcpuu=haswell"}, "did you mean 'mcpu'"),
        ({"target": "llvm -mtriple=aarch64-linux-gnu"}, "built for this machine"),
        ({"disabled_passes": ["VMShapeLower"]}, "can do without"),
        ({"clip_float16": True}, "needs float16"),
        ({"fusion": {"start_index": 3, "end_index": 1}}, "greater than"),
        ({"fuse": "yes"}, "fuse: Expected `bool"),
    ],
)
def test_a_bad_field_is_named(fields, message):
    with pytest.raises(BadInput, match=message):
        spec_of(**fields)


def tuples(items, least=0):
    return st.lists(items, min_size=least, max_size=3).map(tuple)


names = st.from_regex(r"[A-Z][a-z]{1,5}", fullmatch=True)
scalars = st.booleans() | st.integers(-9, 9) | st.text(max_size=4)
options = st.dictionaries(st.text(max_size=6), scalars, max_size=2).map(lambda d: tuple(sorted(d.items())))
inputs = st.builds(Input, st.builds(TensorType, tuples(st.integers(0, 9)), st.just("float32"))) | st.builds(
    Input, st.just(TensorType((2,), "uint8")), st.floats(1e-9, 1e9), st.integers(0, 255)
)
specs = st.builds(
    Spec,
    passes=tuples(
        st.builds(
            Pass, st.sampled_from(["relax", "relay"]), names, st.dictionaries(names, scalars, max_size=2)
        )
    ),
    pipeline=st.sampled_from(["default", "fused", "target"]),
    opt_level=st.none() | st.integers(0, 4),
    llvm_opt_level=st.none() | st.integers(0, 3),
    target=st.sampled_from(["llvm", "llvm -mcpu=haswell -mattr=+fma,-avx2 -fast-math"]),
    disabled_passes=tuples(st.sampled_from(passes.optional("relay"))),
    fuse=st.none() | st.booleans(),
    serialize=st.booleans(),
    excluded_ops=tuples(st.sampled_from(["add", "nn.conv2d"])),
    min_group_size=st.none() | st.integers(1, 4),
    max_group_size=st.none() | st.integers(4, 9),
    start_index=st.none() | st.integers(0, 4),
    end_index=st.none() | st.integers(4, 9),
    float16=st.booleans(),
    backend_options=options,
    groups=tuples(
        st.builds(
            Group,
            tuples(tuples(inputs, 1)),
            st.just(())
            | options.map(lambda o: (("float16", True), ("clip_float16", True), ("backend_options", o))),
        )
    ),
)


@given(specs)
def test_any_spec_survives_json(spec):
    assert Spec.from_json(json.loads(json.dumps(spec.to_json()))) == spec


@given(specs, st.data())
def test_reduction_keeps_only_the_setting_that_matters(spec, data):
    spec = next(spec.variants())[0]
    needed = data.draw(
        st.sampled_from([*pipelines.expanded(spec).options().items(), ("pipeline", "default")])
    )

    def holds(candidate):
        return getattr(pipelines.expanded(candidate.spec), needed[0]) == needed[1]

    problem = Problem(case_of(bind("y = abs x"), x=f32(1), spec=spec), holds, 400)
    reduce(problem)
    pipelines.check(problem.best.spec)  # It can be read back from a file.
    least = replace(Spec(float16=needed[0] == "clip_float16"), **dict([needed]))
    assert pipelines.expanded(problem.best.spec) == pipelines.expanded(least)


def test_a_chain_of_passes_that_require_each_other_is_dropped_whole():
    names = (
        "FoldConstant ToNonDataflow RemovePurityChecking CallTIRRewrite LowerAllocTensor LowerRuntimeBuiltin"
    )
    case = case_of(
        bind("y = abs x"), x=f32(1), spec=Spec(tuple(Pass("relax", name) for name in names.split()))
    )

    def holds(c):
        return "FoldConstant" in pipelines.running(c.spec, "relax") and not preconditions.obstacle(
            c.program, c.spec, "relax"
        )

    reduce(problem := Problem(case, holds, 400))
    assert problem.best.spec == Spec((Pass("relax", "FoldConstant"),))


def test_only_the_pipeline_of_the_target_leaves_an_op_behind_a_folded_shape(session, current):
    def status(pipeline, **inputs):
        shape = [] if inputs else [bind("s = const", value=np.array([2, 8]))]
        steps = (
            bind("r = tensor_to_shape x s", shape=(symbol("p"), symbol("q")), uncast=True),
            bind("y = add r r"),
        )
        case = case_of(*shape, *steps, x=X, spec=Spec(pipeline=pipeline), **inputs)
        return session.check(current, case, ["relax.vm"], "fast")[0].status

    assert [status(pipeline) for pipeline in ("default", "fused", "target")] == [
        "unsupported",
        "compared",
        "error",
    ]
    assert status("target", s=np.array([2, 8])) == "unsupported"


def test_mixed_precision_may_choose_the_width_that_a_program_reads():
    spec = Spec((Pass("relax", "ToMixedPrecision"),))
    case = case_of(bind("a = call_inspect x", field="dtype_bits"), x=f32(1), spec=spec)
    assert "free to choose" in precision.obstacle(case)
