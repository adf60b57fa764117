"""`difftest fuzz` and `difftest tvm`, as a user runs them."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from processes import marked_processes, wait_until

from difftest.campaign.checking import for_programs
from difftest.campaign.results import Results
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
        (["--timeout", "nan"], "Invalid value for '--timeout'"),
        (["--shard", "3/2", "--seed", 1], "not a share"),
        (["--shard", "1/2"], "needs --seed"),
        (["--profile", "nightyl"], "did you mean 'nightly'"),
        (["--against", "default"], "name one other"),
        (["--baseline", "nowhere"], "nowhere/campaign.json"),
    ],
)
def test_bad_usage_exits_2_with_a_hint(cli, args, hint):
    done = cli("fuzz", *args, searches=False)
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
    done = cli("fuzz", "--programs", 8, "--op", "add", "--seed", 0, home=installs.home(), torch=True)
    assert done.returncode == 0, done.stdout
    assert all(
        path in done.stdout for path in (*for_programs({legacy: legacy.paths})[legacy], "relax.pyfunc")
    )


def test_ctrl_c_keeps_the_findings_and_leaves_no_process(cli, tmp_path):
    process = cli(
        "fuzz", *WRONG_COS, "--time", "10m", "--jobs", 1, "--out", "out", start=True, MARKER=str(tmp_path)
    )
    wait_until(lambda: list(tmp_path.glob("out/findings/[!.]*/repro.py")))
    second = cli("fuzz", *WRONG_COS, "--out", "out")
    assert (second.returncode, "another run is writing" in second.stderr) == (2, True)
    os.killpg(process.pid, signal.SIGINT)  # A terminal sends it to the whole foreground group.
    stdout, stderr = process.communicate(timeout=20)
    assert (process.returncode, "New findings: " in stdout, "Traceback" in stderr) == (1, True, False)
    assert not marked_processes(str(tmp_path))
    results = Results(tmp_path / "out").load()
    assert results.interrupted and results.findings
    assert results.timeline[-1]["programs"] == results.tally.totals["programs"] > 0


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
