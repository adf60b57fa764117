"""`fuzz --changed` and `--difftest-changed`, on a copy of real TVM under git."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from edited_tvm import Checkout

from difftest.base.errors import BadInput
from difftest.campaign.aiming import change as changes
from difftest.campaign.aiming import scope
from difftest.campaign.aiming.plan import AimedPlan
from difftest.catalog import pipelines
from difftest.ops.registry import OPS
from difftest.runner import installs, probing
from difftest.runner.installs import Install

WITHOUT_TORCH = Path(__file__).parent / "without_torch"
LEGALIZE_NN = "relax/transform/legalize_ops/nn.py"
SLOPE = "topi.nn.leaky_relu, call.args[0], call.attrs.alpha"

# These have the form of TVM's C++, of which a wheel has none.
CPP = {
    "src/relax/transform/sharing.h": "namespace tvm {\nint Shared(int x);\n}\n",
    "src/relax/transform/sharing.cc": "namespace tvm {\nint Shared(int x) {\n  return x + 1;  // {\n}\n}\n",
    "src/relax/transform/folding.cc": """
namespace tvm {
class Folder : public ExprMutator {
  int Visit() { return Shared(2); }
};
Pass FoldConstant() { return Make(Folder(), "}"); }
TVM_FFI_STATIC_INIT_BLOCK() { refl::GlobalDef().def("relax.transform.FoldConstant", FoldConstant); }
}  // namespace tvm
""",
    "src/relax/op/tensor/moving.cc": """
Type InferTypeTile(const Call& call) { return Tiled(3); }
Layout InferLayoutFlip(const Call& call) { return Flipped(4); }
TVM_REGISTER_OP("relax.tile").set_attr<FInferType>("FInferType", InferTypeTile);
TVM_REGISTER_OP("relax.flip").set_attr<FRelaxInferLayout>("FRelaxInferLayout", InferLayoutFlip);
RELAX_REGISTER_UNARY_OP(cos, /*require_float=*/true);
""",
    "include/tvm/topi/moving.h": "inline Tensor turned(Tensor x) { return Turn(x, 5); }\n",
    "src/topi/moving.cc": """
