"""Users' modules that hold what our IR does not know: kernels, packed calls, shapes as values, unknown ops."""

import json
import textwrap

import numpy as np
import pytest
from handwritten import bind, case_of, f32, subjects_in, written

from difftest import Checker, Failure
from difftest.base.errors import BadInput
from difftest.bugs import known
from difftest.campaign.checking import check_subject, explain_all
from difftest.campaign.results import Results
from difftest.inputs import userspecs
from difftest.ops.registry import calls
from difftest.oracle import reference
from difftest.runner import readings
from difftest.subjects.programs import ProgramSubject
from difftest.triage import writeup
from difftest.triage.triager import Triager

VECTOR = 'R.Tensor((4,), "float32")'
BUILT = ["relax.vm", "relax.reload"]


def kernel(name, formula, extent=4):
    return f"""
@T.prim_func(private=True)
def {name}(a: T.Buffer((4,), "float32"), b: T.Buffer((4,), "float32")):
    for i in range({extent}):
        b[i] = {formula}
"""


DOUBLE = kernel("double", "a[i] * T.float32(2)")


def module(body, *members, params=f"x: {VECTOR}", head="@R.function\ndef main", before=""):
    """`body` has one statement between each two semicolons. `K(name, x)` calls a kernel."""
    lines = [line.strip() for line in body.split(";")]
    main = f"{head}({params}):\n" + textwrap.indent("\n".join(lines), "    ")
    inside = textwrap.indent("\n".join([*members, main]), "    ")
    helper = f"def K(f, x):\n    return R.call_tir(f, (x,), {VECTOR.replace('R.Tensor', 'TENSOR')})\n"
    tensor = "TENSOR = getattr(relax, 'TensorStructInfo', None) or relax.TensorType\n"
    return f"{before}{tensor}{helper}@I.ir_module\nclass M:\n{inside}\n"


@pytest.fixture
def read(session, current, tmp_path):
    def subject(text, tvm=current, passes=(), **options):
        (found,) = subjects_in(session, [tvm], written(tmp_path / "module.txt", text), None, **options)
        return userspecs.configured(found, None, passes, {tvm: tvm.paths})[0]

    return subject


@pytest.fixture
def run(session, tmp_path, monkeypatch):
    monkeypatch.setattr(writeup, "other_installs", lambda _: [])

    def results_of(subject, paths=BUILT, bugs=()):
        results, tvm = Results(tmp_path / "out"), subject.home
        done = check_subject(session, results.tally, {tvm: paths}, subject)
        explain_all(Triager(session, {tvm.name: bugs}, results.record), done)
        results.verdicts = done[0].verdicts
        return results

    return results_of


def opaque_calls(subject):
    return [" ".join(opaque.calls) for opaque in subject.case.program.opaques()]


def test_the_ops_around_a_kernel_keep_their_reference(read, run, tvm):
    subject = read(module("a = R.exp(x); b = K(M.double, a); c = R.tanh(b); return c", DOUBLE), tvm)
    assert [b.op for b in subject.case.program.walk()] == ["exp", "opaque", "tanh"]
    (x,), (result,) = subject.case.inputs[0].values(), reference.expected(subject.case)[0]
    np.testing.assert_allclose(result.data, np.tanh(2 * np.exp(x)), 1e-6)
    assert result.error.max() < 1e-3
    assert [(v.status, v.unreferenced) for v in run(subject).verdicts] == [("compared", 1)] * 2


@pytest.mark.parametrize(
    "body",
    ["a = R.cos(x); b = K(M.double, a); c = R.exp(b)", "a = R.exp(x); b = K(M.double, a); c = R.cos(b)"],
)
def test_a_fault_on_either_side_of_a_kernel_is_named_with_the_id_that_it_has_anywhere(
    read, run, planted, body
):
    (finding,) = run(read(module(f"{body}; return c", DOUBLE), planted)).new_findings()
    assert (finding.id, finding.ops, list(finding.files)) == ("999253", ["cos"], ["case.json", "repro.py"])


