"""Users' ONNX and torch models, deep programs, and what a user can say about a file."""

import json

import numpy as np
import onnx
import onnx.parser
import pytest
from handwritten import subjects_in, written
from onnx import numpy_helper

from difftest.base.errors import BadInput
from difftest.ir.case import positional_inputs
from difftest.ops.registry import calls

HEAD = '<ir_version: 8, opset_import: ["" : 17]>\n'
SMALL = (
    HEAD
    + 'main (float[N, 2] "/in.a") => (float[N, 2] y) <float[2] w = {0.5, 2}> { t = Mul("/in.a", w) y = Softsign(t) }'
)


def deep_model(file, *middle):
    """Twenty layers, with these ops half way."""
    ops = ["MatMul", "Tanh"] * 10
    ops[10:10] = middle
    nodes = [f"t{i + 1} = {op}(t{i}{', w' if op == 'MatMul' else ''})" for i, op in enumerate(ops)]
    text = f"{HEAD} main (float[4, 64] t0) => (float[4, 64] t{len(ops)}) {{ {' '.join(nodes)} }}"
    model = onnx.parser.parse_model(text)
    weights = np.random.default_rng(0).normal(0, 0.15, (64, 64)).astype("float32")
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(model, file, save_as_external_data=True, location="weights.bin")
    return file


def summary_of(done):
    return json.loads(done.stdout)


def test_every_form_of_an_onnx_model_is_the_same_subject(session, current, tmp_path):
    model = onnx.parser.parse_model(SMALL)
    onnx.save(model, tmp_path / "a.ONNX", "protobuf")
    windows = tmp_path / "windows.txt"
    windows.write_text(SMALL, "utf-16", newline="\r\n")
    files = [tmp_path / "a.ONNX", windows, written(tmp_path / "printed.txt", str(model))]
    subjects = [subject for file in files for subject in subjects_in(session, [current], file)]
    assert len({subject.case.digest for subject in subjects}) == 1
    assert (calls(subjects[0].case.program), subjects[0].paths(current)) == (
        ["onnx.Mul", "onnx.Softsign"],
        ["relax.onnx"],
    )


@pytest.mark.parametrize("name", ["/in.a", "input__in_a"])
def test_inputs_go_by_the_models_names_or_the_importers(session, current, tmp_path, name):
    x = np.ones((5, 2), "float32")
    np.savez(tmp_path / "in.npz", **{name: x})
    (subject,) = subjects_in(session, [current], written(tmp_path / "m.txt", SMALL), tmp_path / "in.npz")
    assert np.array_equal(positional_inputs(subject.case)[0][0], x)


def test_bad_models_are_refused_by_name(session, current, tmp_path):
    model = deep_model(tmp_path / "lost.onnx")
    (tmp_path / "weights.bin").unlink()
    (tmp_path / "cut.onnx").write_bytes(model.read_bytes()[:200])
    (tmp_path / "empty.onnx").touch()
    (tmp_path / "junk.pt2").write_bytes(b"junk")
    refusals = {
        "lost.onnx": "weights.bin",
        "cut.onnx": "not a valid",
        "empty.onnx": "not a valid",
        "junk.pt2": "cannot load",
    }
    for name, words in refusals.items():
        with pytest.raises(BadInput, match=f"{name}: .*{words}"):
            subjects_in(session, [current], tmp_path / name)


def test_a_right_model_is_judged_op_by_op(cli, tmp_path):
    done = cli("run", deep_model(tmp_path / "deep.onnx"), "--tvm", "bad-onnx", "--json")
    assert (done.returncode, summary_of(done)["ops_in_depth"], summary_of(done)["ops_judged_in_depth"]) == (
        0,
        20,
        20,
    )


def test_a_slight_error_deep_inside_is_named(cli, tmp_path):
    done = cli("reduce", deep_model(tmp_path / "deep.onnx", "Sin"), "--tvm", "bad-onnx", "--json")
    (finding,) = summary_of(done)["findings"]
    assert finding["ops"] == ["sin"]
    assert any("starts at op 11 of 21, onnx.Sin" in note for note in finding["blame"])


