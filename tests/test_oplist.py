"""Op lists: the format, `difftest export`, and the paths that import and run them."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from handwritten import bind, case_of, f32, saved, subjects_in, written

from difftest.base import documents
from difftest.base.errors import BadInput
from difftest.commands import exporting
from difftest.generate.sweep import single
from difftest.inputs import userfiles
from difftest.ir.stages import Stage
from difftest.languages import support
from difftest.ops.registry import OPS
from difftest.runner import snapshots

TANGLED = case_of(
    bind("c = const", value=np.array(-np.inf, "float32")),
    bind("a = multiply x w"),
    bind("b = add a a"),
    bind("halves = split b", indices_or_sections=2, axis=0),
    bind("low = item halves", index=0),
    bind("joined = concat low a", axis=0),
    bind("s = sum joined"),
    bind("m = maximum s c"),
    bind("dead = exp a"),
    bind("inner = tuple halves x"),
    bind("r = tuple m inner m"),
    x=f32(1, 2),
    w=f32(0.5, -3),
    idle=np.int8(1),
)
SCRIPT = """
@I.ir_module
class Model:
    @R.function(private=True)
    def twice(y: R.Tensor((2,), "float32")):
        return R.add(y, y)

    @R.function
    def main(x: R.Tensor(("n", 3), "float32"), file: R.Tensor((3,), "float32"), b: R.Tensor((2,), "float32")):
        R.func_attr({"num_input": 1})
        return R.flatten(R.multiply(x, file)), Model.twice(Model.twice(b))