def test_the_command_says_what_had_no_reference(cli, tmp_path):
    file = written(tmp_path / "m.py", module("a = R.cos(x); b = K(M.double, a); return b", DOUBLE))
    done = cli("run", file, "--path", "relax.vm")
    assert (done.returncode, "agrees; 1 op had no independent reference" in done.stdout) == (0, True)
    done = cli("run", file, "--tvm", "planted", "--path", "relax.vm", "--no-known", "--json")
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["unreferenced_ops"], summary["findings"][0]["ops"]) == (1, 1, ["cos"])


def test_a_bug_of_a_pass_has_one_id_in_a_module_a_program_and_a_trial(read, run, session, current, tmp_path):
    steps = "d = R.matmul(c, w)", "e = R.matmul(c, v)", "f = R.add(d, e)", "R.output(f)"
    body = "c = K(M.double, x); " + "\n    ".join(["with R.dataflow():", *steps]) + "; return f"
    params = f'x: {VECTOR}, w: R.Tensor((4, 2), "float32"), v: R.Tensor((4, 2), "float32")'
    subject = read(module(body, DOUBLE, params=params), passes=["Normalize", "CombineParallelMatmul"])
    (finding,) = run(subject).new_findings()
    assert (finding.ops, finding.passes) == (["matmul", "matmul"], ["CombineParallelMatmul"])
    assert "prim_func" not in finding.files["repro.py"]
    assert [f.known for f in run(subject, bugs=known.load()).findings.values()] == [
        "combine-parallel-matmul-vector"
    ]

    w = np.ones((3, 2), "float32")
    case = case_of(
        bind("a = matmul x w"), bind("b = matmul x v"), bind("c = add a b"), x=f32(1, 2, 3), w=w, v=w
    )
    (program,) = userspecs.configured(ProgramSubject(case), None, ["CombineParallelMatmul"], {current: BUILT})
    assert [f.id for f in run(ProgramSubject(program.case, current)).new_findings()] == [finding.id]
    checker = Checker({"no-known": True}, tmp_path, tmp_path)
    checker._session = session
    with pytest.raises(Failure) as caught:
        checker.assert_pass(case, "CombineParallelMatmul")
    assert caught.value.repro.parent.name == f"CombineParallelMatmul-{finding.id}"


def test_reduction_keeps_the_opaque_binding_that_fails_and_cuts_the_others(read, run, session, current):
    broken = kernel("broken", 'T.call_extern("float32", "no_such_function", a[i])')
    text = module(
        "a = K(M.double, x); b = R.exp(a); c = K(M.broken, b); d = R.abs(c); return d", DOUBLE, broken
    )
    (verdict,) = run(read(text), ["relax.vm"]).verdicts
    assert (verdict.status, verdict.message[:24]) == ("unsupported", "TVM cannot run call_tir:")
    (finding,) = run(read(text, any_failure=True), ["relax.vm"]).new_findings()
    assert (finding.ops, list(finding.files)) == (["call_tir"], ["module.py", "inputs.npz", "repro.py"])
    assert "def broken" in finding.files["repro.py"] and "def double" not in finding.files["repro.py"]
    assert calls(read(finding.files["module.py"]).case.program) == ["call_tir"]


def test_a_kernel_that_jumps_within_its_operands_error_is_not_judged_there(read):
    steps = "t = R.const([0.1, 0.2, 0.3, 1], 'float32'); a = R.log(R.exp(t)); b = K(M.floor, a); return b"
    (result,) = reference.expected(read(module(steps, kernel("floor", "T.floor(a[i])"))).case)[0]
    assert result.error[3] >= 1


def test_what_a_kernel_never_writes_is_not_judged(read, run):
    subject = read(module("a = K(M.half, x); b = R.abs(a); return b", kernel("half", "a[i]", extent=2)))
    assert [(v.status, v.judged) for v in run(subject).verdicts] == [("compared", 2)] * 2


def test_what_made_up_sizes_have_an_op_read_outside_its_operand_is_not_judged(read, run):
    body = "y = R.strided_slice(x, axes=[0], begin=[0], end=[40], assume_inbound=True); z = R.negative(y); return z"
    subject = read(module(body, params='x: R.Tensor(("m",), "float32")'))
    for inputs, (value,) in zip(subject.case.inputs, reference.expected(subject.case)):
        (x,) = inputs.values()
        assert value.judged().tolist() == [place < x.size for place in range(40)]
    assert not run(subject).findings