def test_so_is_one_that_needs_fusion(cli, tmp_path):
    spec = written(
        tmp_path / "spec.json", '{"version": 1, "pipeline": "fused", "fusion": {"max_group_size": 3}}'
    )
    model = deep_model(tmp_path / "deep.onnx", "Softmax", "Sqrt", "Neg")
    (finding,) = summary_of(cli("reduce", model, "--spec", spec, "--tvm", "bad-onnx", "--json"))["findings"]
    assert finding["ops"][-2:] == ["sqrt", "negative"] and "FuseTIR" in finding["passes"]


SCRIPT = f"""
import numpy as np, onnx.parser, tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx
mod = relax.transform.FoldConstant()(from_onnx(onnx.parser.parse_model({SMALL!r})))
vm = relax.VirtualMachine(relax.build(mod, "llvm"), tvm.cpu())
print(vm["main"](tvm.runtime.tensor(np.float32([[1, 2]]))))
"""


def test_a_script_that_imports_a_model_has_its_importer_blamed(cli, tmp_path):
    done = cli("run", written(tmp_path / "script.py", SCRIPT), "--tvm", "bad-onnx", "--no-known", "--json")
    (finding,) = summary_of(done)["findings"]
    assert (finding["paths"], finding["ops"], finding["passes"]) == (["relax.onnx"], ["onnx.Softsign"], [])


def test_an_exported_program_is_read_with_its_weights_and_examples(session, current, tmp_path):
    import torch

    torch.manual_seed(0)
    net, x = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.ReLU(inplace=True)), torch.ones(4, 2)
    torch.export.save(torch.export.export(net, (x,)), tmp_path / "net.pt2")
    (subject,) = subjects_in(session, [current], tmp_path / "net.pt2")
    assert calls(subject.case.program) == ["aten.linear.default", "aten.relu_.default"]
    (verdict,) = subject.check(session, current, ["relax.torch"], "stock")
    assert verdict.status == "compared" and np.allclose(verdict.results[0][0], net(x).detach(), atol=1e-6)


MODULE = """
@R.function
def main(x: R.Tensor((2,), "float32")):
    return R.{}(R.abs(R.negative(x)))
"""


def test_expected_values_decide(cli, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.float32([4, -9]))
    options = "--inputs", "in.npz", "--expected", "out.npz", "--tvm", "quick", "--path", "relax.vm", "--json"
    module = written(tmp_path / "m.py", MODULE.format("sqrt"))
    np.savez(tmp_path / "out.npz", [2.0, 3.0])
    assert cli("run", module, *options).returncode == 0
    np.savez(tmp_path / "out.npz", [2.0, 3.1])
    (finding,) = summary_of(cli("run", module, *options))["findings"]
    assert any("They differ from difftest's own reference" in note for note in finding["blame"])


def test_against_counts_only_what_the_other_install_lacks(cli, tmp_path):
    module = written(tmp_path / "m.py", MODULE.format("cos"))
    options = "--tvm", "quick", "--path", "relax.vm", "--no-known"
    assert cli("run", module, *options, "--against", "default").returncode == 1
    shared = cli("run", module, *options, "--against", "planted")
    assert shared.returncode != 1 and "planted does no better" in shared.stdout


OWN_PASSES = """
import tvm
def careless(mod):
    return tvm.script.from_source(mod.script(show_meta=True).replace("R.abs(", "R.sign("))
def idle(mod):
    return mod
"""


def test_a_users_own_pass_runs_on_their_module_and_in_fuzzing(cli, tmp_path):
    written(tmp_path / "mine.py", OWN_PASSES)
    module, options = (
        written(tmp_path / "m.py", MODULE.format("exp")),
        ("--tvm", "quick", "--path", "relax.vm"),
    )
    ran = cli("run", module, *options, "--pass", "mine.py:careless", "--json")
    fuzzed = cli(
        "fuzz",
        *options,
        "--pass",
        "mine:careless",
        "--op",
        "abs",
        "--programs",
        1,
        "--seed",
        0,
        "--jobs",
        1,
        "--json",
    )
    for done in (ran, fuzzed):
        finding = summary_of(done)["findings"][0]
        assert (done.returncode, finding["ops"], finding["passes"]) == (1, ["abs"], ["careless"])
    assert "idle changed no module" in cli("run", module, *options, "--pass", "mine.py:idle").stderr
    missing = cli("run", module, *options, "--pass", "mine.py:absent")
    assert missing.returncode == 2 and "absent" in missing.stderr
