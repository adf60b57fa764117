"""Replays corpora/: each known bug must still fail, and each scenario must pass."""

import pytest

from difftest.base import documents
from difftest.bugs import known, presence
from difftest.catalog import releases
from difftest.catalog.paths import Kind, named
from difftest.commands import support
from difftest.inputs.userfiles import read_case
from difftest.ops.registry import OPS
from difftest.runner import obstacles, snapshots

BUGS = known.load()
SCENARIOS = sorted((snapshots.corpora_dir() / "scenarios").glob("*.json"))


class StillThere(Exception):
    pass


def listed(tvm):
    return {bug.name: bug for bug in presence.candidates(tvm, BUGS) if not presence.cannot_try(tvm, bug)}


@pytest.mark.for_each("bug", of=listed)
def test_known_bug(request, session, tvm, bug):
    # A build of one's own may well have fixed it.
    strict = tvm.release is not None
    request.applymarker(pytest.mark.xfail(reason=bug.cause, raises=StillThere, strict=strict))
    if presence.reproduces(session, tvm, bug):
        raise StillThere


# These releases do not have the bug, but cannot get its reproducer right either.
_BEFORE_0_26 = {
    "combine-parallel-matmul-unknown-dtype": "it meets combine-parallel-matmul-vector",
    "conv-transpose-dilated-infinity": "a dilated transposed convolution is not legalized",
}
OUT_OF_REACH = {
    "0.26": {"partition-hint-mixes-widths": "it fails in other words"},
    "0.25": {
        **dict.fromkeys(["partition-hint-mixes-widths", "c-packed-call-stack"], "it fails in other words"),
        **_BEFORE_0_26,
    },
    "0.27": {
        "adaptive-pool-narrow-count": "it meets adaptive-pool-narrow-integer",
        "convert-layout-rms-norm": "it meets convert-layout-norm-weights",
    },
    "0.19": {
        **_BEFORE_0_26,
        "convert-layout-norm-weights": "it meets debug-info-build",
        "convert-layout-scalar-reduction": "it meets reduce-scalar",
        "empty-view-as-reshape": "it meets empty-view-divide-by-zero",
        "empty-view-ill-formed": "it meets empty-view-divide-by-zero",
        "fuse-transpose-matmul-empty": "it meets empty-view-divide-by-zero",
        "norm-ignores-flags": "it meets layer-norm-over-all-axes",
        "norm-unordered-axes": "it meets layer-norm-over-all-axes",
        "text-callable-with-number": "the text parses, but to another module",
        "unique-inverse-shape": "the run refuses return_inverse",
    },
}


def of_other_releases(tvm):
    """The bugs that the install is not to have, where it can run their reproducers."""
    left_out = {bug.name for bug in presence.candidates(tvm, BUGS)}
    left_out.update(OUT_OF_REACH.get(presence.label(tvm), ()))
    found = {}
    for bug in BUGS:
        if bug.name in left_out or not set(bug.matcher.paths) & set(tvm.paths):
            continue
        if named(bug.matcher.paths[0]).kind is Kind.IMPORTER:
            continue  # An earlier importer mostly lacks the op, or gets it wrong in another way.
        if not obstacles.of_case(bug.case, presence.path_for(tvm, bug), tvm):
            found[bug.name] = bug
    return found


@pytest.mark.for_each("bug", of=of_other_releases)
def test_the_reproducer_of_another_releases_bug_agrees(session, tvm, bug):
    (verdict,) = session.check(tvm, bug.case, [presence.path_for(tvm, bug)], "alone")
    assert verdict.status == "compared", verdict.describe()


def test_a_release_is_listed_only_for_bugs_on_paths_that_it_has(tvm):
    elsewhere = [bug for bug in BUGS if not set(bug.matcher.paths) & set(tvm.paths)]
    assert [bug.name for bug in elsewhere if tvm.release in bug.versions] == []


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
    if tvm.survey.relay:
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
    wanted = ["relax.vm", "relax.pyfunc", "relay.vm", "relax.oplist", "relay.oplist"]
    if part == 0:
        wanted.append("relay.calibration")
    paths = [path for path in wanted if path in tvm.paths]
    table = {}
    for i, op in list(enumerate(OPS))[part::4]:
        dtypes = snapshot[op].get("relax.vm") or OPS[op].dtypes
        table[op] = support.measure(session, tvm, op, paths, [dtypes[i % len(dtypes)]])
    assert list(support.regressions(table, snapshot)) == []
    assert sum("ok" in row["relax.vm"].values() for row in table.values()) > len(table) / 2


def test_a_release_whose_snapshot_is_yet_to_be_written_takes_the_one_before(monkeypatch):
    before = snapshots.baseline(releases.LATEST.tvm)
    monkeypatch.setattr(releases, "_RECORDS", (*releases.RELEASES.values(), releases.Release("0.99")))
    monkeypatch.setitem(releases.RELEASES, "0.99", releases.Release("0.99"))
    assert snapshots.baseline("0.99.0") == before
    assert snapshots.baseline("0.20.0") is None


def test_a_new_refusal_is_a_regression(session, planted):
    table = {"acos": support.measure(session, planted, "acos", ["relax.vm"], ["float32"])}
    snapshot = snapshots.read(snapshots.baseline(planted.version))
    assert list(support.regressions(table, snapshot)) == ["acos on relax.vm no longer takes float32"]
