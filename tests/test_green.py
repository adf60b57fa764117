"""Exit 0 must not hide a new fault: not behind a known bug, a loose bound, dull inputs or a failing machine."""

import json
import resource
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from handwritten import bind, block, case_of, f32, saved, subjects_in, written

from difftest.bugs import known
from difftest.campaign.checking import check_subject, explain_all
from difftest.campaign.results import Results
from difftest.catalog import releases
from difftest.commands import setup
from difftest.inputs import values
from difftest.ir.case import Case
from difftest.ir.spec import Pass, Spec
from difftest.ir.types import TensorType
from difftest.ops.values import make
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict
from difftest.report import reading, writing
from difftest.runner import installs, probing, wheels
from difftest.runner.installs import Install
from difftest.subjects import deep
from difftest.subjects.programs import ProgramSubject
from difftest.triage import likeness
from difftest.triage.contrast import Contrast

BUGS = {bug.name: bug for bug in known.load()}
FAULTS = (
    "short-argmax masked-attention long-softmax scaled-sin in-place-add branch-crash transpose-matmul-raises"
)


@pytest.fixture(scope="module")
def own(home):
    env = {"PYTHONPATH": str(Path(__file__).parent / "planted"), "PLANTED_WITHOUT": "torch"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIFFTEST_HOME", str(home))
        return probing.probe(Install("own", sys.executable, env | {"PLANTED_FAULTS": FAULTS}))


@pytest.fixture
def run(session, tmp_path, current, home, monkeypatch):
    """What `difftest run --path relax.vm` does."""
    monkeypatch.setenv("DIFFTEST_HOME", str(home))
    monkeypatch.setattr(probing, "nearest_release", lambda tvm: None if tvm.release else current)

    def results_of(tvm, *subjects, bugs=BUGS, budget=4):
        results, where = Results(tmp_path / "out"), {tvm: ["relax.vm"]}
        triager = setup.triager_for_files(session, where, results, list(bugs.values()))
        triager.other_installs, triager.budget = lambda _: [], budget
        for subject in subjects:
            subject = subject if hasattr(subject, "case") else ProgramSubject(subject)
            explain_all(triager, check_subject(session, results.tally, where, subject))
        return results

    return results_of


def argmax(*elements):
    return case_of(bind("y = argmax x"), x=np.array(elements, "uint8"))


HALVES = np.array([[1, -0.5], [0.25, 2]], "float16").reshape(1, 2, 1, 2)
IN_PLACE = Spec((Pass("relax", "DataflowUseInplaceCalls"),))
LOOKALIKES = {
    "argmax-least-value": argmax(7, 0, 8, 2),
    "attention-causal-underflow": case_of(bind("y = nn.attention q q q", causal_mask="TopLeft"), q=HALVES),
    "inplace-overwrites-alias": case_of(bind("a = exp x"), bind("y = add a x"), x=f32(1, 2), spec=IN_PLACE),
    "if-arm-storage": case_of(
        bind("y = if c", block(bind("a = abs x")), block(bind("b = exp x"))), c=True, x=f32(1)
    ),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_fault_that_looks_like_a_known_bug_is_new(run, session, own, name):
    case = LOOKALIKES[name]
    (verdict,) = session.check(own, case, ["relax.vm"])
    assert BUGS[name].matcher.recognises(case, verdict)
    assert run(own, case).exit_code() == 1


def test_a_known_bug_is_old_only_with_the_releases_wrong_values(run, own):
    results = run(own, argmax(0, 0, 0))
    assert (list(results.findings), results.exit_code()) == (["known/argmax-least-value"], 0)
    # Both are wrong here, but the fault doubles the release's answer.
    assert run(own, argmax(0, 0, 0, 0)).exit_code() == 1


def test_a_failure_that_the_list_lacks_is_inherited_and_hides_nothing(run, own, tmp_path):
    bugs = {name: bug for name, bug in BUGS.items() if "argmax" not in str(bug.matcher.triggers)}
    results = run(own, argmax(0, 0, 0), bugs=bugs)
    results.finish()
    (entry,) = Results(tmp_path / "out").load().to_json()["findings"]
    assert (entry["inherited"], entry["repro"].split("/")[0], results.exit_code()) == (True, "inherited", 0)
    report = reading.read(tmp_path / "out")
    assert (report.counts["inherited"], report.verdict[0]) == (1, "good")
    writing.write(report, tmp_path / "page")
    results = run(own, argmax(0, 0, 0), argmax(7, 0, 8, 2), bugs=bugs)
    assert [f.title for f in results.new_findings()] == ["wrong-value on relax.vm: argmax (uint8)"]
    assert run(own, argmax(0, 0, 0), bugs={}).exit_code() == 1


def test_a_new_fault_is_not_reduced_to_a_case_that_the_release_fails_otherwise(session, own, current, run):
    """The plainest product with a transpose is of vectors, on which the release's pass raises too."""
    spec, matrix = Spec((Pass("relax", "FuseTransposeMatmul"),)), np.ones((2, 2), "float32")
    case = case_of(bind("t = permute_dims w"), bind("y = matmul x t"), x=matrix, w=matrix, spec=spec)
    (finding,) = run(own, case, budget=40).new_findings()
    reduced = reference.validated(Case.from_json(json.loads(finding.files["case.json"])))
    assert reduced.digest != case.digest
    assert [verdict.status for verdict in session.check(current, reduced, ["relax.vm"])] == ["compared"]


def test_with_no_release_at_hand_the_run_says_that_patterns_decide(run, own, monkeypatch, capsys):
    monkeypatch.setattr(probing, "nearest_release", lambda _: None)
    assert run(own, LOOKALIKES["attention-causal-underflow"]).exit_code() == 0
    assert "by pattern only" in capsys.readouterr().err
    # This entry says that the bug gives -1, so another wrong index needs no release to be told apart.
    assert run(own, LOOKALIKES["argmax-least-value"]).exit_code() == 1


def test_the_nearest_release_is_one_next_to_the_version(own, current):
    assert (current.release, own.release, probing.nearest_release(own).name) == ("0.27", None, "default")
    older = probing.nearest_release(replace(own, survey=replace(own.survey, version="0.22.1")))
    assert older is None or older.release in ("0.19", "0.25")


def test_against_tells_two_wrong_results_apart(session, own, current):
    hunt = Contrast(own, current)
    hunt._workers = session._workers
    statuses = [
        hunt.check(own, case, ["relax.vm"])[0].status for case in (argmax(0, 0, 0), argmax(0, 0, 0, 0))
    ]
    assert statuses == ["inconclusive", "wrong-value"]


def test_an_edited_file_makes_a_release_an_own_build(tmp_path):
    (tmp_path / "tvm").mkdir()
    (tmp_path / "tvm-1.dist-info").mkdir()
    file = written(tmp_path / "tvm/__init__.py", "")
    assert not wheels.is_untouched(file.parent)
    of_nothing = "47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU"
    written(tmp_path / "tvm-1.dist-info/RECORD", f"tvm/__init__.py,sha256={of_nothing},0\n")
    assert wheels.is_untouched(file.parent)
    written(file, "#")
    assert not wheels.is_untouched(file.parent)


@pytest.fixture
def read(session, tmp_path):
    def subject(tvm, params, result):
        text = f"@R.function\ndef main({params}):\n    return {result}\n"
        return subjects_in(session, [tvm], written(tmp_path / "m.py", text), None)[0]

    return subject


def test_a_long_softmax_in_halves_is_judged(run, read, own, current):
    module = 'x: R.Tensor((512,), "float16")', "R.nn.softmax(x)"
    assert run(current, read(current, *module)).exit_code() == 0
    assert run(own, read(own, *module)).exit_code() == 1


def test_a_product_of_halves_is_judged_on_made_up_inputs(read, current):
    subject = read(current, 'x: R.Tensor((64, 64), "float16")', "R.matmul(x, x)")
    assert reference.expected(subject.case)[0][0].judged().all()


def test_a_slight_fault_behind_loose_bounds_shows_op_by_op(session, run, own, current):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 96)).astype("float32"), rng.normal(size=(96, 96)).astype("float32") / 10
    steps = bind("a = matmul x w"), bind("b = matmul a w"), bind("c = matmul b w"), bind("y = sin c")
    whole = ProgramSubject(case_of(*steps, x=x, w=w))
    assert run(own, whole).exit_code() == 0

    def inspected(tvm):
        (verdict,) = whole.check(session, tvm, ["relax.vm"], "stock")
        assert deep.is_called_for(whole, verdict)
        return deep.inspect(session, tvm, whole, verdict)

    assert (inspected(current).judged_ops, inspected(current).suspects) == (4, [])
    assert [f.ops for f in run(own, inspected(own).suspects[0]).new_findings()] == [["sin"]]
    tight = ProgramSubject(case_of(bind("a = exp x"), bind("y = sin a"), x=x))
    assert not deep.is_called_for(tight, Verdict("relax.vm", "compared"))


