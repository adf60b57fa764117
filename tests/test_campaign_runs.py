"""One campaign on real TVM with planted faults, run in every way and under every mishap. The results must be equal."""

import json
import os
import resource
import shlex
import shutil
import signal
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from processes import marked_processes, wait_until

from difftest.campaign import shards
from difftest.campaign.plan import Plan
from difftest.campaign.results import Results, saved_folders
from difftest.generate.cases import checked_names
from difftest.ops.registry import OPS
from difftest.runner import installs
from difftest.runner.installs import Install

WITHOUT_TORCH = Path(__file__).parent / "without_torch"
RELEASED = Path(__file__).parent / "released" / "campaign-1"


@cache
def campaign():
    """The planted faults in these ops are quick to reduce. The programs reach into a second batch."""
    ops = checked_names("op", ["cos", "cosh", "exp"], list(OPS))
    programs = len({case.program_digest for case in Plan(3, {}, ops, {}).batch(0)}) + 8
    options = "--tvm quick --no-known --path relax.vm --seed 3 --json"
    return *shlex.split(options), *(f"--op={op}" for op in ops), "--programs", programs


def outcome(summary):
    ids = sorted(finding["id"] for finding in summary["findings"])
    return ids, summary["programs"], summary["ops"], summary["paths"], summary["pending"]


def checked(out):
    return sum(len(shard.programs) for shard in shards.read_all(out))


def finished(process):
    stdout, stderr = process.communicate(timeout=600)
    assert process.returncode in (0, 1), stderr
    return json.loads(stdout)


@pytest.fixture
def cluster(home, tmp_path):
    """A real scheduler. Gives its address, and a function that starts a worker process."""
    file, started = tmp_path / "scheduler.json", []

    def start(kind, *args, **env):
        loopback = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"
        command = [sys.executable, "-m", f"distributed.cli.dask_{kind}", *loopback, *args]
        usual = {"DIFFTEST_HOME": home, "DASK_TEMPORARY_DIRECTORY": tmp_path, "PYTHONPATH": WITHOUT_TORCH}
        env = os.environ | {name: str(value) for name, value in usual.items()} | env
        started.append(subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL))
        return started[-1]

    try:
        start("scheduler", "--port", "0", "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        assert address.startswith("tcp://127.0.0.1:")
        yield address, lambda **env: start("worker", address, "--nthreads", "1", "--no-nanny", **env)
    finally:
        for process in started:
            process.kill()
            process.wait()


def on_two_jobs_with_the_coordinator_killed(cli, out):
    process = cli("fuzz", *campaign(), "--jobs", 2, "--out", out, start=True, MARKER=str(out))
    saved = wait_until(lambda: saved_folders(out))
    process.kill()
    process.communicate()
    wait_until(lambda: not marked_processes(out), 30)
    assert Results(out).load().findings.keys() >= set(saved)
    # It remembers its options, and how far it was to go.
    return finished(cli("fuzz", "--resume", "--out", out, "--jobs", 1, "--json", start=True))


def first_shard_with_a_full_disk(cli, out):
    env = {
        "MARKER": str(out),
        "PYTHONDONTWRITEBYTECODE": "1",
    }  # Python would keep bytecode that is cut short.
    process = cli("fuzz", *campaign(), "--jobs", 1, "--shard", "1/2", "--out", out, start=True, **env)
    wait_until(lambda: checked(out))
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100, 100))  # Every write is now cut short.
    _, stderr = process.communicate(timeout=120)
    assert (process.returncode, "the disk is full" in stderr, "Traceback" in stderr) == (3, True, False)
    assert not marked_processes(out)
    assert Results(out).load().tally.totals["programs"] == checked(out)
    return finished(cli("fuzz", "--resume", "--out", out, "--jobs", 1, "--json", start=True))


def second_shard_with_its_tvm_worker_killed(cli, out):
    process = cli(
        "fuzz", *campaign(), "--jobs", 1, "--shard", "2/2", "--out", out, start=True, MARKER=str(out)
    )
    wait_until(lambda: checked(out))
    server = min(marked_processes(out, "boot.py"))
    os.kill(server, signal.SIGKILL)  # Its child dies with it.
    summary = finished(process)
    assert not marked_processes(out)
    return summary


