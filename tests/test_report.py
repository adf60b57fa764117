"""`difftest report`: on real folders, on unfinished ones, and on text that looks like markup."""

import json
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from made_up import ARGMAX, CONTROLS, ESCAPED, MARKUP, ROOT, finding, folder_of, reported, second_night
from markdown_it import MarkdownIt

from difftest.base.errors import BadInput
from difftest.campaign import merging
from difftest.campaign.results import Results
from difftest.campaign.store import Campaign
from difftest.ops.values import exact
from difftest.oracle.verdicts import mismatch
from difftest.report import markdown, reading, writing
from difftest.report.entries import Entry
from difftest.report.text import percent


def junit_results(text):
    tests = ElementTree.fromstring(text.encode()).iter("testcase")
    return {test.get("name"): " ".join(child.tag for child in test) for test in tests}


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    return second_night(tmp_path_factory.mktemp("night"))


def test_the_folders_of_run_and_reduce(cli, tmp_path):
    assert cli("run", ARGMAX, "--no-known", "--path", "relax.vm", "--out", "ran").returncode == 1
    done = cli("report", "ran")
    assert done.returncode == 0 and done.stdout.split() == [f"ran/{name}" for name in writing.FORMS]
    data = json.loads((tmp_path / "ran/report.json").read_text())
    assert (data["headline"], data["exit_code"], data["op_paths"]) == (
        "1 new finding",
        1,
        {"relax.vm": {"argmax": 1}},
    )
    assert (tmp_path / "ran" / data["findings"][0]["repro"]).read_text() in (
        tmp_path / "ran/report.md"
    ).read_text()
    assert "may include known bugs" in (tmp_path / "ran/report.html").read_text()

    assert cli("reduce", ARGMAX, "--check", "true", "--out", "checked").returncode == 0
    assert cli("report", "checked", "--out", "elsewhere").returncode == 0
    assert "difftest-case" in (tmp_path / "elsewhere/report.html").read_text()
    assert set(junit_results((tmp_path / "elsewhere/junit.xml").read_text()).values()) == {""}


def test_a_released_folder_has_no_map_and_no_plots(tmp_path):
    files = reported(shutil.copytree(ROOT / "tests/released/campaign-1", tmp_path / "old"))
    assert "did not record ops by path" in files["report.html"] and 'id="time"' not in files["report.html"]
    results = junit_results(files["junit.xml"])
    assert "UTC" not in files["report.md"]  # It did not record when it ran.
    assert results["999253"] == results["every failure was explained"] == "failure"


def test_a_run_in_progress_is_reported_and_not_disturbed(tmp_path):
    with Results(tmp_path) as results:
        with pytest.raises(BadInput, match="has not saved its record yet"):
            reading.read(tmp_path)
        results.tally.add({"relax.vm": {"compared": 1}})
        results.save()
        assert reading.read(tmp_path).verdict == ("unsure", "Nothing new so far")
        results.record(finding("aaa001"))
        data = json.loads(reported(tmp_path)["report.json"])
        assert data["running"] and data["groups"]["new"] == ["findings/aaa001"]
    assert not reading.read(tmp_path).running


def test_the_forms_agree_on_what_changed(night):
    files = reported(night)
    data = json.loads(files["report.json"])
    assert (
        data["headline"] == "2 new findings, 1 back again, 1 fixed" and data["headline"] in files["report.md"]
    )
    sizes = {group: len(folders) for group, folders in data["groups"].items()}
    assert sizes == {"new": 2, "back again": 1, "fixed": 1, "still there": 20, "known": 1}
    results = junit_results(files["junit.xml"])
    assert [name for name in results if results[name] == "failure"] == ["aaa001", "aaa002", "bbb001"]
    assert (results["ccc001"], results["eee000"], results["old-news"]) == ("", "skipped", "skipped")
    assert "Nothing was compared on relay.graph" in files["report.md"]
    assert "In a program, but never compared: `log`" in files["report.md"]


def test_a_finding_that_was_only_carried_over_says_so(tmp_path):
    with Results(tmp_path) as results:
        results.state |= {"baseline": {"aaa001": "open", "aaa002": "open"}, "standing": ["aaa001"]}
        results.add(finding("aaa001"))
        results.add(finding("aaa002"))
        results.finish()
    report = reading.read(tmp_path)
    assert [entry.evidence for entry in report.entries] == ["failed again", "not run again"]
    assert report.notices == ["1 finding of the baseline not run again, and so listed as still there."]


