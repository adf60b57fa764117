"""Fuzzing the importers: the models, their reference, and who is blamed."""

import json
import math
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from handwritten import f32
from hypothesis import given, settings

from difftest import models as strategy
from difftest.base.errors import BadInput
from difftest.bugs import known, presence
from difftest.campaign import importing
from difftest.edit import edits, models
from difftest.generate.choices import Choices
from difftest.generate.models import batches, shape_operands, variations
from difftest.generate.models.variations import Drawing
from difftest.inputs import op_tests
from difftest.ir import arrays
from difftest.ir.case import Case
from difftest.ir.program import Binding, Block, Param, Program
from difftest.ir.stages import Stage
from difftest.ir.types import parse_type
from difftest.ops.values import SURE
from difftest.oracle import reference
from difftest.oracle.frameworks import apart
from difftest.oracle.verdicts import Verdict, mismatch
from difftest.reduce.problem import Problem
from difftest.reduce.reducer import reduce
from difftest.runner.session import source_for
from difftest.triage import identity


def model_of(op, *operands, **attrs):
    inputs = {f"x{place}": operand for place, operand in enumerate(operands)}
    params = tuple(Param(name, arrays.type_of(array)) for name, array in inputs.items())
    main = Block(params, (Binding("y", op, tuple(inputs), attrs),), "y")
    return reference.validated(Case(Program(main), (inputs,)))


def result_of(*args, **attrs):
    return reference.expected(model_of(*args, **attrs))[0][0]


def test_an_old_opset_has_its_own_meaning():
    # Before opset 13, Softmax takes all axes from its own on as one.
    x = np.zeros((1, 2, 2), "float32")
    for opset, share in ((11, 0.25), (13, 0.5)):
        value = result_of("onnx.Softmax", x, axis=1, opset=opset)
        assert (value.data == share).all() and value.judged().all()


def test_a_dtype_that_onnxruntime_lacks_is_judged_to_its_own_precision():
    value = result_of("onnx.Softplus", np.array([20.5]), opset=18)
    assert mismatch(np.logaddexp(0, [20.5]), value) is None
    assert mismatch(np.array([20.5]), value)[0] == "wrong-value"


@pytest.mark.parametrize(
    ("op", "operand", "attrs"),
    [
        ("onnx.Cast", f32(-1, 300), {"to": "uint8", "opset": 19}),
        ("onnx.ArgMax", f32(1, 2), {"axis": -1, "opset": 7}),
        ("onnx.Pad", f32(1, 2), {"mode": "wrap", "pads": (1, 1), "opset": 7}),
        ("onnx.Shrink", f32(1), {"lambd": -1.5, "opset": 9}),
        ("onnx.RandomNormalLike", f32(1, 2), {"opset": 18}),
        ("aten.empty_like.default", f32(1, 2), {"operands": ("self",)}),
        ("aten.hardtanh_.default", f32(1, 2), {"operands": ("self",), "min_val": 2}),
        ("aten.softplus.default", f32(1, 2), {"operands": ("self",), "beta": 0}),
        ("aten.prod.default", f32(0, 1e30, 1e30), {"operands": ("self",)}),
        ("aten.argsort.default", f32(1, 1), {"operands": ("self",)}),
        ("aten.dropout.default", f32(1, 2), {"operands": ("input",), "p": 0.5, "train": True}),
    ],
)
def test_what_a_framework_leaves_open_is_not_judged(op, operand, attrs):
    assert (result_of(op, operand, **attrs).doubt != SURE).all()


@pytest.mark.parametrize(
    ("op", "operands", "attrs", "words"),
    [
        ("onnx.Div", [np.int32([1]), np.int32([0])], {"opset": 14}, "may trap"),
        ("onnx.Relu", [f32(1)], {"opset": 14, "alpha": 1}, "no attribute alpha"),
        ("onnx.Flatten", [f32(1)], {"opset": 13, "axis": 5}, "its framework refuses it"),
        ("onnx.Relu", [f32(1)], {}, "needs the attribute opset"),
        ("aten.mean", [f32(1)], {}, "with its overload"),
        (
            "aten.from_file.default",
            [],
            {"filename": "made.bin", "shared": True, "size": 1},
            "cannot be a string",
        ),
    ],
)
def test_a_model_that_is_not_valid_is_bad_input(op, operands, attrs, words):
    with pytest.raises(BadInput, match=words):
        model_of(op, *operands, **attrs)


