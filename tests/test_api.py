"""The public API, and its assertions on a user's own passes and paths."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest
from handwritten import bind, case_of, f32

import difftest
import difftest.extend
from difftest import Checker, Failure, Untested
from difftest.base.errors import BadInput
from difftest.ops.registry import calls

OUTSIDE = Path(__file__).parent / "outside"
KNOWN = Path(__file__).parent.parent / "corpora" / "known"

SUM = case_of(bind("z = add x y"), x=f32(1, 2), y=f32(5, 7))
BURIED = case_of(
    bind("a = exp x"), bind("b = add a y"), bind("c = subtract b x"), bind("d = multiply c y"), bind("e = abs x"),
    bind("f = add d e"), x=f32(1, 2), y=f32(5, 7),
)  # fmt: skip


@pytest.fixture(scope="module")
def shared_checker(tmp_path_factory, current):
    made = Checker({}, OUTSIDE, tmp_path_factory.mktemp("out"))
    yield made
    made._close()


@pytest.fixture
def checker(shared_checker, monkeypatch):
    monkeypatch.syspath_prepend(OUTSIDE)
    shared_checker._begin()
    return shared_checker


def failure_of(assertion, *args, **keywords):
    with pytest.raises(Failure) as caught:
        assertion(*args, **keywords)
    return caught.value


def run_script(checker, install, code):
    return checker._session.run_script(checker._install(install)[0], code)


def test_the_public_api_is_pinned():
    def parameters(function):
        return " ".join(inspect.signature(function).parameters)

    assert difftest.__all__ == ["Checker", "Failure", "Untested", "models", "programs"]
    assert parameters(difftest.programs) == "ops dtypes min_ops max_ops control_flow chain like"
    assert parameters(difftest.models) == "framework ops"
    assert {name: parameters(method) for name, method in vars(Checker).items() if name[0] != "_"} == {
        "assert_pass": "self case transform args after dialect paths tvm must_fire",
        "assert_path": "self case runner dialect tvm",
        "assert_agrees": "self case paths tvm",
    }
    assert " ".join(difftest.extend.__all__) == (
        "Domain Op Sampler TensorType Value add divide exact monotone multiply rearrange require smooth subtract unary"
    )
    assert issubclass(Failure, AssertionError) and issubclass(Untested, UserWarning)


def test_a_wrong_pass_is_reduced_once_and_its_repro_passes_when_the_pass_is_right(checker):
    failure = failure_of(checker.assert_pass, BURIED, "my_passes:Swap", args={"op": "subtract"})
    assert calls(failure.case.program) == ["subtract"]
    assert "Swap breaks a program: wrong-value" in str(failure) and "R.subtract(" in str(failure)
    script = failure.repro.read_text()
    assert "difftest" not in script.replace(str(OUTSIDE), "")
    assert "AssertionError" in run_script(checker, "default", script).message
    assert run_script(checker, "default", script.replace("op='subtract'", "op='add'")) is None

    before = checker._session.compiles
    assert failure_of(checker.assert_pass, BURIED, "my_passes:Swap", args={"op": "subtract"}) is failure
    assert checker._session.compiles == before
    saved = failure.repro.with_name("case.json")
    assert json.loads(saved.read_text())["spec"].keys() == {"version"}
    assert (
        failure_of(checker.assert_pass, saved, "my_passes:Swap", args={"op": "subtract"}).repro
        == failure.repro
    )
    assert checker._session.compiles <= before + 3


def test_a_right_pass_that_edits_its_module_in_place_is_compared(checker):
    checker.assert_pass(
        BURIED, "my_passes:swap_in_place", args={"op": "add"}, paths=["relax.vm", "relax.reload"]
    )
    assert checker._summary() == "2 compared"


def test_a_pass_that_kills_its_process_is_a_reduced_failure(checker):
    failure = failure_of(checker.assert_pass, BURIED, "my_passes:aborts_on_exp")
    assert calls(failure.case.program) == ["exp"] and "crash in stage 'aborts_on_exp'" in str(failure)


def test_passes_named_in_after_run_first(checker):
    checker.assert_pass(SUM, "my_passes:needs_tir", after=["LegalizeOps"])
    assert checker._summary() == "1 compared"


def test_a_wrong_relay_pass_is_caught_on_the_install_that_has_relay(checker, legacy):
    options = {"args": {"op": "subtract"}, "dialect": "relay"}
    failure = failure_of(checker.assert_pass, BURIED, "my_relay_passes:Swap", **options)
    assert calls(failure.case.program) == ["subtract"] and "relay.vm (install 0.19)" in str(failure)
    assert "AssertionError" in run_script(checker, "0.19", failure.repro.read_text()).message
    twice = case_of(bind("a = exp x"), bind("b = exp x"), bind("c = add a b"), x=f32(1, 2))
    checker.assert_pass(twice, "relay.EliminateCommonSubexpr")
    assert checker._counts["compared"] == 1


def test_a_wrong_path_is_reduced(checker):
    checker.assert_path(SUM, "my_passes:vm_of_swapped")
    assert checker._summary() == "1 compared"
    failure = failure_of(checker.assert_path, BURIED, "my_passes:vm_of_swapped")
    assert calls(failure.case.program) == ["subtract"]
    assert "AssertionError" in run_script(checker, "default", failure.repro.read_text()).message


def test_a_failure_that_is_there_without_the_pass_is_not_the_users(checker):
    checker.assert_pass(KNOWN / "argmax-least-value.json", "LegalizeOps")
    with pytest.raises(AssertionError, match="nothing was compared: 1 fail in TVM as it is"):
        checker._conclude()


def test_a_known_bug_that_a_right_pass_leads_to_is_not_the_users(checker):
    case = case_of(bind("z = logical_xor x y"), x=np.array([True, False]), y=np.array([True, True]))
    checker.assert_pass(case, "my_passes:xor_as_not_equal")
    assert checker._summary() == "1 met a known bug"


def test_a_known_bug_of_a_pass_that_the_users_calls_is_not_the_users(checker, tmp_path):
    case = json.loads((KNOWN / "fold-constant-dynamic-slice.json").read_text()) | {"spec": {"version": 1}}
    (tmp_path / "case.json").write_text(json.dumps(case))
    tvm, bugs = checker._install("default")
    with pytest.MonkeyPatch.context() as patch:
        # The op has another known bug, which would keep it out of the program.
        patch.setitem(checker._installs, "default", (tvm, [bug for bug in bugs if bug.matcher.passes]))
        checker.assert_pass(tmp_path / "case.json", "my_passes:calls_fold_constant")
    assert checker._summary() == "1 met a known bug"


def test_a_pass_that_changes_nothing_says_so(checker):
    checker.assert_pass(SUM, "FoldConstant", must_fire=False)
    with pytest.warns(Untested, match="changed no module: 1 left unchanged"):
        checker._conclude()


@pytest.mark.parametrize(
    ("transform", "options", "complaint"),
    [
        ("FoldConstants", {}, "did you mean 'FoldConstant'"),
        ("FoldConstant", {"args": {"depth": 1}}, "FoldConstant cannot be loaded .* 'depth'"),
        ("FoldConstant", {"dialect": "relaxed"}, "did you mean 'relax'"),
        ("FoldConstant", {"paths": ["relax.pyfunc"]}, "no relax pass runs on the way to relax.pyfunc"),
        ("my_passes:Missing", {}, "Missing cannot be loaded .* cannot import name 'Missing'"),
        ("no_such_module:Swap", {}, "No module named 'no_such_module'"),
        ("my_passes:Swap", {}, "missing 1 required positional argument: 'op'"),
        ("my_passes:Swap", {"args": {"op": object()}}, "op is not a Python literal"),
        ("my_passes:Swap; print()", {}, "is not of the form"),
        (lambda mod: mod, {}, "a worker cannot import <lambda>"),
    ],
)
def test_a_slip_is_named_and_not_reduced(checker, transform, options, complaint):
    with pytest.raises(BadInput, match=complaint):
        checker.assert_pass(SUM, transform, **options)
