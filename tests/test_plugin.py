"""The pytest plugin, from projects of their own, against the built and installed wheel."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from test_docs import examples

ROOT = Path(__file__).parent.parent

_MORE_TESTS = """
import difftest as package
from hypothesis import given, settings
from difftest import programs
from my_passes import Swap
from my_paths import fused_vm

def test_the_wheel_is_in_use():
    assert "/site/difftest/" in package.__file__

@settings(max_examples=6)
@given(programs(ops=["add"], dtypes=["int32"], control_flow=False))
def test_an_instance(difftest, case):
    difftest.assert_pass(case, Swap("add"))

def keeps(mod):
    return mod

@settings(max_examples=2)
@given(programs(ops=["add"]))
def test_a_pass_in_the_tests_own_file(difftest, case):
    difftest.assert_pass(case, keeps, must_fire=False)

@settings(max_examples=2)
@given(programs(ops=["add"]))
def test_a_pass_that_never_fires(difftest, case):
    difftest.assert_agrees(case)
    difftest.assert_pass(case, keeps)

@settings(max_examples=3)
@given(programs(ops=["nn.relu6"], dtypes=["float32"], control_flow=False))
def test_an_op_and_a_path(difftest, case):
    assert "nn.relu6" in str(case.to_json())
    difftest.assert_agrees(case, paths=["relax.vm"])
    difftest.assert_path(case, fused_vm)

def test_no_assertion(difftest):
    pass
"""

_SETTINGS_TESTS = """
import json, pytest
from hypothesis import given, seed, settings, strategies as st

def note(name, number):
    with open("seen", "a") as file:
        print(json.dumps([name, number, settings().max_examples, settings().deadline is None]), file=file)

@given(st.integers())
def test_with(difftest, number):
    note("with", number)

@pytest.mark.parametrize("twice", [0, 1])
@settings(max_examples=3)
@given(st.integers())
def test_own(difftest, twice, number):
    note("own", number)

@settings(max_examples=100)
@given(st.integers())
def test_as_many_as_by_default(difftest, number):
    note("100", number)

SHARED = settings(max_examples=100)

@given(st.integers())
@SHARED
def test_shared(difftest, number):
    note("shared", number)

@seed(5)
@settings(deadline=500)
@given(st.integers())
def test_no_count(difftest, number):
    note("no count", number)

@settings(deadline=500)
@given(st.integers())
def test_without(number):
    note("without", number)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The wheel, installed alone. TVM and the rest come from this environment."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    install = ["install", "--no-deps", "--no-index", "--no-compile", "--target", folder / "site"]
    subprocess.run(
        [sys.executable, "-m", "pip", *install, *folder.glob("*.whl")], check=True, capture_output=True
    )
    return folder / "site"


