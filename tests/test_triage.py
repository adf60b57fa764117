"""From a failure to a finding, on real TVM with real and planted bugs."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest
from handwritten import bind, block, case_of, f32

from difftest.bugs import known, presence, steering
from difftest.bugs.known import KnownBug
from difftest.bugs.matchers import Matcher
from difftest.campaign.checking import check_program
from difftest.campaign.results import Results
from difftest.campaign.tally import Tally
from difftest.ir.dims import symbol
from difftest.ir.outcome import Outcome
from difftest.ir.spec import Pass, Spec
from difftest.oracle import reference
from difftest.oracle.verdicts import Verdict, judge
from difftest.runner.snapshots import corpora_dir
from difftest.subjects.programs import ProgramSubject
from difftest.triage import blame, confirmation, identity, torch_opinions, writeup
from difftest.triage.events import Hit, Pending
from difftest.triage.investigation import Investigation
from difftest.triage.triager import LearnedMatcher, Triager

PATHS = ["relax.vm", "relax.reload"]
X = f32(0.5, -0.25, 2)
COS = case_of(bind("y = cos x"), x=X)
KNOWN_COS = KnownBug(
    "cos", "c05", "cos is off", ("0.27",), Matcher(tuple(PATHS), ("wrong-value",), ("op=cos",)), COS
)
ARGMAX = [known.read(corpora_dir() / "known" / "argmax-least-value.json")]


@pytest.fixture
def triage(session, tmp_path, current, monkeypatch):
    monkeypatch.setattr(writeup, "other_installs", lambda tvm: [] if tvm is current else [current])

    def run(tvm, *cases, bugs=(), paths=PATHS, **steer):
        results = Results(tmp_path)
        triager = Triager(session, {tvm.name: bugs}, results.record)
        for case in cases:
            check_program(triager, results.tally, {tvm: paths}, case, "fast", **steer)
        assert not results.pending
        return results

    return run


def run_script(tvm, file):
    return subprocess.run(
        [tvm.install.python, file],
        env=dict(tvm.install.env, PATH="/usr/bin:/bin"),
        capture_output=True,
        text=True,
    )


def test_a_finding_is_reduced_blamed_and_has_a_working_repro(triage, planted_with_torch, current):
    planted = planted_with_torch
    case = case_of(bind("a = exp x"), bind("b = cos a"), bind("c = add b x"), bind("d = sum c"), x=X)
    results = triage(planted, case)
    (finding,) = results.findings.values()
    assert (finding.ops, finding.symptom, finding.rate) == (["cos"], "wrong-value", 1)
    assert finding.paths == ["relax.vm", "relax.vm-compiled", "relax.reload"]
    assert finding.others["relax.pyfunc"] == "agrees"
    assert list(finding.versions.values()) == ["affected", "not affected"]
    assert "result of cos" in finding.blame[0] and "torch agrees with the reference" in finding.blame[1]
    folder = results.out / finding.folder
    script = (folder / "repro.py").read_text()
    assert "difftest" not in script and len(script.splitlines()) <= 45
    assert script in (folder / "issue.md").read_text()
    failing = run_script(planted, folder / "repro.py")
    assert failing.returncode and "expected:" in failing.stdout and "actual:" in failing.stdout
    assert run_script(current, folder / "repro.py").returncode == 0


def test_one_cause_is_one_finding_with_one_id(triage, planted):
    other = case_of(
        bind("a = tanh x"), bind("b = cos a"), x=np.ones((2, 2), "float64"), spec=Spec(pipeline="fused")
    )
    (finding,) = triage(planted, COS, other).findings.values()
    assert finding.hits == 2
    assert [f.id for f in triage(planted, other).findings.values()] == [finding.id]


def test_causes_that_differ_by_an_attribute_have_ids_of_their_own():
    names = ("resize-float64", "resize3d-roi-order", "resize-whole-factor-rounding")
    cases = [known.read(corpora_dir() / "known" / f"{name}.json").case for name in names]
    ids = {identity.finding_id(case, Verdict("relax.vm", "wrong-value")) for case in cases}
    assert len(ids) == 3 and {id_[:6] for id_ in ids} == {"c7c133"}


def test_a_baseline_without_the_suffix_keeps_its_finding(session, current):
    """Its matcher is for another dtype, so the failure is reduced, and only its id can tell."""
    bug, events = known.read(corpora_dir() / "known/norm-ignores-flags.json"), []
    failure = Verdict("relax.vm", "wrong-value")
    folder = f"findings/{identity.finding_id(bug.case, failure)[:6]}"
    matcher = identity.matcher_for(bug.case, [failure])
    triager = Triager(session, {}, events.append, budget=1)
    triager.learned = [
        LearnedMatcher(folder, replace(matcher, triggers=(f"{matcher.triggers[0]} kind=int",)))
    ]
    triager.made = {folder}
    check_program(triager, Tally(), {current: ["relax.vm"]}, bug.case, "fast")
    assert [event for event in events if not isinstance(event, Pending)] == [Hit(folder)]


def test_a_known_bug_is_not_new(triage, planted):
    results = triage(planted, case_of(bind("a = cos x"), bind("b = exp a"), x=X), bugs=[KNOWN_COS])
    assert ([f.known for f in results.findings.values()], results.exit_code()) == (["cos"], 0)


@pytest.mark.parametrize("order", [("cos", "flip"), ("flip", "cos")])
def test_a_new_fault_behind_a_known_bugs_trigger_is_new(triage, planted, order):
    steps = [
        bind(f"{name} = {op} {arg}", **({"axis": 0} if op == "flip" else {}))
        for name, op, arg in zip("ab", order, "xa")
    ]
    results = triage(planted, case_of(*steps, x=X, types={"x": "float32[n]"}), bugs=[KNOWN_COS])
    assert [f.ops for f in results.new_findings()] == [["flip"]]
    assert results.exit_code() == 1


def test_a_bug_that_needs_certain_values_hides_no_other_fault_of_its_op(triage, planted):
    case = case_of(bind("y = argmax x"), x=np.arange(1, 38, dtype="uint8"))
    assert [f.ops for f in triage(planted, case, bugs=ARGMAX).new_findings()] == [["argmax"]]


def test_a_bug_that_needs_certain_values_is_known_inside_a_block(triage, current):
    arms = [block(bind(f"{name} = {op} x")) for name, op in (("a", "argmax"), ("b", "argmin"))]
    case = case_of(bind("y = if c", *arms), c=True, x=np.zeros(2, "uint8"), dataflow=False)
    assert [f.known for f in triage(current, case, bugs=ARGMAX).findings.values()] == ["argmax-least-value"]


def test_a_known_bug_is_avoided_on_its_own_paths_only(planted):
    case = case_of(bind("a = cos x"), bind("b = exp a"), x=X)
    parts = steering.variants(case, planted, ["relax.vm", "relax.pyfunc"], [KNOWN_COS.matcher])
    assert [([b.op for b in part.program.walk()], paths) for part, paths in parts] == [
        (["exp"], {"relax.vm": True}),
        (["cos", "exp"], {"relax.pyfunc": False}),
    ]


def test_a_failure_that_comes_and_goes_is_marked_with_its_rate(session, planted):
    case = case_of(bind("y = atan x"), x=X)
    failure = next(v for _ in range(40) for v in session.check(planted, case, ["relax.vm"]) if v.failed)
    tries = (confirmation.script_and_rate(session, planted, ProgramSubject(case), failure) for _ in range(20))
    assert any(0 < rate < 1 for _, rate in tries)


@pytest.mark.parametrize("status", ["crash", "timeout"])
def test_a_failure_that_a_fresh_worker_does_not_repeat_is_no_finding(session, current, tmp_path, status):
    results = Results(tmp_path)
    Triager(session, {}, results.record).explain(
        current, ProgramSubject(COS), [judge("relax.vm", Outcome(status), [])], "fast"
    )
    assert (results.findings, results.pending, results.tally.totals["unconfirmed"]) == ({}, {}, 1)


def test_only_the_guilty_pass_is_blamed(triage, current):
    names = ("CanonicalizeBindings", "CombineParallelMatmul", "DeadCodeElimination")
    spec = Spec(tuple(Pass("relax", name) for name in names), "fused", 3)
    w = np.ones((3, 2), "float32")
    case = case_of(
        bind("a = matmul x w"), bind("b = matmul x v"), bind("c = add a b"), x=X, w=w, v=w, spec=spec
    )
    (finding,) = triage(current, case).findings.values()
    assert (finding.passes, finding.ops) == (["CombineParallelMatmul"], ["matmul", "matmul"])


def test_the_pass_behind_an_opt_level_is_blamed(triage, legacy):
    steps = (
        bind("w = const", value=np.ones((1, 1, 1, 1), "float32")),
        bind("a = nn.conv2d x w"),
        bind("b = squeeze a", axis=(1,)),
    )
    case = case_of(*steps, x=np.ones((1, 1, 2, 2), "float32"), spec=Spec(opt_level=3))
    (finding,) = triage(legacy, case, paths=["relay.graph"]).findings.values()
    assert finding.passes == ["AlterOpLayout"]
    matcher = Matcher.from_json(finding.matcher)
    assert matcher.applies(case, "relay.graph") and not matcher.applies(
        replace(case, spec=Spec()), "relay.graph"
    )


def test_the_range_of_fusion_names_the_guilty_group(session, planted):
    steps = (bind(line) for line in ("a = abs x", "b = exp a", "c = sin b", "d = sign c", "e = negative d"))
    case = case_of(*steps, x=X, spec=Spec(pipeline="fused"))
    (failure,) = session.check(planted, case, ["relax.vm"], "fast")
    note = blame.guilty_group(session, planted, ProgramSubject(case), failure)
    assert note == "It needs the fusion of sin + sign (start_index 2, end_index 4)."


def test_a_read_of_new_memory_is_wrong_every_time(triage, legacy):
    case = case_of(bind("y = matmul x w"), x=np.zeros((2, 0), "float32"), w=np.zeros((0, 2), "float32"))
    (finding,) = triage(legacy, case, paths=["relax.vm"]).findings.values()
    assert (finding.symptom, finding.rate) == ("wrong-value", 1)


def test_the_name_of_a_fused_kernel_is_no_part_of_a_signature():
    messages = (f"In PrimFunc vm_mod_fused_trilu_{op} variables [i1] are used" for op in ("abs", "take"))
    assert len({judge("relay.vm", Outcome("error", "build", text), []).signature for text in messages}) == 1


@pytest.mark.parametrize(
    "one, other, state",
    [
        (
            "TVMError: In-place index 0 is out of range",
            "ValueError: In-place index 1 is out of range",
            "affected",
        ),
        ("TypeError: the axis is not known", "ValueError: the axis is not known", "affected"),
        ("TVMError: In-place index 0 is out of range", "TVMError: the axis is not known", "fails with error"),
        ("KeyError: 3", "IndexError: 3", "fails with error"),
    ],
)
def test_a_release_that_raises_the_same_words_under_another_class_is_affected(one, other, state):
    verdicts = (Verdict("relax.vm", "error", "build", text) for text in (one, other))
    assert writeup.state_of(*verdicts) == state


def test_a_segfault_keeps_the_branch_that_it_needs(triage, current):
    arms = (
        block(bind("a = negative x"), bind("b = add a x")),
        block(bind("c = abs x"), bind("d = multiply c x")),
    )
    (finding,) = triage(current, case_of(bind("y = if flag", *arms), x=X, flag=False)).findings.values()
    assert (finding.symptom, finding.stage) == ("crash", "run")
    assert "if x" in finding.files["repro.py"]


def test_a_build_of_ones_own_is_probed_and_fixes_are_announced(session, planted, home, monkeypatch):
    monkeypatch.setenv("DIFFTEST_HOME", str(home))
    gone = replace(KNOWN_COS, name="exp", reproducer=case_of(bind("y = exp x"), x=X))
    ancient = replace(KNOWN_COS, name="ancient", versions=("0.19",))
    # No CPU has both AMD's old extensions and AVX-512.
    foreign = replace(gone.reproducer, spec=Spec(target="llvm -mcpu=bdver2 -mattr=+avx512f"))
    untried, said = replace(gone, name="untried", reproducer=foreign), []
    listed = [KNOWN_COS, gone, ancient, untried]
    assert presence.present(session, planted, listed, said.append) == [KNOWN_COS, untried]
    assert said[-1].startswith("Fixed on planted: exp")


def test_text_from_tvm_cannot_break_out_of_the_report(triage, planted):
    (finding,) = triage(planted, COS).findings.values()
    finding.message = "```\n# <script>\n````"
    assert "`````text\n```\n# <script>\n````\n`````" in finding.markdown()


def test_a_refusal_is_recognised_behind_a_long_diagnostic(session, legacy):
    data = bind("c = const", value=np.arange(3000, dtype="int32"))
    case = case_of(data, bind("y = dequantize c scale zero"), scale=np.float32(1), zero=np.int32(0))
    assert session.check(legacy, case, ["relax.vm"])[0].status == "unsupported"


def test_the_built_in_list_has_no_two_entries_for_one_reproducer():
    keys = [
        (bug.reproducer.digest, bug.matcher.paths, bug.matcher.symptoms, bug.versions) for bug in known.load()
    ]
    assert len(set(keys)) == len(keys)


def test_a_known_failure_of_a_pass_is_known_on_every_path(session, current):
    fill = bind("k = const", value=np.array(-1.5, "float32")), bind("y = full_like x k", dtype="bool")
    case = case_of(*fill, x=X, spec=Spec((Pass("relax", "LegalizeOps"),)))
    (verdict,) = session.check(current, case, ["relax.json"])
    matcher = Matcher(("relax.vm",), ("error",), ("op=full_like",), "exceeds range")
    assert matcher.recognises(case, verdict)
    assert not matcher.recognises(case, replace(verdict, stage="round trip"))


@pytest.mark.parametrize(("stage", "is_known"), [("run", True), ("round trip", False)])
def test_a_known_crash_of_the_vm_is_known_when_it_runs_a_copy(stage, is_known):
    bug = known.read(corpora_dir() / "known/scan-empty-at-run-time.json")
    assert bug.matcher.recognises(bug.case, Verdict("relax.json", "crash", stage, "SIGABRT")) == is_known


def test_a_round_trip_is_matched_by_where_it_differs():
    def differing(way):
        message = f'ValueError: caused by lhs at <root>.functions[I.GlobalVar("main")].{way}:'
        return judge("relax.text", Outcome("round-trip", "comparison", message), [])

    shape, value = differing("bindings[0].value.ty.shape"), differing("body.args[1].value")
    assert (shape.difference, value.difference) == ("ty.shape", "args.value")
    matcher = Matcher.from_json(
        {"paths": ["relax.text"], "symptoms": ["round-trip"], "difference": "ty.shape"}
    )
    assert matcher.recognises(COS, shape) and not matcher.recognises(COS, value)


def test_a_known_bug_with_another_symptom_on_the_fast_route_is_not_new(triage, legacy):
    """Without its argument checks, the kernel named erf calls itself for libm's until the stack is full."""
    (bug,) = (bug for bug in known.load() if bug.name == "erf-float64")
    results = triage(legacy, bug.case, bugs=[bug], paths=["relax.vm"])
    assert [finding.known for finding in results.findings.values()] == [bug.name]


