"""`difftest fuzz` and `difftest tvm`, as a user runs them."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from difftest.runner import installs

WRONG_COS = (
    "--tvm",
    "planted",
    "--no-known",
    "--path",
    "relax.vm",
    "--op",
    "cos",
    "--op",
    "exp",
    "--seed",
    1,
)


def marked_processes(marker):
    """The processes that have the marker in their environment."""
    found = []
    for file in Path("/proc").glob("[0-9]*/environ"):
        try:
            if marker.encode() in file.read_bytes():
                found.append(int(file.parent.name))
        except OSError:
            continue
    return found


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_help_imports_nothing_heavy():
    code = "import sys; from difftest.cli.main import app\ntry: app(['--help'])\nexcept SystemExit: print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "fuzz" in output
    assert not {"tvm", "torch", "numpy", "hypothesis"} & set(output.splitlines()[-1].split())


@pytest.mark.parametrize(
    ("args", "hint"),
    [
        (["--op", "conv2d"], "did you mean 'nn.conv2d'"),
        (["--path", "relax.vn"], "did you mean 'relax.vm'"),
        (["--tvm", "plantd"], "did you mean 'planted'"),
        (["--tvm", "0.26"], "difftest tvm add 0.26"),
        (["--time", "soon"], "not a duration"),
        (["--resume"], "needs --out"),
    ],
)
def test_bad_usage_exits_2_with_a_hint(cli, args, hint):
    done = cli("fuzz", *args)
    assert (done.returncode, hint in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("args", [["--path", "relay.vm"], ["--programs", 0]])
def test_a_run_that_compared_nothing_exits_3(cli, args):
    done = cli("fuzz", *args)
    assert (done.returncode, "othing was compared" in done.stderr) == (3, True)


def test_without_relay_the_relax_paths_run_and_one_line_says_why(cli):
    done = cli("fuzz", "--programs", 12, "--seed", 0, "--json")
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["programs"]) == (0, 12)
    assert summary["cpu_seconds"] > 0 and summary["paths"]["relax.vm"]["compared"] >= 6
    assert done.stderr.count("difftest tvm add 0.19") == 1


def test_one_program_runs_on_both_dialects(cli, legacy):
    done = cli("fuzz", "--programs", 8, "--op", "add", "--seed", 0, home=installs.home())
    assert done.returncode == 0, done.stdout
    assert all(path in done.stdout for path in (*legacy.paths, "relax.pyfunc"))


def test_findings_do_not_depend_on_the_number_of_jobs(cli, tmp_path):
    runs = [cli("fuzz", *WRONG_COS, "--programs", 30, "--jobs", n, "--out", n, "--json") for n in (1, 2)]
    one, two = (json.loads(done.stdout) for done in runs)
    assert [done.returncode for done in runs] == [1, 1]
    assert ([f["id"] for f in one["findings"]], one["ops"]) == (
        [f["id"] for f in two["findings"]],
        two["ops"],
    )
    finding = next(f for f in one["findings"] if f["ops"] == ["cos"])
    assert finding.keys() >= {"id", "tvm", "dialect", "paths", "symptom", "ops", "passes", "known", "hits"}
    assert (tmp_path / "1" / finding["repro"]).exists()
    assert cli("run", f"1/{finding['case']}", "--tvm", "planted", "--no-known").returncode == 1
    assert cli("run", f"1/{finding['case']}").returncode == 0


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_keeps_its_findings_leaves_no_process_and_resumes(cli, tmp_path, how):
    marker = f"marker-{tmp_path.name}"
    process = cli("fuzz", *WRONG_COS, "--time", "10m", "--out", "out", start=True, MARKER=marker)
    wait_until(lambda: list(tmp_path.glob("out/findings/[!.]*/repro.py")))
    assert cli("fuzz", *WRONG_COS, "--out", "out").returncode == 2  # The folder is in use.
    # A terminal sends Ctrl-C to the whole foreground group.
    (os.killpg if how == signal.SIGINT else os.kill)(process.pid, how)
    stdout, stderr = process.communicate(timeout=20)
    wait_until(lambda: not marked_processes(marker), 20)
    if how == signal.SIGINT:
        assert (process.returncode, "wrong-value" in stdout, "Traceback" in stderr) == (1, True, False)
    before = {folder.name for folder in tmp_path.glob("out/findings/[!.]*")}
    done = (
        json.loads((tmp_path / "out/campaign.json").read_text())["counts"]
        .get("totals", {})
        .get("programs", 0)
    )
    resumed = json.loads(
        cli("fuzz", *WRONG_COS, "--out", "out", "--resume", "--programs", done + 5, "--json").stdout
    )
    assert resumed["programs"] == done + 5
    assert {finding["id"] for finding in resumed["findings"]} >= before


def test_a_run_loses_nothing_when_its_workers_are_killed(cli, tmp_path):
    marker = f"marker-{tmp_path.name}"
    args = "--op", "add", "--path", "relax.vm", "--programs", 150, "--seed", 0, "--out", "out", "--json"
    process = cli("fuzz", *args, start=True, MARKER=marker)
    wait_until(
        lambda: (
            (tmp_path / "out/campaign.json").exists()
            and "programs" in (tmp_path / "out/campaign.json").read_text()
        )
    )
    workers = [
        pid for pid in marked_processes(marker) if b"boot.py" in Path(f"/proc/{pid}/cmdline").read_bytes()
    ]
    assert workers
    os.kill(max(workers), signal.SIGKILL)
    summary = json.loads(process.communicate(timeout=300)[0])
    assert (process.returncode, summary["programs"]) == (0, 150)


def test_a_build_of_ones_own_is_added_listed_and_removed(cli, tmp_path):
    def tvm(*args):
        return cli("tvm", *args, home=tmp_path / "home")

    assert tvm("add", "mine", "--python", sys.executable).returncode == 0
    assert "mine" in tvm("list").stdout
    assert tvm("remove", "mine").returncode == 0
    assert tvm("check", "mine").returncode == 2
    assert Path(sys.executable).exists()


@pytest.mark.parametrize(
    ("sabotage", "cause"),
    [
        ("import sys; sys.modules['tvm'] = None", "cannot import TVM"),
        (
            "import ctypes, tvm; tvm.ir.save_json = lambda mod: ctypes.string_at(0)",
            "apache-tvm-ffi does not fit",
        ),
        ("import tvm_ffi, tvm; tvm_ffi.remove_global_func('target.build.llvm')", "built without LLVM"),
        (
            "import os; os.environ['PATH'] = '/nowhere'; os.environ.pop('CXX', 0); os.environ.pop('CC', 0)",
            "cannot link",
        ),
    ],
)
def test_a_broken_install_is_named_with_its_cause(cli, tmp_path, sabotage, cause):
    (tmp_path / "sitecustomize.py").write_text(sabotage)
    wrapper = tmp_path / "python"
    wrapper.write_text(f'#!/bin/sh\nPYTHONPATH="{tmp_path}" exec "{sys.executable}" "$@"\n')
    wrapper.chmod(0o755)
    done = cli("tvm", "add", "broken", "--python", wrapper, home=tmp_path / "home")
    assert (done.returncode, cause in done.stderr) == (3, True), done.stderr
    assert not (tmp_path / "home/installs/broken/install.json").exists()


def test_the_self_check_runs_again_when_the_install_changes(cli, tmp_path):
    wrapper = tmp_path / "python"
    wrapper.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    wrapper.chmod(0o755)
    assert cli("tvm", "add", "mine", "--python", wrapper, home=tmp_path / "home").returncode == 0
    wrapper.write_text("#!/bin/sh\nexit 1\n")
    done = cli("fuzz", "--tvm", "mine", home=tmp_path / "home")
    assert (done.returncode, "'mine' is broken" in done.stderr) == (3, True)


def test_the_wheel_holds_the_known_bug_list_and_runs_outside_the_checkout(tmp_path, home):
    root = Path(__file__).parent.parent
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=root, check=True
    )
    install = ["install", "--no-deps", "--no-index", "--target", tmp_path / "site", *tmp_path.glob("*.whl")]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    env = os.environ | {"DIFFTEST_HOME": str(tmp_path / "home")}
    args = [sys.executable, "-m", "difftest", "run", "difftest/corpora/known/converter-astype.json", "--json"]
    done = subprocess.run(args, cwd=tmp_path / "site", env=env, capture_output=True, text=True)
    assert [f["known"] for f in json.loads(done.stdout)["findings"]] == ["converter-astype"]
