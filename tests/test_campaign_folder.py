"""The campaign's folder, its settings, its use of time, and the comparison with a baseline."""

import shutil
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
from handwritten import bind, case_of, f32

from difftest.base.errors import BadInput
from difftest.campaign import baseline, builds, merging, settings, timeline
from difftest.campaign.backlog import Backlog
from difftest.campaign.feed import Feed, Part
from difftest.campaign.plan import Plan
from difftest.campaign.request import Request
from difftest.campaign.results import POINT, Results
from difftest.campaign.shards import PendingFailure
from difftest.campaign.store import Campaign
from difftest.campaign.tally import Tally
from difftest.campaign.tasks import Done, Explain, Generate, Memory, TaskRunner
from difftest.oracle.verdicts import Verdict
from difftest.subjects.programs import ProgramSubject
from difftest.triage import writeup
from difftest.triage.contrast import Contrast
from difftest.triage.findings import Finding
from difftest.triage.triager import Triager

RELEASED = Path(__file__).parent / "released" / "campaign-1"
COS = case_of(bind("y = cos x"), x=f32(0.5, 2))


def cos_finding():
    return Finding.load(RELEASED / "findings" / "999253")


def failure(*ops):
    return PendingFailure("planted", "fast", (Verdict("relax.vm", "wrong-value"),), ops)


def begun(out, seed=1, **state):
    campaign = Campaign(out)
    campaign.begin(seed)
    campaign.state |= {"options": {}, "builds": {"difftest": "build 1"}} | state
    campaign.save()
    return campaign


def resumed(out):
    campaign = Campaign(out)
    campaign.resume(1)
    return campaign


def test_a_released_folder_opens_whole_and_unchanged(tmp_path):
    results = Results(shutil.copytree(RELEASED, tmp_path / "out")).load()
    summary = results.to_json()
    assert (summary["programs"], summary["seed"], len(summary["pending"])) == (52, 1, 1)
    assert [(f["id"], f["ops"]) for f in summary["findings"]] == [("999253", ["cos"])]
    assert (results.out / "campaign.json").read_bytes() == (RELEASED / "campaign.json").read_bytes()
    campaign = resumed(results.out)
    assert [campaign.is_searched(index) for index in range(4)] == [True, True, False, False]
    assert Results(results.out).load().to_json() == summary


def search(campaign, programs, part=Part(), stop_after=None):  # noqa: B008
    """The digests of the programs that a feed hands out. Two ops allow so few that many come twice."""
    plan, feed, digests = Plan(1, {}, ("exp",), {}), Feed(campaign, programs, part), []
    while len(digests) != stop_after and (task := feed.next_task(1)):
        if isinstance(task, Generate):
            feed.generated(task.index, plan.batch(task.index))
            continue
        campaign.commit(campaign.shard(str(task.index)), Done(tally=Tally({"totals": {"programs": 1}})))
        feed.checked(task)
        digests.append(task.case.program_digest)
    campaign.save()
    return digests


def test_the_same_programs_are_checked_once_across_resumes_and_shards(tmp_path):
    whole = search(begun(tmp_path / "whole"), 70)
    assert len(set(whole)) == 70
    pieces = search(begun(tmp_path / "pieces"), 70, stop_after=33)
    pieces += search(resumed(tmp_path / "pieces"), 50) + search(resumed(tmp_path / "pieces"), 70)
    assert pieces == whole
    parts = [search(begun(tmp_path / str(n)), 70, Part.parse(f"{n}/2")) for n in (0, 1)]
    assert all(parts) and sorted(parts[0] + parts[1]) == sorted(whole)


def test_what_no_shard_has_counted_is_kept_if_a_finding_and_run_again_otherwise(tmp_path):
    campaign = begun(tmp_path)
    campaign.postpone("0-1-0", failure("cos"), COS.to_json())
    campaign.flush()
    campaign.commit(campaign.shard("0"), Done(findings=[cos_finding()], hits=Counter({"findings/999253": 1})))
    campaign.settle("0-1-0")
    campaign.postpone("0-2-0", failure("cos"), COS.to_json())
    (tmp_path / "shards" / ".0.json.gz.77").write_text("half")
    after = resumed(tmp_path)
    assert (list(after.pending), after.findings["findings/999253"].hits) == (["0-1-0"], 0)
    assert [file.name for file in (*tmp_path.glob("pending/*"), *tmp_path.glob("shards/*"))] == [
        "0-1-0.json",
        "0.json.gz",
    ]


