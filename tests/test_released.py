"""The two promises: what a release stored still opens whole, and what was written against it still works."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from handwritten import bind, case_of, f32, saved

from difftest.bugs import known
from difftest.campaign.plan import Plan
from difftest.campaign.results import Results
from difftest.inputs import userfiles
from difftest.ops.registry import OPS
from difftest.oracle.verdicts import Verdict
from difftest.runner import installs
from difftest.triage import identity

RELEASED = Path(__file__).parent / "released"
LAST_RELEASED_OP = "call_dps_packed"  # A seed picks among ops by position, so later ones go after it.


def stored(name):
    return json.loads((RELEASED / name).read_text())


def assert_holds(now, then, place="the summary"):
    """Later releases may add keys, and change nothing else."""
    if isinstance(then, dict):
        for key in then.keys() - {"out"}:
            assert_holds(now[key], then[key], f"{place}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for ours, theirs in zip(now, then):
            assert_holds(ours, theirs, place)
    else:
        assert now == then, place


@pytest.fixture
def copy(tmp_path):
    """The released files, in the folder where `cli` runs."""
    return shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("name", ["shard-1", "shard-2", "merged"])
def test_a_campaign_opens_with_the_summary_that_it_printed(name):
    summary = Results(RELEASED / "campaign-2" / name).load().to_json()
    then = stored(f"campaign-2/{name}.json")
    then.pop("missing_shards", None)
    assert_holds(summary, then)


def test_shards_merge_and_are_reported_as_they_were(cli, copy):
    done = cli("merge", "campaign-2/shard-1", "campaign-2/shard-2", "--out", "merged", "--json")
    assert done.returncode == 1
    assert_holds(json.loads(done.stdout), stored("campaign-2/merged.json"))
    assert cli("report", "merged").returncode == 0
    assert_holds(json.loads((copy / "merged/report.json").read_text()), stored("campaign-2/report.json"))


def test_a_stopped_shard_goes_on_to_the_findings_that_the_release_made(cli, copy):
    summary = json.loads(cli("fuzz", "--resume", "--out", "campaign-2/shard-2", "--jobs", 1, "--json").stdout)
    assert (summary["programs"], summary["pending"]) == (8, [])
    changes = {finding["id"]: finding["change"] for finding in summary["findings"]}
    assert changes == {"999253": "still there", "c5fa92": "new"}


def test_a_campaign_serves_as_a_baseline(cli, copy):
    options = shlex.split("--tvm planted --no-known --path relax.vm --op cosh --seed 1 --programs 1 --jobs 1")
    done = cli("fuzz", *options, "--baseline", "campaign-2/shard-1", "--json")
    changes = {finding["id"]: finding["change"] for finding in json.loads(done.stdout)["findings"]}
    assert changes == dict.fromkeys(["999253", "c5fa92", "d0b052"], "still there")
    assert done.returncode == 0


@pytest.mark.parametrize("row", stored("ids.json"), ids=lambda row: row["id"])
def test_a_failure_keeps_its_id_and_its_case_its_digest(row):
    case = userfiles.read_case(row["case"], None)
    assert (case.digest, case.to_json()) == (row["digest"], row["case"])
    verdict = Verdict(row["path"], row["symptom"], row["stage"], row["message"])
    # A suffix tells apart the causes that shared an id.
    assert identity.finding_id(case, verdict).partition("-")[0] == row["id"]


def test_a_seed_gives_the_same_cases():
    pinned = stored("digests.json")
    plan = Plan(pinned["seed"], {}, tuple(OPS)[: list(OPS).index(LAST_RELEASED_OP) + 1], {})
    for index, digests in pinned["batches"].items():
        assert [case.digest for case in plan.batch(int(index))] == digests.split()


def test_a_promoted_bug_is_read_and_written_unchanged():
    bug = known.read(RELEASED / "known/cos.json")
    assert bug.to_json() == stored("known/cos.json")
    assert bug.matcher.recognises(bug.case, Verdict("relax.vm", "wrong-value"))


def test_an_install_record_opens(tmp_path, monkeypatch):
    monkeypatch.setenv("DIFFTEST_HOME", str(tmp_path))
    (tmp_path / "installs/mine").mkdir(parents=True)
    shutil.copy(RELEASED / "install.json", tmp_path / "installs/mine")
    assert installs.find("mine") == installs.Install(
        "mine", "/usr/bin/python3", {"PYTHONPATH": "/srv/tvm/python"}
    )


def test_an_op_list_runs(cli, copy):
    assert (
        cli(
            "run", "oplist/tuples.oplist.json", "--tvm", "quick", "--path", "relax.vm", "--no-known"
        ).returncode
        == 0
    )


def command_lines():
    for line in (RELEASED / "commands.txt").read_text().splitlines():
        if not line.startswith("#"):
            code, *args = shlex.split(line)
            yield int(code), args


def test_the_command_lines_use_every_flag():
    for command, flags in stored("flags.json").items():
        used = {arg for _, args in command_lines() if " ".join(args).startswith(command) for arg in args}
        assert set(flags) <= used, command


def test_the_command_lines_work(cli, copy):
    np.savez(copy / "inputs.npz", v1=f32(2))
    (copy / "spec.json").write_text('{"version": 1, "opt_level": 2}')
    (copy / "info.json").write_text('["the result"]')
    for code, args in command_lines():
        done = cli(*args)
        # The parser's complaint about a flag exits 2 as well, and starts with the usage.
        assert (done.returncode, "Usage:" in done.stderr) == (code, False), (args, done.stderr)


def test_a_users_program_works(home, tmp_path):
    shutil.copy(RELEASED / "user_program.py", tmp_path / "test_mine.py")
    shutil.copy(RELEASED.parent / "outside/my_passes.py", tmp_path)
    saved(case_of(bind("z = subtract x y"), x=f32(1, 2), y=f32(5, 7)), tmp_path / "sum.json")
    (tmp_path / "pyproject.toml").write_text("[tool.difftest]\nno-known = true\n")
    options = "--difftest-tvm=quick --difftest-seed=1 --difftest-profile=dev --difftest-out=out"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options.split(), "-o", "difftest_cases=case_*.json"],
        cwd=tmp_path,
        env=os.environ | {"DIFFTEST_HOME": str(home)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, " 5 passed" in done.stdout) == (0, True), done.stdout