def python(project, site, *args):
    env = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "PYTHONDONT"))
    }
    env |= {"PYTHONPATH": f"{site}:{ROOT}/tests/without_torch", "DIFFTEST_HOME": str(project / "home")}
    done = subprocess.run([sys.executable, *args], cwd=project, env=env, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def declare_ops(folder, value):
    """What installing a package with this entry point leaves."""
    (folder / "mine-1.dist-info").mkdir()
    (folder / "mine-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (folder / "mine-1.dist-info/entry_points.txt").write_text(f"[difftest.ops]\nmine = {value}\n")


def test_the_manuals_examples_work_in_another_project_under_xdist(tmp_path, site):
    _, op, path = examples("architecture.md", "python")
    files = {"test_example.py": examples("own-build.md", "python")[0], "test_more.py": _MORE_TESTS}
    files |= {"my_ops.py": op, "my_paths.py": path, "test_other.json": "{}"}
    files |= {"pyproject.toml": '[tool.difftest]\npath = "relax.vm"\nprofile = "ci"\n'}
    files["test_broken.json"] = '{"format": "difftest-case", "version": 1}'
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    declare_ops(tmp_path, re.search(r'"(\w+:\w+)"', examples("architecture.md", "toml")[0])[1])
    shutil.copy(ROOT / "tests/outside/my_passes.py", tmp_path)
    shutil.copy(ROOT / "corpora/scenarios/if.json", tmp_path / "test_if.json")
    shutil.copy(ROOT / "corpora/scenarios/if.json", tmp_path / "not_a_test.json")
    shutil.copy(ROOT / "corpora/known/argmax-least-value.json", tmp_path / "test_known.json")

    # One process under xdist is enough to show that reports cross over, and starts TVM once.
    code, printed = python(tmp_path, site, "-m", "pytest", "-n", "1", "--junitxml=junit.xml")

    results = {
        f"{test.get('classname')} {test.get('name')}": [c.tag for c in test if c.tag != "properties"]
        for test in ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    }
    assert code == 1 and results == {
        "test_example test_my_pass": ["failure"],
        "test_more test_the_wheel_is_in_use": [],
        "test_more test_an_instance": [],
        "test_more test_a_pass_in_the_tests_own_file": [],
        "test_more test_a_pass_that_never_fires": ["failure"],
        "test_more test_an_op_and_a_path": [],
        "test_more test_no_assertion": ["failure"],
        "test_if.json agrees": [],
        "test_known.json agrees": ["skipped"],
        "test_broken.json agrees": ["failure"],
    }, printed
    for expected in (
        "SwapOperands breaks a program: wrong-value on relax.vm",
        "To run it again: --difftest-seed=0",
        "test_more.py::test_an_op_and_a_path: 6 compared (seed 0)",
        "Untested: the pass changed no module",
        "the pass never fired: 2 compared, 2 left unchanged",
        "nothing was compared: no assertion ran",
        "test_broken.json: Object missing required field `main`",
    ):
        assert expected in printed, printed
    assert re.search(r"test_an_instance: \d compared", printed)

    (repro,) = tmp_path.glob("difftest-out/pytest/*/repro.py")
    assert re.findall(r"= R\.(\w+)\(", repro.read_text()) == ["subtract"]
    code, printed = python(repro.parent, "", repro)
    assert code == 1 and "expected:" in printed and "AssertionError" in printed


def test_a_project_that_does_not_use_it_pays_nothing(tmp_path, site):
    (tmp_path / "test_data.json").write_text('{"format": "theirs"}')
    (tmp_path / "pyproject.toml").write_text("[tool.difftest]\nnonsense = 1\n")
    (tmp_path / "test_theirs.py").write_text(
        "import sys\n"
        "def test_imports():\n"
        "    heavy = ('difftest', 'numpy', 'tvm', 'torch', 'hypothesis', 'rich', 'typer', 'jinja2')\n"
        "    loaded = {m for m in sys.modules if m.split('.')[0] in heavy and not m.startswith('difftest.base')}\n"
        "    assert loaded == {'difftest', 'difftest.pytest_plugin'}\n"
    )
    plugins = ("-p", "no:hypothesispytest", "-p", "difftest.pytest_plugin")
    code, printed = python(tmp_path, site, "-m", "pytest", *plugins)
    assert code == 0 and " 1 passed" in printed and "= difftest =" not in printed, printed
    assert not (tmp_path / "home").exists() and not (tmp_path / "difftest-out").exists()


def test_the_profile_and_seed_reach_only_the_tests_that_use_the_fixture(tmp_path, site):
    (tmp_path / "test_settings.py").write_text(_SETTINGS_TESTS)

    def seen(*options):
        python(tmp_path, site, "-m", "pytest", "--tb=no", *options)
        rows = [json.loads(line) for line in (tmp_path / "seen").read_text().splitlines()]
        (tmp_path / "seen").unlink()
        return {name: tuple(rest) for name, _, *rest in rows}, [row[1] for row in rows if row[0] == "with"]

    used, numbers = seen("--difftest-seed=7")
    assert used == {
        "with": (50, True),
        "own": (3, True),
        "100": (100, True),
        "shared": (100, True),
        "no count": (50, True),
        "without": (100, False),
    }
    used, more = seen("--difftest-seed=7", "--difftest-profile=ci")
    assert used["with"] == (200, True) and more[:5] == numbers[:5]


def test_a_broken_entry_point_is_named(tmp_path, site):
    declare_ops(tmp_path, "difftest.ops.unary:OPS")
    code, printed = python(tmp_path, site, "-m", "difftest", "show", ROOT / "corpora/scenarios/if.json")
    assert code == 3 and "difftest.ops mine" in printed and "there is already an op named" in printed


def test_the_wheel_holds_every_file_of_the_package(site):
    shipped = set(zipfile.ZipFile(next(site.parent.glob("*.whl"))).namelist())
    files = (file for file in (ROOT / "difftest").rglob("*.*") if "__pycache__" not in file.parts)
    assert {str(file.relative_to(ROOT)) for file in files} <= shipped


def test_the_wheel_holds_the_known_bug_list_and_runs_outside_the_checkout(tmp_path, site):
    entry = site / "difftest/corpora/known/argmax-least-value.json"
    code, printed = python(tmp_path, site, "-m", "difftest", "run", entry, "--json")
    assert code == 0 and '"known": "argmax-least-value"' in printed, printed