@pytest.mark.parametrize(
    ("counts", "headline", "code"),
    [
        (None, "Nothing new", 0),
        ({}, "Nothing was compared", 3),
        ({"relax.vm": {"compared": 1}, "totals": {"harness_errors": 2}}, "2 faults in difftest itself", 3),
    ],
)
def test_a_report_is_green_only_if_the_run_was(tmp_path, counts, headline, code):
    files = reported(folder_of(tmp_path, counts=counts))
    data = json.loads(files["report.json"])
    assert (data["headline"], data["exit_code"]) == (headline, code)
    assert ("error" in junit_results(files["junit.xml"]).values()) == bool(code)


def shard(out, part="1/1", finish=True):
    with Campaign(out) as campaign:
        campaign.begin(1)
        campaign.state |= {"options": {"shard": part}, "builds": {}, "parts": [part]}
        campaign.count(campaign.rest, {"relax.vm": {"compared": 1}})
        campaign.save()
        if finish:
            campaign.finish()
    return out


def merged(out, *folders):
    with Campaign(out) as campaign:
        merging.merge(folders, campaign)
        campaign.finish()
    return out


def assert_unfinished(folder, words):
    files = reported(folder)
    data = json.loads(files["report.json"])
    assert reading.read(folder).verdict[0] != "good" and not data["finished"]
    assert words in files["report.html"] and words in files["report.md"]
    assert ">Unfinished<" in files["report.html"] and "(unfinished)" in files["report.md"]
    assert junit_results(files["junit.xml"])["the run finished"] == "error"
    return data


def test_a_killed_campaign_is_unfinished_until_it_is_resumed_to_its_end(tmp_path):
    shard(tmp_path, finish=False)
    assert assert_unfinished(tmp_path, "it was killed")["exit_code"] == 130
    with Campaign(tmp_path) as campaign:
        campaign.resume(1)
        campaign.finish()
    assert reading.read(tmp_path).verdict == ("good", "Nothing new")
    with Campaign(tmp_path) as campaign:
        campaign.resume(1)
        campaign.save()
    assert_unfinished(tmp_path, "it was killed")


def test_an_interrupted_run_is_unfinished_whatever_it_found(tmp_path):
    stopped = shutil.copytree(ROOT / "tests/released/campaign-2/shard-2", tmp_path / "stopped")
    assert assert_unfinished(stopped, "it was interrupted")["exit_code"] == 1


def test_a_merge_is_unfinished_if_a_shard_was_killed_or_is_missing(tmp_path):
    first, second = shard(tmp_path / "1", "1/2"), shard(tmp_path / "2", "2/2")
    killed = shard(tmp_path / "killed", "2/2", finish=False)
    assert not reading.read(first).unfinished
    assert_unfinished(merged(tmp_path / "half", first), "shards are missing: 2/2")
    broken = merged(tmp_path / "broken", first, killed)
    assert_unfinished(broken, "shards are unfinished: 2/2")
    assert_unfinished(merged(tmp_path / "again", broken), "shards are unfinished: 2/2")
    assert not reading.read(merged(tmp_path / "mended", broken, second)).unfinished


