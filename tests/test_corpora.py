"""Replays corpora/: each known bug must still fail, and each scenario must pass."""

import pytest

from difftest.base import documents
from difftest.bugs import known, presence
from difftest.commands import support
from difftest.inputs.userfiles import read_case
from difftest.ir.outcome import CALIBRATION, OPLISTS
from difftest.ops.registry import OPS
from difftest.runner import snapshots

BUGS = known.load()
SCENARIOS = sorted((snapshots.corpora_dir() / "scenarios").glob("*.json"))


class StillThere(Exception):
    pass


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_known_bug(request, session, tvm, bug):
    """A strict xfail where the list says that the release has the bug, and a regression test where it does not."""
    if not set(bug.matcher.paths) & set(tvm.paths):
        assert presence.release_of(tvm) not in bug.versions
        return
    if reason := presence.cannot_try(tvm, bug):
        pytest.skip(reason)
    if bug in presence.candidates(tvm, BUGS):
        # A build of one's own may well have fixed it.
        strict = presence.release_of(tvm) is not None
        request.applymarker(pytest.mark.xfail(reason=bug.cause, raises=StillThere, strict=strict))
    if presence.reproduces(session, tvm, bug):
        raise StillThere


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_a_known_bug_matches_its_own_reproducer(bug):
    assert bug.matcher.applies(bug.case, bug.matcher.paths[0])
    assert bug.matcher.culprits(bug.case) or not bug.matcher.triggers
    assert bug.cause and bug.versions


def test_same_as_names_a_main_entry():
    main = {bug.name for bug in BUGS if not bug.same_as}
    assert [bug.name for bug in BUGS if bug.same_as and bug.same_as not in main] == []


@pytest.mark.parametrize("file", SCENARIOS, ids=lambda file: file.stem)
def test_scenario(session, tvm, known_bugs, file):
    case = read_case(documents.parse(documents.read_text(file)), None)
    verdicts = session.check(tvm, case, tvm.paths)
    unexplained = [
        v for v in verdicts if v.failed and not any(b.matcher.recognises(case, v) for b in known_bugs)
    ]
    assert [(v.path, v.describe()) for v in unexplained] == []
    if tvm.facts["relay"]:
        assert {v.status for v in verdicts if v.path in ("relay.vm", "relay.reload")} == {"compared"}


def test_the_classic_scenarios_are_all_there():
    names = {
        "constant",
        "if",
        "recursive-loop",
        "tuples",
        "list",
        "composition",
        "closure",
        "dynamic-reshape",
    }
    assert {file.stem for file in SCENARIOS} >= names


@pytest.mark.parametrize("part", range(4))
def test_support_is_no_worse_than_the_snapshot(session, tvm, part):
    """Every op, with one dtype each. `difftest ops` tries them all."""
    if snapshots.baseline(tvm.version) is None:
        pytest.skip(f"no snapshot applies to TVM {tvm.version}")
    snapshot = snapshots.read(snapshots.baseline(tvm.version))
    # An op list needs no compile of its own. Calibration does, so it gets a quarter of the ops.
    wanted = ("relax.vm", "relax.pyfunc", "relay.vm", *OPLISTS, *[CALIBRATION] * (part == 0))
    paths = [path for path in wanted if path in tvm.paths]
    table = {}
    for i, op in list(enumerate(OPS))[part::4]:
        dtypes = snapshot[op].get("relax.vm") or OPS[op].dtypes
        table[op] = support.measure(session, tvm, op, paths, [dtypes[i % len(dtypes)]])
    assert list(support.regressions(table, snapshot)) == []
    assert sum("ok" in row["relax.vm"].values() for row in table.values()) > len(table) / 2


def test_a_new_refusal_is_a_regression(session, planted):
    table = {"acos": support.measure(session, planted, "acos", ["relax.vm"], ["float32"])}
    snapshot = snapshots.read(snapshots.baseline(planted.version))
    assert list(support.regressions(table, snapshot)) == ["acos on relax.vm no longer takes float32"]
