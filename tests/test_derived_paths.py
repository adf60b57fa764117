"""Calibration, and how failures on the paths that derive a module of their own are filed."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest
from handwritten import bind, block, case_of, f32

from difftest.bugs import known, steering
from difftest.bugs.matchers import Matcher
from difftest.campaign.results import Results
from difftest.ir.program import Function
from difftest.ir.stages import Stage
from difftest.ir.types import parse_type
from difftest.languages.partition import partition
from difftest.languages.source import Abilities
from difftest.oracle.verdicts import Verdict
from difftest.runner import installs, probing
from difftest.runner.installs import Install
from difftest.subjects.programs import ProgramSubject
from difftest.triage import writeup
from difftest.triage.triager import Triager

X = f32(1, -2)
PAIR = Function(
    "pair",
    block(bind("e = abs p"), bind("t = tuple e p"), bind("u = tuple t e"), params={"p": "float32[2]"}),
    parse_type("((float32[2], float32[2]), float32[2])"),
)
TWICE = case_of(
    bind("a = call x", function="pair"),
    bind("b = item a", index=1),
    bind("c = negative b"),
    bind("d = call c", function="pair"),
    functions=[PAIR],
    x=X,
)

FAULTS = """
import sys

sys.modules["torch"] = None
import faults, tvm

# Only the importer gives values such names.
faults.CERTAIN_FAULTS["imported"] = "sin", lambda s: str(s.operand(0)).startswith("lv"), faults.OFF_BY_ONE
faults.plant(["imported", "wrong-cos"])
make_node = tvm.ir.make_node
tvm.ir.make_node = lambda key, **fields: make_node(key, **fields | ({"alpha": 0.5} if "alpha" in fields else {}))
"""


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faulty")
    (folder / "sitecustomize.py").write_text(FAULTS)
    env = {"PYTHONPATH": f"{folder}:{Path(__file__).parent / 'planted'}"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIFFTEST_HOME", str(folder))
        installs.save(Install("faulty", sys.executable, env))
        return probing.probe(installs.find("faulty"))


@pytest.fixture
def explain(session, tmp_path, monkeypatch):
    monkeypatch.setattr(writeup, "other_installs", lambda _: [])

    def findings(tvm, case, path, bugs=()):
        results = Results(tmp_path)
        triager = Triager(session, {tvm.name: bugs}, results.record)
        triager.explain(tvm, ProgramSubject(case), session.check(tvm, case, [path]), "stock")
        return list(results.findings.values())

    return findings


@pytest.mark.parametrize("route", ["fast", "stock"])
def test_a_subgraph_with_a_nested_result_is_checked_at_both_of_its_calls(session, legacy, route):
    assert partition(TWICE.program, Abilities()).repeats_a_call
    case = replace(TWICE, inputs=({"x": X}, {"x": f32(-3, 4)}))
    (verdict,) = session.check(legacy, case, ["relay.calibration"], route)
    recorded = [array.tolist() for array in verdict.results[1]]
    assert verdict.status == "compared"
    assert recorded[:4] == [[-3, 4], [3, 4], [-3, 4], [3, 4]]
    assert recorded[-4:] == [[-3, -4], [3, 4], [-3, -4], [3, 4]]


def test_tuples_cross_the_cuts_of_a_long_program(session, legacy):
    steps = [bind("t0 = tuple x x")]
    for i, op in enumerate(["abs", "negative", "floor", "sign", "ceil", "nn.relu"]):
        steps += [
            bind(f"a{i} = item t{i}", index=0),
            bind(f"b{i} = {op} a{i}"),
            bind(f"t{i + 1} = tuple b{i} t{i}"),
        ]
    case = case_of(*steps, x=X)
    assert partition(case.program, Abilities()).source.code.count("relay.GlobalVar") > 2
    assert session.check(legacy, case, ["relay.calibration"], "fast")[0].status == "compared"


def test_calibration_counts_control_flow_as_unsupported(session, legacy):
    case = case_of(bind("y = if c", block(bind("a = abs x")), block(result="x")), c=True, x=X)
    (verdict,) = session.check(legacy, case, ["relay.calibration"])
    assert (verdict.status, verdict.message) == ("unsupported", "calibration has no control flow")


def test_a_calibration_bug_has_a_repro_and_is_then_known(legacy, explain):
    case = case_of(bind("a = abs x"), bind("y = split a", indices_or_sections=2, axis=0), x=X)
    (finding,) = explain(legacy, case, "relay.calibration")
    assert (finding.paths, finding.ops, finding.rate) == (["relay.calibration"], ["split"], 1)
    assert "get_calibration_data" in finding.files["repro.py"]
    assert [f.known for f in explain(legacy, case, "relay.calibration", known.load())] == [
        "calibration-tuple-result"
    ]


@pytest.mark.parametrize(
    ("listed", "path"),
    [("relax.vm", "relax.oplist"), ("relay.vm", "relay.oplist"), ("relay.graph", "relay.calibration")],
)
def test_a_matcher_covers_the_paths_built_on_its_executor(current, listed, path):
    matcher, case = Matcher((listed,), ("wrong-value",), ("op=cos",)), case_of(bind("y = cos x"), x=X)
    assert matcher.recognises(case, Verdict(path, "wrong-value"))
    assert steering.variants(case, current, [path], [matcher]) == [(None, {path: True})]
    assert not replace(matcher, paths=(path,)).applies(case, listed)
    assert not replace(matcher, passes=("FoldConstant",)).applies(case, path)


def test_an_op_list_failure_that_the_vm_shows_is_filed_under_the_vm(faulty, explain):
    (finding,) = explain(faulty, case_of(bind("y = cos x"), x=X), "relax.oplist")
    assert finding.paths[0] == "relax.vm" and "relax.oplist" in finding.paths


def test_a_failure_of_the_imported_module_alone_has_that_module_as_its_repro(faulty, explain):
    (finding,) = explain(faulty, case_of(bind("a = abs x"), bind("y = sin a"), x=X), "relax.oplist")
    assert (finding.paths, finding.rate) == (["relax.oplist"], 1)
    assert "R.sin(lv)" in finding.files["repro.py"] and "make_node" not in finding.files["repro.py"]


def test_a_fault_in_the_importer_is_no_finding(session, faulty):
    (verdict,) = session.check(faulty, case_of(bind("y = nn.leakyrelu x", alpha=0.25), x=X), ["relax.oplist"])
    assert (verdict.status, verdict.stage) == ("unsupported", Stage.OP_LIST)
    assert "nn.leakyrelu@0 is not the same once imported" in verdict.message
