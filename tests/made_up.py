"""Output folders that no TVM had a part in, for the tests of reports."""

from pathlib import Path

from difftest.campaign.results import Results
from difftest.report import reading, writing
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


def folder_of(out, findings=(), counts=None, baseline=None, timeline=(), **state):
    with Results(out) as results:
        results.tally.add(
            {"totals": {"programs": 9}, "relax.vm": {"compared": 9}} if counts is None else counts
        )
        results.state |= {"seed": 5} | state | ({} if baseline is None else {"baseline": baseline})
        results.timeline = list(timeline)
        for made in findings:
            results.record(made)
        results.finish()
    return out


def reported(folder):
    return {file.name: file.read_text() for file in writing.write(reading.read(folder), folder)}


def second_night(out):
    """A second night, with a finding of every kind."""
    wrong = {
        "symptom": "wrong-value",
        "message": "expected [0], got [-1], at index [2, 1]",
        "ops": ["argmax"],
    }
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
    return folder_of(out, findings, counts, baseline, timeline)