"""
WEIGHTS = {"file": f32(1, 2, 3), "b": f32(4, 5)}


@pytest.fixture(autouse=True)
def one_session(session, monkeypatch):
    """Starting TVM for each export would take most of the time."""
    monkeypatch.setattr(exporting, "Session", lambda: session)
    monkeypatch.setattr(type(session), "__exit__", lambda *_: None)


def export(file, names=(), values=None, info=None, dialect=None):
    return exporting.exported(file, None, dialect, names, values or {}, info)


def own_paths(tvm):
    return [path for path in ("relax.oplist", "relay.oplist") if path in tvm.paths]


def test_every_op_survives_export_and_import(session, tvm):
    """With drawn attributes. Only a kernel is refused, and that before TVM is asked."""
    compared, refused = set(), set()
    for i, (name, op) in enumerate(OPS.items()):
        if name == "memory.view":
            continue  # TVM gives it a null operand, which only the export can see, and refuses.
        dtype = op.dtypes[i % len(op.dtypes)]
        if dtype == "bfloat16" and tvm.release == "0.19":
            dtype = op.dtypes[0]  # That release cannot take one from NumPy.
        case = single(name, dtype, 2 + i % 3, i) or single(name, op.dtypes[0], 2, 0)
        for verdict in session.check(tvm, case, own_paths(tvm), "fast") if case else ():
            assert verdict.stage != Stage.OP_LIST, (name, verdict.message)
            compared |= {name} if verdict.status == "compared" else set()
            refused |= {name} if "op list" in verdict.message else set()
    assert refused <= {"call_tir", "call_dps_packed", "call_inspect"}
    assert len(compared) > 0.8 * len(OPS)


def test_the_imported_module_is_compiled_and_agrees(session, tvm):
    for verdict in session.check(tvm, TANGLED, own_paths(tvm)):
        assert (verdict.status, [a.shape for a in verdict.results[0]]) == (
            "compared",
            [(), (1,), (1,), (2,), ()],
        )


def test_numbers_that_hash_alike_are_kept_apart(session, current):
    sliced = bind("y = strided_slice x", axes=(0,), begin=(-2,), end=(-1,))
    (verdict,) = session.check(current, case_of(sliced, x=f32(1, 2, 3)), ["relax.oplist"])
    assert (verdict.status, verdict.results[0][0].tolist()) == ("compared", [2])


def test_a_copy_of_what_the_vm_built_is_not_compiled_again(session, current):
    built, copy = session.check(current, TANGLED, ["relax.vm", "relax.oplist"])
    assert built.results and copy.status == "compared" and not copy.results


@pytest.mark.parametrize("dialect", ["relax", "relay"])
def test_the_list_has_the_documented_form(request, tmp_path, dialect):
    request.getfixturevalue("legacy" if dialect == "relay" else "current")
    oplist = export(saved(TANGLED, tmp_path / "case.json"), ["w"], info=list("abcde"), dialect=dialect)
    ops = {op["type"][:6]: op for op in oplist.ops}
    assert [op["name"] for op in oplist.ops] == [f"{op['type']}@{i}" for i, op in enumerate(oplist.ops)]
    assert [*ops] == ["multip", "add", "split", "concat", "sum", "maximu", "identi"]
    assert {tuple(op) for op in oplist.ops} == {("name", "type", "attrs", "inputs", "outputs")}
    assert [(t["name"], t["var_type"]) for t in ops["multip"]["inputs"]] == [
        ("x", "activation"),
        ("w", "parameter"),
    ]
    constant = ops["maximu"]["inputs"][1]
    assert (constant["var_type"], constant["shape"], constant["meta"]) == ("constant", [], {"data": "-inf"})
    assert [t["meta"] for op in oplist.ops for t in op["outputs"]] == [
        {"children": 2},
        {"children": 1},
        {"children": 1, "output_info": "b"},
        {"children": 0, "output_info": "c"},
        {"children": 1},
        {"children": 1},
        {"children": 1, "output_info": "a"},
        {"children": 0, "output_info": "d"},
        {"children": 0, "output_info": "e"},
    ]
    assert [*oplist.manifest["inputs"]] == ["x", "w", "idle"]
    assert re.sub(r'"\w+"', "_", json.dumps(oplist.manifest["result"])) == "[_, [[_, _], _], _]"
    assert oplist.parameters["w"].tolist() == [0.5, -3]


def test_the_manuals_example_is_what_is_written(tmp_path):
    case = case_of(bind("a = multiply x w"), bind("s = sum a", axis=(0,)), x=f32(1, 2), w=f32(3, 4))
    page = (Path(__file__).parent.parent / "docs" / "oplist.md").read_text()
    example = json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    assert export(saved(case, tmp_path / "case.json"), info=["loss"]).ops[1] == example


def test_a_script_is_exported_read_back_and_run(session, current, tmp_path):
    oplist = export(written(tmp_path / "model.py", SCRIPT), values=WEIGHTS)
    assert [op["type"] for op in oplist.ops] == ["multiply", "flatten", "add", "add"]
    assert oplist.ops[1]["outputs"][0]["shape"] == ["n * 3"]
    oplist.write(file := tmp_path / "graph.json")
    (module,) = subjects_in(session, [current], file, None)
    (verdict,) = module.check(session, current, ["relax.vm"], "stock")
    assert (verdict.status, verdict.results[0][1].tolist()) == ("compared", [16, 20])

    np.savez(tmp_path / "graph.params.npz", b=WEIGHTS["b"])
    with pytest.raises(BadInput, match=r"graph\.params\.npz: there is no value for the parameter file"):
        subjects_in(session, [current], file, None)


def test_relay_text_with_a_tuple_for_an_input(legacy, tmp_path):
    text = """#[version = "0.0.5"]
    def @main(%p: (Tensor[(?, 2), int8], (Tensor[(), int8],))) { let %q = %p.1; add(%p.0, %q.0) }
    """
    (op,) = export(written(tmp_path / "m.relay", text), values={"p.1.0": np.array(3, "int8")}).ops
    assert [(t["name"], t["var_type"], t["shape"]) for t in op["inputs"]] == [
        ("p.0", "activation", [None, 2]),
        ("p.1.0", "parameter", []),
    ]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"values": {"b": f32(4, 5)}}, "no value for the parameter file"),
        ({"values": WEIGHTS, "names": ["x"]}, "no value for the parameter x"),
        ({"values": WEIGHTS | {"b": f32(4)}}, r"b must be float32\[2\]"),
        ({"values": WEIGHTS | {"files": f32(4)}}, "unknown input 'files'; did you mean 'file'"),
        ({"values": WEIGHTS, "info": [1]}, "2 outputs, and output_info has 1"),
    ],
)
def test_bad_parameters_and_info_are_errors(tmp_path, options, complaint):
    with pytest.raises(BadInput, match=f"model.py: .*{complaint}"):
        export(written(tmp_path / "model.py", SCRIPT), **options)


@pytest.mark.parametrize(("name", "what"), [("if", "a branch"), ("composition", ""), ("list", "")])
def test_control_flow_is_refused_with_the_reason(session, tvm, name, what):
    file = snapshots.corpora_dir() / "scenarios" / f"{name}.json"
    dialect = "relay" if tvm.survey.relay else "relax"
    with pytest.raises(BadInput, match=f"no control flow.*{what}"):
        exporting.exported(file, tvm.name, dialect, (), {}, None)
    case = userfiles.read_case(documents.parse(documents.read_text(file)), None)
    assert {v.status for v in session.check(tvm, case, own_paths(tvm))} == {"unsupported"}
    assert "control flow" in support.program_obstacle(case.program, "relay.oplist", tvm.abilities)


def test_the_command_writes_three_files_and_spares_its_input(cli, tmp_path):
    file = saved(TANGLED, tmp_path / "case.json")
    done = cli("export", "--format", "oplist", file, "--param", "w", "--out", "out/graph.json")
    assert (done.returncode, [Path(line).name for line in done.stdout.split()]) == (
        0,
        ["graph.json", "graph.manifest.json", "graph.params.npz"],
    )
    assert json.loads((tmp_path / "out/graph.json").read_text())[0]["name"] == "multiply@0"
    assert np.load(tmp_path / "out/graph.params.npz", allow_pickle=False).files == ["w"]
    refused = cli("export", file, "--out", file)
    assert (refused.returncode, "would be overwritten" in refused.stderr) == (2, True)
