"""Fixtures for the test suite, and `--tvm`, which points the differential tests at other installs."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from difftest.bugs import known, presence
from difftest.runner import installs, probing
from difftest.runner.installs import Install
from difftest.runner.session import Session

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

PLANTED = Path(__file__).parent / "tests" / "planted"


def pytest_addoption(parser):
    parser.addoption(
        "--tvm", action="append", metavar="NAME", help="an install to test (default: default and 0.19)"
    )


def pytest_generate_tests(metafunc):
    if "install_name" in metafunc.fixturenames:
        metafunc.parametrize(
            "install_name", metafunc.config.getoption("tvm") or ["default", "0.19"], scope="session"
        )


def _profile(name):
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
    return _profile(install_name)


@pytest.fixture(scope="session")
def current():
    """The pinned current release, for tests of the harness itself."""
    return _profile("default")


@pytest.fixture(scope="session")
def legacy():
    return _profile("0.19")


@pytest.fixture(scope="session")
def known_bugs(session, tvm):
    return presence.present(session, tvm, known.load(), print)


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """A DIFFTEST_HOME with no Relay, and an install named `planted` whose TVM has the certain faults.

    The install `quick` is the same without torch, which TVM would take seconds to import.
    """
    folder = tmp_path_factory.mktemp("home")
    env = {
        "PYTHONPATH": str(PLANTED),
        "PLANTED_FAULTS": "wrong-cos wrong-argmax hang abort hog refuse flaky symbolic-flip bad-fusion",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIFFTEST_HOME", str(folder))
        installs.save(Install("planted", sys.executable, env))
        installs.save(Install("quick", sys.executable, env | {"PLANTED_WITHOUT": "torch"}))
    return folder


@pytest.fixture(scope="session")
def planted(home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIFFTEST_HOME", str(home))
        return probing.probe(installs.find("planted"))


@pytest.fixture
def cli(home, tmp_path):
    """Runs `difftest` in a scratch folder. With `start`, it returns the running process."""

    def run(*args, start=False, home=home, **env):
        process = subprocess.Popen(
            [sys.executable, "-m", "difftest", *map(str, args)],
            cwd=tmp_path,
            env=os.environ | {"DIFFTEST_HOME": str(home)} | env,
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
        assert "Traceback" not in stderr, stderr
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    return run