def test_a_module_with_no_op_of_ours_is_not_said_to_agree_with_itself(read, run):
    statuses = [v.status for v in run(read(module("a = K(M.double, x); return a", DOUBLE))).verdicts]
    assert statuses == ["inconclusive", "compared"]


def test_a_packed_function_that_the_script_registers_is_called(read, run):
    before = '@tvm.register_global_func("my.triple")\ndef triple(a, out):\n    out.copyfrom(3 * a.numpy())\n'
    body = f'a = R.abs(x); b = R.call_dps_packed("my.triple", (a,), {VECTOR}); c = R.negative(b); return c'
    # The class has the name that ours has.
    subject = read(module(body, before=before).replace("class M:", "class Module:"))
    np.testing.assert_array_equal(
        reference.expected(subject.case)[0][0].data, -3 * abs(subject.case.inputs[0]["v1"])
    )
    assert {v.status for v in run(subject, [*BUILT, "relax.vm-compiled"]).verdicts} == {"compared"}
    (verdict,) = run(read(module(body)), ["relax.vm"]).verdicts
    assert verdict.status == "unsupported" and "my.triple" in verdict.message


@pytest.mark.parametrize(
    ("body", "params", "opaque"),
    [
        (
            "n = T.int64(); u = R.unique(x); v = R.match_cast(u, R.Tensor((n,), 'float32')); y = R.exp(v)",
            f"x: {VECTOR}",
            ["unique match_cast"],
        ),
        (
            "s = R.shape_of(x); t = R.shape_to_tensor(s); y = R.add(t, t)",
            'x: R.Tensor(("n", 2), "float32")',
            ["shape_of shape_to_tensor"],
        ),
        ("a = R.exp(x); s = R.shape_of(a); y = (a, s)", f"x: {VECTOR}", ["shape_of"]),
        (
            f"a = R.match_cast(x, {VECTOR.replace('4', '3')}); y = R.exp(a)",
            'x: R.Tensor(dtype="float32", ndim=1)',
            ["match_cast match_cast"],
        ),
        ("y = R.add(t[0], t[1][0])", f"t: R.Tuple({VECTOR}, R.Tuple({VECTOR}))", []),
        ("n = T.int64(); a = R.ones((n, 2), 'float32'); y = R.exp(a)", 's: R.Shape(["n"])', []),
        (
            "y = R.nn.conv2d(x, w, data_layout='NCHW4c', kernel_layout='OIHW4o')",
            'x: R.Tensor((1, 1, 3, 3, 4), "float32"), w: R.Tensor((1, 4, 2, 2, 4), "float32")',
            ["nn.conv2d"],
        ),
    ],
)
def test_values_that_we_have_no_type_for_cost_only_their_own_reference(read, run, body, params, opaque):
    subject = read(module(f"{body}; return y", params=params))
    assert (subject.why_whole, opaque_calls(subject)) == ("", opaque)
    for form in (subject, *subject.rewritings()):
        assert not run(form).findings
    if opaque != ["nn.conv2d"]:  # TVM lowers no convolution in a packed layout.
        assert run(subject).exit_code() == 0


def test_a_kernel_that_writes_to_its_operand_makes_the_module_one_whole(read, run):
    body = "a = R.abs(x); b = R.abs(x); M.double(a, b); c = R.add(a, b); return c"
    subject = read(module(body, DOUBLE, head="@R.function(pure=False)\ndef main"))
    assert "side effect" in subject.why_whole
    assert [v.status for v in run(subject).verdicts] == ["inconclusive", "compared"]


def test_the_only_function_of_a_module_is_its_main(read):
    assert calls(read(module("y = R.exp(x); return y", head="@R.function\ndef forward")).case.program) == [
        "exp"
    ]