def test_a_closure_over_a_symbol_is_no_finding_where_relax_forbids_it(session, tvm):
    function = bind("f = lambda", block(result="y", params={"p": "float32[3]"}))
    case = case_of(function, bind("z = apply f x"), x=X, y=f32(1, 2), types={"y": "float32[n]"})
    (verdict,) = session.check(tvm, case, ["relax.json"])
    assert verdict.stage != "construct"
    assert (verdict.status == "unsupported") == bool(tvm.survey.relay)


@pytest.mark.parametrize("message", ["LLVM ERROR: Cannot select: v4f16", "foo(x).bar failed in isa<X86Inst>"])
@pytest.mark.parametrize("status", ["error", "crash"])
def test_a_matcher_recognises_the_failure_that_it_was_made_from(status, message):
    verdict = judge(
        "relax.vm", Outcome(status, "build", f"SIGABRT\n{message}" if status == "crash" else message), []
    )
    assert identity.matcher_for(COS, [verdict]).recognises(COS, verdict)


def test_a_failure_that_needs_a_high_rank_does_not_explain_one_at_a_low_rank():
    failure = judge("relax.vm", Outcome("error", "run", "ValueError: off"), [])
    high = case_of(bind("y = cos x"), x=X.reshape(1, 1, 1, 1, 3))
    matcher = identity.matcher_for(high, [failure])
    assert matcher.recognises(high, failure) and not matcher.recognises(COS, failure)


