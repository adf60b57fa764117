"""A campaign outlasts a fault on one program, damage to its folder, and processes that are stopped."""

import json
import os
import shutil
import signal
from collections import Counter
from pathlib import Path

import psutil
import pytest
from handwritten import bind, case_of, f32, saved

from difftest.base.errors import BadInput
from difftest.campaign import baseline, merging, pool
from difftest.campaign.coordinator import Coordinator
from difftest.campaign.feed import Feed, Part
from difftest.campaign.plan import Plan
from difftest.campaign.results import Results
from difftest.campaign.store import Campaign
from difftest.campaign.tasks import Check, Done, TaskRunner
from difftest.campaign.usage import Usage
from difftest.commands import campaigns
from difftest.runner import installs, probing
from difftest.triage import blame, confirmation, writeup
from difftest.triage.findings import Finding

RELEASED = Path(__file__).parent / "released"
FINDING = RELEASED / "campaign-1/findings/999253"


class InProcess:
    """An executor that uses workers which have already started."""

    slots = 1

    def __init__(self, plan, session):
        self.runner, self.tasks = TaskRunner(plan, session), []

    def submit(self, task):
        self.tasks.append(task)

    def collect(self, seconds):
        task = self.tasks.pop()
        return [(task, self.runner.run(task))]

    def elsewhere(self):
        return Usage()

    def close(self):
        pass


@pytest.fixture(scope="module")
def quick(home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIFFTEST_HOME", str(home))
        return probing.probe(installs.find("quick"))


def begun(out):
    campaign = Campaign(out)
    campaign.begin(1)
    campaign.state |= {"options": {}, "builds": {}}
    campaign.commit(
        campaign.shard("0"), Done(findings=[Finding.load(FINDING)], hits=Counter(["findings/999253"]))
    )
    campaign.save()
    return campaign


def resumed(out):
    said = []
    campaign = Campaign(out, say=said.append)
    campaign.resume(1)
    return campaign, said


def explain_pending(campaign, session, tvm):
    plan = Plan(1, {tvm: ["relax.vm"]}, ("exp",), {})
    Coordinator(plan, campaign, Feed(campaign, 0, Part()), InProcess(plan, session)).run()


def broken(*args, **kwargs):
    raise IndexError("a fault of our own")


def test_a_fault_on_one_program_is_saved_and_neither_the_shard_nor_the_merge_loses_a_finding(
    tmp_path, session, quick, monkeypatch
):
    monkeypatch.setattr(writeup, "other_installs", lambda tvm: [])
    monkeypatch.setattr(blame.torch_opinions, "is_torchs_own", broken)
    out = begun(tmp_path / "shard").out
    case = case_of(bind("y = cosh x"), x=f32(1))
    saved(case, out / "pending/a.json")
    saved(case_of(bind("y = exp x"), x=f32(1)), out / "pending/b.json")
    (out / "pending/c.json").write_text("{")
    campaign, said = resumed(out)
    explain_pending(campaign, session, quick)
    assert (
        not campaign.pending and "c.json: line 1" in said[0] and (out / "damaged/1/pending/c.json").exists()
    )
    merged = Campaign(tmp_path / "merged")
    merging.merge([out], merged)
    for folder in (out, merged.out):
        results = Results(folder).load()
        assert (results.exit_code(), list(results.findings)) == (3, ["findings/999253"])
        assert "IndexError" in (folder / f"harness_errors/{case.digest}.txt").read_text()
        assert json.loads((folder / f"harness_errors/{case.digest}.json").read_text()) == case.to_json()


def test_a_fault_on_a_finding_of_the_baseline_leaves_it_open(tmp_path, session, quick, monkeypatch):
    monkeypatch.setattr(confirmation, "rerun", broken)
    tonight = Campaign(tmp_path / "tonight")
    tonight.begin(1)
    baseline.carry_over(session, tonight, begun(tmp_path / "before"), {quick: quick.paths}, {}, print)
    results = Results(tonight.out).load()
    assert (results.exit_code(), results.changes) == (3, {"findings/999253": "still there"})


def test_there_is_nothing_to_resume_in_a_folder_with_no_campaign(tmp_path):
    for out in (tmp_path, tmp_path / "misspelt"):
        with pytest.raises(BadInput, match="nothing to resume"):
            campaigns.fuzz({}, None, out, resume=True, as_json=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["finding.json", "case.json", "repro.py"])
@pytest.mark.parametrize("content", [b"\xff", None])
def test_a_damaged_finding_is_set_aside_and_its_case_is_queued_if_whole(tmp_path, name, content):
    begun(tmp_path)
    shutil.copytree(FINDING, tmp_path / "findings/my-notes", ignore=shutil.ignore_patterns("*.json"))
    file = tmp_path / "findings/999253" / name
    file.unlink()
    if content:
        file.write_bytes(content)
    campaign, said = resumed(tmp_path)
    assert str(file) in said[-1] and "set aside" in said[-1]
    assert (campaign.findings, len(campaign.pending)) == ({}, int(name != "case.json"))
    assert campaign.tally.totals["harness_errors"] == int(name == "case.json")
    assert (tmp_path / "damaged/1/findings/999253/issue.md").exists()
    assert (tmp_path / "findings/my-notes").exists()


def test_a_finding_that_was_promoted_stays_in_the_next_nights_report(cli, tmp_path):
    assert cli("promote", FINDING, "--corpus", "mine", "--name", "promoted").returncode == 0
    options = "--tvm", "quick", "--path", "relax.vm", "--programs", 0, "--known", "mine", "--json"
    summary = json.loads(cli("fuzz", *options, "--baseline", RELEASED / "campaign-2/shard-1").stdout)
    assert {finding["id"]: finding["known"] for finding in summary["findings"]}["999253"] == "promoted"


def test_a_number_that_could_not_be_saved_again_is_damage(tmp_path):
    begun(tmp_path)
    file = tmp_path / "findings/999253/finding.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"rate": float("nan")}))
    assert "NaN" in resumed(tmp_path)[1][-1]


def test_a_damaged_shard_is_set_aside_and_its_finding_stays(tmp_path):
    campaign = begun(tmp_path)
    campaign.close(0)
    campaign.save()
    (tmp_path / "shards/0.json.gz").write_bytes(b"")
    campaign, said = resumed(tmp_path)
    assert "0.json.gz" in said[0] and not campaign.is_searched(0)
    assert list(campaign.findings) == ["findings/999253"]


def test_a_job_and_its_worker_that_are_stopped_go_on(quick, monkeypatch):
    monkeypatch.setattr(pool, "_WAKING_SECONDS", 0.1)
    jobs = pool.Pool(Plan(1, {quick: ["relax.vm"]}, (), {}), 1)
    task = Check(0, 0, case_of(bind("y = exp x"), x=f32(1)))

    def answer():
        for _ in range(600):
            for _, answer in jobs.collect(0.1):
                return answer

    def stop_all():
        for process in processes:
            os.kill(process.pid, signal.SIGSTOP)

    try:
        jobs.submit(task)
        answer()
        job = psutil.Process(jobs._idle[0].pid)
        processes = [job, *job.children(recursive=True)]
        stop_all()  # While it is idle,
        jobs.submit(task)
        stop_all()  # and while it has a task.
        assert answer().tally.counts["relax.vm"]["compared"] == 1
        stop_all()
    finally:
        jobs.close()
    assert not psutil.wait_procs(processes, timeout=10)[1]
