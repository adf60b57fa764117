"""`difftest report`: on real folders, on text that looks like markup, and in Chromium."""

import json
import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from browser import CHROMIUM, chromium
from markdown_it import MarkdownIt

from difftest.base.errors import BadInput
from difftest.campaign.results import Results
from difftest.report import markdown, reading, writing
from difftest.report.text import percent
from difftest.triage.findings import Finding

ROOT = Path(__file__).parent.parent
ARGMAX = ROOT / "corpora/known/argmax-least-value.json"

MARKUP = '</script></pre><b id="made">x</b> ]]> &amp; {{ 7 * 7 }} ``` ` [a](b) | *c* \\'
CONTROLS = "\x00\x1b[31m\ufffe\u202e"
ESCAPED = r"\x00\x1b[31m\ufffe\u202e"


def finding(id_, **fields):
    usual = {"tvm": "default", "paths": ["relax.vm"], "symptom": "error", "ops": ["exp"], "passes": []}
    usual |= {"message": "InternalError: no", "environment": "TVM 0.27"}
    usual["files"] = {"case.json": ARGMAX.read_text(), "repro.py": f"assert 1 < 0, '{id_}'\n"}
    return Finding(id_, **usual | fields)


def folder_of(out, findings=(), counts=None, baseline=None, timeline=()):
    with Results(out) as results:
        results.tally.add(
            {"totals": {"programs": 9}, "relax.vm": {"compared": 9}} if counts is None else counts
        )
        results.state |= {"seed": 5} | ({} if baseline is None else {"baseline": baseline})
        results.timeline = list(timeline)
        for made in findings:
            results.record(made)
        results.finish()
    return out


def reported(folder):
    return {file.name: file.read_text() for file in writing.write(reading.read(folder), folder)}


def junit_results(text):
    tests = ElementTree.fromstring(text.encode()).iter("testcase")
    return {test.get("name"): " ".join(child.tag for child in test) for test in tests}


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    """A second night, with a finding of every kind."""
    wrong = {"symptom": "wrong-value", "message": "expected [0], got [-1]", "ops": ["argmax"]}
    findings = [
        finding("aaa001", **wrong, others={"relax.json": "agrees", "relax.pyfunc": "unsupported"}),
        finding("aaa002", message=f"{MARKUP}\n# {CONTROLS}", blame=[MARKUP], tvm=MARKUP, ops=[MARKUP]),
        finding("bbb001", tvm="0.19", paths=["relay.vm", "relay.graph"], symptom="crash", rate=0.3),
        finding("ccc001", fixed=True),
        finding("ccc002", fixed=True),
        finding("ddd001", known="old-news", blame=["A cause."]),
        *(finding(f"eee{n:03}", ops=["exp", "log"]) for n in range(20)),
    ]
    baseline = {"bbb001": "fixed", "ccc001": "open", "ccc002": "fixed"}
    baseline |= {f"eee{n:03}": "open" for n in range(20)}
    counts = {"totals": {"programs": 90}, "ops": {"exp": 50, "argmax": 4, "log": 2}}
    counts |= {"relax.vm": {"compared": 80, "failed": 10}, "op:relax.vm": {"exp": 50, "argmax": 4}}
    counts |= {"relay.graph": {"unsupported": 90}}
    counts |= {
        "passes_run": {"relax.FuseOps": 8, "relay.SplitArgs": 2},
        "passes_changed": {"relax.FuseOps": 6},
    }
    timeline = [
        {"seconds": 60 * n, "programs": 9 * n, "findings": 2 * n, "ops": 3, "passes": 1} for n in range(11)
    ]
    return folder_of(tmp_path_factory.mktemp("night"), findings, counts, baseline, timeline)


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

    assert cli("reduce", ARGMAX, "--check", "true", "--out", "checked").returncode == 0
    assert cli("report", "checked", "--out", "elsewhere").returncode == 0
    assert "difftest-case" in (tmp_path / "elsewhere/report.html").read_text()
    assert set(junit_results((tmp_path / "elsewhere/junit.xml").read_text()).values()) == {""}


def test_a_released_folder_has_no_map_and_no_plots(tmp_path):
    files = reported(shutil.copytree(ROOT / "tests/released/campaign-1", tmp_path / "old"))
    assert "did not record ops by path" in files["report.html"] and 'id="time"' not in files["report.html"]
    results = junit_results(files["junit.xml"])
    assert results["999253"] == results["every failure was explained"] == "failure"


