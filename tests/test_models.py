"""Whole models: they agree on stock TVM, and a fault in one takes the same route as in any program."""

import numpy as np
import pytest
from handwritten import bind, case_of

from difftest.bugs.known import KnownBug
from difftest.bugs.matchers import Matcher
from difftest.campaign.checking import check_subject, explain_all
from difftest.campaign.results import Results
from difftest.inputs import models
from difftest.oracle import reference
from difftest.subjects.programs import ProgramSubject
from difftest.triage import writeup
from difftest.triage.triager import Triager

GELU = case_of(bind("y = nn.gelu x"), x=np.ones(3, "float32"))


@pytest.fixture
def check(session, tmp_path, monkeypatch):
    monkeypatch.setattr(writeup, "other_installs", lambda _: [])

    def results_of(tvm, subject, paths, bugs=()):
        results = Results(tmp_path)
        done = check_subject(session, results.tally, {tvm: paths}, subject)
        explain_all(Triager(session, {tvm.name: bugs}, results.record), done)
        return results

    return results_of


@pytest.mark.parametrize("name", models.MODELS)
def test_a_small_model_agrees_and_its_outputs_are_informative(request, session, check, name):
    model = models.MODELS[name]
    tvm = request.getfixturevalue("legacy" if model.dialect == "relay" else "current")
    # MobileNet has the most kernels, so it is built for one executor only.
    paths = ["relay.graph", "relay.graph-reload"] if name == "mobilenet" else model.paths
    subject = models.subject(session, tvm, name, small=True)
    results = check(tvm, subject, paths)
    counts = {path: (row["compared"], row["failed"]) for path, row in results.tally.paths().items()}
    assert (counts, results.exit_code()) == (dict.fromkeys(paths, (1, 0)), 0)
    for output in reference.expected(subject.case)[0]:
        assert output.error.max() < 1e-3 * min(
            output.data.std(), np.abs(output.data[0] - output.data[1]).max()
        )


def test_a_slight_fault_in_a_model_is_reduced_to_its_op_and_can_be_known(session, planted, current, check):
    subject = models.subject(session, planted, "transformer", small=True)
    (finding,) = check(planted, subject, ["relax.vm"]).new_findings()
    assert (finding.symptom, finding.ops) == ("wrong-value", ["nn.gelu"])
    assert session.run_script(current, finding.files["repro.py"]) is None
    assert [f.id for f in check(planted, ProgramSubject(GELU), ["relax.vm"]).new_findings()] == [finding.id]

    bug = KnownBug("gelu", finding.id, "gelu is off", ("0.27",), Matcher.from_json(finding.matcher), GELU)
    results = check(planted, subject, ["relax.vm"], [bug])
    assert ([f.known for f in results.findings.values()], results.exit_code()) == (["gelu"], 0)


def test_the_models_command_names_a_misspelt_model(cli):
    done = cli("models", "resnett")
    assert (done.returncode, "did you mean 'resnet'" in done.stderr) == (2, True)