def test_an_operand_that_cannot_stand_alone_is_passed_over(session, current):
    steps = bind("u = unique x", count=symbol("k")), bind("b = broadcast_to y", shape=(symbol("k"),))
    sort = Pass("relax", "TopologicalSort", {"order": "breadth-first", "direction": "from-outputs"})
    case = case_of(*steps, bind("s = sum b"), bind("t = tuple u s"), x=X, y=f32(1), spec=Spec((sort,)))
    inquiry = Investigation(session, current, (), 0, print)
    assert inquiry.upstream(ProgramSubject(case), Verdict("relax.json", "error"), "fast") is None


def test_an_overflow_inside_torch_is_no_finding_of_the_converter(triage, current):
    """Torch's vectorized cosh overflows a little too soon."""
    case = case_of(bind("y = cosh x"), x=np.full(64, 710.2))
    assert triage(current, case, paths=["relax.pyfunc"]).findings == {}
    infinite, off = (Outcome("ok", results=((np.full(64, value),),)) for value in (np.inf, 1.0))
    assert not torch_opinions.is_torchs_own(case, judge("relax.pyfunc", off, reference.expected(case)))
    assert not torch_opinions.is_torchs_own(case, judge("relax.vm", infinite, reference.expected(case)))


def test_no_known_bug_of_the_converter_is_torchs_own(session, current):
    bugs = [b for b in presence.candidates(current, known.load()) if b.matcher.paths == ("relax.pyfunc",)]
    checked = {bug: session.check(current, bug.case, ["relax.pyfunc"])[0] for bug in bugs}
    assert sum(verdict.status == "wrong-value" for verdict in checked.values()) > 5
    assert [
        bug.name for bug, verdict in checked.items() if torch_opinions.is_torchs_own(bug.case, verdict)
    ] == []


def test_an_operand_that_only_the_reduced_case_has_wrong_is_not_the_cause(session, planted):
    reduced = ProgramSubject(case_of(bind("y = cos x"), bind("z = abs y"), x=X))
    inquiry, failure = Investigation(session, planted, (), 0, print), Verdict("relax.vm", "wrong-value")
    upstream = inquiry.upstream(reduced, failure, "fast")
    assert inquiry.has_too(reduced, upstream, "fast")
    whole = ProgramSubject(case_of(bind("y = exp x"), bind("z = abs y"), x=X))
    assert not inquiry.has_too(whole, upstream, "fast")


def test_a_failure_reads_the_same_whichever_value_its_buffer_is_named_after():
    messages = (
        f"InternalError: Buffer {name}_red is used before its definition" for name in ("x0", "x4", "lv12")
    )
    assert len({Verdict("relax.vm", "error", "build", message).signature for message in messages}) == 1