def test_each_entry_is_checked_unless_one_is_chosen(session, current, tmp_path):
    other = f"@R.function\ndef first(x: {VECTOR}):\n    y = R.abs(x)\n    return y"
    file = written(tmp_path / "m.py", module("y = R.exp(x); return y", other, head="@R.function\ndef second"))

    def entries(inputs=None, entry=None):
        found = subjects_in(session, [current], file, inputs, entry=entry)
        return {subject.label: calls(subject.case.program) for subject in found}

    assert entries() == {"first": ["abs"], "second": ["exp"]}
    assert entries(entry="second") == {"second": ["exp"]}
    with pytest.raises(BadInput, match="no Relax function named 'third'; it has first, second"):
        entries(entry="third")
    np.savez(tmp_path / "in.npz", x=f32(1, 2, 3, 4))
    with pytest.raises(BadInput, match="any of first, second; choose one with --entry"):
        entries(tmp_path / "in.npz")


def test_a_kernel_with_symbolic_sizes_is_read_as_tvm_prints_it_and_runs_in_a_repro(read, session, planted):
    code = (
        "x = relax.Var('x', relax.TensorType([tvm.tirx.Var('n', 'int64')], 'float32'))\n"
        "builder = relax.BlockBuilder()\n"
        "with builder.function('main', [x]):\n"
        "    builder.emit_func_output(builder.emit(relax.op.cos(builder.emit_te(tvm.topi.abs, x))))\n"
        "mod = builder.get()"
    )
    printed = readings.read(session, planted, "script", code).printed
    subject = read(printed, planted)
    assert ("TypeVar(" in printed, subject.why_whole, opaque_calls(subject)) == (True, "", ["call_tir"])
    (form, *_) = subject.rewritings()
    (verdict,) = form.check(session, planted, ["relax.vm"], "stock")
    assert "np.allclose" in session.run_script(planted, form.script(planted, verdict, 30)).message


def test_a_module_for_another_device_is_unsupported(read, run):
    infos = 'I.module_global_infos({"vdevice": [I.vdevice("cuda", 0)]})'
    results = run(
        read(module("y = R.cumsum(x); return y", infos, params='x: R.Tensor((4,), "float32", "cuda")'))
    )
    assert {v.describe() for v in results.verdicts} == {"unsupported: it places its values on cuda"}


def test_an_op_on_a_tensor_of_unknown_shape_is_unsupported(read, run):
    results = run(read(module("y = R.exp(x); return y", params='x: R.Tensor(dtype="float32", ndim=2)')))
    assert ({v.status for v in results.verdicts}, results.exit_code()) == ({"unsupported"}, 3)


RELAY = """#[version = "0.0.5"]
def @main(%x: Tensor[(2, 3), float64]) {
  %0 = abs(%x);
  %1 = log2(%0);
  %2 = nn.batch_flatten(%1);
  %3 = cast(%2, dtype="{dtype}");
  negative(%3)
}
"""


def test_a_relay_op_that_we_lack_is_opaque_and_a_fault_behind_it_is_found(read, run, legacy):
    subject = read(RELAY.replace("{dtype}", "float32"), legacy)
    assert opaque_calls(subject) == ["log2"]
    assert run(subject, ["relay.vm", "relay.graph"]).exit_code() == 0
    results = run(read(RELAY.replace("{dtype}", "float16"), legacy), ["relay.graph"], known.load())
    assert [f.known for f in results.findings.values()] == ["relay-float64-to-half"]


@pytest.mark.parametrize(
    "text",
    [
        """
@R.function(pure=False)
def main(x: R.Tensor((), "int32")):
    y = R.assert_op(R.const(False), x, format="{}")
    return x
""",
        """
@R.function
def main(x: R.Tensor(("n",), "int32")):
    R.func_attr({"tir_var_lower_bound": {"n": "four"}})
    return x
""",
        """
@I.ir_module
class Module:
    I.module_attrs({"system_lib_prefix": "mine_"})

    @R.function
    def main(x: R.Tensor((2,), "int32")):
        return R.abs(x)
""",
    ],
)
def test_what_a_module_itself_asks_for_is_no_finding(read, run, text):
    assert not run(read(text)).findings