@pytest.mark.parametrize(("place", "is_judged"), [(-10, False), (-10.25, True)])
def test_a_reflected_sample_is_judged_unless_it_falls_between_two_pixels(place, is_judged):
    data, grid = f32(1, 2).reshape(1, 1, 1, 2), np.full((1, 1, 1, 2), place, "float32")
    value = result_of("onnx.GridSample", data, grid, mode="nearest", padding_mode="reflection", opset=22)
    assert (value.doubt == SURE).all() == is_judged


def test_a_whole_number_among_rounded_ones_may_fall_on_either_side_of_a_step():
    thirds = Binding("t", "onnx.Div", ("x0", "x1"), {"opset": 21})
    case = model_of("onnx.Div", f32(1, 3), f32(3, 3), opset=21)
    case = edits.with_main(case, bindings=(thirds, Binding("y", "onnx.Ceil", ("t",), {"opset": 21})))
    value = reference.expected(reference.retyped(case))[0][0]
    assert mismatch(f32(1, 2), value) is None


def test_a_whole_number_that_the_framework_has_rounded_to_is_not_taken_for_exact():
    case = model_of("onnx.Erf", np.array([5.0]), opset=22)
    erf = replace(case.program.main.bindings[0], name="t")
    case = edits.with_main(case, bindings=(erf, Binding("y", "onnx.Acos", ("t",), {"opset": 22})))
    value = reference.expected(reference.retyped(case))[0][0]
    assert mismatch(np.array([math.acos(math.erf(5))]), value) is None


def test_an_op_that_onnx_defines_through_a_float32_constant_may_be_exact():
    assert mismatch(np.array([2 / 3]), result_of("onnx.HardSwish", np.ones(1), opset=22)) is None


def test_a_framework_that_crashes_costs_only_that_call():
    with pytest.raises(BadInput, match="crashes"):
        apart.call(os.abort)
    assert apart.call(os.getppid) == os.getpid()


def test_an_attribute_becomes_an_input_in_a_later_opset_and_back():
    old = model_of("onnx.ReduceMax", np.ones((2, 3), "float32"), axes=(1,), opset=13)
    new = reference.retyped(models.at_opset(old, 18))
    assert [len(call.args) for call in models.calls(new)] == [2]
    assert reference.retyped(models.at_opset(new, 13)).program_digest == old.program_digest


@pytest.mark.parametrize(
    ("framework", "ops"),
    [
        ("onnx", "Gemm Slice ReduceMean Pad TopK SequenceAt"),
        ("torch", "add_.Scalar mean.dim cat.default linear.default"),
    ],
)
def test_models_are_repeatable_are_stored_whole_and_show_only_known_bugs(session, current, framework, ops):
    prefix, path = {"onnx": "onnx.", "torch": "aten."}[framework], f"relax.{framework}"
    names = [prefix + op for op in ops.split()]
    cases, again = (importing.batch(0, 0, {current: [path]}, framework, names) for _ in range(2))
    assert [case.digest for case in cases] == [case.digest for case in again]
    assert {call.op for case in cases for call in models.calls(case)} >= set(names)
    bugs, compared = presence.candidates(current, known.load()), 0
    for case in cases[::2]:
        assert (
            reference.validated(Case.from_json(json.loads(json.dumps(case.to_json())))).digest == case.digest
        )
        (verdict,) = session.check(current, case, [path], "fast")
        assert not verdict.failed or any(bug.matcher.recognises(case, verdict) for bug in bugs), case
        compared += verdict.status == "compared"
    assert compared >= len(cases) // 4


def calls_in(program):
    return [(node.op, str(node.target), str(node.args), node.kwargs) for node in numbered(program.graph)]


def numbered(graph):
    """Torch's own export names its nodes in several ways."""
    for place, node in enumerate(graph.nodes):
        node.name = f"node{place}"
    return graph.nodes


@pytest.mark.filterwarnings("ignore::FutureWarning")  # Torch warns of its own code.
@pytest.mark.parametrize(
    "op", ["linear.default", "chunk.default", "hardswish.default", "add_.Tensor", "nonzero.default"]
)
def test_the_fast_route_hands_the_importer_the_graph_that_torch_exports(op):
    import torch

    from difftest.languages import torch_models
    from difftest.worker import quick_export

    (case,) = batches.plain(op_tests.of("torch"), f"aten.{op}", 1)
    names = {"np": np, "torch": torch}
    exec(torch_models.module(case), names)
    quick, stock = (way.export(names["model"], names["example"]) for way in (quick_export, torch.export))
    assert isinstance(quick, quick_export.QuickProgram) == (op != "nonzero.default")
    assert calls_in(quick.run_decompositions()) == calls_in(stock.run_decompositions())
    assert calls_in(quick) == calls_in(stock)