def test_a_new_run_in_a_used_folder_loses_nothing_and_inherits_nothing(tmp_path):
    first = begun(tmp_path)
    first.add(cos_finding())
    search(first, 3)
    begun(tmp_path, seed=2)
    assert (Results(tmp_path).load().findings, Results(tmp_path).load().tally.totals["programs"]) == ({}, 0)
    assert (tmp_path / "findings/999253/repro.py").exists()
    assert Results(tmp_path / "earlier/campaign-1").load().tally.totals["programs"] == 3


@pytest.mark.parametrize(
    ("file", "text", "error"),
    [
        ("shards/0.json.gz", "not gzip", "0.json.gz: it is damaged"),
        ("campaign.json", '{"version": 3}', "upgrade"),
        (
            "campaign.json",
            '{"version": 1, "state": {}, "counts": {"ops": 1}, "hits": {}}',
            r"counts\[...\]: Expected `object`",
        ),
        ("campaign.json", '{"version": 1, "state": {}, "counts": {}, "hits": {"../x": 1}}', "not the folder"),
    ],
)
def test_a_damaged_folder_is_refused_by_name(tmp_path, file, text, error):
    search(begun(tmp_path), 1)
    (tmp_path / file).write_text(text)
    with pytest.raises(BadInput, match=error):
        Results(tmp_path).load()


@pytest.mark.parametrize(
    ("other", "error"),
    [
        ({"seed": 2}, "same --seed"),
        ({"options": {"op": ["exp"]}}, "another --op"),
        ({"builds": {"difftest": "build 2"}}, "build 2"),
    ],
)
def test_only_parts_of_one_campaign_are_merged(tmp_path, other, error):
    folders = [begun(tmp_path / "a").out, begun(tmp_path / "b", **other).out]
    with pytest.raises(BadInput, match=error):
        merging.check(folders, tmp_path / "merged")


def test_a_common_bug_takes_half_of_the_time_and_little_disk_and_a_rare_one_goes_first(tmp_path):
    campaign = begun(tmp_path)
    campaign.add(cos_finding())
    backlog, searching, reducing = Backlog(campaign), 0, 0
    # Every program fails, and a reduction costs twenty times as much as a check.
    for step in range(600):
        if backlog.is_due and (key := backlog.take()):
            campaign.settle(key)
            backlog.explained(key, 20, fruitful=False)
            reducing += 20
        else:
            backlog.searched(1)
            searching += 1
            if backlog.has_room_for(failure("cos", "exp")):
                campaign.postpone(f"{step}-0-0", failure("cos", "exp"), {})
    assert 0.45 < searching / (searching + reducing) < 0.55
    assert len(campaign.pending) <= 50 and backlog.has_room_for(failure("exp"))
    campaign.postpone("999-0-0", failure("exp"), {})
    assert backlog.take() == "999-0-0"


def test_only_one_job_is_taken_from_the_search_to_reduce_hangs(tmp_path):
    campaign = begun(tmp_path)
    for key in ("0-0-0", "0-1-0"):
        campaign.postpone(
            key, PendingFailure("planted", "fast", (Verdict("relax.vm", "timeout"),), ("sinh",)), {}
        )
    backlog = Backlog(campaign)
    assert [backlog.take(), backlog.take(), backlog.take(idle=True)] == ["0-0-0", None, "0-1-0"]


def test_the_timeline_stays_short_and_covers_the_whole_run():
    points = []
    for second in range(2, 100_001, 2):
        timeline.extend(points, dict.fromkeys(POINT, second))
        assert len(points) <= 240
    moments = [0] + [point["seconds"] for point in points]
    assert moments[-1] == 100_000 and max(b - a for a, b in pairwise(moments)) < 3000


def test_what_a_reduction_teaches_does_not_depend_on_who_made_the_finding_first(
    session, planted, monkeypatch
):
    monkeypatch.setattr(writeup, "other_installs", lambda tvm: [])
    task_runner = TaskRunner(Plan(1, {planted: ["relax.vm"]}, (), {}, repeatable=True), session)
    task = Explain("0-0-0", case_of(bind("a = cosh x"), bind("b = exp a"), x=f32(1)), None)
    first = task_runner.run(task)
    second = task_runner.run(replace(task, memory=Memory(made=frozenset(first.hits))))
    assert (len(first.findings), second.findings) == (1, [])
    assert (first.hits, first.learned) == (second.hits, second.learned)