def test_the_time_is_the_runs_and_not_its_files(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("time.time", lambda: 86400 * 365)
        folder_of(tmp_path)
    assert reading.read(tmp_path).byline[0] == "saved 1971-01-01 00:00 UTC"


def test_passes_that_never_ran_are_counted(tmp_path):
    counts = {"relax.vm": {"compared": 9}, "passes_run": {"relax.FuseOps": 2, "relax.Normalize": 1}}
    counts["passes_changed"] = {"relax.FuseOps": 1}
    # No generated program has the last two: one is never drawn, and no path of Relay was run.
    names = "relax.FuseOps relax.Normalize relax.FuseTIR relax.ToMixedPrecision relax.Gradient relay.FuseOps"
    files = reported(folder_of(tmp_path / "new", counts=counts, passes=names.split()))
    assert "**1 of 4** passes fired" in files["report.md"]
    assert "never ran: `relax.FuseTIR, relax.ToMixedPrecision`" in files["report.md"]
    assert files["report.html"].count(">never ran<") == 2
    assert len(reading.read(folder_of(tmp_path / "old", counts=counts)).passes) > 40


def test_a_campaign_without_the_known_bugs_does_not_claim_to_have_looked(tmp_path):
    page = reported(folder_of(tmp_path, [finding("aaa001")], options={"no-known": True}))["report.html"]
    assert "on the known-bug list" not in page and "may include known bugs" in page


@pytest.mark.parametrize(
    ("right", "wrong", "shown"),
    [
        ([[1, 2], [3, 4]], [[1, 0], [0, 4]], ("[2, 3]", "[0, 0]", "[0, 1], [1, 0]")),
        ([1] * 9, [0] * 9, ("[1, 1, 1, 1, ...]", "[0, 0, 0, 0, ...]", "[0], [1], [2], [3]")),
        (1, 2, ("[1]", "[2]", "")),
    ],
)
def test_a_wrong_value_names_its_elements(right, wrong, shown):
    symptom, message = mismatch(np.array(wrong, "int32"), exact(right, "int32"))
    assert Entry(finding("aaa001", symptom=symptom, message=message), "new", "").comparison == shown


def test_junit_has_only_what_the_schema_of_jenkins_allows(night):
    """The attributes are those of junit-10.xsd."""
    totals = {"name", "tests", "failures", "errors"}
    allowed = {"testsuites": totals | {"time"}, "testsuite": totals | {"time", "skipped"}}
    allowed["testcase"] = {"name", "classname", "time"}
    allowed |= dict.fromkeys(["failure", "error", "skipped"], frozenset(["type", "message"]))
    root = ElementTree.fromstring(reported(night)["junit.xml"].encode())
    for element in root.iter():
        assert element.attrib.keys() <= allowed[element.tag]
    assert all(totals <= suite.attrib.keys() for suite in root)


def test_text_stays_text_in_json_xml_and_markdown(night):
    files = reported(night)
    assert f"{MARKUP}\n# {CONTROLS}" in [f["message"] for f in json.loads(files["report.json"])["findings"]]
    failure = ElementTree.fromstring(files["junit.xml"].encode()).find(".//testcase[@name='aaa002']/failure")
    assert failure.text.startswith(f"{MARKUP}\n# {ESCAPED}")
    blocks = MarkdownIt().enable("table").parse(files["report.md"])
    tokens = [token for block in blocks for token in block.children or [block]]
    assert {token.type for token in tokens if "made" in token.content} == {"code_inline"}
    assert f"{MARKUP} # {ESCAPED}" in [token.content for token in tokens]


def test_the_summary_fits_a_ci_step_whatever_the_findings_hold(tmp_path):
    report = reading.read(folder_of(tmp_path, baseline={}))
    wide = "😀`" * 3000
    fields = {
        "message": wide,
        "tvm": wide,
        "ops": [wide],
        "files": {"module.py": wide * 9, "repro.py": wide * 9},
    }
    for n in range(500):
        made = finding(f"{n:06}", **fields, known=f"k{n}" if n % 5 == 0 else None, fixed=n % 5 == 1)
        (report.results.fixed if made.fixed else report.results.findings)[made.folder] = made
        report.results.state["baseline"] |= (
            {made.id: ("fixed", "open", "open")[n % 5 % 3]} if n % 5 < 4 else {}
        )
    report.results.classify()
    assert all(count == 100 for count in report.counts.values())
    text = markdown.render(report)
    assert len(text.encode()) < markdown.LIMIT and "and 50 more" in text


def test_anything_else_gets_a_clear_error(tmp_path, cli):
    def complaint(folder):
        with pytest.raises(BadInput) as caught:
            reading.read(folder)
        return str(caught.value)

    run = folder_of(tmp_path / "runs" / "one", [finding("aaa001")])
    assert "there is no such folder" in complaint(tmp_path / "absent")
    assert "this is not a folder" in complaint(run / "campaign.json")
    done = cli("report", "runs")
    assert done.returncode == 2 and "did you mean runs/one?" in done.stderr
    with pytest.raises(BadInput, match="cannot write there"):
        writing.write(reading.read(run), run / "campaign.json")
    for name, damage, words in (
        ("findings/aaa001/finding.json", {"others": []}, "others: Expected `object`"),
        ("campaign.json", {"timeline": [{"seconds": "<b>"}]}, "timeline.*got `str`"),
        ("campaign.json", {"version": 99}, "upgrade it"),
    ):
        (run / name).write_text(json.dumps(json.loads((run / name).read_text()) | damage))
        assert re.search(f"{name}: .*{words}", complaint(run))


def test_only_the_whole_is_a_hundred_per_cent():
    assert [percent(share) for share in (0, 0.5, 0.99999, 1)] == ["0.0%", "50.0%", "99.9%", "100.0%"]
