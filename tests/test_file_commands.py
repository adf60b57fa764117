"""`difftest run`, `reduce`, `show` and `promote` on the files that users bring."""

import json
import os
import signal
import time

import numpy as np
import pytest
from handwritten import bind, case_of, f32, saved, subjects_in, written

from difftest.base.errors import BadInput
from difftest.inputs import userfiles
from difftest.ir import archives, dtypes
from difftest.languages.source import Source
from difftest.ops.registry import calls
from difftest.runner import installs, readings
from difftest.subjects.modules import ModuleSubject

SCRIPT = """\
@I.ir_module
class Model:
    @R.function
    def main(x: R.Tensor(("n", 3), "float32"), w: R.Tensor((3, 2), "float32")):
        with R.dataflow():
            h = R.nn.relu(R.matmul(x, w))
            y = R.cos(h + R.const([1, 2], "float32"))
            z = R.sum(y, axis=1)
            R.output(z)
        return z
"""
IMPORTS = "from tvm.script import ir as I\nfrom tvm.script import relax as R\n\n"
RELAY = """\
#[version = "0.0.5"]
def @main(%x: Tensor[(2, 3), float64], %w: Tensor[(4, 3), float64], %b: Tensor[(4), float64]) {
  %0 = nn.dense(%x, %w, units=None);
  %1 = nn.bias_add(%0, %b);
  %2 = {middle};
  %3 = cast(%2, dtype="float16");
  negative(%3)
}
"""
CASE = case_of(bind("a = exp x"), bind("b = cos a"), bind("c = sum b"), x=f32(0.5, 1))
PLANTED = ("--tvm", "planted", "--path", "relax.vm")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (SCRIPT, "utf-8"),
        (IMPORTS + SCRIPT, "utf-8"),
        (SCRIPT.replace("\n", "\r\n"), "utf-8-sig"),
        (SCRIPT, "utf-16"),
    ],
)
def test_tvmscript_is_lifted_however_it_was_saved(session, current, tmp_path, text, encoding):
    (module,) = subjects_in(
        session, [current], written(tmp_path / "mon modèle (1).txt", text, encoding), None
    )
    assert calls(module.case.program) == ["matmul", "nn.relu", "add", "cos", "sum"]


def test_printed_tvmscript_with_metadata_and_tvms_json_are_read(session, current, tmp_path):
    file = tmp_path / "module.json"
    script = SCRIPT + f"open({str(file)!r}, 'w').write(tvm.ir.save_json(Model))\n"
    (original,) = subjects_in(session, [current], written(tmp_path / "model.py", script), None)
    printed = readings.read(session, current, "script", SCRIPT).printed
    assert "metadata" in printed
    for other in (file, written(tmp_path / "printed.py", printed)):
        (module,) = subjects_in(session, [current], other, None)
        assert module.case.digest == original.case.digest


def test_a_case_with_crlf_and_a_byte_order_mark_reads_like_a_clean_one(session, tmp_path):
    text = saved(CASE, tmp_path / "clean.json").read_text().replace("\n", "\r\n")
    (subject,) = subjects_in(session, [], written(tmp_path / "é b.json", text, "utf-8-sig"), None)
    assert subject.case.digest == CASE.digest


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "empty"),
        ("hello", "not a case file"),
        (json.dumps(CASE.to_json())[:90], "line 1, column .*truncated"),
        ('{"a":' * 100_000, "nested too deeply"),
        (SCRIPT[:150], r"line \d+.*cannot read it"),
        (SCRIPT.replace("(3, 2)", "(4, 2)"), "line 6.*[Mm]atmul"),
        (RELAY, "no chosen install has Relay.*0.19"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_place_and_cause(session, current, tmp_path, text, complaint):
    with pytest.raises(BadInput, match=rf"(?s)bad\.txt: .*{complaint}"):
        subjects_in(session, [current], written(tmp_path / "bad.txt", text), None)


@pytest.mark.parametrize(
    ("arrays", "complaint"),
    [
        (
            {"x": np.ones((5, 4), "f"), "w": np.ones((3, 2), "f")},
            r"x must be float32\[n,3\], but the value given is float32\[5,4\]",
        ),
        ({"x": np.ones((5, 3)), "w": np.ones((3, 2), "f")}, "the value given is float64"),
        ({"x": np.ones((5, 3), "f")}, "no value for w"),
        ({"xx": np.ones((5, 3), "f")}, "did you mean 'x'"),
        ({"x": np.array([{}])}, "plain arrays"),
    ],
)
def test_bad_inputs_are_refused(session, current, tmp_path, arrays, complaint):
    np.savez(tmp_path / "in.npz", **arrays)
    with pytest.raises(BadInput, match=rf"in\.npz: .*{complaint}"):
        subjects_in(session, [current], written(tmp_path / "m.py", SCRIPT), tmp_path / "in.npz")


def test_a_bad_file_exits_2(cli, tmp_path):
    done = cli("run", written(tmp_path / "cut.json", json.dumps(CASE.to_json())[:-20]))
    assert (done.returncode, "cut.json: line 1" in done.stderr) == (2, True)
    assert cli("reduce", saved(CASE, tmp_path / "fine.json"), "--path", "relax.vm").returncode == 2
    assert "did you mean 'FoldConstant'" in cli("run", "fine.json", "--pass", "FoldConstants").stderr


def test_a_users_model_is_reduced_with_their_inputs_and_left_untouched(cli, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.ones((5, 3), "f"), w=np.ones((3, 2), "f"))
    done = cli(
        "reduce", written(tmp_path / "m.py", SCRIPT), "--inputs", "in.npz", *PLANTED, "--out", ".", "--json"
    )
    assert (done.returncode, [f["ops"] for f in json.loads(done.stdout)["findings"]]) == (0, [["cos"]])
    assert (tmp_path / "m.py").read_text() == SCRIPT


def test_the_users_own_test_can_decide(cli, tmp_path):
    file = saved(CASE, tmp_path / "it's a $(case).json")
    done = cli("reduce", file, "--check", "grep -q '\"cos\"'", "--out", "out")
    reduced = userfiles.read_case(json.loads((tmp_path / "out/reduced/case.json").read_text()), None)
    assert (done.returncode, calls(reduced.program)) == (0, ["cos"])
    assert cli("reduce", file, "--check", "false").returncode == 2


def test_an_interrupted_reduction_keeps_the_best_so_far(cli, tmp_path):
    file, best = saved(CASE, tmp_path / "case.json"), tmp_path / "out/reduced/case.json"
    process = cli("reduce", file, "--check", "sleep 1; grep -q '\"cos\"' {}", "--out", "out", start=True)
    while process.poll() is None and not (best.exists() and '"sum"' not in best.read_text()):
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGINT)
    process.communicate(timeout=20)
    assert process.returncode == 130
    assert "cos" in calls(userfiles.read_case(json.loads(best.read_text()), None).program)