TVM_FFI_STATIC_INIT_BLOCK() {
  refl::GlobalDef()
      .def_packed("topi.flip", [](Args args) { return turned(args[0]); })
      .def_packed("topi.tile", [](Args args) { return tiled(args[0]); });
}
""",
    "src/relax/backend/vm/codegen_vm_tir.cc": "int Emit() { return 6; }\n",
    "src/target/source/codegen_c.cc": "int Emit() { return 8; }\n",
    "src/backend/vulkan/codegen.cc": "int Emit() { return 7; }\n",
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    checkout = Checkout(tmp_path_factory.mktemp("tvm tree"))
    for file, text in CPP.items():
        checkout.write(file, text)
    checkout.commit()
    return checkout, checkout.git("rev-parse", "HEAD")


@pytest.fixture
def tree(original):
    checkout, start = original
    yield checkout
    checkout.git("checkout", "--force", "-B", "main", start)
    checkout.git("clean", "--force", "-d")


@pytest.fixture(scope="module")
def own_home(original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIFFTEST_HOME", str(folder))
        installs.save(
            Install("mine", sys.executable, {"PYTHONPATH": f"{original[0].package.parent}:{WITHOUT_TORCH}"})
        )
        yield folder


@pytest.fixture(scope="module")
def mine(own_home):
    return probing.probe(installs.find("mine"))


def aims_of(mine, revision=""):
    return {aim.name for aim in changes.read(mine, revision, mine.paths).weights()}


@pytest.mark.parametrize(
    ("file", "old", "wanted"),
    [
        (LEGALIZE_NN, SLOPE, {"nn.leakyrelu"}),
        ("relax/transform/legalize_ops/unary.py", 'topi.cos, "tir_cos"', {"cos"}),
        ("topi/nn/utils.py", "def get_pad_tuple1d(padding, kernel)", {"nn.conv1d_transpose"}),
        ("relax/backend/dispatch_sort_scan.py", "te_func = topi.searchsorted", {"bucketize"}),
        ("relax/transform/remove_redundant_reshape.py", "wildcard(", {"relax.RemoveRedundantReshape"}),
        ("relax/transform/transform.py", "_ffi_api.VMShapeLower(", {"relax.vm"}),
        ("relax/frontend/onnx/onnx_frontend.py", "class Mod(BinaryBase)", {"onnx.Mod"}),
        ("relax/frontend/onnx/onnx_frontend.py", "def _check_for_unsupported_ops(", {"relax.onnx"}),
        ("s_tir/schedule/schedule.py", "_ffi_api.ScheduleComputeAt(", {"compute_at"}),
        ("s_tir/transform/transform.py", "_ffi_api.HoistIfThenElse(", {"HoistIfThenElse"}),
        ("relax/script/parser/parser.py", "def visit_return(", {"relax.text"}),
    ],
)
def test_a_python_function_leads_to_what_it_implements(tree, mine, file, old, wanted):
    tree.edit(file, old, f"{old} ")
    assert aims_of(mine) == wanted


@pytest.mark.parametrize(
    ("file", "old", "wanted"),
    [
        ("src/relax/transform/sharing.cc", "x + 1", {"relax.FoldConstant"}),
        ("src/relax/op/tensor/moving.cc", "Tiled(3)", {"tile"}),
        ("src/relax/op/tensor/moving.cc", "Flipped(4)", {"flip", "relax.ConvertLayout"}),
        ("src/relax/op/tensor/moving.cc", "true", {"cos"}),
        ("include/tvm/topi/moving.h", "Turn(x, 5)", {"flip"}),
        ("src/relax/backend/vm/codegen_vm_tir.cc", "6", {"relax.vm-compiled"}),
        ("src/target/source/codegen_c.cc", "8", {"c", "c-asan"}),
        ("src/backend/vulkan/codegen.cc", "7", set()),
    ],
)
def test_a_cpp_function_leads_to_what_it_implements(tree, mine, file, old, wanted):
    tree.write(file, CPP[file].replace(old, f"-{old}"))
    assert aims_of(mine) == wanted


def test_a_registration_that_is_removed_leads_to_its_op(tree, mine):
    line = 'register_legalize("relax.tan", _call_topi_without_attr(topi.tan, "tir_tan"))\n'
    tree.edit("relax/transform/legalize_ops/unary.py", line, "")
    assert aims_of(mine) == {"tan"}


def test_the_default_takes_in_the_branch_and_not_what_upstream_did_since(tree, mine):
    tree.git("checkout", "-B", "work", "--track", "main")
    tree.edit(LEGALIZE_NN, SLOPE, f"{SLOPE} ")
    tree.commit()
    tree.git("checkout", "main")
    tree.edit("relax/transform/legalize_ops/unary.py", '"tir_sin"', '"tir_sin" ')
    tree.commit()
    tree.git("checkout", "work")
    tree.edit("relax/transform/legalize_ops/unary.py", '"tir_cos"', '"tir_cos" ')
    assert aims_of(mine) == {"nn.leakyrelu", "cos"}
    assert aims_of(mine, "HEAD") == {"cos"}


@pytest.mark.parametrize(
    ("revision", "message"),
    [("", "nothing in .* differs"), ("nonesuch", "names no commit"), ("--output=x", "names no commit")],
)
def test_a_bad_revision_or_an_empty_diff_is_refused(tree, mine, revision, message):
    with pytest.raises(BadInput, match=message):
        aims_of(mine, revision)


def test_most_programs_are_for_the_aims(tree, mine):
    tree.edit(LEGALIZE_NN, SLOPE, f"{SLOPE} ")
    tree.edit("relax/transform/remove_redundant_reshape.py", "wildcard(", "wildcard( ")
    change = changes.read(mine, "", mine.paths)
    cases = AimedPlan(3, scope.paths_for(change, {mine: mine.paths}), tuple(OPS), {}, change=change).batch(0)
    with_op = [case for case in cases if any(b.op == "nn.leakyrelu" for b in case.program.walk())]
    with_pass = [case for case in cases if "RemoveRedundantReshape" in pipelines.running(case.spec, "relax")]
    assert min(len(with_op), len(with_pass)) >= 0.35 * len(cases)


def fuzz(cli, own_home, *options):
    done = cli("fuzz", "--tvm", "mine", "--jobs", 1, "--seed", 0, "--json", *options, home=own_home)
    return done.returncode, json.loads(done.stdout)


def test_a_fault_in_an_edit_is_found_and_the_rest_is_accounted_for(cli, tree, own_home):
    tree.edit(LEGALIZE_NN, SLOPE, f"{SLOPE} * 2")
    tree.edit("topi/nn/lstm.py", "    if Bh is not None:", "    if Bh:")
    code, summary = fuzz(cli, own_home, "--changed", "HEAD", "--programs", 3, "--no-known")
    assert (code, summary["findings"][0]["ops"]) == (1, ["nn.leakyrelu"])
    changed = summary["changed"]
    assert changed["aims"]["ops"] == {"nn.leakyrelu": 3}
    assert changed["unreached"] == ["python/tvm/topi/nn/lstm.py"]
    (function,) = changed["files"][0]["functions"]
    assert (function["name"], function["programs"], function["observed"]) == ("_nn_leakyrelu", 3, True)


def test_a_run_that_reaches_no_edited_line_is_not_green(cli, tree, own_home):
    last = f"return bb.call_te({SLOPE})"
    tree.edit(LEGALIZE_NN, last, f"if not call.args:\n        print()\n    {last}")
    tree.commit()
    tree.edit(LEGALIZE_NN, "print()", "print(1)")
    code, summary = fuzz(cli, own_home, "--changed", "--programs", 2, "--no-known")
    assert (code, summary["changed"]["reached"]) == (3, False)
    assert summary["changed"]["aims"]["ops"] == {"nn.leakyrelu": 2}


def test_an_install_without_a_tree_is_refused(cli):
    done = cli("fuzz", "--changed", "--tvm", "quick")
    assert (done.returncode, "has no source tree" in done.stderr) == (2, True)


def test_the_plugin_adds_a_test_of_the_change(tree, own_home, tmp_path):
    tree.edit(LEGALIZE_NN, SLOPE, f"{SLOPE} * 2")
    (tmp_path / "pyproject.toml").write_text("[tool.difftest]\nno-known = true\n")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--difftest-tvm=mine", "--difftest-seed=0", "--difftest-changed"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(WITHOUT_TORCH)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1, done.stdout
    assert "FAILED difftest::changed" in done.stdout, done.stdout
    assert "_nn_leakyrelu: ran in 1 program" in done.stdout
