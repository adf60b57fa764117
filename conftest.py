"""Fixtures for the test suite, and `--tvm`, which points the differential tests at other installs."""

import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from in_process import WarmWorkers

from difftest.bugs import known, presence
from difftest.runner import installs, probing
from difftest.runner.installs import Install
from difftest.runner.session import Session

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

PLANTED = Path(__file__).parent / "tests" / "planted"
WITHOUT_TORCH = Path(__file__).parent / "tests" / "without_torch"

# The tests start difftest a hundred times, and each start would compile all of its source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_addoption(parser):
    parser.addoption(
        "--tvm", action="append", metavar="NAME", help="an install to test (default: default and 0.19)"
    )


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "for_each(argument, of): one test for each install, and each value in the dict `of(install)`",
    )


def pytest_collection_finish():
    """The collector would otherwise search torch and thousands of tests again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_generate_tests(metafunc):
    if "install_name" not in metafunc.fixturenames:
        return
    names = metafunc.config.getoption("tvm") or ["default", "0.19"]
    marker = metafunc.definition.get_closest_marker("for_each")
    if marker is None:
        metafunc.parametrize("install_name", names, scope="session")
        return
    argument, pairs = marker.args[0], []
    for name in names:
        if name == "0.19" and name not in installs.names():
            pairs.append(pytest.param(name, None, id=name))  # The `tvm` fixture says what is missing.
            continue
        for label, value in marker.kwargs["of"](probing.probe(installs.find(name))).items():
            pairs.append(pytest.param(name, value, id=f"{name}-{label}"))
    metafunc.parametrize(("install_name", argument), pairs, scope="session")


def _probed(name):
    if name == "0.19" and name not in installs.names():
        # A skip would let CI pass without comparing anything on the Relay paths.
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs `difftest tvm add 0.19`")
    return probing.probe(installs.find(name))


@pytest.fixture(scope="session")
def session():
    with Session() as opened:
        yield opened


@pytest.fixture(scope="session")
def tvm(install_name):
    """Each install under test in turn."""
    return _probed(install_name)


@pytest.fixture(scope="session")
def current():
    """The pinned current release, for tests of the harness itself."""
    return _probed("default")


@pytest.fixture(scope="session")
def legacy():
    return _probed("0.19")


@pytest.fixture(scope="session")
def known_bugs(session, tvm):
    return presence.present(session, tvm, known.load(), print)


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """A DIFFTEST_HOME with no Relay, and installs whose TVM has the certain faults.

    TVM takes seconds longer to import where there is torch. So `planted` and `quick`, which are alike, have none,
    and only `with-torch` has the converter.
    """
    folder = tmp_path_factory.mktemp("home")
    # The processes of xdist share the results of the self-checks.
    cache = folder.parent / "cache"
    if "PYTEST_XDIST_WORKER" in os.environ:
        cache = folder.parent.parent / "cache"
    cache.mkdir(exist_ok=True)
    (folder / "cache").symlink_to(cache)
    env = {
        "PYTHONPATH": str(PLANTED),
        "PLANTED_FAULTS": "wrong-cos wrong-argmax slight-gelu hang abort hog refuse flaky symbolic-flip bad-fusion",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIFFTEST_HOME", str(folder))
        installs.save(Install("with-torch", sys.executable, env))
        for name in ("planted", "quick"):
            installs.save(Install(name, sys.executable, env | {"PLANTED_WITHOUT": "torch"}))
        for name, faults, without in (
            ("bad-onnx", "onnx-softsign onnx-refuses-floor fused-values wrong-cos scaled-sin", "torch"),
            ("bad-torch", "torch-cumsum", "onnx"),
        ):
            installs.save(
                Install(name, sys.executable, env | {"PLANTED_FAULTS": faults, "PLANTED_WITHOUT": without})
            )
    return folder


def _probed_in(home, name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIFFTEST_HOME", str(home))
        return probing.probe(installs.find(name))


@pytest.fixture(scope="session")
def planted(home):
    return _probed_in(home, "planted")


@pytest.fixture(scope="session")
def planted_with_torch(home):
    return _probed_in(home, "with-torch")


@pytest.fixture(scope="session")
def warm_workers():
    workers = WarmWorkers()
    yield workers
    workers.close()


@pytest.fixture
def cli(home, tmp_path, warm_workers):
    """Runs `difftest` in a scratch folder. With `start`, it returns the running process.

    Its `default` install has no torch either, unless the test asks for it. A `fuzz` that is to be refused
    before it `searches` needs no process of its own.
    """

    def run(*args, start=False, home=home, torch=False, searches=True, **env):
        # `fuzz` forks its jobs, and a worker that is running already would not see the test's variables.
        needs_a_process = start or env or (args[0] == "fuzz" and searches)
        args, env = list(map(str, args)), env | {"DIFFTEST_HOME": str(home)}
        if not torch:
            env["PYTHONPATH"] = str(WITHOUT_TORCH)
        if needs_a_process:
            process = subprocess.Popen(
                [sys.executable, "-m", "difftest", *args],
                cwd=tmp_path,
                env=os.environ | env,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
                # A shell makes its background jobs ignore Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
            if start:
                return process
            stdout, stderr = process.communicate(timeout=600)
            done = subprocess.CompletedProcess(args, process.returncode, stdout, stderr)
        else:
            done = warm_workers.run(args, tmp_path, env)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture(autouse=True)
def _forget_targets(request):
    """Blame tries the targets that a session has used, and the tests share one session."""
    if "session" in request.fixturenames:
        request.getfixturevalue("session").targets.clear()