def on_dask_with_a_worker_killed(cli, out, cluster):
    address, start_worker = cluster
    doomed = start_worker(MARKER=f"{out}-doomed")
    process = cli("fuzz", *campaign(), "--scheduler", address, "--out", out, start=True)
    wait_until(lambda: checked(out))
    doomed.send_signal(signal.SIGKILL)
    heir = start_worker(MARKER=f"{out}-heir")
    summary = finished(process)
    wait_until(lambda: not marked_processes(f"{out}-doomed"), 30)
    wait_until(lambda: marked_processes(f"{out}-heir") == [heir.pid], 30)
    return summary


def test_a_seed_gives_the_same_findings_however_it_is_run_and_whatever_is_killed(cli, tmp_path, cluster):
    plain = finished(cli("fuzz", *campaign(), "--jobs", 1, "--out", "plain", start=True))
    assert len(plain["findings"]) >= 2 and plain["programs"] == campaign()[-1]

    assert outcome(on_two_jobs_with_the_coordinator_killed(cli, tmp_path / "killed")) == outcome(plain)
    assert outcome(on_dask_with_a_worker_killed(cli, tmp_path / "dask", cluster)) == outcome(plain)

    first = first_shard_with_a_full_disk(cli, tmp_path / "first")
    second = second_shard_with_its_tvm_worker_killed(cli, tmp_path / "second")
    assert first["programs"] and second["programs"]
    merged = cli("merge", "first", "second", "first", "--out", "merged", "--json")
    assert (merged.returncode, outcome(json.loads(merged.stdout))) == (1, outcome(plain))
    assert "missing: 2/2" in cli("merge", "first", "--out", "half").stderr

    hits = {finding["id"]: finding["hits"] for finding in plain["findings"]}
    for name in ("killed", "dask", "first", "merged"):
        out = tmp_path / name
        found = Results(out).load().findings
        assert name == "first" or {finding.id: finding.hits for finding in found.values()} == hits
        assert saved_folders(out) == sorted(found)
        assert not [*out.glob("earlier"), *out.glob("pending/*"), *out.glob("*/.*")]


def test_a_dask_worker_with_another_build_is_refused(cli, tmp_path, cluster, monkeypatch):
    address, start_worker = cluster
    monkeypatch.setenv("DIFFTEST_HOME", str(tmp_path / "elsewhere"))
    installs.save(Install("planted", sys.executable))
    start_worker(DIFFTEST_HOME=str(tmp_path / "elsewhere"))
    done = cli("fuzz", "--tvm", "planted", "--no-known", "--scheduler", address)
    assert (done.returncode, "does not match this machine: its TVM 'planted'" in done.stderr) == (3, True)


def test_without_dask_the_error_says_what_to_install(cli, tmp_path):
    (tmp_path / "distributed.py").write_text("raise ImportError")  # The command runs in this folder.
    done = cli("fuzz", "--scheduler", "tcp://127.0.0.1:1")
    assert (done.returncode, "difftest[dask]" in done.stderr) == (2, True)


def test_a_released_campaign_is_resumed_with_its_pending_case(cli, tmp_path):
    shutil.copytree(RELEASED, tmp_path / "out")
    options = shlex.split("--tvm planted --no-known --path relax.vm --op cos --jobs 1 --programs 54 --json")
    summary = json.loads(cli("fuzz", "--resume", "--out", "out", *options).stdout)
    assert (summary["programs"], summary["seed"], summary["pending"]) == (54, 1, [])
    found = {finding["id"]: finding for finding in summary["findings"]}
    assert found["999253"]["hits"] > Results(RELEASED).load().findings["findings/999253"].hits
    assert ["flip"] in [
        finding["ops"] for finding in found.values()
    ]  # It can come only from the pending case.
    assert outcome(Results(tmp_path / "out").load().to_json()) == outcome(summary)


def test_a_hunt_reports_only_what_one_install_has(cli):
    options = shlex.split(
        "--no-known --path relax.vm --path relax.pyfunc --op cosh --op clip --seed 1 --programs 6"
    )
    done = cli(
        "fuzz", "--tvm", "with-torch", "--against", "default", *options, "--jobs", 1, "--json", torch=True
    )
    summary = json.loads(done.stdout)
    assert [(f["ops"], f["tvm"], f["change"]) for f in summary["findings"]] == [
        (["cosh"], "with-torch", "new")
    ]
    assert (done.returncode, summary["fixed"]) == (1, [])
    assert summary["paths"]["relax.pyfunc"]["inconclusive"]  # Both converters get `clip` wrong.