def test_a_run_in_progress_is_reported_and_not_disturbed(tmp_path):
    with Results(tmp_path) as results:
        with pytest.raises(BadInput, match="has not saved its record yet"):
            reading.read(tmp_path)
        results.tally.add({"relax.vm": {"compared": 1}})
        results.save()
        assert reading.read(tmp_path).verdict == ("good", "Nothing new so far")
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
        ("campaign.json", {"timeline": [{"seconds": "<b>"}]}, "not a number"),
        ("campaign.json", {"version": 99}, "upgrade it"),
    ):
        (run / name).write_text(json.dumps(json.loads((run / name).read_text()) | damage))
        assert re.search(f"{name}: .*{words}", complaint(run))


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs `chromium` on PATH")
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser, night, tmp_path):
    """The page, alone in a folder. It must ask for nothing else, and the browser must have no complaint."""
    reported(night)
    url = Path(shutil.copy(night / "report.html", tmp_path)).as_uri()
    requests, complaints = [], []
    with browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"]) as context:
        opened = context.new_page()
        opened.on("request", lambda request: requests.append(request.url))
        opened.on("console", lambda message: complaints.append(message.text))
        opened.on("pageerror", complaints.append)
        opened.goto(url)
        yield opened
    assert requests == [url] and not complaints


def shown(page):
    return page.locator(".finding:visible .id").all_text_contents()


def test_the_filters(page):
    assert page.inner_text("h1") == "2 new findings, 1 back again, 1 fixed"
    assert shown(page)[:4] == ["aaa001", "aaa002", "bbb001", "ccc001"] and len(shown(page)) == 15
    page.click("text=Show all 25")
    assert shown(page)[-1] == "old-news"
    page.click(".tile[data-group=fixed]")
    assert shown(page) == ["ccc001"]
    page.select_option("[name=path]", "relay.graph")
    assert shown(page) == [] and page.is_visible("#none")
    page.click(".tile[data-group=fixed]")
    assert shown(page) == ["bbb001"]
    page.click("text=Clear")
    page.fill("[name=text]", "ARGMAX got")
    assert shown(page) == ["aaa001"] and page.inner_text("#matches") == "1 of 25"
    page.click("td.hit[data-op=log]")
    assert page.inner_text("#matches") == "20 of 25"
    page.evaluate("location.hash = 'known-old-news'")
    page.wait_for_selector("#known-old-news[open] .repro")


def test_a_finding_shows_its_program_values_paths_and_repro(page, night):
    row = page.locator("#findings-aaa001")
    row.locator("summary").click()
    assert "= argmax(" in row.locator(".program").inner_text()
    assert row.locator(".expected, .actual").all_inner_texts() == ["[0]", "[-1]"]
    states = ["relax.vm fails", "relax.json agrees", "relax.pyfunc unsupported"]
    assert row.locator(".chips li").all_inner_texts() == states
    row.locator(".copy").click()
    page.wait_for_selector("text=Copied")
    assert page.evaluate("navigator.clipboard.readText()") == (night / "findings/aaa001/repro.py").read_text()


def test_text_stays_text_in_the_page(page):
    assert page.text_content("#findings-aaa002 .actual") == f"{MARKUP}\n# {ESCAPED}"
    assert page.locator("#made").count() == 0 and page.locator("script").count() == 1
    policy = page.get_attribute("meta[http-equiv]", "content")
    assert policy.startswith("default-src 'none';") and "unsafe" not in policy


def test_the_map_and_plots_are_drawn_and_fit_a_phone(page):
    assert page.locator("td[title='exp on relax.vm: 50 programs, 20 findings']").count() == 1
    assert page.locator("figcaption").all_text_contents() == [
        "Findings 20",
        "Ops used 3",
        "Passes fired 1",
        "Programs 90",
    ]
    assert page.locator(".line").first.bounding_box()["height"] > 50
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
    page.set_viewport_size({"width": 360, "height": 700})
    page.click("#findings-aaa002 summary")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_only_the_whole_is_a_hundred_per_cent():
    assert [percent(share) for share in (0, 0.5, 0.99999, 1)] == ["0.0%", "50.0%", "99.9%", "100.0%"]
