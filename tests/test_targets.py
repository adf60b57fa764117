"""Each target builds and runs real programs, and a fault that only it has is blamed on it."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from handwritten import bind, case_of, f32, saved

from difftest.campaign.plan import Plan
from difftest.catalog.targets import HOST, TARGETS
from difftest.generate.targeting import for_target
from difftest.ir.spec import Pass, Spec
from difftest.ops.registry import OPS
from difftest.oracle import precision
from difftest.runner import installs, target_checks, tools
from difftest.runner.installs import Install
from difftest.runner.session import Session
from difftest.subjects.programs import ProgramSubject

OTHERS = [name for name in TARGETS if name != HOST.name]
PLANTED = Path(__file__).parent / "planted"


def needing(name):
    if reason := tools.why_missing(TARGETS[name]):
        # A skip would let CI pass without running the target.
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return TARGETS[name]


def difference():
    return case_of(bind("z = subtract x y"), x=f32(1, 2, 3), y=f32(5, 7, 9))


@pytest.mark.parametrize("name", OTHERS)
def test_a_target_runs_a_program_of_several_kernels(session, current, name):
    needing(name)
    x = np.arange(35, dtype="float32").reshape(5, 7) / 8
    case = case_of(bind("e = exp x"), bind("s = sum e", axis=(1,)), bind("z = nn.softmax s"), x=x)
    (verdict,) = session.check(current, for_target(case, name), ["relax.vm"])
    assert verdict.status in (("built", "compared") if name == "cuda" else ("compared",)), verdict.describe()


@pytest.mark.parametrize(
    ("path", "spec"), [("relax.vm", Spec(target="c-asan")), ("tir.schedule", Spec(check_bounds=True))]
)
def test_a_kernel_that_is_run_apart_may_return_a_number(session, current, path, spec):
    case = case_of(bind("n = call_inspect x", field="ndim"), x=f32(1, 2), spec=spec)
    (verdict,) = session.check(current, case, [path])
    assert verdict.status == "compared", verdict.describe()


def test_a_target_is_declined_by_a_release_that_is_too_old(session, legacy):
    assert target_checks.state_of(session, legacy, TARGETS["c"]).startswith(
        "not here: the target c needs TVM"
    )


def with_a_fault_for(name):
    env = {"PYTHONPATH": str(PLANTED), "PLANTED_WITHOUT": "torch", "PLANTED_TARGET": name}
    return Install(f"faulty-{name}", sys.executable, env)


def test_a_planted_fault_is_blamed_on_its_target(cli, tmp_path, monkeypatch):
    needing("aarch64")
    home, only_arm = tmp_path / "home", tmp_path / "tools/bin"
    # With no other tools at hand, blame has few targets to try.
    only_arm.mkdir(parents=True)
    for launcher in tools.folder().glob("bin/*aarch64*"):
        (only_arm / launcher.name).symlink_to(launcher)
    monkeypatch.setenv("DIFFTEST_HOME", str(home))
    installs.save(with_a_fault_for("aarch64"))
    file = saved(difference(), tmp_path / "case.json")
    options = ["--tvm", "faulty-aarch64", "--target", "aarch64", "--target", "llvm", "--no-known", "--json"]
    done = cli(
        "run",
        file,
        *options,
        "--path",
        "relax.vm",
        "--out",
        "out",
        home=home,
        DIFFTEST_TOOLS=str(only_arm.parent),
    )
    summary = json.loads(done.stdout)
    (finding,) = summary["findings"]
    assert (done.returncode, finding["target"], finding["ops"]) == (1, "aarch64", ["subtract"])
    assert finding["blame"][0].startswith("Targets: affected: aarch64; not affected: llvm, llvm-threads, c,")
    assert {name: row["failed"] for name, row in summary["targets"].items()} == {"llvm": 0, "aarch64": 1}
    # The script stands alone, and stock TVM passes it.
    assert subprocess.run([sys.executable, tmp_path / "out" / finding["repro"]]).returncode == 0


def test_asan_finds_a_stray_read_whose_values_are_right(current):
    needing("c-asan")
    faulty = replace(current, install=with_a_fault_for("c-asan"))
    with Session() as session:
        plain, checked = (
            session.check(faulty, for_target(difference(), t), ["relax.vm"])[0] for t in ("c", "c-asan")
        )
        script = ProgramSubject(for_target(difference(), "c-asan")).script(faulty, checked, 30)
        ending = session.run_script(faulty, script)
    assert (plain.status, checked.status) == ("compared", "crash")
    assert "heap-buffer-overflow" in checked.message and "heap-buffer-overflow" in ending.message


def test_missing_tools_exit_3_and_say_how_to_get_them(cli, tmp_path):
    # A PATH that has only what the plain target needs.
    (tmp_path / "bin").mkdir()
    for tool in ("ld", "g++", "as"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    file = saved(difference(), tmp_path / "case.json")
    env = {"DIFFTEST_TOOLS": str(tmp_path / "none"), "PATH": f"{tmp_path / 'bin'}"}
    done = cli("run", file, "--tvm", "quick", "--target", "riscv64", **env)
    assert (done.returncode, "run `difftest tvm tools riscv64`" in done.stderr) == (3, True), done.stderr


def test_a_misspelt_target_is_bad_usage(cli):
    done = cli("tvm", "tools", "arch64")
    assert (done.returncode, "did you mean 'aarch64'?" in done.stderr) == (2, True)


def test_only_a_gpus_library_gets_wider_bounds():
    case = case_of(bind("z = exp x"), x=f32(0.3))
    errors = {
        name: precision.expected(for_target(case, name))[0][0].error[0] for name in ("llvm", "c", "opencl")
    }
    assert errors["llvm"] == errors["c"] < errors["opencl"] < 4 * errors["llvm"]


def test_a_case_keeps_only_the_steps_that_its_new_target_can_follow():
    loop = {"block": 0, "loop": 0}
    trace = (
        Pass("tir", "parallel", {"loop": loop}),
        Pass("tir", "bind", {"loop": loop, "thread_axis": "blockIdx.x"}),
    )
    case = replace(difference(), spec=Spec(trace, target="cuda"))
    kept = {name: [step.name for step in for_target(case, name).spec.passes] for name in ("llvm", "opencl")}
    assert kept == {"llvm": ["parallel"], "opencl": ["bind"]}


def test_a_nightly_plan_spreads_over_the_targets_at_hand(current):
    plan = Plan(1, {current: ["relax.vm", "tir.schedule"]}, tuple(OPS), {}, everything=True)
    of_programs = {
        name for index in (0, 2, 4) for place in range(50) for name in plan._targets_at(index, place)
    }
    assert of_programs == set(tools.at_hand())
    of_schedules = [case.spec.target for case in plan.batch(1)]
    assert len(of_schedules) / 2 < of_schedules.count("llvm") < len(of_schedules)


def test_any_plan_runs_a_few_programs_on_threads_where_its_tvm_can(current, legacy):
    def threaded(tvm, **options):
        plan = Plan(1, {tvm: ["relax.vm"]}, tuple(OPS), {}, **options)
        return sum("llvm-threads" in plan._targets_at(0, place) for place in range(120))

    assert (threaded(current), threaded(legacy), threaded(current, targets=["llvm"])) == (2, 0, 0)


def test_a_compilers_complaint_reads_the_same_in_every_build(session, current):
    needing("opencl")
    x = np.int8([7, -7])
    case = case_of(bind("y = floor_mod x z"), x=x, z=x // 3, spec=Spec(target="opencl"))
    first, second = (session.check(current, case, ["relax.vm"])[0] for _ in range(2))
    assert first.signature == second.signature and "ambiguous" in first.signature
