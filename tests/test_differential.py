"""Seeded differential properties on real TVM. These are what a change to TVM can turn red."""

import pytest
from hypothesis import Phase, given, seed, settings

from difftest import programs
from difftest.campaign.broad import BroadPlan
from difftest.campaign.checking import check_program, for_programs
from difftest.campaign.plan import Plan
from difftest.campaign.results import Results
from difftest.generate import variants
from difftest.ops.registry import OPS
from difftest.runner.session import Session
from difftest.triage.triager import Triager


class Checker:
    """Checks programs as `difftest fuzz` does. A new finding is reduced and saved, and fails the test."""

    def __init__(self, session: Session, tvm, known_bugs, out):
        self.tvm, self.results = tvm, Results(out)
        self.where = for_programs({tvm: tvm.paths})
        self.triager = Triager(session, {tvm.name: known_bugs}, self.results.record)
        # As in a campaign, a known bug is counted and not written up each time. The corpus tests run its reproducer.
        self.triager.made = {f"known/{bug.name}" for bug in known_bugs}

    def check(self, case):
        check_program(self.triager, self.results.tally, self.where, case, "fast", trim=True, avoid=True)
        self.assert_nothing_new()

    def assert_nothing_new(self):
        found = self.results.new_findings()
        assert not found, "\n".join(f"{self.results.out / f.folder}\n{f.markdown()}" for f in found)

    def assert_every_path_compared(self):
        counts = self.results.tally.paths()
        assert [path for path in self.where[self.tvm] if not counts[path]["compared"]] == []


@pytest.fixture
def checker(session, tvm, known_bugs, tmp_path):
    return Checker(session, tvm, known_bugs, tmp_path)


@pytest.mark.parametrize("number", range(3))
def test_every_path_agrees_with_the_reference(checker, number):
    @seed(number)
    @settings(max_examples=20, phases=[Phase.generate], derandomize=False)
    @given(programs())
    def agrees(case):
        checker.check(case)

    agrees()
    checker.assert_every_path_compared()


@pytest.mark.parametrize("index", range(2))
def test_a_fuzzing_batch_with_passes_and_stock_builds(checker, index):
    plan = Plan(0, checker.where, tuple(OPS), {})
    for position, case in enumerate(plan.batch(index)):
        plan.check(checker.triager, checker.results.tally, case, index, position)
        checker.assert_nothing_new()
    assert checker.results.tally.totals["stock"]
    checker.assert_every_path_compared()


def test_a_slice_of_a_dense_batch(checker):
    plan = BroadPlan(0, checker.where, tuple(OPS), {})
    for position, case in enumerate(plan.batch(1)[:20]):
        plan.check(checker.triager, checker.results.tally, case, 1, position)
    checker.assert_nothing_new()
    assert checker.results.tally.totals["optimized"]


def test_the_variants_of_the_patterns(checker):
    for position in range(3):
        for make in (
            variants.later_patterns,
            variants.stressed,
            variants.run_twice,
            variants.among_idle_passes,
        ):
            checker.check(make(0, position, tuple(OPS)))
    checker.assert_nothing_new()
