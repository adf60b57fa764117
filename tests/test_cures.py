"""A known bug costs a case as little as it can, and accounts only for the wrong values that it is known to give."""

from dataclasses import replace

import numpy as np
import pytest
from handwritten import bind, case_of, f32

from difftest.base.errors import BadInput
from difftest.bugs import cures, known, steering
from difftest.bugs.matchers import Matcher
from difftest.campaign.checking import check_program
from difftest.campaign.results import Results
from difftest.edit import edits
from difftest.triage.triager import Triager

BUGS = {bug.name: bug for bug in known.load()}
ARGMAX = BUGS["argmax-least-value"]


def matcher(*triggers):
    return Matcher(("relax.vm",), ("wrong-value",), triggers)


def findings(session, tvm, case, bug, folder):
    results = Results(folder)
    triager = Triager(session, {tvm.name: [bug]}, results.record, budget=4)
    triager.other_installs = lambda _: []
    check_program(triager, results.tally, {tvm: ["relax.vm"]}, case, "fast")
    return [finding.known or finding.ops for finding in results.findings.values()]


def test_only_the_attribute_that_the_trigger_names_is_reset():
    case = case_of(bind("y = cumsum x", axis=0, exclusive=True), x=f32(1, 2))
    (binding,) = cures.cured(case, matcher("op=cumsum attr:exclusive")).program.main.bindings
    assert (binding.op, binding.attrs["axis"], binding.attrs["exclusive"]) == ("cumsum", 0, False)


def test_an_operand_gets_ordinary_values_and_its_producer_is_still_compared():
    case = case_of(bind("a = negative x"), bind("y = sinh a"), x=f32(89, 0.5))
    cured = cures.cured(case, BUGS["sinh-cosh-overflow"].matcher)
    sinh = next(binding for binding in cured.program.walk() if binding.op == "sinh")
    assert cured.inputs[0][sinh.args[0]].tolist() == [-4, -0.5]
    assert edits.outputs(cured.program.main) == ["y", "a"]


def test_a_trigger_that_is_the_op_itself_has_no_cure():
    case = case_of(bind("y = cos x"), x=f32(1))
    assert cures.cured(case, matcher("op=cos")) is case


def test_steering_keeps_an_op_that_can_be_cured(current):
    bug = BUGS["pad-ignores-mode"]
    ((part, steered),) = steering.variants(bug.case, current, ["relax.vm"], [bug.matcher])
    assert steered == {"relax.vm": True} and not bug.matcher.culprits(part)
    assert [binding.op for binding in part.program.tensor_ops()] == ["nn.pad"]


def test_a_fault_of_the_op_shows_once_the_known_bug_is_cured(session, planted, tmp_path):
    bug = replace(ARGMAX, matcher=matcher("op=cos operand0=negative"))
    assert ["cos"] in findings(session, planted, case_of(bind("y = cos x"), x=f32(-1)), bug, tmp_path)


@pytest.mark.parametrize(("gives", "expected"), [("minus-one", ARGMAX.name), ("zero", ["argmax"])])
def test_a_wrong_value_is_known_only_if_the_entry_accounts_for_it(
    session, current, tmp_path, gives, expected
):
    """The -1 is seen although the program squares it."""
    case = case_of(bind("i = argmax x"), bind("y = multiply i i"), x=np.zeros(2, "uint8"))
    bug = replace(ARGMAX, matcher=replace(ARGMAX.matcher, gives=(gives,)))
    assert findings(session, current, case, bug, tmp_path) == [expected]


def test_a_misspelt_kind_of_wrong_value_is_refused():
    with pytest.raises(BadInput, match="infinity"):
        Matcher.from_json(matcher("op=cos").to_json() | {"gives": ["infinty"]})
