"""Whole scripts as people write them, and modules as people paste them."""

import json
import re
import textwrap

import numpy as np
import pytest
from handwritten import subjects_in, written

from difftest.base.errors import BadInput
from difftest.ir.case import positional_inputs
from difftest.ops.registry import calls
from difftest.oracle import reference

BUILDER = """
import sys
import numpy as np
import tvm
from tvm import relax
from beside import SIZE

def main():
    x = relax.Var("x", relax.TensorType((SIZE,), "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(getattr(relax.op, sys.argv[1])(relax.op.abs(x))))
    steps = [relax.transform.EliminateCommonSubexpr(True), relax.transform.FoldConstant()]
    mod = tvm.transform.Sequential(steps)(builder.get())
    vm = relax.VirtualMachine(tvm.compile(mod, target="llvm"), tvm.cpu())
    result = vm["main"](tvm.runtime.tensor(np.load("x.npy"))).numpy()
    print(result)
    assert "picky" not in sys.argv

if __name__ == "__main__":
    main()
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    written(tmp_path / "mine/beside.py", "SIZE = 2")
    np.save(tmp_path / "x.npy", np.float32([0.25, -3]))
    return written(tmp_path / "mine/script.py", BUILDER)


def test_a_script_gives_its_module_passes_path_and_inputs(session, current, script):
    (subject,) = subjects_in(session, [current], script, script_args=["exp"])
    passes = [(step.name, step.args) for step in subject.case.spec.passes]
    assert passes == [("EliminateCommonSubexpr", {"call_only": True}), ("FoldConstant", {})]
    assert (calls(subject.case.program), subject.paths(current)) == (["abs", "exp"], ["relax.vm"])
    assert [array.tolist() for array in subject.case.inputs[0].values()] == [[0.25, -3]]


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("SCRIPT.PY", BUILDER, "utf-8"),
        ("from-powershell.py", BUILDER.replace("\n", "\r\n"), "utf-16"),
        ("from-a-report.txt", f"```python{BUILDER}```\n", "utf-8"),
        ("from-a-page.py", textwrap.indent(BUILDER, "    ").replace("    ", "\xa0" * 4), "utf-8"),
    ],
    ids=["capitals", "utf-16", "fenced", "indented"],
)
def test_a_script_is_run_however_it_was_saved(session, current, script, name, text, encoding):
    file = written(script.with_name(name), text, encoding)
    (subject,) = subjects_in(session, [current], file, script_args=["exp"])
    assert positional_inputs(subject.case)[0][0].tolist() == [0.25, -3]


def test_a_script_that_only_prints_gets_a_verdict_and_its_repro_is_taken_too(cli, script, tmp_path):
    options = "--tvm", "planted", "--no-known", "--json"
    assert cli("run", script, *options, "--", "exp").returncode == 0
    done = cli("run", script, *options, "--out", "out", "--", "cos")
    (finding,) = json.loads(done.stdout)["findings"]
    assert (done.returncode, finding["ops"], finding["passes"]) == (1, ["cos"], [])
    again = cli("reduce", tmp_path / "out" / finding["repro"], "--tvm", "planted", "--json")
    assert [f["id"] for f in json.loads(again.stdout)["findings"]] == [finding["id"]]


@pytest.mark.parametrize(
    ("args", "said"), [(["exp", "picky"], "line 18: AssertionError"), (["nope"], "line 12")]
)
def test_a_mistake_of_the_scripts_own_exits_2_with_its_line(cli, script, args, said):
    done = cli("run", script, "--no-known", "--", *args)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr


RELAY = """
import numpy as np
import tvm
from tvm import relay
from tvm.contrib import graph_executor

