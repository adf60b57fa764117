"""Whole models: they agree on stock TVM, and a fault in one takes the same route as in any program."""

import numpy as np
import pytest
from handwritten import bind, case_of

from difftest.bugs.known import KnownBug
from difftest.bugs.matchers import Matcher
from difftest.campaign.checking import check_subject, explain_all
from difftest.campaign.results import Results
from difftest.campaign.tally import Tally
from difftest.inputs import models
from difftest.oracle import reference
from difftest.subjects.programs import ProgramSubject
from difftest.triage.triager import Triager

GELU = case_of(bind("y = nn.gelu x"), x=np.ones(3, "float32"))


@pytest.mark.parametrize("name", models.MODELS)
def test_a_small_model_agrees_and_its_outputs_are_informative(request, session, name):
    model = models.MODELS[name]
    tvm = request.getfixturevalue("legacy" if model.dialect == "relay" else "current")
    # MobileNet has the most kernels, so it is built for one executor only.
    paths = ["relay.graph", "relay.graph-reload"] if name == "mobilenet" else model.paths
    subject = models.subject(session, tvm, name, small=True)
    verdicts = subject.check(session, tvm, paths, "stock")
    assert [verdict.describe() for verdict in verdicts] == ["compared"] * len(paths)
    for output in reference.expected(subject.case)[0]:
        assert output.error.max() < 1e-3 * min(
            output.data.std(), np.abs(output.data[0] - output.data[1]).max()
        )


def test_a_slight_fault_in_a_model_is_reduced_to_its_op_and_can_be_known(
    session, planted_with_torch, tmp_path
):
    tvm = planted_with_torch

    def explained(done, bugs=()):
        results = Results(tmp_path)
        triager = Triager(session, {tvm.name: bugs}, results.record)
        triager.other_installs = lambda _: []
        explain_all(triager, done)
        return results

    def checked(subject):
        return check_subject(session, Tally(), {tvm: ["relax.vm"]}, subject)

    model = checked(models.subject(session, tvm, "transformer", small=True))
    (finding,) = explained(model).new_findings()
    assert (finding.symptom, finding.ops) == ("wrong-value", ["nn.gelu"])
    assert [f.id for f in explained(checked(ProgramSubject(GELU))).new_findings()] == [finding.id]

    bug = KnownBug("gelu", finding.id, "gelu is off", ("0.27",), Matcher.from_json(finding.matcher), GELU)
    assert [f.known for f in explained(model, [bug]).findings.values()] == ["gelu"]


def test_the_models_command_names_a_misspelt_model(cli):
    done = cli("models", "resnett")
    assert (done.returncode, "did you mean 'resnet'" in done.stderr) == (2, True)