def test_a_bound_counts_against_the_size_of_the_tensor():
    assert not make("float32", [0.002, 0.001], 0.004).judged().any()
    assert make("float32", [200, 0], 4).judged().all()
    assert make("float32", [0, 0], 1e-6, scale=[2, 2]).judged().all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "uint8"])
def test_made_up_values_are_distinct_and_not_zero(dtype):
    for seed in range(20):
        made = values.made_up(TensorType((2, 4), dtype), seed, values.Range.MIXED)
        assert len(set(made.ravel().tolist()) - {0}) == 8


def test_made_up_inputs_take_both_arms_of_a_branch(read, current):
    subject = read(
        current, 'c: R.Tensor((), "bool"), x: R.Tensor((2,), "float32")', "R.where(c, x, R.exp(x))"
    )
    assert {bool(inputs["v1"]) for inputs in subject.case.inputs} == {False, True}


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [(resource.RLIMIT_FSIZE, 10_000, "ulimit -f"), (resource.RLIMIT_NOFILE, 20, "file handles")],
)
def test_a_fault_of_the_machine_exits_3_with_its_cause(tmp_path, limit, value, cause):
    done = subprocess.run(
        [sys.executable, "-B", "-m", "difftest", "run", saved(argmax(1), tmp_path / "case.json")],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(limit, (value, value)),
    )
    assert (done.returncode, cause in done.stderr) == (3, True), done.stderr


def test_known_bugs_are_searched(cli):
    entries = json.loads(cli("known", "ARGMAX", "relax.vm", "least", "--json").stdout)["known"]
    assert [(entry["name"], entry["tvm"]) for entry in entries] == [("argmax-least-value", "default")]


def test_a_tree_on_pythonpath_is_held_against_the_bundled_release(tmp_path, monkeypatch):
    assert installs.bundled().name == "default"
    (tmp_path / "tvm").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert probing.probe(installs.bundled()).release == releases.LATEST.name


def test_two_results_of_one_wrong_shape_are_alike_only_if_their_values_are():
    case = case_of(bind("y = exp x"), x=np.float32([1, 2]))
    ours, theirs = (Verdict("relax.vm", "wrong-shape", results=[[np.float32([n])]]) for n in (3, 4))
    assert likeness.same_failure(case, ours, ours) and not likeness.same_failure(case, ours, theirs)