@pytest.mark.parametrize(
    ("form", "line"), [("text", "b: float32[2] = cos(a)"), ("tvmscript", "R.cos(v0)"), ("relay", "cos(%0)")]
)
def test_show_prints_what_run_can_read(cli, session, legacy, tmp_path, form, line):
    text = cli("show", saved(CASE, tmp_path / "case.json"), "--as", form, home=installs.home()).stdout
    assert line in text
    if form != "text":
        (module,) = subjects_in(session, [legacy], written(tmp_path / "shown", text), None)
        assert module.case.program_digest == CASE.program_digest


def test_a_promoted_finding_is_known_until_it_is_fixed(cli, tmp_path):
    args = "run", saved(CASE, tmp_path / "case.json"), *PLANTED, "--json"
    (finding,) = json.loads(cli(*args, "--no-known", "--out", "out").stdout)["findings"]
    promote = (
        "promote",
        f"out/findings/{finding['id']}",
        "--corpus",
        "mine",
        "--name",
        "cos",
        "--cause",
        "cos is off",
    )
    assert [cli(*promote).returncode for _ in range(2)] == [0, 2]
    done = cli(*args, "--known", "mine")
    assert (done.returncode, [f["known"] for f in json.loads(done.stdout)["findings"]]) == (0, ["cos"])
    assert "Trying the reproducers" not in done.stderr  # Only the one that matters was tried.
    assert "Fixed on default: cos: cos is off" in cli("run", "mine/cos.json", "--known", "mine").stderr


@pytest.mark.parametrize("name", ["file", "allow_pickle"])
def test_a_saved_module_keeps_an_input_of_any_name(tmp_path, name):
    inputs = {name: f32(1, 2), "w": np.ones((), dtypes.numpy_dtype("bfloat16"))}
    case = case_of(bind("y = abs x"), x=inputs[name], w=inputs["w"])
    module = ModuleSubject(case, None, Source("relay", ""), list(inputs))
    (tmp_path / "in.npz").write_bytes(module.files()["inputs.npz"])
    np.testing.assert_equal(archives.read(tmp_path / "in.npz"), inputs)


def test_relay_text_is_reduced(cli, legacy, tmp_path):
    file = written(tmp_path / "m.relay", RELAY.replace("{middle}", "abs(%1)"))
    done = cli("reduce", file, "--tvm", "0.19", "--path", "relay.vm", "--json", home=installs.home())
    assert [f["ops"] for f in json.loads(done.stdout)["findings"]] == [["astype"]]


def test_the_users_own_test_gets_relay_text_with_the_ops_that_it_had(cli, legacy, tmp_path):
    file = written(tmp_path / "m.relay", RELAY.replace("{middle}", "log2(abs(%1))"))
    options = "--tvm", "0.19", "--check", "grep -q nn.dense {} && grep -q log2 {}", "--out", "out"
    assert cli("reduce", file, *options, home=installs.home()).returncode == 0
    reduced = (tmp_path / "out/reduced/module.relay").read_text()
    assert [op for op in ("dense", "bias_add", "abs", "log2", "cast") if op in reduced] == ["dense", "log2"]