def test_an_operand_that_comes_from_a_shape_keeps_its_value(session, current):
    case = model_of("onnx.Expand", f32(1, 2), np.array([3, 2]), opset=13)
    varied = reference.retyped(
        shape_operands.with_operand_from_a_shape(Drawing(Choices(lambda _: 0), {}), case)
    )
    assert [call.op for call in models.calls(varied)] == ["onnx.Shape", "onnx.Expand"]
    (verdict,) = session.check(current, varied, ["relax.onnx"], "fast")
    assert (verdict.status, verdict.results[0][0].tolist()) == ("compared", [[1, 2], [1, 2], [1, 2]])


@pytest.mark.parametrize("framework", ["onnx", "torch"])
def test_relays_importers_run(session, legacy, framework):
    if framework == "onnx":
        case = model_of("onnx.Relu", f32(-1, 2), opset=14)
    else:
        case = model_of("aten.relu.default", f32(-1, 2), operands=("self",))
    assert session.check(legacy, case, [f"relay.{framework}"], "fast")[0].status == "compared"


def test_weights_that_the_importer_keeps_as_inputs_are_bound_again(session, current):
    case = model_of("onnx.Sub", f32(1, 2), f32(5, 7), opset=17, keep_params_in_input=True)
    case = reference.retyped(variations.as_constants(case, [case.program.main.params[0].name]))
    (verdict,) = session.check(current, case, ["relax.onnx"], "stock")
    assert "keep_params_in_input=True" in source_for(case, "relax.onnx", current).code
    assert (verdict.status, verdict.results[0][0].tolist()) == ("compared", [-4, -5])


def test_an_op_after_a_symbolic_input_counts_as_symbolic_and_stays_so_in_a_cut():
    case = model_of("onnx.Relu", np.ones((2, 3), "float32"), opset=14)
    steps = replace(case.program.main.bindings[0], name="t"), Binding("y", "onnx.Abs", ("t",), {"opset": 14})
    params = (Param("x0", parse_type("float32[n0,3]")),)

    def is_symbolic_abs(candidate):
        is_symbolic = any(not param.type.is_static for param in candidate.program.main.params)
        return is_symbolic and any(call.op == "onnx.Abs" for call in models.calls(candidate))

    problem = Problem(
        reference.retyped(edits.with_main(case, params=params, bindings=steps)), is_symbolic_abs, 100
    )
    assert "symbolic" in reference.facts_of(problem.best)["y"]
    reduce(problem)
    assert [call.op for call in models.calls(problem.best)] == ["onnx.Abs"]


def test_a_shape_counts_as_the_vector_that_onnx_has(session, current):
    case = model_of("onnx.Shape", np.ones((2, 3), "float32"), opset=13)
    assert session.check(current, case, ["relax.onnx"], "fast")[0].status == "compared"


def test_an_op_that_the_importer_lacks_is_unsupported_by_name(session, current):
    (verdict,) = session.check(
        current, model_of("onnx.Det", np.eye(2, dtype="float32"), opset=11), ["relax.onnx"]
    )
    assert verdict.status == "unsupported" and "Det" in verdict.message


def test_onnxruntime_reports_to_nobody(tmp_path):
    """Its reporter keeps an id in the user's cache, and a session in the temporary folder."""
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    env |= dict.fromkeys(["HOME", "XDG_CACHE_HOME", "TMPDIR"], str(tmp_path))
    subprocess.run(
        [sys.executable, "-c", "import difftest.oracle.frameworks.onnx_nodes"], env=env, check=True
    )
    assert list(tmp_path.iterdir()) == []


def test_the_release_that_is_there_for_relay_takes_only_relays_importers(current, legacy):
    where = importing.each_importer_once(
        {legacy: ["relax.vm", "relax.onnx", "relay.onnx"], current: ["relax.onnx"]}
    )
    assert where == {legacy: ["relax.vm", "relay.onnx"], current: ["relax.onnx"]}


def test_an_op_is_named_with_or_without_its_overload():
    assert {"aten.mean.dim", "aten.mean.default"} <= set(importing.checked_names(["aten.mean"]))
    assert "aten.mean.out" not in importing.checked_names(["aten.mean"])
    with pytest.raises(BadInput, match=r"did you mean 'onnx\.Mod'"):
        importing.checked_names(["onnx.Modd"])


