"""Whatever TVM does in a worker costs that case only. The faults are planted in real TVM."""

import os
import signal
import threading
import venv

import pytest
from handwritten import bind, case_of, f32

from difftest.runner.session import Session
from difftest.runner.workers import Limits

COMPILED = ["relax.vm", "relax.vm-compiled", "relax.reload"]


def one(op):
    return case_of(bind(f"y = {op} x"), x=f32(0.5, -0.25))


@pytest.fixture(scope="module")
def impatient():
    with Session(Limits(seconds=5)) as session:
        yield session


def statuses(session, tvm, op, paths=COMPILED, route="fast"):
    return [verdict.status for verdict in session.check(tvm, one(op), paths, route)]


@pytest.mark.parametrize("route", ["fast", "stock", "alone"])
def test_a_wrong_kernel_is_caught_although_every_compiled_path_shares_it(
    impatient, planted_with_torch, route
):
    verdicts = impatient.check(planted_with_torch, one("cos"), [*COMPILED, "relax.pyfunc"], route)
    assert [v.status for v in verdicts] == ["wrong-value"] * 3 + ["compared"]
    assert len({v.results[0][0].tobytes() for v in verdicts[:3]}) == 1


@pytest.mark.parametrize(
    ("op", "status", "message"),
    [("cosh", "crash", "SIGABRT"), ("sinh", "timeout", "5 s"), ("asin", "error", "MemoryError")],
)
def test_a_crash_hang_or_blow_up_becomes_an_outcome_with_its_stage(impatient, planted, op, status, message):
    before, failure = impatient.check(planted, one(op), ["relax.json", "relax.vm"], "stock")
    assert (failure.status, failure.stage) == (status, "build")
    assert message in failure.message
    assert before.status == "compared"
    assert statuses(impatient, planted, "exp") == ["compared"] * 3


def test_the_paths_after_a_crash_still_run(impatient, planted):
    assert statuses(impatient, planted, "cosh", ["relax.vm", "relax.text"]) == ["crash", "compared"]


def victim_of(worker, victim):
    return worker.child_pid if victim == "child" else worker._server.pid


@pytest.mark.parametrize("victim", ["child", "server"])
@pytest.mark.parametrize("harm", [signal.SIGKILL, signal.SIGSTOP])
def test_a_worker_that_is_killed_or_stopped_changes_no_verdict(impatient, planted, victim, harm):
    statuses(impatient, planted, "exp")
    os.kill(victim_of(impatient.worker(planted), victim), harm)
    assert statuses(impatient, planted, "cos", ["relax.vm"]) == ["wrong-value"]
    assert statuses(impatient, planted, "exp", ["relax.vm"], "alone") == ["compared"]


def test_a_kill_in_the_middle_of_a_check_is_not_taken_for_its_result(impatient, planted):
    statuses(impatient, planted, "exp")
    threading.Timer(1, os.kill, (impatient.worker(planted).child_pid, signal.SIGKILL)).start()
    assert statuses(impatient, planted, "sinh", ["relax.vm"]) == ["timeout"]


def test_a_server_that_is_killed_while_it_imports_tvm_is_started_again(planted):
    with Session() as session:
        worker = session.worker(planted)
        worker.start()
        os.kill(victim_of(worker, "server"), signal.SIGKILL)
        assert statuses(session, planted, "exp", ["relax.vm"]) == ["compared"]


def test_libraries_in_one_process_never_use_each_others_kernels(session, tvm):
    """These programs have kernels of the same names and types."""
    paths = [path for path in tvm.paths if not path.endswith(("pyfunc", "onnx", "torch"))]
    for limit in (0.0, 0.25, -0.125):
        case = case_of(bind("y = clip x", min=-1.0, max=limit), x=f32(0.5, -0.25))
        assert {v.status for v in session.check(tvm, case, paths, "fast")} == {"compared"}


def test_the_shortcuts_work_on_the_pinned_builds(current, legacy):
    assert current.survey.fast and legacy.survey.fast


def test_an_interpreter_without_numpy_is_told_so(cli, tmp_path):
    venv.create(tmp_path / "bare")
    done = cli("tvm", "add", "bare", "--python", tmp_path / "bare/bin/python", home=tmp_path / "home")
    assert done.returncode == 3 and "numpy" in done.stderr and "ffi" not in done.stderr