def test_night_over_night_a_finding_is_still_there_then_fixed_then_back(session, planted, current, tmp_path):
    def night(name, tvm, before):
        campaign = begun(tmp_path / name)
        campaign.count(campaign.rest, {"relax.vm": {"compared": 1}})
        baseline.carry_over(session, campaign, Results(before).load(), {tvm: tvm.paths}, {}, print)
        return campaign

    def seen(campaign):
        results = Results(campaign.out).load()
        return results.changes, results.exit_code()

    first = night("1", planted, RELEASED)
    assert seen(first) == ({"findings/999253": "still there"}, 0)
    assert [folder for folder, _ in baseline.learned(first)] == ["findings/999253"]
    second = night("2", current, first.out)
    assert seen(second) == ({"fixed/999253": "fixed"}, 0)
    third = night("3", current, second.out)
    assert seen(third) == ({}, 0)
    assert seen(night("4", planted, third.out)) == ({"findings/999253": "back again"}, 1)
    first.add(replace(cos_finding(), id="abcdef"))
    assert seen(first) == ({"findings/999253": "still there", "findings/abcdef": "new"}, 1)


def test_leaving_an_install_out_for_a_night_fixes_nothing(session, current, tmp_path):
    before = begun(tmp_path / "1", builds=builds.fingerprints([current]))
    before.add(replace(cos_finding(), versions={f"default ({current.version})": "not affected"}))
    tonight = begun(tmp_path / "2")
    baseline.carry_over(session, tonight, before, {current: current.paths}, {}, print)
    assert list(tonight.changes.values()) == ["still there"]


def test_what_only_the_install_of_reference_has_is_fixed(session, planted, current, tmp_path, monkeypatch):
    monkeypatch.setattr(writeup, "other_installs", lambda tvm: [])
    contrast, results = Contrast(current, planted), begun(tmp_path, against="planted")
    monkeypatch.setattr(contrast, "worker", session.worker)  # These have already started.
    case = case_of(bind("y = cosh x"), x=f32(1))
    Triager(contrast, {}, results.record).explain(
        planted, ProgramSubject(case), contrast.check(planted, case, ["relax.vm"]), "fast"
    )
    assert ([f["ops"] for f in results.to_json()["fixed"]], results.new_findings()) == ([["cosh"]], [])


def test_flags_beat_a_resumed_run_which_beats_the_settings_which_beat_the_profile(tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        '[tool.difftest]\nseed = 5\njobs = 3\nknown = "bugs"\n[tool.difftest.profiles.nightly]\ntime = "2h"\n'
    )
    (tmp_path / "tests").mkdir()
    ci, nightly = (settings.read(tmp_path / "tests", name) for name in ("ci", "nightly"))
    assert Request.of(ci, {}, {}) == Request(programs=200, seed=5, jobs=3, known=[tmp_path / "bugs"])
    assert (Request.of(nightly, {}, {}).seconds, Request.of(nightly, {}, {}).models) == (7200, True)
    request = Request.of(nightly, {"seed": 6, "until": 100, "seconds": 40}, {"jobs": 1, "seed": None})
    assert (request.seed, request.seconds, request.jobs) == (6, 60, 1)
    assert Request.of(nightly, {}, {"programs": 9}).seconds is None


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("no_known = true", "did you mean 'no-known'"),
        ("jobs = true", "jobs: Expected `int"),
        ("jobs = 0", "jobs: Expected `int` >= 1"),
        ("op = [1]", r"op\[0\]: Expected `str`"),
        ('time = "soon"', "not a duration"),
        ("profiles.nigthly.seed = 1", "did you mean 'nightly'"),
        ("seed = ", "bad TOML"),
    ],
)
def test_a_bad_setting_is_named_with_its_file(tmp_path, line, error):
    (tmp_path / "pyproject.toml").write_text(f"[tool.difftest]\n{line}\n")
    with pytest.raises(BadInput, match=f"pyproject.toml.*{error}"):
        settings.read(tmp_path)