x, w = relay.var("x", shape=(2,)), relay.var("w", shape=(2,))
mod = tvm.IRModule.from_expr(relay.Function([w, x], x - w))
data, weights = np.float32([5, 6]), {"w": np.float32([1, 2])}
"""
RELAY_ROUTES = {
    "relay.graph": "lib = relay.build(mod, 'llvm', params=weights)\n"
    "graph = graph_executor.GraphModule(lib['default'](tvm.cpu()))\ngraph.set_input('x', data)\ngraph.run()",
    "relay.vm": "tvm.runtime.vm.VirtualMachine(relay.vm.compile(mod, 'llvm', params=weights), tvm.cpu()).run(data)",
    "relay.interpreter": "relay.create_executor('debug', mod).evaluate()(weights['w'], data)",
}


@pytest.mark.parametrize("path", RELAY_ROUTES)
def test_a_relay_script_is_followed_to_its_executor(session, current, legacy, tmp_path, path):
    (subject,) = subjects_in(
        session, [current, legacy], written(tmp_path / "s.py", RELAY + RELAY_ROUTES[path])
    )
    assert subject.paths(legacy) == [path]
    assert [array.tolist() for array in subject.case.inputs[0].values()] == [[1, 2], [5, 6]]


def module(name, op):
    return f"""
@I.ir_module
class {name}:
    @R.function
    def main(x: R.Tensor((2,), "float32")):
        return R.{op}(x)
"""


def test_every_module_of_a_file_is_checked_unless_one_is_chosen(session, current, tmp_path):
    file = written(tmp_path / "m.py", module("Before", "exp") + module("Expected", "abs"))
    found = {s.label: calls(s.case.program) for s in subjects_in(session, [current], file)}
    assert found == {"Before": ["exp"], "Expected": ["abs"]}
    assert [calls(s.case.program) for s in subjects_in(session, [current], file, module="Before")] == [
        ["exp"]
    ]
    with pytest.raises(BadInput, match="no module named 'After'; it has Before, Expected"):
        subjects_in(session, [current], file, module="After")


@pytest.mark.parametrize(
    ("install", "text"),
    [
        ("current", f"```python{module('M', 'exp')}```\n"),
        ("current", re.sub("class|def", "\x1b[38;5;28;01m\\g<0>\x1b[39;00m", module("M", "exp"))),
        ("legacy", "def @main(%x: Tensor[(2), float32]) {\n  exp(%x)\n}"),
        ("legacy", "```\nfn (%x: Tensor[(2), float32]) {\n  exp(%x)\n}\n```"),
    ],
)
def test_a_pasted_module_is_read(request, session, tmp_path, install, text):
    (subject,) = subjects_in(session, [request.getfixturevalue(install)], written(tmp_path / "pasted", text))
    assert calls(subject.case.program) == ["exp"]


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("m.py", module("M", "exp").replace("(x)", '(metadata["relax.expr.Constant"][0])'), "show_meta=True"),
        ("m.relay", "def @main() { meta[relay.Constant][0] }", "show_meta_data=True"),
        ("m.json", "# relax.\nopen('ran', 'w')", "not run as Python"),
    ],
)
def test_what_cannot_be_read_is_refused_before_anything_runs(tmp_path, name, text, said):
    with pytest.raises(BadInput, match=said):
        subjects_in(None, [], written(tmp_path / name, text))


def test_an_infinite_constant_is_read_as_tvm_prints_it(session, current, tmp_path):
    text = module("M", "maximum").replace("(x)", '(x, R.const("-inf", "float32"))')
    (subject,) = subjects_in(session, [current], written(tmp_path / "m.py", text))
    assert subject.check(session, current, ["relax.vm"], "stock")[0].status == "compared"


WIDE_PAD = 'def @main(%x: Tensor[(2), float32]) { nn.pad(%x, 0f, pad_width=[[2, 2]], pad_mode="reflect") }'


def test_a_reflection_that_is_wider_than_its_axis_has_numpys_meaning(session, legacy, tmp_path):
    np.savez(tmp_path / "x.npz", x=np.float32([1, 2]))
    (subject,) = subjects_in(session, [legacy], written(tmp_path / "m.relay", WIDE_PAD), tmp_path / "x.npz")
    assert reference.expected(subject.case)[0][0].data.tolist() == [1, 2, 1, 2, 1, 2]
