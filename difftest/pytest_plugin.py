"""The pytest plugin: the `difftest` fixture, its options, and case files as tests.

pytest loads this in every project of an environment that has difftest. So it imports nothing else of
difftest, and touches nothing of Hypothesis, until a test asks for the fixture or a case file is found.
Only to look into a JSON file does it import `base.documents`, which needs nothing beyond Python.
"""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from difftest.testing.checker import Checker

_CHECKER = pytest.StashKey[Any]()
_SUMMARY = "difftest"  # The name of a user property, which xdist and JUnit files carry along.


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("difftest", "differential testing of TVM").addoption
    add("--difftest-tvm", action="append", metavar="NAME", help="an install to test; may be repeated")
    add("--difftest-seed", type=int, metavar="N", help="the seed of every test that uses the fixture")
    add(
        "--difftest-profile",
        choices=("dev", "ci", "nightly"),
        help="dev: 50 programs a test; ci: 200, seeded; nightly: 2,000, with a new seed",
    )
    add("--difftest-out", metavar="DIR", help="where repro scripts go (default: difftest-out/pytest)")
    add(
        "--difftest-changed",
        nargs="?",
        const="",
        metavar="REV",
        help="add a test that searches what has changed in the install's source tree since REV "
        "(default: the merge base with the upstream branch)",
    )
    parser.addini("difftest_cases", "patterns for the case files to collect", "args", ["test_*.json"])


def _settings(config: pytest.Config) -> dict[str, Any]:
    from difftest.campaign import settings

    option = config.option
    return settings.layered(
        settings.read(config.rootpath, option.difftest_profile),
        {"tvm": option.difftest_tvm, "seed": option.difftest_seed},
    )


def _out(config: pytest.Config) -> Path:
    return config.invocation_params.dir / (
        config.option.difftest_out or config.rootpath / "difftest-out/pytest"
    )


def _checker(config: pytest.Config) -> Checker:
    """One for each process, since starting TVM takes seconds."""
    if _CHECKER not in config.stash:
        from difftest.testing.checker import Checker

        config.stash[_CHECKER] = checker = Checker(_settings(config), config.rootpath, _out(config))
        config.add_cleanup(checker._close)
    return config.stash[_CHECKER]


@pytest.fixture(scope="session", name="difftest")
def _fixture(pytestconfig: pytest.Config) -> Checker:
    """Asserts that a pass, a path or TVM itself gets a program right: see `difftest.Checker`."""
    return _checker(pytestconfig)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, Any]:
    __tracebackhide__ = True
    checker = item.config.stash.get(_CHECKER, None)
    if checker is None or not any(value is checker for value in getattr(item, "funcargs", {}).values()):
        return (yield)
    from difftest.base.errors import BadInput, HarnessError
    from difftest.base.escapes import visible
    from difftest.testing.examples import tuned
    from difftest.testing.failures import Failure

    checker._begin()
    forced = item.config.option.difftest_seed is not None
    with tuned(getattr(item, "function", None), checker._settings, forced) as seed:
        try:
            result = yield
        except (Failure, BadInput, HarnessError) as failure:
            # Hypothesis's note is the whole unreduced case.
            failure.__notes__ = [] if seed is None else [f"To run it again: --difftest-seed={seed}"]
            failure.args = (visible(str(failure)),)
            raise
        finally:
            summary = checker._summary() if seed is None else f"{checker._summary()} (seed {seed})"
            item.user_properties.append((_SUMMARY, summary))
    checker._conclude()
    return result


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = (report for group in terminalreporter.stats.values() for report in group)
    lines = sorted(
        f"{report.nodeid}: {value}"
        for report in reports
        if getattr(report, "when", None) == "call"
        for name, value in getattr(report, "user_properties", ())
        if name == _SUMMARY
    )
    if lines:
        terminalreporter.section("difftest")
        terminalreporter.write_line("\n".join(lines))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.File | None:
    """A JSON file that fits a pattern, or is named on the command line, and says that it is a case."""
    if file_path.suffix.lower() != ".json":
        return None
    patterns = parent.config.getini("difftest_cases")
    if not (parent.session.isinitpath(file_path) or any(map(file_path.match, patterns))):
        return None
    from difftest.base import documents
    from difftest.base.errors import BadInput

    with contextlib.suppress(BadInput):  # What cannot be read as text is some other tool's file.
        if '"difftest-case"' in documents.read_text(file_path):
            return CaseFile.from_parent(parent, path=file_path)
    return None


class CaseFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield CaseItem.from_parent(self, name="agrees")


class _Item(pytest.Item):
    """A test that has no Python of the user's, and so no traceback worth showing."""

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        from difftest.base.errors import BadInput, HarnessError
        from difftest.base.escapes import visible

        if isinstance(excinfo.value, AssertionError | BadInput | HarnessError):
            return visible(str(excinfo.value))
        return super().repr_failure(excinfo, style)


class CaseItem(_Item):
    """As `difftest run`. A case that meets a known bug is an expected failure."""

    def runtest(self) -> None:
        checker = _checker(self.config)
        checker._begin()
        checker.assert_agrees(self.path)
        if checker._known_met:
            pytest.xfail(f"known bug: {', '.join(checker._known_met)}")
        checker._conclude()

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name


@pytest.hookimpl(tryfirst=True)  # Before -k and --deselect choose among the tests.
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    if session.config.option.difftest_changed is not None:
        item = ChangeItem.from_parent(session, name="changed", nodeid="difftest::changed")
        session.ihook.pytest_itemcollected(item=item)
        items.insert(0, item)  # It is likely to be the longest, and the one that is waited for.


class ChangeItem(_Item):
    """As `difftest fuzz --changed`. It fails on a new finding, or if nothing that changed was reached."""

    def runtest(self) -> None:
        from difftest.base.escapes import visible
        from difftest.report import change
        from difftest.testing.changes import ChangeSearch

        revision, config = self.config.option.difftest_changed, self.config
        search = ChangeSearch(_settings(config), revision, _out(config), lambda note: print(visible(note)))
        try:
            search.run()
        finally:
            account = search.account()
            lines = [f"seed {search.seed}", *change.warnings(account), *change.closing(account)]
            self.user_properties.append((_SUMMARY, visible("\n  ".join(lines))))
        if not account["reached"]:
            raise AssertionError("\n".join(change.closing(account)))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.config.rootpath, 0, "the change to TVM"