def test_fuzzing_blames_the_importer_and_writes_a_short_repro(cli, tmp_path):
    options = "--tvm", "bad-onnx", "--no-known", "--seed", 0, "--programs", 2, "--jobs", 1, "--out", "out"
    done = cli("fuzz", "--op", "onnx.Softsign", *options, "--json")
    (finding,) = json.loads(done.stdout)["findings"]
    assert (done.returncode, finding["paths"], finding["ops"]) == (1, ["relax.onnx"], ["onnx.Softsign"])
    assert finding["blame"][0].startswith("The importer is at fault: its module (tanh)")
    repro = tmp_path / "out" / finding["repro"]
    assert len(repro.read_text().splitlines()) <= 40
    assert subprocess.run([sys.executable, repro], capture_output=True).returncode == 0, "stock TVM is right"


def findings_of(cli, tmp_path, case, tvm):
    (tmp_path / "case.json").write_text(json.dumps(case.to_json()))
    return json.loads(cli("run", "case.json", "--tvm", tvm, "--no-known", "--json").stdout)["findings"]


def test_a_fault_of_the_compiler_has_one_id_whether_or_not_an_importer_leads_to_it(cli, tmp_path):
    (imported,) = findings_of(cli, tmp_path, model_of("onnx.Cos", f32(1, 2), opset=7), "bad-onnx")
    (direct,) = findings_of(cli, tmp_path, model_of("cos", f32(1, 2)), "bad-onnx")
    assert (imported["id"], imported["paths"][0]) == (direct["id"], "relax.vm")
    assert any(note.startswith("The compiler is at fault") for note in imported["blame"])


@pytest.mark.parametrize(("function", "is_one_cause"), [("get_constant", True), ("_impl_v13", False)])
def test_a_statement_that_many_ops_lead_to_is_one_cause(function, is_one_cause):
    message = f"KeyError: 'axis'\nonnx_frontend.py, line 302, in {function}: axis = attr['axis']"
    failure = Verdict("relax.onnx", "error", Stage.IMPORT, message)
    one, other = (model_of(op, f32(1, 2), opset=13) for op in ("onnx.Exp", "onnx.Neg"))
    assert (identity.finding_id(one, failure) == identity.finding_id(other, failure)) is is_one_cause
    matcher = identity.matcher_for(one, [failure])
    assert matcher.recognises(other, failure) is is_one_cause
    if is_one_cause:
        assert not matcher.recognises(one, replace(failure, message=message.replace("axis =", "dim =")))


def test_a_limit_that_an_own_build_states_is_a_finding_if_the_release_has_none(cli, tmp_path):
    (finding,) = findings_of(cli, tmp_path, model_of("onnx.Floor", f32(1.5), opset=13), "bad-onnx")
    assert (finding["symptom"], finding["paths"]) == ("error", ["relax.onnx"])
    assert "Floor is not supported yet" in finding["message"]
    assert not findings_of(
        cli, tmp_path, model_of("onnx.Det", np.eye(2, dtype="float32"), opset=11), "bad-onnx"
    )


def test_a_torch_model_is_reduced_to_the_attribute_that_matters(cli, tmp_path):
    x = np.arange(24, dtype="float32").reshape(2, 3, 4)
    case = model_of("aten.cumsum.default", x, operands=("self",), dim=-1, dtype="float32", undecomposed=True)
    (finding,) = findings_of(cli, tmp_path, case, "bad-torch")
    assert (finding["paths"], finding["ops"]) == (["relax.torch"], ["aten.cumsum.default"])
    assert finding["conditions"] == ["dim"]


def test_an_install_without_the_framework_says_so(cli):
    done = cli("fuzz", "--path", "relax.torch", "--tvm", "bad-onnx", "--programs", 1)
    assert done.returncode == 3 and "pip install torch" in done.stderr


def test_ops_and_the_report_say_what_an_importer_compared_and_refused(cli, tmp_path):
    options = "--path", "relax.onnx", "--op", "onnx.Relu", "--op", "onnx.Det", "--op", "onnx.Loop"
    wanted = {"compared": ["onnx.Relu"], "refused": ["onnx.Det"], "never tried": ["onnx.Loop"]}
    listed = json.loads(cli("ops", *options, "--json").stdout)["importers"]
    assert listed == {"relax.onnx": wanted | {"fails": []}}
    done = cli("fuzz", *options, "--seed", 0, "--programs", 20, "--jobs", 1, "--out", "out", "--json")
    assert json.loads(done.stdout)["never_compared"] == ["onnx.Det", "onnx.Loop"]
    cli("report", "out")
    shown = json.loads((tmp_path / "out/report.json").read_text())["importers"]["relax.onnx"]
    assert "onnx.Relu" in shown.pop("compared") and shown.items() <= wanted.items()


@settings(max_examples=5)
@given(strategy("onnx", ops=["onnx.Tanh"]))
def test_a_users_test_takes_models(difftest, case):
    difftest.assert_agrees(case, tvm="default")
